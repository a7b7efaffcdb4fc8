//! Finds the nearest rows: nine cells, widened until exact.
//!
//! The cells begin at the level where the point's own holds about k rows. Among them the search always
//! opens the cell that could be nearest, quarters it if it has many rows, and skips it if it cannot beat
//! the k-th distance. Nine cells alone can be wrong, as a nearer row may lie just outside. So while the
//! k-th distance exceeds the distance to their rim, the search goes on with nine larger cells.
//!
//! A shape can reach out of its cell, so shapes are searched in the same way, but from the whole world down.
//!
//! A table that is not ordered by position has no cells to look in, so all its rows are measured.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use arrow_array::{BinaryArray, Float64Array};
use ninecell_geo::{Cell, Figure, Neighbourhood, Origin, Point, Rect};
use ninecell_model::limits::{EACH_PAIRS_MAX, NEAREST_BYTES_MAX, NEAREST_MAX};
use ninecell_model::wire::Found;
use ninecell_model::{Batch, ColumnId, Key, KeyPart, Schema, Span, invalid};

use crate::sieve::{Passed, Sieve};
use crate::within::SHAPES_PER_LEAF;
use crate::{Place, Scan, Stop, Stretch};

const LEAF_ROWS: usize = 32;
/// A filter costs little for each row but something for each call, and leaves fewer rows to measure.
const FILTERED_LEAF_ROWS: usize = 512;
const STEP_ROWS_MAX: usize = 2_048;
const DISTANCE_WORK: usize = 10;
const SHAPE_DISTANCE_WORK: usize = 400;

/// What a search is for.
#[derive(Clone, Copy)]
pub(crate) struct Sought<'a> {
    pub(crate) point: Point,
    /// So many of the nearest rows, or else all shapes that hold the point.
    pub(crate) k: Option<usize>,
    pub(crate) radius_meters: f64,
    /// The rank at which this page begins.
    pub(crate) from: Option<&'a Key>,
}

/// Rows and the bits of their distances, which sort as the distances do.
pub(crate) type Ranking = Vec<(u64, Place)>;

struct Search<'a, 'b> {
    scan: &'a mut Scan<'b>,
    sieve: &'a mut Sieve,
    schema: &'a Schema,
    sought: Sought<'a>,
    origin: Origin,
    k: usize,
    /// No row farther than this can be in the answer.
    bound_meters: f64,
    best: Ranking,
    /// How many of them are sorted.
    settled: usize,
}

pub(crate) fn nearest(
    scan: &mut Scan<'_>,
    mut sieve: Sieve,
    schema: &Schema,
    span: &Span,
    sought: Sought<'_>,
    columns: &[ColumnId],
) -> Result<Found, Stop> {
    let whole = scan.within(span)?;
    let (best, level) = rank(scan, &mut sieve, schema, &whole, sought)?;
    let (distances, places): (Vec<_>, Vec<_>) =
        best.iter().map(|&(bits, place)| (f64::from_bits(bits), place)).unzip();
    let rows = with_ids(scan, schema, &places, columns)?
        .with(ColumnId::DISTANCE, Arc::new(Float64Array::from(distances)));
    let matched = rows.len() as u64;
    Ok(Found { covered: span.clone(), examined: sieve.examined, matched, rows, level, ..Found::default() })
}

/// The rows of `whole` that are sought, in order, and the level of the nine cells that proved it.
pub(crate) fn rank(
    scan: &mut Scan<'_>,
    sieve: &mut Sieve,
    schema: &Schema,
    whole: &Stretch,
    sought: Sought<'_>,
) -> Result<(Ranking, Option<u8>), Stop> {
    let Sought { point, k, radius_meters, .. } = sought;
    if k.is_some_and(|k| !(1..=NEAREST_MAX).contains(&k)) || radius_meters.is_nan() || radius_meters < 0.0 {
        return Err(invalid!("k must be between 1 and {NEAREST_MAX}, and the distance zero or more").into());
    }
    let (origin, k, best) = (Origin::new(point), k.unwrap_or(EACH_PAIRS_MAX + 1), Vec::new());
    let mut search =
        Search { scan, sieve, schema, sought, origin, k, bound_meters: radius_meters, best, settled: 0 };
    let level = match (schema.is_spatial(), schema.shape().is_some() || sought.k.is_none()) {
        (true, false) => Some(search.widen(whole)?),
        (true, true) => search.explore_shapes(whole.clone()).map(|()| None)?,
        (false, false) => search.measure(whole.clone(), None).map(|()| None)?,
        (false, true) => search.measure_shapes(whole.clone()).map(|()| None)?,
    };
    search.settle()?;
    Ok((search.best, level))
}

