//! The leader of an id region takes a write from its request to its acknowledgement.
//!
//! ```text
//! queue --- one entry for all that wait --- commit, apply (ledger) --- deliver (delivery) --- reply
//! ```
//!
//! One entry is under way at a time, and the next is proposed while the last is being delivered. Every
//! reply waits for all earlier changes to be delivered, even that of a retry or of a delete that found
//! nothing. Otherwise a query could still see what the reply says is gone.

use std::collections::VecDeque;
use std::sync::Arc;

use ninecell_model::limits::{WRITE_BYTES_MAX, filling};
use ninecell_model::wire::{Refusal, Write};
use ninecell_model::{RegionKind, Version};
use tokio::sync::{Mutex, MutexGuard, oneshot};
use tokio::time::Instant;

use crate::delivery::Courier;
use crate::host::Host;
use crate::protocol::{Command, Effect, Writes};
use crate::replica::Replica;

/// Writes beyond this much wait in their clients.
const QUEUE_BYTES_MAX: usize = 16 << 20;
const JOB_OVERHEAD_BYTES: usize = 512;
/// An entry ends with the write that passes this size.
const ENTRY_BYTES: usize = 1 << 20;
/// A new leader does not know how long ago the last entry was, so no entry counts for more than this.
const ELAPSED_MS_MAX: u128 = 1_000;

type Reply = Result<Vec<bool>, Refusal>;

struct Job {
    write: Write,
    reply: oneshot::Sender<Reply>,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    bytes: usize,
    is_being_drained: bool,
}

pub(crate) struct Writer {
    queue: parking_lot::Mutex<Queue>,
    /// Held by whoever proposes. It has the time up to which the region's clock was advanced.
    turn: Mutex<Instant>,
    pub(crate) courier: Courier,
}

impl Writer {
    pub(crate) fn new() -> Self {
        Self { queue: Default::default(), turn: Mutex::new(Instant::now()), courier: Courier::default() }
    }
}

fn weight(write: &Write) -> usize {
    write.rows.0.len() + JOB_OVERHEAD_BYTES
}

pub(crate) async fn write(host: &Host, write: Write) -> Reply {
    let replica = host.replica(write.route.region)?;
    if replica.state.view().region.kind != RegionKind::Ids || write.rows.0.len() > 2 * WRITE_BYTES_MAX {
        return Err(Refusal::Invalid(format!(
            "a write goes to an id region, with at most {WRITE_BYTES_MAX} bytes"
        )));
    }
    let (reply, replied) = oneshot::channel();
    {
        let mut queue = replica.writer.queue.lock();
        if queue.bytes > QUEUE_BYTES_MAX {
            return Err(Refusal::Busy(format!("region {} has too many writes waiting", replica.region)));
        }
        queue.bytes += weight(&write);
        queue.jobs.push_back(Job { write, reply });
        if !std::mem::replace(&mut queue.is_being_drained, true) {
            tokio::spawn(drain(replica.clone()));
        }
    }
    replied.await.unwrap_or(Err(Refusal::NotLeader(None)))
}

async fn drain(replica: Arc<Replica>) {
    loop {
        let mut turn = replica.writer.turn.lock().await;
        let (writes, replies) = next_entry(&mut replica.writer.queue.lock());
        if writes.is_empty() {
            return;
        }
        let committed = commit(&replica, &mut turn, writes).await;
        let replica = replica.clone();
        tokio::spawn(async move {
            let delivered = async {
                let (version, results) = committed?;
                replica.writer.courier.deliver_through(&replica, version).await.map(|()| results)
            };
            let results = delivered.await.unwrap_or_else(|refusal| vec![Err(refusal); replies.len()]);
            // A client that has gone away needs no reply.
            replies.into_iter().zip(results).for_each(|(reply, result)| drop(reply.send(result)));
        });
    }
}

fn next_entry(queue: &mut Queue) -> (Vec<Write>, Vec<oneshot::Sender<Reply>>) {
    let count = filling(queue.jobs.iter().map(|job| weight(&job.write)), ENTRY_BYTES);
    queue.bytes -= queue.jobs.iter().take(count).map(|job| weight(&job.write)).sum::<usize>();
    queue.is_being_drained = count > 0;
    queue.jobs.drain(..count).map(|job| (job.write, job.reply)).unzip()
}

/// Commits one entry, and returns the version that must be delivered before its results are told.
async fn commit(
    replica: &Replica,
    clock: &mut Instant,
    writes: Vec<Write>,
) -> Result<(Version, Vec<Reply>), Refusal> {
    // A leader that is cut off would otherwise fill its log with entries that cannot commit.
    replica.lead().await?;
    let courier = &replica.writer.courier;
    courier.make_room(replica).await?;
    let elapsed_ms = clock.elapsed().as_millis().min(ELAPSED_MS_MAX) as u32;
    if elapsed_ms > 0 {
        *clock = Instant::now();
    }
    match replica
        .propose(&Command::Writes(Writes { elapsed_ms, delivered: courier.delivered(), writes }))
        .await?
    {
        Effect::Written { version, results } => Ok((version, results)),
        other => unreachable!("writes were applied as {other:?}"),
    }
}

/// Delivers all that is pending, and holds further writes back for as long as the guard lives.
/// The entry that it commits also tells the followers what was delivered before.
pub(crate) async fn pause(replica: &Replica) -> Result<MutexGuard<'_, Instant>, Refusal> {
    let mut turn = replica.writer.turn.lock().await;
    let (version, _) = commit(replica, &mut turn, Vec::new()).await?;
    replica.writer.courier.deliver_through(replica, version).await?;
    Ok(turn)
}
