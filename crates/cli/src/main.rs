//! The `ninecell` program. It reads arguments and prints results; the libraries do the work.

mod commands;
mod options;
mod terminal;

use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::Parser;

use crate::commands::{Command, Unchanged};
use crate::options::Options;
use crate::terminal::note;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A distributed geospatial database.
///
/// New here? `ninecell demo` shows it at work, and leaves nothing behind.
#[derive(Debug, Parser)]
#[command(name = "ninecell", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

fn main() -> ExitCode {
    let Arguments { command, options } = match Arguments::try_parse() {
        Ok(arguments) => arguments,
        // A usage error quotes what was typed, so it takes the same way out as other errors.
        Err(error) if error.use_stderr() => {
            note(error.render().to_string().trim_end());
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    match command.run(&options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) if error.is::<Unchanged>() => ExitCode::from(3),
        Err(error) => {
            note(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Whether the reader of stdout has left, as `head` does when it has seen enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let exported = match error.downcast_ref() {
        Some(ninecell_formats::ExportError::Write { path, source }) if path == "-" => Some(source),
        _ => None,
    };
    exported.or(error.downcast_ref::<io::Error>()).is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Arguments, clap::Error> {
        Arguments::try_parse_from(["ninecell"].into_iter().chain(line.split(' ')))
    }

    #[test]
    fn a_leading_minus_works_as_typed() {
        for (line, expected) in [
            ("put t -7 --lon -73.97 --lat -1e-5 a=-1", r#"id: "-7""#),
            ("get t -7 -8 --format csv", r#"ids: ["-7", "-8"]"#),
            ("nearest t --lon -73.97 --lat -.5 -k 3 --where -x>1", r#"Some("-x>1")"#),
            ("within t --bbox -74,40,-73,41 --count", "-74.0"),
        ] {
            let parsed = format!("{:?}", parse(line).unwrap());
            assert!(parsed.contains(expected), "{parsed}");
        }
    }

    #[test]
    fn global_options_go_before_or_after_the_command() {
        let before = parse("--cluster c --format csv --timeout 0.5 table list").unwrap();
        let after = parse("table --cluster c list --format csv --timeout 0.5").unwrap();
        assert_eq!(format!("{before:?}"), format!("{after:?}"));
        assert_eq!(after.options.cluster.to_str(), Some("c"));
    }

    #[test]
    fn within_takes_exactly_one_area() {
        assert!(parse("within t --lon 1 --lat 2 --radius 3").is_ok());
        for line in [
            "within t",
            "within t --lon 1 --lat 2",
            "within t --lon 1 --radius 3",
            "within t --bbox 1,2,3,4 --polygon p",
            "within t --bbox 1,2,3,4 --lon 1 --lat 2",
            "within t --bbox 1,2,3",
        ] {
            assert!(parse(line).is_err(), "{line}");
        }
    }
}
