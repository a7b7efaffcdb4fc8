//! Carries Raft's messages: both the sending and the receiving end.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use futures_util::future::{BoxFuture, ready};
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt};
use ninecell_model::wire::{Call, Refusal};
use ninecell_model::{NodeId, ReplicaId};
use ninecell_net::Lane;
use ninecell_store::{Manifest, Vote};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, ConflictHint, SnapshotResponse, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use tokio::sync::Mutex;
use tokio::time::{sleep, timeout};

use super::{Types, log_id, our_entry, our_vote, position, raft_entry, raft_vote};
use crate::checkpoint::Checkpoint;
use crate::host::Host;
use crate::protocol::{Address, Append, Appended, AskVote, Ballot, HandOver, Install, Introduce};
use crate::state::State;

/// A dead node is noticed sooner, by its connection. This is for one whose disk hangs.
const CALL_TIMEOUT: Duration = Duration::from_secs(10);
const ANNOUNCEMENT_DELAY: Duration = Duration::from_millis(15);
/// How far a follower that is being spared lags.
pub(crate) const SPARE_PAUSE: Duration = Duration::from_millis(20);
const APPENDS_IN_FLIGHT: usize = 8;

/// The other replicas of one region.
pub(crate) struct Peers {
    state: Arc<State>,
    spare: Arc<Mutex<()>>,
}

impl Peers {
    pub(crate) fn new(state: Arc<State>) -> Self {
        Self { state, spare: Arc::default() }
    }
}

/// One of them.
pub(crate) struct Peer {
    state: Arc<State>,
    node: NodeId,
    to: Address,
    lane: Lane,
    /// The last entry that it is known to have.
    acknowledged: AtomicU64,
    /// Held for the one follower that is being spared.
    spare: Arc<Mutex<()>>,
}

impl RaftNetworkFactory<Types> for Peers {
    type Network = Peer;

    /// Appends keep their order by all taking the bulk lane.
    async fn new_client(&mut self, replica: ReplicaId, node: &NodeId) -> Peer {
        let to = Address { region: self.state.view().region.id, replica };
        let (state, spare) = (self.state.clone(), self.spare.clone());
        Peer { state, node: *node, to, lane: Lane::Bulk, acknowledged: 0.into(), spare }
    }

    async fn new_heartbeat_client(&mut self, replica: ReplicaId, node: &NodeId) -> Peer {
        Peer { lane: Lane::Quick, ..self.new_client(replica, node).await }
    }
}

impl Peer {
    async fn call<C: Call>(
        &self,
        lane: Lane,
        patience: Duration,
        call: C,
    ) -> Result<C::Reply, RPCError<Types>> {
        let router = &self.state.host.router;
        let attempt = async {
            let reply = router.ask_in(lane, self.node, &call).await;
            if let Err(Refusal::NoReplica) = reply {
                router.ask(self.node, &Introduce(self.state.view().region.clone())).await?;
            }
            reply
        };
        let reply = timeout(patience, attempt)
            .await
            .unwrap_or_else(|_| Err(Refusal::Unreachable("no answer".into())));
        reply.map_err(|refusal| Unreachable::new(&refusal).into())
    }

    async fn send_append(
        &self,
        request: AppendEntriesRequest<Types>,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        // openraft purges nothing that an open stream has yet to send, so a slow follower's stream is ended.
        let host = &self.state.host;
        let is_saved = || request.prev_log_id.map(position) < self.state.checkpoint.read().applied;
        if !request.entries.is_empty() && host.log.bytes() > 3 * host.budget.log_bytes() && is_saved() {
            return Err(Unreachable::new(&Refusal::Busy("the follower is too far behind".into())).into());
        }
        let call = Append {
            to: self.to,
            vote: our_vote(request.vote),
            previous: request.prev_log_id.map(position),
            committed: request.leader_commit.map(position),
            entries: request.entries.into_iter().map(our_entry).collect(),
        };
        Ok(match self.call(self.lane, CALL_TIMEOUT, call).await? {
            Appended::Through(last) => {
                self.acknowledged.fetch_max(last.map_or(0, |last| last.index), Ordering::Relaxed);
                Ok(last.map(log_id))
            }
            Appended::Conflict { at, hint } => {
                let hint = hint.map(|hint| ConflictHint::new(hint.into_iter().map(log_id).collect()));
                Err(AppendError::Conflict { log_id: log_id(at), hint })
            }
            Appended::HigherVote(vote) => Err(AppendError::HigherVote(raft_vote(vote))),
        })
    }

    /// Makes fewer requests of those that openraft offers, in two ways.
    ///
    /// It follows each commit with a request that only announces it. Under load the next entries come a moment
    /// later and announce it too, so such a request waits briefly for one that replaces it.
    ///
    /// And a commit needs no more than a majority. So one follower, whose answers have been coming too late to
    /// count, is spared: it gets whatever has gathered during a pause. That ends once an entry is waiting for it.
    fn sparing(
        &self,
        requests: impl Stream<Item = AppendEntriesRequest<Types>> + Unpin,
    ) -> impl Stream<Item = AppendEntriesRequest<Types>> {
        stream::unfold((requests.fuse(), true, None), move |(mut requests, is_first, spared)| async move {
            if spared.is_some() {
                sleep(SPARE_PAUSE).await;
            }
            let mut request = requests.next().await?;
            let committed = request.leader_commit.map_or(0, |id| id.index);
            let was_outrun = !is_first && committed > self.acknowledged.load(Ordering::Relaxed);
            while !is_first
                && request.entries.is_empty()
                && let Ok(Some(later)) = timeout(ANNOUNCEMENT_DELAY, requests.next()).await
            {
                request = later;
            }
            let is_current = request.entries.last().is_some_and(|last| last.log_id.index >= committed);
            let spared =
                (was_outrun && is_current).then(|| spared.or_else(|| self.spare.try_lock().ok())).flatten();
            Some((request, (requests, false, spared)))
        })
    }

