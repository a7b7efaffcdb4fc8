//! Puts and deletes.

use std::ops::{Deref, Range};
use std::time::Duration;

use ninecell_model::limits::{ROW_BYTES_MAX, WRITE_BYTES_MAX, WRITE_ROWS_MAX};
use ninecell_model::wire::{Change, Verdict, Write};
use ninecell_model::{Batch, ColumnBuilder, ColumnId, Id, InputError, RegionKind, Span, Value, invalid};

use crate::routing::Retry;
use crate::row::push_id;
use crate::{Error, Result, Row, Table};

/// Regions remember a write for three times as long as it can be retried.
const WRITE_TIMEOUT_MAX: Duration = Duration::from_secs(300);

/// What a write did to one id.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    /// The id had no row, and now has one.
    Inserted,
    /// The id's row was replaced.
    Replaced,
    /// The id's row was removed.
    Deleted,
    /// The id had no row to remove or to update.
    NotFound,
    /// The id's row was updated.
    Updated,
    /// The update's condition was not true, so nothing was changed.
    ConditionFailed,
}

/// The result of a batch for each of its rows, in the order given. Each row succeeds or fails alone.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "some rows may have failed"]
pub struct Outcomes(pub(crate) Vec<Result<Outcome>>);

impl Outcomes {
    /// Every outcome, or the first error.
    pub fn all(self) -> Result<Vec<Outcome>> {
        self.0.into_iter().collect()
    }

    pub(crate) fn single(mut self) -> Result<Outcome> {
        self.0.pop().expect("one row has one outcome")
    }
}

