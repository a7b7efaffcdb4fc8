//! The last pass: cuts the file into batches on one thread, while earlier batches are stored.

use std::fmt::Write;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::{StreamExt, stream};
use ninecell_client::{Outcome, Table};
use ninecell_model::limits::{ROW_BYTES_MAX, WRITE_BYTES_MAX, WRITE_ROWS_MAX};
use ninecell_model::{Batch, ColumnBuilder, DataType, InputError, Value, invalid};
use tokio::sync::mpsc;

use super::plan::{Origin, Plan};
use super::report::counted;
use super::{ImportError, ImportReport, Meter, Phase, in_background};
use crate::read::Row;

const BATCHES_IN_FLIGHT: usize = 3;
/// A batch of this size has no room for the largest row of points, and one that overflows costs a second request.
const FULL_BYTES: usize = WRITE_BYTES_MAX - ROW_BYTES_MAX;

pub(super) async fn load(table: &Table, plan: Plan, meter: &Meter) -> Result<ImportReport, ImportError> {
    let (mut report, bytes_total) = (plan.report.clone(), plan.source.bytes());
    let (sender, mut receiver) = mpsc::channel(1);
    let cutting = in_background(move || {
        cut(&plan, |batch, bytes| {
            sender.blocking_send((batch, bytes)).map_err(|_| invalid!("the load was stopped"))
        })
    });

    let (mut stored, mut replaced, mut bytes_done, mut failure) = (0, 0, 0, None);
    meter.report(Phase::Loading, 0, bytes_total);
    // After a failure nothing more is sent, but the batches in flight are awaited so that the count is right.
    let stopped = AtomicBool::new(false);
    let mut writes = stream::poll_fn(move |context| receiver.poll_recv(context))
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

/// Gives `emit` each batch, with the bytes of the file that it stands for.
pub(super) fn cut(
    plan: &Plan,
    mut emit: impl FnMut(Batch, u64) -> Result<(), InputError>,
) -> Result<(), InputError> {
    let mut batcher = Batcher::new(plan);
    let (mut number, mut bytes_cut) = (0, 0);
    plan.source.scan(&mut |place, row| {
        number += 1;
        if plan.repeats.is_outlived(number - 1) {
            return Ok(());
        }
        let pushed = row.and_then(|row| batcher.push(&row, number).map(|()| row.bytes_read));
        let bytes_read = pushed.map_err(|cause| invalid!("{place}: {cause}"))?;
        if batcher.rows == WRITE_ROWS_MAX || batcher.bytes > FULL_BYTES {
            let full = std::mem::replace(&mut batcher, Batcher::new(plan));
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
    fn push(&mut self, row: &Row<'_>, number: usize) -> Result<(), InputError> {
        let Plan { layout, schema, origins, .. } = self.plan;
        let position = layout.position(row)?;
        for ((builder, origin), column) in self.builders.iter_mut().zip(origins).zip(schema.columns()) {
            match origin {
                Origin::Lon => builder.push(&position.map(|point| point.lon()).into())?,
                Origin::Lat => builder.push(&position.map(|point| point.lat()).into())?,
                Origin::Absent => builder.push(&Value::Null)?,
                Origin::Derived(prefix) => {
                    self.derived_id.clone_from(prefix);
                    write!(self.derived_id, "{number}").expect("a string takes any text");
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
                        DataType::Geometry => {
                            let shape = layout.value(row, own, DataType::Geometry)?;
                            self.bytes += shape.heap_bytes();
                            builder.push(&shape)?;
                        }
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
