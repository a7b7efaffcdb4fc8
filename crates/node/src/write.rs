//! The leader of an id region takes a write from its request to its acknowledgement.
//!
//! ```text
//! queue --- one entry for all that wait --- commit, apply (ledger) --- deliver (delivery) --- reply
//! ```
//!
//! One entry is under way at a time, until it is delivered. An entry costs far more than a write in it, so
//! the larger entries that this makes are worth more than a pipeline would be.
//!
//! Every reply waits for all earlier changes to be delivered, even that of a retry or of a delete that
//! found nothing. Otherwise a query could still see what the reply says is gone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ninecell_model::backup::{Halt, Resume};
use ninecell_model::limits::WRITE_BYTES_MAX;
use ninecell_model::wire::{Observe, Refusal, Verdict, Write};
use ninecell_model::{Epoch, RegionKind, Time, Version, invalid};
use tokio::sync::{Mutex, MutexGuard, oneshot};
use tokio::time::{Instant, sleep, timeout};

use crate::group_commit::Queue;
use crate::host::Host;
use crate::protocol::{Command, Effect, Writes};
use crate::replica::Replica;
use crate::{delivery, expiry, space};

/// A new leader does not know how long ago the last entry was, so no entry counts for more than this.
const ELAPSED_MS_MAX: u128 = 1_000;
/// After a slow entry with several writes, the next waits this long for their senders to come back.
/// Otherwise busy clients fall into two groups that take turns, and each entry is half as full.
const LINGER: Duration = Duration::from_micros(500);
const SLOW_ENTRY: Duration = Duration::from_millis(12);

type Reply = Result<Vec<Verdict>, Refusal>;

pub(crate) struct Writer {
    queue: Queue<Write, Vec<Verdict>>,
    turn: Mutex<Turn>,
    /// A delivered version. It covers whatever was acknowledged before the reign, by earlier leaders or by a
    /// region that was merged in, and is raised before this one acknowledges more.
    settled: parking_lot::Mutex<(Reign, Version)>,
    /// Dropping one of these ends the halt with that token.
    halts: parking_lot::Mutex<HashMap<u64, oneshot::Sender<()>>>,
}

/// A term in which this replica has led, and an epoch of the region.
type Reign = (u64, Epoch);

/// Held by whoever proposes or delivers.
pub(crate) struct Turn {
    /// The region's clock has been advanced up to this time.
    clock: Instant,
    /// All changes up to this version are known to be in their row regions.
    pub(crate) delivered: Version,
}

impl Writer {
    pub(crate) fn new() -> Self {
        Self {
            queue: Queue::default(),
            settled: Default::default(),
            halts: Default::default(),
            turn: Mutex::new(Turn { clock: Instant::now(), delivered: Version(0) }),
        }
    }
}

pub(crate) async fn write(host: &Host, write: Write) -> Reply {
    let replica = host.replica(write.route.region)?;
    let bytes = write.rows.0.len().max(write.decoded_bytes as usize);
    if replica.state.view().region.kind != RegionKind::Ids || bytes > 2 * WRITE_BYTES_MAX {
        return Err(Refusal::Invalid(format!(
            "a write goes to an id region, with at most {WRITE_BYTES_MAX} bytes"
        )));
    }
    if !replica.state.view().has(write.revision) {
        replica.lead_at(write.revision).await?;
    }
    space::admit_write(&replica, &write).await?;
    replica.writer.queue.submit(write, bytes, || drain(replica.clone())).await
}

async fn drain(replica: Arc<Replica>) {
    loop {
        let mut turn = replica.writer.turn.lock().await;
        let Some((writes, replies)) = replica.writer.queue.take() else { return };
        let (began, is_shared) = (Instant::now(), writes.len() > 1);
        replies.send(turn.commit(&replica, writes).await);
        drop(turn);
        if is_shared && began.elapsed() > SLOW_ENTRY {
            sleep(LINGER).await;
        }
    }
}

