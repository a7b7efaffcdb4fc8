//! Reads all the runs of a replica as one.
//!
//! A live row is in exactly one run, so nothing is merged away: a stretch of keys is a range of rows in
//! each run, and its rows are counted, tested and picked run by run.

use std::ops::Range;

use ninecell_geo::Cell;
use ninecell_model::{Expiry, Key, KeyRef, Schema, Span, Time};
use smallvec::SmallVec;

use crate::run::Reader;
use crate::{Meter, Run, Stop};

/// The work of finding a key in one run.
pub(crate) const SEEK_WORK: usize = 20;
const MEDIAN_SAMPLES: usize = 256;
const SAMPLE_ROWS: usize = 2_048;

/// The rows that each run has in one stretch of keys.
#[derive(Debug, Clone, Default)]
pub struct Stretch(pub(crate) SmallVec<Range<usize>, 2>);

impl Stretch {
    /// The number of rows, dead ones included.
    pub fn len(&self) -> usize {
        self.0.iter().map(Range::len).sum()
    }

    /// Whether there are no rows, not even dead ones.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// The rows of one run.
    pub fn rows(&self, run: usize) -> Range<usize> {
        self.0[run].clone()
    }
}

/// Where one row is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The run, in the order given to the scan.
    pub run: usize,
    /// The row within it.
    pub row: usize,
}

/// Reads a set of runs.
pub struct Scan<'a> {
    pub(crate) readers: Vec<Reader<'a>>,
    pub(crate) meter: &'a Meter,
}

impl<'a> Scan<'a> {
    /// A scan of `runs`, the oldest first.
    pub fn new(runs: impl IntoIterator<Item = Run<'a>>, meter: &'a Meter) -> Self {
        Self { readers: runs.into_iter().map(|run| Reader::new(run, meter)).collect(), meter }
    }

    /// Reads as NULL the columns of `schema` that were added after a run was written.
    #[must_use]
    pub fn of(mut self, schema: &'a Schema) -> Self {
        self.readers.iter_mut().for_each(|reader| reader.schema = Some(schema));
        self
    }

    /// Every row.
    pub fn everything(&self) -> Stretch {
        Stretch(self.readers.iter().map(|reader| reader.run.rows.clone()).collect())
    }

    /// The rows in `span`.
    pub fn within(&mut self, span: &Span) -> Result<Stretch, Stop> {
        let mut rest = self.everything();
        self.take_before(&mut rest, span.start.as_ref())?;
        match &span.end {
            Some(end) => self.take_before(&mut rest, end.as_ref()),
            None => Ok(rest),
        }
    }

    /// The rows of `stretch` that lie in `cell`.
    pub(crate) fn clip(&mut self, stretch: &Stretch, cell: Cell) -> Result<Stretch, Stop> {
        self.meter.charge(2 * SEEK_WORK * stretch.0.len())?;
        let (first, beyond) = (cell.first_key(), cell.last_key().checked_add(1));
        let mut clipped = stretch.clone();
        for (reader, rows) in self.readers.iter_mut().zip(&mut clipped.0) {
            rows.start = reader.seek(first, rows)?;
            rows.end = beyond.map_or(Ok(rows.end), |beyond| reader.seek(beyond, rows))?;
        }
        Ok(clipped)
    }

    /// Shares the rows of one cell among its `children`.
    pub(crate) fn quarter(&mut self, mut rest: Stretch, children: &[Cell; 4]) -> Result<[Stretch; 4], Stop> {
        let mut before =
            |child: Cell| self.take_before(&mut rest, KeyRef { head: child.first_key(), tail: &[] });
        Ok([before(children[1])?, before(children[2])?, before(children[3])?, rest])
    }

    /// Shares the shapes of one cell among its `children`. What is left in `own` belongs to none of them.
    pub(crate) fn quarter_shapes(
        &mut self,
        own: &mut Stretch,
        children: &[Cell; 4],
    ) -> Result<[Stretch; 4], Stop> {
        let mut rest = std::mem::take(own);
        *own = self.take_before(&mut rest, KeyRef { head: children[0].code(), tail: &[] })?;
        self.quarter(rest, children)
    }

    /// Takes from `rest` the rows before `key`.
    fn take_before(&mut self, rest: &mut Stretch, key: KeyRef<'_>) -> Result<Stretch, Stop> {
        self.meter.charge(SEEK_WORK * rest.0.len())?;
        let mut taken = rest.clone();
        for ((reader, rows), taken) in self.readers.iter_mut().zip(&mut rest.0).zip(&mut taken.0) {
            rows.start = reader.seek_key(key, rows)?;
            taken.end = rows.start;
        }
        Ok(taken)
    }

    /// Takes from `rest` its first keys, with no more than `rows_max` rows of any run.
    pub fn take_first(&mut self, rest: &mut Stretch, rows_max: usize) -> Result<Stretch, Stop> {
        // Where only one run has rows, they can be cut without reading a key.
        if rest.0.iter().filter(|rows| !rows.is_empty()).count() == 1 {
            let mut taken = rest.clone();
            for (rows, taken) in rest.0.iter_mut().zip(&mut taken.0) {
                taken.end = rows.end.min(rows.start.saturating_add(rows_max));
                rows.start = taken.end;
            }
            return Ok(taken);
        }
        match self.least_key(rest, rows_max)? {
            Some(cut) => self.take_before(rest, cut.as_ref()),
            None => Ok(std::mem::take(rest)),
        }
    }