/// Whether the tail of each key is the row's id and nothing else.
fn tails_are_ids(schema: &Schema) -> bool {
    schema.leading() == [KeyPart::Geohash]
}

/// The rows at `places`, with the bytes of their ids as their tails.
pub(crate) fn with_ids(
    scan: &mut Scan<'_>,
    schema: &Schema,
    places: &[Place],
    columns: &[ColumnId],
) -> Result<Batch, Stop> {
    let rows = if tails_are_ids(schema) || places.is_empty() {
        scan.gather(places, &[columns, &[ColumnId::TAIL]].concat(), NEAREST_BYTES_MAX)?
    } else {
        let ids = schema.ids(&scan.gather_all(places, schema.primary_key())?);
        scan.gather(places, columns, NEAREST_BYTES_MAX)?.map(|rows| rows.with(ColumnId::TAIL, Arc::new(ids)))
    };
    let too_large = || {
        invalid!(
            "the nearest rows take over the limit of {NEAREST_BYTES_MAX} bytes; ask for fewer rows or columns"
        )
    };
    Ok(rows.ok_or_else(too_large)?)
}

/// The finest level at which the point's cell holds about `rows` rows, judging by the largest run.
fn density_level(scan: &mut Scan<'_>, whole: &Stretch, point: Point, rows: usize) -> Result<u8, Stop> {
    let runs = scan.readers.iter_mut().zip(&whole.0);
    let Some((reader, all)) = runs.max_by_key(|(_, all)| all.len()) else { return Ok(0) };
    let head = point.geohash();
    let middle = reader.seek(head, all)?;
    let mut shared_bits = 0;
    for row in [middle.wrapping_sub(rows), middle + rows].into_iter().filter(|row| all.contains(row)) {
        shared_bits = shared_bits.max((reader.head(row)? ^ head).leading_zeros());
    }
    Ok(shared_bits as u8 / 2)
}

impl Search<'_, '_> {
    /// Searches ever larger cells around the point. Returns their last level.
    fn widen(&mut self, whole: &Stretch) -> Result<u8, Stop> {
        let (point, origin, k) = (self.sought.point, self.origin, self.k);
        let mut level =
            density_level(self.scan, whole, point, if self.sieve.has_filter() { 8 * k } else { k })?;
        let mut searched: Option<Neighbourhood> = None;
        level = level.max(Neighbourhood::covering(&origin, self.bound_meters).level());
        loop {
            let nine = Neighbourhood::around(point, level);
            self.explore(whole, nine.cells(), searched.as_ref().map_or(&[], Neighbourhood::cells))?;
            if nine.clearance_meters(&origin) >= self.bound_meters {
                return Ok(level);
            }
            let enough = Neighbourhood::covering(&origin, self.bound_meters).level();
            let next = if self.best.len() == k { enough } else { enough.max(level - 2) };
            (level, searched) = (next.min(level - 1), Some(nine));
        }
    }

