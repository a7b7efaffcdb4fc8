//! Replaces a damaged replica with a copy of a sound one.
//!
//! ```text
//! damaged:  Lend --->                    fetch the files --- stop Raft --- save the manifest --- start again
//! peer:               Restore (its checkpoint, held until the reply) --->
//! ```
//!
//! The vote and the log stay, so to its group the replica has only restarted. The copy must reach as far as
//! the log is purged, and the log is not purged while it is on its way.
//!
//! Until then the replica votes and logs as usual, and hands over if it leads. If apply has met the damage, it
//! waits. A replica whose manifest is lost cannot start, and stays silent. With no sound peer nothing is
//! changed, and whatever needs the damaged file fails.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use ninecell_model::wire::Refusal;
use ninecell_model::{NodeId, RegionId, codec};
use ninecell_net::Lane;
use ninecell_store::Manifest;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use crate::checkpoint::Checkpoint;
use crate::host::Host;
use crate::pace::{blocking, to_the_end};
use crate::protocol::{Lend, Restore};
use crate::snapshot;
use crate::state::Saved;

const TICK: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(1);

/// The rebuilds of one node, which go one at a time.
#[derive(Default)]
pub(crate) struct Rebuilds {
    /// The replicas that have no readable manifest, each with the cause.
    pub(crate) lost: Mutex<BTreeMap<RegionId, String>>,
    /// The replicas of which no peer had a sound copy when they were last asked.
    hopeless: Mutex<BTreeSet<RegionId>>,
    current: Mutex<Option<RegionId>>,
    pub(crate) restoring: tokio::sync::Mutex<()>,
}

impl Rebuilds {
    pub(crate) fn is_under_way(&self, region: RegionId) -> bool {
        *self.current.lock() == Some(region)
    }
}

impl Host {
    /// The replicas that are damaged or lost.
    pub(crate) fn damaged(&self) -> Vec<RegionId> {
        let running = self.replicas().into_iter().filter(|replica| replica.state.is_damaged());
        running.map(|replica| replica.region).chain(self.rebuilds.lost.lock().keys().copied()).collect()
    }

    /// Damage makes a caller wait for the rebuild. This makes it an error if there can be none.
    pub(crate) fn harden(&self, refusal: Refusal) -> Refusal {
        let Refusal::Busy(cause) = &refusal else { return refusal };
        let hopeless = self.rebuilds.hopeless.lock().clone();
        let is_hopeless = hopeless.into_iter().any(|region| self.damage(region).contains(cause));
        if is_hopeless { self.beyond_repair(cause) } else { refusal }
    }

    /// Why there is no replica of `region` here.
    pub(crate) fn absence(&self, region: RegionId) -> Refusal {
        let is_hopeless = self.rebuilds.hopeless.lock().contains(&region);
        let cause = self.rebuilds.lost.lock().get(&region).filter(|_| is_hopeless).cloned();
        cause.map_or(Refusal::NoReplica, |cause| self.beyond_repair(&cause))
    }

    fn beyond_repair(&self, cause: &str) -> Refusal {
        Refusal::Failed(format!("on node {}, {cause}; no other node has a sound copy", self.id))
    }

    fn damage(&self, region: RegionId) -> Vec<String> {
        let lost = self.rebuilds.lost.lock().get(&region).cloned();
        lost.into_iter()
            .chain(self.replica(region).iter().flat_map(|replica| replica.state.damage()))
            .collect()
    }
}

pub(crate) async fn run(host: Arc<Host>) {
    let mut retries = BTreeMap::new();
    loop {
        let damaged = host.damaged();
        retries.retain(|region, _| damaged.contains(region));
        host.rebuilds.hopeless.lock().retain(|region| damaged.contains(region));
        for region in damaged {
            match retries.get(&region) {
                Some(&due) if Instant::now() < due => continue,
                Some(_) => {}
                None => tracing::warn!("region {region} needs a rebuild: {}", host.damage(region).join("; ")),
            }
            *host.rebuilds.current.lock() = Some(region);
            let refusals = ask_peers(&host, region).await;
            *host.rebuilds.current.lock() = None;
            let is_final = |refusal: &Refusal| matches!(refusal, Refusal::Failed(_) | Refusal::NoReplica);
            if !refusals.as_ref().is_err_and(|refusals| refusals.iter().all(is_final)) {
                host.rebuilds.hopeless.lock().remove(&region);
            } else if host.rebuilds.hopeless.lock().insert(region) {
                tracing::error!("region {region} cannot be rebuilt: no other node has a sound copy");
            }
            retries.insert(region, Instant::now() + RETRY_PAUSE);
        }
        sleep(TICK).await;
    }
}

