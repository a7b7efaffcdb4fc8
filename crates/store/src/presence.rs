//! A Bloom filter of heads, by which most lookups skip a segment without reading its keys.
//!
//! All of a head's bits lie in one word, so a test is one memory access. About one absent head in 200
//! passes. The choice of bits is part of the segment format.

use std::ops::Range;

const HEADS_PER_WORD: usize = 4;

pub(crate) fn build(heads: &[u64]) -> Vec<u64> {
    let mut words = vec![0; heads.len().div_ceil(HEADS_PER_WORD)];
    for &head in heads {
        let (word, bits) = probe(head, words.len());
        words[word] |= bits;
    }
    words
}

/// Moves those of the `tested` places whose heads may be present to `places[kept..]`. Returns where they end.
///
/// Every place is written and few are kept, which spares the loop a branch that waits for memory.
pub(crate) fn sift(
    words: &[u64],
    heads: &[u64],
    places: &mut [u32],
    tested: Range<usize>,
    mut kept: usize,
) -> usize {
    for next in tested {
        let place = places[next];
        let (word, bits) = probe(heads[place as usize], words.len());
        places[kept] = place;
        kept += usize::from(words[word] & bits == bits);
    }
    kept
}

#[inline]
fn probe(head: u64, words: usize) -> (usize, u64) {
    let fold = |value: u64| {
        let wide = u128::from(value) * 0x9e37_79b9_7f4a_7c15;
        wide as u64 ^ (wide >> 64) as u64
    };
    let hash = fold(fold(head));
    let bits = (0..6).fold(0, |bits, place| bits | 1 << (hash >> (6 * place) & 63));
    ((((hash >> 36) * words as u64) >> 28) as usize, bits)
}
