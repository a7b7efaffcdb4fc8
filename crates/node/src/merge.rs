//! Merges a region with the one that follows it, on the same nodes.
//!
//! ```text
//! left:   Intend ------------------------------------ Commit        or   Abort ------------ End
//! right:           Freeze ---                                                     Thaw
//! both:                       every replica saves
//! ```
//!
//! The left's leader drives all of it, and its log alone decides: of `Commit` and `Abort`, the first wins.
//! A frozen region serves nothing and changes no more, so each left replica can commit by taking the state of
//! the right one beside it, whenever it gets to that entry. That one stays until the left has saved the merge.
//! A leader that finds a merge unfinished aborts it. `Thaw` raises the right's epoch, frozen or not, which
//! shuts out a `Freeze` that comes late.
//!
//! The id regions concerned are halted first, and both sides must be exactly at those versions. So neither has
//! a change to deliver, or half of one that the other lacks, and their marks can be joined.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use ninecell_client::routing::{Retry, Routes};
use ninecell_model::reshape::Merge;
use ninecell_model::wire::{Refusal, Route};
use ninecell_model::{Region, RegionKind, Span, Versions, invalid};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::host::Host;
use crate::pace::blocking;
use crate::protocol::{Address, Applied, Command, Effect, MergeStep, Relay, Secure};
use crate::replica::Replica;
use crate::state::{Book, Role, State, View};
use crate::{NodeError, meta};

/// How long the replicas may take to get ready, while nothing is held up yet.
const PREPARE_TIME: Duration = Duration::from_secs(5);
/// How long each later step may take.
const STEP_TIME: Duration = Duration::from_millis(1_500);
const STAGE_POLL: Duration = Duration::from_millis(2);

/// A region's part in a merge that is under way.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) enum Merging {
    /// It takes no writes.
    Absorbing {
        right: Region,
    },
    /// It serves as usual, and has yet to thaw the right.
    Aborted {
        right: Region,
    },
    Frozen {
        left: Route,
    },
}

pub(crate) async fn propose(host: &Host, Merge { left, right }: Merge) -> Result<Region, Refusal> {
    let replica = host.replica(left.region)?;
    let _alone = replica.reshaping.lock().await;
    let view = replica.lead().await?;
    view.check_still(left)?;
    let other = host.replica(right.region)?.state.view();
    other.check_still(right)?;
    check_neighbours(&view.region, &other.region)?;

    if let Err(refusal) = attempt(&replica, &view, &other.region).await {
        let _ = abort(&replica).await;
        return Err(refusal);
    }
    let merged = replica.state.view().region.clone();
    // The merge stands even if this fails, and the leader will report it again.
    let _ = meta::report(host, vec![merged.clone()]).await;
    Ok(merged)
}

async fn attempt(replica: &Replica, view: &View, right: &Region) -> Result<(), Refusal> {
    let (host, left) = (&replica.state.host, &view.region);
    let routes = routes(replica).await?;
    routes.learn([left, right]);
    // A replica that is down or behind only postpones the merge, and little is left to save later.
    secure_all(host, [(left, None), (right, None)], PREPARE_TIME).await?;

    let sources = match left.kind {
        RegionKind::Rows => Span::default(),
        RegionKind::Ids => Span { start: left.span.start.clone(), end: right.span.end.clone() },
    };
    let halt = routes.halt(sources).await.map_err(busy)?;
    let halted = || halt.versions.clone();
    let log = async |step| replica.propose(&Command::Merge(left.route(), step)).await.map(drop);
    log(MergeStep::Intend { right: right.clone(), halted: halted() }).await?;
    relay(&routes, right, MergeStep::Freeze { left: left.route(), halted: halted() }).await?;
    let (absorbing, frozen) =
        (Merging::Absorbing { right: right.clone() }, Merging::Frozen { left: left.route() });
    secure_all(host, [(left, Some(absorbing)), (right, Some(frozen))], STEP_TIME).await?;
    log(MergeStep::Commit).await
}

/// Ends a merge that an earlier attempt has left unfinished, if there is one.
pub(crate) async fn clear(replica: &Replica) -> Result<(), Refusal> {
    let _alone = replica.reshaping.lock().await;
    abort(replica).await
}

