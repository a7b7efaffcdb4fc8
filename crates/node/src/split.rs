//! Splits a region while it serves.
//!
//! A split is one entry in the region's log. Each replica applies it by making the right half a replica
//! of its own, on the same node, from the same files. The left half keeps the region's id, and both get the
//! next epoch, so that requests for the old region are refused and routed again.
//!
//! ```text
//! leader:   allocate an id --- propose --------------------- campaign for the right --- report
//! replica:                     save the right, start it, narrow the left
//! ```
//!
//! The right half's manifest is on disk before the left can save the split. After a crash in between, the
//! left replays the entry and finds the right there. Until then it serves nothing, as it has entries to apply.
//!
//! An id region first delivers all its changes, and holds writes back until it has split. So neither half
//! has anything pending, and both go on from its version.

use std::sync::Arc;
use std::time::Duration;

use ninecell_client::routing::Retry;
use ninecell_model::wire::{Refusal, Split};
use ninecell_model::{Key, Region, RegionKind, invalid};
use ninecell_query::{Meter, Pace, Stop};
use ninecell_store::Room;

use crate::host::Host;
use crate::pace::{blocking, paced};
use crate::protocol::{Allocate, Applied, Command, Divide, Effect, Middle, SplitAt};
use crate::state::{Book, Role, Saved, State, View};
use crate::{NodeError, meta, write};

const ALLOCATE_TIMEOUT: Duration = Duration::from_secs(5);

/// Splits a region in the middle, for placement.
pub(crate) async fn divide(host: &Host, Divide(route, middle): Divide) -> Result<(), Refusal> {
    let replica = host.replica(route.region)?;
    let view = replica.lead().await?;
    let at = match middle {
        Middle::OfRows => blocking(move || median(&view)).await?,
        Middle::OfRequests => between(&view, replica.state.load.middle(&view.region.span))?,
    };
    let at = at.ok_or_else(|| invalid!("region {} has no middle", route.region))?;
    propose(host, Split { route, at }, false).await.map(drop)
}

/// A short key with about half of the rows on either side, if there are two rows. It may read from disk.
pub(crate) fn median(view: &View) -> Result<Option<Key>, Refusal> {
    between(view, view.rows.scan(&Meter::new(Pace::Sweeping)).middle()?)
}

fn between(view: &View, keys: Option<[Key; 2]>) -> Result<Option<Key>, Refusal> {
    let schema = view.schema()?;
    Ok(keys.map(|[previous, key]| schema.separator(view.region.kind, &previous, &key)))
}

/// A boundary that `is_kept` is never merged away by placement.
pub(crate) async fn propose(
    host: &Host,
    Split { route, at }: Split,
    is_kept: bool,
) -> Result<[Region; 2], Refusal> {
    let replica = host.replica(route.region)?;
    let view = replica.lead().await?;
    view.check_still(route)?;
    view.schema()?;
    host.check_room([&view.region], Room::Ample)?;
    let allocated =
        host.router.ask_meta(&Allocate(view.region.clone()), &mut Retry::new(ALLOCATE_TIMEOUT)).await;
    let (right_id, right_replicas) = allocated.map_err(|error| Refusal::Busy(error.to_string()))?;

    let paused = match view.region.kind {
        RegionKind::Ids => Some(write::pause(&replica).await?),
        RegionKind::Rows => None,
    };
    let delivered = paused.as_ref().map(|turn| turn.delivered).unwrap_or_default();
    let halves = match replica
        .propose(&Command::Split(SplitAt { route, at, right_id, right_replicas, is_kept, delivered }))
        .await?
    {
        Effect::Split(halves) => *halves,
        other => unreachable!("a split was applied as {other:?}"),
    };
    drop(paused);
    host.replica(right_id)?.campaign().await;
    // The split stands even if this fails, and the leaders of the halves will report it again.
    let _ = meta::report(host, halves.to_vec()).await;
    Ok(halves)
}

pub(crate) async fn apply(state: &Arc<State>, book: &mut Book, split: SplitAt) -> Result<Applied, NodeError> {
    let view = state.view();
    let [left, right] = match halves(&view, &mut book.role, split) {
        Ok(halves) => halves,
        Err(refusal) => return Ok(Err(refusal)),
    };
    let (whole, spans) = (view.clone(), [left.span.clone(), right.span.clone()]);
    let clip = paced(0, move |meter| {
        Ok::<_, Stop>((whole.rows.clipped(&spans[0], meter)?, whole.rows.clipped(&spans[1], meter)?))
    });
    let (left_rows, right_rows) = clip.await?;

    let is_new = state.host.replica(right.id).is_err();
    let seed = Saved::seed(right.clone(), view.table.clone(), book.role.clone());
    state.host.create(seed, right_rows).await?;
    if is_new && let Ok(child) = state.host.replica(right.id) {
        child.state.history.inherit(&state.history);
    }
    state.publish(book, View { region: left.clone(), ..view.with_rows(left_rows) });
    tracing::info!("region {} split off region {}", left.id, right.id);
    Ok(Ok(Effect::Split(Box::new([left, right]))))
}

fn halves(view: &View, role: &mut Role, split: SplitAt) -> Result<[Region; 2], Refusal> {
    view.check_still(split.route)?;
    let spans = view.region.span.split(&split.at);
    let (left, right) =
        spans.ok_or_else(|| invalid!("the key does not lie inside region {}", view.region.id))?;
    if let Role::Ids(ledger) = role {
        ledger.forget_through(split.delivered);
        if !ledger.pending.is_empty() {
            return Err(Refusal::Busy("the region has changes to deliver first".into()));
        }
    }
    let left = Region { span: left, epoch: view.region.epoch.next(), ..view.region.clone() };
    let (id, replicas, is_kept) = (split.right_id, split.right_replicas, split.is_kept);
    let right = Region { id, span: right, replicas, is_kept, ..left.clone() };
    Ok([left, right])
}
