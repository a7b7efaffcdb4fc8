//! What the replicas of one node share, and how they come and go.
//!
//! A replica is made in one of three ways: seeded for a new table, split off its parent, or left empty
//! because its leader has introduced it. All three take one lock and make nothing if the replica exists,
//! so none can undo another's vote or rows. Its manifest is on disk before it says anything.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::join_all;
use ninecell_client::routing::{Retry, Router, Routes};
use ninecell_model::wire::{Describe, Refusal};
use ninecell_model::{NodeId, Region, RegionId, Table, TableId, codec};
use ninecell_store::{Compaction, Disk, Effort, Log, RowSet, Store};
use parking_lot::RwLock;
use tokio::sync::{Mutex, SetOnce};

use crate::budget::Budget;
use crate::pace::blocking;
use crate::protocol::Address;
use crate::raft::LEASE;
use crate::replica::Replica;
use crate::roster::Roster;
use crate::scans::Scans;
use crate::state::Saved;
use crate::workload::Workload;
use crate::{NodeError, Settings};

const LOG_FILE_BYTES_MAX: usize = 32 << 20;
/// A client that is told of more regions than this asks the meta group for the rest.
const HINTS_MAX: usize = 64;

/// The first fault after which the node must not go on.
#[derive(Clone, Default)]
pub(crate) struct Failure(Arc<SetOnce<NodeError>>);

impl Failure {
    /// Records `error`, and returns it.
    pub(crate) fn raise(&self, error: impl Into<NodeError>) -> NodeError {
        let error = error.into();
        let _ = self.0.set(error.clone());
        error
    }

    pub(crate) async fn wait(&self) -> NodeError {
        self.0.wait().await.clone()
    }
}

pub(crate) struct Host {
    pub(crate) id: NodeId,
    pub(crate) store: Store,
    pub(crate) log: Arc<Log>,
    pub(crate) router: Arc<Router>,
    pub(crate) budget: Budget,
    pub(crate) failure: Failure,
    pub(crate) workload: Workload,
    pub(crate) scans: Scans,
    roster: RwLock<Arc<Roster>>,
    replicas: RwLock<HashMap<RegionId, Arc<Replica>>>,
    creating: Mutex<()>,
    routes: RwLock<HashMap<TableId, Arc<Routes>>>,
}

impl Host {
    /// Recovers what is on `disk`, and starts its replicas.
    pub(crate) async fn open(settings: &Settings, disk: Arc<dyn Disk>) -> Result<Arc<Self>, NodeError> {
        let lease_expired = tokio::time::sleep(LEASE);
        let (budget, failure) = (Budget::new(settings.memory_bytes), Failure::default());
        let (cache_bytes, file_bytes) =
            (budget.cache_bytes(), LOG_FILE_BYTES_MAX.min(budget.log_bytes() / 2));
        let (log_failure, data) = (failure.clone(), settings.data.clone());
        let ((store, saved), log, workload) = blocking(move || {
            let store = Store::open(disk.clone(), cache_bytes)?;
            Ok::<_, NodeError>((
                store,
                Log::open(disk, file_bytes, move |error| drop(log_failure.raise(error)))?,
                Workload::open(&data),
            ))
        })
        .await?;
        // A follower promises not to vote while its leader's lease runs, and forgets that when it restarts.
        let has_voted = saved.len() > 1 || log.vote(RegionId::META).is_some();
        if has_voted && settings.connection.nodes.len() > 1 {
            lease_expired.await;
        }

        let host = Arc::new(Self {
            id: settings.id,
            store,
            log: Arc::new(log),
            router: Arc::new(Router::new(&settings.connection)?),
            budget,
            failure,
            workload,
            scans: Scans::new(),
            roster: RwLock::default(),
            replicas: RwLock::default(),
            creating: Mutex::default(),
            routes: RwLock::default(),
        });
        // No replica may replay a split until all those that exist are known.
        let creating = host.creating.lock().await;
        for (state, rows) in saved {
            host.start(codec::decode(&state)?, rows).await?;
        }
        // A crash can come between the removal of a manifest and that of its log.
        for orphan in host.log.groups().into_iter().filter(|&region| host.replica(region).is_err()) {
            host.log.forget(orphan);
        }
        drop(creating);
        Ok(host)
    }

    pub(crate) async fn close(&self) {
        let replicas = std::mem::take(&mut *self.replicas.write());
        join_all(replicas.values().map(|replica| replica.stop())).await;
    }

    pub(crate) fn replicas(&self) -> Vec<Arc<Replica>> {
        self.replicas.read().values().cloned().collect()
    }

    pub(crate) fn replica(&self, region: RegionId) -> Result<Arc<Replica>, Refusal> {
        self.replicas.read().get(&region).cloned().ok_or(Refusal::NoReplica)
    }

    pub(crate) fn roster(&self) -> Arc<Roster> {
        self.roster.read().clone()
    }

