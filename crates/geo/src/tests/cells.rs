use super::{anywhere, for_seeds, level};
use crate::{Cell, Neighbourhood, Point};

/// A geohash by its definition: halve the range, and keep the upper half on a tie.
fn bisect(point: Point) -> u64 {
    let mut axes = [(point.lon(), -180.0, 180.0), (point.lat(), -90.0, 90.0)];
    (0..64).fold(0, |key, bit| {
        let (degrees, low, high) = &mut axes[bit % 2];
        let middle = (*low + *high) / 2.0;
        *if *degrees >= middle { low } else { high } = middle;
        key << 1 | u64::from(*degrees >= middle)
    })
}

#[test]
fn keys_agree_with_bisection() {
    for_seeds(50_000, |rng| {
        let point = anywhere(rng);
        assert_eq!(point.geohash(), bisect(point), "{point:?}");
    });
}

/// That crate wraps 180 and 90 around, and rounds beside an edge, so these points are uniform.
#[test]
fn names_agree_with_the_geohash_crate() {
    for_seeds(10_000, |rng| {
        let (x, y) = (rng.f64() * 360.0 - 180.0, rng.f64() * 180.0 - 90.0);
        let (key, length) = (Point::new(x, y).unwrap().geohash(), rng.usize(1..=12));
        let name = geohash::encode((x, y).into(), length).unwrap();
        assert_eq!(Cell::name_of_key(key)[..length], name);
        assert_eq!(Cell::key_of_name(&name.to_uppercase()), Ok(key & !(u64::MAX >> (5 * length))));
    });
}

#[test]
fn a_cell_holds_its_points_and_its_children_tile_it() {
    for_seeds(50_000, |rng| {
        let point = anywhere(rng);
        let cell = Cell::containing(point, level(rng));
        let rect = cell.bounds();
        assert!(rect.contains(point.lon(), point.lat()), "{point:?} in {rect:?}");
        assert!(point.lon() < rect.east || rect.east == 180.0, "{point:?} in {rect:?}");
        assert!(point.lat() < rect.north || rect.north == 90.0, "{point:?} in {rect:?}");
        assert!((cell.first_key()..=cell.last_key()).contains(&point.geohash()), "{point:?} in {cell}");
        let Some(children) = cell.children() else { return assert_eq!(cell.first_key(), cell.last_key()) };
        assert_eq!((children[0].first_key(), children[3].last_key()), (cell.first_key(), cell.last_key()));
        assert!(children.is_sorted_by(|a, b| a.last_key() + 1 == b.first_key() && !a.contains(*b)));
        assert!(children.iter().all(|&child| cell.contains(child) && !child.contains(cell)));
    });
}

#[test]
fn a_neighbourhood_wraps_at_180_and_stops_at_a_pole() {
    let names = |lon, lat, level| {
        let around = Neighbourhood::around(Point::new(lon, lat).unwrap(), level);
        around.cells().iter().map(Cell::to_string).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(names(180.0, 0.0, 5), "2p 80 81 rx rz x8 x9 xb xc");
    assert_eq!(names(-180.0, 90.0, 5), "bn bp bq br zy zz");
    assert_eq!(names(0.0, 0.0, 1), "0/2 8/2 h/2 s/2");
    assert_eq!(names(0.0, 0.0, 0), "0/0");
}

#[test]
fn bad_points_and_names_are_refused() {
    for (lon, lat) in [(180f64.next_up(), 0.0), (0.0, -90.1), (f64::NAN, 0.0), (0.0, f64::NAN)] {
        assert!(Point::new(lon, lat).is_err(), "{lon} {lat}");
    }
    let hints = |lon, lat| Point::new(lon, lat).unwrap_err().to_string().contains("swapped");
    assert!(hints(37.8, -122.4) && !hints(100.0, 100.0));
    for name in ["", "a", "dr5ru4dr5ru4d", "dr 5", "é"] {
        assert!(Cell::key_of_name(name).is_err(), "{name}");
    }
}
