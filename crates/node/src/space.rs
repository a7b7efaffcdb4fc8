//! What a node does about full disks, its own and those of others.
//!
//! While a majority of a region's replicas have room, the region goes on without the others: a full leader
//! hands over, and a full follower spends no reserve on entries. Once the majority lacks room, its leader
//! refuses whatever adds data, before proposing it. Deletes then go on out of the reserves.
//!
//! Nodes tell each other about their room only while one of them lacks it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ninecell_client::routing::Retry;
use ninecell_model::wire::{Change, Refusal, Write};
use ninecell_model::{NodeId, Region, RegionId};
use ninecell_store::{Entry, Room};
use parking_lot::RwLock;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::host::Host;
use crate::pace::blocking;
use crate::protocol::CompareRoom;
use crate::replica::Replica;
use crate::state::Role;

const SURVEY_PAUSE: Duration = Duration::from_millis(100);
const COMPARE_PAUSE: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(2);

/// The other nodes that lack room, or that do not answer (`None`) while some node does.
#[derive(Default)]
pub(crate) struct Shortages(RwLock<BTreeMap<NodeId, Option<Room>>>);

impl Shortages {
    fn note(&self, node: NodeId, room: Option<Room>) {
        let mut nodes = self.0.write();
        match room {
            Some(Room::Ample) => nodes.remove(&node),
            _ => nodes.insert(node, room),
        };
    }
}

impl Host {
    /// The room on this node. Rows that cannot be flushed stay in memory, so that can run out first.
    pub(crate) fn room(&self) -> Room {
        match self.disk.level().room {
            Room::Short if self.budget.is_overdrawn() => Room::Spent,
            room => room,
        }
    }

    /// Refuses to begin on files of `bytes` that the disk has no room for.
    pub(crate) fn check_room_for(&self, bytes: u64) -> Result<(), Refusal> {
        let has_room = self.room() == Room::Ample && bytes < self.disk.level().spare_bytes / 10 * 9;
        (has_room || bytes == 0).then_some(()).ok_or_else(|| self.too_full())
    }

    /// Refuses unless a majority of each region's replicas have the room that is `needed`.
    pub(crate) fn check_room<'a>(
        &self,
        regions: impl IntoIterator<Item = &'a Region>,
        needed: Room,
    ) -> Result<(), Refusal> {
        let others = self.shortages.0.read();
        let room_of = |node| match node == self.id {
            true => Some(self.room()),
            false => others.get(&node).copied().unwrap_or(Some(Room::Ample)),
        };
        for region in regions {
            let mut lacking: Vec<_> = region.nodes().filter(|&node| room_of(node) < Some(needed)).collect();
            if 2 * lacking.len() >= region.replicas.len()
                && lacking.iter().any(|&node| room_of(node).is_some())
            {
                lacking.sort_unstable();
                let describe = |node| match room_of(node) {
                    None => format!("node {node} does not answer"),
                    Some(Room::Spent) => {
                        format!("the disk of node {node} is full and its reserve is used up")
                    }
                    Some(_) => format!("the disk of node {node} is full"),
                };
                return Err(Refusal::Full(lacking.into_iter().map(describe).collect::<Vec<_>>().join(", ")));
            }
        }
        Ok(())
    }

    fn is_any_short(&self) -> bool {
        self.room() < Room::Ample || self.shortages.0.read().values().any(Option::is_some)
    }

    fn too_full(&self) -> Refusal {
        Refusal::Busy(format!("the disk of node {} is full", self.id))
    }
}

/// Refuses a write for which there is no room, unless an earlier attempt at it has been applied.
pub(crate) async fn admit_write(replica: &Replica, write: &Write) -> Result<(), Refusal> {
    let host = &replica.state.host;
    if !host.is_any_short() {
        return Ok(());
    }
    let view = replica.lead().await?;
    view.check(write.route)?;
    let table = view.table.as_ref().ok_or(Refusal::NoReplica)?;
    let routes = host.routes(table, &mut Retry::new(PATIENCE)).await;
    let map = routes.map_err(|error| Refusal::Busy(error.to_string()))?.map();
    // A row region that cannot take its delivery would hold up the id region too.
    let regions = map.rows.entries().iter().map(|(_, region)| region.as_ref()).chain([&view.region]);
    let needed =
        if matches!(write.change, Change::Delete | Change::Expire) { Room::Short } else { Room::Ample };
    let Err(refusal) = host.check_room(regions, needed) else {
        // Another replica has the room, and is about to lead.
        return if host.room() < needed { Err(host.too_full()) } else { Ok(()) };
    };

    replica.apply_proposed(PATIENCE).await.map_err(|_| Refusal::Busy(refusal.to_string()))?;
    match &replica.state.book.lock().await.role {
        Role::Ids(ledger) if ledger.has_applied(write) => Ok(()),
        _ => Err(refusal),
    }
}

/// Refuses entries that would take the reserve of a follower that is not needed, or the last of it.
/// Those of the meta group, and the blank one with which a leader begins, are too small to matter.
pub(crate) fn admit_entries(replica: &Replica, entries: &[Entry]) -> Result<(), Refusal> {
    let host = &replica.state.host;
    let is_slight =
        || replica.region == RegionId::META || entries.iter().all(|entry| entry.payload.is_empty());
    // Disks of one size fill together, and the first of them should not fall behind for the sake of a moment.
    let fits = || {
        2 * entries.iter().map(|entry| entry.payload.len() as u64).sum::<u64>() < host.disk.level().free_bytes
    };
    let is_needed = || host.check_room([&replica.state.view().region], Room::Ample).is_err();
    match host.room() {
        Room::Ample => Ok(()),
        _ if is_slight() => Ok(()),
        Room::Short if fits() || is_needed() => Ok(()),
        _ => Err(host.too_full()),
    }
}

pub(crate) fn compare(host: &Host, CompareRoom(node, room): CompareRoom) -> Room {
    host.shortages.note(node, Some(room));
    host.room()
}

pub(crate) async fn keep_watching(host: Arc<Host>) {
    let surveys = async {
        let mut known = Room::Ample;
        loop {
            let disk = host.disk.clone();
            // The guard has reported any error as final.
            let _ = blocking(move || disk.survey()).await;
            let room = host.room();
            host.budget.waive(room < Room::Ample);
            match room {
                _ if room == known => {}
                Room::Ample => tracing::info!("the disk has room again"),
                Room::Short => tracing::warn!("the disk is full; the node takes no new rows"),
                Room::Spent => tracing::warn!("the disk is full and its reserve is used up"),
            }
            known = room;
            sleep(SURVEY_PAUSE).await;
        }
    };
    let comparisons = async {
        let (mut tasks, mut watched) = (JoinSet::new(), BTreeSet::from([host.id]));
        loop {
            for node in host.router.nodes().filter(|&node| watched.insert(node)) {
                tasks.spawn(keep_comparing(host.clone(), node));
            }
            sleep(COMPARE_PAUSE).await;
        }
    };
    tokio::join!(surveys, comparisons);
}

async fn keep_comparing(host: Arc<Host>, node: NodeId) {
    while host.router.network().knows(node.0) {
        let room = if host.is_any_short() {
            let reply = timeout(PATIENCE, host.router.ask(node, &CompareRoom(host.id, host.room()))).await;
            reply.ok().and_then(Result::ok)
        } else {
            Some(Room::Ample)
        };
        host.shortages.note(node, room);
        sleep(COMPARE_PAUSE).await;
    }
    host.shortages.note(node, None);
}
