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
use ninecell_model::{Batch, RegionId, RegionKind, Snapshot, Version, invalid};
use ninecell_query::{Meter, Stop};
use ninecell_store::{MemoryTally, Removed, RowSet};
use parking_lot::Mutex;

use crate::host::Host;
use crate::protocol::{Applied, Command, Effect};
use crate::state::{State, View};

/// Long enough for a read to wait out a change of leader, and for a stalled delivery to be repeated.
const UNDO_TIME: Duration = Duration::from_secs(8);
const UNDO_OVERHEAD_BYTES: usize = 512;
const UNDO_WORK: usize = 2_000;
/// The most snapshots that one region keeps pinned.
const PINS_MAX: usize = 1_024;

/// What one delivery changed in a region.
pub(crate) struct Undo {
    pub(crate) source: RegionId,
    pub(crate) version: Version,
    /// The region's mark for the source before that.
    pub(crate) previous: Version,
    pub(crate) added_keys: Option<Batch>,
    pub(crate) removed: Removed,
}

#[derive(Clone)]
struct Pinned {
    rows: RowSet,
    since: Instant,
    renewed: Instant,
}

/// The recent past of one replica. Both halves of a split inherit it, as a read looks only at its own span.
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
    pub(crate) fn refresh(&self, source: RegionId, version: Version) {
        let undos = &mut self.0.lock().undos;
        let place = undos.iter().rposition(|(undo, ..)| (undo.source, undo.version) == (source, version));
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

    pub(crate) fn pinned(&self, snapshot: &Snapshot) -> Option<RowSet> {
        self.0.lock().pins.get(&snapshot.id).map(|pin| pin.rows.clone())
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
                if undo.version == marks.of(undo.source) && undo.version > snapshot.versions.of(undo.source) {
                    marks.set(undo.source, undo.previous);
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
    pub(crate) fn apply(&self, view: &View, pin: &Pin, meter: &Meter) -> Result<Applied, Stop> {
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
                known.renewed = now;
                return Ok(Ok(Effect::Done));
            }
            if pins.len() >= PINS_MAX {
                return Ok(Err(Refusal::Busy(format!(
                    "a region is at its limit of {PINS_MAX} long queries"
                ))));
            }
        }
        let Some(rows) = self.rewound(view, &pin.snapshot, meter)? else { return Ok(Err(Refusal::Outdated)) };
        self.0.lock().pins.insert(id, Pinned { rows, since: now, renewed: now });
        Ok(Ok(Effect::Done))
    }
}

pub(crate) async fn pin(host: &Host, pin: Pin) -> Result<(), Refusal> {
    let replica = host.replica(pin.route.region)?;
    let view = replica.lead().await?;
    if view.region.kind != RegionKind::Rows || view.table.is_none() {
        return Err(invalid!("a snapshot is pinned in row regions").into());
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
    for mut past in pasts() {
        past.pins.retain(|_, pin| now - pin.renewed < Snapshot::LEASE && now - pin.since < QUERY_TIME_MAX);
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
