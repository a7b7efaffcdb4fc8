//! Queries give exactly what brute force gives.

use fastrand::Rng;
use futures_util::TryStreamExt;
use ninecell_client::{Area, Explain, Point, Query, RegionKind, Table};
use serde_json::Value;

use crate::harness::{Cluster, ids, point, row, shared, sorted, world};
use crate::oracle::{self, Rows, TOLERANCE_METERS, meters};

/// A filter, or none, and the same as a function of `kind`.
type Filter = (Option<&'static str>, fn(i64) -> bool);

const FILTERS: [Filter; 5] = [
    (None, |_| true),
    (None, |_| true),
    (Some("kind = 7"), |kind| kind == 7),
    (Some("kind % 2 = 1 OR kind < 3"), |kind| kind % 2 == 1 || kind < 3),
    (Some("kind > 1000"), |_| false),
];

fn filtered<G>(query: Query<G>, (text, _): Filter) -> Query<G> {
    text.into_iter().fold(query, Query::filter)
}

async fn check_nearest(table: &Table, rows: &Rows, random: &mut Rng) {
    let origin = if random.u8(0..8) == 0 {
        crate::harness::place_of(random.i64(..))
    } else {
        oracle::position(random)
    };
    let (k, filter) =
        (random.choice([1, 1, 3, 10, 10, 150, 9_000]).unwrap(), random.choice(FILTERS).unwrap());
    let radius = random.choice([f64::INFINITY, f64::INFINITY, 1_234.5, 345_678.9]).unwrap();
    let case = format!("{k} nearest to {origin:?} within {radius} where {:?}", filter.0);
    let found = filtered(table.nearest(origin, k).max_distance(radius), filter).fetch().await.unwrap();

    let candidates =
        rows.iter().filter(|(_, (_, kind))| filter.1(*kind)).map(|(&id, &(at, _))| (meters(origin, at), id));
    let mut expected: Vec<_> = candidates.filter(|(distance, _)| *distance <= radius).collect();
    expected.sort_by(|a, b| a.partial_cmp(b).unwrap());
    assert_eq!(found.len(), expected.len().min(k), "{case}");
    let ranks: Vec<_> = found
        .iter()
        .map(|record| (record.distance_meters().unwrap(), record.get::<i64>("id").unwrap()))
        .collect();
    assert!(ranks.is_sorted_by(|a, b| a < b), "{case}: {ranks:?}");
    for ((record, (distance, id)), (wanted, _)) in found.iter().zip(&ranks).zip(&expected) {
        let (at, kind) = rows[id];
        assert!(record.position() == Some(at) && filter.1(kind), "{case}: {record:?}");
        let is_right = (distance - wanted).abs() < TOLERANCE_METERS
            && (distance - meters(origin, at)).abs() < TOLERANCE_METERS;
        assert!(is_right, "{case}: {record:?} instead of one at {wanted} m");
    }
    // Of the rows that tie with the last, those with the lower ids were taken.
    if let Some(&last) = ranks.last() {
        let tied =
            expected.iter().filter(|(_, id)| origin.distance_meters(rows[id].0) == last.0 && *id < last.1);
        assert!(
            tied.into_iter().all(|(_, id)| ranks.contains(&(last.0, *id))),
            "{case}: a tie went to a higher id"
        );
    }
}

/// Returns how many rows the area holds.
async fn check_within(table: &Table, rows: &Rows, random: &mut Rng) -> usize {
    let (shape, filter) = (oracle::shape(random), random.choice(FILTERS).unwrap());
    let case = format!("{shape:?} where {:?}", filter.0);
    let query = filtered(table.within(shape.area()), filter);
    let found = query.clone().stream().try_collect::<Vec<_>>().await.unwrap();
    let keys: Vec<_> = found
        .iter()
        .map(|record| (record.position().unwrap().geohash(), record.get::<i64>("id").unwrap()))
        .collect();
    assert!(keys.is_sorted_by(|a, b| a < b), "{case}: rows are out of order, or repeat");

    let found_ids = sorted(ids(&found));
    let holds = |id: &i64, at| shape.holds(at).unwrap_or_else(|| found_ids.contains(id));
    let expected =
        rows.iter().filter(|(id, (at, kind))| filter.1(*kind) && holds(id, *at)).map(|(&id, _)| id);
    assert_eq!(found_ids, expected.collect::<Vec<_>>(), "{case}");
    assert_eq!(query.clone().count().await.unwrap(), found.len() as u64, "{case}");
    let limit = random.usize(0..40);
    assert_eq!(
        ids(&query.limit(limit as u64).fetch().await.unwrap()),
        ids(&found[..limit.min(found.len())]),
        "{case}"
    );
    found.len()
}

#[tokio::test]
async fn queries_agree_with_brute_force_while_rows_change_and_regions_split() {
    let cluster = Cluster::start(3);
    let table = cluster.table("points").await;
    let mut random = Rng::with_seed(9);
    let mut rows = Rows::new();
    let mut areas_with_rows = 0;
    for round in 0..8 {
        // Batches of many sizes leave many runs, with dead rows in the older ones.
        for size in [2_500, 300, 40, 5, 1] {
            let puts: Vec<_> = (0..size)
                .map(|_| (random.i64(-4_000..4_000), (oracle::position(&mut random), random.i64(0..12))))
                .collect();
            table.put_many(puts.iter().map(|&(id, (at, kind))| row(id, at, kind))).await.all().unwrap();
            rows.extend(puts);
            let deletes: Vec<_> = (0..size / 5).map(|_| random.i64(-4_000..4_000)).collect();
            table.delete_many(deletes.iter().copied()).await.all().unwrap();
            deletes.iter().for_each(|id| _ = rows.remove(id));
        }
        for _ in 0..120 {
            check_nearest(&table, &rows, &mut random).await;
            areas_with_rows += usize::from(check_within(&table, &rows, &mut random).await > 0);
        }
        // Regions come to end at rows' own keys, between rows of one position, and at the edges of cells.
        let regions =
            table.regions().await.unwrap().into_iter().filter(|info| info.region.kind == RegionKind::Rows);
        let largest = regions.max_by_key(|info| info.status.as_ref().unwrap().rows).unwrap();
        table.split_region(largest.region.id).await.unwrap();
        for bits in [64, 64, 8 * round + 2] {
            table
                .split_at((oracle::position(&mut random).geohash() & u64::MAX << (64 - bits)).max(1))
                .await
                .unwrap();
        }
    }
    assert!(areas_with_rows > 400, "only {areas_with_rows} areas held anything");
}

#[tokio::test]
async fn many_rows_at_one_position_are_paged_split_and_ranked_by_id() {
    let cluster = Cluster::start(1);
    let table = cluster.table("crowd").await;
    let (spot, count) = (point(2.35, 48.85), 90_000);
    for parity in 0..2 {
        table.put_many((parity..count).step_by(2).map(|id| row(id, spot, id % 10))).await.all().unwrap();
    }
    for _ in 0..2 {
        assert!(ids(&table.within(world()).fetch().await.unwrap()).into_iter().eq(0..count));
        assert_eq!(
            ids(&table.nearest(point(0.0, 0.0), 3).filter("kind = 4").fetch().await.unwrap()),
            [4, 14, 24]
        );
        let first = table.regions().await.unwrap()[0].region.id;
        table.split_region(first).await.unwrap();
    }
    let sizes: Vec<_> =
        table.regions().await.unwrap().iter().map(|info| info.status.as_ref().unwrap().rows).collect();
    assert!(
        sizes[..3].iter().zip([22_500, 22_500, 45_000]).all(|(size, share)| size.abs_diff(share) < 1_000),
        "{sizes:?}"
    );
}

#[tokio::test]
async fn a_crowd_within_one_geohash_is_ranked_by_distance_before_id() {
    let cluster = Cluster::start(1);
    let table = cluster.table("depot").await;
    // Three spots, some micrometres apart. The nearest has the highest ids, and so comes last in key order.
    let place = |id: i64| point(2.35 + (id / 5_000) as f64 * 1e-10, 48.85);
    assert_eq!(place(0).geohash(), place(14_999).geohash());
    table.put_many((0..15_000).map(|id| row(id, place(id), 0))).await.all().unwrap();
    let ranked: Vec<_> = (0..3).rev().flat_map(|spot| 5_000 * spot..5_000 * (spot + 1)).collect();
    for k in [4, 3_000, 7_000] {
        let nearest = table.nearest(point(2.351, 48.85), k);
        let first = nearest.clone().page().await.unwrap();
        let second = nearest.after(first.next).page().await.unwrap();
        assert_eq!([ids(&first.records), ids(&second.records)].concat(), ranked[..2 * k], "{k}");
    }
}

#[tokio::test]
async fn work_is_done_on_the_nodes_and_only_near_the_query() {
    let cluster = Cluster::start(1);
    let table = cluster.table("grid").await;
    let grid =
        (0..40_000).map(|id| row(id, point((id % 200) as f64 / 100.0, (id / 200) as f64 / 100.0), id % 50));
    table.put_many(grid).await.all().unwrap();
    table.split_at(point(1.0, 1.0).geohash()).await.unwrap();
    let work = |explain: &Explain| {
        let visits = explain.report().visits;
        (
            visits.iter().map(|visit| visit.examined).sum::<u64>(),
            visits.iter().map(|visit| visit.sent).sum::<u64>(),
        )
    };
    let area = Area::bbox(0.195, 0.195, 1.795, 1.795).unwrap();

    let explain = Explain::default();
    assert_eq!(table.within(area.clone()).explain(&explain).count().await.unwrap(), 160 * 160);
    assert!(matches!(work(&explain), (1..10_000, 0)), "{}", explain.report());
    let explain = Explain::default();
    let found =
        table.within(area).filter("kind = 7").columns(["kind"]).explain(&explain).fetch().await.unwrap();
    assert_eq!((found.len(), work(&explain).1, found[0].fields().count()), (480, 480, 1));
    let explain = Explain::default();
    table.nearest(point(0.503, 0.303), 10).explain(&explain).fetch().await.unwrap();
    assert!(matches!(work(&explain), (10..300, 10)), "{}", explain.report());
}

async fn run_case(table: &Table, query: &Value) -> Vec<i64> {
    let number = |value: &Value| value.as_f64().unwrap();
    let centre = |value: &Value| point(number(&value["lon"]), number(&value["lat"]));
    let area = match query.as_object().unwrap().iter().next().map(|(kind, own)| (kind.as_str(), own)).unwrap()
    {
        ("nearest", own) => {
            return ids(&table.nearest(centre(own), number(&own["k"]) as usize).fetch().await.unwrap());
        }
        ("radius", own) => Area::circle(centre(own), number(&own["metres"])).unwrap(),
        ("bbox", own) => {
            Area::bbox(number(&own[0]), number(&own[1]), number(&own[2]), number(&own[3])).unwrap()
        }
        ("polygon", own) => ninecell_formats::read_area(own.as_str().unwrap()).unwrap(),
        (other, _) => panic!("unknown query {other}"),
    };
    sorted(ids(&table.within(area).fetch().await.unwrap()))
}

#[tokio::test]
#[ignore = "needs ../shared"]
async fn the_cases_that_other_systems_got_wrong_are_right_on_one_region_and_on_many() {
    let cases: Vec<Value> =
        serde_json::from_slice(&std::fs::read(shared("cases/geometry.json")).unwrap()).unwrap();
    assert!(cases.len() >= 24);
    let position = |p: &Value| -> Point { point(p["lon"].as_f64().unwrap(), p["lat"].as_f64().unwrap()) };
    let points = |case: &Value| case["points"].as_array().unwrap().clone();

    let cluster = Cluster::start(3);
    let (whole, split) = (cluster.table("whole").await, cluster.table("split").await);
    // No two positions of any case share a region.
    for geohash in
        cases.iter().flat_map(points).map(|p| position(&p).geohash()).filter(|&geohash| geohash > 0)
    {
        split.split_at(geohash).await.unwrap();
    }
    for (case, table) in cases.iter().flat_map(|case| [(case, &whole), (case, &split)]) {
        table.delete_many(1..10).await.all().unwrap();
        table
            .put_many(points(case).iter().map(|p| row(p["id"].as_i64().unwrap(), position(p), 0)))
            .await
            .all()
            .unwrap();
        let expected: Vec<i64> = serde_json::from_value(case["expect"].clone()).unwrap();
        let expected = if case["query"].get("nearest").is_some() { expected } else { sorted(expected) };
        assert_eq!(run_case(table, &case["query"]).await, expected, "{} in {table:?}", case["name"]);
    }
}
