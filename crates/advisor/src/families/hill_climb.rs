//! HillClimb (Hankins and Patel, 2003): from single columns, make the best merge until none pays.

use super::Skipped;
use super::priced::Priced;
use super::search::{Group, Search};
use crate::Cost;

pub(super) fn run(search: &Search) -> Result<Vec<Group>, Skipped> {
    climb(search, search.singles())
}

pub(super) fn climb(search: &Search, groups: Vec<Group>) -> Result<Vec<Group>, Skipped> {
    merge_down(search, groups, 1, |change| change < Cost::ZERO)
}

/// Makes the least harmful merges until at most `cap` groups remain. They come back in canonical order.
pub(super) fn enforce_cap(search: &Search, groups: Vec<Group>, cap: usize) -> Result<Vec<Group>, Skipped> {
    merge_down(search, groups, cap, |_| true)
}

fn merge_down(
    search: &Search,
    mut groups: Vec<Group>,
    count: usize,
    accepts: impl Fn(Cost) -> bool,
) -> Result<Vec<Group>, Skipped> {
    groups.sort();
    while groups.len() > count
        && let Some(merge) = Priced::new(search, &groups)?.merges()?.min()
        && accepts(merge.change)
    {
        merge.apply(search, &mut groups);
    }
    Ok(groups)
}
