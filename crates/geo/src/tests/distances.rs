use super::{TOLERANCE_METERS, anywhere, for_seeds, holds, level, near, point_in, related, vector_meters};
use crate::{Cell, Neighbourhood, Origin, Point};

#[test]
fn distances_agree_with_vectors_and_are_symmetric() {
    for_seeds(50_000, |rng| {
        let a = anywhere(rng);
        let b = related(rng, a);
        let (found, expected) = (a.distance_meters(b), vector_meters(a, b));
        assert!((found - expected).abs() <= TOLERANCE_METERS, "{a:?} {b:?}: {found}, not {expected}");
        assert_eq!(found, b.distance_meters(a), "{a:?} {b:?}");
    });
}

#[test]
fn one_place_has_one_distance() {
    for_seeds(10_000, |rng| {
        let from = anywhere(rng);
        let (origin, to) = (Origin::new(from), anywhere(rng));
        assert_eq!(
            origin.distance_meters(180.0, to.lat()),
            origin.distance_meters(-180.0, to.lat()),
            "{from:?}"
        );
        assert_eq!(origin.distance_meters(to.lon(), 90.0), origin.distance_meters(0.0, 90.0), "{from:?}");
    });
}

#[test]
fn bounds_hold_for_every_point_of_a_cell() {
    for_seeds(50_000, |rng| {
        let centre = anywhere(rng);
        let (origin, rect) =
            (Origin::new(centre), Cell::containing(related(rng, centre), level(rng)).bounds());
        for _ in 0..4 {
            let point = point_in(rng, &rect);
            let meters = centre.distance_meters(point);
            let bounds = origin.least_meters(&rect)..=origin.greatest_meters(&rect);
            assert!(bounds.contains(&meters), "{centre:?} to {point:?} in {rect:?}: {meters}, {bounds:?}");
            let reach = origin.reach(meters);
            assert!(reach.may_contain(point.lon(), point.lat()), "{centre:?} to {point:?}: {reach:?}");
            assert!(reach.may_touch(&rect), "{centre:?} to {rect:?}: {reach:?}");
        }
    });
}

#[test]
fn nine_cells_cover_a_circle_to_its_rim() {
    for_seeds(100_000, |rng| {
        let centre = anywhere(rng);
        let rim = related(rng, centre);
        let around = Neighbourhood::covering(&Origin::new(centre), centre.distance_meters(rim));
        assert!(holds(around.cells(), rim), "{centre:?} to {rim:?}");
    });
}

/// The bound is strict, as a point that tied with the farthest neighbour might have the lower id.
#[test]
fn everything_outside_nine_cells_is_beyond_their_clearance() {
    for_seeds(100_000, |rng| {
        let (centre, level) = (anywhere(rng), level(rng));
        let around = Neighbourhood::around(centre, level);
        let clearance = around.clearance_meters(&Origin::new(centre));
        for point in [near(rng, centre, level), related(rng, centre)] {
            let is_beyond = centre.distance_meters(point) > clearance;
            assert!(is_beyond || holds(around.cells(), point), "{centre:?} to {point:?} at level {level}");
        }
    });
}

#[test]
fn bounds_are_tight_enough_to_prune() {
    let (centre, far) = (Point::new(10.75, 59.91).unwrap(), Point::new(5.32, 60.39).unwrap());
    let (origin, rect) = (Origin::new(centre), Cell::containing(far, 20).bounds());
    assert!(origin.greatest_meters(&rect) - origin.least_meters(&rect) < 30.0);
    assert!(!origin.reach(200_000.0).may_touch(&rect));
    let around = Neighbourhood::covering(&origin, 1_000.0);
    assert_eq!(around.level(), 14);
    assert!(around.clearance_meters(&origin) > 1_000.0);
}
