//! Where new regions begin.

use std::collections::BTreeMap;

use ninecell_model::admin::{REPLICAS, Standing};
use ninecell_model::{
    Epoch, Key, NodeId, Region, RegionId, RegionKind, Replica, ReplicaId, Schema, Span, TableId, TableMap,
};

use super::Site;

/// A snapshot asks every id region, so a large cluster gets more only as size and load call for them.
const ID_REGIONS_MAX: usize = 8;

/// A region on the nodes from `first` on, without its own id or its table's yet.
fn region(kind: RegionKind, span: Span, nodes: &[NodeId], first: usize) -> Region {
    let chosen = nodes.iter().cycle().skip(first % nodes.len()).take(REPLICAS.min(nodes.len()));
    let replicas = chosen.zip(1..).map(|(&node, id)| Replica { id: ReplicaId(id), node }).collect();
    let (id, table) = (RegionId::default(), TableId::default());
    Region { id, table, kind, span, epoch: Epoch(1), replicas, moving: None, is_kept: false }
}

pub(crate) fn meta_region(founders: &[NodeId]) -> Region {
    Region { id: RegionId::META, ..region(RegionKind::Rows, Span::default(), founders, 0) }
}

/// The regions of a new table: those that queries read, cut at each key of `spread`, and an equal share of the
/// ids for each node to lead. Ids that are not hashed cannot be shared out in advance.
pub(crate) fn first_regions(
    schema: &Schema,
    spread: &[Key],
    sites: &[Site],
    tables_so_far: usize,
) -> Vec<Region> {
    let nodes = hosts(sites);
    let cut = |kind, keys: &[Key], first: usize| {
        let (mut spans, mut rest) = (Vec::new(), Span::default());
        for key in keys {
            if let Some((span, later)) = rest.split(key) {
                spans.push(span);
                rest = later;
            }
        }
        let spans = spans.into_iter().chain([rest]).zip(first..);
        spans.map(|(span, first)| region(kind, span, &nodes, first)).collect::<Vec<_>>()
    };
    let mut regions = cut(schema.queried_kind(), spread, tables_so_far + 1);
    if schema.queried_kind() == RegionKind::Rows {
        let shares = nodes.len().min(ID_REGIONS_MAX);
        let boundary = |share: usize| Key::first_of((((share as u128) << 64) / shares as u128) as u64);
        let ids = cut(RegionKind::Ids, &Vec::from_iter((1..shares).map(boundary)), tables_so_far * shares);
        regions.extend(ids.into_iter().map(|region| Region { is_kept: true, ..region }));
    }
    regions
}

/// The nodes for new regions, with the zones in turn. Those that are down count only if too few are up.
fn hosts(sites: &[Site]) -> Vec<NodeId> {
    let mut serving: Vec<_> = sites.iter().filter(|site| site.member.standing == Standing::Serving).collect();
    let open = serving.iter().filter(|site| site.is_open()).count();
    if open >= REPLICAS {
        serving.retain(|site| site.is_open());
    } else if serving.len() > REPLICAS {
        serving.sort_by_key(|site| !site.is_open());
        serving.truncate(REPLICAS);
    }
    let mut seen = BTreeMap::new();
    let mut turn = |site: &'_ Site| {
        *seen
            .entry(site.member.profile.zone.clone().ok_or(site.id))
            .and_modify(|turn| *turn += 1)
            .or_insert(0)
    };
    let mut ordered: Vec<_> = serving.into_iter().map(|site| (turn(site), site.zone(), site.id)).collect();
    ordered.sort_unstable();
    ordered.into_iter().map(|(.., node)| node).collect()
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
