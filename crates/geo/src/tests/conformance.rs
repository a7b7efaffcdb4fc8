//! Geohash test vectors that are kept outside the repository, in `../shared`.

use crate::{Cell, Point, Rect};

fn records(name: &str) -> Vec<Vec<String>> {
    let path = format!("{}/../../../shared/data/conformance/geohash/{name}.csv", env!("CARGO_MANIFEST_DIR"));
    let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{path}: {error}"));
    let records: Vec<_> =
        text.lines().skip(1).map(|line| line.split(',').map(Into::into).collect()).collect();
    assert!(records.len() >= 1_000, "{path} is cut short");
    records
}

/// The first and last cells of a name. One of odd length ends on a longitude bit, so it is two cells high.
fn south_and_north(name: &str) -> [Cell; 2] {
    let (bits, first) = (5 * name.len() as u32, Cell::key_of_name(name).unwrap());
    [first, first | u64::MAX >> bits].map(|key| {
        let world = Cell::containing(Point::new(0.0, 0.0).unwrap(), 0);
        let child = |cell: Cell| cell.children().unwrap().into_iter().find(|child| key <= child.last_key());
        (0..bits.div_ceil(2)).fold(world, |cell, _| child(cell).unwrap())
    })
}

#[test]
#[ignore = "reads test vectors from outside the repository"]
fn points_encode() {
    for record in records("encode") {
        let key = Point::new(record[3].parse().unwrap(), record[2].parse().unwrap()).unwrap().geohash();
        assert_eq!([format!("{key:#018x}"), Cell::name_of_key(key)], record[..2]);
    }
}

#[test]
#[ignore = "reads test vectors from outside the repository"]
fn names_decode() {
    for record in records("decode") {
        let [Rect { west, south, .. }, Rect { east, north, .. }] =
            south_and_north(&record[0]).map(Cell::bounds);
        for (found, expected) in [south, north, west, east].into_iter().zip(&record[1..]) {
            // The vectors have twelve significant digits.
            assert!((found - expected.parse::<f64>().unwrap()).abs() < 1e-9, "{record:?} gave {found}");
        }
    }
}

#[test]
#[ignore = "reads test vectors from outside the repository"]
fn neighbours_are_named() {
    let compass = [(0, 1), (1, 1), (1, 0), (1, -1), (0, -1), (-1, -1), (-1, 0), (-1, 1)];
    for record in records("neighbours") {
        let [south, north] = south_and_north(&record[0]);
        for ((east_step, north_step), expected) in compass.into_iter().zip(&record[1..]) {
            let found = if north_step > 0 { north } else { south }.neighbour(east_step, north_step);
            let name = Cell::name_of_key(found.unwrap_or_else(|| panic!("{record:?}")).first_key());
            assert_eq!(name[..expected.len()], *expected, "{record:?}");
        }
    }
}
