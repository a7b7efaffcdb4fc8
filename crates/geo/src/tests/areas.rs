use fastrand::Rng;
use geo::{Coord, Intersects, LineString, MultiPolygon, Polygon};

use super::{TOLERANCE_METERS, anywhere, between, for_seeds, holds, related, vector_meters};
use crate::{Area, Cell, Overlap, Point};

/// Checks every way of asking whether each point is in `area`, and returns how many are.
fn check(rng: &mut Rng, area: &Area, points: impl IntoIterator<Item = (Point, bool)>) -> usize {
    let shape = area.prepare();
    let cells_max = rng.usize(9..64);
    let cover = shape.cover(cells_max, |_| true);
    assert!(cover.len() <= cells_max && cover.is_sorted_by(|a, b| a.last_key() < b.first_key()), "{area:?}");
    let mut inside = 0;
    for (point, expected) in points {
        assert_eq!(shape.contains(point), expected, "{point:?} in {area:?}");
        assert!(!expected || holds(shape.cells(), point), "{point:?} is outside the cells of {area:?}");
        assert!(!expected || holds(&cover, point), "{point:?} is outside the cover of {area:?}");
        let mut patch = shape.patch().clone();
        // A search may start at any level, and skip some.
        for level in (0..=Cell::LEVEL_MAX).filter(|_| rng.u8(..4) > 0) {
            let (found, rest) = match patch.narrow(Cell::containing(point, level)) {
                Overlap::Outside => (false, None),
                Overlap::Inside => (true, None),
                Overlap::Partly(rest) => (rest.contains(point.lon(), point.lat()), Some(rest)),
            };
            assert_eq!(found, expected, "{point:?} at level {level} in {area:?}");
            let Some(rest) = rest else { break };
            patch = rest;
        }
        inside += usize::from(expected);
    }
    inside
}

/// The position at these degrees, if there is one, with its longitude brought into range.
fn wrapped(rng: &mut Rng, lon: f64, lat: f64) -> Option<Point> {
    let lon = rng.choice(copies(lon).filter(|lon| lon.abs() <= 180.0).collect::<Vec<_>>())?;
    Point::new(lon, lat).ok()
}

/// The same meridian in each copy of the world.
fn copies(lon: f64) -> impl Iterator<Item = f64> {
    (-2..=2).map(move |turns| lon + 360.0 * f64::from(turns))
}

/// A coarse grid, so that many points fall on vertices and edges, and many edges on those of cells.
struct Grid {
    corner: Coord,
    step: f64,
}

impl Grid {
    const STEPS: u8 = 8;

    fn new(rng: &mut Rng) -> Self {
        let step = rng.choice([22.5, 11.25, 1.0, 3.0, 45.0 / 1024.0, 45.0 / f64::from(1 << 28)]).unwrap();
        let size = step * f64::from(Self::STEPS);
        let x =
            rng.choice([0.0, 45.0, 180.0, -180.0, 360.0]).unwrap() - step * f64::from(rng.u8(..=Self::STEPS));
        let y = rng.choice([-90.0, -size / 2.0, 90.0 - size]).unwrap();
        Self { corner: Coord { x, y }, step }
    }

    /// A place on the grid when each step is cut into `parts`.
    fn place(&self, rng: &mut Rng, parts: u8) -> Coord {
        let mut offset = || f64::from(rng.u8(..=Self::STEPS * parts)) / f64::from(parts) * self.step;
        self.corner + Coord { x: offset(), y: offset() }
    }

    fn points(&self, rng: &mut Rng) -> Vec<Point> {
        let mut point = |parts| {
            let Coord { x, y } = self.place(rng, parts);
            let y = rng.choice([y, y, y, y.next_up(), y.next_down(), y + self.step / 3.0]).unwrap();
            // An orientation test is exact only while its products do not underflow.
            wrapped(rng, x, if y.is_subnormal() { y.signum() * 1e-30 } else { y })
        };
        [1, 2, 4, 16].repeat(15).into_iter().filter_map(&mut point).collect()
    }
}

