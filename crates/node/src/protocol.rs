//! What nodes ask of each other, and what they put in their logs.

use std::sync::Arc;

use bytes::Bytes;
use ninecell_client::routing::Admit;
use ninecell_model::admin::{Deed, Order, Profile};
use ninecell_model::check::Hold;
use ninecell_model::wire::{AlterTable, CreateTable, DropTable, Pin, Refusal, Route, Verdict, Write};
use ninecell_model::{
    Epoch, GrantId, Key, NodeId, Packed, Region, RegionId, Replica, ReplicaId, Revision, Table, Time,
    Version, Versions, calls,
};
use ninecell_store::{Entry, FileId, Manifest, Position, Room, Vote};
use serde::{Deserialize, Serialize};

use crate::merge::Merging;
use crate::roster::Roster;

calls! {
    128: Append => Appended,
    129: AskVote => Ballot,
    130: HandOver => (),
    131: Install => Vote,
    132: ReadFile => Bytes,
    133: Introduce => (),
    134: Seed => (),
    135: Progress => Reached,
    136: Deliver => (),
    137: Allocate => (RegionId, Vec<Replica>),
    138: Report => (),
    139: Poll => Option<Roster>,
    140: Nudge => (),
    141: Pulse => Vec<Address>,
    142: Divide => (),
    143: Relay => (),
    144: Secure => (),
    150: CompareRoom => Room,
    151: Lend => (),
    152: Restore => (),
    153: Verify => (),
}

/// One replica of one region.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Address {
    pub(crate) region: RegionId,
    pub(crate) replica: ReplicaId,
}

/// Raft's AppendEntries, which is also its heartbeat.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Append {
    pub(crate) to: Address,
    pub(crate) vote: Vote,
    pub(crate) previous: Option<Position>,
    pub(crate) committed: Option<Position>,
    pub(crate) entries: Vec<Entry>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Appended {
    Through(Option<Position>),
    Conflict { at: Position, hint: Option<Vec<Position>> },
    HigherVote(Vote),
}

/// Raft's RequestVote, or its trial run.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct AskVote {
    pub(crate) to: Address,
    pub(crate) is_trial: bool,
    pub(crate) vote: Vote,
    pub(crate) last: Option<Position>,
    pub(crate) handed_over_by: Option<Vote>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Ballot {
    pub(crate) vote: Vote,
    pub(crate) is_granted: bool,
    pub(crate) last: Option<Position>,
}

/// Tells a replica that the leader steps down in favour of `successor`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct HandOver {
    pub(crate) to: Address,
    pub(crate) leader: Vote,
    pub(crate) successor: ReplicaId,
    pub(crate) last: Option<Position>,
}

/// Asks a replica to fetch the files of `manifest` from node `from`, and to become what it describes.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Install {
    pub(crate) to: Address,
    pub(crate) from: NodeId,
    pub(crate) vote: Vote,
    pub(crate) manifest: Manifest,
}

/// Asks for the next piece of a segment file. An empty reply marks its end.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct ReadFile {
    pub(crate) file: FileId,
    pub(crate) offset: u64,
}

/// Asks a node to check a file of which a copy turned out to be damaged.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Verify(pub(crate) FileId);

/// Asks a replica to [`Restore`] the damaged one on node `to`, with a checkpoint that reaches `through`.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Lend {
    pub(crate) region: RegionId,
    pub(crate) to: NodeId,
    pub(crate) through: Option<Position>,
}

/// Asks a damaged replica to fetch the files of `manifest` from node `from`, and to start again from it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Restore {
    pub(crate) from: NodeId,
    pub(crate) manifest: Manifest,
}

/// Tells a node how much room the caller has, and asks the same of it.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct CompareRoom(pub(crate) NodeId, pub(crate) Room);

/// Tells a node that it should have a replica of this region.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Introduce(pub(crate) Region);

/// Tells a node to start its replica of one of a new table's regions.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Seed {
    pub(crate) region: Region,
    pub(crate) table: Arc<Table>,
}

/// Asks a replica how far it has come.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Progress(pub(crate) Address);

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Reached {
    pub(crate) applied: Option<Position>,
    /// Whether it could lead.
    pub(crate) is_fit: bool,
    /// Whether it is fetching a snapshot.
    pub(crate) is_receiving: bool,
}

/// Tells the meta group how a node is. The reply has those of its `strays` and `lost` that are to be removed.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Pulse {
    pub(crate) node: NodeId,
    pub(crate) profile: Profile,
    /// Whether it should be given nothing more, as it is full or about to stop.
    pub(crate) is_closed: bool,
    pub(crate) led: Vec<Vitals>,
    /// The replicas that are out of touch or frozen, as they know their regions.
    pub(crate) strays: Vec<Region>,
    /// Those that cannot start, as their manifests are lost.
    pub(crate) lost: Vec<RegionId>,
}

