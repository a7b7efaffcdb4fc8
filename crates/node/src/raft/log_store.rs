//! One group's share of the node's log.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ninecell_model::{RegionId, ReplicaId};
use ninecell_store::{Durable, Log, Position, Vote};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use tokio::sync::oneshot;

use super::{Types, log_id, our_entry, our_vote, position, raft_entry, raft_vote};

/// An append to a follower ends with the entry that passes this size.
const APPEND_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub(crate) struct LogStore {
    log: Arc<Log>,
    region: RegionId,
    is_closed: Arc<AtomicBool>,
}

impl LogStore {
    pub(crate) fn new(log: Arc<Log>, region: RegionId) -> Self {
        Self { log, region, is_closed: Arc::default() }
    }

    /// Fails all later reads. openraft's worker can outlast a shutdown, and must not find entries missing.
    pub(crate) fn close(&self) {
        self.is_closed.store(true, Ordering::SeqCst);
    }

    /// Makes the vote and the log agree with a manifest that did not come of them: a seed, or a peer's copy.
    pub(crate) async fn begin_at(&self, applied: Option<Position>) -> io::Result<()> {
        let Some(applied) = applied else { return Ok(()) };
        // openraft expects a vote as high as the last entry. This one is for nobody.
        if self.log.vote(self.region).is_none_or(|vote| vote.term < applied.term) {
            let vote = Vote { term: applied.term, candidate: ReplicaId(0), is_won: false };
            durably(|done| self.log.save_vote(self.region, vote, done)).await?;
        }
        // Unless the log has the applied entry, which is committed, nothing in it is of any more use.
        let own = self.log.read(self.region, applied.index..applied.index + 1, 0).pop();
        let is_known = own.is_some_and(|entry| entry.position == applied);
        if !is_known && self.log.usage(self.region).purged < Some(applied) {
            self.log.truncate(self.region, applied.index, Box::new(|| ()));
            self.log.purge(self.region, applied);
        }
        Ok(())
    }

    fn read(&self, indexes: Range<u64>, bytes_max: usize) -> io::Result<Vec<EntryOf<Types>>> {
        let entries = self.log.read(self.region, indexes, bytes_max).into_iter();
        if self.is_closed.load(Ordering::SeqCst) {
            return Err(io::Error::other("the replica has stopped"));
        }
        entries.map(|entry| raft_entry(entry).map_err(io::Error::other)).collect()
    }
}

pub(crate) async fn durably(submit: impl FnOnce(Durable)) -> io::Result<()> {
    let (sender, done) = oneshot::channel();
    submit(Box::new(move || sender.send(()).unwrap_or_default()));
    done.await.map_err(|_| io::Error::other("the log has failed"))
}

impl RaftLogReader<Types> for LogStore {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let start = match range.start_bound() {
            Bound::Included(&first) => first,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        self.read(start..end, usize::MAX)
    }

    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<EntryOf<Types>>> {
        self.read(start..end, APPEND_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(self.log.vote(self.region).map(raft_vote))
    }
}

/// The commit index is not saved. After a restart, reads wait until the new leader's first entry is
/// applied, and that comes after everything that was committed before.
impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let usage = self.log.usage(self.region);
        Ok(LogState { last_purged_log_id: usage.purged.map(log_id), last_log_id: usage.last.map(log_id) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        durably(|done| self.log.save_vote(self.region, our_vote(*vote), done)).await
    }

    async fn append<I>(&mut self, entries: I, flushed: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        let done = Box::new(move || flushed.io_completed(Ok(())));
        if self.log.append(self.region, entries.into_iter().map(our_entry), done) {
            // The tasks that are ready run first, and may have entries too.
            let log = self.log.clone();
            tokio::spawn(async move {
                tokio::task::yield_now().await;
                log.write();
            });
        }
        Ok(())
    }

    /// It waits for the disk, so that no manifest can get ahead of a conflicting entry that is still there.
    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        durably(|done| self.log.truncate(self.region, last.map_or(0, |last| last.index + 1), done)).await
    }

    async fn purge(&mut self, last: LogIdOf<Types>) -> io::Result<()> {
        self.log.purge(self.region, position(last));
        Ok(())
    }
}
