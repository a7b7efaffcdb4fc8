//! Saves a replica, so that the log behind it can be purged.

use std::sync::Arc;

use bytes::Bytes;
use ninecell_model::{Epoch, codec};
use ninecell_store::{Compaction, Effort, Position, RowSet};

use crate::NodeError;
use crate::merge::Merging;
use crate::pace::{blocking, to_the_end};
use crate::state::{Book, Members, Saved, State, View};

/// A replica as of one log position, with all its rows in files. It is also a Raft snapshot.
#[derive(Clone)]
pub(crate) struct Checkpoint {
    pub(crate) epoch: Epoch,
    pub(crate) merging: Option<Merging>,
    pub(crate) applied: Option<Position>,
    pub(crate) members: Option<(Position, Members)>,
    /// An encoded [`Saved`].
    pub(crate) state: Bytes,
    pub(crate) rows: RowSet,
}

impl Checkpoint {
    pub(crate) fn new(saved: &Saved, rows: RowSet) -> Self {
        let Book { applied, members, merging, .. } = &saved.book;
        let (members, merging, state) = (members.clone(), merging.clone(), saved.encode());
        Self { epoch: saved.region.epoch, merging, applied: *applied, members, state, rows }
    }
}

/// Writes the fresh rows to a file, merged with as many older ones as `effort` allows, and then a manifest.
/// Writes go on meanwhile.
pub(crate) async fn save(state: &Arc<State>, effort: Effort) -> Result<(), NodeError> {
    to_the_end(compact(state.clone(), effort)).await
}

async fn compact(state: Arc<State>, effort: Effort) -> Result<(), NodeError> {
    let _saving = state.saving.lock().await;
    if state.is_retired() {
        return Ok(());
    }
    let (mut compaction, saved) = {
        let mut book = state.book.lock().await;
        let mut view = View::clone(&state.view());
        let compaction = Compaction::begin(&mut view.rows, effort);
        let saved = Saved { region: view.region.clone(), table: view.table.clone(), book: book.clone() };
        state.publish(&mut book, view);
        (compaction, saved)
    };

    let own = state.clone();
    let compaction = blocking(move || {
        let rows = compaction.run(&own.host.store, saved.table.as_ref().map(|table| &table.schema))?;
        let checkpoint = Checkpoint::new(&saved, rows);
        own.host.store.save(saved.region.id, checkpoint.state.clone(), &checkpoint.rows)?;
        *own.checkpoint.write() = Arc::new(checkpoint);
        Ok::<_, NodeError>(compaction)
    })
    .await?;

    let (own, mut book) = (state.clone(), state.book.clone().lock_owned().await);
    blocking(move || {
        let view = own.view();
        own.publish(&mut book, view.with_rows(compaction.finish(&view.rows, &view.region.span)?));
        drop((view, book));
        Ok(own.host.store.sweep()?)
    })
    .await
}

/// Makes the replica what its leader's checkpoint says. The files are here already, checked and synced.
pub(crate) async fn install(state: &Arc<State>, checkpoint: Arc<Checkpoint>) -> Result<(), NodeError> {
    let _saving = state.saving.lock().await;
    if state.is_retired() {
        // Raft would otherwise purge a log that a rebuilt replica still needs.
        return Err(NodeError::Failed("the replica has stopped".into()));
    }
    let (own, mut book) = (state.clone(), state.book.clone().lock_owned().await);
    blocking(move || {
        let saved: Saved = codec::decode(&checkpoint.state)?;
        own.host.store.save(saved.region.id, checkpoint.state.clone(), &checkpoint.rows)?;
        tracing::info!("region {} installed a snapshot of {} rows", saved.region.id, checkpoint.rows.live());
        *book = saved.book;
        // The snapshot may have passed a merge, and then they would undo only one side of it.
        own.history.forget_undos();
        own.publish(&mut book, View::new(saved.region, saved.table, checkpoint.rows.clone()));
        *own.checkpoint.write() = checkpoint;
        Ok(())
    })
    .await
}