/// How a region is, by its leader.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Vitals {
    pub(crate) region: Region,
    pub(crate) bytes: u64,
    /// Requests a second, since the last pulse.
    pub(crate) load: f64,
    /// Whether some key has a good share of them on either side.
    pub(crate) has_divisible_load: bool,
    pub(crate) is_merging: bool,
}

/// Asks a region's leader to split it in the middle.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Divide(pub(crate) Route, pub(crate) Middle);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Middle {
    OfRows,
    OfRequests,
}

/// Asks the leader of the right side of a merge to log a step.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Relay(pub(crate) Route, pub(crate) MergeStep);

/// Asks a replica to reach this epoch and this stage of a merge, and to save itself there.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Secure {
    pub(crate) to: Address,
    pub(crate) epoch: Epoch,
    pub(crate) stage: Option<Merging>,
}

/// Gives a row region its share of what an id region changed in one version.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Deliver {
    pub(crate) route: Route,
    /// The row region needs this revision of the table, or it would lose the values of new columns.
    pub(crate) revision: Revision,
    /// The first key of the id region.
    pub(crate) source: Key,
    pub(crate) version: Version,
    /// Keys, in order.
    pub(crate) removed: Option<Packed>,
    /// Rows, in key order.
    pub(crate) added: Option<Packed>,
}

/// Asks the meta group for the id and the replicas of the right half of this region.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Allocate(pub(crate) Region);

/// Tells the meta group what some regions now are.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Report(pub(crate) Vec<Region>);

/// Asks the meta group for the tables and the registry, unless they are still as in this generation of the roster.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Poll(pub(crate) u64);

/// Tells a node that the roster has changed.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Nudge;

/// An entry of a region's log.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Command {
    Writes(Writes),
    Deliveries(Vec<Deliver>),
    Split(SplitAt),
    Meta(MetaCommand),
    /// Takes on a later revision of the table.
    Revise(Arc<Table>),
    Pin(Pin),
    Hold(Hold),
    Move(Route, MoveStep),
    Merge(Route, MergeStep),
}

impl Command {
    /// How many requests for changes to rows it gathers.
    pub(crate) fn requests(&self) -> usize {
        match self {
            Self::Writes(entry) => entry.writes.len(),
            Self::Deliveries(deliveries) => deliveries.len(),
            _ => 0,
        }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum MoveStep {
    /// The nodes that the region is to be on.
    Begin(Vec<NodeId>),
    /// The new replica is to go again, and the old one to stay.
    Reverse,
    End,
}

/// The versions are those at which the table's id regions were halted.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) enum MergeStep {
    Intend { right: Region, halted: Versions },
    Freeze { left: Route, halted: Versions },
    Commit,
    Abort,
    Thaw,
    End,
}

/// The writes that reached an id region's leader while its previous entry was under way.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Writes {
    /// Advances the region's clock.
    pub(crate) elapsed_ms: u32,
    /// The leader's time of day, by which rows expire.
    pub(crate) now: Time,
    /// The changes up to this version are in their row regions.
    pub(crate) delivered: Version,
    pub(crate) writes: Vec<Write>,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct SplitAt {
    pub(crate) route: Route,
    pub(crate) at: Key,
    pub(crate) right_id: RegionId,
    pub(crate) right_replicas: Vec<Replica>,
    pub(crate) is_kept: bool,
    /// As in [`Writes`].
    pub(crate) delivered: Version,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum MetaCommand {
    /// The leader chose the regions, so that the choice may differ between releases. Apply numbers them.
    CreateTable(CreateTable, Vec<Region>),
    AllocateRegion,
    Learn(Vec<Region>),
    AlterTable(AlterTable),
    DropTable(DropTable),
    /// With the leader's time of day.
    Admit(Admit, Time),
    Order(Order),
    /// A client's latest certificate expires then.
    Extend(GrantId, Time),
    /// A node has reported this, and so is not dead.
    Update(NodeId, Profile),
    /// A node is dead. Later leaders then need not wait to find that out.
    Mourn(NodeId),
    /// Removes a node that is leaving and has no replicas.
    Forget(NodeId),
    Record(Vec<Deed>),
}

/// What applying a command tells its proposer. A refusal is one that every replica reaches alike.
pub(crate) type Applied = Result<Effect, Refusal>;

#[derive(Debug)]
pub(crate) enum Effect {
    Done,
    /// The result of each write, none of which may be told until all changes so far are delivered.
    Written(Vec<Result<Vec<Verdict>, Refusal>>),
    Delivered(Vec<Result<(), Refusal>>),
    Split(Box<[Region; 2]>),
    /// The number of the table, the node or the grant that a request made or changed.
    Named(u64),
    Region(RegionId),
    /// The entry's index, and the version of an id region.
    Held(u64, Version),
}
