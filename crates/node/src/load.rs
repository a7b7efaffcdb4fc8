//! How busy a region is, and where in its keys.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};

use ninecell_model::{Key, Span};
use parking_lot::Mutex;

/// A write counts as one more request for each so many bytes.
const REQUEST_BYTES: usize = 4 << 10;
/// One request in so many leaves its key.
const SAMPLE_EVERY: u64 = 8;
const SAMPLES: usize = 64;

#[derive(Default)]
pub(crate) struct Load {
    requests: AtomicU64,
    reported: AtomicU64,
    /// The oldest first. A request for all of the region has no key, as no split would relieve it.
    samples: Mutex<VecDeque<Option<Key>>>,
}

impl Load {
    /// Counts requests that are `bytes` long together. `key` picks one of their keys, given a random number.
    pub(crate) fn note(&self, requests: usize, bytes: usize, key: impl FnOnce(usize) -> Option<Key>) {
        let weight = (requests + bytes / REQUEST_BYTES) as u64;
        let before = self.requests.fetch_add(weight, Ordering::Relaxed);
        if before / SAMPLE_EVERY < (before + weight) / SAMPLE_EVERY {
            let key = key(xxhash_rust::xxh3::xxh3_64(&before.to_le_bytes()) as usize);
            let mut samples = self.samples.lock();
            if samples.len() == SAMPLES {
                samples.pop_front();
            }
            samples.push_back(key);
        }
    }

    /// The requests since this was last called.
    pub(crate) fn take(&self) -> u64 {
        let requests = self.requests.load(Ordering::Relaxed);
        requests - self.reported.swap(requests, Ordering::Relaxed)
    }

    /// The two keys in the middle of the recent requests in `span`, if a split there would share them out.
    ///
    /// That must hold for the older and the newer ones alike. Keys that only ever rise would all go to one side.
    pub(crate) fn middle(&self, span: &Span) -> Option<[Key; 2]> {
        let samples = self.samples.lock();
        let recent: Vec<_> = samples.iter().flatten().filter(|key| span.contains(key.as_ref())).collect();
        let mut sorted = Some(recent.clone()).filter(|recent| recent.len() > SAMPLES / 2)?;
        sorted.sort_unstable();
        let steps = (1..sorted.len()).filter(|&place| sorted[place - 1] < sorted[place]);
        let place = steps.min_by_key(|place| place.abs_diff(sorted.len() / 2))?;
        let is_shared = |keys: &[&Key]| {
            let below = keys.iter().filter(|&&key| key < sorted[place]).count();
            5 * below.min(keys.len() - below) >= keys.len()
        };
        let (older, newer) = recent.split_at(recent.len() / 2);
        (is_shared(older) && is_shared(newer)).then(|| [sorted[place - 1].clone(), sorted[place].clone()])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn middle(key: impl Fn(usize, u64) -> Option<u64>) -> Option<u64> {
        let load = Load::default();
        (0..10_000).for_each(|turn| load.note(1, 0, |random| key(random, turn).map(Key::first_of)));
        assert_eq!((load.take(), load.take()), (10_000, 0));
        load.middle(&Span::default()).map(|[_, key]| key.head)
    }

    #[test]
    fn only_load_that_a_split_would_share_has_a_middle() {
        assert!((5_030..5_070).contains(&middle(|random, _| Some(5_000 + random as u64 % 100)).unwrap()));
        assert_eq!(middle(|random, _| Some([7, 9][random % 2])), Some(9));
        assert_eq!(middle(|_, _| Some(7)), None, "one key");
        assert_eq!(middle(|_, turn| Some(turn)), None, "rising keys");
        assert_eq!(
            middle(|random, _| (random % 8 == 0).then_some(random as u64)),
            None,
            "mostly whole scans"
        );
    }
}
