//! Finds the keys that repeat among any number, in bounded memory: sorted runs go to a file, and are merged.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;

const RUN_KEYS: usize = if cfg!(test) { 1 << 10 } else { 1 << 19 };
const CHUNK_KEYS: usize = RUN_KEYS / 512;

#[derive(Default)]
pub(super) struct IdKeys {
    run: Vec<u64>,
    /// The full runs, and how many they are.
    spilled: Option<(BufWriter<File>, usize)>,
    greatest: Option<u64>,
    /// Whether some run reaches back into an earlier one, as none does in a file that is in the order of its ids.
    overlaps: bool,
    shared: Vec<u64>,
}

impl IdKeys {
    #[inline]
    pub(super) fn push(&mut self, key: u64) -> io::Result<()> {
        self.run.push(key);
        if self.run.len() == RUN_KEYS { self.spill() } else { Ok(()) }
    }

    fn sort(&mut self) {
        self.run.sort_unstable();
        self.shared.extend(self.run.chunk_by(u64::eq).filter(|same| same.len() > 1).map(|same| same[0]));
        self.overlaps |= self.run.first().is_some_and(|&least| Some(least) <= self.greatest);
        self.greatest = self.greatest.max(self.run.last().copied());
    }

    fn spill(&mut self) -> io::Result<()> {
        self.sort();
        let (file, runs) = match &mut self.spilled {
            Some(spilled) => spilled,
            none => none.insert((BufWriter::with_capacity(128 << 10, tempfile::tempfile()?), 0)),
        };
        *runs += 1;
        self.run.drain(..).try_for_each(|key| file.write_all(&key.to_le_bytes()))
    }

    /// The keys that were pushed more than once, in order.
    pub(super) fn shared(mut self) -> io::Result<Vec<u64>> {
        self.sort();
        if let Some((file, runs)) = self.spilled.filter(|_| self.overlaps) {
            let file = file.into_inner()?;
            // Each run has a chunk in memory, from its greatest key down. The last one never left memory.
            let mut chunks = vec![(Vec::new(), 0); runs];
            self.run.reverse();
            chunks.push((self.run, RUN_KEYS));
            let mut next = |run: usize| {
                let (chunk, done) = &mut chunks[run];
                if chunk.is_empty() && *done < RUN_KEYS {
                    let mut bytes = [[0; 8]; CHUNK_KEYS];
                    file.read_exact_at(bytes.as_flattened_mut(), 8 * (run * RUN_KEYS + *done) as u64)?;
                    chunk.extend(bytes.into_iter().rev().map(u64::from_le_bytes));
                    *done += CHUNK_KEYS;
                }
                io::Result::Ok(chunk.pop().map(|key| Reverse((key, run))))
            };
            let mut heads =
                (0..=runs).flat_map(|run| next(run).transpose()).collect::<io::Result<BinaryHeap<_>>>()?;
            let mut last = None;
            while let Some(Reverse((key, run))) = heads.pop() {
                if last.replace(key) == Some(key) && self.shared.last() != Some(&key) {
                    self.shared.push(key);
                }
                heads.extend(next(run)?);
            }
        }
        self.shared.sort_unstable();
        self.shared.dedup();
        Ok(self.shared)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn it_finds_the_repeats_that_counting_finds() {
        let mut random = fastrand::Rng::with_seed(1);
        let scattered = [0, 5, RUN_KEYS, 3 * RUN_KEYS + 7]
            .map(|count| Vec::from_iter((0..count).map(|_| random.u64(..20_000))));
        let rising = Vec::from_iter(0..2 * RUN_KEYS as u64);
        let touching = [&rising[..], &rising[rising.len() - 1..]].concat();
        for keys in scattered.into_iter().chain([rising, touching]) {
            let (mut found, mut counts) = (IdKeys::default(), BTreeMap::new());
            for key in keys {
                found.push(key).unwrap();
                *counts.entry(key).or_insert(0) += 1;
            }
            counts.retain(|_, count| *count > 1);
            assert_eq!(found.shared().unwrap(), Vec::from_iter(counts.into_keys()));
        }
    }
}