    async fn send_vote(
        &self,
        request: VoteRequest<Types>,
        is_trial: bool,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let call = AskVote {
            to: self.to,
            is_trial,
            vote: our_vote(request.vote),
            last: request.last_log_id.map(position),
            handed_over_by: request.leadership_transfer_from.map(our_vote),
        };
        let ballot = self.call(Lane::Quick, CALL_TIMEOUT, call).await?;
        Ok(VoteResponse::new(raft_vote(ballot.vote), ballot.last.map(log_id), ballot.is_granted))
    }
}

type AppendStream<'s> = BoxStream<'s, Result<AppendResult<Types>, RPCError<Types>>>;

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = Arc<Checkpoint>;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        self.send_append(request).await
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Result<AppendStream<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let peer = &*self;
        let replies = peer.sparing(requests).map(move |request| peer.send_append(request));
        ready(Ok(without_false_conflicts(replies.buffered(APPENDS_IN_FLIGHT)).boxed())).boxed()
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.send_vote(request, false).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.send_vote(request, true).await
    }

    /// The follower fetches the files, which last for as long as this holds the checkpoint.
    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Arc<Checkpoint>>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let checkpoint = snapshot.snapshot;
        let manifest = Manifest::new(checkpoint.state.clone(), &checkpoint.rows);
        let call = Install { to: self.to, from: self.state.host.id, vote: our_vote(vote), manifest };
        tokio::select! {
            vote = self.call(Lane::Bulk, Duration::MAX, call) => Ok(SnapshotResponse::new(raft_vote(vote?))),
            closed = cancel => Err(closed.into()),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let call = HandOver {
            to: self.to,
            leader: our_vote(*request.from_leader()),
            successor: *request.to_node_id(),
            last: request.last_log_id().copied().map(position),
        };
        self.call(Lane::Quick, CALL_TIMEOUT, call).await.map(Ok)
    }
}

/// A request that follows one that was taken can conflict only by overtaking it, as when both have waited for
/// a new connection. openraft would conclude that the follower has lost entries, so it is told to try again.
pub(super) fn without_false_conflicts(
    replies: impl Stream<Item = Result<AppendResult<Types>, RPCError<Types>>>,
) -> impl Stream<Item = Result<AppendResult<Types>, RPCError<Types>>> {
    replies.enumerate().map(|(place, reply)| match reply {
        Ok(Err(AppendError::Conflict { .. })) if place > 0 => {
            Err(Unreachable::new(&Refusal::Busy("appends arrived out of order".into())).into())
        }
        reply => reply,
    })
}

fn stopped(error: impl ToString) -> Refusal {
    Refusal::Busy(error.to_string())
}

pub(crate) async fn append(host: &Host, call: Append) -> Result<Appended, Refusal> {
    let replica = host.addressee(call.to)?;
    // Entries stay in memory until they are applied and saved, so a slow follower slows its leader. It does
    // so only while it has entries that it knows to be committed, as nothing else need happen to apply those,
    // or while a rebuild keeps it from purging.
    let is_behind = || replica.metrics(|metrics| metrics.last_applied < metrics.local_committed);
    let is_held = || is_behind() || host.rebuilds.is_under_way(replica.region);
    if !call.entries.is_empty() && host.log.bytes() > 2 * host.budget.log_bytes() && is_held() {
        return Err(Refusal::Busy("the follower is behind with its log".into()));
    }
    crate::space::admit_entries(&replica, &call.entries)?;
    let request = AppendEntriesRequest {
        vote: raft_vote(call.vote),
        prev_log_id: call.previous.map(log_id),
        leader_commit: call.committed.map(log_id),
        entries: call.entries.into_iter().map(raft_entry).collect::<Result<_, _>>()?,
    };
    Ok(match replica.raft.append_entries(request).await.map_err(stopped)? {
        Ok(last) => Appended::Through(last.map(position)),
        Err(AppendError::Conflict { log_id, hint }) => {
            let hint = hint.map(|hint| hint.log_ids.into_iter().map(position).collect());
            Appended::Conflict { at: position(log_id), hint }
        }
        Err(AppendError::HigherVote(vote)) => Appended::HigherVote(our_vote(vote)),
    })
}

pub(crate) async fn ask_vote(host: &Host, call: AskVote) -> Result<Ballot, Refusal> {
    let raft = &host.addressee(call.to)?.raft;
    let request = VoteRequest {
        vote: raft_vote(call.vote),
        last_log_id: call.last.map(log_id),
        leadership_transfer_from: call.handed_over_by.map(raft_vote),
    };
    let reply = if call.is_trial { raft.pre_vote(request).await } else { raft.vote(request).await }
        .map_err(stopped)?;
    if reply.vote_granted && !call.is_trial {
        let Vote { term, candidate, .. } = call.vote;
        tracing::info!("region {} voted for replica {candidate} in term {term}", call.to.region);
    }
    Ok(Ballot {
        vote: our_vote(reply.vote),
        is_granted: reply.vote_granted,
        last: reply.last_log_id.map(position),
    })
}

pub(crate) async fn hand_over(host: &Host, call: HandOver) -> Result<(), Refusal> {
    let request = TransferLeaderRequest::new(raft_vote(call.leader), call.successor, call.last.map(log_id));
    host.addressee(call.to)?.raft.handle_transfer_leader(request).await.map_err(stopped)?.map_err(stopped)
}