/// Delivers all that is pending, and holds further writes back for as long as the guard lives.
/// The entry that it commits also tells the followers what was delivered before.
pub(crate) async fn pause(replica: &Replica) -> Result<MutexGuard<'_, Turn>, Refusal> {
    let mut turn = replica.writer.turn.lock().await;
    turn.commit(replica, Vec::new()).await?;
    Ok(turn)
}

/// An id region's part of a snapshot. It does not wait for the write that is under way.
pub(crate) async fn observe(host: &Host, Observe(route): Observe) -> Result<(Version, Time), Refusal> {
    let replica = host.replica(route.region)?;
    loop {
        let (view, term) = replica.lead_in_term().await?;
        view.check(route)?;
        if view.region.kind != RegionKind::Ids {
            return Err(invalid!("a snapshot is taken of id regions").into());
        }
        let (reign, delivered) = *replica.writer.settled.lock();
        if reign == (term, route.epoch) {
            return Ok((delivered, expiry::now()));
        }
        replica.writer.turn.lock().await.settle(&replica).await?;
    }
}

/// Delivers all that is pending, and holds further writes back until a [`resume`] or the end of the lease.
pub(crate) async fn halt(host: &Host, Halt { route, token }: Halt) -> Result<Version, Refusal> {
    let replica = host.replica(route.region)?;
    let view = replica.lead().await?;
    view.check(route)?;
    if view.region.kind != RegionKind::Ids {
        return Err(invalid!("only id regions are halted").into());
    }
    let (resumer, resumed) = oneshot::channel();
    replica.writer.halts.lock().insert(token, resumer);
    let (reply, replied) = oneshot::channel();
    let hold = async move {
        let held = async {
            let mut turn = replica.writer.turn.lock().await;
            let halted = turn.settle(&replica).await.and_then(|()| replica.state.view().check(route));
            if reply.send(halted.clone().map(|()| turn.delivered)).is_ok() && halted.is_ok() {
                let _ = resumed.await;
            }
        };
        let _ = timeout(Halt::LEASE, held).await;
        replica.writer.halts.lock().retain(|_, resumer| !resumer.is_closed());
    };
    tokio::spawn(hold);
    replied.await.unwrap_or_else(|_| Err(Refusal::Busy("the region has changes to deliver first".into())))
}

pub(crate) fn resume(host: &Host, Resume(region, token): Resume) -> Result<(), Refusal> {
    host.replica(region).map(|replica| drop(replica.writer.halts.lock().remove(&token)))
}

async fn reign(replica: &Replica) -> Result<Reign, Refusal> {
    replica.lead_in_term().await.map(|(view, term)| (term, view.region.epoch))
}

impl Turn {
    /// Delivers all that is pending, if this replica leads.
    async fn settle(&mut self, replica: &Replica) -> Result<(), Refusal> {
        self.deliver(replica, reign(replica).await?).await
    }

    async fn deliver(&mut self, replica: &Replica, reign: Reign) -> Result<(), Refusal> {
        delivery::deliver_pending(replica, &mut self.delivered).await?;
        *replica.writer.settled.lock() = (reign, self.delivered);
        Ok(())
    }

    /// Commits one entry, and delivers its changes.
    async fn commit(&mut self, replica: &Replica, writes: Vec<Write>) -> Result<Vec<Reply>, Refusal> {
        // A leader that is cut off would otherwise fill its log with entries that cannot commit.
        let reign = reign(replica).await?;
        // Nothing is added to what could not be delivered, so pending changes cannot pile up.
        self.deliver(replica, reign).await?;
        let elapsed_ms = self.clock.elapsed().as_millis().min(ELAPSED_MS_MAX) as u32;
        if elapsed_ms > 0 {
            self.clock = Instant::now();
        }
        let entry = Writes { elapsed_ms, now: expiry::now(), delivered: self.delivered, writes };
        let results = match replica.propose(&Command::Writes(entry)).await? {
            Effect::Written(results) => results,
            other => unreachable!("writes were applied as {other:?}"),
        };
        self.deliver(replica, reign).await?;
        Ok(results)
    }
}
