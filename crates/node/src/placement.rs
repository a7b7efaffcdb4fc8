//! Decides where replicas go and which of them should lead. These are pure functions.

use ninecell_model::{
    Epoch, Key, NodeId, Region, RegionId, RegionKind, Replica, ReplicaId, Schema, Span, TableId, TableMap,
};

const REPLICAS: usize = 3;

/// A region on the nodes from `first` on, without its own id or its table's yet.
fn region(kind: RegionKind, span: Span, nodes: &[NodeId], first: usize) -> Region {
    let chosen = nodes.iter().cycle().skip(first % nodes.len()).take(REPLICAS.min(nodes.len()));
    let replicas = chosen.zip(1..).map(|(&node, id)| Replica { id: ReplicaId(id), node }).collect();
    Region { id: RegionId::default(), table: TableId::default(), kind, span, epoch: Epoch(1), replicas }
}

pub(crate) fn meta_region(founders: &[NodeId]) -> Region {
    Region { id: RegionId::META, ..region(RegionKind::Rows, Span::default(), founders, 0) }
}

/// The regions of a new table: one of rows, and an equal share of the ids for each node to lead.
/// Ids that are not hashed cannot be shared out in advance, so they begin in one region.
pub(crate) fn first_regions(schema: &Schema, nodes: &[NodeId], tables_so_far: usize) -> Vec<Region> {
    let queried = region(schema.queried_kind(), Span::default(), nodes, tables_so_far + 1);
    if queried.kind == RegionKind::Ids {
        return vec![queried];
    }
    let boundary =
        |share: usize| u64::try_from(((share as u128) << 64) / nodes.len() as u128).ok().map(Key::first_of);
    let ids = (0..nodes.len()).map(|share| {
        let span = Span { start: boundary(share).unwrap_or_default(), end: boundary(share + 1) };
        region(RegionKind::Ids, span, nodes, share)
    });
    [queried].into_iter().chain(ids).collect()
}

/// The replicas of the right half of `parent`: on the same nodes, led by the one that leads the fewest
/// regions of that kind.
pub(crate) fn right_replicas(map: &TableMap, parent: &Region) -> Vec<Replica> {
    let regions = map.directory(parent.kind).entries();
    let led = |node| regions.iter().filter(|(_, region)| region.replicas[0].node == node).count();
    let mut replicas = parent.replicas.clone();
    replicas.sort_by_key(|replica| led(replica.node));
    replicas
}