async fn abort(replica: &Replica) -> Result<(), Refusal> {
    let view = replica.lead().await?;
    let log = async |step| replica.propose(&Command::Merge(view.region.route(), step)).await.map(drop);
    let right = match &view.merging {
        Some(Merging::Absorbing { right }) => log(MergeStep::Abort).await.map(|()| right)?,
        Some(Merging::Aborted { right }) => right,
        _ => return Ok(()),
    };
    relay(&routes(replica).await?, right, MergeStep::Thaw).await?;
    tracing::info!("region {} did not merge with region {}", replica.region, right.id);
    log(MergeStep::End).await
}

/// Has the leader of `right` log a step, unless the region is at a later epoch.
async fn relay(routes: &Arc<Routes>, right: &Region, step: MergeStep) -> Result<(), Refusal> {
    routes.learn([right]);
    let route = right.route();
    let request = |region: &Region, _: &Span| (region.route() == route).then(|| Relay(route, step.clone()));
    let replies = routes.scatter(right.kind, right.span.clone(), Retry::new(STEP_TIME), request).await;
    replies.into_iter().try_for_each(|(_, reply)| reply.map(drop).map_err(busy))
}

pub(crate) async fn log_relayed(host: &Host, Relay(route, step): Relay) -> Result<(), Refusal> {
    host.replica(route.region)?.propose(&Command::Merge(route, step)).await.map(drop)
}

async fn secure_all(
    host: &Host,
    sides: [(&Region, Option<Merging>); 2],
    patience: Duration,
) -> Result<(), Refusal> {
    let mut calls = Vec::new();
    for (region, stage) in &sides {
        for replica in &region.replicas {
            let to = Address { region: region.id, replica: replica.id };
            let call = Secure { to, epoch: region.epoch, stage: stage.clone() };
            calls.push(async move { host.router.ask(replica.node, &call).await });
        }
    }
    match timeout(patience, try_join_all(calls)).await {
        Ok(secured) => {
            secured.map(drop).map_err(|refusal| busy(format!("a replica is not ready: {refusal}")))
        }
        Err(_) => Err(busy("a replica is behind")),
    }
}

pub(crate) async fn secure(host: &Host, Secure { to, epoch, stage }: Secure) -> Result<(), Refusal> {
    let replica = host.addressee(to)?;
    let reached = async {
        while Some(replica.state.view())
            .is_some_and(|view| view.region.epoch < epoch || view.merging != stage)
        {
            sleep(STAGE_POLL).await;
        }
    };
    timeout(PREPARE_TIME, reached).await.map_err(|_| busy("it is behind"))?;
    replica.flush().await?;
    let saved = replica.state.checkpoint.read().clone();
    let is_secure = (saved.epoch, &saved.merging) == (epoch, &stage) && saved.applied.is_some();
    if is_secure && !replica.state.is_damaged() { Ok(()) } else { Err(busy("it has changed, or is damaged")) }
}

async fn routes(replica: &Replica) -> Result<Arc<Routes>, Refusal> {
    let table = replica.state.view().table.clone().ok_or(Refusal::NoReplica)?;
    replica.state.host.routes(&table, &mut Retry::new(STEP_TIME)).await.map_err(busy)
}

fn busy(cause: impl ToString) -> Refusal {
    Refusal::Busy(cause.to_string())
}

fn check_neighbours(left: &Region, right: &Region) -> Result<(), Refusal> {
    let is_next = left.span.end.as_ref() == Some(&right.span.start);
    if (left.table, left.kind) != (right.table, right.kind) || !is_next {
        return Err(invalid!("region {} does not follow region {}", right.id, left.id).into());
    }
    if left.is_beside(right) { Ok(()) } else { Err(busy("the regions are not on the same nodes")) }
}

/// Refuses an entry that a region's part in a merge forbids.
pub(crate) fn admit(view: &View, command: &Command) -> Result<(), Refusal> {
    match (&view.merging, command) {
        (_, Command::Merge(..)) => Ok(()),
        (Some(Merging::Frozen { .. }), _) => Err(view.moved()),
        (Some(Merging::Absorbing { .. }), Command::Writes(_) | Command::Deliveries(_)) => {
            Err(busy("the region is being merged"))
        }
        _ => Ok(()),
    }
}

