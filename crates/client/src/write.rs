//! Puts and deletes.

use std::ops::Deref;
use std::time::Duration;

use ninecell_model::limits::{WRITE_BYTES_MAX, WRITE_ROWS_MAX};
use ninecell_model::wire::{Change, Write};
use ninecell_model::{Batch, ColumnBuilder, ColumnId, Id, InputError, RegionKind, Span, Value};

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
    /// The id had no row to remove.
    NotFound,
}

/// The result of a batch for each of its rows, in the order given. Each row succeeds or fails alone.
#[derive(Debug, Clone, PartialEq, Eq)]
#[must_use = "some rows may have failed"]
pub struct Outcomes(Vec<Result<Outcome>>);

impl Outcomes {
    /// Every outcome, or the first error.
    pub fn all(self) -> Result<Vec<Outcome>> {
        self.0.into_iter().collect()
    }

    fn single(mut self) -> Result<Outcome> {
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
        let check = |rows: &Batch| self.schema().check_rows(rows, columns);
        if check(&rows).is_ok() {
            return self.write_valid(change, rows, columns).await;
        }
        let accepted: Vec<_> = (0..rows.len()).map(|row| check(&rows.slice(row..row + 1))).collect();
        let valid: Vec<_> =
            (0..).zip(&accepted).filter(|(_, result)| result.is_ok()).map(|(row, _)| row).collect();
        among(accepted, self.write_valid(change, rows.take(&valid), columns).await)
    }

    async fn write_valid(&self, change: Change, rows: Batch, columns: &[ColumnId]) -> Outcomes {
        let mut outcomes = Vec::with_capacity(rows.len());
        // Chunks go one after another, so that repeats of an id keep their order.
        for chunk in rows.chunks(WRITE_ROWS_MAX, WRITE_BYTES_MAX) {
            let first = outcomes.len();
            outcomes.extend(self.write_chunk(change, chunk, columns).await);
            // Each of the remaining chunks would wait out a timeout of its own.
            if outcomes[first..].iter().any(|outcome| matches!(outcome, Err(Error::OutcomeUnknown(_)))) {
                let unsent = Error::Unavailable("the row was not sent, as earlier ones timed out".into());
                outcomes.resize(rows.len(), Err(unsent));
                break;
            }
        }
        Outcomes(outcomes)
    }

    async fn write_chunk(&self, change: Change, rows: Batch, columns: &[ColumnId]) -> Vec<Result<Outcome>> {
        let (sorted, order) = self.sorted_by_id_key(rows);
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
                change,
                rows: own.pack(),
                decoded_bytes: own.bytes() as u32,
            })
        });
        let (fresh, known) = match change {
            Change::Put => (Outcome::Inserted, Outcome::Replaced),
            Change::Delete => (Outcome::NotFound, Outcome::Deleted),
        };
        let mut outcomes = vec![Ok(fresh); order.len()];
        for (span, reply) in replies.await {
            let places = &order[keys.within(&span)];
            let existed = match reply {
                Ok((_, existed)) if existed.len() == places.len() => Ok(existed),
                Ok(_) => Err(Error::Failed("a node answered for other rows than were sent".into())),
                Err(Error::Unavailable(cause)) => Err(Error::OutcomeUnknown(cause)),
                Err(error) => Err(error),
            };
            for (slot, &place) in places.iter().enumerate() {
                let existed = existed.as_ref().map(|existed| existed[slot]).map_err(Error::clone);
                outcomes[place as usize] = existed.map(|existed| if existed { known } else { fresh });
            }
        }
        outcomes
    }
}

/// Puts the outcomes of the accepted rows back among the refusals of the others.
fn among(accepted: Vec<Result<(), InputError>>, outcomes: Outcomes) -> Outcomes {
    let mut outcomes = outcomes.0.into_iter();
    let next = |accepted: Result<(), InputError>| {
        accepted?;
        outcomes.next().expect("each accepted row has an outcome")
    };
    Outcomes(accepted.into_iter().map(next).collect())
}
