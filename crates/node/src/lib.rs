//! One node: its regions as Raft groups, and the calls that it answers.
//!
//! Each operation has a file that follows it from the request to its effect on every replica: `write`
//! and then `delivery`, `read` with its `history`, `expiry`, `split`, `merge`, `moves`, `meta` and then `roster`,
//! `admin`, `snapshot`, `rebuild`, `check`, `dump`. `raft` adapts the store and the network to openraft, and `space`
//! deals with full disks. Each node's `pulse` goes into the `census`, from which `placement` decides what the
//! `steward` does. `upkeep` is the rest of what happens without a request.

mod admin;
mod budget;
mod catalog;
mod census;
mod check;
mod checkpoint;
mod delivery;
mod departed;
mod draft;
mod dump;
mod expiry;
mod folder;
mod group_commit;
mod history;
mod host;
mod ledger;
mod load;
mod merge;
mod meta;
mod metrics;
mod moves;
mod pace;
mod placement;
mod protocol;
mod pulse;
mod raft;
mod read;
mod rebuild;
mod registry;
mod replica;
mod roster;
mod scans;
mod service;
mod sessions;
mod snapshot;
mod space;
mod split;
mod state;
mod steward;
#[cfg(test)]
mod tests;
mod upkeep;
mod workload;
mod write;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_util::future::join_all;
use ninecell_client::routing::{Renew, Retry};
use ninecell_client::{Client, Connection};
use ninecell_model::admin::{Profile, Role};
use ninecell_model::wire::{Call, Get, Search};
use ninecell_model::{NodeId, Time};
use ninecell_net::{Credentials, Server, Service};
use ninecell_store::{Disk, Folder, Store, StoreError};
use tokio::sync::Mutex;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

pub use crate::folder::{Founding, is_vacant, prepare, reissue};
use crate::host::Host;
use crate::replica::{Replica, SUCCESSOR_LAG_MAX};

/// Why a node could not start, or had to stop.
#[derive(Debug, Clone, thiserror::Error)]
pub enum NodeError {
    /// The disk has no room. A running node waits for it.
    #[error("{0}")]
    Full(String),
    /// A file is not as it was written. A running node rebuilds the replica.
    #[error("{0}")]
    Damaged(String),
    /// The node is no longer part of its cluster.
    #[error("node {0} was removed from its cluster, and can never return; its folder can be deleted")]
    Removed(NodeId),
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
    /// The data folder, which a [`Founding`] or [`prepare`] made.
    pub data: PathBuf,
    /// The budget for cached blocks, fresh rows and the log's tail. At least [`MEMORY_BYTES_MIN`].
    pub memory_bytes: usize,
    /// The addresses of this node and of some others, and its own credentials.
    pub connection: Connection,
    /// Nodes that can fail together name the same zone.
    pub zone: Option<String>,
    /// The URL at which its process serves HTTP.
    pub http: Option<String>,
    /// A search that takes this long is logged.
    pub slow_query: Duration,
}

impl Settings {
    fn profile(&self) -> Profile {
        let own = self.connection.nodes.iter().find(|node| node.id == self.id);
        Profile::new(
            own.map_or_else(|| self.listen.to_string(), |own| own.address.clone()),
            self.zone.clone(),
        )
    }
}

/// How long a node that is stopping waits for others to take over its regions.
const HANDOVER_TIME: Duration = Duration::from_secs(3);
const HANDOVER_POLL: Duration = Duration::from_millis(20);
const RENEWAL_TIMEOUT: Duration = Duration::from_secs(5);

/// A node stops if one call to its disk takes longer than this.
const DISK_DEADLINE: Duration = Duration::from_secs(20);

/// The smallest memory budget.
pub const MEMORY_BYTES_MIN: usize = 16 << 20;

