//! What the replicas of one node share, and how they come and go.
//!
//! A replica is made in one of three ways: seeded for a new table, split off its parent, or left empty
//! because its leader has introduced it. All three take one lock and make nothing if the replica exists,
//! so none can undo another's vote or rows. Its manifest is on disk before it says anything.
//!
//! A replica that has left its region leaves a tombstone, so that no late message or replayed split makes it
//! again. It would have forgotten its votes, and could give other old replicas a majority.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use ninecell_client::routing::{Retry, Router, Routes};
use ninecell_model::admin::Profile;
use ninecell_model::wire::{Describe, Refusal};
use ninecell_model::{NodeId, Region, RegionId, ReplicaId, Table, TableId, codec};
use ninecell_store::{Compaction, Disk, Effort, Guard, Log, Room, RowSet, Store};
use parking_lot::RwLock;
use tokio::sync::{Mutex, SetOnce};

use crate::budget::Budget;
use crate::census::Census;
use crate::metrics::Metrics;
use crate::pace::{blocking, to_the_end};
use crate::protocol::Address;
use crate::raft::{LEASE, durably};
use crate::rebuild::Rebuilds;
use crate::registry::Registry;
use crate::replica::Replica;
use crate::roster::Roster;
use crate::scans::Scans;
use crate::snapshot::Throttle;
use crate::space::Shortages;
use crate::state::Saved;
use crate::workload::Workload;
use crate::{NodeError, Settings};

const LOG_FILE_BYTES_MAX: usize = 32 << 20;
/// What found no room is tried again after this long.
pub(crate) const FULL_DISK_PAUSE: Duration = Duration::from_millis(500);
/// A client that is told of more regions than this asks the meta group for the rest.
const HINTS_MAX: usize = 64;

pub(crate) const REGISTRY_NAME: &str = "registry";
const TOMBSTONES_NAME: &str = "tombstones";

/// For each region, its table and the last of its replicas that was removed here.
type Tombstones = BTreeMap<RegionId, (TableId, ReplicaId)>;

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

    /// Records `error` unless waiting for room can mend it, and returns it.
    pub(crate) fn raise_unless_full(&self, error: impl Into<NodeError>) -> NodeError {
        match error.into() {
            full @ NodeError::Full(_) => full,
            fault => self.raise(fault),
        }
    }

    pub(crate) async fn wait(&self) -> NodeError {
        self.0.wait().await.clone()
    }
}

pub(crate) struct Host {
    pub(crate) id: NodeId,
    pub(crate) profile: Profile,
    pub(crate) http: Option<String>,
    pub(crate) is_stopping: AtomicBool,
    pub(crate) disk: Guard,
    pub(crate) store: Store,
    pub(crate) log: Arc<Log>,
    pub(crate) router: Arc<Router>,
    pub(crate) budget: Budget,
    pub(crate) failure: Failure,
    pub(crate) workload: Workload,
    pub(crate) scans: Scans,
    pub(crate) shortages: Shortages,
    pub(crate) rebuilds: Rebuilds,
    pub(crate) throttle: Throttle,
    pub(crate) metrics: Metrics,
    pub(crate) census: parking_lot::Mutex<Census>,
    roster: RwLock<Arc<Roster>>,
    /// The generation of the registry that is on disk.
    saved_registry: Arc<Mutex<u64>>,
    replicas: RwLock<HashMap<RegionId, Arc<Replica>>>,
    /// Held while a replica is being made.
    creating: Arc<Mutex<Tombstones>>,
    routes: RwLock<HashMap<TableId, Arc<Routes>>>,
}

impl Host {
    /// Recovers what is on `disk`, and starts its replicas. No call to the disk may pass the `deadline`.
    pub(crate) async fn open(
        settings: &Settings,
        disk: Arc<dyn Disk>,
        deadline: Duration,
    ) -> Result<Arc<Self>, NodeError> {
        let failure = Failure::default();
        let own = failure.clone();
        let disk = Guard::new(disk, deadline, move |error| drop(own.raise(error)))?;
        // It is a task of its own, as dropping a log waits for the disk.
        let recovery = tokio::spawn(Self::recover(settings.clone(), disk, failure.clone()));
        tokio::select! {
            biased;
            fault = failure.wait() => Err(fault),
            host = recovery => host.map_err(|error| NodeError::Failed(error.to_string()))?,
        }
    }

