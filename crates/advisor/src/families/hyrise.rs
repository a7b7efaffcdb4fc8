//! HYRISE (Grund and others, 2010): cluster the primary partitions, lay out each cluster exactly, and then
//! merge pairs of groups across clusters.
//!
//! The original clusters with METIS. Joining the heaviest edges first needs no library and repeats exactly.

use std::cmp::Reverse;

use super::priced::{Merge, pairs};
use super::search::{Group, Search};
use super::{Mode, Skipped};
use crate::Cost;

/// A cluster holds at most this fraction of the primary partitions.
const CLUSTERS: usize = 3;
/// Laying out a cluster is exponential, so a wide table gets more clusters in place of larger ones.
const CLUSTER_SIZE_MAX: usize = 7;

pub(super) fn run(search: &Search, mode: Mode) -> Result<Vec<Group>, Skipped> {
    let mut clusters = cluster(search, search.primary_partitions())?;
    // The published program splits each union up again before it stores it, so its search changes nothing.
    if mode == Mode::Corrected {
        clusters = clusters.iter().map(|members| lay_out(search, members)).collect::<Result<_, _>>()?;
    }
    merge_across(search, clusters)
}

fn cluster(search: &Search, partitions: Vec<Group>) -> Result<Vec<Vec<Group>>, Skipped> {
    let size_max = partitions.len().div_ceil(CLUSTERS).min(CLUSTER_SIZE_MAX);
    let mut edges = pairs(partitions.len())
        .map(|(a, b)| Ok((Reverse(search.affinity(&partitions[a], &partitions[b])?), a, b)))
        .collect::<Result<Vec<_>, _>>()?;
    edges.retain(|&(Reverse(weight), ..)| weight > 0);
    edges.sort_unstable();

    // A cluster goes by its lowest member, which leaves the clusters in canonical order.
    let mut homes: Vec<_> = (0..partitions.len()).collect();
    let mut sizes = vec![1; partitions.len()];
    for (_, a, b) in edges {
        let (kept, ended) = (homes[a].min(homes[b]), homes[a].max(homes[b]));
        if kept != ended && sizes[kept] + sizes[ended] <= size_max {
            sizes[kept] += sizes[ended];
            homes.iter_mut().filter(|home| **home == ended).for_each(|home| *home = kept);
        }
    }
    let mut clusters = vec![Vec::new(); partitions.len()];
    partitions.into_iter().zip(homes).for_each(|(partition, home)| clusters[home].push(partition));
    clusters.retain(|members| !members.is_empty());
    Ok(clusters)
}

/// The cheapest cover of `members` by themselves and by those of their unions that pay. Subsets are bits.
fn lay_out(search: &Search, members: &[Group]) -> Result<Vec<Group>, Skipped> {
    let everyone = (1_u32 << members.len()) - 1;
    let mut candidates = Vec::new();
    for subset in 1..=everyone {
        let chosen = members.iter().enumerate().filter(|(place, _)| subset >> place & 1 == 1);
        let apart: Vec<_> = chosen.map(|(_, member)| member.clone()).collect();
        let union = [search.join(&apart)];
        if apart.len() == 1 || search.price(&union)? < search.price(&apart)? {
            candidates.extend(union.map(|union| (subset, union)));
        }
    }
    let mut covers = Vec::new();
    let mut partial = vec![(everyone, Vec::new())];
    while let Some((left, groups)) = partial.pop() {
        if left == 0 {
            covers.push((search.price(&groups)?, Reverse(groups.len()), groups));
            continue;
        }
        // Placing the lowest member next makes each cover once, and in canonical order.
        for (subset, union) in &candidates {
            if subset & !left == 0 && subset.trailing_zeros() == left.trailing_zeros() {
                partial.push((left & !subset, groups.iter().chain([union]).cloned().collect()));
            }
        }
    }
    Ok(covers.into_iter().min().expect("the members cover themselves").2)
}

/// Merges the pairs from different clusters that save the most. A group merges at most once.
fn merge_across(search: &Search, clusters: Vec<Vec<Group>>) -> Result<Vec<Group>, Skipped> {
    let homes: Vec<_> =
        clusters.iter().enumerate().flat_map(|(home, groups)| vec![home; groups.len()]).collect();
    let groups = clusters.concat();
    let mut paying = Vec::new();
    for (first, second) in pairs(groups.len()).filter(|&(first, second)| homes[first] != homes[second]) {
        let apart = [groups[first].clone(), groups[second].clone()];
        let change = search.price(&[search.join(&apart)])? - search.price(&apart)?;
        if change < Cost::ZERO {
            paying.push(Merge { change, first, second });
        }
    }
    paying.sort_by_key(|merge| (merge.change, homes[merge.first], homes[merge.second]));

    let mut unmerged: Vec<_> = groups.into_iter().map(Some).collect();
    let mut merged = Vec::new();
    for Merge { first, second, .. } in paying {
        if let (Some(a), Some(b)) = (&unmerged[first], &unmerged[second]) {
            merged.push(search.join([a, b]));
            (unmerged[first], unmerged[second]) = (None, None);
        }
    }
    Ok(unmerged.into_iter().flatten().chain(merged).collect())
}
