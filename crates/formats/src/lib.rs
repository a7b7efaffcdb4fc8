//! Users' files: [importing](import()) or [reading](read_file) rows, [writing](RowWriter) them, and [reading](read_area)
//! areas.
//!
//! The cluster is reached only through the client. `docs/import.md` gives the rules as users see them.

mod area;
mod crs;
mod import;
mod output;
mod read;

pub use area::{read_area, read_sketch};
pub use import::{
    BadRow, Contents, ImportError, ImportOptions, ImportReport, Phase, Progress, TypeOverride, import,
    read_file,
};
pub use output::{Format, RowWriter};
pub use read::Place;

/// The mark with which Windows programs begin a UTF-8 file.
const BYTE_ORDER_MARK: &str = "\u{feff}";