/// For a commit the caller holds the lock on saving, as no compaction may span one.
pub(crate) async fn apply(
    state: &Arc<State>,
    book: &mut Book,
    route: Route,
    step: MergeStep,
) -> Result<Applied, NodeError> {
    let view = state.view();
    if let (MergeStep::Commit, Some(Merging::Absorbing { right }), Ok(())) =
        (&step, &view.merging, view.check(route))
    {
        return commit(state, book, &view, right).await.map(|()| Ok(Effect::Done));
    }
    Ok(next_stage(&view, &mut book.role, route, step).map(|stage| {
        let has_ended = stage.is_none();
        book.merging = stage;
        state.publish(book, if has_ended { view.advanced(view.region.clone()) } else { View::clone(&view) });
        Effect::Done
    }))
}

fn next_stage(
    view: &View,
    role: &mut Role,
    route: Route,
    step: MergeStep,
) -> Result<Option<Merging>, Refusal> {
    view.check(route)?;
    match (step, view.merging.clone()) {
        (MergeStep::Intend { right, halted }, _) => {
            view.check_still(route).and_then(|()| check_neighbours(&view.region, &right))?;
            settle(view, role, &halted).map(|()| Some(Merging::Absorbing { right }))
        }
        (MergeStep::Freeze { left, .. }, Some(frozen)) if frozen == (Merging::Frozen { left }) => {
            Ok(Some(frozen))
        }
        (MergeStep::Freeze { left, halted }, _) => {
            view.check_still(route)?;
            settle(view, role, &halted).map(|()| Some(Merging::Frozen { left }))
        }
        (MergeStep::Abort, Some(Merging::Absorbing { right })) => Ok(Some(Merging::Aborted { right })),
        (MergeStep::Thaw, None | Some(Merging::Frozen { .. }))
        | (MergeStep::End, Some(Merging::Aborted { .. })) => Ok(None),
        _ => Err(busy("the merge has gone another way")),
    }
}

/// Checks that the region has no change beyond the `halted` versions, all of which are delivered.
fn settle(view: &View, role: &mut Role, halted: &Versions) -> Result<(), Refusal> {
    match role {
        Role::Rows(marks) if marks.is_within(halted) => Ok(()),
        Role::Ids(ledger) if ledger.version == halted.at(&view.region.span.start) => {
            ledger.forget_through(ledger.version);
            Ok(())
        }
        _ => Err(busy("the region was written to meanwhile")),
    }
}

async fn commit(
    state: &Arc<State>,
    book: &mut Book,
    left: &Arc<View>,
    right: &Region,
) -> Result<(), NodeError> {
    // A rebuild then brings a copy from after the merge.
    let lost = || NodeError::Damaged(format!("region {} is not here to be merged", right.id));
    let other = state.host.replica_once_known(right.id).await.map_err(|_| lost())?.state.clone();
    let (role, theirs) = {
        let book = other.book.lock().await;
        (book.role.clone(), other.view())
    };
    if other.is_retired() || theirs.merging != Some(Merging::Frozen { left: left.region.route() }) {
        return Err(lost());
    }
    let (own, spans) = (state.clone(), [left.region.span.clone(), right.span.clone()]);
    blocking(move || own.history.absorb(&other.history, &spans)).await?;

    match (&mut book.role, role) {
        (Role::Rows(marks), Role::Rows(more)) => marks.join(&more),
        (Role::Ids(ledger), Role::Ids(more)) => ledger.absorb(more, [&left.region.span, &right.span]),
        _ => unreachable!("neighbours are of one kind"),
    }
    let span = Span { start: left.region.span.start.clone(), end: right.span.end.clone() };
    let region = Region { span, epoch: left.region.epoch.max(right.epoch).next(), ..left.region.clone() };
    let table = left.table.iter().chain(&theirs.table).max_by_key(|table| table.revision).cloned();
    book.merging = None;
    state.publish(book, View::new(region, table, left.rows.joined(&theirs.rows)));
    tracing::info!("region {} took in region {}", left.region.id, right.id);
    Ok(())
}
