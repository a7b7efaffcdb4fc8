//! Reads the columns of rows that lie anywhere. Blocks are loaded in waves, for the reason given in
//! [`find`](crate::find).

use std::ops::Range;

use foldhash::HashMap;
use ninecell_model::{Batch, ColumnId};
use smallvec::SmallVec;

use crate::{Place, Scan, Stop};

/// A gather holds about this many bytes of blocks at most, and one wave more.
const GATHER_BYTES_MAX: usize = 24 << 20;
/// A larger block has large rows, or is a whole run in memory, so what counts is the rows that are taken from it.
const BLOCK_BYTES_COUNTED_MAX: usize = 256 << 10;
const WAVE_BLOCKS: usize = 16;

impl Scan<'_> {
    /// Reads `columns` for the first of `places`: all of them, or as many as memory comfortably holds.
    pub fn gather_some(&mut self, places: &[Place], columns: &[ColumnId]) -> Result<Batch, Stop> {
        self.gather_about(places, columns, GATHER_BYTES_MAX)
    }

    /// Does the same, but ends with the large row that passes `wanted_bytes`.
    pub(crate) fn gather_about(
        &mut self,
        places: &[Place],
        columns: &[ColumnId],
        wanted_bytes: usize,
    ) -> Result<Batch, Stop> {
        self.meter.charge(places.len() * columns.len())?;
        let (mut large, mut picked_bytes) = (Vec::new(), 0);
        let (mut sources, mut numbers, mut bytes) = (Vec::new(), HashMap::default(), 0);
        let mut latest: SmallVec<(Range<usize>, usize), 4> =
            smallvec::from_elem((0..0, 0), self.readers.len());
        let mut picks = Vec::with_capacity(places.len());
        while picks.len() < places.len() && bytes <= GATHER_BYTES_MAX && picked_bytes <= wanted_bytes {
            let (mut wave, first) = (SmallVec::<_, WAVE_BLOCKS>::new(), picks.len());
            for &Place { run, row } in &places[picks.len()..] {
                if !latest[run].0.contains(&row) {
                    if wave.len() == WAVE_BLOCKS {
                        break;
                    }
                    let (block, next) = (self.readers[run].block(row), numbers.len());
                    latest[run] = (block.rows.clone(), *numbers.entry((run, block.number)).or_insert(next));
                    wave.extend((latest[run].1 == next).then_some((run, block)));
                }
                picks.push((latest[run].1, row - latest[run].0.start));
            }
            if wave.len() > 2 {
                wave.iter().for_each(|(run, block)| self.readers[*run].warm(block, columns));
            }
            for (run, block) in &wave {
                let rows = self.readers[*run].columns(block, columns)?;
                let size = rows.bytes();
                large.extend((size > BLOCK_BYTES_COUNTED_MAX).then_some(sources.len()));
                bytes += size.min(BLOCK_BYTES_COUNTED_MAX);
                sources.push(rows);
            }
            if !large.is_empty() {
                let sizers: Vec<_> = large.iter().map(|&source| sources[source].row_sizer()).collect();
                let last = picks[first..].iter().position(|(source, row)| {
                    picked_bytes += large.binary_search(source).map_or(0, |place| sizers[place](*row));
                    picked_bytes > wanted_bytes
                });
                picks.truncate(last.map_or(usize::MAX, |last| first + last + 1));
            }
        }
        if let Some(&(source, row)) = picks.first() {
            sources[source].warm(row);
        }
        Ok(Batch::interleave(&sources.iter().collect::<Vec<_>>(), &picks))
    }

    /// Reads `columns` for all of `places`, or returns `None` if they take more than `bytes_max`.
    /// With no places, the batch has no columns.
    pub fn gather(
        &mut self,
        places: &[Place],
        columns: &[ColumnId],
        bytes_max: usize,
    ) -> Result<Option<Batch>, Stop> {
        let (mut pieces, mut rows, mut bytes) = (Vec::new(), 0, 0);
        while rows < places.len() && bytes <= bytes_max {
            let piece = self.gather_some(&places[rows..], columns)?;
            (rows, bytes) = (rows + piece.len(), bytes + piece.bytes());
            pieces.push(piece);
        }
        Ok((bytes <= bytes_max).then(|| Batch::joined(pieces)))
    }

    /// Reads `columns` for all of `places`, whose size the caller has bounded.
    pub fn gather_all(&mut self, places: &[Place], columns: &[ColumnId]) -> Result<Batch, Stop> {
        Ok(self.gather(places, columns, usize::MAX)?.expect("there is no limit"))
    }
}
