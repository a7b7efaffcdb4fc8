//! What one node keeps on disk: a [`Log`] for all its Raft groups, and a [`Store`] of segments and
//! manifests. It knows nothing of consensus or the network, and all its I/O goes through a [`Disk`].
//! A node puts a [`Guard`] around that, which decides which faults are final.
//!
//! The log is the only write-ahead log. A replica's rows are a [`RowSet`] of immutable sorted runs, the
//! fresh ones in memory. From time to time a [`Compaction`] writes those to a segment, and a manifest
//! then records the rows together with the log position that they reflect.

mod cache;
mod compaction;
mod disk;
mod envelope;
mod guard;
mod log;
mod log_file;
mod presence;
mod reserve;
mod rows;
mod segment;
mod segment_writer;
mod store;
#[cfg(any(test, feature = "testing"))]
pub mod testing;
mod undo;

pub use compaction::{Compaction, Effort};
pub use disk::{Disk, DiskFile, Folder, Space};
pub use guard::Guard;
pub use log::{Durable, Entry, Log, LogUse, Position, Vote};
pub use reserve::{Level, Room};
pub use rows::RowSet;
pub use segment::FileId;
pub use store::{Arrival, Checked, FileName, Manifest, Store};
pub use undo::{MemoryTally, Removed};

/// A fault of this node's disk. The text names the file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    /// There is no room. Nothing is lost, and the change may be tried again.
    #[error("{0}")]
    Full(String),
    /// A file is missing, cannot be read or is not as it was written.
    #[error("{0}")]
    Damaged(String),
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}

impl StoreError {
    fn damaged(file: &str, cause: impl std::fmt::Display) -> Self {
        Self::Damaged(format!("the file {file} is damaged: {cause}"))
    }
}

impl From<StoreError> for ninecell_query::Stop {
    fn from(error: StoreError) -> Self {
        Self::Storage(error.to_string())
    }
}

impl From<ninecell_query::Stop> for StoreError {
    fn from(stop: ninecell_query::Stop) -> Self {
        match stop {
            ninecell_query::Stop::Storage(cause) => Self::Damaged(cause),
            other => Self::Failed(other.to_string()),
        }
    }
}

type Result<T, E = StoreError> = std::result::Result<T, E>;

#[cfg(test)]
mod tests;
