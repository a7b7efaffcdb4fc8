//! Collects the rows that a walk finds, as a count, a list or groups, until a page is full.

use std::ops::Deref;

use ninecell_model::wire::{Found, Link};
use ninecell_model::{ColumnId, Key};

use crate::reduce::{Reducer, every};
use crate::sieve::Passed;
use crate::tally::{Tally, zone_column};
use crate::within::PAGE_WORK_MAX;
use crate::{Meter, Place, Scan, Stop};

const ROWS_MAX: usize = 32_768;
const BYTES_MAX: usize = 2 << 20;
/// A page can end after this many rows of one cell.
const STEP_ROWS_MAX: usize = 2_048;
/// Cutting several runs at a key means reading keys, so work that needs no order takes longer steps.
const UNORDERED_STEP_ROWS_MAX: usize = 65_536;

/// What becomes of the rows that match.
pub(crate) enum Wanted<'a> {
    Count,
    Tally(Tally),
    Rows { columns: &'a [ColumnId], limit: u64 },
    Reduced(Box<Reducer>),
}

pub(crate) struct Page<'a> {
    wanted: Wanted<'a>,
    matched: u64,
    /// The rows of a list, of which so many are in key order.
    places: Vec<Place>,
    ordered: usize,
    /// Rows and their zones. The cells of a join are often tiny, so these are reduced many at a time.
    pairs: Vec<(Place, u64)>,
}

impl<'a> Page<'a> {
    pub(crate) fn new(wanted: Wanted<'a>) -> Self {
        Self { wanted, matched: 0, places: Vec::new(), ordered: 0, pairs: Vec::new() }
    }

    /// Whether it is enough to [`count`](Self::count) rows.
    pub(crate) fn only_counts(&self) -> bool {
        matches!(self.wanted, Wanted::Count | Wanted::Tally(_))
    }

    pub(crate) fn count(&mut self, labels: Option<&[u64]>, rows: u64) {
        self.matched += rows;
        if let (Wanted::Tally(tally), Some(labels)) = (&mut self.wanted, labels) {
            labels.iter().for_each(|&label| tally.add(label, rows));
        }
    }

    #[inline]
    pub(crate) fn add(&mut self, mut passed: Passed<'_, '_>, meter: &Meter) -> Result<(), Stop> {
        self.matched += passed.rows.len() as u64;
        match &mut self.wanted {
            Wanted::Count | Wanted::Tally(_) => {}
            Wanted::Rows { .. } => self.places.extend(passed.places()),
            Wanted::Reduced(reducer) => {
                meter.charge(passed.rows.len() * reducer.work())?;
                let columns = passed.columns(reducer.reads())?;
                reducer.add(&columns, passed.rows)?;
            }
        }
        Ok(())
    }

    /// Takes in each row once for each of its labels.
    #[inline]
    pub(crate) fn add_labelled<L: Deref<Target = [u64]>>(
        &mut self,
        passed: &Passed<'_, '_>,
        mut labels_of: impl FnMut(usize) -> L,
    ) {
        for (place, &row) in passed.places().zip(passed.rows) {
            let labels = labels_of(row as usize);
            self.matched += u64::from(!labels.is_empty());
            match &mut self.wanted {
                Wanted::Count => {}
                Wanted::Tally(tally) => labels.iter().for_each(|&label| tally.add(label, 1)),
                Wanted::Rows { .. } | Wanted::Reduced(_) => {
                    self.pairs.extend(labels.iter().map(|&label| (place, label)))
                }
            }
            if matches!(self.wanted, Wanted::Rows { .. }) && !labels.is_empty() {
                self.places.push(place);
            }
        }
    }

