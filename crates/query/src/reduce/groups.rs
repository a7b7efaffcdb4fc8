//! Groups and their aggregates.

use arrow_array::ArrayRef;
use ninecell_model::limits::QUERY_BYTES_MAX;
use ninecell_model::{Batch, InputError, invalid};

use super::accumulator::{Accumulator, Kind};
use super::{Index, numbered};

pub(crate) struct Groups {
    index: Index,
    width: usize,
    /// The keys of the groups in order, in pieces, of which the first is empty.
    keys: Vec<Batch>,
    key_bytes: usize,
    /// How many rows each group has.
    rows: Vec<i64>,
    accumulators: Vec<Accumulator>,
    /// The rows of any later group are dropped.
    groups_max: usize,
}

impl Groups {
    /// `sample` has the types of the columns: `width` keys, and then the value for each of `kinds`.
    /// Without keys there is one group, even if it has no rows.
    pub(crate) fn new(
        sample: &[ArrayRef],
        width: usize,
        kinds: impl Iterator<Item = Kind>,
        groups_max: usize,
    ) -> Result<Self, InputError> {
        let accumulators = kinds.zip(&sample[width..]).map(|(kind, sample)| Accumulator::new(kind, sample));
        let mut groups = Self {
            index: Index::default(),
            width,
            keys: vec![numbered(0, sample[..width].iter().map(|key| key.slice(0, 0)))],
            key_bytes: 0,
            rows: Vec::new(),
            accumulators: accumulators.collect::<Result<_, _>>()?,
            groups_max,
        };
        groups.resize(usize::from(width == 0));
        Ok(groups)
    }

    fn resize(&mut self, groups: usize) {
        self.rows.resize(groups, 0);
        self.accumulators.iter_mut().for_each(|accumulator| accumulator.resize(groups));
    }

    /// Takes in `rows` of `columns`, which are like the sample.
    pub(crate) fn add(&mut self, columns: &[ArrayRef], rows: &[u32]) -> Result<(), InputError> {
        let (keys, values) = columns.split_at(self.width);
        if keys.is_empty() {
            self.rows[0] += rows.len() as i64;
            return self.accumulate(values, rows, &vec![0; rows.len()]);
        }
        let (mut groups, firsts) = self.index.assign(keys, rows, self.groups_max);
        if !firsts.is_empty() {
            let keys = numbered(keys[0].len(), keys.iter().cloned()).take(&firsts);
            self.key_bytes += keys.bytes();
            self.keys.push(keys);
            self.resize(self.index.len());
        }
        let mut admitted = None;
        if self.index.len() == self.groups_max {
            let kept = rows.iter().zip(&groups).filter(|(_, group)| **group != Index::REFUSED);
            admitted = Some(kept.map(|(&row, _)| row).collect::<Vec<_>>());
            groups.retain(|&group| group != Index::REFUSED);
        }
        groups.iter().for_each(|&group| self.rows[group as usize] += 1);
        self.accumulate(values, admitted.as_deref().unwrap_or(rows), &groups)
    }

    fn accumulate(&mut self, values: &[ArrayRef], rows: &[u32], groups: &[u32]) -> Result<(), InputError> {
        for (accumulator, values) in self.accumulators.iter_mut().zip(values) {
            accumulator.add(values, rows, groups)?;
        }
        if self.bytes() + self.index.bytes() > QUERY_BYTES_MAX {
            return Err(invalid!(
                "the groups and their distinct values are over the limit of {QUERY_BYTES_MAX} bytes"
            ));
        }
        Ok(())
    }

    /// About the bytes of the keys and aggregates.
    pub(crate) fn bytes(&self) -> usize {
        self.key_bytes + self.accumulators.iter().map(Accumulator::bytes).sum::<usize>()
    }

    /// The keys and then the aggregates, in columns that are numbered from 0.
    pub(crate) fn finish(self) -> Result<Batch, InputError> {
        drop(self.index);
        let keys = Batch::concat(&self.keys.iter().collect::<Vec<_>>());
        let keys = keys.columns().iter().map(|(_, key)| Ok(key.clone()));
        let aggregates = self.accumulators.into_iter().map(|accumulator| accumulator.finish(&self.rows));
        Ok(numbered(self.rows.len(), keys.chain(aggregates).collect::<Result<Vec<_>, _>>()?))
    }
}