fn check_polygons(rng: &mut Rng, polygons: Vec<Polygon>, points: &[Point]) -> usize {
    let holds = |point: Point| {
        let holds_copy = |x| polygons.iter().any(|polygon| polygon.intersects(&Coord { x, y: point.lat() }));
        (point, copies(point.lon()).any(holds_copy))
    };
    check(rng, &Area::polygon(MultiPolygon(polygons.clone())).unwrap(), points.iter().copied().map(holds))
}

#[test]
fn polygons_on_a_grid_agree_with_geo() {
    let (mut inside, mut holes) = (0, 0);
    for_seeds(3_000, |rng| {
        use geo::Validation;
        let grid = Grid::new(rng);
        let mut polygons = Vec::new();
        for _ in 0..rng.u8(1..=3) {
            let mut ring = |corners| (0..corners).map(|_| grid.place(rng, 1)).collect::<LineString>();
            let simple =
                std::iter::repeat_with(|| Polygon::new(ring(5), vec![])).find(Polygon::is_valid).unwrap();
            let holed = (0..10)
                .map(|_| Polygon::new(simple.exterior().clone(), vec![ring(3)]))
                .find(Polygon::is_valid);
            holes += usize::from(holed.is_some());
            polygons.push(holed.unwrap_or(simple));
        }
        let points = grid.points(rng);
        inside += check_polygons(rng, polygons, &points);
    });
    assert!(inside > 30_000 && holes > 100, "{inside} points were inside, and {holes} polygons had holes");
}

/// Some of these triangles are flat, and hold only their boundary.
#[test]
fn thin_and_repeated_vertices_do_not_matter() {
    let mut inside = 0;
    for_seeds(2_000, |rng| {
        let grid = Grid::new(rng);
        let corners = [(); 3].map(|()| grid.place(rng, 1));
        let ring = corners.into_iter().flat_map(|corner| vec![corner; rng.usize(1..=3)]).chain([corners[0]]);
        let (polygon, points) = (Polygon::new(ring.collect(), vec![]), grid.points(rng));
        inside += check_polygons(rng, vec![polygon], &points);
    });
    assert!(inside > 5_000, "{inside}");
}

#[test]
fn stars_at_arbitrary_coordinates_agree_with_geo() {
    let mut inside = 0;
    for_seeds(300, |rng| {
        let centre = Coord { x: between(rng, -150.0, 150.0), y: between(rng, -60.0, 60.0) };
        let (size, count) = (25.0 * 0.5f64.powi(rng.i32(0..24)), rng.u8(4..60));
        let vertex = |place| {
            let (y, x) = (f64::from(place) / f64::from(count) * std::f64::consts::TAU).sin_cos();
            centre + Coord { x, y } * size * (0.1 + rng.f64())
        };
        let star = Polygon::new((0..count).map(vertex).collect(), vec![]);
        // Rounding leaves a point that is meant for an edge just to one side of it.
        let places = star.exterior().lines().flat_map(|edge| {
            [
                edge.start,
                edge.start + edge.delta() * rng.f64(),
                centre + (edge.start - centre) * 2.0 * rng.f64(),
            ]
        });
        let points: Vec<_> = places.filter_map(|place| Point::new(place.x, place.y).ok()).collect();
        inside += check_polygons(rng, vec![star], &points);
    });
    assert!(inside > 10_000, "{inside}");
}

#[test]
fn a_polygon_that_crosses_itself_holds_what_it_encloses_an_odd_number_of_times() {
    let ring =
        [(0, 0), (6, 0), (6, 4), (2, 4), (2, 2), (4, 2), (4, 6), (0, 6)].map(|(x, y)| (x.into(), y.into()));
    let area = Area::polygon(Polygon::new(Vec::<(f64, f64)>::from(ring).into(), vec![])).unwrap();
    let points = [(1.0, 1.0, true), (5.0, 3.0, true), (3.0, 3.0, false), (4.0, 3.0, true), (5.0, 5.0, false)];
    let points = points.map(|(lon, lat, inside)| (Point::new(lon, lat).unwrap(), inside));
    assert_eq!(check(&mut Rng::with_seed(0), &area, points), 3);
}

