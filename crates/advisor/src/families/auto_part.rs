//! AutoPart (Papadomanolakis and Ailamaki, 2004), without copies of columns.
//!
//! The *atoms* are the primary partitions that some query uses. Each round extends the groups that the last
//! one made, by an atom or by each other. With no copies, such a union fits the layout only while both its
//! halves are still groups, so every candidate is a merge of two.

use std::collections::BTreeSet;

use super::priced::{Merge, Priced};
use super::search::{Group, Search};
use super::{Skipped, hill_climb};
use crate::Cost;

pub(super) fn run(search: &Search) -> Result<Vec<Group>, Skipped> {
    let (unused, mut groups): (Vec<_>, Vec<_>) =
        search.primary_partitions().into_iter().partition(|group| group.readers.is_empty());
    let atoms: BTreeSet<_> = groups.iter().cloned().collect();
    let mut previous = atoms.clone();
    while !previous.is_empty() {
        let mut made = BTreeSet::new();
        while let Some(merge) = best_extension(search, &groups, &atoms, &previous)? {
            merge.apply(search, &mut groups);
            made.insert(groups[merge.first].clone());
        }
        previous = made;
    }
    Ok([hill_climb::climb(search, groups)?, unused].concat())
}

fn best_extension(
    search: &Search,
    groups: &[Group],
    atoms: &BTreeSet<Group>,
    previous: &BTreeSet<Group>,
) -> Result<Option<Merge>, Skipped> {
    let is_recent: Vec<_> = groups.iter().map(|group| previous.contains(group)).collect();
    let is_atom: Vec<_> = groups.iter().map(|group| atoms.contains(group)).collect();
    let extends = |a: usize, b: usize| is_recent[a] && (is_recent[b] || is_atom[b]);
    let mut paying: Vec<_> = Priced::new(search, groups)?
        .merges()?
        .filter(|&Merge { change, first, second }| {
            change < Cost::ZERO && (extends(first, second) || extends(second, first))
        })
        .collect();
    paying.sort_unstable();
    Ok(paying.chunk_by(|a, b| a.change == b.change).find_map(|equals| {
        let unions =
            equals.iter().map(|&merge| (search.join([&groups[merge.first], &groups[merge.second]]), merge));
        unions.filter(|(union, _)| search.is_used_whole(union)).min().map(|(_, merge)| merge)
    }))
}
