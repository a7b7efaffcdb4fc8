//! A running replica: its state, and the Raft group that changes it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use ninecell_model::wire::Refusal;
use ninecell_model::{NodeId, RegionId, ReplicaId};
use ninecell_store::{Effort, Position, RowSet};
use openraft::async_runtime::WatchReceiver;
use openraft::errors::ForwardToLeader;
use openraft::{Instant as _, LinearizerOption, RaftMetrics};
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use crate::expiry::Reaper;
use crate::group_commit::Queue;
use crate::host::Host;
use crate::moves::Watch;
use crate::protocol::{Address, Applied, Command, Deliver, Progress, Reached};
use crate::raft::{self, LEASE, LogStore, Machine, Peers, Proposal, Raft, SPARE_PAUSE, Types};
use crate::state::{Saved, State, View};
use crate::write::Writer;
use crate::{NodeError, checkpoint};

/// A leader that is cut off would otherwise keep its callers waiting for ever.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(5);
const CAMPAIGN_TIME: Duration = Duration::from_millis(400);
const CAMPAIGN_PAUSE: Duration = Duration::from_millis(20);
const TOUCH_TIME: Duration = Duration::from_secs(1);
const CURRENT_LAG_MAX: u64 = 64;
/// While writes go on, leadership goes to a replica that has no more than this many entries left to apply.
pub(crate) const SUCCESSOR_LAG_MAX: u64 = 16;

pub(crate) struct Replica {
    pub(crate) region: RegionId,
    pub(crate) raft: Raft,
    log: LogStore,
    pub(crate) state: Arc<State>,
    /// Only id regions use it.
    pub(crate) writer: Writer,
    pub(crate) reaper: Mutex<Reaper>,
    /// Only row regions use it.
    pub(crate) deliveries: Queue<Deliver, ()>,
    /// Held while a snapshot is being fetched.
    pub(crate) receiving: Mutex<()>,
    /// Held by whoever takes a move or a merge further.
    pub(crate) reshaping: Mutex<Watch>,
}