    /// The least of the keys that lie `offset` rows into each run's share of `stretch`.
    pub(crate) fn least_key(&mut self, stretch: &Stretch, offset: usize) -> Result<Option<Key>, Stop> {
        let mut least: Option<Key> = None;
        for (reader, rows) in self.readers.iter_mut().zip(&stretch.0).filter(|(_, rows)| rows.len() > offset)
        {
            let key = reader.key(rows.start + offset)?;
            least = least.into_iter().chain([key]).min();
        }
        Ok(least)
    }

    /// The number of live rows in `stretch`.
    pub fn live(&self, stretch: &Stretch) -> usize {
        self.readers.iter().zip(&stretch.0).map(|(reader, rows)| reader.run.live(rows)).sum()
    }

    /// Appends the live rows of `stretch` to `places`, in key order.
    pub fn list(&mut self, stretch: &Stretch, places: &mut Vec<Place>) -> Result<(), Stop> {
        self.meter.charge(stretch.len())?;
        let from = places.len();
        for (run, (reader, rows)) in self.readers.iter().zip(&stretch.0).enumerate() {
            places.extend(
                rows.clone().filter(|&row| !reader.run.dead.contains(row)).map(|row| Place { run, row }),
            );
        }
        self.order(&mut places[from..])
    }

    /// Puts in key order places that come run after run, and are in key order within each.
    pub(crate) fn order(&mut self, places: &mut [Place]) -> Result<(), Stop> {
        if places.first().map(|place| place.run) == places.last().map(|place| place.run) {
            return Ok(());
        }
        self.meter.charge(4 * places.len())?;
        let mut ranked = Vec::with_capacity(places.len());
        for &place in &*places {
            ranked.push((self.readers[place.run].head(place.row)?, place));
        }
        self.sort_ranked(&mut ranked)?;
        places.iter_mut().zip(ranked).for_each(|(slot, (_, place))| *slot = place);
        Ok(())
    }

    /// Sorts by rank, and within one rank by the tail of the key, which is read only then.
    pub(crate) fn sort_ranked(&mut self, ranked: &mut [(u64, Place)]) -> Result<(), Stop> {
        ranked.sort_by_key(|&(rank, _)| rank);
        for tied in ranked.chunk_by_mut(|a, b| a.0 == b.0).filter(|tied| tied.len() > 1) {
            self.meter.charge(SEEK_WORK * tied.len())?;
            let mut tails = Vec::with_capacity(tied.len());
            for &(_, place) in &*tied {
                tails.push((SmallVec::<u8, 16>::from(self.readers[place.run].tail(place.row)?), place));
            }
            tails.sort_by(|a, b| a.0.cmp(&b.0));
            tied.iter_mut().zip(tails).for_each(|((_, slot), (_, place))| *slot = place);
        }
        Ok(())
    }

    /// The key of one row.
    pub fn key(&mut self, place: Place) -> Result<Key, Stop> {
        self.readers[place.run].key(place.row)
    }

    /// Two keys, in order, with about half of the live rows on either side of them, if there are two.
    pub fn middle(&mut self) -> Result<Option<[Key; 2]>, Stop> {
        let mut samples = Vec::new();
        for reader in &mut self.readers {
            let rows = reader.run.rows.clone();
            let step = rows.len().div_ceil(MEDIAN_SAMPLES).max(1);
            for slice in rows.clone().step_by(step).map(|first| first..rows.end.min(first + step)) {
                if let Some(row) = slice.clone().find(|&row| !reader.run.dead.contains(row)) {
                    samples.push((reader.key(row)?, reader.run.live(&slice)));
                }
            }
        }
        samples.sort_unstable();
        let mut before_middle = samples.iter().map(|(_, rows)| rows).sum::<usize>() / 2;
        let middle = samples.iter().position(|(_, rows)| {
            before_middle.checked_sub(*rows).map(|left| before_middle = left).is_none()
        });
        let middle = middle.unwrap_or(0).max(1);
        Ok(samples.get(middle).map(|(key, _)| [samples[middle - 1].0.clone(), key.clone()]))
    }

    /// Up to `rows_max` live rows that have expired by `now`, and a time before which no other row will.
    pub fn expired(
        &mut self,
        expiry: &Expiry,
        now: Time,
        rows_max: usize,
    ) -> Result<(Vec<Place>, Time), Stop> {
        let (mut places, mut earliest) = (Vec::new(), i64::MAX);
        for (run, reader) in self.readers.iter_mut().enumerate() {
            let (mut rest, dead) = (reader.run.rows.clone(), reader.run.dead);
            while !rest.is_empty() {
                let block = reader.block(rest.start);
                let deadlines = expiry.deadlines(reader.family(block.number, expiry.deadline)?);
                for (row, deadline) in block.rows.clone().zip(deadlines) {
                    match deadline.filter(|_| rest.contains(&row) && !dead.contains(row)) {
                        Some(_) if places.len() == rows_max => return Ok((places, now)),
                        Some(deadline) if deadline <= now.0 => places.push(Place { run, row }),
                        later => earliest = later.map_or(earliest, |later| later.min(earliest)),
                    }
                }
                rest.start = block.rows.end;
            }
        }
        Ok((places, Time(earliest)))
    }

    /// Up to `count` stretches of neighbouring live rows, as long as a block, from all over the runs.
    pub fn samples(&self, count: usize) -> Vec<Vec<Place>> {
        let step = self.everything().len().div_ceil(count).max(SAMPLE_ROWS);
        let runs = self.readers.iter().map(|reader| &reader.run).enumerate();
        let samples = runs.flat_map(|(run, own)| {
            own.rows.clone().step_by(step).map(move |first| {
                let live = (first..own.rows.end.min(first + step)).filter(|&row| !own.dead.contains(row));
                live.take(SAMPLE_ROWS).map(|row| Place { run, row }).collect::<Vec<_>>()
            })
        });
        samples.filter(|places| !places.is_empty()).collect()
    }
}
