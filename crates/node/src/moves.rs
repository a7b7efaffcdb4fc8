//! Moves a replica to another node, or changes which replica is to lead.
//!
//! ```text
//! Begin --- save --- add a learner --- it catches up --- hand over, if leaving --- change the voters --- End
//! ```
//!
//! `Begin` and `End` are entries, and between them the region names both the old replica and the new. So the
//! move is replicated state that excludes splits and merges, and whoever leads takes it further, from a joint
//! membership too. A new replica's id derives from the epoch, so no id returns. If it makes no progress, the
//! move is reversed. The old replica is removed by its own node, once the directory shows that it is out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ninecell_model::admin::{REPLICAS, Standing};
use ninecell_model::reshape::Reseat;
use ninecell_model::wire::{Refusal, Route};
use ninecell_model::{Epoch, Move, NodeId, Region, RegionId, ReplicaId, invalid};
use ninecell_store::Position;
use openraft::ChangeMembers;
use tokio::time::{Instant, timeout};

use crate::host::Host;
use crate::protocol::{Address, Applied, Command, Effect, MoveStep, Progress};
use crate::replica::{Replica, SUCCESSOR_LAG_MAX};
use crate::state::{Book, State, View};
use crate::{NodeError, meta, raft};

/// A move is reversed if its new replica has neither fetched nor applied anything for this long.
const STALL_TIME: Duration = Duration::from_secs(15);
const CHANGE_TIMEOUT: Duration = Duration::from_secs(5);

/// What a leader has seen of a new replica: in which epoch, how far it had come, and since when.
#[derive(Default)]
pub(crate) struct Watch(Option<(Epoch, Option<Position>, Instant)>);

pub(crate) async fn begin(host: &Host, Reseat { route, nodes }: Reseat) -> Result<Region, Refusal> {
    let replica = host.replica(route.region)?;
    let view = replica.lead().await?;
    view.check_still(route)?;
    for &node in nodes.iter().filter(|&&node| view.region.replica_on(node).is_none()) {
        match host.registry().nodes.get(&node) {
            Some(member) if member.standing == Standing::Serving => {}
            Some(_) => return Err(invalid!("node {node} is being drained").into()),
            None => return Err(invalid!("the cluster has no node {node}").into()),
        }
    }
    replica.propose(&Command::Move(route, MoveStep::Begin(nodes))).await?;
    let region = replica.state.view().region.clone();
    // The move goes on even if this fails, and the leader will report it again.
    let _ = meta::report(host, vec![region.clone()]).await;
    Ok(region)
}

/// Takes the move of a region that `replica` leads as far as it can go now.
pub(crate) async fn advance(replica: &Replica) -> Result<(), Refusal> {
    let mut watch = replica.reshaping.lock().await;
    // A step that timed out may still be in the log.
    replica.apply_proposed(CHANGE_TIMEOUT).await?;
    let (view, term) = replica.lead_in_term().await?;
    let (region, host) = (&view.region, &replica.state.host);
    if region.moving.is_none() {
        return Ok(());
    }
    // No replica is made that the directory does not know of, so the directory can say that a node has none.
    if region.id != RegionId::META && watch.0.is_none_or(|(epoch, ..)| epoch != region.epoch) {
        meta::report(host, vec![region.clone()]).await.map_err(|error| Refusal::Busy(error.to_string()))?;
    }
    let propose = async |step| replica.propose(&Command::Move(region.route(), step)).await.map(drop);
    let change = async |change: ChangeMembers<ReplicaId, NodeId>| {
        // After another leader's term, this move may be long over.
        let changed = replica.raft.change_membership_if(change, false, [raft::in_term(term)]);
        let changed = timeout(CHANGE_TIMEOUT, changed).await.map_err(|_| Refusal::NotLeader(None))?;
        changed.map(drop).map_err(|error| Refusal::Busy(error.to_string()))
    };
    let members = || -> BTreeSet<_> {
        replica.metrics(|metrics| metrics.membership_config.nodes().map(|(&id, _)| id).collect())
    };
    let (goal, voters): (BTreeSet<_>, _) = (region.lasting().map(|own| own.id).collect(), replica.voters());

    for new in region.lasting().filter(|own| !voters.contains(&own.id)) {
        // It takes only a snapshot that names it.
        if replica.state.checkpoint.read().epoch < region.epoch {
            replica.flush().await?;
        }
        if !members().contains(&new.id) {
            change(ChangeMembers::AddNodes(BTreeMap::from([(new.id, new.node)]))).await?;
        }
        let own = replica.applied().map_or(0, |applied| applied.index);
        let reached =
            host.router.ask(new.node, &Progress(Address { region: region.id, replica: new.id })).await;
        let (applied, is_receiving) = reached.map_or((None, false), |own| (own.applied, own.is_receiving));
        if applied.is_some_and(|applied| applied.index + SUCCESSOR_LAG_MAX >= own) {
            continue;
        }
        match watch.0 {
            Some((epoch, before, since)) if epoch == region.epoch && applied <= before && !is_receiving => {
                if since.elapsed() > STALL_TIME {
                    tracing::warn!("region {} gives up its move to node {}", region.id, new.node);
                    propose(MoveStep::Reverse).await?;
                }
            }
            _ => watch.0 = Some((region.epoch, applied, Instant::now())),
        }
        return Ok(());
    }

    if !goal.contains(replica.raft.node_id()) {
        // The new replica may be the only one that is fit to lead.
        if !replica.hand_over(region.lasting(), SUCCESSOR_LAG_MAX).await && !goal.is_subset(&voters) {
            change(ChangeMembers::AddVoterIds(goal)).await?;
        }
        return Ok(());
    }
    change(ChangeMembers::ReplaceAllVoters(goal.clone())).await?;
    if members() != goal {
        change(ChangeMembers::RemoveNodes(&members() - &goal)).await?;
    }
    propose(MoveStep::End).await
}