#[test]
fn boxes_agree_with_comparisons() {
    let mut inside = 0;
    for_seeds(3_000, |rng| {
        let a = anywhere(rng);
        let b = related(rng, a);
        let (west, east, south, north) = (a.lon(), b.lon(), a.lat().min(b.lat()), a.lat().max(b.lat()));
        let spans =
            |lon: f64| if west <= east { west <= lon && lon <= east } else { west <= lon || lon <= east };
        let mut point = |_| {
            let lons = [west, east, related(rng, a).lon(), related(rng, b).lon(), 180.0, -180.0];
            let lat = if rng.bool() { between(rng, south, north) } else { related(rng, a).lat() };
            let lon = rng.choice(lons).unwrap();
            let expected =
                (south..=north).contains(&lat) && (spans(lon) || lon.abs() == 180.0 && spans(-lon));
            (Point::new(lon, lat).unwrap(), expected)
        };
        let points: Vec<_> = (0..30).map(&mut point).collect();
        inside += check(rng, &Area::bbox(west, south, east, north).unwrap(), points);
    });
    assert!(inside > 20_000, "{inside}");
}

#[test]
fn boxes_may_run_past_180() {
    let mut inside = 0;
    for_seeds(2_000, |rng| {
        let grid = Grid::new(rng);
        let rect = geo::Rect::new(grid.place(rng, 1), grid.place(rng, 1));
        let holds = |point: Point| copies(point.lon()).any(|x| rect.intersects(&Coord { x, y: point.lat() }));
        let points = grid.points(rng).into_iter().map(|point| (point, holds(point)));
        inside +=
            check(rng, &Area::bbox(rect.min().x, rect.min().y, rect.max().x, rect.max().y).unwrap(), points);
    });
    assert!(inside > 10_000, "{inside}");
}

#[test]
fn circles_agree_with_vectors_and_hold_their_rims() {
    let mut inside = 0;
    for_seeds(3_000, |rng| {
        let centre = anywhere(rng);
        let rim = related(rng, centre);
        let radius_meters = centre.distance_meters(rim);
        let candidates = [centre, rim].repeat(10).into_iter().map(|around| related(rng, around));
        let decided = candidates.filter_map(|point| {
            let excess = vector_meters(centre, point) - radius_meters;
            (excess.abs() > TOLERANCE_METERS).then_some((point, excess < 0.0))
        });
        let points: Vec<_> = decided.chain([(centre, true), (rim, true)]).collect();
        inside += check(rng, &Area::circle(centre, radius_meters).unwrap(), points);
    });
    assert!(inside > 20_000, "{inside}");
}

#[test]
fn an_infinite_circle_is_the_world() {
    for_seeds(100, |rng| {
        let (area, point) = (Area::circle(anywhere(rng), f64::INFINITY).unwrap(), anywhere(rng));
        assert_eq!(check(rng, &area, [(point, true)]), 1);
    });
}

#[test]
fn bad_areas_are_refused() {
    let polygon = |ring: &[(f64, f64)]| Area::polygon(Polygon::new(ring.to_vec().into(), vec![]));
    for (area, expected) in [
        (Area::bbox(0.0, 10.0, 1.0, 5.0), "above its north"),
        (Area::bbox(f64::NAN, 0.0, 1.0, 1.0), "longitude NaN"),
        (Area::bbox(37.0, -123.0, 38.0, -122.0), "swapped"),
        (Area::circle(Point::new(0.0, 0.0).unwrap(), -1.0), "zero or more"),
        (Area::circle(Point::new(0.0, 0.0).unwrap(), f64::NAN), "zero or more"),
        (polygon(&[]), "empty"),
        (polygon(&[(0.0, 0.0), (1.0, 1.0)]), "three corners"),
        (polygon(&[(0.0, 0.0), (1.0, 1.0), (600.0, 0.0)]), "longitude 600"),
    ] {
        let refusal = area.unwrap_err().to_string();
        assert!(refusal.contains(expected), "{refusal}");
    }
}
