//! Keeps decoded chunks within a budget.
//!
//! A segment has a slot for each of its chunks, so a hit is one step from a block's number, with no hash
//! table to wait for. The cache only decides which slots to empty. It goes round them like a clock, and
//! passes over a chunk once for each recent hit, so that a long scan displaces little of what is in use.

use std::collections::VecDeque;
use std::hint::black_box;
use std::sync::Arc;

use ninecell_model::Batch;
use parking_lot::Mutex;

const HITS_MAX: u8 = 3;
const ARRAY_OVERHEAD_BYTES: usize = 256;

/// A chunk, if it is cached, and its recent hits.
type Slot = Mutex<(Option<Arc<Batch>>, u8)>;

pub(crate) struct Cache {
    bytes_max: usize,
    clock: Mutex<Clock>,
}

#[derive(Default)]
struct Clock {
    /// The slots that are filled, each with its size. The hand is at the front.
    filled: VecDeque<(Arc<[Slot]>, usize, usize)>,
    bytes: usize,
}

/// The slots of one segment.
pub(crate) struct Slots {
    cache: Arc<Cache>,
    slots: Arc<[Slot]>,
}

impl Cache {
    pub(crate) fn new(bytes_max: usize) -> Self {
        Self { bytes_max, clock: Mutex::default() }
    }
}

impl Slots {
    pub(crate) fn new(cache: Arc<Cache>, chunks: usize) -> Self {
        Self { cache, slots: (0..chunks).map(|_| Slot::default()).collect() }
    }

    #[inline]
    pub(crate) fn get(&self, chunk: usize) -> Option<Arc<Batch>> {
        let (rows, hits) = &mut *self.slots[chunk].lock();
        *hits = HITS_MAX.min(*hits + 1);
        rows.clone()
    }

    /// Reads what leads to a chunk's values. Nothing waits for the result, so the reads of many calls overlap.
    #[inline]
    pub(crate) fn warm(&self, chunk: usize) {
        if let (Some(rows), _) = &*self.slots[chunk].lock() {
            rows.columns().iter().for_each(|(_, array)| _ = black_box(Arc::strong_count(array)));
        }
    }

    /// Whether a chunk is cached. This does not count as a hit.
    pub(crate) fn has(&self, chunk: usize) -> bool {
        self.slots[chunk].lock().0.is_some()
    }

    /// Whether the cache could take many more chunks without losing any.
    pub(crate) fn has_room(&self) -> bool {
        self.cache.clock.lock().bytes < self.cache.bytes_max / 8 * 7
    }

    pub(crate) fn fill(&self, chunk: usize, rows: Arc<Batch>) {
        let bytes = rows.bytes() + ARRAY_OVERHEAD_BYTES * (1 + rows.columns().len());
        let clock = &mut *self.cache.clock.lock();
        if bytes > self.cache.bytes_max || self.has(chunk) {
            return;
        }
        // Readers may add hits as fast as the hand takes them away, so its patience has an end.
        let mut reprieves = usize::from(HITS_MAX) * clock.filled.len();
        while clock.bytes + bytes > self.cache.bytes_max
            && let Some((slots, other, other_bytes)) = clock.filled.pop_front()
        {
            let mut slot = slots[other].lock();
            if slot.1 > 0 && reprieves > 0 {
                (slot.1, reprieves) = (slot.1 - 1, reprieves - 1);
                drop(slot);
                clock.filled.push_back((slots, other, other_bytes));
            } else {
                (slot.0, clock.bytes) = (None, clock.bytes - other_bytes);
            }
        }
        *self.slots[chunk].lock() = (Some(rows), 0);
        clock.filled.push_back((self.slots.clone(), chunk, bytes));
        clock.bytes += bytes;
    }
}

impl Drop for Slots {
    fn drop(&mut self) {
        if Arc::strong_count(&self.slots) > 1 {
            let Clock { filled, bytes } = &mut *self.cache.clock.lock();
            filled.retain(|(slots, _, own_bytes)| {
                let is_own = Arc::ptr_eq(slots, &self.slots);
                *bytes -= if is_own { *own_bytes } else { 0 };
                !is_own
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cached(slots: &Slots) -> Vec<usize> {
        (0..slots.slots.len()).filter(|&chunk| slots.has(chunk)).collect()
    }

    #[test]
    fn a_scan_stays_within_the_budget_and_spares_what_is_in_use() {
        let cache = Arc::new(Cache::new(4 * ARRAY_OVERHEAD_BYTES));
        let [hot, scanned] = [2, 100].map(|chunks| Slots::new(cache.clone(), chunks));
        (0..2).for_each(|chunk| hot.fill(chunk, Arc::default()));
        for chunk in 0..100 {
            assert!(hot.get(1).is_some());
            scanned.fill(chunk, Arc::default());
        }
        assert_eq!((cached(&hot), cached(&scanned)), (vec![1], vec![97, 98, 99]));

        drop(scanned);
        let next = Slots::new(cache, 3);
        (0..3).for_each(|chunk| next.fill(chunk, Arc::default()));
        assert_eq!((cached(&hot), cached(&next)), (vec![1], vec![0, 1, 2]));
    }
}
