//! Carries out what [`placement`](crate::placement) decides, on whichever node leads the meta group.
//!
//! It keeps nothing from one round to the next, and each step is checked by the region that it is for. So a step
//! that is lost, repeated or taken by an old leader does no harm.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use ninecell_model::admin::{Deed, Health, Standing};
use ninecell_model::reshape::{Merge, Reseat};
use ninecell_model::wire::Refusal;
use ninecell_model::{NodeId, Region};
use tokio::time::{sleep, timeout};

use crate::catalog::Catalog;
use crate::census::{Census, FRESH_TIME};
use crate::host::Host;
use crate::pace::blocking;
use crate::placement::{Action, Cluster, Step, plan};
use crate::protocol::{Divide, MetaCommand, Middle};
use crate::{expiry, meta};

const PAUSE: Duration = Duration::from_secs(1);
const STEP_TIMEOUT: Duration = Duration::from_secs(10);
/// After a step for the sake of load, this long passes before the reports show its whole effect.
const LOAD_PAUSE: Duration = FRESH_TIME.saturating_add(Duration::from_secs(2));

pub(crate) async fn run(host: Arc<Host>) {
    let mut load_changed = Instant::now();
    loop {
        sleep(PAUSE).await;
        let _ = round(&host, &mut load_changed).await;
    }
}

async fn round(host: &Host, load_changed: &mut Instant) -> Result<(), Refusal> {
    let survey = |catalog: &Catalog, census: &mut Census| {
        Ok(census.is_complete().then(|| census.cluster(catalog, load_changed.elapsed() > LOAD_PAUSE)))
    };
    let Some(cluster) = meta::survey(host, survey).await?.filter(|cluster| !cluster.policy.is_paused) else {
        return Ok(());
    };
    let (steps, cluster) = blocking(move || (plan(&cluster), cluster)).await;
    let mut deeds = update_nodes(host, &cluster).await;
    let taken =
        steps.iter().map(|step| timeout(STEP_TIMEOUT, take(host, &cluster.shards[step.shard].region, step)));
    for (step, outcome) in steps.iter().zip(join_all(taken.collect::<Vec<_>>()).await) {
        let what = describe(host, &cluster.shards[step.shard].region, &step.action);
        match outcome.unwrap_or_else(|_| Err(Refusal::Busy("it took too long".into()))) {
            Ok(()) => deeds.push(Deed { time: expiry::now(), what, why: step.why.clone() }),
            Err(refusal) => tracing::info!(what, cause = %refusal, "a step of placement was refused"),
        }
        if step.is_for_load {
            *load_changed = Instant::now();
        }
    }
    for Deed { what, why, .. } in &deeds {
        tracing::info!(what, why, "placement took a step");
        host.metrics.steps.inc();
    }
    if deeds.is_empty() { Ok(()) } else { meta::propose(host, MetaCommand::Record(deeds)).await.map(drop) }
}

/// Notes the nodes that have died, and removes those that are leaving and have no replicas left.
async fn update_nodes(host: &Host, cluster: &Cluster) -> Vec<Deed> {
    let used: BTreeSet<_> = cluster.shards.iter().flat_map(|shard| shard.region.nodes()).collect();
    let mut deeds = Vec::new();
    for site in cluster.sites.iter().filter(|site| site.health == Health::Dead && !site.member.is_dead) {
        if meta::propose(host, MetaCommand::Mourn(site.id)).await.is_ok() {
            let why = format!("it was silent for {:?}", cluster.policy.dead_after);
            deeds.push(Deed { time: expiry::now(), what: format!("count node {} as dead", site.id), why });
        }
    }
    for site in cluster.sites.iter().filter(|site| site.member.standing == Standing::Leaving) {
        if !used.contains(&site.id) && meta::propose(host, MetaCommand::Forget(site.id)).await.is_ok() {
            meta::nudge_all(host).await;
            let (what, why) =
                (format!("remove node {}", site.id), "it was leaving, and had no replicas".into());
            deeds.push(Deed { time: expiry::now(), what, why });
        }
    }
    deeds
}

async fn take(host: &Host, region: &Region, step: &Step) -> Result<(), Refusal> {
    let (route, mut node) = (region.route(), host.census.lock().leader(region));
    loop {
        let outcome = match &step.action {
            Action::Reseat(nodes) => {
                host.router.ask(node, &Reseat { route, nodes: nodes.clone() }).await.map(drop)
            }
            &Action::Split(middle) => host.router.ask(node, &Divide(route, middle)).await,
            &Action::Merge(right) => host.router.ask(node, &Merge { left: route, right }).await.map(drop),
        };
        match outcome {
            Err(Refusal::NotLeader(Some(leader))) => node = leader,
            outcome => return outcome,
        }
        sleep(PAUSE / 20).await;
    }
}

fn describe(host: &Host, region: &Region, action: &Action) -> String {
    let name = match host.roster().tables.get(&region.table) {
        Some(table) => format!("region {} of {}", region.id, table.name),
        None if region.id == ninecell_model::RegionId::META => "the meta group".into(),
        None => format!("region {}", region.id),
    };
    match action {
        Action::Split(Middle::OfRows) => format!("split {name} at the median of its rows"),
        Action::Split(Middle::OfRequests) => format!("split {name} at the median of its requests"),
        Action::Merge(right) => format!("merge region {} into {name}", right.region),
        Action::Reseat(nodes) => {
            let from = region.nodes().find(|node| !nodes.contains(node));
            match (from, nodes.iter().find(|&&node: &&NodeId| region.replica_on(node).is_none())) {
                (Some(from), Some(to)) => format!("move {name} from node {from} to node {to}"),
                (Some(from), None) => format!("take {name} off node {from}"),
                (None, Some(to)) => format!("copy {name} to node {to}"),
                (None, None) => format!("let node {} lead {name}", nodes[0]),
            }
        }
    }
}