    async fn recover(settings: Settings, disk: Guard, failure: Failure) -> Result<Arc<Self>, NodeError> {
        let lease_expired = tokio::time::sleep(LEASE);
        let budget = Budget::new(settings.memory_bytes);
        let (cache_bytes, file_bytes) =
            (budget.cache_bytes(), LOG_FILE_BYTES_MAX.min(budget.log_bytes() / 2));
        let (log_failure, data, guard) = (failure.clone(), settings.data.clone(), disk.clone());
        let (id, profile) = (settings.id, settings.profile());
        let (registry, tombstones, dropped, (store, saved), log, workload) = blocking(move || {
            guard.survey()?;
            let disk: Arc<dyn Disk> = Arc::new(guard);
            // It can be had again from the meta group. Nothing else is read until the format is known to be right.
            let registry: Registry = Store::recall(&disk, REGISTRY_NAME).ok().flatten().unwrap_or_default();
            registry.check_format(&profile).map_err(|error| NodeError::Failed(error.0))?;
            if registry.has_removed(id) {
                return Err(NodeError::Removed(id));
            }
            let store = Store::open(disk.clone(), cache_bytes)?;
            Ok((
                registry,
                Store::recall(&disk, TOMBSTONES_NAME)?.unwrap_or_default(),
                store.0.dropped()?,
                store,
                Log::open(disk, file_bytes, move |error| drop(log_failure.raise(error)))?,
                Workload::open(&data),
            ))
        })
        .await?;
        if disk.level().room < Room::Ample {
            tracing::warn!("the node is starting on a full disk");
        }
        // A follower promises not to vote while its leader's lease runs, and forgets that when it restarts.
        let has_voted = saved.len() > 1 || log.vote(RegionId::META).is_some();
        if has_voted && registry.nodes.len() != 1 {
            lease_expired.await;
        }

        let router = Arc::new(Router::new(&settings.connection)?);
        router.learn(registry.addresses());
        let host = Arc::new(Self {
            id,
            profile: settings.profile(),
            http: settings.http.clone(),
            is_stopping: false.into(),
            disk,
            store,
            log: Arc::new(log),
            router,
            budget,
            failure,
            workload,
            scans: Scans::new(),
            shortages: Shortages::default(),
            rebuilds: Rebuilds::default(),
            throttle: Throttle::default(),
            metrics: Metrics::new(settings.slow_query),
            census: Default::default(),
            saved_registry: Mutex::new(registry.generation).into(),
            roster: RwLock::new(Arc::new(Roster { registry: Arc::new(registry), ..Roster::default() })),
            replicas: RwLock::default(),
            creating: Mutex::new(tombstones).into(),
            routes: RwLock::default(),
        });
        // No replica may replay a split or a merge until all those that exist are known.
        let creating = host.creating.lock().await;
        for (state, rows) in saved {
            let saved: Saved = codec::decode(&state)?;
            // An older copy that was put in a manifest's place is as good as none.
            if saved.book.applied >= host.log.usage(saved.region.id).purged {
                host.start(saved, rows).await?;
            }
        }
        // A crash can come between the removal of a manifest and that of its log.
        for region in dropped {
            host.forget(region).await?;
        }
        let without_manifest = host.log.groups().into_iter().filter(|&region| host.replica(region).is_err());
        let missing = without_manifest
            .map(|region| (region, format!("the manifest of region {region} is missing or too old")));
        let unreadable = host.store.unreadable().iter().map(|(region, error)| (*region, error.to_string()));
        let lost = missing.chain(unreadable).collect();
        *host.rebuilds.lost.lock() = lost;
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
        let replica = self.replicas.read().get(&region).cloned();
        replica.ok_or_else(|| self.absence(region))
    }

    /// The same, but not before the node has started all that it has.
    pub(crate) async fn replica_once_known(&self, region: RegionId) -> Result<Arc<Replica>, Refusal> {
        let _creating = self.creating.lock().await;
        self.replica(region)
    }

    /// Whether the node should be given replicas and leaders.
    pub(crate) fn is_open(&self) -> bool {
        self.room() == Room::Ample && !self.is_stopping.load(Ordering::Relaxed)
    }

    pub(crate) fn registry(&self) -> Arc<Registry> {
        self.roster.read().registry.clone()
    }

    /// Saves the registry if it has changed. On a full disk, a later call does.
    pub(crate) async fn save_registry(self: &Arc<Self>) {
        let (mut saved, host) = (self.saved_registry.clone().lock_owned().await, self.clone());
        let registry = self.registry();
        if registry.generation > *saved {
            let note =
                move || host.store.note(REGISTRY_NAME, &registry).map(|()| *saved = registry.generation);
            let _ = blocking(note).await;
        }
    }

    pub(crate) fn roster(&self) -> Arc<Roster> {
        self.roster.read().clone()
    }