/// Asks one peer after another, until one has restored the replica or all have refused.
async fn ask_peers(host: &Host, region: RegionId) -> Result<(), Vec<Refusal>> {
    let peers: Vec<NodeId> = match host.replica(region) {
        Ok(replica) => replica.state.view().region.nodes().collect(),
        Err(_) => host.router.nodes().collect(),
    };
    let mut refusals = Vec::new();
    for peer in peers.into_iter().filter(|&peer| peer != host.id) {
        let call = Lend { region, to: host.id, through: host.log.usage(region).purged };
        match host.router.ask(peer, &call).await {
            Ok(()) => return Ok(()),
            Err(refusal) => refusals.push(refusal),
        }
    }
    Err(refusals)
}

pub(crate) async fn lend(host: &Host, Lend { region, to, through }: Lend) -> Result<(), Refusal> {
    let replica = host.replica(region)?;
    if let Some(cause) = replica.state.damage().pop() {
        return Err(Refusal::Failed(cause));
    }
    if replica.applied().is_none() || replica.applied() < through {
        return Err(Refusal::Busy(format!("node {} is behind", host.id)));
    }
    // The other may be stuck at a merge that it cannot make.
    let saved = replica.state.checkpoint.read().clone();
    if saved.applied < through || saved.epoch < replica.state.view().region.epoch {
        replica.flush().await?;
    }
    let checkpoint = replica.state.checkpoint.read().clone();
    // A retired replica's checkpoint may be without its rows, so the order of these two matters.
    if replica.state.is_retired() {
        return Err(Refusal::Busy(format!("the replica on node {} has stopped", host.id)));
    }
    let manifest = Manifest::new(checkpoint.state.clone(), &checkpoint.rows);
    host.router.ask_in(Lane::Bulk, to, &Restore { from: host.id, manifest }).await
}

pub(crate) async fn restore(host: &Arc<Host>, call: Restore) -> Result<(), Refusal> {
    let host = host.clone();
    to_the_end(async move { replace(&host, call).await }).await
}

async fn replace(host: &Arc<Host>, Restore { from, manifest }: Restore) -> Result<(), Refusal> {
    let _restoring = host.rebuilds.restoring.lock().await;
    let saved: Saved = codec::decode(&manifest.state)?;
    let region = saved.region.id;
    if host.damage(region).is_empty() {
        return Ok(());
    }
    let own = saved.region.replica_on(host.id).ok_or(Refusal::NoReplica)?;
    if host.replica(region).is_ok_and(|old| *old.raft.node_id() != own) {
        return Err(Refusal::Busy("the copy is for another replica".into()));
    }
    let copy = Arc::new(Checkpoint::new(&saved, snapshot::fetch(host, from, manifest).await?));

    let old = host.replica(region).ok();
    match &old {
        Some(old) if old.state.retire().await => old.stop().await,
        None if host.rebuilds.lost.lock().contains_key(&region) => {}
        // It has been removed meanwhile.
        _ => return Ok(()),
    }
    let (own, saving) = (host.clone(), copy.clone());
    let outcome = blocking(move || {
        if saving.applied < own.log.usage(region).purged {
            return Err(Refusal::Busy("the copy does not reach the log".into()));
        }
        own.store
            .save(region, saving.state.clone(), &saving.rows)
            .map_err(|error| Refusal::Busy(error.to_string()))
    })
    .await;
    let checkpoint = match (&outcome, old) {
        (Ok(()), _) => copy,
        (Err(_), Some(old)) => old.state.checkpoint.read().clone(),
        (Err(_), None) => return outcome,
    };
    let started = host.start(codec::decode(&checkpoint.state)?, checkpoint.rows.clone()).await;
    started.map_err(|error| host.failure.raise(error))?;
    host.rebuilds.lost.lock().remove(&region);
    outcome.inspect(|()| tracing::info!("region {region} was rebuilt from node {from}"))
}
