//! Regions, and the map from keys to them.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Epoch, Key, KeyRef, NodeId, RegionId, ReplicaId, Span, Table, TableId};

/// Which copy of a table's rows a region holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum RegionKind {
    /// The derived copy, ordered by row key, which queries read.
    Rows,
    /// The true copy, ordered by a hash of the id, which decides every write. In a table whose row key is
    /// its id alone, it is ordered by the id, and is the only copy.
    Ids,
}

impl fmt::Display for RegionKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Rows => "rows",
            Self::Ids => "ids",
        })
    }
}

/// A region's copy on one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Replica {
    /// Its id in the Raft group.
    pub id: ReplicaId,
    /// Where it lives.
    pub node: NodeId,
}

/// A contiguous span of one table's keys, replicated by one Raft group.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Region {
    /// Its id.
    pub id: RegionId,
    /// Its table.
    pub table: TableId,
    /// Which copy of the rows it holds.
    pub kind: RegionKind,
    /// Its keys.
    pub span: Span,
    /// Of two descriptions that hold a key, the one with the higher epoch is the later.
    pub epoch: Epoch,
    /// Its replicas. The first leads whenever it can.
    pub replicas: Vec<Replica>,
    /// The change to its replicas that is under way. Both nodes are among them until it ends.
    pub moving: Option<Move>,
    /// Whether its start was asked for, so that only a merge by hand takes that boundary away.
    pub is_kept: bool,
}

/// A change to a region's replicas.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Move {
    /// The node that gives up its replica.
    pub from: Option<NodeId>,
    /// The node that gets one.
    pub to: Option<NodeId>,
}

impl Region {
    /// The nodes that hold a replica, the preferred leader first.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + Clone + '_ {
        self.replicas.iter().map(|replica| replica.node)
    }

    /// The replicas that it has once its move has ended.
    pub fn lasting(&self) -> impl Iterator<Item = Replica> + Clone + '_ {
        let leaving = self.moving.and_then(|moving| moving.from);
        self.replicas.iter().copied().filter(move |replica| Some(replica.node) != leaving)
    }

    /// Whether `other` is on the same nodes.
    pub fn is_beside(&self, other: &Self) -> bool {
        self.replicas.len() == other.replicas.len()
            && other.nodes().all(|node| self.replica_on(node).is_some())
    }

    /// The replica on `node`, if there is one.
    pub fn replica_on(&self, node: NodeId) -> Option<ReplicaId> {
        self.replicas.iter().find(|replica| replica.node == node).map(|replica| replica.id)
    }
}

/// The latest region known for each key of one kind. It is a cache: a region's own log is the truth.
///
/// The entries tile the key space, or there are none. After news of only one half of a split, the other half stays
/// with the old description, whose leader will refuse it and say what it knows.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    entries: Vec<(Span, Arc<Region>)>,
}

impl Directory {
    /// A directory of regions that tile the key space, in key order.
    pub fn new(regions: impl IntoIterator<Item = Region>) -> Self {
        Self { entries: regions.into_iter().map(|region| (region.span.clone(), Arc::new(region))).collect() }
    }

    /// Every entry, in key order.
    pub fn entries(&self) -> &[(Span, Arc<Region>)] {
        &self.entries
    }

    /// The entry that holds `key`.
    pub fn locate(&self, key: KeyRef<'_>) -> &(Span, Arc<Region>) {
        &self.entries[self.place(key)]
    }

    /// The entries that hold any of `span`, in key order.
    pub fn overlapping(&self, span: &Span) -> &[(Span, Arc<Region>)] {
        let from = &self.entries[self.place(span.start.as_ref())..];
        &from[..from.partition_point(|(own, _)| span.ends_after(own.start.as_ref()))]
    }

    /// `span`, cut where it passes from one region to the next.
    pub fn cut<'a>(&'a self, span: &'a Span) -> impl Iterator<Item = (Span, &'a Arc<Region>)> {
        self.overlapping(span).iter().filter_map(|(own, region)| Some((own.intersection(span)?, region)))
    }

    /// Takes in `region` wherever it is later than what is known. Returns whether it was anywhere.
    pub fn learn(&mut self, region: &Region) -> bool {
        if self.overlapping(&region.span).iter().all(|(_, known)| known.epoch >= region.epoch) {
            return false;
        }
        let news = Arc::new(region.clone());
        let mut entries = Vec::with_capacity(self.entries.len() + 2);
        for (span, known) in self.entries.drain(..) {
            match span.intersection(&region.span).filter(|_| known.epoch < region.epoch) {
                Some(shared) => {
                    entries.extend(span.without(&shared).map(|rest| (rest, known.clone())));
                    entries.push((shared, news.clone()));
                }
                None => entries.push((span, known)),
            }
        }
        entries.sort_by(|(a, _), (b, _)| Key::cmp(&a.start, &b.start));
        // A region that replaces several entries, as after a merge, must not be listed once for each.
        entries.dedup_by(|(later, region), (earlier, same)| {
            let joins = Arc::ptr_eq(region, same);
            if joins {
                earlier.end = later.end.take();
            }
            joins
        });
        self.entries = entries;
        true
    }

    fn place(&self, key: KeyRef<'_>) -> usize {
        self.entries.partition_point(|(span, _)| span.start.as_ref() <= key).saturating_sub(1)
    }
}

/// A table and where its rows are.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TableMap {
    /// The table.
    pub table: Arc<Table>,
    /// Its row regions. There are none if its id is its whole row key.
    pub rows: Directory,
    /// Its id regions.
    pub ids: Directory,
}

impl TableMap {
    /// The regions of one kind.
    pub fn directory(&self, kind: RegionKind) -> &Directory {
        match kind {
            RegionKind::Rows => &self.rows,
            RegionKind::Ids => &self.ids,
        }
    }

    /// The regions that queries read.
    pub fn queried(&self) -> &Directory {
        self.directory(self.table.schema.queried_kind())
    }

    /// The row regions and then the id regions, each in key order.
    pub fn regions(&self) -> impl Iterator<Item = &Arc<Region>> {
        self.rows.entries.iter().chain(&self.ids.entries).map(|(_, region)| region)
    }

    /// [Learns](Directory::learn) of a region of this table.
    pub fn learn(&mut self, region: &Region) -> bool {
        let directory = match region.kind {
            RegionKind::Rows => &mut self.rows,
            RegionKind::Ids => &mut self.ids,
        };
        region.table == self.table.id && directory.learn(region)
    }
}
