//! Lets a row region show its rows as of a query's snapshot.
//!
//! A move reaches its two row regions at different moments, and a query reads them at yet others:
//!
//! ```text
//! region A:  x ------------ removed ---------- read: no x
//! region B:  --- read: no x ------- added -------------
//! ```
//!
//! So a query names, for each id region, a version that has been delivered everywhere. Each replica keeps an
//! *undo* record of its latest deliveries, and a read takes back, in a copy of the rows, those that are later
//! than its snapshot. They are usually few or none, and rows need no versions to be tested as they are scanned.
//!
//! The records are kept for a few seconds. A query that lasts longer *pins* its snapshot by an entry in the
//! log, upon which every replica keeps that copy, and any of them can serve it. Both are only in memory. A
//! replica that lacks them says so, and never guesses.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ninecell_model::limits::QUERY_TIME_MAX;
use ninecell_model::wire::{Pin, Refusal};
use ninecell_model::{Batch, Key, RegionKind, Snapshot, Span, Version, admin};
use ninecell_query::{Meter, Pace, Stop};
use ninecell_store::{MemoryTally, Removed, RowSet};
use parking_lot::Mutex;

use crate::host::Host;
use crate::protocol::{Applied, Command, Effect};
use crate::service;
use crate::state::{Role, State, View};

/// Long enough for a read to wait out a change of leader, and for a stalled delivery to be repeated.
const UNDO_TIME: Duration = Duration::from_secs(8);
const UNDO_OVERHEAD_BYTES: usize = 512;
const UNDO_WORK: usize = 2_000;
/// The most snapshots that one region keeps pinned.
const PINS_MAX: usize = 1_024;

/// What one delivery changed in a region.
pub(crate) struct Undo {
    pub(crate) source: Key,
    pub(crate) version: Version,
    /// The region's mark for the source before that.
    pub(crate) previous: Version,
    pub(crate) added_keys: Option<Batch>,
    pub(crate) removed: Removed,
}

#[derive(Clone)]
struct Pinned {
    rows: RowSet,
    /// The keys for which it has the rows. After a merge, that may not be all of the region's.
    spans: Vec<Span>,
    since: Instant,
    renewed: Instant,
}

impl Pinned {
    fn covers(&self, span: &Span) -> bool {
        self.spans.iter().any(|own| own.covers(span))
    }

    /// Takes in the pin of the same snapshot in the region that follows.
    fn join(&mut self, right: Self) {
        (self.rows, self.renewed) = (self.rows.joined(&right.rows), self.renewed.max(right.renewed));
        for span in right.spans {
            match self.spans.last_mut().filter(|last| last.end.as_ref() == Some(&span.start)) {
                Some(last) => last.end = span.end,
                None => self.spans.push(span),
            }
        }
    }
}

/// The recent past of one replica. Both halves of a split inherit it, as a read looks only at its own span.
/// A merge keeps only the pins.
#[derive(Default)]
pub(crate) struct History(Mutex<Past>);

#[derive(Clone, Default)]
struct Past {
    /// The oldest first, each with when it was applied and its size.
    undos: VecDeque<(Arc<Undo>, Instant, usize)>,
    undo_bytes: usize,
    pins: HashMap<u64, Pinned>,
}

impl History {
    /// Keeps the records of an entry, before its rows are published.
    pub(crate) fn record(&self, undos: Vec<Undo>) {
        let (past, now) = (&mut *self.0.lock(), Instant::now());
        for undo in undos {
            let bytes =
                UNDO_OVERHEAD_BYTES + undo.removed.bytes() + undo.added_keys.as_ref().map_or(0, Batch::bytes);
            past.undo_bytes += bytes;
            past.undos.push_back((Arc::new(undo), now, bytes));
        }
    }

    /// Begins the time of a record again, as its delivery was repeated. That goes on while another region
    /// cannot be reached, and until then every new snapshot is from before it.
    pub(crate) fn refresh(&self, source: &Key, version: Version) {
        let undos = &mut self.0.lock().undos;
        let place = undos.iter().rposition(|(undo, ..)| (&undo.source, undo.version) == (source, version));
        let found = place.and_then(|place| undos.remove(place));
        undos.extend(found.map(|(undo, _, bytes)| (undo, Instant::now(), bytes)));
    }

    /// Gives a replica that has just been split off the past of its `parent`.
    pub(crate) fn inherit(&self, parent: &History) {
        let mut past = parent.0.lock().clone();
        // It may have applied entries of its own already.
        let own = &mut *self.0.lock();
        past.undos.append(&mut own.undos);
        past.undo_bytes += own.undo_bytes;
        past.pins.extend(own.pins.drain());
        *own = past;
    }

    /// Takes in the pins of the `right` side of a merge, given the spans of both. It may read from disk.
    pub(crate) fn absorb(&self, right: &History, spans: &[Span; 2]) -> Result<(), Stop> {
        let (meter, mut pins) = (Meter::new(Pace::Patient), HashMap::<u64, Pinned>::new());
        for (side, span) in [self, right].into_iter().zip(spans) {
            let own = side.0.lock().pins.clone();
            for (id, pin) in own {
                let spans = pin.spans.iter().filter_map(|own| own.intersection(span)).collect();
                let pin = Pinned { rows: pin.rows.clipped(span, &meter)?, spans, ..pin };
                match pins.get_mut(&id) {
                    Some(left) => left.join(pin),
                    None => drop(pins.insert(id, pin)),
                }
            }
        }
        *self.0.lock() = Past { pins, ..Past::default() };
        Ok(())
    }

