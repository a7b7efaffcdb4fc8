//! The last pass: cuts the file into batches on one thread, while earlier batches are stored.

use std::fmt::NumBuffer;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::{Stream, StreamExt, stream};
use ninecell_client::{Id, Outcome, Table};
use ninecell_model::limits::{ROW_BYTES_MAX, WRITE_BYTES_MAX, WRITE_ROWS_MAX};
use ninecell_model::{Batch, ColumnBuilder, DataType, InputError, Value, invalid, value_at};
use tokio::sync::mpsc;

use super::plan::{Origin, Plan};
use super::{ImportError, ImportReport, Meter, Phase, among, in_background};
use crate::counted;
use crate::read::Row;

const BATCHES_IN_FLIGHT: usize = 3;
/// A batch of this size has no room for the largest row of points, and one that overflows costs a second request.
const FULL_BYTES: usize = WRITE_BYTES_MAX - ROW_BYTES_MAX;

pub(super) async fn load(
    table: &Table,
    plan: Arc<Plan>,
    mut report: ImportReport,
    meter: &Meter,
) -> Result<ImportReport, ImportError> {
    let (bytes_total, (batches, cutting)) = (plan.source.bytes(), batches(plan));
    let (mut stored, mut replaced, mut bytes_done, mut failure) = (0, 0, 0, None);
    meter.report(Phase::Loading, 0, bytes_total);
    // After a failure nothing more is sent, but the batches in flight are awaited so that the count is right.
    let stopped = AtomicBool::new(false);
    let mut writes = batches
        .take_while(|_| std::future::ready(!stopped.load(Ordering::Relaxed)))
        .map(|(batch, bytes)| async move { (table.put_batch(batch).await, bytes) })
        .buffer_unordered(BATCHES_IN_FLIGHT);
    while let Some((outcomes, bytes)) = writes.next().await {
        stored += outcomes.iter().flatten().count() as u64;
        replaced += outcomes.iter().flatten().filter(|&&outcome| outcome == Outcome::Replaced).count() as u64;
        failure = failure.or_else(|| outcomes.iter().find_map(|outcome| outcome.as_ref().err()).cloned());
        stopped.store(failure.is_some(), Ordering::Relaxed);
        bytes_done += bytes;
        meter.report(Phase::Loading, bytes_done, bytes_total);
    }
    drop(writes);

    let cut = cutting.await;
    if let Some(cause) = failure.map(ImportError::from).or(cut.err().map(ImportError::from)) {
        return Err(ImportError::Interrupted {
            rows_stored: stored,
            rows_total: report.rows_stored,
            cause: cause.into(),
        });
    }
    meter.report(Phase::Loading, bytes_total, bytes_total);
    if replaced > 0 {
        report
            .notes
            .push(format!("{} replaced what the table had under the same id", counted(replaced, "row")));
    }
    Ok(report)
}

/// Refuses ids that may only count the rows if the table has other rows under them, as it would from another file.
pub(super) async fn check_unclaimed(table: &Table, plan: Arc<Plan>) -> Result<(), ImportError> {
    let ((mut batches, cutting), schema) = (batches(plan), table.schema());
    let id = schema.column(schema.primary_key()[0]);
    while let Some((batch, _)) = batches.next().await {
        let ids = (0..batch.len()).map(|row| Id::from(value_at(batch.array(id.id), id.data_type, row)));
        for (row, stored) in table.get_many(ids).await?.into_iter().enumerate() {
            let differs = |(column, value): (&ninecell_client::Column, Value)| {
                let is_deadline = schema.expiry().is_some_and(|expiry| expiry.deadline == column.id);
                !is_deadline && value != value_at(batch.array(column.id), column.data_type, row)
            };
            if stored.is_some_and(|stored| stored.fields().any(differs)) {
                return Err(invalid!(
                    "the features' ids may only count them, and the table has another row under id {}. Nothing was stored. \
                     Give --id id to replace such rows, or import each file into a new table with --no-id",
                    value_at(batch.array(id.id), id.data_type, row)
                )
                .into());
            }
        }
    }
    Ok(cutting.await?)
}

