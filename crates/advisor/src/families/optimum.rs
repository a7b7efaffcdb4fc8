//! The cheapest layout that keeps the unused columns together, by branch and bound.
//!
//! Columns are placed from the most used to the least. A partial layout is given up once the families that
//! its queries already read, and the columns that they still need, must cost more than the best one known.

use std::cmp::Reverse;

use super::search::{Group, Search, widths_read};
use super::{Skipped, hill_climb};
use crate::Cost;

const COLUMNS_MAX: usize = 32;
/// The floor is a floating-point sum, whose rounding must not rule out the optimum.
const MARGIN: f64 = 1.0 + 1e-9;
/// The steps that a branch counts as, apart from its floor, since it allocates.
const BRANCH_STEPS: usize = 200;

struct Tree<'a, F> {
    search: &'a Search<'a>,
    cap: usize,
    floor: F,
    best: Vec<Group>,
    best_cost: Cost,
}

pub(super) fn run(search: &Search, cap: usize) -> Result<Vec<Group>, Skipped> {
    let (unused, mut pieces): (Vec<_>, Vec<_>) =
        search.singles().into_iter().partition(|single| single.readers.is_empty());
    Skipped::if_wider(pieces.len(), COLUMNS_MAX)?;
    pieces.sort_by_cached_key(|piece| {
        Reverse(piece.readers.iter().map(|query| search.weights[query]).sum::<u64>())
    });
    if !unused.is_empty() {
        pieces.push(search.join(&unused));
    }
    let narrowest = pieces.iter().map(|piece| piece.width).min().unwrap_or_default();
    let floor = search.tariff.floor(narrowest, pieces.iter().map(|piece| piece.width).sum());
    let best = hill_climb::enforce_cap(search, hill_climb::climb(search, pieces.clone())?, cap)?;
    let mut tree = Tree { search, cap, floor, best_cost: search.price(&best)?, best };
    tree.explore(&mut Vec::new(), &pieces)?;
    Ok(tree.best)
}

impl<F: Fn(u64, u64) -> f64> Tree<'_, F> {
    fn explore(&mut self, placed: &mut Vec<Group>, unplaced: &[Group]) -> Result<(), Skipped> {
        self.search.spend(BRANCH_STEPS + 2 * self.search.weights.len() * (placed.len() + unplaced.len()))?;
        if self.floor_seconds(placed, unplaced) > self.best_cost.seconds() * MARGIN {
            return Ok(());
        }
        let Some((next, rest)) = unplaced.split_first() else {
            let cost = self.search.price(placed)?;
            if cost < self.best_cost {
                (self.best, self.best_cost) = (placed.clone(), cost);
            }
            return Ok(());
        };
        if placed.len() < self.cap {
            placed.push(next.clone());
            self.explore(placed, rest)?;
            placed.pop();
        }
        for place in 0..placed.len() {
            let grown = self.search.join([&placed[place], next]);
            let before = std::mem::replace(&mut placed[place], grown);
            self.explore(placed, rest)?;
            placed[place] = before;
        }
        Ok(())
    }

    fn floor_seconds(&self, placed: &[Group], unplaced: &[Group]) -> f64 {
        let query_floor = |(query, &weight): (usize, &u64)| {
            let (families, width) =
                widths_read(placed, query).fold((0, 0), |(n, sum), width| (n + 1, sum + width));
            weight as f64 * (self.floor)(families.max(1), width + widths_read(unplaced, query).sum::<u64>())
        };
        self.search.weights.iter().enumerate().map(query_floor).sum()
    }
}