pub(crate) fn apply(
    state: &State,
    book: &mut Book,
    route: Route,
    step: MoveStep,
) -> Result<Applied, NodeError> {
    let view = state.view();
    let region = match changed(&view, book, route, step) {
        Ok(region) => region,
        Err(refusal) => return Ok(Err(refusal)),
    };
    // No leader sends this entry to a replica that it has removed. It could not start again from such a state.
    if region.replica_on(state.host.id).is_none() {
        return Err(NodeError::Damaged("the replica is no longer in its region".into()));
    }
    state.publish(book, view.advanced(region));
    Ok(Ok(Effect::Done))
}

fn changed(view: &View, book: &Book, route: Route, step: MoveStep) -> Result<Region, Refusal> {
    view.check(route)?;
    let region = &view.region;
    match (step, region.moving) {
        (MoveStep::Begin(nodes), _) => view.check_still(route).and_then(|()| begun(region, &nodes)),
        (MoveStep::Reverse, Some(Move { to: Some(new), .. })) => {
            let mut replicas = region.replicas.clone();
            replicas.sort_by_key(|replica| replica.node == new);
            Ok(Region { replicas, moving: Some(Move { from: Some(new), to: None }), ..region.clone() })
        }
        (MoveStep::End, Some(_)) => {
            let goal: BTreeSet<_> = region.lasting().map(|replica| replica.id).collect();
            match &book.members {
                Some((_, members)) if members.nodes.keys().eq(&goal) && members.voters == [goal] => {
                    Ok(Region { replicas: region.lasting().collect(), moving: None, ..region.clone() })
                }
                _ => Err(Refusal::Busy("the voters have not changed yet".into())),
            }
        }
        _ => Err(view.moved()),
    }
}

/// No replica of `region` has had a higher id. The first ones are numbered from 1, and the first epoch is 1.
pub(crate) fn last_id(region: &Region) -> ReplicaId {
    ReplicaId(REPLICAS as u64 + region.epoch.0 - 1)
}

fn begun(region: &Region, nodes: &[NodeId]) -> Result<Region, Refusal> {
    let mut new = nodes.iter().copied().filter(|&node| region.replica_on(node).is_none());
    let mut old = region.replicas.iter().filter(|replica| !nodes.contains(&replica.node));
    let (to, from) = (new.next(), old.next());
    let is_distinct = BTreeSet::from_iter(nodes).len() == nodes.len();
    if !(1..=REPLICAS).contains(&nodes.len()) || !is_distinct || new.next().is_some() || old.next().is_some()
    {
        return Err(
            invalid!("a region has 1 to {REPLICAS} different nodes, which change one at a time").into()
        );
    }
    let fresh = last_id(region).next();
    let seat = |&node| ninecell_model::Replica { id: region.replica_on(node).unwrap_or(fresh), node };
    let moving = (to.is_some() || from.is_some()).then(|| Move { from: from.map(|old| old.node), to });
    Ok(Region { replicas: nodes.iter().map(seat).chain(from.copied()).collect(), moving, ..region.clone() })
}
