//! Finds the rows in an area, by walking the quadtree and the sorted keys together.
//!
//! A cell that is wholly inside needs no geometry, and a count of it reads no rows. A cell on the boundary
//! is quartered until it has few rows, which then meet only that cell's edges. Cells come in key order, so
//! the walk can stop when a page is full, and a later request can go on from the next key.
//!
//! Without an area, or in a table that is not ordered by position, the walk is over the spans of keys that
//! the filter allows.

use ninecell_geo::{Cell, Locator, Overlap, Patch, Point, Shape};
use ninecell_model::wire::Found;
use ninecell_model::{ColumnId, Key, Span};

use crate::reduce::Reducer;
use crate::sieve::{Passed, Sieve};
use crate::{Place, Scan, Stop, Stretch};

const PAGE_ROWS_MAX: usize = 32_768;
const PAGE_BYTES_MAX: usize = 2 << 20;
/// A page ends after some tens of milliseconds, so that an abandoned query stops soon.
const PAGE_WORK_MAX: usize = 8_000_000;
/// A page can end after this many rows of one cell.
const STEP_ROWS_MAX: usize = 2_048;
/// Cutting several runs at a key means reading keys, so work that needs no order takes longer steps.
const UNORDERED_STEP_ROWS_MAX: usize = 65_536;
/// A reduction begins with a short step, as it cannot tell yet how large its rows are.
const FIRST_STEP_ROWS: usize = 128;
const CELL_WORK: usize = 16;
const LOCATE_WORK: usize = 32;

/// What a walk does with the rows that match.
pub(crate) enum Wanted<'a> {
    Count,
    Rows { columns: &'a [ColumnId], limit: u64 },
    Reduced(Box<Reducer>),
}

/// What is left to decide about the positions of some rows.
enum Test<'a> {
    /// They are all in the area, or there is none.
    Nothing,
    /// They lie in one cell, of which this is the area's part.
    Patch(&'a Patch),
    /// They lie anywhere.
    Scattered(&'a mut Locator),
}

struct Walk<'a, 'b> {
    scan: &'a mut Scan<'b>,
    sieve: Sieve,
    wanted: Wanted<'a>,
    work_max: usize,
    is_full: bool,
    matched: u64,
    places: Vec<Place>,
    /// The first key that did not fit the page. The walk is over once it is known.
    resume: Option<Key>,
}

/// `keys` are those that can match, in order, unless the table is ordered by position.
pub(crate) fn within<'a>(
    scan: &'a mut Scan<'_>,
    sieve: Sieve,
    span: &Span,
    shape: Option<&Shape>,
    keys: Option<&[Span]>,
    wanted: Wanted<'a>,
) -> Result<Found, Stop> {
    let work_max = scan.meter.spent() + PAGE_WORK_MAX;
    let mut walk =
        Walk { scan, sieve, wanted, work_max, is_full: false, matched: 0, places: Vec::new(), resume: None };
    if let (Some(shape), None) = (shape, keys) {
        let whole = walk.scan.within(span)?;
        for &cell in shape.cells() {
            if span.intersection(&Span::of_cell(cell)).is_some() {
                walk.visit(cell, shape.patch(), |scan| scan.clip(&whole, cell))?;
            }
        }
    } else {
        let mut locator = shape.map(Locator::new);
        for own in keys.unwrap_or(std::slice::from_ref(span)).iter().filter_map(|own| own.intersection(span))
        {
            if walk.resume.is_none() {
                let stretch = walk.scan.within(&own)?;
                walk.take(stretch, locator.as_mut().map_or(Test::Nothing, Test::Scattered))?;
            }
        }
    }
    walk.finish(span)
}

