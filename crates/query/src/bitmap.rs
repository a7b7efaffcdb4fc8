//! The bitmap that marks a run's dead rows.

use std::ops::Range;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

const PAGE_WORDS: usize = 256;
const PAGE_BITS: usize = 64 * PAGE_WORDS;

/// A set of row numbers. A clone shares its pages, so a write copies only the page that it changes, and
/// readers keep the state that they began with.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Bitmap {
    pages: Vec<Option<Arc<[u64]>>>,
}

impl Bitmap {
    /// Whether `row` is in the set.
    #[inline]
    pub fn contains(&self, row: usize) -> bool {
        self.word(row / 64) >> (row % 64) & 1 == 1
    }

    /// Whether every page is whole. One that was decoded may not be.
    pub fn is_sound(&self) -> bool {
        self.pages.iter().flatten().all(|words| words.len() == PAGE_WORDS)
    }

    /// Adds `row`.
    pub fn insert(&mut self, row: usize) {
        let page = row / PAGE_BITS;
        self.pages.resize(self.pages.len().max(page + 1), None);
        let words = self.pages[page].get_or_insert_with(|| Arc::new([0; PAGE_WORDS]));
        Arc::make_mut(words)[row % PAGE_BITS / 64] |= 1 << (row % 64);
    }

    /// Takes `row` out.
    pub fn remove(&mut self, row: usize) {
        if let Some(Some(words)) = self.pages.get_mut(row / PAGE_BITS) {
            Arc::make_mut(words)[row % PAGE_BITS / 64] &= !(1 << (row % 64));
        }
    }

    /// How many of `rows` are in the set.
    pub fn count(&self, rows: &Range<usize>) -> usize {
        let end = rows.end.min(self.pages.len() * PAGE_BITS);
        if rows.start >= end {
            return 0;
        }
        let (first, last) = (rows.start / 64, (end - 1) / 64);
        let whole: u32 = (first..=last).map(|word| self.word(word).count_ones()).sum();
        let before = self.word(first) & !(u64::MAX << (rows.start % 64));
        let after = self.word(last) & !(u64::MAX >> (63 - (end - 1) % 64));
        (whole - before.count_ones() - after.count_ones()) as usize
    }

    /// The rows that were added since this was `earlier`, in order.
    pub fn since<'a>(&'a self, earlier: &'a Bitmap) -> impl Iterator<Item = usize> + 'a {
        (0..self.pages.len() * PAGE_WORDS).flat_map(|word| {
            let added = self.word(word) & !earlier.word(word);
            (0..64 - added.leading_zeros() as usize)
                .filter(move |bit| added >> bit & 1 == 1)
                .map(move |bit| word * 64 + bit)
        })
    }

    #[inline]
    fn word(&self, word: usize) -> u64 {
        match self.pages.get(word / PAGE_WORDS) {
            Some(Some(words)) => words[word % PAGE_WORDS],
            _ => 0,
        }
    }
}
