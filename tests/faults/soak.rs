//! Updates to a fixed fleet leave memory, disk use and query time flat.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::future::join_all;
use ninecell_client::DataType::{Float, Int, Text};
use ninecell_client::{Area, Point, RegionKind, Schema, Update};
use tokio::time::{MissedTickBehavior, interval};

use super::rig::Rig;
use super::{median, setting, sleep_ms, split_largest};
use crate::harness::{Cluster, eventually, place_of, point, row};

const PERIODS: usize = 10;
/// The rates are fixed, so that a period does not look better for having done less.
const BATCH_ROWS: i64 = 1_000;
const BATCH_PACE: Duration = Duration::from_millis(50);
const SINGLE_WRITERS: usize = 4;
const SINGLE_PACE: Duration = Duration::from_millis(20);
const QUERY_PACE: Duration = Duration::from_millis(20);
/// The fleet is renewed well within this, even on a slow machine.
const EXPIRY: Duration = Duration::from_secs(240);
/// For each hundred updates a visitor comes, who is left to expire after this long.
const VISIT: Duration = Duration::from_secs(30);

/// Each figure, and by how much its highest in the last three periods may exceed that in the second to fourth.
///
/// A shared machine's speed drifts by more than that. So each query is also asked of a twin cluster that has the
/// same rows and takes no updates, and a time is judged as a multiple of the twin's.
const FIGURES: [(&str, f64); 5] =
    [("memory MiB", 1.1), ("disk MiB", 1.1), ("nearest", 1.25), ("listing", 1.25), ("count", 1.25)];

fn in_town(random: &mut Rng) -> Point {
    point(10.0 + random.f64(), 59.5 + random.f64() / 2.0)
}

