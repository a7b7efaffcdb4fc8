//! Catches up a replica whose missing entries have been purged.
//!
//! The leader sends its manifest. The follower fetches the files under names of its own, checks and syncs
//! them, and only then hands the snapshot to Raft, which installs it by writing a manifest. A crash before
//! that leaves files that nothing refers to, and the next start removes them.
//!
//! A file that the follower has already is not fetched. So if the log has moved on by the time that a large
//! snapshot has arrived, the next one is small.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ninecell_model::wire::Refusal;
use ninecell_model::{NodeId, codec};
use ninecell_store::{Checked, FileId, Manifest, RowSet, StoreError, Vote};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep_until};

use crate::checkpoint::Checkpoint;
use crate::host::Host;
use crate::pace::blocking;
use crate::protocol::{Install, ReadFile, Verify};
use crate::raft::{our_vote, raft_vote};
use crate::state::Saved;

const PIECE_BYTES: usize = 1 << 20;

/// When a node may next send a piece of a file.
#[derive(Default)]
pub(crate) struct Throttle(Mutex<Option<Instant>>);

pub(crate) async fn read_file(host: &Arc<Host>, call: ReadFile) -> Result<Bytes, Refusal> {
    let own = host.clone();
    let piece =
        blocking(move || own.store.read_file(call.file, call.offset, PIECE_BYTES)).await.map_err(failed)?;
    let time = Duration::from_secs_f64(piece.len() as f64 / host.registry().policy.copy_bytes as f64);
    let due = {
        let mut last = host.throttle.0.lock();
        let due = last.unwrap_or_else(Instant::now).max(Instant::now()) + time;
        *last.insert(due)
    };
    sleep_until(due).await;
    host.metrics.copied_bytes.inc_by(piece.len() as u64);
    Ok(piece.into())
}

pub(crate) async fn install(host: &Arc<Host>, call: Install) -> Result<Vote, Refusal> {
    let replica = host.addressee(call.to)?;
    let _receiving =
        replica.receiving.try_lock().map_err(|_| Refusal::Busy("a snapshot is on its way".into()))?;
    let saved: Saved = codec::decode(&call.manifest.state)?;
    if saved.region.id != call.to.region || saved.region.replica_on(host.id) != Some(call.to.replica) {
        return Err(Refusal::Invalid("the snapshot is for another replica".into()));
    }
    if let Some(damage) = replica.state.halt.get() {
        return Err(Refusal::Busy(damage.clone()));
    }

    let snapshot =
        Arc::new(Checkpoint::new(&saved, fetch(host, call.from, call.manifest).await?)).into_snapshot();
    let reply = replica.raft.install_full_snapshot(raft_vote(call.vote), snapshot).await;
    reply.map(|reply| our_vote(reply.vote)).map_err(|error| Refusal::Busy(error.to_string()))
}

/// The rows of a manifest of node `from`, in copies of its files that are checked and synced.
pub(crate) async fn fetch(host: &Arc<Host>, from: NodeId, manifest: Manifest) -> Result<RowSet, Refusal> {
    host.check_room_for(manifest.bytes)?;
    let mut copies = Vec::new();
    for file in manifest.files() {
        let own = host.clone();
        copies.push(match blocking(move || own.store.find_copy(file)).await {
            Some(copy) => copy,
            None => copy(host, from, file.id).await?,
        });
    }
    manifest.rows(copies).map_err(failed)
}

async fn copy(host: &Arc<Host>, from: NodeId, file: FileId) -> Result<Checked, Refusal> {
    let own = host.clone();
    let mut copy = blocking(move || own.store.receive()).await.map_err(failed)?;
    loop {
        let piece = host.router.ask(from, &ReadFile { file, offset: copy.length() }).await?;
        if piece.is_empty() {
            break;
        }
        copy = blocking(move || copy.append(&piece).map(|()| copy)).await.map_err(failed)?;
    }
    let own = host.clone();
    let checked = blocking(move || own.store.adopt_copy(copy)).await;
    if let Err(StoreError::Damaged(_)) = checked {
        host.router.ask(from, &Verify(file)).await?;
    }
    checked.map_err(failed)
}

/// Any damage that this finds starts a rebuild here.
pub(crate) async fn verify(host: &Arc<Host>, Verify(file): Verify) -> Result<(), Refusal> {
    let host = host.clone();
    blocking(move || host.store.verify(file)).await.map_err(failed)
}

/// Nothing depends on the copy yet, so it can be tried again. If the fault is final, the guard stops the node.
fn failed(error: StoreError) -> Refusal {
    tracing::warn!("a snapshot could not be copied: {error}");
    Refusal::Busy(error.to_string())
}
