//! What nodes ask of each other, and what they put in their logs.

use std::sync::Arc;

use bytes::Bytes;
use ninecell_model::check::Hold;
use ninecell_model::wire::{AlterTable, CreateTable, DropTable, Pin, Refusal, Route, Verdict, Write};
use ninecell_model::{
    Key, NodeId, Packed, Region, RegionId, Replica, ReplicaId, Revision, Table, TableId, Time, Version, calls,
};
use ninecell_store::{Entry, FileId, Manifest, Position, Room, Vote};
use serde::{Deserialize, Serialize};

use crate::roster::Roster;

calls! {
    128: Append => Appended,
    129: AskVote => Ballot,
    130: HandOver => (),
    131: Install => Vote,
    132: ReadFile => Bytes,
    133: Introduce => (),
    134: Seed => (),
    135: Progress => Option<Position>,
    136: Deliver => (),
    137: Allocate => (RegionId, Vec<Replica>),
    138: Report => (),
    139: Poll => Option<Roster>,
    140: Nudge => (),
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

/// Asks a node to check files of which a copy turned out to be damaged.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Verify(pub(crate) Vec<FileId>);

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

/// Asks a replica how far it has applied its log. One that is not fit to lead does not say.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Progress(pub(crate) Address);

/// Gives a row region its share of what an id region changed in one version.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Deliver {
    pub(crate) route: Route,
    /// The row region needs this revision of the table, or it would lose the values of new columns.
    pub(crate) revision: Revision,
    pub(crate) source: RegionId,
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

/// Asks the meta group for the tables, unless they are still as in this generation of the roster.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Poll(pub(crate) u64);

/// Tells a node that the tables have changed.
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
    Table(TableId),
    Region(RegionId),
    /// The entry's index, and the version of an id region.
    Held(u64, Version),
}
