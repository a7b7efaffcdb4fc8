//! Checks against independent answers, with inputs that crowd the poles, ±180 and the edges of cells.

mod areas;
mod cells;
mod conformance;
mod distances;
mod jts;
mod shapes;

use fastrand::Rng;

use crate::{Cell, EARTH_RADIUS_METERS, Point, Rect};

/// Runs `case` once for each seed.
fn for_seeds(count: u64, mut case: impl FnMut(&mut Rng)) {
    (0..count).for_each(|seed| case(&mut Rng::with_seed(seed)));
}

/// A number in `low..=high`: often an end, a dyadic fraction of the way, or just beside one of those.
fn between(rng: &mut Rng, low: f64, high: f64) -> f64 {
    let steps = 1u64 << rng.u8(..=32);
    let share = match rng.u8(..4) {
        0 => f64::from(rng.u8(..=1)),
        1 => rng.u64(..=steps) as f64 / steps as f64,
        _ => rng.f64(),
    };
    let number = low + share * (high - low);
    let nudged = match rng.u8(..8) {
        0 => number.next_up(),
        1 => number.next_down(),
        2 => number + (rng.f64() - 0.5) * (high - low) / steps as f64,
        _ => number,
    };
    nudged.clamp(low, high)
}

fn point_in(rng: &mut Rng, rect: &Rect) -> Point {
    Point::new(between(rng, rect.west, rect.east), between(rng, rect.south, rect.north)).unwrap()
}

fn anywhere(rng: &mut Rng) -> Point {
    point_in(rng, &Rect { west: -180.0, south: -90.0, east: 180.0, north: 90.0 })
}

/// A point in the cell of this level that holds `centre`, or in one up to two steps away.
fn near(rng: &mut Rng, centre: Point, level: u8) -> Point {
    let cell = Cell::containing(centre, level);
    let cell = cell.neighbour(rng.i8(-2..=2), rng.i8(-2..=2)).unwrap_or(cell);
    point_in(rng, &cell.bounds())
}

/// A point at any scale from `centre`, or from its antipode, or at another longitude.
fn related(rng: &mut Rng, centre: Point) -> Point {
    let around = match rng.u8(..8) {
        0 => Point::new(centre.lon() - 180f64.copysign(centre.lon()), -centre.lat()).unwrap(),
        1 => Point::new(anywhere(rng).lon(), centre.lat()).unwrap(),
        _ => centre,
    };
    let level = level(rng);
    near(rng, around, level)
}

fn level(rng: &mut Rng) -> u8 {
    rng.u8(..=Cell::LEVEL_MAX)
}

fn holds(cells: &[Cell], point: Point) -> bool {
    cells.iter().any(|cell| (cell.first_key()..=cell.last_key()).contains(&point.geohash()))
}

/// The distance by the angle between two vectors, which is accurate to some nanometres at every range.
fn vector_meters(a: Point, b: Point) -> f64 {
    let [a, b] = [a, b].map(|point| {
        let (lon, lat) = (point.lon().to_radians(), point.lat().to_radians());
        [lat.cos() * lon.cos(), lat.cos() * lon.sin(), lat.sin()]
    });
    let length = |sign: f64| a.iter().zip(b).map(|(a, b)| (a + sign * b).powi(2)).sum::<f64>().sqrt();
    2.0 * length(-1.0).atan2(length(1.0)) * EARTH_RADIUS_METERS
}

/// How far two formulas may differ by rounding.
const TOLERANCE_METERS: f64 = 1e-6;
