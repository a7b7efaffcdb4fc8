//! Text that can neither command a terminal nor reorder its lines.

use std::io::{self, IsTerminal, StdoutLock, Write};

/// Whether `c` would command the terminal, break the line or reorder it.
pub(super) fn is_harmful(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Passes bytes on as they are or, to a terminal, with such characters as JSON's escapes. Lines still end.
pub struct Screen<W> {
    out: W,
    is_terminal: bool,
    /// The beginning of a character that the next write completes.
    pending: Vec<u8>,
}

impl Screen<StdoutLock<'static>> {
    /// Standard output.
    pub fn stdout() -> Self {
        Self::new(io::stdout().lock(), io::stdout().is_terminal())
    }
}

impl<W> Screen<W> {
    pub(crate) fn new(out: W, is_terminal: bool) -> Self {
        Self { out, is_terminal, pending: Vec::new() }
    }
}

impl<W: Write> Write for Screen<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_terminal {
            return self.out.write(bytes);
        }
        self.pending.extend(bytes);
        let text = match str::from_utf8(&self.pending) {
            Err(error) if error.error_len().is_some() => {
                return Err(io::Error::other("it is not text, so not for a terminal"));
            }
            _ => self.pending.utf8_chunks().next().map_or("", |chunk| chunk.valid()),
        };
        for piece in text.split_inclusive(is_harmful) {
            match piece.char_indices().next_back().filter(|&(_, last)| last != '\n' && is_harmful(last)) {
                Some((end, last)) => write!(self.out, "{}\\u{:04x}", &piece[..end], u32::from(last))?,
                None => self.out.write_all(piece.as_bytes())?,
            }
        }
        self.pending.drain(..text.len());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}