impl Walk<'_, '_> {
    fn visit(
        &mut self,
        cell: Cell,
        parent: &Patch,
        rows: impl FnOnce(&mut Scan<'_>) -> Result<Stretch, Stop>,
    ) -> Result<(), Stop> {
        if self.resume.is_some() {
            return Ok(());
        }
        self.scan.meter.charge(CELL_WORK + parent.cost())?;
        let patch = match parent.narrow(cell) {
            Overlap::Outside => return Ok(()),
            Overlap::Inside => None,
            Overlap::Partly(patch) => Some(patch),
        };
        let stretch = rows(self.scan)?;
        match patch {
            Some(patch) if stretch.len() > patch.points_per_leaf() => self.descend(cell, &patch, stretch),
            patch => self.take(stretch, patch.as_ref().map_or(Test::Nothing, Test::Patch)),
        }
    }

    fn descend(&mut self, cell: Cell, patch: &Patch, stretch: Stretch) -> Result<(), Stop> {
        let Some(children) = cell.children() else { return self.take(stretch, Test::Patch(patch)) };
        for (child, stretch) in children.into_iter().zip(self.scan.quarter(stretch, &children)?) {
            if !stretch.is_empty() {
                self.visit(child, patch, |_| Ok(stretch))?;
            }
        }
        Ok(())
    }

    /// Tests the rows of one cell or span.
    fn take(&mut self, mut rest: Stretch, mut test: Test<'_>) -> Result<(), Stop> {
        while !rest.is_empty() {
            if self.is_full {
                self.resume = self.scan.least_key(&rest, 0)?;
                break;
            }
            let is_counting = matches!((&self.wanted, &test), (Wanted::Count, Test::Nothing));
            if is_counting && !self.sieve.has_filter() {
                self.scan.meter.charge(rest.len() / 256)?;
                self.matched += self.scan.live(&rest) as u64;
                break;
            }
            let step = self.step_rows(&test);
            let step = self.scan.take_first(&mut rest, step)?;
            let (from, meter) = (self.places.len(), self.scan.meter);
            let mut accept = |mut passed: Passed<'_, '_>| {
                self.matched += passed.rows.len() as u64;
                match &mut self.wanted {
                    Wanted::Count => {}
                    Wanted::Rows { .. } => self.places.extend(passed.places()),
                    Wanted::Reduced(reducer) => {
                        meter.charge(passed.rows.len() * reducer.work())?;
                        let columns = passed.columns(reducer.reads())?;
                        reducer.add(&columns, passed.rows)?;
                    }
                }
                Ok(())
            };
            match &mut test {
                Test::Patch(patch) => {
                    meter.charge(step.len() * patch.cost())?;
                    let is_placed = |lon, lat| patch.contains(lon, lat);
                    self.sieve.by_position(self.scan, &step, is_placed, |passed, _, _| accept(passed))?;
                }
                Test::Scattered(locator) => {
                    meter.charge(step.len() * LOCATE_WORK)?;
                    let is_placed =
                        |lon, lat| Point::new(lon, lat).is_ok_and(|point| locator.contains(point));
                    self.sieve.by_position(self.scan, &step, is_placed, |passed, _, _| accept(passed))?;
                }
                Test::Nothing => self.sieve.anywhere(self.scan, &step, accept)?,
            }
            self.is_full = match &self.wanted {
                Wanted::Count => false,
                Wanted::Rows { limit, .. } => {
                    self.scan.order(&mut self.places[from..])?;
                    self.matched >= (*limit).min(PAGE_ROWS_MAX as u64)
                }
                Wanted::Reduced(reducer) => reducer.bytes() > PAGE_BYTES_MAX,
            };
            self.is_full |= self.scan.meter.spent() > self.work_max;
        }
        Ok(())
    }

    /// How many rows of each run are taken before the page can end.
    fn step_rows(&self, test: &Test<'_>) -> usize {
        let most = if matches!(test, Test::Nothing) { UNORDERED_STEP_ROWS_MAX } else { STEP_ROWS_MAX };
        match &self.wanted {
            Wanted::Rows { .. } => STEP_ROWS_MAX,
            Wanted::Count => most,
            Wanted::Reduced(reducer) => {
                let filling = PAGE_BYTES_MAX * self.matched.max(1) as usize / reducer.bytes().max(1);
                let affordable = PAGE_WORK_MAX / reducer.work();
                most.min(filling)
                    .min(affordable)
                    .min(FIRST_STEP_ROWS + 64 * self.sieve.examined as usize)
                    .max(1)
            }
        }
    }

    fn finish(mut self, span: &Span) -> Result<Found, Stop> {
        let mut found = Found { examined: self.sieve.examined, matched: self.matched, ..Found::default() };
        if let Wanted::Rows { columns, limit } = self.wanted {
            let wanted = self.matched.min(limit.max(1)) as usize;
            let rows = self.scan.gather_some(&self.places[..wanted], columns)?;
            found.rows = rows.chunks(wanted, PAGE_BYTES_MAX).next().unwrap_or_default();
            found.matched = found.rows.len() as u64;
            if let Some(&first_left_out) = self.places.get(found.rows.len()) {
                self.resume = Some(self.scan.key(first_left_out)?);
            }
        } else if let Wanted::Reduced(reducer) = self.wanted {
            found.rows = reducer.finish()?;
        }
        found.covered = Span { start: span.start.clone(), end: self.resume.or_else(|| span.end.clone()) };
        Ok(found)
    }
}