    pub(crate) fn learn_roster(&self, news: Option<Roster>) {
        let mut roster = self.roster.write();
        if let Some(news) = news.filter(|news| news.generation > roster.generation) {
            self.routes.write().retain(|&table, _| news.check_exists(table).is_ok());
            *roster = Arc::new(news);
        }
    }

    /// The replica that a Raft message is for, and no other of its region.
    pub(crate) fn addressee(&self, to: Address) -> Result<Arc<Replica>, Refusal> {
        self.replica(to.region)
            .ok()
            .filter(|replica| *replica.raft.node_id() == to.replica)
            .ok_or(Refusal::NoReplica)
    }

    /// Makes and starts a replica, unless its region has one here.
    pub(crate) async fn create(
        self: &Arc<Self>,
        saved: Saved,
        mut rows: RowSet,
    ) -> Result<Arc<Replica>, NodeError> {
        let _creating = self.creating.lock().await;
        if let Ok(replica) = self.replica(saved.region.id) {
            return Ok(replica);
        }
        let host = self.clone();
        let save = blocking(move || {
            let schema = saved.table.as_ref().map(|table| &table.schema);
            let rows = Compaction::begin(&mut rows, Effort::Flush).run(&host.store, schema)?;
            host.store.save(saved.region.id, saved.encode(), &rows)?;
            Ok::<_, NodeError>((saved, rows))
        });
        let started = async {
            let (saved, rows) = save.await?;
            self.start(saved, rows).await
        };
        started.await.map_err(|error| self.failure.raise(error))
    }

    /// Stops a replica and removes all that it has. It is listed until then, so that none is made in its place.
    pub(crate) async fn destroy(self: &Arc<Self>, replica: Arc<Replica>) -> Result<(), NodeError> {
        let host = self.clone();
        // A task of its own finishes even if the caller is cancelled.
        let task = tokio::spawn(async move {
            if !replica.state.retire().await {
                return Ok(());
            }
            replica.stop().await;
            let (own, region) = (host.clone(), replica.region);
            blocking(move || own.store.remove(region)).await.map_err(|error| host.failure.raise(error))?;
            host.log.forget(region);
            host.replicas.write().remove(&region);
            tracing::info!("region {region} was removed");
            Ok(())
        });
        task.await.unwrap_or(Ok(()))
    }

    /// Makes an empty replica of `region`, unless an older region here has its keys. That one will either
    /// split, which costs no copying, or be narrowed by a snapshot, and the leader will ask again.
    pub(crate) async fn introduce(self: &Arc<Self>, region: Region) -> Result<(), NodeError> {
        let is_ancestor =
            |other: &Region| other.epoch < region.epoch && other.span.intersection(&region.span).is_some();
        let is_wanted =
            region.replica_on(self.id).is_some() && self.roster().check_exists(region.table).is_ok();
        if is_wanted && !self.siblings(&region).iter().any(is_ancestor) {
            self.create(Saved::empty(region), RowSet::default()).await?;
        }
        Ok(())
    }

    /// Adds to a refusal for a changed region the regions that follow it here, which took over its keys.
    pub(crate) fn with_hints(&self, refusal: Refusal) -> Refusal {
        let Refusal::Moved(regions) = &refusal else { return refusal };
        let Some(region) = regions.first() else { return refusal };
        let mut later = self.siblings(region);
        later.retain(|other| other.span.start > region.span.start);
        later.sort_by(|a, b| a.span.start.cmp(&b.span.start));
        Refusal::Moved(regions.iter().cloned().chain(later).take(HINTS_MAX).collect())
    }

    /// The way to the regions of `table`.
    pub(crate) async fn routes(
        &self,
        table: &Table,
        retry: &mut Retry,
    ) -> ninecell_client::Result<Arc<Routes>> {
        if let Some(routes) = self.routes.read().get(&table.id) {
            return Ok(routes.clone());
        }
        let description = self.router.ask_meta(&Describe::Again(table.id), retry).await?;
        let routes = Arc::new(Routes::new(self.router.clone(), description));
        Ok(self.routes.write().entry(table.id).or_insert(routes).clone())
    }

    /// The regions of the same table and kind that have rows here.
    fn siblings(&self, region: &Region) -> Vec<Region> {
        let views = self.replicas().into_iter().map(|replica| replica.state.view());
        let filled = views.filter(|view| view.table.is_some());
        filled
            .filter(|view| (view.region.table, view.region.kind) == (region.table, region.kind))
            .map(|view| view.region.clone())
            .collect()
    }

    async fn start(self: &Arc<Self>, saved: Saved, rows: RowSet) -> Result<Arc<Replica>, NodeError> {
        let region = saved.region.id;
        let replica = Replica::start(self.clone(), saved, rows).await?;
        self.replicas.write().insert(region, replica.clone());
        Ok(replica)
    }
}