    pub(crate) fn learn_roster(&self, news: Option<Roster>) {
        let mut roster = self.roster.write();
        if let Some(news) = news.filter(|news| news.generation > roster.generation) {
            self.routes.write().retain(|&table, _| news.check_exists(table).is_ok());
            self.router.learn(news.registry.addresses());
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

    /// Makes and starts a replica, unless its region has one here, even one that is lost, or had this one.
    pub(crate) async fn create(self: &Arc<Self>, saved: Saved, rows: RowSet) -> Result<(), NodeError> {
        to_the_end(self.clone().create_unless_known(saved, rows)).await
    }

    async fn create_unless_known(self: Arc<Self>, saved: Saved, mut rows: RowSet) -> Result<(), NodeError> {
        let tombstones = self.creating.lock().await;
        let is_lost = self.rebuilds.lost.lock().contains_key(&saved.region.id);
        let removed = tombstones.get(&saved.region.id).map(|&(_, replica)| replica);
        if is_lost || saved.region.replica_on(self.id) <= removed || self.replica(saved.region.id).is_ok() {
            return Ok(());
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
        started.await.map_err(|error| self.failure.raise_unless_full(error))
    }

    /// Destroys a replica that has left its region, or whose region was merged away.
    pub(crate) async fn remove(self: &Arc<Self>, replica: Arc<Replica>) -> Result<(), NodeError> {
        let own = Address { region: replica.region, replica: *replica.raft.node_id() };
        self.bury(own, replica.state.view().region.table).await?;
        self.destroy(replica).await
    }

    /// The same for one whose manifest is lost, and whose id is at most that of `last`.
    pub(crate) async fn remove_lost(self: &Arc<Self>, last: Address) -> Result<(), NodeError> {
        let (host, region) = (self.clone(), last.region);
        let _restoring = self.rebuilds.restoring.lock().await;
        if self.rebuilds.lost.lock().contains_key(&region) {
            self.bury(last, TableId::default()).await?;
            blocking(move || host.store.mark_dropped(region)).await?;
            self.forget(region).await?;
            self.rebuilds.lost.lock().remove(&region);
        }
        Ok(())
    }

    async fn bury(self: &Arc<Self>, replica: Address, table: TableId) -> Result<(), NodeError> {
        let (mut tombstones, host) = (self.creating.clone().lock_owned().await, self.clone());
        let roster = self.roster();
        tombstones.retain(|_, (table, _)| roster.check_exists(*table).is_ok());
        tombstones.insert(replica.region, (table, replica.replica));
        blocking(move || {
            host.store
                .note(TOMBSTONES_NAME, &*tombstones)
                .map_err(|error| host.failure.raise_unless_full(error))
        })
        .await
    }

    /// Stops a replica and removes all that it has. It is listed until then, so that none is made in its place.
    pub(crate) async fn destroy(self: &Arc<Self>, replica: Arc<Replica>) -> Result<(), NodeError> {
        let host = self.clone();
        to_the_end(async move {
            if !replica.state.retire().await {
                return Ok(());
            }
            replica.stop().await;
            let region = replica.region;
            let erase = || async {
                let own = host.clone();
                blocking(move || own.store.mark_dropped(region)).await?;
                // The log may be waiting for the very space that the replica's files take.
                replica.state.release();
                host.forget(region).await
            };
            while let Err(error) = erase().await {
                match host.failure.raise_unless_full(error) {
                    NodeError::Full(_) => tokio::time::sleep(FULL_DISK_PAUSE).await,
                    fault => return Err(fault),
                }
            }
            host.replicas.write().remove(&region);
            tracing::info!("region {region} was removed");
            Ok(())
        })
        .await
    }

    /// Removes the log of a replica that is marked as dropped, and then the mark.
    async fn forget(self: &Arc<Self>, region: RegionId) -> Result<(), NodeError> {
        let forgotten = durably(|done| self.log.forget(region, done)).await;
        forgotten.map_err(|error| NodeError::Failed(error.to_string()))?;
        let host = self.clone();
        Ok(blocking(move || host.store.forget(region)).await?)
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

    /// Adds to a refusal for a changed region the regions here that may have taken over its keys.
    pub(crate) fn with_hints(&self, refusal: Refusal) -> Refusal {
        let Refusal::Moved(regions) = &refusal else { return refusal };
        let Some(region) = regions.first() else { return refusal };
        let mut later = self.siblings(region);
        later.retain(|other| {
            other.span.start > region.span.start
                || other.epoch > region.epoch && other.span.covers(&region.span)
        });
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

    /// Starts a replica whose manifest is on disk, in place of any that has been retired.
    pub(crate) async fn start(self: &Arc<Self>, saved: Saved, rows: RowSet) -> Result<(), NodeError> {
        let region = saved.region.id;
        let replica = Replica::start(self.clone(), saved, rows).await?;
        self.replicas.write().insert(region, replica);
        Ok(())
    }
}
