//! Text for people.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, bail};
use tokio::signal::unix::{SignalKind, signal};

/// Prints a result on stdout.
pub fn say(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", harmless(text))
}

/// Prints a remark on stderr. If that fails, there is nowhere left to say so.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "{}", harmless(text));
}

/// Runs `work`, and drops it on Ctrl-C or SIGTERM, so that its unfinished files are removed.
pub async fn until_interrupted<T>(work: impl Future<Output = Result<T>>, comfort: &str) -> Result<T> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        outcome = work => return outcome,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    bail!("interrupted; {comfort}")
}

/// A count and its noun: `1 row`, `2 rows`.
pub fn counted(count: impl Display, noun: &str) -> String {
    let count = count.to_string();
    format!("{count} {noun}{}", if count == "1" { "" } else { "s" })
}

/// `word` as it would be typed into a shell.
pub fn quoted(word: impl Display) -> String {
    let word = word.to_string();
    let is_plain = !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "_-+=.,:/@".contains(c));
    if is_plain { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Messages quote files and arguments, whose control characters could otherwise command the terminal.
fn harmless(text: impl Display) -> String {
    let mut shown = String::new();
    for c in text.to_string().chars() {
        if c.is_control() && c != '\n' { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    shown
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_line_breaks_reach_the_terminal() {
        assert_eq!(harmless("é\u{1b}[2J\r\u{9b}\n"), "é\\u{1b}[2J\\r\\u{9b}\n");
    }

    #[test]
    fn words_are_quoted_only_where_a_shell_needs_it() {
        assert_eq!(["-73.97", "a > 1", "it's", ""].map(quoted), ["-73.97", "'a > 1'", r"'it'\''s'", "''"]);
    }
}