    /// How many rows of each run are taken before the page can end. `is_plain` if their places do not matter.
    pub(crate) fn step_rows(&self, is_plain: bool, examined: u64) -> usize {
        let most = if is_plain { UNORDERED_STEP_ROWS_MAX } else { STEP_ROWS_MAX };
        match &self.wanted {
            Wanted::Rows { .. } => STEP_ROWS_MAX,
            Wanted::Count | Wanted::Tally(_) => most,
            Wanted::Reduced(reducer) => {
                let filling = BYTES_MAX * self.matched.max(1) as usize / reducer.bytes().max(1);
                most.min(filling)
                    .min(PAGE_WORK_MAX / reducer.work())
                    .min(reducer.step_rows(examined as usize))
            }
        }
    }

    /// Returns whether the page is full.
    #[inline]
    pub(crate) fn end_step(&mut self, scan: &mut Scan<'_>) -> Result<bool, Stop> {
        if self.pairs.len() >= STEP_ROWS_MAX {
            self.reduce_pairs(scan)?;
        }
        Ok(match &self.wanted {
            Wanted::Count => false,
            Wanted::Tally(tally) => tally.bytes() > BYTES_MAX,
            Wanted::Rows { limit, .. } => {
                scan.order(&mut self.places[self.ordered..])?;
                self.ordered = self.places.len();
                self.matched >= *limit || self.places.len().max(self.pairs.len()) >= ROWS_MAX
            }
            Wanted::Reduced(reducer) => reducer.bytes() > BYTES_MAX,
        })
    }

    fn reduce_pairs(&mut self, scan: &mut Scan<'_>) -> Result<(), Stop> {
        let Wanted::Reduced(reducer) = &mut self.wanted else { return Ok(()) };
        let (places, zones): (Vec<_>, Vec<_>) = self.pairs.drain(..).unzip();
        scan.meter.charge(places.len() * reducer.work())?;
        let (columns, mut done) =
            (Vec::from_iter(reducer.reads().iter().copied().filter(|&id| id != ColumnId::ZONE)), 0);
        while done < places.len() {
            let rows = scan.gather_some(&places[done..places.len().min(done + STEP_ROWS_MAX)], &columns)?;
            let zones = zone_column(zones[done..][..rows.len()].iter().copied());
            done += rows.len();
            reducer.add(&rows.with(ColumnId::ZONE, zones.clone()), &every(zones.len()))?;
        }
        Ok(())
    }

    /// What was found, and the first key that matched and does not fit.
    pub(crate) fn finish(mut self, scan: &mut Scan<'_>) -> Result<(Found, Option<Key>), Stop> {
        self.reduce_pairs(scan)?;
        let (mut found, mut left_out) = (Found { matched: self.matched, ..Found::default() }, None);
        match self.wanted {
            Wanted::Count => {}
            Wanted::Tally(tally) => found.rows = tally.finish(),
            Wanted::Reduced(reducer) => found.rows = reducer.finish()?,
            Wanted::Rows { columns, limit } => {
                let wanted = self.matched.min(limit.max(1)) as usize;
                let rows = scan.gather_about(&self.places[..wanted], columns, BYTES_MAX)?;
                found.rows = rows.chunks(wanted, BYTES_MAX).next().unwrap_or_default();
                found.matched = found.rows.len() as u64;
                left_out = self.places.get(found.rows.len()).map(|&place| scan.key(place)).transpose()?;
                if !self.pairs.is_empty() {
                    found.links = links(&self.places[..found.rows.len()], self.pairs);
                }
            }
        }
        Ok((found, left_out))
    }
}

/// Links each of `places` to its zones.
fn links(places: &[Place], mut pairs: Vec<(Place, u64)>) -> Vec<Link> {
    pairs.sort();
    let zones_of = |place: Place| {
        let from = &pairs[pairs.partition_point(|&(other, _)| other < place)..];
        from.iter().take_while(move |(other, _)| *other == place).map(|&(_, zone)| zone as u32)
    };
    (0..).zip(places).flat_map(|(row, &place)| zones_of(place).map(move |to| Link { row, to })).collect()
}
