//! Works out what the writes of one entry make of the rows that they name, without changing anything yet.
//!
//! Each id has a slot, which points at its row as of the writes so far. A put only moves that pointer. The
//! other changes need the old row, and are done for many ids at once, a column at a time.
//!
//! Old rows can be far larger than the writes that name them. So an entry has an allowance, and the changes
//! beyond it are deferred: the client sends them again. Every replica stops at the same row.

use std::sync::Arc;

use arrow_array::{UInt64Array, new_null_array};
use ninecell_model::expr::Expr;
use ninecell_model::limits::ID_BYTES_MAX;
use ninecell_model::wire::{Change, Verdict};
use ninecell_model::{
    Batch, ColumnBuilder, ColumnId, DataType, Key, Renewal, Schema, Time, Value, Version, codec, value_at,
};
use ninecell_query::{Meter, Place, Scan, Stop, evaluate_filter};
use ninecell_store::RowSet;

use crate::departed::{self, Departed};
use crate::ledger::Changes;

/// It is checked after each step, so even the largest rows cannot pass it by much.
const ALLOWANCE_BYTES: usize = 8 << 20;
const STEP_WORK: usize = 2_000;

/// A row of one of the draft's batches.
type Pick = (usize, usize);

#[derive(Clone, Copy)]
struct Slot {
    /// The id's row before the entry.
    stored: Option<Place>,
    /// Its last row that has been read or made. Until there is one, the stored row stands.
    latest: Option<Pick>,
    /// Whether that row has been neither deleted nor found to have expired.
    is_live: bool,
    is_changed: bool,
}

pub(crate) struct Draft<'a> {
    before: &'a RowSet,
    scan: Scan<'a>,
    schema: &'a Schema,
    departed: &'a Departed,
    now: Time,
    meter: &'a Meter,
    /// In key order.
    slots: Vec<Slot>,
    /// The slot of each row of the writes that are still to come.
    upcoming: std::vec::IntoIter<u32>,
    /// Whole rows, with their id keys.
    batches: Vec<Batch>,
    spent_bytes: usize,
}

/// What an entry leaves behind.
pub(crate) struct Outcome {
    pub(crate) rows: RowSet,
    pub(crate) changes: Changes,
    pub(crate) departures: Vec<(Key, Vec<Value>)>,
}

impl<'a> Draft<'a> {
    /// Looks up the ids of all the writes, which have their id keys. There is at least one.
    pub(crate) fn new(
        before: &'a RowSet,
        (schema, departed, now): (&'a Schema, &'a Departed, Time),
        writes: &[&Batch],
        meter: &'a Meter,
    ) -> Result<Self, Stop> {
        let ids: Vec<_> = writes.iter().map(|rows| rows.select(&ColumnId::KEY)).collect();
        let ids = Batch::concat(&ids.iter().collect::<Vec<_>>());
        meter.charge(16 * ids.len())?;
        let (keys, mut distinct, mut upcoming) = (ids.keys(), Vec::new(), vec![0; ids.len()]);
        for repeats in keys.order().chunk_by(|&a, &b| keys.get(a as usize) == keys.get(b as usize)) {
            repeats.iter().for_each(|&row| upcoming[row as usize] = distinct.len() as u32);
            distinct.push(repeats[0]);
        }
        let mut scan = before.scan(meter).of(schema);
        let slot = |stored: Option<Place>| Slot {
            stored,
            latest: None,
            is_live: stored.is_some(),
            is_changed: false,
        };
        let mut slots: Vec<_> = scan.find(ids.take(&distinct).keys())?.into_iter().map(slot).collect();

        let found: Vec<_> = slots.iter().filter_map(|slot| slot.stored).collect();
        if let Some(expiry) = schema.expiry().filter(|_| !found.is_empty()) {
            let deadlines = scan.gather_all(&found, &[expiry.deadline])?;
            let stored = slots.iter_mut().filter(|slot| slot.is_live);
            stored
                .zip(expiry.has_expired(&deadlines, now))
                .for_each(|(slot, has_expired)| slot.is_live = !has_expired);
        }
        let upcoming = upcoming.into_iter();
        Ok(Self {
            before,
            scan,
            schema,
            departed,
            now,
            meter,
            slots,
            upcoming,
            batches: Vec::new(),
            spent_bytes: 0,
        })
    }