    /// Searches `cells`, but for the smaller ones within them that are `searched` already.
    fn explore(&mut self, whole: &Stretch, cells: &[Cell], searched: &[Cell]) -> Result<(), Stop> {
        let leaf_rows = if self.sieve.has_filter() { FILTERED_LEAF_ROWS } else { LEAF_ROWS }.max(self.k / 16);
        // A cell's rows are looked up when it is opened, as most of the nine never are.
        let mut waiting: Vec<(Cell, Option<Stretch>)> = cells.iter().map(|&cell| (cell, None)).collect();
        let least = |origin: &Origin, cell: Cell| origin.least_meters(&cell.bounds()).to_bits();
        let mut queue: BinaryHeap<_> =
            cells.iter().zip(0..).map(|(&cell, slot)| Reverse((least(&self.origin, cell), slot))).collect();

        while let Some(Reverse((_, slot))) =
            queue.pop().filter(|Reverse((bits, _))| *bits <= self.bound_meters.abs().to_bits())
        {
            let (cell, known): (Cell, _) = (waiting[slot].0, waiting[slot].1.take());
            if searched.contains(&cell) {
                continue;
            }
            let stretch = known.map_or_else(|| self.scan.clip(whole, cell), Ok)?;
            // The longer a search has gone on, the less it gains by looking at little at a time.
            let leaf_rows = leaf_rows.max(self.sieve.examined as usize / 8);
            let must_split = stretch.len() > leaf_rows || searched.iter().any(|&done| cell.contains(done));
            let Some(children) = cell.children().filter(|_| must_split) else {
                self.measure(stretch, (cell.level() == Cell::LEVEL_MAX).then(|| cell.first_key()))?;
                continue;
            };
            self.scan.meter.charge(4 * DISTANCE_WORK)?;
            for (child, stretch) in children.into_iter().zip(self.scan.quarter(stretch, &children)?) {
                if !stretch.is_empty() {
                    queue.push(Reverse((least(&self.origin, child), waiting.len())));
                    waiting.push((child, Some(stretch)));
                }
            }
        }
        self.settle()
    }

    /// `head` is given if all the rows have the same.
    fn measure(&mut self, mut rest: Stretch, head: Option<u64>) -> Result<(), Stop> {
        while !rest.is_empty() {
            let beaten = head.map(|head| self.beaten_position(head)).transpose()?.flatten();
            let step = self.scan.take_first(&mut rest, STEP_ROWS_MAX)?;
            let reach = self.origin.reach(self.bound_meters);
            let mut measured = 0;
            let accept = |passed: Passed<'_, '_>, lons: &[f64], lats: &[f64]| {
                measured += passed.rows.len();
                for (place, &row) in passed.places().zip(passed.rows) {
                    let meters = self.origin.distance_meters(lons[row as usize], lats[row as usize]);
                    if meters <= self.bound_meters && self.sought.is_due(meters) {
                        self.best.push((meters.to_bits(), place));
                    }
                }
                Ok(())
            };
            let is_placed = |lon, lat| beaten != Some((lon, lat)) && reach.may_contain(lon, lat);
            self.sieve.by_position(self.scan, &step, is_placed, accept)?;
            self.scan.meter.charge(measured * DISTANCE_WORK)?;
            self.tighten()?;
        }
        Ok(())
    }

    /// A cell's own shapes are measured after any child that is nearer, which mostly rules the large ones out.
    fn explore_shapes(&mut self, whole: Stretch) -> Result<(), Stop> {
        let mut waiting = vec![(Some(Cell::WORLD), whole)];
        let mut queue = BinaryHeap::from([(Reverse(0), 0)]);
        while let Some((least, slot)) =
            queue.pop().filter(|(Reverse(bits), _)| *bits <= self.bound_meters.abs().to_bits())
        {
            let (cell, mut own) = std::mem::take(&mut waiting[slot]);
            let Some(children) = cell.and_then(Cell::shape_children).filter(|_| own.len() > SHAPES_PER_LEAF)
            else {
                self.measure_shapes(own)?;
                continue;
            };
            self.scan.meter.charge(4 * DISTANCE_WORK)?;
            let quarters = self.scan.quarter_shapes(&mut own, &children)?;
            queue.push((least, waiting.len()));
            waiting.push((None, own));
            for (child, rows) in children.into_iter().zip(quarters).filter(|(_, rows)| !rows.is_empty()) {
                queue.push((Reverse(self.sought.least_meters(&child.reach()).to_bits()), waiting.len()));
                waiting.push((Some(child), rows));
            }
        }
        Ok(())
    }

