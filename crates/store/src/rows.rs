//! The rows of one replica.

use std::cmp::Reverse;
use std::ops::Range;
use std::sync::Arc;

use ninecell_model::{Batch, Key, Keys, Schema, Span};
use ninecell_query::{Bitmap, Blocks, Meter, Place, Run, Scan, Stop};

use crate::compaction::due_from;
use crate::segment::Segment;

/// Runs in memory are merged only up to this size, so that no write waits long for a merge.
const MEMORY_RUN_BYTES_MAX: usize = 8 << 20;
/// A run this small costs less to merge at once than to search.
const TINY_RUN_ROWS: usize = 32;
const MEMORY_RUN_OVERHEAD_BYTES: usize = 2 << 10;
/// About how much smaller rows are in a file than in memory.
const PACKING_GAIN: u64 = 2;

/// A replica's rows at one moment. Cloning is cheap, and a clone never sees later changes.
#[derive(Clone, Default)]
pub struct RowSet {
    /// The oldest first. Those in memory come after those in files.
    pub(crate) parts: Vec<Part>,
}

/// A replica's reference to a segment, which other replicas on the node may share after a split.
#[derive(Clone)]
pub(crate) struct Part {
    pub(crate) segment: Arc<Segment>,
    pub(crate) rows: Range<usize>,
    pub(crate) dead: Arc<Bitmap>,
    /// A compaction is reading the part, so it must keep its identity until that ends.
    pub(crate) is_sealed: bool,
}

impl Part {
    pub(crate) fn whole(segment: Arc<Segment>) -> Self {
        Self { rows: 0..segment.index().rows(), segment, dead: Arc::default(), is_sealed: false }
    }

    pub(crate) fn run(&self) -> Run<'_> {
        Run { blocks: self.segment.as_ref(), rows: self.rows.clone(), dead: &self.dead }
    }

    pub(crate) fn live(&self) -> usize {
        self.run().live(&self.rows)
    }

    /// About how much of its file its live rows take. It is `None` for a run in memory.
    pub(crate) fn file_bytes(&self) -> Option<u64> {
        Some(self.live_share(self.segment.file()?.bytes))
    }

    fn live_share(&self, of_segment: u64) -> u64 {
        (of_segment as f64 * self.live() as f64 / self.segment.index().rows() as f64) as u64
    }

    /// Whether it has these rows of `segment`. After a merge, another part may have others of the same.
    pub(crate) fn holds(&self, segment: &Arc<Segment>, rows: &Range<usize>) -> bool {
        Arc::ptr_eq(&self.segment, segment) && self.rows.start <= rows.start && rows.end <= self.rows.end
    }

    pub(crate) fn is_misgrouped(&self, schema: &Schema) -> bool {
        self.segment.file().is_some_and(|file| !file.is_grouped_as(schema))
    }

    pub(crate) fn memory(&self) -> Option<(&Batch, usize)> {
        match self.segment.as_ref() {
            Segment::Memory { rows, bytes, .. } => Some((rows, bytes + MEMORY_RUN_OVERHEAD_BYTES)),
            Segment::File(_) => None,
        }
    }
}

impl RowSet {
    /// Begins to read the rows.
    pub fn scan<'a>(&'a self, meter: &'a Meter) -> Scan<'a> {
        Scan::new(self.parts.iter().map(Part::run), meter)
    }

    /// The number of live rows.
    pub fn live(&self) -> usize {
        self.parts.iter().map(Part::live).sum()
    }

    /// About how much the live rows take in files, or will. Those in memory are judged by the others.
    pub fn stored_bytes(&self) -> u64 {
        let filed = self.parts.iter().filter_map(|part| Some((part.file_bytes()?, part.live())));
        match filed.fold((0, 0), |sum, (bytes, rows)| (sum.0 + bytes, sum.1 + rows)) {
            (bytes, rows) if rows > self.live() / 8 => {
                (bytes as f64 * self.live() as f64 / rows as f64) as u64
            }
            (bytes, _) => {
                let fresh =
                    self.parts.iter().filter_map(|part| Some(part.live_share(part.memory()?.1 as u64)));
                bytes + fresh.sum::<u64>() / PACKING_GAIN
            }
        }
    }