    /// Takes in the next write, and gives a verdict for each of its rows.
    pub(crate) fn add(&mut self, change: &Change, rows: &Batch) -> Result<Vec<Verdict>, Stop> {
        let slots: Vec<_> = self.upcoming.by_ref().take(rows.len()).map(|slot| slot as usize).collect();
        if *change == Change::Put {
            return Ok(self.put(rows, &slots));
        }
        // Each step handles every column and the condition, however few rows it has.
        let step_bytes = 128 * self.schema.columns().len() + codec::encode(change).len();
        let mut verdicts = vec![Verdict::Deferred; rows.len()];
        let step_rows = self.schema.step_rows_max();
        for step in waves(&slots).iter().flat_map(|wave| wave.chunks(step_rows)) {
            if self.spent_bytes > ALLOWANCE_BYTES {
                break;
            }
            self.meter.charge(STEP_WORK + step_bytes)?;
            self.spent_bytes += step_bytes;
            let own: Vec<_> = step.iter().map(|&row| slots[row as usize]).collect();
            self.load(&own)?;
            let decided = match change {
                Change::Update { condition, inserts } => {
                    self.update(&rows.take(step), &own, condition.as_ref(), *inserts)
                }
                _ => own.iter().map(|&slot| self.remove(slot, *change == Change::Delete)).collect(),
            };
            step.iter().zip(decided).for_each(|(&row, verdict)| verdicts[row as usize] = verdict);
        }
        Ok(verdicts)
    }

    fn put(&mut self, rows: &Batch, slots: &[usize]) -> Vec<Verdict> {
        // The row key of a replaced row is read and delivered.
        let is_text = |id: &ColumnId| self.schema.column(*id).data_type == DataType::Text;
        let key_bytes = ID_BYTES_MAX * self.schema.leading_columns().into_iter().filter(is_text).count();
        let (batch, is_live) = self.keep(self.renewed(rows.clone(), Some(Renewal::Fresh)));
        let put = |(&slot, (row, is_live)): (&usize, (usize, bool))| {
            if self.spent_bytes > ALLOWANCE_BYTES {
                return Verdict::Deferred;
            }
            let slot = &mut self.slots[slot];
            self.spent_bytes += if slot.stored.is_some() { key_bytes } else { 0 };
            let verdict = if slot.is_live { Verdict::Present } else { Verdict::Absent };
            *slot = Slot { latest: Some((batch, row)), is_live, is_changed: true, ..*slot };
            verdict
        };
        slots.iter().zip(is_live.into_iter().enumerate()).map(put).collect()
    }

    /// Removes a slot's row: whatever it is, or only if it has expired.
    fn remove(&mut self, slot: usize, whatever: bool) -> Verdict {
        let slot = &mut self.slots[slot];
        let verdict = if slot.is_live { Verdict::Present } else { Verdict::Absent };
        slot.is_live &= !whatever;
        slot.is_changed |= !slot.is_live && slot.latest.is_some();
        verdict
    }

    /// Updates ids that are all different, and whose rows are loaded.
    fn update(
        &mut self,
        incoming: &Batch,
        slots: &[usize],
        condition: Option<&Expr>,
        inserts: bool,
    ) -> Vec<Verdict> {
        let mut verdicts = vec![Verdict::Absent; slots.len()];
        let is_live = |row: usize| self.slots[slots[row]].is_live;
        let mut wanted: Vec<_> = (0..slots.len()).filter(|&row| inserts || is_live(row)).collect();
        if let Some(condition) = condition {
            for (row, verdict) in self.failing(condition, incoming, slots, &wanted) {
                verdicts[row] = verdict;
            }
            wanted.retain(|&row| verdicts[row] == Verdict::Absent);
        }
        let (present, absent): (Vec<_>, Vec<_>) =
            wanted.into_iter().partition(|&row| self.slots[slots[row]].is_live);
        for (rows, is_new) in
            [(present, false), (absent, true)].into_iter().filter(|(rows, _)| !rows.is_empty())
        {
            let own = incoming.take(&rows.iter().map(|&row| row as u32).collect::<Vec<_>>());
            let made = if is_new {
                let has_deadline =
                    self.schema.expiry().is_some_and(|expiry| own.get(expiry.deadline).is_some());
                self.renewed(self.inserted(&own), (!has_deadline).then_some(Renewal::Fresh))
            } else {
                let old = self.pick(rows.iter().filter_map(|&row| self.slots[slots[row]].latest));
                let changed = own.columns().iter().filter(|(id, _)| *id < ColumnId::END);
                self.renewed(
                    changed.fold(old, |old, (id, array)| old.with(*id, array.clone())),
                    self.renewal(&own),
                )
            };
            let columns = self.schema.column_ids();
            let is_fit = |rows: Batch| self.schema.check_rows(&rows.select(&columns), &columns).is_ok();
            let all_fit = is_fit(made.clone());
            self.spent_bytes += made.bytes();
            let (batch, is_live) = self.keep(made.clone());
            for (place, row) in rows.into_iter().enumerate() {
                if all_fit || is_fit(made.slice(place..place + 1)) {
                    let slot = &mut self.slots[slots[row]];
                    *slot = Slot {
                        latest: Some((batch, place)),
                        is_live: is_live[place],
                        is_changed: true,
                        ..*slot
                    };
                    verdicts[row] = if is_new { Verdict::Absent } else { Verdict::Present };
                } else {
                    verdicts[row] = Verdict::Unfit;
                }
            }
        }
        verdicts
    }

