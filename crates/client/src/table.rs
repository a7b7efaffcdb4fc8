//! A table, and reads by id.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, TryStreamExt, stream};
use ninecell_model::wire::Get;
use ninecell_model::{Batch, Id, RegionKind, Revision, Schema, Span};

use crate::routing::{Retry, Routes};
use crate::row::{Parcel, push_id, stray};
use crate::session::Session;
use crate::{Record, Result};

const GETS_IN_FLIGHT: usize = 8;

/// A handle on a table. Clones share its connections and its cache of regions.
#[derive(Clone)]
pub struct Table {
    pub(crate) routes: Arc<Routes>,
    pub(crate) session: Arc<Session>,
    pub(crate) timeout: Duration,
}

impl Table {
    /// The name, as it was spelled when the handle was opened.
    pub fn name(&self) -> &str {
        &self.routes.table().name
    }

    /// The columns, keys and families, as they were when the handle was opened.
    pub fn schema(&self) -> &Schema {
        &self.routes.table().schema
    }

    /// A handle whose calls give up after `timeout`, retries included. For a stream or a large batch it
    /// bounds each step, not the whole.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// The row of `id`, as of the last write that was acknowledged or later.
    pub async fn get(&self, id: impl Into<Id>) -> Result<Option<Record>> {
        Ok(self.get_many([id]).await?.pop().flatten())
    }

    /// The row of each id, in the order given.
    pub async fn get_many(&self, ids: impl IntoIterator<Item: Into<Id>>) -> Result<Vec<Option<Record>>> {
        let schema = self.schema();
        let (ids, accepted) =
            self.build(schema.primary_key(), ids, |id, builders| push_id(schema, id.into(), builders));
        accepted.into_iter().collect::<Result<(), _>>()?;
        let gets: Vec<_> =
            ids.chunks(schema.step_rows_max(), usize::MAX).map(|chunk| self.get_chunk(chunk)).collect();
        stream::iter(gets).buffered(GETS_IN_FLIGHT).try_concat().await
    }

    async fn get_chunk(&self, ids: Batch) -> Result<Vec<Option<Record>>> {
        let (sorted, order) = self.sorted_by_id_key(ids);
        let keys = sorted.keys();
        let replies = self.routes.scatter(RegionKind::Ids, Span::default(), self.retry(), |region, span| {
            let rows = keys.within(span);
            let ids = || sorted.select(self.schema().primary_key()).slice(rows.clone());
            (!rows.is_empty()).then(|| Get { route: region.route(), revision: self.revision(), ids: ids() })
        });
        let mut records = vec![None; order.len()];
        for (span, reply) in replies.await {
            let (_, (places, rows)) = reply?;
            let asked = &order[keys.within(&span)];
            let page = Parcel::new(self.routes.table(), &self.schema().column_ids(), rows)?;
            for (place, record) in places.into_iter().zip(page.records()) {
                let row = asked.get(place as usize).ok_or_else(stray)?;
                records[*row as usize] = Some(record);
            }
        }
        Ok(records)
    }

    /// `rows` with their id keys and in that order, and where each one was.
    pub(crate) fn sorted_by_id_key(&self, rows: Batch) -> (Batch, Vec<u32>) {
        let keyed = self.schema().with_id_keys(rows);
        let order = keyed.keys().order();
        (keyed.take(&order), order)
    }

    pub(crate) fn revision(&self) -> Revision {
        self.routes.table().revision
    }

    pub(crate) fn retry(&self) -> Retry {
        Retry::new(self.timeout)
    }
}

impl fmt::Debug for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.name()).finish()
    }
}
