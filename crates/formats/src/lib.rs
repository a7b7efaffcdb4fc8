//! Users' files: [importing](import()) or [reading](read_file) rows, [exporting](export()) or
//! [printing](RowWriter) them, and [reading](read_area) areas.
//!
//! The cluster is reached only through the client. `docs/import.md` and `docs/export.md` give the rules as users
//! see them.

mod area;
mod crs;
mod csvt;
mod datum;
mod description;
mod export;
mod formula;
mod id;
mod import;
mod output;
mod read;
#[cfg(test)]
mod tests;
mod whole;

pub use area::{read_area, read_sketch};
pub use export::{ExportError, ExportReport, FileFormat, Selection, export};
pub use id::parse_id;
pub use import::{
    BadRow, ColumnReport, Contents, DateOrder, ImportError, ImportOptions, ImportReport, Phase, Progress,
    TypeOverride, import, preview, read_file,
};
pub use output::{Format, RowWriter, Screen};
pub use read::{Encoding, Place};

/// The mark with which Windows programs begin a UTF-8 file.
const BYTE_ORDER_MARK: &str = "\u{feff}";

/// A count with its noun, such as "2 rows".
fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Names from a file, in quotes, and cut short if they are long.
fn listed(names: impl IntoIterator<Item: AsRef<str>>) -> String {
    let quoted: Vec<_> =
        names.into_iter().map(|name| format!("{:?}", format!("{:.60}", name.as_ref()))).collect();
    quoted.join(", ")
}