    /// Those of `rows` for which the condition is not true. An id without a row is judged by the one that it
    /// had lately, and passes if there is none.
    fn failing(
        &mut self,
        condition: &Expr,
        incoming: &Batch,
        slots: &[usize],
        rows: &[usize],
    ) -> Vec<(usize, Verdict)> {
        for &row in rows {
            if self.slots[slots[row]].latest.is_none()
                && let Some(values) = self.departed.get(&incoming.keys().get(row).to_key(), self.now)
            {
                let remembered = self.row_of(values, &incoming.slice(row..row + 1));
                self.spent_bytes += remembered.bytes();
                self.slots[slots[row]].latest = Some((self.keep(remembered).0, 0));
            }
        }
        let (rows, picks): (Vec<_>, Vec<_>) =
            rows.iter().filter_map(|&row| Some((row as u32, self.slots[slots[row]].latest?))).unzip();
        if rows.is_empty() {
            return Vec::new();
        }
        let (old, new) = (self.pick(picks), incoming.take(&rows));
        let changed = new.columns().iter().filter(|(id, _)| *id < ColumnId::END);
        let both = changed.fold(old, |both, (id, array)| both.with(id.incoming(), array.clone()));
        let all = evaluate_filter(condition, &both);
        let verdict = |place: usize| {
            let alone =
                || evaluate_filter(condition, &both.slice(place..place + 1)).map(|passed| passed.value(0));
            match all.as_ref().map_or_else(|_| alone(), |passed| Ok(passed.value(place))) {
                Ok(true) => None,
                Ok(false) => Some(Verdict::ConditionFailed),
                Err(_) => Some(Verdict::ConditionBroken),
            }
        };
        rows.iter().enumerate().filter_map(|(place, &row)| Some((row as usize, verdict(place)?))).collect()
    }

    /// Whole rows for updates of ids that have none.
    fn inserted(&self, incoming: &Batch) -> Batch {
        let column = |id: ColumnId| {
            let given = incoming.get(id).or_else(|| incoming.get(id.initial())).cloned();
            (
                id,
                given.unwrap_or_else(|| {
                    new_null_array(&self.schema.column(id).data_type.arrow(), incoming.len())
                }),
            )
        };
        Batch::new(incoming.len(), self.whole_columns().into_iter().map(column).collect())
    }

    /// One whole row, with the key of `keyed`.
    fn row_of(&self, values: &[Value], keyed: &Batch) -> Batch {
        let arrays = self.schema.columns().iter().zip(values).map(|(column, value)| {
            let mut builder = ColumnBuilder::new(column.data_type, 1);
            builder.push(value).expect("the value came from this column");
            (column.id, builder.finish())
        });
        let key = ColumnId::KEY.map(|id| (id, keyed.array(id).clone()));
        self.schema.completed(Batch::new(1, arrays.chain(key).collect()))
    }

    /// What an update with these columns does to deadlines.
    fn renewal(&self, incoming: &Batch) -> Option<Renewal> {
        let (expiry, sets) = (self.schema.expiry()?, |id| incoming.get(id).is_some());
        let moves = self.schema.place_columns().any(sets);
        let renewal =
            if sets(expiry.lifetime) { Some(Renewal::Reset) } else { moves.then_some(Renewal::Moved) };
        renewal.filter(|_| !sets(expiry.deadline))
    }

    fn renewed(&self, rows: Batch, renewal: Option<Renewal>) -> Batch {
        match self.schema.expiry().zip(renewal) {
            Some((expiry, renewal)) => expiry.renewed(rows, renewal, self.now),
            None => rows,
        }
    }

