//! Catches up a replica whose missing entries have been purged.
//!
//! The leader sends its manifest. The follower fetches the files under names of its own, checks and syncs
//! them, and only then hands the snapshot to Raft, which installs it by writing a manifest. A crash before
//! that leaves files that nothing refers to, and the next start removes them.

use std::sync::Arc;

use bytes::Bytes;
use ninecell_model::codec;
use ninecell_model::wire::Refusal;
use ninecell_store::{StoreError, Vote};

use crate::checkpoint::Checkpoint;
use crate::host::Host;
use crate::pace::blocking;
use crate::protocol::{Install, ReadFile};
use crate::raft::{our_vote, raft_vote};
use crate::state::Saved;

const PIECE_BYTES: usize = 1 << 20;

pub(crate) async fn read_file(host: &Arc<Host>, call: ReadFile) -> Result<Bytes, Refusal> {
    let host = host.clone();
    blocking(move || host.store.read_file(call.file, call.offset, PIECE_BYTES))
        .await
        .map(Bytes::from)
        .map_err(failed)
}

pub(crate) async fn install(host: &Arc<Host>, call: Install) -> Result<Vote, Refusal> {
    let replica = host.addressee(call.to)?;
    let _receiving =
        replica.receiving.try_lock().map_err(|_| Refusal::Busy("a snapshot is on its way".into()))?;
    let saved: Saved = codec::decode(&call.manifest.state)?;
    if saved.region.id != call.to.region || saved.region.replica_on(host.id) != Some(call.to.replica) {
        return Err(Refusal::Invalid("the snapshot is for another replica".into()));
    }

    let fatal = |error: StoreError| host.failure.raise(error);
    let mut copies = Vec::new();
    for file in call.manifest.files().collect::<Vec<_>>() {
        let own = host.clone();
        let mut copy = blocking(move || own.store.receive()).await.map_err(fatal)?;
        loop {
            let piece = host.router.ask(call.from, &ReadFile { file, offset: copy.length() }).await?;
            if piece.is_empty() {
                break;
            }
            copy = blocking(move || copy.append(&piece).map(|()| copy)).await.map_err(fatal)?;
        }
        copies.push(blocking(move || copy.sync().map(|()| copy)).await.map_err(fatal)?);
    }
    let own = host.clone();
    let rows = blocking(move || own.store.adopt_all(&call.manifest, copies)).await.map_err(failed)?;

    let snapshot = Arc::new(Checkpoint::new(&saved, rows)).into_snapshot();
    let reply = replica.raft.install_full_snapshot(raft_vote(call.vote), snapshot).await;
    reply.map(|reply| our_vote(reply.vote)).map_err(|error| Refusal::Busy(error.to_string()))
}

/// The sender's file is gone or damaged. Nothing depends on the copy yet, so the node goes on, and the leader tries again.
fn failed(error: StoreError) -> Refusal {
    tracing::warn!("a snapshot could not be copied: {error}");
    Refusal::Failed(error.to_string())
}