/// The batches as they are [`cut`], and how that ended. Dropping them stops it.
fn batches(
    plan: Arc<Plan>,
) -> (impl Stream<Item = (Batch, u64)>, impl Future<Output = Result<(), InputError>>) {
    let (sender, mut receiver) = mpsc::channel(1);
    let cutting = in_background(move || {
        cut(&plan, |batch, bytes| {
            sender.blocking_send((batch, bytes)).map_err(|_| invalid!("the load was stopped"))
        })
    });
    (stream::poll_fn(move |context| receiver.poll_recv(context)), cutting)
}

/// Gives `emit` each batch, with the bytes of the file that it stands for.
pub(super) fn cut(
    plan: &Plan,
    mut emit: impl FnMut(Batch, u64) -> Result<(), InputError>,
) -> Result<(), InputError> {
    let mut batcher = Batcher::new(plan);
    let (mut number, mut bytes_cut, mut is_left_out) = (0, 0, among(&plan.left_out));
    plan.source.scan(&mut |row| {
        number += 1;
        if is_left_out(number - 1) {
            return Ok(());
        }
        row.check()
            .and_then(|()| batcher.push(row, number))
            .map_err(|cause| invalid!("{}: {cause}", row.place))?;
        if batcher.rows == WRITE_ROWS_MAX || batcher.bytes > FULL_BYTES {
            let (full, bytes_read) =
                (std::mem::replace(&mut batcher, Batcher::new(plan)), plan.source.bytes_read());
            plan.source.check_unchanged()?;
            emit(full.finish(), bytes_read - std::mem::replace(&mut bytes_cut, bytes_read))?;
        }
        Ok(())
    })?;
    if batcher.rows > 0 {
        emit(batcher.finish(), plan.source.bytes().saturating_sub(bytes_cut))
    } else {
        Ok(())
    }
}

struct Batcher<'a> {
    plan: &'a Plan,
    builders: Vec<ColumnBuilder>,
    rows: usize,
    bytes: usize,
    /// What a row takes apart from its text.
    fixed_bytes: usize,
    derived_id: String,
}

impl<'a> Batcher<'a> {
    fn new(plan: &'a Plan) -> Self {
        let types = || plan.schema.columns().iter().map(|column| column.data_type);
        let fixed_bytes = types().map(|data_type| data_type.arrow().primitive_width().unwrap_or(4)).sum();
        let room = WRITE_ROWS_MAX.min(WRITE_BYTES_MAX / fixed_bytes).min(plan.report.rows_stored as usize);
        let builders = types().map(|data_type| ColumnBuilder::new(data_type, room)).collect();
        Self { plan, builders, rows: 0, bytes: 0, fixed_bytes, derived_id: String::new() }
    }

    #[inline]
    fn push(&mut self, row: &Row<'_>, number: u64) -> Result<(), InputError> {
        let Plan { layout, schema, origins, .. } = self.plan;
        let position = layout.position(row)?;
        for ((builder, origin), column) in self.builders.iter_mut().zip(origins).zip(schema.columns()) {
            match origin {
                Origin::Lon => builder.push(&position.map(|point| point.lon()).into())?,
                Origin::Lat => builder.push(&position.map(|point| point.lat()).into())?,
                Origin::Shape => {
                    // Unless it is to be repaired, the survey has found it valid.
                    let shape = Value::from(match row.shape {
                        Some(written) if !layout.options.repair => Some(layout.sketch(written)?.encoded()?),
                        _ => layout.shape(row)?.0,
                    });
                    self.bytes += shape.heap_bytes();
                    builder.push(&shape)?;
                }
                Origin::Absent => builder.push(&Value::Null)?,
                Origin::Derived(prefix) => {
                    self.derived_id.clone_from(prefix);
                    self.derived_id.push_str(number.format_into(&mut NumBuffer::new()));
                    self.bytes += self.derived_id.len();
                    builder.push_text(&self.derived_id)?;
                }
                &Origin::Column(own) => {
                    let text = row.field(own).text;
                    if matches!(column.data_type, DataType::Text | DataType::Json) {
                        self.bytes += text.len();
                    }
                    match column.data_type {
                        DataType::Text if !text.is_empty() => builder.push_text(text)?,
                        data_type => builder.push(&layout.value(row, own, data_type)?)?,
                    }
                }
            }
        }
        self.rows += 1;
        self.bytes += self.fixed_bytes;
        Ok(())
    }

    fn finish(mut self) -> Batch {
        let arrays = self.builders.iter_mut().map(ColumnBuilder::finish);
        Batch::new(self.rows, self.plan.schema.column_ids().into_iter().zip(arrays).collect())
    }
}
