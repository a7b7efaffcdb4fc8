//! Adapts the store and the network to openraft. Its types stop here: the log and the wire have our own.

mod log_store;
mod machine;
mod network;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use ninecell_model::codec::{self, Malformed};
use ninecell_model::{NodeId, ReplicaId};
use ninecell_store::{Entry, Position, Vote};
use openraft::impls::leader_id_std::LeaderId;
use openraft::raft::Precondition;
use openraft::type_config::alias::{EntryOf, LogIdOf, MembershipOf, StoredMembershipOf, VoteOf};
use openraft::{Config, EntryPayload, LogId, Membership, SnapshotPolicy, StoredMembership};
use tokio::time::MissedTickBehavior;

pub(crate) use self::log_store::{LogStore, durably};
pub(crate) use self::machine::Machine;
pub(crate) use self::network::{Peers, SPARE_PAUSE, append, ask_vote, hand_over};
use crate::host::Host;
use crate::protocol::{Applied, Command};
use crate::state::Members;

openraft::declare_raft_types!(
    pub(crate) Types:
        D = Proposal,
        R = Applied,
        NodeId = ReplicaId,
        Node = NodeId,
        LeaderId = LeaderId<u64, ReplicaId>,
        Responder<T> = openraft::impls::OneshotResponder<Self, T>,
);

pub(crate) type Raft = openraft::Raft<Types, Machine>;

/// How long after a majority has answered it a leader serves reads alone. Followers refuse to vote for
/// [`ELECTION_MS_MAX`] after that, and the difference is the margin for clocks that run at unequal rates.
pub(crate) const LEASE: Duration = Duration::from_millis(500);
const HEARTBEAT_MS: u64 = 250;
const ELECTION_MS_MIN: u64 = 400;
const ELECTION_MS_MAX: u64 = 750;

pub(crate) fn config() -> Arc<Config> {
    Arc::new(Config {
        cluster_name: "ninecell".into(),
        heartbeat_interval: HEARTBEAT_MS,
        heartbeat_min_interval: Some(HEARTBEAT_MS / 3),
        enable_tick: false,
        election_timeout_min: ELECTION_MS_MIN,
        election_timeout_max: ELECTION_MS_MAX,
        enable_pre_vote: Some(true),
        enable_local_lease_read: Some(true),
        backoff: Some("10ms 20ms ...250ms".into()),
        install_snapshot_timeout: 3_600_000,
        // The upkeep decides when to save and what to purge, as it sees the whole node's memory.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX,
        ..Config::default()
    })
}

/// Sends the heartbeats of all of a node's leaders at one moment, so that they share packets and wake-ups.
pub(crate) async fn keep_beating(host: Arc<Host>) {
    let mut beat = tokio::time::interval(Duration::from_millis(HEARTBEAT_MS));
    beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        beat.tick().await;
        for replica in host.replicas().into_iter().filter(|replica| replica.raft.is_leader()) {
            let _ = replica.raft.trigger().heartbeat().await;
        }
    }
}

/// An entry's payload is empty for a new leader's blank entry, and otherwise begins with one of these.
const COMMAND_TAG: u8 = 0;
const MEMBERS_TAG: u8 = 1;

/// An encoded [`Command`]. It goes to the log and to the followers as it is, and is decoded to be applied.
#[derive(Clone)]
pub(crate) struct Proposal(Bytes);

impl Proposal {
    pub(crate) fn new(command: &Command) -> Self {
        Self(tagged(COMMAND_TAG, command))
    }

    fn command(&self) -> Result<Command, Malformed> {
        codec::decode(&self.0[1..])
    }
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a command of {} bytes", self.0.len())
    }
}

/// Users' rows stay out of the node's own log messages.
impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

fn tagged(tag: u8, value: &impl serde::Serialize) -> Bytes {
    let mut bytes = vec![tag];
    codec::encode_into(&mut bytes, value);
    // The log counts an entry's length against the memory budget, so it must hold no more than that.
    bytes.into_boxed_slice().into()
}

pub(crate) fn position(id: LogIdOf<Types>) -> Position {
    Position { term: id.leader_id.term, index: id.index }
}

fn log_id(position: Position) -> LogIdOf<Types> {
    LogId::new_term_index(position.term, position.index)
}

/// Lets a change of membership through only while the leader of `term` still leads.
pub(crate) fn in_term(term: u64) -> Precondition<Types> {
    Precondition::CommittedLeaderId { committed_leader_id: log_id(Position { term, index: 0 }).leader_id }
}

pub(crate) fn our_vote(vote: VoteOf<Types>) -> Vote {
    Vote { term: vote.leader_id.term, candidate: vote.leader_id.voted_for, is_won: vote.committed }
}

pub(crate) fn raft_vote(vote: Vote) -> VoteOf<Types> {
    openraft::Vote { committed: vote.is_won, ..openraft::Vote::new(vote.term, vote.candidate) }
}

fn members(membership: &MembershipOf<Types>) -> Members {
    let nodes = membership.nodes().map(|(&id, &node)| (id, node)).collect();
    Members { voters: membership.get_joint_config().clone(), nodes }
}

fn membership(members: Members) -> MembershipOf<Types> {
    Membership::new(members.voters, members.nodes).expect("every voter was saved with its node")
}

fn stored_membership(members: Option<(Position, Members)>) -> StoredMembershipOf<Types> {
    members.map_or_else(StoredMembership::default, |(at, members)| {
        StoredMembership::new(Some(log_id(at)), membership(members))
    })
}

fn our_entry(entry: EntryOf<Types>) -> Entry {
    let payload = match entry.payload {
        EntryPayload::Blank => Bytes::new(),
        EntryPayload::Normal(proposal) => proposal.0,
        EntryPayload::Membership(membership) => tagged(MEMBERS_TAG, &members(&membership)),
    };
    Entry { position: position(entry.log_id), payload }
}

fn raft_entry(entry: Entry) -> Result<EntryOf<Types>, Malformed> {
    let payload = match entry.payload.first() {
        None => EntryPayload::Blank,
        Some(&MEMBERS_TAG) => EntryPayload::Membership(membership(codec::decode(&entry.payload[1..])?)),
        Some(_) => EntryPayload::Normal(Proposal(entry.payload)),
    };
    Ok(openraft::Entry { log_id: log_id(entry.position), payload })
}
