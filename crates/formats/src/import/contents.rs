//! Reads a file as an import would, but into memory.

use std::path::Path;
use std::sync::Arc;

use ninecell_client::{Batch, Column, Value};
use ninecell_model::limits::QUERY_BYTES_MAX;
use ninecell_model::{invalid, value_at};

use super::plan::Plan;
use super::{ImportError, ImportOptions, Meter, load};

/// The table that a file would make.
#[derive(Debug, Clone)]
pub struct Contents {
    /// The file's columns. An id that derives from its content is not among them.
    pub columns: Vec<Column>,
    /// What was changed.
    pub notes: Vec<String>,
    batches: Vec<Batch>,
}

/// Reads the points or the shapes that a query is about, by the rules of [`import`](super::import). Ids may
/// repeat.
pub fn read_file(file: &Path, options: &ImportOptions) -> Result<Contents, ImportError> {
    let plan = Plan::of_every_row(file, options.clone(), None, &Meter(Arc::new(drop)))?;
    let (mut batches, mut bytes) = (Vec::new(), 0);
    load::cut(&plan, |batch, _| {
        bytes += batch.bytes();
        batches.push(batch);
        if bytes > QUERY_BYTES_MAX {
            return Err(invalid!(
                "the file's rows are over the limit of {QUERY_BYTES_MAX} bytes; import it, and join the table"
            ));
        }
        Ok(())
    })?;
    let is_own = |column: &&Column| !plan.layout.id.is_empty() || plan.schema.primary_key() != [column.id];
    let columns = plan.schema.columns().iter().filter(is_own).cloned().collect();
    Ok(Contents { columns, notes: plan.changes, batches })
}

impl Contents {
    /// The rows in the order of the file, each with a value for each of the columns.
    pub fn rows(&self) -> impl Iterator<Item = Vec<Value>> {
        let row = |rows: &Batch, row| {
            self.columns.iter().map(|column| value_at(rows.array(column.id), column.data_type, row)).collect()
        };
        self.batches.iter().flat_map(move |rows| (0..rows.len()).map(move |place| row(rows, place)))
    }
}