    /// Reads the stored rows of these slots, unless they have later ones.
    fn load(&mut self, slots: &[usize]) -> Result<(), Stop> {
        let unread = slots.iter().filter(|&&slot| self.slots[slot].latest.is_none());
        let (slots, places): (Vec<usize>, Vec<_>) =
            unread.filter_map(|&slot| Some((slot, self.slots[slot].stored?))).unzip();
        if !places.is_empty() {
            let columns = self.whole_columns();
            let rows = self.scan.gather_all(&places, &columns)?;
            self.spent_bytes += rows.bytes();
            slots
                .into_iter()
                .enumerate()
                .for_each(|(row, slot)| self.slots[slot].latest = Some((self.batches.len(), row)));
            self.batches.push(rows);
        }
        Ok(())
    }

    /// Adds a batch. Returns its number, and for each row whether it has yet to expire.
    fn keep(&mut self, rows: Batch) -> (usize, Vec<bool>) {
        let is_live = match self.schema.expiry() {
            Some(expiry) => expiry.has_expired(&rows, self.now).map(|has_expired| !has_expired).collect(),
            None => vec![true; rows.len()],
        };
        self.batches.push(rows);
        (self.batches.len() - 1, is_live)
    }

    fn whole_columns(&self) -> Vec<ColumnId> {
        [&self.schema.column_ids()[..], &ColumnId::KEY].concat()
    }

    /// The cost depends on the picks alone, however many batches there are.
    fn pick(&self, picks: impl IntoIterator<Item = Pick>) -> Batch {
        let mut picks = Vec::from_iter(picks);
        let mut used: Vec<_> = picks.iter().map(|&(batch, _)| batch).collect();
        used.dedup();
        used.sort_unstable();
        used.dedup();
        if let [only] = used[..] {
            return self.batches[only].take(&Vec::from_iter(picks.iter().map(|&(_, row)| row as u32)));
        }
        picks.iter_mut().for_each(|(batch, _)| *batch = used.partition_point(|other| other < batch));
        Batch::interleave(&used.into_iter().map(|batch| &self.batches[batch]).collect::<Vec<_>>(), &picks)
    }

    /// The region's rows after the entry, and what changed, unless nothing did.
    pub(crate) fn finish(mut self, version: Version) -> Result<Option<Outcome>, Stop> {
        let changed = || self.slots.iter().filter(|slot| slot.is_changed);
        if changed().next().is_none() {
            return Ok(None);
        }
        let replaced: Vec<_> = changed().filter_map(|slot| slot.stored).collect();
        let added = self.pick(changed().filter(|slot| slot.is_live).filter_map(|slot| slot.latest));
        let versions = Arc::new(UInt64Array::from_value(version.0, added.len()));
        let added = added.with(ColumnId::VERSION, versions);

        let mut room = departed::BYTES_MAX;
        let departure = |(batch, row): Pick| {
            let (rows, columns) = (&self.batches[batch], self.schema.columns().iter());
            let values: Vec<_> =
                columns.map(|column| value_at(rows.array(column.id), column.data_type, row)).collect();
            let key = rows.keys().get(row).to_key();
            room = room.checked_sub(departed::weight(&key, &values))?;
            Some((key, values))
        };
        let departures = changed()
            .filter(|slot| !slot.is_live)
            .filter_map(|slot| slot.latest)
            .map_while(departure)
            .collect();

        let row_key = [self.schema.leading_columns(), vec![ColumnId::TAIL]].concat();
        let (mut pieces, mut rest) = (Vec::new(), &replaced[..]);
        while !rest.is_empty() {
            let piece = self.schema.outlined(self.scan.gather_some(rest, &row_key)?);
            rest = &rest[piece.len()..];
            pieces.push(piece);
        }
        let removed = Batch::joined(pieces);
        let mut rows = self.before.clone();
        rows.kill(replaced);
        rows.insert(added.clone(), self.schema, self.meter)?;
        Ok(Some(Outcome { rows, changes: Changes { version, removed, added }, departures }))
    }
}

/// The rows of a write, in groups that have no slot twice. The repeats of a slot keep their order.
fn waves(slots: &[usize]) -> Vec<Vec<u32>> {
    let mut order: Vec<_> = (0..slots.len() as u32).collect();
    order.sort_by_key(|&row| slots[row as usize]);
    let mut waves = Vec::new();
    for repeats in order.chunk_by(|&a, &b| slots[a as usize] == slots[b as usize]) {
        waves.resize(waves.len().max(repeats.len()), Vec::new());
        waves.iter_mut().zip(repeats).for_each(|(wave, &row)| wave.push(row));
    }
    waves
}
