//! Makes all the reads of one query see one snapshot, so that a moving object counts once.
//!
//! A query that one region answers in one read needs none. Any other first asks the id regions for their
//! versions. Row regions can go back to those for a few seconds, so a query that goes on longer pins them. If a
//! snapshot is lost all the same, the query begins again, unless it has passed rows on already.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ninecell_model::limits::QUERY_TIME_MAX;
use ninecell_model::wire::{Goal, Observe, Pin, Plan, Refusal};
use ninecell_model::{Region, RegionId, RegionKind, Snapshot, Span, Time, invalid};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::session::unique;
use crate::{Error, Query, Result, Table};

/// A snapshot is pinned before it is read from at this age.
const PIN_AGE: Duration = Duration::from_secs(1);
const RENEWAL_PAUSE: Duration = Duration::from_secs(Snapshot::LEASE.as_secs() / 6);
/// A query that outlasts its timeout still gets this many attempts.
const ATTEMPTS_MIN: u32 = 4;

/// The snapshot of a query that is running.
#[derive(Debug, Clone)]
pub(crate) struct Held {
    pub(crate) snapshot: Arc<Snapshot>,
    taken: Instant,
    /// The pin is renewed until the last of these is dropped.
    pin: Option<Arc<oneshot::Sender<()>>>,
    /// For a region whose leader lacks the snapshot, which of its replicas to ask instead.
    pub(crate) detours: HashMap<RegionId, usize>,
}

impl Held {
    /// Turns to the next replica of `region` if `refusal` says that this one cannot serve the snapshot. A leader
    /// that has restarted lacks it, while the others still have it pinned.
    pub(crate) fn divert(&mut self, region: &Region, refusal: &Refusal) -> bool {
        let next = match (refusal, self.detours.get(&region.id)) {
            (Refusal::Outdated, None) if self.pin.is_some() => 0,
            (
                Refusal::Outdated | Refusal::NotLeader(_) | Refusal::NoReplica | Refusal::Unreachable(_),
                Some(tried),
            ) => tried + 1,
            _ => return false,
        };
        self.detours.insert(region.id, next);
        true
    }
}

impl<G> Query<G> {
    /// Whether reads from now on fit together.
    pub(crate) fn is_frozen(&self) -> bool {
        let schema = self.table.schema();
        // Rows that are keyed by their id never move.
        self.held.is_some() || schema.queried_kind() == RegionKind::Ids && schema.expiry().is_none()
    }

    /// Takes the snapshot, unless there is one or none is needed.
    pub(crate) async fn freeze(&mut self) -> Result<()> {
        if self.is_frozen() {
            return Ok(());
        }
        let (table, taken) = (&self.table, Instant::now());
        let observe = |region: &Region| Observe(region.route());
        let mut snapshot = Snapshot { id: unique(), now: Time(i64::MAX), ..Snapshot::default() };
        for (_, reply) in
            table.routes.ask_each(RegionKind::Ids, Span::default(), table.retry(), observe).await
        {
            let (region, (version, now)) = reply?;
            snapshot.versions.set(&region.span.start, version);
            // A later time could find a row expired whose renewal came after its region had answered.
            snapshot.now = snapshot.now.min(now);
        }
        self.held = Some(Held { snapshot: Arc::new(snapshot), taken, pin: None, detours: HashMap::new() });
        Ok(())
    }

    /// Pins the snapshot if it is getting old, or if an earlier one was lost.
    pub(crate) async fn keep(&mut self, plan: &Plan) -> Result<()> {
        match self.held.as_ref().map(|held| held.taken.elapsed()) {
            Some(age) if age > QUERY_TIME_MAX => Err(invalid!(
                "the query passed the limit of {QUERY_TIME_MAX:?}; read in pages, with a cursor"
            )
            .into()),
            // It has few reads, and cannot tell in which regions.
            _ if matches!(plan.goal, Goal::Nearest { .. } | Goal::Each { .. }) => Ok(()),
            Some(age) if age > PIN_AGE || self.attempts > 0 => self.pin(plan).await,
            _ => Ok(()),
        }
    }

    /// Has the regions that `plan` reads keep the snapshot, for as long as the query holds it.
    pub(crate) async fn pin(&mut self, plan: &Plan) -> Result<()> {
        let is_needed =
            |held: &&Held| held.pin.is_none() && self.table.schema().queried_kind() == RegionKind::Rows;
        let Some(snapshot) = self.held.as_ref().filter(is_needed).map(|held| held.snapshot.clone()) else {
            return Ok(());
        };
        let (pin, pinned) = pin(self.table.clone(), RegionKind::Rows, self.cover(plan).0, snapshot).await;
        self.held.iter_mut().zip([pin]).for_each(|(held, pin)| held.pin = Some(Arc::new(pin)));
        pinned
    }

    /// Lets go of the snapshot so that the query can begin again, if `error` calls for that.
    ///
    /// While a delivery is stalled, every new snapshot is from before it, and a replica that has restarted since
    /// cannot go back to any. So the query keeps trying for as long as it would wait for a leader.
    pub(crate) async fn begin_again(&mut self, error: Error) -> Result<()> {
        (self.held, self.attempts) = (None, self.attempts + 1);
        if error != Error::Outdated {
            return Err(error);
        }
        let paused = self.patience.get_or_insert_with(|| self.table.retry()).pause().await;
        if paused.is_ok() || self.attempts < ATTEMPTS_MIN { Ok(()) } else { Err(error) }
    }
}

/// Pins `snapshot` in the regions that hold `spans`, which are in order, until the sender is dropped.
pub(crate) async fn pin(
    table: Table,
    kind: RegionKind,
    spans: Vec<Span>,
    snapshot: Arc<Snapshot>,
) -> (oneshot::Sender<()>, Result<()>) {
    let (pinning, (pin, mut released)) = (Pinning { table, kind, spans, snapshot }, oneshot::channel());
    let pinned = pinning.tell(true).await;
    tokio::spawn(async move {
        // A renewal that fails shows when the next read does.
        while timeout(RENEWAL_PAUSE, &mut released).await.is_err() {
            let _ = pinning.tell(true).await;
        }
        pinning.tell(false).await
    });
    (pin, pinned)
}

struct Pinning {
    table: Table,
    kind: RegionKind,
    spans: Vec<Span>,
    snapshot: Arc<Snapshot>,
}

impl Pinning {
    async fn tell(&self, is_wanted: bool) -> Result<()> {
        let request = |region: &Region, own: &Span| {
            let read = self.spans.iter().filter_map(|span| span.intersection(own));
            let span = read.reduce(|first, last| Span { start: first.start, end: last.end })?;
            Some(Pin { route: region.route(), snapshot: self.snapshot.clone(), span, is_wanted })
        };
        let replies =
            self.table.routes.scatter(self.kind, Span::default(), self.table.retry(), request).await;
        replies.into_iter().try_for_each(|(_, reply)| reply.map(drop))
    }
}
