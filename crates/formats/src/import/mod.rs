//! Loads a file into a table.
//!
//! The file is read in passes, so that it need not fit in memory and a bad one changes nothing. The [`survey`]
//! checks each row and infers the types. If ids repeat, [`repeats`] compares their rows. The result is a
//! [`plan`], and only then is the table created and the file [`load`]ed.

mod contents;
mod coordinates;
mod inference;
mod keys;
mod layout;
mod load;
mod notation;
mod options;
mod plan;
mod repeats;
mod report;
mod survey;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::Arc;

pub use contents::{Contents, read_file};
use ninecell_client::{Client, Error};
use ninecell_model::InputError;
pub use options::{ImportOptions, TypeOverride};
use plan::Plan;
pub use report::{BadRow, ImportError, ImportReport, Phase, Progress};

use crate::read::{Place, Row, Source};

/// Progress is reported each time that this much has been read.
const PROGRESS_BYTES: u64 = 1 << 20;

/// Loads a CSV, TSV or GeoJSON file into `table`, which is created if need be.
///
/// The whole file is checked first, and one bad row means that nothing is stored. Importing the same file
/// again adds no rows.
pub async fn import(
    client: &Client,
    table: &str,
    file: &Path,
    options: &ImportOptions,
    progress: impl Fn(Progress) + Send + Sync + 'static,
) -> Result<ImportReport, ImportError> {
    ninecell_model::Table::check_name(table)?;
    let existing = match client.table(table).await {
        Err(Error::NoSuchTable(_)) => None,
        opened => Some(opened?),
    };
    let meter = Meter(Arc::new(progress));
    let plan = {
        let (file, options, meter) = (file.to_owned(), options.clone(), meter.clone());
        let schema = existing.as_ref().map(|table| table.schema().clone());
        in_background(move || Plan::new(&file, options, schema, &meter)).await?
    };
    let table = match existing {
        Some(table) => table,
        None => client.create_table_for(table, plan.schema.clone(), plan.positions.clone()).await?,
    };
    load::load(&table, plan, &meter).await
}

/// Starts `work` at once, off the async threads.
fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> impl Future<Output = T> {
    let task = tokio::task::spawn_blocking(work);
    async { task.await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic())) }
}

/// Tells the caller of progress.
#[derive(Clone)]
struct Meter(Arc<dyn Fn(Progress) + Send + Sync>);

impl Meter {
    fn report(&self, phase: Phase, bytes_done: u64, bytes_total: u64) {
        self.0(Progress { phase, bytes_done, bytes_total });
    }

    /// Scans `source`, and reports how far it has come.
    fn scan(
        &self,
        phase: Phase,
        source: &Source,
        mut visit: impl FnMut(Place, Result<Row<'_>, InputError>) -> Result<(), InputError>,
    ) -> Result<(), InputError> {
        let mut due = 0;
        source.scan(&mut |place, row| {
            if let Ok(Row { bytes_read, .. }) = row
                && bytes_read >= due
            {
                self.report(phase, bytes_read, source.bytes());
                due = bytes_read + PROGRESS_BYTES;
            }
            visit(place, row)
        })?;
        self.report(phase, source.bytes(), source.bytes());
        Ok(())
    }
}
