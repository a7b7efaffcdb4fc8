//! Each node reports to the meta group every second, and learns which of its replicas it should no longer have.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ninecell_client::Error;
use ninecell_client::routing::Retry;
use ninecell_model::admin::ListNodes;
use ninecell_model::wire::Refusal;
use ninecell_model::{Region, RegionId};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::host::Host;
use crate::merge::Merging;
use crate::protocol::{Address, MetaCommand, Pulse, Vitals};
use crate::replica::Replica;
use crate::{NodeError, meta, moves};

const PAUSE: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) async fn keep_reporting(host: Arc<Host>) {
    let (mut last, mut removal) = (Instant::now(), JoinSet::new());
    loop {
        let pulse = take(&host, std::mem::replace(&mut last, Instant::now()).elapsed().max(PAUSE));
        removal.try_join_next();
        match host.router.ask_meta(&pulse, &mut Retry::new(TIMEOUT)).await {
            // A removal can wait long for a compaction, and must not hold up the next pulse.
            Ok(obsolete) if removal.is_empty() => drop(removal.spawn(remove_all(host.clone(), obsolete))),
            Ok(_) => {}
            Err(Error::Denied(_)) => drop(host.failure.raise(NodeError::Removed(host.id))),
            Err(Error::Invalid(cause)) => drop(host.failure.raise(NodeError::Failed(cause))),
            Err(_) => {}
        }
        sleep(PAUSE).await;
    }
}

async fn remove_all(host: Arc<Host>, obsolete: Vec<Address>) {
    for address in obsolete {
        let _ = match host.addressee(address) {
            Ok(replica) if is_awaited(&host, &replica) => continue,
            Ok(replica) => host.remove(replica).await,
            Err(_) => host.remove_lost(address).await,
        };
    }
}

fn take(host: &Host, elapsed: Duration) -> Pulse {
    let (mut led, mut strays) = (Vec::new(), Vec::new());
    for replica in host.replicas() {
        let (view, load, is_in_touch) = (replica.state.view(), &replica.state.load, replica.is_in_touch());
        let requests = load.take();
        if is_in_touch && replica.raft.is_leader() {
            led.push(Vitals {
                region: view.region.clone(),
                bytes: view.rows.stored_bytes(),
                load: requests as f64 / elapsed.as_secs_f64(),
                has_divisible_load: requests > 0 && load.middle(&view.region.span).is_some(),
                is_merging: view.merging.is_some(),
            });
        }
        if !is_in_touch || view.is_frozen() {
            strays.push(view.region.clone());
        }
    }
    let lost = host.rebuilds.lost.lock().keys().copied().collect();
    Pulse { node: host.id, profile: host.profile.clone(), is_closed: !host.is_open(), led, strays, lost }
}

/// Whether `replica` is frozen for a merge that its neighbour here may yet have to make, as after a restart.
fn is_awaited(host: &Host, replica: &Replica) -> bool {
    let Some(Merging::Frozen { left }) = replica.state.view().merging else { return false };
    host.replica(left.region).is_ok_and(|own| own.state.checkpoint.read().epoch <= left.epoch)
}

/// The meta group's leader takes a pulse.
pub(crate) async fn hear(host: &Host, pulse: Pulse) -> Result<Vec<Address>, Refusal> {
    let Pulse { node, profile, is_closed, led, strays, lost } = pulse;
    host.replica(RegionId::META)?.lead().await?;
    // A node that can call out but cannot be called would attract every repair, and take none.
    let called = timeout(TIMEOUT / 2, host.router.ask(node, &ListNodes)).await;
    let is_closed = is_closed || !matches!(called, Ok(Ok(_)));
    let (obsolete, is_changed) = meta::survey(host, |catalog, census| {
        census.hear(node, is_closed, led, &catalog.registry.policy);
        let address =
            |region: &Region| Some(Address { region: region.id, replica: region.replica_on(node)? });
        let obsolete = strays.iter().filter(|known| census.is_obsolete(catalog, node, known));
        let left = lost.iter().filter_map(|&id| census.regions(catalog).find(|region| region.id == id));
        let left = left.filter(|region| region.replica_on(node).is_none());
        let left = left.map(|region| Address { region: region.id, replica: moves::last_id(region) });
        let is_changed =
            catalog.registry.nodes.get(&node).is_some_and(|own| own.profile != profile || own.is_dead);
        Ok((obsolete.filter_map(address).chain(left).collect(), is_changed))
    })
    .await?;
    if is_changed {
        meta::propose(host, MetaCommand::Update(node, profile)).await?;
    }
    Ok(obsolete)
}
