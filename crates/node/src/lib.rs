//! One node: its regions as Raft groups, and the calls that it answers.
//!
//! Each operation has a file that follows it from the request to its effect on every replica: `write`
//! and then `delivery`, `read` with its `history`, `expiry`, `split`, `meta` and then `roster`, `snapshot`,
//! `rebuild`, `check`. `raft` adapts the store and the network to openraft, `space` deals with full disks, and
//! `upkeep` is the rest of what happens without a request.

mod budget;
mod catalog;
mod check;
mod checkpoint;
mod delivery;
mod departed;
mod draft;
mod expiry;
mod group_commit;
mod history;
mod host;
mod ledger;
mod meta;
mod pace;
mod placement;
mod protocol;
mod raft;
mod read;
mod rebuild;
mod replica;
mod roster;
mod scans;
mod service;
mod sessions;
mod snapshot;
mod space;
mod split;
mod state;
#[cfg(test)]
mod tests;
mod upkeep;
mod workload;
mod write;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ninecell_client::Connection;
use ninecell_model::{NodeId, RegionId};
use ninecell_net::{Server, Service};
use ninecell_store::{Disk, Folder, RowSet, Store, StoreError};
use tokio::task::JoinSet;

use crate::catalog::Catalog;
use crate::host::Host;
use crate::state::{Role, Saved};

/// Why a node could not start, or had to stop.
#[derive(Debug, Clone, thiserror::Error)]
pub enum NodeError {
    /// The disk has no room. A running node waits for it.
    #[error("{0}")]
    Full(String),
    /// A file is not as it was written. A running node rebuilds the replica.
    #[error("{0}")]
    Damaged(String),
    /// Anything else.
    #[error("{0}")]
    Failed(String),
}

impl From<StoreError> for NodeError {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Full(cause) => Self::Full(cause),
            StoreError::Damaged(cause) => Self::Damaged(cause),
            StoreError::Failed(cause) => Self::Failed(cause),
        }
    }
}

impl From<ninecell_query::Stop> for NodeError {
    fn from(stop: ninecell_query::Stop) -> Self {
        StoreError::from(stop).into()
    }
}

macro_rules! node_error_from {
    ($($source:ty),*) => {$(
        impl From<$source> for NodeError {
            fn from(error: $source) -> Self {
                Self::Failed(error.to_string())
            }
        }
    )*};
}
node_error_from!(ninecell_client::Error, ninecell_model::codec::Malformed, ninecell_net::NetError);

/// What a node needs to run.
#[derive(Debug, Clone)]
pub struct Settings {
    /// Which node this is.
    pub id: NodeId,
    /// The UDP address to bind.
    pub listen: SocketAddr,
    /// The data folder, which [`found`] prepared.
    pub data: PathBuf,
    /// The budget for cached blocks, fresh rows and the log's tail. At least [`MEMORY_BYTES_MIN`].
    pub memory_bytes: usize,
    /// Every node's address, and this node's own credentials.
    pub connection: Connection,
}

/// A node stops if one call to its disk takes longer than this.
const DISK_DEADLINE: Duration = Duration::from_secs(20);

/// The smallest memory budget.
pub const MEMORY_BYTES_MIN: usize = 16 << 20;

/// Prepares the data folder of node `id` of a new cluster. The folder must not hold a node already.
pub fn found(data: &Path, id: NodeId, founders: &[NodeId]) -> Result<(), NodeError> {
    found_on(Arc::new(Folder::create(data)?), id, founders)
}

fn found_on(disk: Arc<dyn Disk>, id: NodeId, founders: &[NodeId]) -> Result<(), NodeError> {
    let (store, _) = Store::open(disk, 0)?;
    let region = placement::meta_region(founders);
    if region.replica_on(id).is_some() {
        let saved = Saved::seed(region, None, Role::Meta(Catalog::new(founders)));
        store.save(RegionId::META, saved.encode(), &RowSet::default())?;
    }
    Ok(store.sign(id)?)
}

/// A running node.
pub struct Node {
    host: Arc<Host>,
    server: Arc<Server>,
    tasks: JoinSet<()>,
}

impl Node {
    /// Locks and opens the data folder, and begins to answer calls.
    pub async fn start(settings: Settings) -> Result<Self, NodeError> {
        if settings.memory_bytes < MEMORY_BYTES_MIN {
            return Err(NodeError::Failed(format!(
                "the memory budget must be at least {} MiB",
                MEMORY_BYTES_MIN >> 20
            )));
        }
        let disk = Arc::new(Folder::lock(&settings.data)?);
        Self::start_on(settings, disk, DISK_DEADLINE).await
    }

    async fn start_on(
        settings: Settings,
        disk: Arc<dyn Disk>,
        deadline: Duration,
    ) -> Result<Self, NodeError> {
        let folder = settings.data.display();
        match Store::owner(&disk)? {
            Some(owner) if owner == settings.id => {}
            Some(owner) => {
                return Err(NodeError::Failed(format!(
                    "{folder} holds node {owner}, not node {}",
                    settings.id
                )));
            }
            None => {
                return Err(NodeError::Failed(format!(
                    "{folder} holds no node's data. A node that has lost its data cannot return under its old id, \
                     as it would forget its votes and the writes that it acknowledged"
                )));
            }
        }
        let server = Arc::new(Server::bind(settings.listen, &settings.connection.credentials)?);
        let host = Host::open(&settings, disk, deadline).await?;
        let service: Arc<dyn Service> = host.clone();
        host.router.network().set_local(settings.id.0, Arc::downgrade(&service));

        let mut tasks = JoinSet::new();
        let serving = server.clone();
        tasks.spawn(async move { serving.serve(service).await });
        tasks.spawn(upkeep::run(host.clone()));
        tasks.spawn(roster::keep_polling(host.clone()));
        tasks.spawn(space::keep_watching(host.clone()));
        tasks.spawn(rebuild::run(host.clone()));
        tracing::info!(
            "node {} is listening on {}, with {} replicas",
            host.id,
            settings.listen,
            host.replicas().len()
        );
        Ok(Self { host, server, tasks })
    }

    /// Waits for a fault after which the node must not go on, such as a failed write to disk.
    pub async fn failed(&self) -> NodeError {
        self.host.failure.wait().await
    }

    /// Stops the node. Nothing is lost if the process is killed instead.
    pub async fn stop(mut self) {
        self.tasks.shutdown().await;
        tokio::join!(self.server.close(), self.host.close());
        pace::blocking(move || self.host.workload.save()).await;
    }
}
