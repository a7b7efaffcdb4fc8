//! Sets of queries, as bits.

use std::iter::successors;

/// Some of a search's queries, by number.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct QuerySet(Vec<u64>);

impl QuerySet {
    /// An empty set with room for `queries`. Sets that are combined must have the same room.
    pub(super) fn new(queries: usize) -> Self {
        Self(vec![0; queries.div_ceil(64)])
    }

    pub(super) fn insert(&mut self, query: usize) {
        self.0[query / 64] |= 1 << (query % 64);
    }

    pub(super) fn contains(&self, query: usize) -> bool {
        self.0[query / 64] >> (query % 64) & 1 == 1
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    pub(super) fn union(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word |= other);
        self
    }

    pub(super) fn intersection(mut self, other: &Self) -> Self {
        self.0.iter_mut().zip(&other.0).for_each(|(word, other)| *word &= other);
        self
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = usize> {
        self.0.iter().enumerate().flat_map(|(place, &word)| {
            let rests = successors(Some(word), |rest| Some(rest & rest.wrapping_sub(1)));
            rests.take_while(|&rest| rest != 0).map(move |rest| 64 * place + rest.trailing_zeros() as usize)
        })
    }
}
