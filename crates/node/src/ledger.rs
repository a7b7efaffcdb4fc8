//! An id region's part in a write: it decides the outcome, and notes what the row regions must be told.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use ninecell_model::limits::{WRITE_BYTES_MAX, WRITE_ROWS_MAX};
use ninecell_model::wire::{Change, Refusal, Write};
use ninecell_model::{Batch, Column, InputError, RegionKind, Schema, Span, Time, Version, invalid};
use ninecell_query::{Meter, Stop};
use ninecell_store::RowSet;
use serde::{Deserialize, Serialize};

use crate::departed::Departed;
use crate::draft::{Draft, Outcome};
use crate::protocol::{Applied, Effect, Writes};
use crate::sessions::Sessions;
use crate::state::View;

/// A write that has all the columns has at most a quarter of this, as a value takes four bytes or more.
const WRITE_VALUES_MAX: usize = WRITE_BYTES_MAX;

/// Only writes that lack many new columns grow an entry to this size.
const ENTRY_BYTES_MAX: usize = 16 << 20;
/// A leader whose clock is further behind the logged time than this is taken to correct a wrong one.
const SKEW_MICROSECONDS_MAX: i64 = 5 * 60_000_000;

/// The state of an id region, besides its rows.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ledger {
    /// The version of the last entry that changed a row.
    pub(crate) version: Version,
    /// The changes that are not known to be delivered, the oldest first.
    pub(crate) pending: VecDeque<Arc<Changes>>,
    sessions: Sessions,
    departed: Departed,
    /// The latest time of day that a leader has logged. Skew never makes it fall, so no expired row comes back.
    now: Time,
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
        let (mut requests, mut decoded_bytes) = (HashSet::new(), 0);
        for (place, write) in entry.writes.iter().enumerate() {
            if decoded_bytes > ENTRY_BYTES_MAX {
                results.push(Err(Refusal::Busy("the entry is full".into())));
                continue;
            }
            results.push(decode(view, schema, write).and_then(|rows| {
                decoded_bytes += rows.bytes();
                // Looking for expired rows twice does no harm, so such a write has no name.
                let is_named = write.change != Change::Expire;
                let recalled =
                    is_named.then(|| self.sessions.recall(write.request, write.first_slot, rows.len()));
                recalled.flatten().unwrap_or_else(|| {
                    if is_named
                        && !requests.insert((write.request.session, write.request.sequence, write.first_slot))
                    {
                        return Err(Refusal::Busy("the write is being applied already".into()));
                    }
                    accepted.push(Accepted { place, write, rows });
                    Ok(Vec::new())
                })
            }));
        }
        let now = if self.now.0 - entry.now.0 > SKEW_MICROSECONDS_MAX {
            entry.now
        } else {
            self.now.max(entry.now)
        };
        let (mut verdicts, mut outcome) = (Vec::new(), None);
        if !accepted.is_empty() {
            let batches: Vec<_> = accepted.iter().map(|accepted| &accepted.rows).collect();
            let mut draft = Draft::new(&view.rows, (schema, &self.departed, now), &batches, meter)?;
            for Accepted { write, rows, .. } in &accepted {
                verdicts.push(draft.add(&write.change, rows)?);
            }
            outcome = draft.finish(self.version.next())?;
        }

        // Nothing can fail from here on.
        self.now = now;
        self.forget_through(entry.delivered);
        self.sessions.advance(entry.elapsed_ms);
        for (Accepted { place, write, .. }, own) in accepted.into_iter().zip(verdicts) {
            if write.change != Change::Expire {
                self.sessions.record(write.request, write.first_slot, own.clone());
            }
            results[place] = Ok(own);
        }
        let (rows, departures) = outcome
            .map(|Outcome { rows, changes, departures }| {
                self.version = changes.version;
                self.pending.extend((schema.queried_kind() == RegionKind::Rows).then(|| Arc::new(changes)));
                (rows, departures)
            })
            .unzip();
        self.departed.advance(now, departures.unwrap_or_default());
        Ok((Ok(Effect::Written(results)), rows))
    }

    /// Whether it holds something that only another entry can make it let go of.
    pub(crate) fn wants_entry(&self, now: Time) -> bool {
        !self.pending.is_empty() || self.departed.has_lapsed(now)
    }

    pub(crate) fn has_applied(&self, write: &Write) -> bool {
        self.sessions.recall(write.request, write.first_slot, 0).is_some()
    }

    /// Takes in the ledger of the region that follows. Neither has anything pending.
    pub(crate) fn absorb(&mut self, right: Self, spans: [&Span; 2]) {
        // No snapshot from before the merge can have this version.
        self.version = self.version.max(right.version).next();
        self.now = self.now.max(right.now);
        self.sessions.absorb(right.sessions);
        self.departed = Departed::joined([(&self.departed, spans[0]), (&right.departed, spans[1])], self.now);
    }

    pub(crate) fn forget_through(&mut self, delivered: Version) {
        self.pending.drain(..self.pending.partition_point(|changes| changes.version <= delivered));
    }
}

/// The rows of `write` with their id keys, if they are valid and belong here.
fn decode(view: &View, schema: &Schema, write: &Write) -> Result<Batch, Refusal> {
    // A split may have committed since the write was proposed.
    view.check(write.route)?;
    let bytes_max = WRITE_BYTES_MAX.min(write.decoded_bytes as usize);
    let rows = write.rows.unpack_within(bytes_max)?;
    if !(1..=WRITE_ROWS_MAX).contains(&rows.len()) || rows.bytes() > bytes_max {
        return Err(invalid!(
            "a write must have 1 to {WRITE_ROWS_MAX} rows, and at most {WRITE_BYTES_MAX} bytes"
        )
        .into());
    }
    let rows = match write.change {
        Change::Put if rows.len() * schema.columns().len() > WRITE_VALUES_MAX => {
            return Err(invalid!(
                "the write lacks too many of the table's new columns; open the table again"
            )
            .into());
        }
        Change::Put => schema.completed(rows),
        _ => rows,
    };
    match write.change {
        Change::Put => schema.check_rows(&rows, &schema.column_ids()),
        Change::Update { .. } => check_update(schema, &rows),
        Change::Delete | Change::Expire => schema.check_rows(&rows, schema.primary_key()),
    }?;
    let rows = schema.with_id_keys(rows);
    let keys = rows.keys();
    if !(0..rows.len()).all(|row| view.region.span.contains(keys.get(row))) {
        return Err(invalid!("the write has ids of another region").into());
    }
    Ok(rows)
}

/// Checks the columns of an update: those of the id, and then others, each once.
fn check_update(schema: &Schema, rows: &Batch) -> Result<(), InputError> {
    let ids: Vec<_> = rows.columns().iter().map(|&(id, _)| id).collect();
    let others = ids.strip_prefix(schema.primary_key()).filter(|others| others.is_sorted_by(|a, b| a < b));
    let others =
        others.ok_or_else(|| invalid!("an update must have the id, and then its columns in order"))?;
    for &id in others {
        let is_own = |column: &&Column| id == column.id || id == column.id.initial();
        let column =
            schema.columns().iter().find(is_own).filter(|column| !schema.primary_key().contains(&column.id));
        if column.is_none_or(|column| *rows.array(id).data_type() != column.data_type.arrow()) {
            return Err(invalid!("an update has a column that it cannot set"));
        }
    }
    Schema::check_shapes(rows)?;
    schema.check_rows(&rows.select(schema.primary_key()), schema.primary_key())
}
