//! A buffer for a stream of updates.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use crate::{Error, Id, Outcome, Table, Update};

/// The most updates that wait, and the most in one batch.
const BUFFER_UPDATES: usize = 8_192;
const FAILURES_KEPT: usize = 100;

/// Gathers updates, and sends them in batches in the background. Clones share the buffer.
///
/// A batch goes as soon as the one before is acknowledged, so updates wait only as long as the cluster needs,
/// and those of one id keep their order. If the buffer is full, [`push`](Self::push) waits. An update is safe
/// only once [`flush`](Self::flush) has returned; dropping the writer sends the rest if the runtime lives on.
///
/// ```
/// use ninecell_client::{DataType, Point, Schema, Update};
///
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = ninecell_cluster::Embedded::start().await?;
/// # let client = ninecell_client::Client::connect(cluster.folder())?;
/// let buses = client.create_table("buses", Schema::points(("id", DataType::Int), [])?).await?;
/// let writer = buses.writer();
/// for fix in 0..1_000 {
///     let position = Point::new(10.0 + f64::from(fix) / 1e4, 59.9)?;
///     writer.push(Update::new(fix % 10).position(position).or_insert_empty()).await?;
/// }
/// let tally = writer.flush().await?;
/// assert_eq!((tally.inserted, tally.updated), (10, 990));
/// # Ok(()) }
/// ```
#[derive(Debug, Clone)]
pub struct Writer {
    queue: mpsc::Sender<Item>,
    results: Arc<Mutex<Results>>,
}

#[derive(Debug)]
enum Item {
    Update(Update),
    Flush(oneshot::Sender<()>),
}

/// What became of a [`Writer`]'s updates.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    /// Those that changed a row.
    pub updated: u64,
    /// Those that made a row.
    pub inserted: u64,
    /// Those whose condition was not true.
    pub condition_failed: u64,
    /// Those whose id had no row.
    pub not_found: u64,
}

/// The updates of a [`Writer`] that have failed since it last said so. The others went ahead.
#[derive(Debug, Clone, Default, PartialEq, thiserror::Error)]
#[error("{count} of the updates failed{}", .first.first().map(|(id, error)| format!(", first that of id {id}: {error}")).unwrap_or_default())]
pub struct Failures {
    /// How many.
    pub count: u64,
    /// The first hundred, each with its id.
    pub first: Vec<(Id, Error)>,
}

#[derive(Debug, Default)]
struct Results {
    tally: Tally,
    failures: Failures,
}

impl Table {
    /// A writer for a stream of updates. It needs a tokio runtime.
    pub fn writer(&self) -> Writer {
        let ((queue, items), results) = (mpsc::channel(BUFFER_UPDATES), Arc::default());
        tokio::spawn(drain(self.clone(), items, Arc::clone(&results)));
        Writer { queue, results }
    }
}

impl Writer {
    /// Buffers `update`. An error is about earlier updates, and this one is buffered all the same.
    pub async fn push(&self, update: Update) -> Result<(), Failures> {
        self.send(Item::Update(update)).await;
        self.report_failures()
    }

    /// Waits until the updates so far are acknowledged, and tells what became of those since the last tally.
    pub async fn flush(&self) -> Result<Tally, Failures> {
        let (flushed, done) = oneshot::channel();
        self.send(Item::Flush(flushed)).await;
        done.await.expect("the writer's runtime has ended");
        self.report_failures().map(|()| std::mem::take(&mut self.results.lock().tally))
    }

    async fn send(&self, item: Item) {
        self.queue.send(item).await.expect("the writer's runtime has ended");
    }

    fn report_failures(&self) -> Result<(), Failures> {
        let failures = std::mem::take(&mut self.results.lock().failures);
        if failures.count == 0 { Ok(()) } else { Err(failures) }
    }
}

async fn drain(table: Table, mut queue: mpsc::Receiver<Item>, results: Arc<Mutex<Results>>) {
    let mut items = Vec::new();
    while queue.recv_many(&mut items, BUFFER_UPDATES).await > 0 {
        let (mut updates, mut flushes) = (Vec::new(), Vec::new());
        for item in items.drain(..) {
            match item {
                Item::Update(update) => updates.push(update),
                Item::Flush(flushed) => flushes.push(flushed),
            }
        }
        let ids: Vec<_> = updates.iter().map(|update| update.id().clone()).collect();
        let outcomes = table.update_many(updates).await;
        let Results { tally, failures } = &mut *results.lock();
        for (id, outcome) in ids.into_iter().zip(outcomes.0) {
            match outcome {
                Ok(Outcome::Inserted) => tally.inserted += 1,
                Ok(Outcome::ConditionFailed) => tally.condition_failed += 1,
                Ok(Outcome::NotFound) => tally.not_found += 1,
                Ok(_) => tally.updated += 1,
                Err(error) => {
                    failures.count += 1;
                    failures.first.extend((failures.first.len() < FAILURES_KEPT).then_some((id, error)));
                }
            }
        }
        flushes.into_iter().for_each(|flushed| _ = flushed.send(()));
    }
}
