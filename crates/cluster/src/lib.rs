//! Configuring, launching and stopping nodes, and backing up their tables.
//!
//! Every cluster begins as a folder that [`init`] writes from a [`Plan`]:
//!
//! ```text
//! client.toml         the connection file; written last, so a folder that has it is whole
//! node-1/             all that one node needs, with relative paths only
//!     node.toml
//!     credentials.toml
//!     data/
//! ```
//!
//! On real hosts, each node's folder is copied to its host and given to [`run`]. A [`local`] cluster runs
//! the same nodes where they are, as background processes, and an [`Embedded`] one runs a single node
//! inside the calling process. Later nodes [`join`] a cluster that is running.

pub mod backup;
mod config;
mod connection;
mod embedded;
mod files;
mod http;
mod init;
mod join;
mod layout;
pub mod local;
mod machine;
mod memory;
mod pid_file;
mod plan;
mod process;
mod retire;
mod run;
mod status;

use std::fmt::Display;

pub use connection::{connect, issue, renew};
pub use embedded::Embedded;
pub use init::init;
pub use join::{Joined, Newcomer, join};
pub use layout::{DEFAULT_FOLDER, Layout};
pub use memory::Memory;
pub use plan::{Plan, PlannedNode};
pub use retire::retire;
pub use run::run;
pub use status::{NodeReport, State, Status, status};

/// Why a cluster or a node could not be set up, started or stopped. The text names the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

/// The result of an operation on a cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;

macro_rules! error_from {
    ($($source:ty),*) => {$(
        impl From<$source> for Error {
            fn from(error: $source) -> Self {
                Self(error.to_string())
            }
        }
    )*};
}
error_from!(ninecell_client::Error, ninecell_net::NetError, ninecell_node::NodeError);

/// Returns an [`Error`] made from a format string.
macro_rules! fail {
    ($($format:tt)*) => { return Err($crate::Error(format!($($format)*))) };
}
use fail;

trait Context<T> {
    fn context(self, doing: impl Display) -> Result<T>;
}

impl<T, E: Display> Context<T> for Result<T, E> {
    fn context(self, doing: impl Display) -> Result<T> {
        self.map_err(|error| Error(format!("{doing}: {error}")))
    }
}
