//! An id region's part in a write: it decides the outcome, and notes what the row regions must be told.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use arrow_array::UInt64Array;
use ninecell_model::limits::{WRITE_BYTES_MAX, WRITE_ROWS_MAX};
use ninecell_model::wire::{Change, Refusal, Write};
use ninecell_model::{Batch, ColumnId, RegionKind, Schema, Version, invalid};
use ninecell_query::{Meter, Stop};
use ninecell_store::RowSet;
use serde::{Deserialize, Serialize};

use crate::protocol::{Applied, Effect, Writes};
use crate::sessions::Sessions;
use crate::state::View;

/// A write that has all the columns has at most a quarter of this, as a value takes four bytes or more.
const WRITE_VALUES_MAX: usize = WRITE_BYTES_MAX;
const KEY: [ColumnId; 2] = [ColumnId::HEAD, ColumnId::TAIL];

/// The state of an id region, besides its rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// The version of the last entry that changed a row.
    pub(crate) version: Version,
    /// The changes that are not known to be delivered, the oldest first.
    pub(crate) pending: VecDeque<Arc<Changes>>,
    sessions: Sessions,
}

/// What one entry changed. An id is in each batch at most once, with its id key.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Changes {
    pub(crate) version: Version,
    /// The rows that were replaced or deleted, with only the columns of their row key.
    pub(crate) removed: Batch,
    pub(crate) added: Batch,
}

/// A write that is to be applied.
struct Accepted<'a> {
    /// Its place in the entry.
    place: usize,
    write: &'a Write,
    /// Its rows, with their id keys.
    rows: Batch,
}

impl Ledger {
    /// Applies the writes of one entry, in order. Returns the region's new rows, if they differ.
    pub(crate) fn apply(
        &mut self,
        view: &View,
        entry: &Writes,
        meter: &Meter,
    ) -> Result<(Applied, Option<RowSet>), Stop> {
        let schema = view.schema().expect("an id region has a table");
        let mut results = Vec::with_capacity(entry.writes.len());
        let mut accepted = Vec::with_capacity(entry.writes.len());
        let mut requests = HashSet::new();
        for (place, write) in entry.writes.iter().enumerate() {
            results.push(decode(view, schema, write).and_then(|rows| {
                self.sessions.recall(write.request, write.first_slot, rows.len()).unwrap_or_else(|| {
                    if !requests.insert((write.request.session, write.request.sequence)) {
                        return Err(Refusal::Busy("the write is being applied already".into()));
                    }
                    accepted.push(Accepted { place, write, rows });
                    Ok(Vec::new())
                })
            }));
        }
        let (existed, changed) = decide(&view.rows, schema, &accepted, self.version.next(), meter)?;

        // Nothing can fail from here on.
        self.forget_through(entry.delivered);
        self.sessions.advance(entry.elapsed_ms);
        let mut existed = existed.into_iter();
        for Accepted { place, write, rows } in accepted {
            let own: Vec<_> = existed.by_ref().take(rows.len()).collect();
            self.sessions.record(write.request, write.first_slot, own.clone());
            results[place] = Ok(own);
        }
        let rows = changed.map(|(rows, changes)| {
            self.version = changes.version;
            self.pending.extend((schema.queried_kind() == RegionKind::Rows).then(|| Arc::new(changes)));
            rows
        });
        Ok((Ok(Effect::Written(results)), rows))
    }

    pub(crate) fn forget_through(&mut self, delivered: Version) {
        self.pending.drain(..self.pending.partition_point(|changes| changes.version <= delivered));
    }
}

/// The rows of `write` with their id keys, if they are valid and belong here.
fn decode(view: &View, schema: &Schema, write: &Write) -> Result<Batch, Refusal> {
    // A split may have committed since the write was proposed.
    view.check(write.route)?;
    let rows = write.rows.unpack()?;
    if !(1..=WRITE_ROWS_MAX).contains(&rows.len())
        || rows.bytes() > WRITE_BYTES_MAX.min(write.decoded_bytes as usize)
    {
        return Err(invalid!(
            "a write must have 1 to {WRITE_ROWS_MAX} rows, and at most {WRITE_BYTES_MAX} bytes"
        )
        .into());
    }
    let (rows, columns) = match write.change {
        Change::Put if rows.len() * schema.columns().len() > WRITE_VALUES_MAX => {
            return Err(invalid!(
                "the write lacks too many of the table's new columns; open the table again"
            )
            .into());
        }
        Change::Put => (schema.completed(rows), schema.column_ids()),
        Change::Delete => (rows, schema.primary_key().to_vec()),
    };
    schema.check_rows(&rows, &columns)?;
    let rows = schema.with_id_keys(rows);
    let keys = rows.keys();
    if !(0..rows.len()).all(|row| view.region.span.contains(keys.get(row))) {
        return Err(invalid!("the write has ids of another region").into());
    }
    Ok(rows)
}

type Changed = Option<(RowSet, Changes)>;

/// For each row of the writes, whether its id had a row by then; and what the writes leave behind.
fn decide(
    before: &RowSet,
    schema: &Schema,
    writes: &[Accepted<'_>],
    version: Version,
    meter: &Meter,
) -> Result<(Vec<bool>, Changed), Stop> {
    if writes.is_empty() {
        return Ok((Vec::new(), None));
    }
    // For each row, where it is among the puts. A delete is nowhere.
    let (mut puts, mut sources) = (Vec::new(), Vec::new());
    for Accepted { write, rows, .. } in writes {
        let put = (write.change == Change::Put).then_some(puts.len());
        sources.extend((0..rows.len()).map(|row| put.map(|put| (put, row))));
        puts.extend(put.map(|_| rows));
    }
    meter.charge(16 * sources.len())?;
    let ids: Vec<_> = writes.iter().map(|accepted| accepted.rows.select(&KEY)).collect();
    let ids = Batch::concat(&ids.iter().collect::<Vec<_>>());
    let keys = ids.keys();
    let order = keys.order();
    let by_id: Vec<_> = order.chunk_by(|&a, &b| keys.get(a as usize) == keys.get(b as usize)).collect();
    let distinct = ids.take(&by_id.iter().map(|repeats| repeats[0]).collect::<Vec<_>>());

    let mut scan = before.scan(meter).of(schema);
    let found = scan.find(distinct.keys())?;
    let mut existed = vec![false; sources.len()];
    let mut survivors = Vec::with_capacity(by_id.len());
    for (repeats, found) in by_id.iter().zip(&found) {
        let mut exists = found.is_some();
        for &row in *repeats {
            existed[row as usize] = std::mem::replace(&mut exists, sources[row as usize].is_some());
        }
        survivors.extend(sources[repeats[repeats.len() - 1] as usize]);
    }
    let replaced: Vec<_> = found.into_iter().flatten().collect();
    if replaced.is_empty() && survivors.is_empty() {
        return Ok((existed, None));
    }

    let row_key = [schema.leading_columns(), vec![ColumnId::TAIL]].concat();
    let removed = scan.gather_all(&replaced, &row_key)?;
    let versions = Arc::new(UInt64Array::from_value(version.0, survivors.len()));
    let added = Batch::interleave(&puts, &survivors).with(ColumnId::VERSION, versions);
    let mut after = before.clone();
    after.kill(replaced);
    after.insert(added.clone(), schema, meter)?;
    Ok((existed, Some((after, Changes { version, removed, added }))))
}