    pub(crate) fn forget_undos(&self) {
        let past = &mut *self.0.lock();
        (past.undos, past.undo_bytes) = (VecDeque::new(), 0);
    }

    /// The rows that are pinned for the snapshot with this id, if they include those of `span`.
    pub(crate) fn pinned(&self, snapshot: u64, span: &Span) -> Option<RowSet> {
        self.0.lock().pins.get(&snapshot).filter(|pin| pin.covers(span)).map(|pin| pin.rows.clone())
    }

    /// The rows of `view` as of `snapshot`, unless the records do not reach back that far.
    pub(crate) fn rewound(
        &self,
        view: &View,
        snapshot: &Snapshot,
        meter: &Meter,
    ) -> Result<Option<RowSet>, Stop> {
        let (mut marks, mut later) = (view.marks.clone(), Vec::new());
        {
            let past = self.0.lock();
            let mut undos = past.undos.iter().rev();
            while !marks.is_within(&snapshot.versions) {
                let Some((undo, ..)) = undos.next() else { return Ok(None) };
                // Each record must end where the one before began, so none can be missing or be newer than the view.
                if undo.version == marks.of(&undo.source) && undo.version > snapshot.versions.at(&undo.source)
                {
                    marks.set(&undo.source, undo.previous);
                    later.push(undo.clone());
                }
            }
        }
        meter.charge(UNDO_WORK * later.len())?;
        let (schema, mut rows) = (view.schema().expect("the view was checked"), view.rows.sealed());
        for undo in later {
            undo.added_keys.iter().try_for_each(|added| rows.remove(added.keys(), meter))?;
            rows.restore(&undo.removed, schema, meter)?;
        }
        Ok(Some(rows))
    }

    /// Applies an entry that pins a snapshot, renews it or lets go of it. Replicas may differ in the result.
    pub(crate) fn apply(&self, view: &View, role: &Role, pin: &Pin, meter: &Meter) -> Result<Applied, Stop> {
        let (id, now) = (pin.snapshot.id, Instant::now());
        if let Err(refusal) = view.check(pin.route) {
            return Ok(Err(refusal));
        }
        {
            let pins = &mut self.0.lock().pins;
            if !pin.is_wanted {
                pins.remove(&id);
                return Ok(Ok(Effect::Done));
            }
            if let Some(known) = pins.get_mut(&id) {
                // After a merge it may lack keys between those that the query reads, and is of use all the same.
                known.renewed = now;
                if known.covers(&pin.span) {
                    return Ok(Ok(Effect::Done));
                }
            }
            if pins.len() >= PINS_MAX {
                return Ok(Err(Refusal::Busy(format!(
                    "a region is at its limit of {PINS_MAX} long queries"
                ))));
            }
        }
        let span = &view.region.span;
        let rows = match role {
            Role::Ids(ledger) if ledger.version != pin.snapshot.versions.at(&span.start) => None,
            _ => self.rewound(view, &pin.snapshot, meter)?,
        };
        let Some(rows) = rows else { return Ok(Err(Refusal::Outdated)) };
        self.0.lock().pins.insert(id, Pinned { rows, spans: vec![span.clone()], since: now, renewed: now });
        Ok(Ok(Effect::Done))
    }
}

pub(crate) async fn pin(host: &Host, role: admin::Role, pin: Pin) -> Result<(), Refusal> {
    let replica = host.replica(pin.route.region)?;
    let view = replica.lead().await?;
    view.schema()?;
    if view.region.kind == RegionKind::Ids {
        service::permit(role, admin::Role::Admin)?;
    }
    replica.propose(&Command::Pin(pin)).await.map(drop)
}

/// Forgets what is too old, and then the oldest of the rest until the records take at most `bytes_max`. The
/// pins may take as much beyond the rows that the replicas have anyway, and the newest give way.
pub(crate) fn trim(states: &[Arc<State>], bytes_max: usize) {
    let now = Instant::now();
    let pasts = || states.iter().map(|state| state.history.0.lock());
    let mut age_max = UNDO_TIME;
    loop {
        for mut past in pasts() {
            let Past { undos, undo_bytes, .. } = &mut *past;
            let old = undos.partition_point(|&(_, applied, _)| now - applied >= age_max);
            *undo_bytes -= undos.drain(..old).map(|(.., bytes)| bytes).sum::<usize>();
        }
        if age_max.is_zero() || pasts().map(|past| past.undo_bytes).sum::<usize>() <= bytes_max {
            break;
        }
        age_max = (age_max * 3 / 4).saturating_sub(Duration::from_millis(1));
    }

    let mut pins = Vec::new();
    for state in states {
        // What is pinned in an id region is for a backup, which takes as long as it needs.
        let age_max =
            if state.view().region.kind == RegionKind::Ids { Duration::MAX } else { QUERY_TIME_MAX };
        let mut past = state.history.0.lock();
        past.pins.retain(|_, pin| now - pin.renewed < Snapshot::LEASE && now - pin.since < age_max);
        pins.extend(past.pins.iter().map(|(&id, pin)| (pin.since, id, pin.rows.clone())));
    }
    if pins.is_empty() {
        return;
    }
    pins.sort_by_key(|&(since, ..)| since);
    let (mut tally, mut bytes) = (MemoryTally::default(), 0);
    let views: Vec<_> = states.iter().map(|state| state.view()).collect();
    views.iter().for_each(|view| _ = tally.count(&view.rows));
    for (_, id, rows) in &pins {
        if bytes + tally.beyond(rows) <= bytes_max {
            bytes += tally.count(rows);
        } else {
            pasts().for_each(|mut past| _ = past.pins.remove(id));
        }
    }
}
