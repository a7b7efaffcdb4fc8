//! Geometries, against `geo` and against brute force. Their vertices lie on a coarse grid, so that they often touch.

use fastrand::Rng;
use geo::{Coord, CoordsIter, Intersects, LinesIter, Relate, Validation};

use super::{anywhere, for_seeds, level, near, vector_meters};
use crate::{
    Area, Cell, Geometry, Grid, Kind, Labels, Locator, Overlap, Pairing, Point, Rect, Relation, Sketch, Zones,
};

/// Any kind, valid or not, on a grid of so many steps each way.
fn scribble(rng: &mut Rng, steps: i32) -> Sketch {
    let kind = Kind::ALL[[0, 1, 1, 2, 2, 2, 3, 4, 5, 5][rng.usize(..10)]];
    let path = |rng: &mut Rng| {
        let length = [1, rng.usize(2..5), rng.usize(3..6)][kind.dimension()];
        let mut path =
            Vec::from_iter((0..length).map(|_| Coord::from([0; 2].map(|_| f64::from(rng.i32(0..=steps))))));
        if kind.has_area() && rng.u8(..3) == 0 {
            path = vec![path[0], (path[1].x, path[0].y).into(), path[1], (path[0].x, path[1].y).into()];
        }
        path.extend(kind.has_area().then_some(path[0]));
        path
    };
    let frame = |margin: f64| {
        // `geo` takes the two zeros for different places.
        let (near, far) = (0.0 - margin, f64::from(steps) + margin);
        [(near, near), (far, near), (far, far), (near, far), (near, near)].map(Coord::from).to_vec()
    };
    let part = |rng: &mut Rng| match rng.u8(..4) {
        0 if kind.has_area() => {
            [frame(f64::from(rng.u8(..2)))].into_iter().chain((0..rng.u8(..4)).map(|_| path(rng))).collect()
        }
        _ => vec![path(rng)],
    };
    let parts = if kind == kind.single() { 1 } else { rng.usize(1..4) };
    Sketch::flat(kind, (0..parts).map(|_| part(rng)))
}

fn valid(rng: &mut Rng, steps: i32) -> Geometry {
    std::iter::repeat_with(|| scribble(rng, steps).into_geometry()).flatten().next().unwrap()
}

/// The same places with many more vertices, so that the tree of boxes is deep.
fn densified(geometry: &Geometry) -> Geometry {
    let mut sketch = geometry.figure().sketch();
    for path in sketch.parts.iter_mut().flatten() {
        let between = |ends: &[[f64; 4]]| {
            let (from, to) = (ends[0], ends[1]);
            (0..64).map(move |step| {
                [0, 1, 2, 3].map(|axis| from[axis] + (to[axis] - from[axis]) * f64::from(step) / 64.0)
            })
        };
        *path = path.windows(2).flat_map(between).chain(path.last().copied()).collect();
    }
    sketch.encoded().unwrap()
}

/// A valid geometry with its grid moved to `corner`, in steps of this size.
fn placed(rng: &mut Rng, corner: Point, step: f64) -> Option<Geometry> {
    let mut sketch = valid(rng, 4).figure().sketch();
    for [lon, lat, ..] in sketch.parts.iter_mut().flatten().flatten() {
        (*lon, *lat) =
            (corner.lon() + (*lon - 2.0) * step, (corner.lat() + (*lat - 2.0) * step).clamp(-90.0, 90.0));
    }
    sketch.into_geometry().ok()
}

#[test]
fn validity_is_judged_as_geo_judges_it() {
    let mut reasons = std::collections::BTreeSet::new();
    for_seeds(30_000, |rng| {
        let mut sketch = scribble(rng, 5);
        // Only a ring that is small and simple gets past the first checks, to those of how rings nest.
        if sketch.kind.has_area() && rng.bool() {
            let ([lon, lat], side) = ([0; 2].map(|_| f64::from(rng.i8(-8..24)) / 4.0), 0.125);
            sketch.parts[0].push(
                [(lon, lat), (lon + side, lat), (lon, lat + side), (lon, lat)]
                    .map(|(x, y)| [x, y, 0.0, 0.0])
                    .into(),
            );
        }
        let Ok(geometry) = sketch.encoded() else { return };
        let verdict = geometry.figure().check_validity();
        assert_eq!(verdict.is_ok(), geometry.to_geo().is_valid(), "{geometry}: {verdict:?}");
        reasons.extend(verdict.err().map(|fault| fault.0.split(" at (").next().unwrap().to_owned()));
    });
    assert!(reasons.len() == 10, "{reasons:?}");
}

