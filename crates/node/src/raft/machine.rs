//! Applies committed entries to a replica's state.
//!
//! Apply reads no clock and sends nothing. A refusal is part of the result, and every replica reaches the
//! same one. A fault of this node's own must not make it differ from the others. So apply waits for room if
//! the disk is full, waits for a rebuild if a file is damaged, and stops the node after anything else.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, TryStreamExt};
use ninecell_model::wire::Refusal;
use ninecell_store::Position;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, PayloadOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, Snapshot, SnapshotMeta};
use tokio::sync::OwnedMutexGuard;
use tokio::time::sleep;

use super::{Types, log_id, members, position, stored_membership};
use crate::checkpoint::{self, Checkpoint};
use crate::host::FULL_DISK_PAUSE;
use crate::pace::paced;
use crate::protocol::{Applied, Command, Effect, MergeStep};
use crate::state::{Book, Role, State, View};
use crate::{NodeError, check, delivery, merge, moves, split};

const HALT_PAUSE: Duration = Duration::from_millis(50);

pub(crate) struct Machine(pub(crate) Arc<State>);

impl Machine {
    async fn apply_entry(&self, at: Position, payload: PayloadOf<Types>) -> Result<Applied, NodeError> {
        let state = self.0.clone();
        let (bytes, command) = match &payload {
            EntryPayload::Normal(proposal) => (proposal.0.len(), Some(proposal.command()?)),
            _ => (0, None),
        };
        let _saving = match command {
            Some(Command::Merge(_, MergeStep::Commit)) => Some(self.0.saving.lock().await),
            _ => None,
        };
        let mut book = state.book.clone().lock_owned().await;
        // A retired replica has let go of its rows, so a split would make a right half without them.
        if state.is_retired() {
            return Ok(Err(Refusal::NoReplica));
        }
        let admitted = command.map(|command| merge::admit(&state.view(), &command).map(|()| command));
        let applied = match admitted {
            None => {
                if let EntryPayload::Membership(membership) = payload {
                    book.members = Some((at, members(&membership)));
                }
                Ok(Effect::Done)
            }
            Some(Err(refusal)) => Err(refusal),
            Some(Ok(Command::Split(split))) => split::apply(&state, &mut book, split).await?,
            Some(Ok(Command::Move(route, step))) => moves::apply(&state, &mut book, route, step)?,
            Some(Ok(Command::Merge(route, step))) => merge::apply(&state, &mut book, route, step).await?,
            Some(Ok(Command::Revise(table))) => {
                let view = state.view();
                if !view.has(table.revision) {
                    state.publish(&mut book, View { table: Some(table), ..View::clone(&view) });
                }
                Ok(Effect::Done)
            }
            Some(Ok(command)) => return Self::apply_to_role(state, book, at, command, bytes).await,
        };
        book.applied = Some(at);
        Ok(applied)
    }

    /// Applies a command of `bytes` that may have to read rows.
    async fn apply_to_role(
        state: Arc<State>,
        mut book: OwnedMutexGuard<Book>,
        at: Position,
        command: Command,
        bytes: usize,
    ) -> Result<Applied, NodeError> {
        let apply = paced(bytes, move |meter| {
            let view = state.view();
            let (applied, rows) = match (&mut book.role, &command) {
                (Role::Ids(ledger), Command::Writes(writes)) => ledger.apply(&view, writes, meter)?,
                (Role::Rows(marks), Command::Deliveries(all)) => {
                    delivery::apply(&view, marks, &state.history, all, meter)?
                }
                (role, Command::Pin(pin)) => (state.history.apply(&view, role, pin, meter)?, None),
                (role, Command::Hold(hold)) => (check::apply(&state, role, at, hold, meter)?, None),
                (Role::Meta(catalog), Command::Meta(command)) => (catalog.apply(command), None),
                _ => (Err(Refusal::Invalid("the request is for another kind of region".into())), None),
            };
            book.applied = Some(at);
            if let Some(rows) = rows {
                state.load.note(command.requests(), bytes, |pick| rows.recent_key(pick));
                state.publish(&mut book, view.with_rows(rows));
            }
            Ok(applied)
        });
        Ok(apply.await?)
    }

    /// Repeats a `step` that has no effect when it fails, until it succeeds or nothing can help it.
    async fn persist<T, F>(&self, step: impl Fn() -> F) -> io::Result<T>
    where
        F: Future<Output = Result<T, NodeError>>,
    {
        let state = &self.0;
        loop {
            match step().await {
                Ok(done) => return Ok(done),
                Err(error) if state.is_retired() => return Err(io::Error::other(error)),
                Err(NodeError::Full(_)) => sleep(FULL_DISK_PAUSE).await,
                Err(NodeError::Damaged(cause)) => {
                    state.halt.get_or_init(|| cause);
                    while !state.is_retired() {
                        sleep(HALT_PAUSE).await;
                    }
                }
                Err(error) => return Err(io::Error::other(state.host.failure.raise(error))),
            }
        }
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Arc<Checkpoint>;
    type SnapshotBuilder = Arc<Checkpoint>;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let book = self.0.book.lock().await;
        Ok((book.applied.map(log_id), stored_membership(book.members.clone())))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            // A leader waits for room before it proposes, so that reads need not wait behind an entry.
            if responder.is_none() && matches!(entry.payload, EntryPayload::Normal(_)) {
                self.0.host.budget.room().await;
            }
            let applied =
                self.persist(|| self.apply_entry(position(entry.log_id), entry.payload.clone())).await?;
            if let Some(responder) = responder {
                responder.send(applied);
            }
        }
        Ok(())
    }

    /// A snapshot is the last manifest, which the upkeep has written before it asks for one.
    async fn get_snapshot_builder(&mut self) -> Arc<Checkpoint> {
        self.0.checkpoint.read().clone()
    }

    async fn install_snapshot(
        &mut self,
        _: &SnapshotMetaOf<Types>,
        received: Arc<Checkpoint>,
    ) -> io::Result<()> {
        self.persist(|| checkpoint::install(&self.0, received.clone())).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Arc<Checkpoint>>>> {
        let checkpoint = self.0.checkpoint.read().clone();
        Ok(checkpoint.applied.is_some().then(|| checkpoint.into_snapshot()))
    }
}

impl RaftSnapshotBuilder<Types> for Arc<Checkpoint> {
    type SnapshotData = Self;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Self>> {
        Ok(self.clone().into_snapshot())
    }
}

impl Checkpoint {
    pub(crate) fn into_snapshot(self: Arc<Self>) -> SnapshotOf<Types, Arc<Self>> {
        let last_membership = stored_membership(self.members.clone());
        Snapshot {
            meta: SnapshotMeta { last_log_id: self.applied.map(log_id), last_membership },
            snapshot: self,
        }
    }
}
