//! What an import tells the user: as it runs, when it is done and when it fails.

use std::fmt;
use std::path::Path;

use ninecell_model::{DataType, InputError};

use crate::counted;
use crate::read::Place;

/// The most bad rows that an error lists.
const LISTED_MAX: usize = 10;

/// A pass over the file.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Phase {
    /// Inferring types and finding bad rows.
    Checking,
    /// Comparing the rows that share an id. A file without repeats skips this.
    Comparing,
    /// Storing rows.
    Loading,
}

/// How far a pass has come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Progress {
    /// The pass.
    pub phase: Phase,
    /// The bytes of the file that it has dealt with.
    pub bytes_done: u64,
    /// The size of the file.
    pub bytes_total: u64,
}

/// What an import did. Each row that was read was stored, collapsed, superseded or bad.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ImportReport {
    /// The rows in the file.
    pub rows_read: u64,
    /// The rows written to the table.
    pub rows_stored: u64,
    /// The rows that the next row with their id repeats exactly.
    pub rows_collapsed: u64,
    /// The rows that gave way to a later, different row with their id. A note reports them too.
    pub rows_superseded: u64,
    /// The rows that were [set aside](crate::ImportOptions::bad_rows).
    pub rows_bad: u64,
    /// Whether the import created the table.
    pub created: bool,
    /// The table's columns.
    pub columns: Vec<ColumnReport>,
    /// What was understood and what was changed, in sentences that are safe to print.
    pub notes: Vec<String>,
}

/// A column of the table, and what fills it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ColumnReport {
    /// Its name.
    pub name: String,
    /// Its type.
    pub data_type: DataType,
    /// Whether it is a part of the id.
    pub is_id: bool,
    /// Its name in the file, if it is there.
    pub source: Option<String>,
    /// The beginning of its first value, as the file has it.
    pub example: Option<String>,
}

/// A row that cannot be stored.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct BadRow {
    /// Where it begins.
    pub place: Place,
    /// What is wrong with it.
    pub cause: String,
}

/// Why an import failed. Only after [`Interrupted`](Self::Interrupted) has any row been stored.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImportError {
    /// Correct the file or the options.
    #[error(transparent)]
    Invalid(#[from] InputError),
    /// Correct these rows.
    #[error("{} cannot be imported, so nothing was stored:{}", counted(*.total, "row"), listing(.first, *.total))]
    BadRows {
        /// The first few of them.
        first: Vec<BadRow>,
        /// How many there are.
        total: u64,
    },
    /// The table could not be opened or created.
    #[error(transparent)]
    Cluster(#[from] ninecell_client::Error),
    /// Run the import again, which doubles no row.
    #[error(
        "the import stopped with {rows_stored} of {rows_total} rows known to be stored: {cause}; \
         running it again doubles no row"
    )]
    Interrupted {
        /// The rows that the cluster acknowledged.
        rows_stored: u64,
        /// The rows that were to be stored.
        rows_total: u64,
        /// What went wrong.
        cause: Box<ImportError>,
    },
}

/// Counts bad rows, and keeps the first few.
#[derive(Default)]
pub(super) struct BadRows {
    first: Vec<BadRow>,
    total: u64,
}

impl BadRows {
    pub(super) fn add(&mut self, place: Place, cause: InputError) {
        self.total += 1;
        if self.first.len() < LISTED_MAX {
            self.first.push(BadRow { place, cause: cause.0 });
        }
    }

    /// The note that tells of them, unless they stop the import: there is no `file` for them, or all `rows` are bad.
    pub(super) fn set_aside(&self, file: Option<&Path>, rows: u64) -> Option<Vec<String>> {
        let Some(BadRow { place, cause }) = self.first.first() else { return Some(Vec::new()) };
        let file = file.filter(|_| self.total < rows)?;
        Some(vec![format!(
            "{} went to {file:?}; the first is {place}: {cause}",
            counted(self.total, "bad row")
        )])
    }
}

impl From<BadRows> for ImportError {
    fn from(BadRows { first, total }: BadRows) -> Self {
        Self::BadRows { first, total }
    }
}

fn listing(first: &[BadRow], total: u64) -> String {
    let lines = first.iter().map(|BadRow { place, cause }| format!("\n  {place}: {cause}"));
    let unlisted = total - first.len() as u64;
    lines.chain((unlisted > 0).then(|| format!("\n  and {unlisted} more"))).collect()
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Checking => "checking",
            Self::Comparing => "comparing",
            Self::Loading => "loading",
        })
    }
}