#[test]
fn relations_are_those_of_geo() {
    let mut held = [0; 3];
    for_seeds(40_000, |rng| {
        let steps = rng.i32(2..6);
        let (mut a, mut b) = (valid(rng, steps), valid(rng, steps));
        let matrix = a.to_geo().relate(&b.to_geo());
        let mut expected = [matrix.is_intersects(), matrix.is_covers(), matrix.is_contains()];
        // `geo` rounds the point at which a line crosses itself, and then misses what lies along it.
        if [&a, &b].map(|own| own.kind().dimension()) == [1, 1] {
            let (line, samples) = (a.to_geo(), densified(&b).to_geo());
            expected[1..].fill(samples.coords_iter().all(|sample| line.intersects(&sample)));
        }
        if rng.u8(..20) == 0 {
            (a, b) = (densified(&a), if rng.bool() { densified(&b) } else { b });
        }
        let found = [Relation::Intersects, Relation::Covers, Relation::Contains]
            .map(|own| a.figure().relates(own, b.figure()).unwrap());
        assert_eq!(found, expected, "{a} and {b}");
        held.iter_mut().zip(found).for_each(|(count, holds)| *count += usize::from(holds));
    });
    assert!(held[0] > held[1] + 1_000 && held[1] > held[2] + 500 && held[2] > 1_000, "{held:?}");
}

#[test]
fn a_repair_is_valid_and_keeps_what_is_enclosed_an_odd_number_of_times() {
    let mut repaired = 0;
    for_seeds(2_000, |rng| {
        let sketch = scribble(rng, 8);
        let (Kind::Polygon, Ok(before), Ok(after)) =
            (sketch.kind, sketch.clone().encoded(), sketch.repaired())
        else {
            return;
        };
        repaired += usize::from(before != after);
        for point in (0..20).map(|_| Coord { x: 8.0 * rng.f64(), y: 8.0 * rng.f64() }) {
            assert_eq!(
                before.figure().locate(point),
                after.figure().locate(point),
                "{before} became {after}"
            );
        }
    });
    assert!(repaired > 200, "{repaired}");
}

/// Samples each edge, and then narrows in on the best sample.
fn sampled_meters(shape: &Geometry, to: &dyn Fn(Point) -> f64, samples: u32) -> f64 {
    let lines: Vec<_> = match shape.to_geo() {
        geo::Geometry::Point(point) => vec![geo::Line::new(point, point)],
        geo::Geometry::MultiPoint(points) => {
            points.iter().map(|&point| geo::Line::new(point, point)).collect()
        }
        geo::Geometry::LineString(own) => own.lines_iter().collect(),
        geo::Geometry::MultiLineString(own) => own.lines_iter().collect(),
        other => geo::MultiPolygon::try_from(other.clone())
            .unwrap_or_else(|_| geo::Polygon::try_from(other).unwrap().into())
            .lines_iter()
            .collect(),
    };
    let along = |line: &geo::Line| {
        let at = |share: f64| to(Point::wrapped(line.start + line.delta() * share.clamp(0.0, 1.0)));
        let least = |shares: &mut dyn Iterator<Item = f64>| {
            shares.map(|share| (at(share), share)).min_by(|a, b| a.0.total_cmp(&b.0)).unwrap()
        };
        let mut step = 1.0 / f64::from(samples);
        let mut best = least(&mut (0..=samples).map(|sample| f64::from(sample) * step));
        while step > 1e-13 {
            step /= 2.0;
            best = [best, least(&mut [best.1 - step, best.1 + step].into_iter())]
                .into_iter()
                .min_by(|a, b| a.0.total_cmp(&b.0))
                .unwrap();
        }
        best.0
    };
    lines.iter().map(along).fold(f64::INFINITY, f64::min)
}