impl Deref for Outcomes {
    type Target = [Result<Outcome>];

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Table {
    /// Stores a whole row, in place of the one that its id has.
    ///
    /// When this returns, the row is on disk on a majority of replicas, and every query sees it.
    pub async fn put(&self, row: Row) -> Result<Outcome> {
        self.put_many([row]).await.single()
    }

    /// Stores many rows, far faster than one by one. Of rows with one id, the last stays.
    pub async fn put_many(&self, rows: impl IntoIterator<Item = Row>) -> Outcomes {
        let mut values = Vec::new();
        let columns = self.schema().column_ids();
        let (rows, accepted) = self.build(&columns, rows, |row, builders| {
            row.arrange(self.schema(), &mut values)?;
            let values = values.iter().map(|value| value.as_ref().unwrap_or(&Value::Null));
            builders.iter_mut().zip(values).try_for_each(|(builder, value)| builder.push(value))
        });
        among(accepted, self.write(Change::Put, rows, &columns).await)
    }

    /// Stores rows that are already in columns: all of the schema's, in its order. This is the fastest way in.
    pub async fn put_batch(&self, rows: Batch) -> Outcomes {
        self.write(Change::Put, rows, &self.schema().column_ids()).await
    }

    /// Removes the row of `id`, if there is one.
    pub async fn delete(&self, id: impl Into<Id>) -> Result<Outcome> {
        self.delete_many([id]).await.single()
    }

    /// Removes the rows of many ids.
    pub async fn delete_many(&self, ids: impl IntoIterator<Item: Into<Id>>) -> Outcomes {
        let columns = self.schema().primary_key();
        let (rows, accepted) =
            self.build(columns, ids, |id, builders| push_id(self.schema(), id.into(), builders));
        among(accepted, self.write(Change::Delete, rows, columns).await)
    }

    /// Turns items into columns. `push` appends to every builder, or fails and appends to none.
    pub(crate) fn build<T>(
        &self,
        columns: &[ColumnId],
        items: impl IntoIterator<Item = T>,
        mut push: impl FnMut(T, &mut [ColumnBuilder]) -> Result<(), InputError>,
    ) -> (Batch, Vec<Result<(), InputError>>) {
        let items = items.into_iter();
        let builder = |&id| ColumnBuilder::new(self.schema().column(id).data_type, items.size_hint().0);
        let mut builders: Vec<_> = columns.iter().map(builder).collect();
        let accepted: Vec<_> = items.map(|item| push(item, &mut builders)).collect();
        let arrays = columns.iter().copied().zip(builders.iter_mut().map(ColumnBuilder::finish));
        (Batch::new(accepted.iter().flatten().count(), arrays.collect()), accepted)
    }

    /// Writes those of `rows` that are valid.
    async fn write(&self, change: Change, rows: Batch, columns: &[ColumnId]) -> Outcomes {
        self.write_checked(&change, rows, |rows| self.schema().check_rows(rows, columns)).await
    }

    pub(crate) async fn write_checked(
        &self,
        change: &Change,
        rows: Batch,
        check: impl Fn(&Batch) -> Result<(), InputError>,
    ) -> Outcomes {
        if check(&rows).is_ok() {
            return self.write_valid(change, rows).await;
        }
        let accepted: Vec<_> = (0..rows.len()).map(|row| check(&rows.slice(row..row + 1))).collect();
        let valid: Vec<_> =
            (0..).zip(&accepted).filter(|(_, result)| result.is_ok()).map(|(row, _)| row).collect();
        among(accepted, self.write_valid(change, rows.take(&valid)).await)
    }

    async fn write_valid(&self, change: &Change, rows: Batch) -> Outcomes {
        let mut outcomes = Vec::with_capacity(rows.len());
        // Chunks go one after another, so that repeats of an id keep their order.
        for chunk in rows.chunks(WRITE_ROWS_MAX, WRITE_BYTES_MAX) {
            let first = outcomes.len();
            outcomes.extend(self.write_chunk(change, chunk).await);
            // Each of the remaining chunks would wait out a timeout of its own.
            if timed_out(&outcomes[first..]) {
                outcomes.resize(rows.len(), Err(unsent()));
                break;
            }
        }
        Outcomes(outcomes)
    }

    async fn write_chunk(&self, change: &Change, rows: Batch) -> Vec<Result<Outcome>> {
        let _room = self.session.room(rows.bytes()).await;
        let columns: Vec<_> = rows.columns().iter().map(|&(id, _)| id).collect();
        let (mut sorted, mut order) = self.sorted_by_id_key(rows);
        let mut outcomes = vec![Ok(Outcome::NotFound); order.len()];
        while !order.is_empty() {
            let mut deferred = Vec::new();
            for (slots, reply) in self.send(change, &sorted, &columns).await {
                for (place, slot) in slots.enumerate() {
                    match reply.as_ref().map(|verdicts| outcome(change, verdicts[place])) {
                        Ok(None) => deferred.push(slot as u32),
                        Ok(Some(outcome)) => outcomes[order[slot] as usize] = outcome,
                        Err(error) => outcomes[order[slot] as usize] = Err(error.clone()),
                    }
                }
            }
            order = deferred.iter().map(|&slot| order[slot as usize]).collect();
            if !order.is_empty() {
                sorted = sorted.take(&deferred);
            }
        }
        outcomes
    }

    /// Sends rows that are in the order of their id keys, as one write.
    async fn send(
        &self,
        change: &Change,
        sorted: &Batch,
        columns: &[ColumnId],
    ) -> Vec<(Range<usize>, Result<Vec<Verdict>>)> {
        let (keys, rows) = (sorted.keys(), sorted.select(columns));
        let open = self.session.open();
        let retry = Retry::new(self.timeout.min(WRITE_TIMEOUT_MAX));
        let replies = self.routes.scatter(RegionKind::Ids, Span::default(), retry, |region, span| {
            let slots = keys.within(span);
            (!slots.is_empty()).then(|| rows.slice(slots.clone())).map(|own| Write {
                route: region.route(),
                revision: self.revision(),
                request: open.id,
                first_slot: slots.start as u32,
                change: change.clone(),
                rows: own.pack(),
                decoded_bytes: own.bytes() as u32,
            })
        });
        let checked = replies.await.into_iter().map(|(span, reply)| {
            let slots = keys.within(&span);
            let verdicts = match reply {
                Ok((_, verdicts)) if verdicts.len() == slots.len() => Ok(verdicts),
                Ok(_) => Err(Error::Failed("a node answered for other rows than were sent".into())),
                Err(Error::Unavailable(cause)) => Err(Error::OutcomeUnknown(cause)),
                Err(error) => Err(error),
            };
            (slots, verdicts)
        });
        checked.collect()
    }
}

/// What a verdict means for the caller. A row that was deferred has no outcome yet.
fn outcome(change: &Change, verdict: Verdict) -> Option<Result<Outcome>> {
    Some(match (verdict, change) {
        (Verdict::Deferred, _) => return None,
        (Verdict::Absent, Change::Put | Change::Update { inserts: true, .. }) => Ok(Outcome::Inserted),
        (Verdict::Absent, _) => Ok(Outcome::NotFound),
        (Verdict::Present, Change::Put) => Ok(Outcome::Replaced),
        (Verdict::Present, Change::Update { .. }) => Ok(Outcome::Updated),
        (Verdict::Present, _) => Ok(Outcome::Deleted),
        (Verdict::ConditionFailed, _) => Ok(Outcome::ConditionFailed),
        (Verdict::ConditionBroken, _) => Err(invalid!(
            "the condition ends in an error for this row, such as a division by zero or an overflow"
        )
        .into()),
        (Verdict::Unfit, _) => {
            Err(invalid!("the row would lack its position, or be over the limit of {ROW_BYTES_MAX} bytes")
                .into())
        }
    })
}

pub(crate) fn timed_out<'a>(outcomes: impl IntoIterator<Item = &'a Result<Outcome>>) -> bool {
    outcomes.into_iter().any(|outcome| matches!(outcome, Err(Error::OutcomeUnknown(_))))
}

pub(crate) fn unsent() -> Error {
    Error::Unavailable("the row was not sent, as earlier ones timed out".into())
}

/// Puts the outcomes of the accepted rows back among the refusals of the others.
pub(crate) fn among(accepted: Vec<Result<(), InputError>>, outcomes: Outcomes) -> Outcomes {
    let mut outcomes = outcomes.0.into_iter();
    let next = |accepted: Result<(), InputError>| {
        accepted?;
        outcomes.next().expect("each accepted row has an outcome")
    };
    Outcomes(accepted.into_iter().map(next).collect())
}
