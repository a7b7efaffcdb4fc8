//! What an import tells the user: as it runs, when it is done and when it fails.

use std::fmt;

use ninecell_model::InputError;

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

/// What an import did. Each row that was read was stored, collapsed or superseded.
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
    /// Whether the import created the table.
    pub created: bool,
    /// What was understood and what was changed, in sentences that are safe to print.
    pub notes: Vec<String>,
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

    pub(super) fn into_result(self) -> Result<(), ImportError> {
        match self {
            Self { total: 0, .. } => Ok(()),
            Self { first, total } => Err(ImportError::BadRows { first, total }),
        }
    }
}

/// A count with its noun, such as "2 rows".
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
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