#[test]
fn distances_are_the_least_along_the_edges() {
    let mut apart = 0;
    for_seeds(1_500, |rng| {
        let (centre, scale) = (anywhere(rng), rng.u8(2..20));
        let step = 90.0 / f64::from(1 << scale);
        let (Some(shape), point) = (placed(rng, centre, step), near(rng, centre, scale - 1)) else { return };
        let other = if rng.u8(..30) == 0 {
            placed(rng, point, step / 2.0).unwrap_or(point.into())
        } else {
            point.into()
        };
        let found = shape.figure().distance_meters(other.figure(), f64::INFINITY).unwrap().unwrap();
        if shape.figure().relates(Relation::Intersects, other.figure()).unwrap() {
            return assert_eq!(found, 0.0);
        }
        let to_other = |own| match other.figure().point() {
            Some(point) => vector_meters(own, point),
            None => sampled_meters(&other, &|theirs| vector_meters(own, theirs), 8),
        };
        let expected = sampled_meters(&shape, &to_other, 100);
        assert!((found - expected).abs() < 1e-5, "{shape} to {other}: {found}, not {expected}");
        let dense = densified(&shape).figure().distance_meters(other.figure(), expected + 1e-4).unwrap();
        assert!(dense.is_some_and(|dense| (dense - expected).abs() < 1e-5), "{shape} to {other}: {dense:?}");
        assert_eq!(shape.figure().distance_meters(other.figure(), found - 1e-4).unwrap(), None);
        apart += 1;
    });
    assert!(apart > 700, "{apart}");
}

#[test]
fn the_cells_of_a_shape_never_hide_it_from_an_area() {
    let (mut selected, mut at_once) = (0, 0);
    for_seeds(30_000, |rng| {
        let (centre, scale) = (anywhere(rng), rng.u8(2..=Cell::LEVEL_MAX));
        let (step, other) = (90.0 * 0.5f64.powi(scale.into()), near(rng, centre, scale));
        let wider = (step * f64::from(1 << rng.u8(..6))).min(40.0);
        let Some((shape, outline)) = placed(rng, centre, step).zip(placed(rng, other, wider)) else { return };
        let Rect { west, south, east, north } = outline.figure().bounds().unwrap();
        let area = match rng.u8(..3) {
            0 => Area::bbox(west, south, east, north),
            1 => Area::circle(other, step * 2e5),
            _ => Area::of(outline),
        };
        let area = if rng.bool() { area.unwrap().touching() } else { area.unwrap() };
        let (own, selects) =
            (Cell::of_extent(shape.figure().bounds()), area.selects(shape.figure()).unwrap());
        assert!(own.level() + 3 >= scale.min(29), "{shape} is in {own}");
        let mut cell = Cell::WORLD;
        loop {
            match area.overlap_with_shapes(cell) {
                Overlap::Outside => assert!(!selects, "{area:?} selects {shape}, but not in {cell}"),
                Overlap::Inside => {
                    assert!(selects, "{area:?} selects all of {cell}, but not {shape}");
                    at_once += 1;
                }
                Overlap::Partly(()) => {}
            }
            assert!((cell.code()..=cell.last_key()).contains(&own.code()));
            let Some(child) = cell.shape_children().into_iter().flatten().find(|child| child.contains(own))
            else {
                break;
            };
            cell = child;
        }
        selected += usize::from(selects);
    });
    assert!(selected > 4_000 && at_once > 500, "{selected}, {at_once}");
}