impl Replica {
    /// The future is boxed because it recurs: a running replica starts another when it splits.
    pub(crate) fn start(
        host: Arc<Host>,
        saved: Saved,
        rows: RowSet,
    ) -> BoxFuture<'static, Result<Arc<Self>, NodeError>> {
        Box::pin(async move {
            let region = saved.region.id;
            let id = saved.region.replica_on(host.id);
            let id = id.ok_or_else(|| {
                NodeError::Failed(format!("region {region} has no replica on node {}", host.id))
            })?;
            let log = LogStore::new(host.log.clone(), region);
            log.begin_at(saved.book.applied).await.map_err(|error| NodeError::Failed(error.to_string()))?;
            let state = Arc::new(State::new(host, saved, rows));
            let raft =
                Raft::new(id, raft::config(), Peers::new(state.clone()), log.clone(), Machine(state.clone()))
                    .await;
            let raft =
                raft.map_err(|error| NodeError::Failed(format!("cannot start region {region}: {error}")))?;
            Ok(Arc::new(Self {
                region,
                raft,
                log,
                state,
                writer: Writer::new(),
                reaper: Mutex::default(),
                deliveries: Queue::default(),
                receiving: Mutex::default(),
                reshaping: Mutex::default(),
            }))
        })
    }

    pub(crate) async fn stop(&self) {
        let _ = self.raft.shutdown().await;
        self.log.close();
    }

    /// A view with every write acknowledged so far, if this replica leads.
    ///
    /// The caller checks its keys against this very view, since a split may have given some away.
    pub(crate) async fn lead(&self) -> Result<Arc<View>, Refusal> {
        Ok(self.lead_in_term().await?.0)
    }

    /// The same, with the term in which it leads.
    pub(crate) async fn lead_in_term(&self) -> Result<(Arc<View>, u64), Refusal> {
        let barrier = self.raft.get_local_read_linearizer(LinearizerOption::new(Some(LEASE), true)).await;
        let barrier = barrier.map_err(|error| self.not_leader(error.forward_to_leader()))?;
        let term = barrier.read_log_id().committed_leader_id().term;
        if let Some(damage) = self.state.halt.get() {
            return Err(Refusal::Busy(damage.clone()));
        }
        match barrier.try_await_ready(&self.raft, Some(COMMIT_TIMEOUT)).await {
            // A retired replica's view is empty, so the view must be taken first.
            Ok(Ok(_)) => match self.state.view() {
                _ if self.state.is_retired() => Err(Refusal::NoReplica),
                // Its keys may be served by its neighbour already.
                view if view.is_frozen() => Err(view.moved()),
                view => Ok((view, term)),
            },
            Ok(Err(_)) => Err(Refusal::Busy(format!("region {} is catching up with its log", self.region))),
            Err(_) => Err(Refusal::NotLeader(None)),
        }
    }

    /// Commits and applies `command`. After a refusal to lead or a time-out, it may still take effect.
    pub(crate) async fn propose(&self, command: &Command) -> Applied {
        let commit = async {
            if matches!(command, Command::Writes(_) | Command::Deliveries(_)) {
                self.state.host.budget.room().await;
            }
            self.raft.client_write(Proposal::new(command)).await
        };
        match timeout(COMMIT_TIMEOUT, commit).await {
            Ok(_) if self.state.is_retired() => Err(Refusal::NoReplica),
            Ok(Ok(response)) => response.data,
            Ok(Err(error)) => Err(self.not_leader(error.forward_to_leader())),
            Err(_) => Err(Refusal::Busy(format!("region {} is slow to commit", self.region))),
        }
    }

    /// Waits until all that is in its log by now has been applied.
    pub(crate) async fn apply_proposed(&self, patience: Duration) -> Result<(), Refusal> {
        let proposed = self.metrics(|metrics| metrics.last_log_index);
        let applied =
            self.raft.wait(Some(patience)).applied_index_at_least(proposed, "earlier proposals").await;
        applied.map(drop).map_err(|_| Refusal::Busy(format!("region {} is slow to commit", self.region)))
    }

    /// Stands for election until there is a leader, which spares a new region an election timeout.
    pub(crate) async fn campaign(&self) {
        let end = Instant::now() + CAMPAIGN_TIME;
        while self.leader().is_none() && Instant::now() < end && self.raft.trigger().elect(true).await.is_ok()
        {
            let elected = self.raft.wait(Some(CAMPAIGN_PAUSE));
            if elected.metrics(|metrics| metrics.current_leader.is_some(), "a leader").await.is_err() {
                sleep(Duration::from_millis(1)).await;
            }
        }
    }

    /// Whether the replica has sound files, room for more, and a node that will stay. If not, it should not lead.
    pub(crate) fn is_fit(&self) -> bool {
        self.state.host.is_open() && !self.state.is_damaged()
    }

    /// Whether it has lately heard from its leader, or as the leader from a majority.
    pub(crate) fn is_in_touch(&self) -> bool {
        let heard = self.metrics(|metrics| match metrics.state.is_leader() {
            true => metrics.last_quorum_acked,
            false => metrics.last_leader_contact,
        });
        let is_alone = || self.raft.is_leader() && self.voters().len() == 1;
        heard.is_some_and(|heard| heard.into_inner().elapsed() < TOUCH_TIME) || is_alone()
    }

    /// Whether it could serve a failover at once.
    pub(crate) fn is_current(&self) -> bool {
        let committed = self.metrics(|metrics| metrics.cluster_committed.map(|id| id.index));
        let is_near =
            |applied: Position| committed.is_some_and(|last| applied.index + CURRENT_LAG_MAX >= last);
        self.is_in_touch() && self.applied().is_some_and(is_near)
    }

    /// Those that vote under the latest membership in its log.
    pub(crate) fn voters(&self) -> BTreeSet<ReplicaId> {
        self.metrics(|metrics| metrics.membership_config.voter_ids().collect())
    }

    pub(crate) fn reached(&self) -> Reached {
        Reached {
            applied: self.applied(),
            is_fit: self.is_fit(),
            is_receiving: self.receiving.try_lock().is_err(),
        }
    }

    /// Steps down in favour of the first of `successors` that votes, is fit to lead and has caught up.
    pub(crate) async fn hand_over(
        &self,
        successors: impl IntoIterator<Item = ninecell_model::Replica>,
        lag_max: u64,
    ) -> bool {
        let (host, voters) = (&self.state.host, self.voters());
        for successor in successors {
            if successor.node == host.id || !voters.contains(&successor.id) {
                continue;
            }
            let own = self.applied().map_or(0, |applied| applied.index);
            // It may be a follower that is being spared.
            sleep(SPARE_PAUSE).await;
            let to = Address { region: self.region, replica: successor.id };
            if let Ok(Reached { applied: Some(theirs), is_fit: true, .. }) =
                host.router.ask(successor.node, &Progress(to)).await
                && theirs.index + lag_max >= own
            {
                return self.raft.trigger().transfer_leader(successor.id).await.is_ok();
            }
        }
        false
    }

    /// Saves the replica as it is now, so that a restart or a snapshot has no less.
    pub(crate) async fn flush(&self) -> Result<(), NodeError> {
        self.save(Effort::Flush).await
    }

    /// The same, with as much compaction as `effort` allows.
    pub(crate) async fn save(&self, effort: Effort) -> Result<(), NodeError> {
        checkpoint::save(&self.state, effort).await?;
        let _ = self.raft.trigger().snapshot().await;
        Ok(())
    }

    /// The node that this replica believes to lead.
    pub(crate) fn leader(&self) -> Option<NodeId> {
        self.node_of(self.metrics(|metrics| metrics.current_leader)?)
    }

    pub(crate) fn applied(&self) -> Option<Position> {
        self.metrics(|metrics| metrics.last_applied.map(raft::position))
    }

    pub(crate) fn metrics<T>(&self, read: impl FnOnce(&RaftMetrics<Types>) -> T) -> T {
        read(&self.raft.metrics().borrow_watched())
    }

    fn node_of(&self, id: ReplicaId) -> Option<NodeId> {
        self.state.view().region.replicas.iter().find(|replica| replica.id == id).map(|replica| replica.node)
    }

    fn not_leader(&self, hint: Option<&ForwardToLeader<Types>>) -> Refusal {
        Refusal::NotLeader(hint.and_then(|hint| self.node_of(hint.leader_id?)))
    }
}
