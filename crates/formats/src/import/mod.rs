//! Loads a file into a table.
//!
//! The file is read in passes, so that it need not fit in memory and a bad one changes nothing. The [`survey`]
//! checks each row and infers the types. If ids repeat, [`repeats`] compares their rows. The result is a
//! [`plan`], and only then is the table created and the file [`load`]ed.

mod contents;
mod coordinates;
mod dates;
mod geometries;
mod id_keys;
mod inference;
mod keys;
mod layout;
mod load;
mod notation;
mod notes;
mod options;
mod plan;
mod rejects;
mod repeats;
mod report;
mod survey;
#[cfg(test)]
pub(crate) mod tests;

use std::path::Path;
use std::sync::Arc;

pub use contents::{Contents, read_file};
pub use dates::DateOrder;
use ninecell_client::{Client, Error, Table};
use ninecell_model::InputError;
pub use options::{ImportOptions, TypeOverride};
use plan::Plan;
pub use report::{BadRow, ColumnReport, ImportError, ImportReport, Phase, Progress};

use crate::read::{Row, Source};

/// Progress is reported each time that this much has been read.
const PROGRESS_BYTES: u64 = 1 << 20;

/// Loads a file into `table`, which is created if need be. `-` is standard input.
///
/// The whole file is checked first, and one bad row means that nothing is stored, unless bad rows are
/// [set aside](ImportOptions::bad_rows). Importing the same file again adds no rows.
pub async fn import(
    client: &Client,
    table: &str,
    file: &Path,
    options: &ImportOptions,
    progress: impl Fn(Progress) + Send + Sync + 'static,
) -> Result<ImportReport, ImportError> {
    let meter = Meter(Arc::new(progress));
    let (existing, plan, report) = prepare(Some(client), table, file, options, &meter).await?;
    let table = match existing {
        Some(table) => table,
        None => client.create_table_for(table, plan.schema.clone(), plan.positions.clone()).await?,
    };
    load::load(&table, plan, report, &meter).await
}

/// Checks a file and reports as [`import`] would, but changes no table. Without a client, the table is a new one.
pub async fn preview(
    client: Option<&Client>,
    table: &str,
    file: &Path,
    options: &ImportOptions,
    progress: impl Fn(Progress) + Send + Sync + 'static,
) -> Result<ImportReport, ImportError> {
    Ok(prepare(client, table, file, options, &Meter(Arc::new(progress))).await?.2)
}

async fn prepare(
    client: Option<&Client>,
    table: &str,
    file: &Path,
    options: &ImportOptions,
    meter: &Meter,
) -> Result<(Option<Table>, Arc<Plan>, ImportReport), ImportError> {
    ninecell_model::Table::check_name(table)?;
    let existing =
        match futures_util::future::OptionFuture::from(client.map(|client| client.table(table))).await {
            None | Some(Err(Error::NoSuchTable(_))) => None,
            Some(opened) => Some(opened?),
        };
    let plan = {
        let (file, options, meter) = (file.to_owned(), options.clone(), meter.clone());
        let schema = existing.as_ref().map(|table| table.schema().clone());
        Arc::new(in_background(move || Plan::new(&file, options, schema, &meter)).await?)
    };
    let mut report = plan.report.clone();
    if let Some(table) = &existing {
        if plan.ids_count_rows {
            load::check_unclaimed(table, plan.clone()).await?;
        }
        if let Some(point) = plan.first_position
            && table.looks_swapped(point).await?
        {
            report.notes.push(
                "the first row lies far outside the table's extent, and inside it if its longitude and latitude are \
                 swapped"
                    .into(),
            );
        }
    }
    Ok((existing, plan, report))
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

    /// Scans `source`, and reports how far it has come. Rows are numbered from 0.
    fn scan(
        &self,
        phase: Phase,
        source: &Source,
        mut visit: impl FnMut(u64, &Row<'_>) -> Result<(), InputError>,
    ) -> Result<(), InputError> {
        let (mut due, mut number) = (0, 0);
        source.scan(&mut |row| {
            if source.bytes_read() >= due {
                self.report(phase, source.bytes_read(), source.bytes());
                due = source.bytes_read() + PROGRESS_BYTES;
            }
            number += 1;
            visit(number - 1, row)
        })?;
        self.report(phase, source.bytes(), source.bytes());
        Ok(())
    }
}

/// Tells of rising numbers whether they are among the sorted `numbers`.
fn among(mut numbers: &[u64]) -> impl FnMut(u64) -> bool {
    move |number| numbers.first() == Some(&number) && numbers.split_off_first().is_some()
}
