//! Finds the rows in an area, by walking the quadtree and the sorted keys together.
//!
//! A cell that is wholly inside needs no geometry, and a count of it reads no rows. A cell on the boundary
//! is quartered until it has few rows, which then meet only that cell's edges. Cells come in key order, so
//! the walk can stop when a page is full, and a later request can go on from the next key.
//!
//! In a join or a heat map, the [`Labels`] of the points are narrowed on the same way down. Shapes have a quadtree
//! too, in which a cell has rows of its own before those of its children.
//!
//! Without an area, or in a table that is not ordered by position, the walk is over the spans of keys that
//! the filter allows.

use ninecell_geo::{Area, Cell, Figure, Labels, Locator, Narrow, Overlap, Patch, Point, Stencil};
use ninecell_model::wire::Found;
use ninecell_model::{Key, Span};

use crate::page::Page;
use crate::sieve::{Passed, Sieve};
use crate::{Scan, Stop, Stretch};

/// A page ends after some tens of milliseconds, so that an abandoned query stops soon.
pub(crate) const PAGE_WORK_MAX: usize = 8_000_000;
const PAGE_WORK_PER_EDGE: usize = 64;
/// A step of a join makes at most this many pairs, or those of one point.
const STEP_PAIRS_MAX: usize = 1 << 20;
const CELL_WORK: usize = 16;
const LOCATE_WORK: usize = 32;
/// Below this many shapes, testing the bounds of each is quicker than quartering their cell.
pub(crate) const SHAPES_PER_LEAF: usize = 24;