    /// The key of a row that was added lately, picked by a number.
    pub fn recent_key(&self, pick: usize) -> Option<Key> {
        let part = self.parts.last()?;
        Some(part.memory()?.0.keys().get(part.rows.start + pick.checked_rem(part.rows.len())?).to_key())
    }

    /// These rows and those of `other`, which has other keys. No reference to a file is widened.
    #[must_use]
    pub fn joined(&self, other: &Self) -> Self {
        let mut parts = [&self.parts[..], &other.parts].concat();
        parts.sort_by_key(|part| (part.segment.file().is_none(), Reverse(part.rows.len())));
        Self { parts }
    }

    /// The live rows in files that group the columns otherwise than `schema` does.
    pub fn to_regroup(&self, schema: &Schema) -> usize {
        self.parts.iter().filter(|part| part.is_misgrouped(schema)).map(Part::live).sum()
    }

    /// The memory of the rows that are in no file yet.
    pub fn fresh_bytes(&self) -> usize {
        self.parts.iter().filter_map(Part::memory).map(|(_, bytes)| bytes).sum()
    }

    /// Marks as dead rows that a scan of this very set has found.
    pub fn kill(&mut self, places: impl IntoIterator<Item = Place>) {
        for Place { run, row } in places {
            Arc::make_mut(&mut self.parts[run].dead).insert(row);
        }
    }

    /// Removes the rows that have any of the sorted `keys`.
    pub fn remove(&mut self, keys: Keys<'_>, meter: &Meter) -> Result<(), Stop> {
        let places = self.scan(meter).find(keys)?;
        self.kill(places.into_iter().flatten());
        Ok(())
    }

    /// Adds rows that are in key order, with keys that no live row has.
    /// They have the keys, the versions, and the columns of `schema` or of an earlier revision.
    pub fn insert(&mut self, rows: Batch, schema: &Schema, meter: &Meter) -> Result<(), Stop> {
        if rows.is_empty() {
            return Ok(());
        }
        let rows = schema.completed(rows);
        let columns: Vec<_> = rows.columns().iter().map(|(id, _)| *id).collect();
        self.parts.push(Part::whole(Arc::new(Segment::in_memory(rows))));

        let mut bytes = 0;
        let small = self.parts.iter().rev().take_while(|part| {
            bytes += part.memory().map_or(usize::MAX / 2, |(_, bytes)| bytes);
            bytes <= MEMORY_RUN_BYTES_MAX && !part.is_sealed
        });
        let first = self.parts.len() - small.count();
        let sizes: Vec<_> = self.parts[first..].iter().map(|part| part.rows.len()).collect();
        let Some(due) = due_from(&sizes, |size, newer| size <= TINY_RUN_ROWS || 3 * size <= newer) else {
            return Ok(());
        };
        let mut scan = Scan::new(self.parts[first + due..].iter().map(Part::run), meter).of(schema);
        let mut places = Vec::new();
        scan.list(&scan.everything(), &mut places)?;
        let merged = scan.gather_all(&places, &columns)?;
        self.parts.truncate(first + due);
        self.parts.push(Part::whole(Arc::new(Segment::in_memory(merged))));
        Ok(())
    }

    /// The rows that lie in `span`. No row is copied.
    pub fn clipped(&self, span: &Span, meter: &Meter) -> Result<Self, Stop> {
        let stretch = self.scan(meter).within(span)?;
        let parts =
            self.parts.iter().enumerate().map(|(run, part)| Part { rows: stretch.rows(run), ..part.clone() });
        Ok(Self { parts: parts.filter(|part| !part.rows.is_empty()).collect() })
    }
}