#[test]
fn the_antimeridian_is_one_line() {
    let fiji = "MULTIPOLYGON(((177 -19,180 -19,180 -16,177 -19)),((-180 -17,-179 -17,-180 -16,-180 -17)))";
    let [fiji, unsplit, zone]: [Geometry; 3] = [
        fiji,
        "POLYGON((176 -20,183 -20,183 -15,176 -15,176 -20))",
        "POLYGON((170 0,180.0000003 0,175 90.0002,170 0))",
    ]
    .map(|text| text.parse().unwrap());
    let holds = |shape: &Geometry, lon, lat| {
        Area::from(Point::new(lon, lat).unwrap()).touching().selects(shape.figure()).unwrap()
    };
    assert_eq!(
        [holds(&fiji, -180.0, -18.0), holds(&unsplit, -178.0, -18.0), holds(&fiji, -179.5, -18.0)],
        [true, true, false]
    );
    assert!(unsplit.figure().relates(Relation::Contains, fiji.figure()).unwrap());
    let covers = |west, east, shape: &Geometry| {
        Area::bbox(west, -90.0, east, 90.0).unwrap().selects(shape.figure()).unwrap()
    };
    assert_eq!(
        [covers(170.0, -170.0, &fiji), covers(170.0, 180.0, &fiji), covers(170.0, 180.0, &zone)],
        [true, false, true]
    );
    assert!(covers(-180.0, 180.0, &unsplit) && covers(170.0, -170.0, &unsplit));
}

#[test]
fn labels_narrow_to_the_zones_and_squares_that_hold_a_point() {
    let mut shared = 0;
    for_seeds(300, |rng| {
        let shapes = Vec::from_iter((0..8).map(|number| (number, densified(&valid(rng, 6)))));
        let pairing =
            Pairing { excludes_boundary: rng.bool(), is_once: rng.bool(), keeps_unmatched: rng.bool() };
        let mut locator = Locator::new(Labels::of_zones(&Zones { shapes: shapes.clone(), pairing }));
        let outlines = Vec::from_iter(shapes.iter().map(|(_, shape)| shape.to_geo()));
        for _ in 0..100 {
            let [lon, lat] = [0; 2].map(|_| f64::from(rng.i32(-6..28)) / 4.0);
            let holds = |&zone: &u64| {
                let matrix = outlines[zone as usize].relate(&geo::Point::new(lon, lat));
                let has_area = shapes[zone as usize].1.kind().has_area();
                if pairing.excludes_boundary {
                    has_area && matrix.is_contains()
                } else {
                    matrix.is_intersects()
                }
            };
            if rng.u8(..10) == 0 {
                let mut expected =
                    Vec::from_iter((0..8).filter(holds).take(if pairing.is_once { 1 } else { 8 }));
                expected.extend(
                    (expected.is_empty() && pairing.keeps_unmatched).then_some(u64::from(crate::UNMATCHED)),
                );
                assert_eq!(
                    locator.at(Point::new(lon, lat).unwrap()).of(lon, lat)[..],
                    expected,
                    "{lon} {lat} {pairing:?}"
                );
            }
            let (point, grid) = (
                anywhere(rng),
                [Grid::geohash(rng.u8(1..=12)), Grid::tiles(rng.u8(..=30))][rng.usize(..2)].clone().unwrap(),
            );
            let whole = grid.label_of(Cell::containing(point, level(rng)));
            assert!(whole.is_none_or(|label| label == grid.label(point)), "{grid:?} at {point:?}");
            shared += usize::from(whole.is_some());
            let Rect { west, south, east, north } = grid.bounds(&grid.name(grid.label(point))).unwrap();
            let padded = Rect { west, east, south: south - 1e-12, north: north + 1e-12 };
            assert!(
                point.lat().abs() > 85.0 || padded.contains(point.lon(), point.lat()),
                "{grid:?} at {point:?}"
            );
        }
    });
    assert!(shared > 5_000, "{shared}");
}

