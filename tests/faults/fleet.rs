//! Objects that never stop moving are each seen exactly once.

use std::cell::Cell;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use geo::{LineString, Polygon};
use ninecell_client::{Area, Client, DataType, Point, RegionKind, Row, Schema, Table, Update, Value};

use super::rig::Rig;
use super::{leader, merge_first, regions, setting, sleep_ms, split_largest};
use crate::harness::{ids, point, sorted};

const OBJECTS: i64 = 10_000;
/// With this much in each row, a region's share of a listing takes several pages.
const CARGO_BYTES: usize = 2_000;

/// A diamond around the point where the largest cells meet.
fn diamond() -> Area {
    let corners = vec![(-10.0, 0.0), (0.0, -10.0), (10.0, 0.0), (0.0, 10.0)];
    Area::polygon(Polygon::new(LineString::from(corners), Vec::new())).unwrap()
}

fn inside(random: &mut Rng) -> Point {
    let [along, across] = [(); 2].map(|()| 9.9 * (random.f64() - 0.5));
    point(along + across, along - across)
}

async fn jump(table: &Table, objects: usize, random: &mut Rng) {
    let jumps = (0..objects).map(|_| Update::new(random.i64(0..OBJECTS)).position(inside(random)));
    table.update_many(jumps).await.all().unwrap();
}

#[track_caller]
fn assert_each_once(listed: Vec<i64>) {
    let length = listed.len();
    assert!(sorted(listed).into_iter().eq(0..OBJECTS), "a listing of {length} rows missed or repeated an id");
}

async fn count(table: &Table, _: &mut Rng) {
    assert_eq!(table.within(diamond()).count().await, Ok(OBJECTS as u64), "a count missed or repeated an id");
}

async fn aggregate(client: &Client) {
    let answer = client.sql("SELECT count(*), sum(id) FROM fleet").fetch().await.unwrap();
    let found: Vec<_> = answer.rows().flatten().map(|value: Value| value.to_string()).collect();
    let expected = [OBJECTS, (0..OBJECTS).sum()].map(|number| number.to_string());
    assert_eq!(found, expected, "an aggregate missed or repeated an id");
}

async fn fetch(table: &Table, _: &mut Rng) {
    assert_each_once(ids(&table.within(diamond()).columns(["id"]).fetch().await.unwrap()));
}

async fn stream_slowly(table: &Table, _: &mut Rng) {
    let (mut records, mut listed) = (table.within(diamond()).stream(), Vec::new());
    while let Some(record) = records.try_next().await.unwrap() {
        listed.push(record.get("id").unwrap());
        if listed.len() % 500 == 0 {
            sleep_ms(100).await;
        }
    }
    assert_each_once(listed);
}

async fn nearest(table: &Table, random: &mut Rng) {
    let k = random.choice([10, 300, 3_000, OBJECTS as usize]).unwrap();
    let mut found = sorted(ids(&table.nearest(inside(random), k).columns(["id"]).fetch().await.unwrap()));
    found.dedup();
    assert_eq!(found.len(), k, "a nearest query missed or repeated an id");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn every_count_and_listing_has_each_object_once_through_splits_and_leader_kills() {
    let duration = Duration::from_secs(setting("FLEET_SECONDS").unwrap_or(12));
    let mut random = Rng::with_seed(setting("SEED").unwrap_or(1));
    let rig = Rig::direct(3, &["--memory", "128MiB"]).await;
    let schema = Schema::points(("id", DataType::Int), [("cargo", DataType::Text)]).unwrap();
    let admin = rig.cluster.client().create_table("fleet", schema).await.unwrap();
    let rows = (0..OBJECTS).map(|id| Row::new(id, inside(&mut random)).set("cargo", " ".repeat(CARGO_BYTES)));
    admin.put_many(rows).await.all().unwrap();
    for _ in 1..8 {
        split_largest(&admin, RegionKind::Rows).await;
    }

    let is_done = Cell::new(false);
    // Repeats `step` on a client of its own, and returns how often.
    macro_rules! repeat {
        ($step:expr, $pause_ms:expr) => {{
            let (mut random, rig, is_done) = (random.fork(), &rig, &is_done);
            async move {
                let (table, mut steps) = (rig.cluster.client().table("fleet").await.unwrap(), 0);
                while !is_done.get() {
                    $step(&table, &mut random).await;
                    sleep_ms($pause_ms).await;
                    steps += 1;
                }
                steps
            }
        }};
    }
    let sizes = [1, 10, 200];
    let movers = join_all(sizes.map(|size| {
        let step = async move |table: &Table, random: &mut Rng| jump(table, size, random).await;
        repeat!(step, 1)
    }));
    let readers = (repeat!(count, 5), repeat!(fetch, 20), repeat!(stream_slowly, 0), repeat!(nearest, 20));
    let client = rig.cluster.client();
    let sql = repeat!(async |_: &Table, _: &mut Rng| aggregate(&client).await, 20);
    let disturb = async {
        let (began, mut turns) = (Instant::now(), 0);
        while began.elapsed() < duration {
            let kind = if turns % 3 == 2 { RegionKind::Ids } else { RegionKind::Rows };
            let victim = leader(&random.choice(regions(&admin, kind).await).unwrap());
            let crash = async {
                sleep_ms(random.u64(0..30)).await;
                rig.kill(victim);
                sleep_ms(random.u64(100..2_500)).await;
                rig.start(victim);
            };
            tokio::join!(split_largest(&admin, kind), crash);
            merge_first(&admin, kind).await;
            rig.until_whole().await;
            sleep_ms(1_500).await;
            turns += 1;
        }
        is_done.set(true);
        turns
    };
    let (batches, counts, fetched, streamed, nearest, aggregates, turns) =
        tokio::join!(movers, readers.0, readers.1, readers.2, readers.3, sql, disturb);

    let moves: usize = batches.iter().zip(sizes).map(|(batches, size)| batches * size).sum();
    println!("{moves} moves, {turns} splits, {turns} merges and {turns} leader kills");
    println!("exact: {counts} counts, {aggregates} aggregates and {nearest} nearest queries");
    println!("exact: {fetched} fetched and {streamed} streamed listings");
}