/// Which places are wanted.
#[derive(Clone, Copy)]
pub(crate) enum Places<'a> {
    All,
    Points(&'a Stencil),
    Shapes(&'a Area),
}

/// What is left to decide about the places of some rows.
enum Test<'a> {
    /// They are all in the area, or there is none.
    Nothing,
    /// They lie in one cell, of which this is the area's part.
    Patch(&'a Patch),
    /// They lie anywhere.
    Scattered(&'a mut Locator<Overlap>),
    Shapes(&'a Area),
}

/// How some rows get their labels.
enum Labeller<'a> {
    None,
    InCell(&'a Labels),
    Scattered(&'a mut Locator<Labels>),
}

struct Walk<'a, 'b> {
    scan: &'a mut Scan<'b>,
    sieve: Sieve,
    page: Page<'a>,
    /// How many zones a join has.
    zones: usize,
    work_max: usize,
    is_full: bool,
    /// The first key that did not fit the page. The walk is over once it is known.
    resume: Option<Key>,
}

/// `keys` are those that can match, in order, unless the table is ordered by position.
pub(crate) fn within<'a>(
    scan: &'a mut Scan<'_>,
    sieve: Sieve,
    (span, keys): (&Span, Option<&[Span]>),
    (places, labels, zones): (Places<'_>, Option<&Labels>, usize),
    page: Page<'a>,
) -> Result<Found, Stop> {
    // Each page first walks down to where the last one ended, and that must not be most of its work.
    let edges = labels.map_or(0, Labels::cost)
        + if let Places::Points(stencil) = places { stencil.patch().cost() } else { 0 };
    let work_max = scan.meter.spent() + PAGE_WORK_MAX.max(edges * PAGE_WORK_PER_EDGE);
    let mut walk = Walk { scan, sieve, page, zones, work_max, is_full: false, resume: None };
    match (places, keys) {
        (Places::Points(stencil), None) => {
            let whole = walk.scan.within(span)?;
            for &cell in stencil.cells() {
                if span.intersection(&Span::of_cell(cell)).is_some() {
                    walk.visit(cell, Some(stencil.patch()), labels, |scan| scan.clip(&whole, cell))?;
                }
            }
        }
        (Places::All, None) => {
            let whole = walk.scan.within(span)?;
            walk.descend(Cell::WORLD, None, labels, whole)?;
        }
        (Places::Shapes(area), None) => {
            let whole = walk.scan.within(span)?;
            walk.visit_shapes(Cell::WORLD, area, whole)?;
        }
        (_, Some(keys)) => {
            walk.sweep(keys.iter().filter_map(|own| own.intersection(span)), places, labels)?
        }
    }
    let (found, left_out) = walk.page.finish(walk.scan)?;
    let covered =
        Span { start: span.start.clone(), end: left_out.or(walk.resume).or_else(|| span.end.clone()) };
    Ok(Found { covered, examined: walk.sieve.examined, ..found })
}

impl Walk<'_, '_> {
    /// `area` and `labels` are as seen from a larger cell.
    fn visit(
        &mut self,
        cell: Cell,
        area: Option<&Patch>,
        labels: Option<&Labels>,
        rows: impl FnOnce(&mut Scan<'_>) -> Result<Stretch, Stop>,
    ) -> Result<(), Stop> {
        if self.resume.is_some() {
            return Ok(());
        }
        self.scan.meter.charge(
            CELL_WORK
                + area.map_or(0, Patch::cost)
                + labels.map_or(0, |labels| labels.cost() + labels.whole()),
        )?;
        let patch = match area.map_or(Overlap::Inside, |area| area.narrow(cell)) {
            Overlap::Outside => return Ok(()),
            Overlap::Inside => None,
            Overlap::Partly(patch) => Some(patch),
        };
        let labels = labels.map(|labels| labels.narrow(cell));
        if labels.as_ref().and_then(Labels::shared).is_some_and(<[_]>::is_empty) {
            return Ok(());
        }
        let stretch = rows(self.scan)?;
        self.descend(cell, patch.as_ref(), labels.as_ref(), stretch)
    }

    fn descend(
        &mut self,
        cell: Cell,
        area: Option<&Patch>,
        labels: Option<&Labels>,
        stretch: Stretch,
    ) -> Result<(), Stop> {
        let leaf = area
            .map_or(usize::MAX, Patch::points_per_leaf)
            .min(labels.map_or(usize::MAX, Labels::points_per_leaf));
        let Some(children) = (stretch.len() > leaf).then(|| cell.children()).flatten() else {
            return self.take(
                stretch,
                area.map_or(Test::Nothing, Test::Patch),
                labels.map_or(Labeller::None, Labeller::InCell),
            );
        };
        for (child, stretch) in children.into_iter().zip(self.scan.quarter(stretch, &children)?) {
            if !stretch.is_empty() {
                self.visit(child, area, labels, |_| Ok(stretch))?;
            }
        }
        Ok(())
    }

    fn visit_shapes(&mut self, cell: Cell, area: &Area, mut own: Stretch) -> Result<(), Stop> {
        if self.resume.is_some() || own.is_empty() {
            return Ok(());
        }
        self.scan.meter.charge(CELL_WORK + area.cost(0))?;
        match (area.overlap_with_shapes(cell), cell.shape_children()) {
            (Overlap::Outside, _) => Ok(()),
            (Overlap::Inside, _) => self.take(own, Test::Nothing, Labeller::None),
            (_, Some(children)) if own.len() > SHAPES_PER_LEAF => {
                let quarters = self.scan.quarter_shapes(&mut own, &children)?;
                self.take(own, Test::Shapes(area), Labeller::None)?;
                children
                    .into_iter()
                    .zip(quarters)
                    .try_for_each(|(child, rows)| self.visit_shapes(child, area, rows))
            }
            _ => self.take(own, Test::Shapes(area), Labeller::None),
        }
    }

    /// Tests the rows of spans in which places come in no order.
    fn sweep(
        &mut self,
        spans: impl Iterator<Item = Span>,
        places: Places<'_>,
        labels: Option<&Labels>,
    ) -> Result<(), Stop> {
        let (mut area, mut labels) = (None, labels.cloned().map(Locator::new));
        for span in spans {
            if self.resume.is_some() {
                break;
            }
            let test = match places {
                Places::All => Test::Nothing,
                Places::Points(stencil) => Test::Scattered(
                    area.get_or_insert_with(|| Locator::new(Overlap::Partly(stencil.patch().clone()))),
                ),
                Places::Shapes(area) => Test::Shapes(area),
            };
            let stretch = self.scan.within(&span)?;
            self.take(stretch, test, labels.as_mut().map_or(Labeller::None, Labeller::Scattered))?;
        }
        Ok(())
    }

    /// Tests the rows of one cell or span.
    fn take(
        &mut self,
        mut rest: Stretch,
        mut test: Test<'_>,
        mut labeller: Labeller<'_>,
    ) -> Result<(), Stop> {
        // The labels of all the rows, unless they depend on the positions.
        let (shared, label_work) = match labeller {
            Labeller::None => (Some(None), 0),
            Labeller::InCell(labels) => (labels.shared().map(Some), labels.cost() + labels.whole()),
            Labeller::Scattered(_) => (None, LOCATE_WORK),
        };
        let labels_max =
            if matches!(labeller, Labeller::InCell(_)) { label_work.min(self.zones) } else { self.zones };
        let step_max = (PAGE_WORK_MAX / label_work.max(1)).min(STEP_PAIRS_MAX / labels_max.max(1));
        let shared = shared.filter(|_| matches!(test, Test::Nothing));
        while !rest.is_empty() {
            if self.is_full {
                self.resume = self.scan.least_key(&rest, 0)?;
                break;
            }
            let meter = self.scan.meter;
            if let Some(labels) = shared.filter(|_| self.page.only_counts() && !self.sieve.has_filter()) {
                meter.charge(rest.len() / 256)?;
                self.page.count(labels, self.scan.live(&std::mem::take(&mut rest)) as u64);
            } else {
                let step = self.page.step_rows(shared == Some(None), self.sieve.examined);
                let step = self.scan.take_first(&mut rest, step.min(step_max).max(1))?;
                meter.charge(step.len() * label_work)?;
                self.sift(&step, &mut test, &mut labeller, shared)?;
            }
            self.is_full = self.page.end_step(self.scan)? || meter.spent() > self.work_max;
        }
        Ok(())
    }

    #[inline]
    fn sift(
        &mut self,
        step: &Stretch,
        test: &mut Test<'_>,
        labeller: &mut Labeller<'_>,
        shared: Option<Option<&[u64]>>,
    ) -> Result<(), Stop> {
        let (meter, Self { scan, sieve, page, .. }) = (self.scan.meter, self);
        if let Some(labels) = shared {
            return sieve.anywhere(scan, step, |passed| match labels {
                Some(labels) => {
                    page.add_labelled(&passed, |_| labels);
                    Ok(())
                }
                None => page.add(passed, meter),
            });
        }
        if let Test::Shapes(area) = test {
            let is_placed = |shape: Figure<'_>| {
                meter.charge(area.cost(shape.len())).and_then(|()| Ok(area.selects(shape)?))
            };
            return sieve.by_shape(scan, step, is_placed, |passed, _| page.add(passed, meter));
        }
        let accept = |passed: Passed<'_, '_>, lons: &[f64], lats: &[f64]| {
            match labeller {
                Labeller::None => return page.add(passed, meter),
                Labeller::InCell(labels) => page.add_labelled(&passed, |row| labels.of(lons[row], lats[row])),
                Labeller::Scattered(locator) => {
                    let mut pairs = 0;
                    page.add_labelled(&passed, |row| {
                        let (lon, lat) = (lons[row], lats[row]);
                        let labels = Point::new(lon, lat)
                            .map(|point| locator.at(point).of(lon, lat))
                            .unwrap_or_default();
                        pairs += labels.len();
                        labels
                    });
                    meter.charge(pairs)?;
                }
            }
            Ok(())
        };
        match test {
            Test::Patch(patch) => {
                meter.charge(step.len() * patch.cost())?;
                sieve.by_position(scan, step, |lon, lat| patch.contains(lon, lat), accept)
            }
            Test::Scattered(locator) => {
                meter.charge(step.len() * LOCATE_WORK)?;
                let is_placed =
                    |lon, lat| Point::new(lon, lat).is_ok_and(|point| locator.at(point).contains(lon, lat));
                sieve.by_position(scan, step, is_placed, accept)
            }
            Test::Nothing | Test::Shapes(_) => sieve.by_position(scan, step, |_, _| true, accept),
        }
    }
}