    fn measure_shapes(&mut self, mut rest: Stretch) -> Result<(), Stop> {
        while !rest.is_empty() {
            let step =
                self.scan.take_first(&mut rest, SHAPES_PER_LEAF.max(self.sieve.examined as usize / 8))?;
            let (sought, bound_meters, meter) = (self.sought, self.bound_meters, self.scan.meter);
            meter.charge(step.len() * DISTANCE_WORK)?;
            let is_placed = |shape: Figure<'_>| {
                Ok(shape.bounds().is_some_and(|bounds| sought.least_meters(&bounds) <= bound_meters))
            };
            let accept = |passed: Passed<'_, '_>, shapes: &BinaryArray| {
                for (place, &row) in passed.places().zip(passed.rows) {
                    let shape = Figure::new(shapes.value(row as usize));
                    meter.charge(SHAPE_DISTANCE_WORK + shape.len() / 16)?;
                    let meters = match sought.k {
                        Some(_) => Figure::with_point(sought.point, |point| {
                            shape.distance_meters(point, bound_meters)
                        })?,
                        None => shape.holds(sought.point).then_some(0.0),
                    };
                    self.best.extend(
                        meters
                            .filter(|&meters| sought.is_due(meters))
                            .map(|meters| (meters.to_bits(), place)),
                    );
                }
                Ok(())
            };
            self.sieve.by_shape(self.scan, &step, is_placed, accept)?;
            self.tighten()?;
        }
        Ok(())
    }

    /// For a large k, sorting after every cell would cost more than the tighter bound saves.
    fn tighten(&mut self) -> Result<(), Stop> {
        if self.best.len() >= self.k && self.best.len() > self.settled + self.k / 8 {
            self.settle()
        } else {
            Ok(())
        }
    }

    /// The position of the k-th row, if it has this head. Rows of one head come in the order of their ids, so
    /// those that are still to come at that position all lose the tie. A depot can have a million of them.
    fn beaten_position(&mut self, head: u64) -> Result<Option<(f64, f64)>, Stop> {
        let (Some(&(_, last)), Some((lon, lat))) =
            (self.best[..self.settled].get(self.k - 1), self.schema.position())
        else {
            return Ok(None);
        };
        let row = self.scan.gather_all(&[last], &[ColumnId::HEAD, lon, lat])?;
        let is_own = tails_are_ids(self.schema) && row.unsigned(ColumnId::HEAD) == [head];
        Ok(is_own.then(|| (row.floats(lon)[0], row.floats(lat)[0])))
    }

    /// Keeps the k best, in order, and tightens the bound.
    fn settle(&mut self) -> Result<(), Stop> {
        if self.best.len() > self.settled {
            self.scan.meter.charge(self.best.len())?;
            self.sort()?;
            self.drop_earlier_pages()?;
            self.best.truncate(self.k);
            self.settled = self.best.len();
        }
        if let Some(&(bits, _)) = self.best.get(self.k - 1) {
            self.bound_meters = f64::from_bits(bits);
        }
        Ok(())
    }

    /// Sorts the best rows by distance, and then by id.
    fn sort(&mut self) -> Result<(), Stop> {
        if tails_are_ids(self.schema) {
            return self.scan.sort_ranked(&mut self.best);
        }
        self.best.sort_by_key(|&(bits, _)| bits);
        for tied in self.best.chunk_by_mut(|a, b| a.0 == b.0).filter(|tied| tied.len() > 1) {
            let places: Vec<_> = tied.iter().map(|&(_, place)| place).collect();
            let ids = self.schema.ids(&self.scan.gather_all(&places, self.schema.primary_key())?);
            let mut order: Vec<_> = (0..places.len()).collect();
            order.sort_by_key(|&row| ids.value(row));
            tied.iter_mut().zip(order).for_each(|((_, slot), row)| *slot = places[row]);
        }
        Ok(())
    }

    /// Of the sorted rows that are just as far as the first of this page, drops those with lower ids.
    fn drop_earlier_pages(&mut self) -> Result<(), Stop> {
        let Some(from) = self.sought.from else { return Ok(()) };
        let tied = self.best.iter().take_while(|&&(bits, _)| bits == from.head);
        let places: Vec<_> = tied.map(|&(_, place)| place).collect();
        if !places.is_empty() {
            let ids = self.schema.ids(&self.scan.gather_all(&places, self.schema.primary_key())?);
            self.best.drain(..ids.iter().flatten().take_while(|&id| id < &from.tail[..]).count());
        }
        Ok(())
    }
}

impl Sought<'_> {
    /// Whether a row at this distance can be on this page or a later one.
    #[inline]
    fn is_due(&self, meters: f64) -> bool {
        self.from.is_none_or(|from| meters.to_bits() >= from.head)
    }

    /// Nothing in `rect` is nearer than this.
    fn least_meters(&self, rect: &Rect) -> f64 {
        let point = Rect::from(self.point);
        match self.k {
            Some(_) => point.least_meters(rect),
            None if point.meets(*rect) => 0.0,
            None => f64::INFINITY,
        }
    }
}
