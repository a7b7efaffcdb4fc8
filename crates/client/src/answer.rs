//! Rows that were computed, by SQL or as aggregates.

use futures_util::stream::BoxStream;
use ninecell_model::value_at;

use crate::{Batch, Column, Result, Value};

/// The whole answer to a query in SQL, or for aggregates.
#[derive(Debug, Clone)]
pub struct Answer {
    pub(crate) columns: Vec<Column>,
    pub(crate) batches: Vec<Batch>,
}

/// Rows as they arrive. After an error the stream ends, and the rows so far are not the whole answer.
/// Dropping it cancels the query.
pub type Rows = BoxStream<'static, Result<Vec<Value>>>;

pub(crate) fn rows_of<'a>(columns: &'a [Column], batch: &'a Batch) -> impl Iterator<Item = Vec<Value>> + 'a {
    (0..batch.len()).map(move |row| {
        columns
            .iter()
            .zip(batch.columns())
            .map(|(column, (_, array))| value_at(array, column.data_type, row))
            .collect()
    })
}

impl Answer {
    /// The columns, in order. No two have the same name.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The rows in order, each with a value for each column.
    pub fn rows(&self) -> impl Iterator<Item = Vec<Value>> + '_ {
        self.batches.iter().flat_map(|batch| rows_of(&self.columns, batch))
    }

    /// The columns, and the rows in batches, each of which begins with an array for each column.
    pub fn into_batches(self) -> (Vec<Column>, Vec<Batch>) {
        (self.columns, self.batches)
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.batches.iter().map(Batch::len).sum()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