/// The figures are judged only when a number of minutes is asked for. Otherwise this is a brief trial of it.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_fixed_fleet_takes_updates_for_ever() {
    let minutes = setting("SOAK_MINUTES");
    let (objects, duration) = minutes.map_or((10_000, 5), |minutes| (200_000, 60 * minutes));
    let period = Duration::from_secs(duration) / PERIODS as u32;
    let (rig, twin) = (Rig::direct(3, &[]).await, Cluster::start(3));
    rig.cluster.command("placement resume").await;
    let columns = [("id", Int), ("lon", Float), ("lat", Float), ("status", Text), ("seen", Int)];
    let schema = Schema::declare(columns).id(["id"]).position().expiry(Some(EXPIRY)).build().unwrap();
    let table = rig.cluster.client().create_table("fleet", schema.clone()).await.unwrap();
    let still = twin.client().create_table("fleet", schema).await.unwrap();
    let (mut random, seen) = (Rng::with_seed(1), Cell::new(0));
    let fix = |id: i64, random: &mut Rng| {
        seen.set(seen.get() + 1);
        let update = Update::new(id).position(in_town(random)).set("seen", seen.get());
        update.condition("new.seen > seen").or_insert([("status", "free")])
    };
    let visitor = |number: i64| {
        Update::new(-seen.get() - number).position(point(0.0, 0.0)).ttl(VISIT).or_insert_empty()
    };
    table.update_many((0..objects).map(|id| fix(id, &mut random))).await.all().unwrap();
    still.update_many((0..objects).map(|id| fix(id, &mut random).ttl(Duration::ZERO))).await.all().unwrap();
    for _ in 1..4 {
        split_largest(&table, RegionKind::Rows).await;
        split_largest(&still, RegionKind::Rows).await;
    }

    let (is_done, updates) = (Cell::new(false), Cell::new(0));
    let [samples, twin_samples]: [[RefCell<Vec<u64>>; FIGURES.len()]; 2] = Default::default();
    let ticks = |pace| {
        let mut ticks = interval(pace);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        ticks
    };
    let update = async |(rows, pace, mut random): (i64, Duration, Rng)| {
        let (mut ticks, mut next) = (ticks(pace), random.i64(0..objects));
        while !is_done.get() {
            ticks.tick().await;
            let fixes = (next..next + rows).map(|id| fix(id % objects, &mut random));
            table.update_many(fixes.chain((0..rows / 100).map(visitor))).await.all().unwrap();
            next += rows;
            updates.set(updates.get() + rows);
        }
    };
    let writers = [(BATCH_ROWS, BATCH_PACE)].into_iter().chain([(1, SINGLE_PACE); SINGLE_WRITERS]);
    let writers = join_all(writers.map(|(rows, pace)| (rows, pace, random.fork())).map(&update));
    let query = async {
        let mut ticks = ticks(QUERY_PACE);
        for figure in (2..FIGURES.len()).cycle().take_while(|_| !is_done.get()) {
            let here = in_town(&mut random);
            for (table, samples) in [(&still, &twin_samples), (&table, &samples)] {
                ticks.tick().await;
                let (around, began) =
                    (|meters| table.within(Area::circle(here, meters).unwrap()), Instant::now());
                match figure {
                    2 => assert_eq!(table.nearest(here, 10).fetch().await.unwrap().len(), 10),
                    3 => drop(around(1_000.0).fetch().await.unwrap()),
                    _ => assert_eq!(around(200_000.0).count().await, Ok(objects as u64)),
                }
                samples[figure].borrow_mut().push(began.elapsed().as_nanos() as u64);
            }
        }
    };
    let watch = async {
        println!("period  updates/s{}", FIGURES.map(|(name, _)| format!("{name:>18}")).concat());
        let mut periods = Vec::new();
        for number in 1..=PERIODS {
            let began = Instant::now();
            while began.elapsed() < period
                || samples.iter().chain(&twin_samples[2..]).any(|own| own.borrow().is_empty())
            {
                sleep_ms(200).await;
                let files = |node| ["log", "segment", "manifest"].map(|kind| rig.cluster.files(node, kind));
                let files = rig.nodes().flat_map(files).flatten();
                samples[0].borrow_mut().push(rig.nodes().map(|node| rig.memory_bytes(node, "VmRSS")).sum());
                samples[1].borrow_mut().push(files.map(|(bytes, _)| bytes).sum());
            }
            // Sizes rise and fall with compactions, so their peaks count. Times have outliers instead.
            let figures: [(f64, String); FIGURES.len()] = std::array::from_fn(|figure| {
                let own = samples[figure].take();
                if figure < 2 {
                    let peak = own.into_iter().max().unwrap() as f64 / f64::from(1 << 20);
                    return (peak, format!("{peak:.0}"));
                }
                let [own, twin] = [own, twin_samples[figure].take()].map(|times| median(times) as f64 / 1e6);
                (own / twin, format!("{own:.2} ms, {:.2}x", own / twin))
            });
            let rate = updates.take() as f64 / began.elapsed().as_secs_f64();
            let shown = figures.each_ref().map(|(_, shown)| format!("{shown:>18}")).concat();
            println!("{number:>6}{rate:>11.0}{shown}");
            periods.push(figures.map(|(figure, _)| figure));
        }
        is_done.set(true);
        periods
    };
    let (periods, ..) = tokio::join!(watch, writers, query);

    if minutes.is_some() {
        let mut is_flat = true;
        for (figure, (name, growth_max)) in FIGURES.into_iter().enumerate() {
            let peak =
                |first: usize| periods[first..first + 3].iter().map(|own| own[figure]).fold(0.0, f64::max);
            let growth = peak(PERIODS - 3) / peak(1);
            println!(
                "{name}: {growth:.2} times as much, {}",
                if growth <= growth_max { "flat" } else { "NOT flat" }
            );
            is_flat &= growth <= growth_max;
        }
        assert!(is_flat);
    }
}

#[tokio::test]
async fn a_region_that_is_never_quiet_is_saved_long_before_its_budget_is_full() {
    let cluster = Cluster::start_with(&["--nodes", "1", "--memory", "2GiB"]);
    let (table, mut turn) = (cluster.table("fleet").await, 0);
    eventually("both regions have a file", async || {
        turn += 1;
        table.put_many((0..500).map(|id| row(id, place_of(id + turn), turn))).await.all().unwrap();
        cluster.files(1, "segment").len() >= 2
    })
    .await;
}
