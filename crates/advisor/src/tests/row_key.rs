//! The choice of key, and its effects.

use super::trips;
use crate::{Effect, KeyPart, RowKey};

/// Each query is one condition. The effects are a sign for each, and then `!` if writes concentrate.
#[track_caller]
fn check(conditions: &[&str], key: &str, effects: &str) {
    let queries: Vec<_> =
        conditions.iter().map(|condition| format!("select 1 from trips where {condition};")).collect();
    let workload = trips(&queries.join("\n"));
    let found = RowKey::propose(&workload);
    let names: Vec<_> = found.parts.iter().map(|&part| workload.table.part_name(part)).collect();
    let signs = found.effects.iter().map(|effect| match effect {
        Effect::Gains => '+',
        Effect::Loses => '-',
        Effect::Unchanged => '=',
    });
    let signs: String = signs.chain(found.concentrates_writes.then_some('!')).collect();
    assert_eq!((&*names.join(" "), &*signs), (key, effects));
}

#[test]
fn the_most_filtered_part_leads() {
    check(&["fare > 1", "fare < 9", "id > 4", "paid"], "fare id", "++-=");
    check(&["fare > 1", "fare < 9", "day > '2024-01-01' /* weight: 3 */"], "day id", "==+!");
    check(&["st_within(geom, $1)", "lon > 1 and lat < 2", "city = 'x'"], "geohash id", "++=");
    check(&["id = 1", "fare > lon"], "id", "==");
    check(&["fare <> 1"], "id", "=");
}

#[test]
fn a_second_part_follows_only_one_that_queries_fix() {
    check(&["city = 'x' and day > $1", "city = 'y'"], "city day id", "++");
    check(&["city = 'x' and day > $1", "city = 'y'", "city = 'z'"], "city id", "+++");
    check(&["city > 'x' and day > $1", "city > 'y'"], "city id", "++");
    check(&["city = 'x' and st_within(geom, $1)", "city = 'y'"], "city id", "++");
    check(&["city = 'x' and id = 1", "city = 'y'"], "city id", "=+");
}

#[test]
fn effects_are_measured_from_the_present_key() {
    let mut workload =
        trips("select 1 from trips where geom && $1; select 1 from trips where paid -- weight: 2");
    workload.table.leading = vec![KeyPart::Geohash];
    assert_eq!(RowKey::propose(&workload).effects, [Effect::Loses, Effect::Gains]);
}