#[test]
fn text_and_bytes_come_back_as_they_went_in() {
    for text in [
        "POINT(-180 0.1)",
        "POINT EMPTY",
        "MULTIPOLYGON Z EMPTY",
        "LINESTRING Z (0.30000000000000004 1 -5,2 90.000206 8848.86)",
        "LINESTRING M (0 1 2,3 4 5)",
        "MULTIPOINT ZM ((1 2 3 4),(1 2 3 4))",
        "MULTILINESTRING((0 0,1 1))",
        "POLYGON((0 0,0 9,0 9,9 9,9 0,0 0),(1 1,1 2,2 2,1 1))",
    ] {
        let geometry: Geometry = text.parse().unwrap();
        assert_eq!(
            (geometry.to_string().as_str(), Geometry::from_bytes(geometry.as_bytes())),
            (text, Ok(geometry.clone()))
        );
        let again = geometry.geojson().to_string().parse();
        assert!(
            again == Ok(geometry) || text.contains(" M ") || text.contains("Z EMPTY"),
            "{text}: {again:?}"
        );
    }
    for_seeds(20_000, |rng| {
        let geometry = valid(rng, 4);
        let mut bytes =
            if rng.u8(..20) == 0 { densified(&geometry) } else { geometry.clone() }.as_bytes().to_vec();
        let place = rng.usize(..bytes.len());
        bytes[place] = [0, 1, 2, bytes[place] ^ 1 << rng.u8(..8)][rng.usize(..4)];
        bytes.truncate(bytes.len() - usize::from(rng.u8(..20) == 0));
        if let Ok(other) = Geometry::from_bytes(&bytes) {
            assert_eq!(other.to_string().parse::<Sketch>().and_then(Sketch::encoded).as_ref(), Ok(&other));
            other.figure().relates(Relation::Contains, geometry.figure()).unwrap();
        }
    });
}

#[test]
fn a_refusal_has_the_reason_and_the_place() {
    for (text, cause) in [
        ("POLYGON((0 0,4 0,4 4,0 4))", "a ring does not end where it begins at (0 0)"),
        ("POLYGON((0 0,4 0,4 4,0 0),(5 5,6 5,6 6,5 5))", "a hole lies outside its polygon at (5 5)"),
        ("POLYGON((0 0,4 0,6 0,4 0,4 4,0 0))", "at (4 0)"),
        ("LINESTRING(1 2,1 2)", "two different vertices at (1 2)"),
        ("POINT(40 100)", "swapped"),
        ("POINT(985000 210000)", "looks projected"),
        ("SRID=3857;POINT(1 2)", "EPSG:3857"),
        ("POINT EMPTY, POINT(1 2)", "follows the geometry"),
        ("GEOMETRYCOLLECTION(POINT(1 2))", "collection"),
        (r#"{"type":"Circle"}"#, "not a type"),
    ] {
        let refusal = text.parse::<Geometry>().unwrap_err().0;
        assert!(refusal.contains(cause), "{text}: {refusal}");
    }
}

#[test]
fn a_test_of_edges_that_all_lie_close_together_is_cut_short() {
    // Each edge of either comb is beside every edge of the other, and none meet.
    let comb = |west: f64| {
        let tooth = |step: i32| [0.0, 50.0].map(|rise| (west + f64::from(step) * 1e-5 + rise, rise));
        Geometry::new(geo::LineString::from_iter((0..40_000).flat_map(tooth))).unwrap()
    };
    let refusal = comb(0.0).figure().relates(Relation::Intersects, comb(1.0).figure()).unwrap_err();
    assert!(refusal.0.contains("limit"), "{refusal}");
}

#[test]
fn islands_in_any_order_are_checked_within_that_limit() {
    let mut places =
        Vec::from_iter((0..40_000).map(|place| (f64::from(place % 200) / 4.0, f64::from(place / 200) / 4.0)));
    Rng::with_seed(1).shuffle(&mut places);
    let island = |&(x, y): &(f64, f64)| geo::Rect::new((x, y), (x + 0.1, y + 0.1)).to_polygon();
    assert_eq!(Geometry::new(geo::MultiPolygon::from_iter(places.iter().map(island))).map(drop), Ok(()));
}

#[test]
fn tiny_and_huge_numbers_print_briefly_and_read_back() {
    let text = "POINT Z (5e-324 -1.5e-300 1e308)";
    let point: Geometry = text.parse().unwrap();
    assert_eq!((point.to_string(), point.geojson().to_string().parse()), (text.into(), Ok(point)));
}