/// A running node.
pub struct Node {
    host: Arc<Host>,
    server: Arc<Server>,
    tasks: Mutex<JoinSet<()>>,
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
                     as it would forget its votes and the writes that it acknowledged. `ninecell node join` \
                     readmits its host"
                )));
            }
        }
        let server = Arc::new(Server::bind(settings.listen, &settings.connection.credentials)?);
        let host = Host::open(&settings, disk, deadline).await?;
        let service: Arc<dyn Service> = host.clone();
        host.router.network().set_local(Arc::downgrade(&service), |_| true);

        let mut tasks = JoinSet::new();
        let serving = server.clone();
        tasks.spawn(async move { serving.serve(service).await });
        tasks.spawn(raft::keep_beating(host.clone()));
        tasks.spawn(upkeep::run(host.clone()));
        tasks.spawn(roster::keep_polling(host.clone()));
        tasks.spawn(space::keep_watching(host.clone()));
        tasks.spawn(rebuild::run(host.clone()));
        tasks.spawn(pulse::keep_reporting(host.clone()));
        tasks.spawn(steward::run(host.clone()));
        tracing::info!(
            "node {} is listening on {}, with {} replicas",
            host.id,
            settings.listen,
            host.replicas().len()
        );
        Ok(Self { host, server, tasks: Mutex::new(tasks) })
    }

    /// Has `client`, which holds this node's credentials, read this node's rows on its own threads and not through
    /// the network. Other calls start tasks or must not be cancelled, so they take the usual way.
    pub fn serve_reads_of(&self, client: &Client) {
        let service: Arc<dyn Service> = self.host.clone();
        let is_read = |request: &[u8]| matches!(request, [Search::METHOD | Get::METHOD, ..]);
        client.network().set_local(Arc::downgrade(&service), is_read);
    }

    /// Waits for a fault after which the node must not go on, such as a failed write to disk.
    pub async fn failed(&self) -> NodeError {
        self.host.failure.wait().await
    }

    /// What keeps the node from being ready, if anything does. It is ready when another could stop without harm.
    pub fn obstacle(&self) -> Option<String> {
        let status = metrics::status(&self.host);
        if self.host.is_stopping.load(Ordering::Relaxed) {
            Some("the node is stopping".into())
        } else if self.host.roster().generation == 0 {
            Some("the node has not reached the meta group".into())
        } else {
            let unfit = status.behind + status.damaged;
            (unfit > 0).then(|| format!("{unfit} of {} replicas are behind or damaged", status.replicas))
        }
    }

    /// What the holder of a token may do, unless that is unknown, revoked or expired.
    pub fn role_of_token(&self, token: &str) -> Option<Role> {
        self.host.registry().role_of_token(token)
    }

    /// A number that changes when the node hears of a change to any table.
    pub fn generation(&self) -> u64 {
        self.host.roster().generation
    }

    /// The node's metrics, in the OpenMetrics text format.
    pub async fn metrics(&self) -> String {
        metrics::render(&self.host).await
    }

    /// Gets new credentials, if two thirds of their time have passed or the policy has become stricter.
    pub async fn renewal(&self) -> Option<Result<Credentials, NodeError>> {
        let (router, lifetime) = (&self.host.router, self.host.registry().policy.node_lifetime);
        let remaining = Time::from(router.network().holder().expires).remaining();
        if (lifetime / 3..2 * lifetime).contains(&remaining) {
            return None;
        }
        Some(router.ask_meta(&Renew(None), &mut Retry::new(RENEWAL_TIMEOUT)).await.map_err(NodeError::from))
    }

    /// Goes on with other credentials. No call is disturbed.
    pub fn set_credentials(&self, credentials: &Credentials) -> Result<(), NodeError> {
        self.server.set_credentials(credentials)?;
        Ok(self.host.router.network().set_credentials(credentials)?)
    }

    /// Lets other nodes lead its regions, as far as any can, so that callers need not wait for elections.
    pub async fn hand_over(&self) {
        self.host.is_stopping.store(true, Ordering::Relaxed);
        let give_up = async |replica: Arc<Replica>| {
            let successors: Vec<_> = replica.state.view().region.lasting().collect();
            let mut is_handed = false;
            // One that is behind is better than an election, as it is caught up before it takes over.
            while replica.raft.is_leader()
                && (replica.hand_over(successors.clone(), SUCCESSOR_LAG_MAX).await
                    || replica.hand_over(successors.clone(), u32::MAX.into()).await)
            {
                is_handed = true;
                sleep(HANDOVER_POLL).await;
            }
            // It steps down when the successor asks for its vote, which is before that one has won.
            while is_handed && replica.leader().is_none() {
                sleep(HANDOVER_POLL).await;
            }
        };
        let _ = timeout(HANDOVER_TIME, join_all(self.host.replicas().into_iter().map(give_up))).await;
    }

    /// Stops the node. Nothing is lost if the process is killed instead.
    pub async fn stop(&self) {
        self.tasks.lock().await.shutdown().await;
        tokio::join!(self.server.close(), self.host.close());
        let host = self.host.clone();
        pace::blocking(move || host.workload.save()).await;
    }
}
