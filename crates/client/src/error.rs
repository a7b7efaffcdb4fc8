//! Errors, sorted by what the caller should do.

use ninecell_geo::GeoError;
use ninecell_model::InputError;
use ninecell_model::wire::Refusal;

/// Why a call failed. Lost connections, new leaders and changed regions are handled inside, and do not show here.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Correct the input. Nothing was changed.
    #[error("{0}")]
    Invalid(String),
    /// Create the table, or name another. The text lists those that exist.
    #[error("{0}")]
    NoSuchTable(String),
    /// Open the table, or choose another name.
    #[error("{0}")]
    TableExists(String),
    /// Try again later. No row was changed.
    #[error("the cluster is unavailable: {0}")]
    Unavailable(String),
    /// The write was not confirmed in time, and may yet take effect. Read the row, or write it again.
    #[error("the write may or may not have been applied: {0}")]
    OutcomeUnknown(String),
    /// Run the query again. The rows that it has passed on are not the whole answer.
    #[error(
        "the cluster no longer has the rows as they were when the query began; run it again, or in pages"
    )]
    Outdated,
    /// Make room on the nodes that are named, and try again. Reads, deletes and drops still work.
    #[error("{0}; nothing was written")]
    DiskFull(String),
    /// Use other credentials: these have expired, were revoked, or have too low a role.
    #[error("{0}")]
    Denied(String),
    /// Tell an operator: a node has damaged data, or speaks nonsense.
    #[error("{0}")]
    Failed(String),
}

impl From<InputError> for Error {
    fn from(error: InputError) -> Self {
        Self::Invalid(error.0)
    }
}

impl From<GeoError> for Error {
    fn from(error: GeoError) -> Self {
        Self::Invalid(error.to_string())
    }
}

impl From<Refusal> for Error {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(cause) => Self::Invalid(cause),
            Refusal::NoSuchTable(cause) => Self::NoSuchTable(cause),
            Refusal::TableExists(cause) => Self::TableExists(cause),
            Refusal::Failed(cause) => Self::Failed(cause),
            Refusal::Outdated => Self::Outdated,
            Refusal::Full(cause) => Self::DiskFull(cause),
            Refusal::Denied(cause) => Self::Denied(cause),
            Refusal::NotLeader(_)
            | Refusal::Moved(_)
            | Refusal::NoReplica
            | Refusal::Unreachable(_)
            | Refusal::Busy(_) => Self::Unavailable(refusal.to_string()),
        }
    }
}
