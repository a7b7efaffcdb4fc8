//! Crashes, absences and damage lose nothing that was acknowledged.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::join_all;
use ninecell_client::{DataType, Error, Row, Schema, Table};

use crate::harness::{Cluster, Foreground, all_ids, eventually, place_of, row, world};

async fn load(table: &Table, ids: std::ops::Range<i64>, kind: i64) {
    table.put_many(ids.map(|id| row(id, place_of(id + kind), kind))).await.all().unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn moves_go_on_through_crashes_and_splits_without_an_error_or_a_loss() {
    let cluster = Cluster::start_with(&["--memory", "16MiB"]);
    let table = cluster.table("fleet").await;
    let is_done = AtomicBool::new(false);
    // Each writer has ids of its own, so it knows what their rows must end up as.
    let drive = async |writer: i64| {
        let mut random = fastrand::Rng::with_seed(writer as u64);
        let mut last = BTreeMap::new();
        while !is_done.load(Relaxed) {
            let moves: Vec<_> = (0..1 + 40 * writer)
                .map(|_| (writer * 1_000 + random.i64(0..1_000), random.i64(..)))
                .collect();
            table
                .put_many(moves.iter().map(|&(id, kind)| row(id, place_of(kind), kind)))
                .await
                .all()
                .unwrap();
            last.extend(moves);
        }
        last
    };
    let cluster = Arc::new(cluster);
    let disturb = async {
        for (turn, victims) in [&[1][..], &[2], &[3], &[1, 2, 3], &[2, 3]].into_iter().enumerate() {
            let own = cluster.clone();
            let crash = tokio::task::spawn_blocking(move || {
                victims.iter().for_each(|&node| own.kill(node));
                std::thread::sleep(Duration::from_millis(1_200 * (turn as u64 % 2) + 100));
                own.restart();
            });
            let (split, crash) = tokio::join!(table.split_at(place_of(turn as i64).geohash()), crash);
            split.unwrap();
            crash.unwrap();
            tokio::time::sleep(Duration::from_millis(700)).await;
        }
        is_done.store(true, Relaxed);
    };
    let (written, ()) = tokio::join!(join_all((0..4).map(&drive)), disturb);

    let expected: Vec<_> =
        written.into_iter().flatten().map(|(id, kind)| (id, kind, place_of(kind))).collect();
    let truth =
        table.get_many(expected.iter().map(|(id, ..)| *id)).await.unwrap().into_iter().flatten().collect();
    for records in [truth, table.within(world()).fetch().await.unwrap()] {
        let mut found: Vec<_> = records
            .iter()
            .map(|r| (r.get("id").unwrap(), r.get("kind").unwrap(), r.position().unwrap()))
            .collect();
        found.sort_by_key(|(id, ..)| *id);
        assert!(found == expected, "{} rows differ from the {} last written", found.len(), expected.len());
    }
}

#[tokio::test]
async fn a_node_that_missed_splits_a_table_and_a_purged_log_catches_up_by_snapshot() {
    let cluster = Cluster::start_with(&["--memory", "16MiB"]);
    let table = cluster.table("points").await;
    load(&table, 0..1_000, 0).await;
    cluster.kill(3);

    for seed in 1..5 {
        table.split_at(place_of(seed).geohash()).await.unwrap();
    }
    table.split_region(table.regions().await.unwrap().last().unwrap().region.id).await.unwrap();
    // The rows are larger than the budget, and the log far larger than its share of it.
    load(&table, 0..400_000, 1).await;
    table.delete_many(0..500).await.all().unwrap();
    let later = cluster.table("later").await;
    load(&later, 0..10, 0).await;
    let log_bytes: u64 = cluster.files(1, "log").iter().map(|(bytes, _)| bytes).sum();
    assert!(log_bytes < 16 << 20, "the log was not purged: {log_bytes} bytes");

    cluster.restart();
    let (client, regions) = (cluster.client(), table.regions().await.unwrap());
    eventually("node 3 has every replica, and leads its share", async || {
        let now = table.regions().await.unwrap();
        client.ping(3.into()).await.unwrap().replicas == 1 + regions.len() + 4
            && now.iter().all(|info| info.status.as_ref().unwrap().leader == info.region.replicas[0].node)
    })
    .await;
    assert!(regions.iter().filter(|info| info.region.replicas[0].node.0 == 3).count() >= 2);
    assert!(cluster.log(3).contains("installed a snapshot"));

    // Now every write needs node 3, and it serves some regions from what it was sent.
    cluster.kill(1);
    load(&table, 400_000..401_000, 1).await;
    load(&later, 10..20, 0).await;
    assert!(all_ids(&table).await.into_iter().eq(500..401_000));
    assert_eq!(table.get_many((0..401_000).step_by(100)).await.unwrap().iter().flatten().count(), 4_005);
    assert!(all_ids(&later).await.into_iter().eq(0..20));
}

#[tokio::test]
async fn a_region_whose_majority_needs_a_node_that_never_heard_of_it_elects_a_leader() {
    let cluster = Cluster::start_with(&["--memory", "16MiB"]);
    let table = cluster.table("points").await;
    cluster.kill(3);
    table.split_at(1 << 63).await.unwrap();
    load(&table, 0..250_000, 0).await;

    // Node 3 can pass the split only by a snapshot of the left half, and the right has lost its leader.
    cluster.kill(1);
    cluster.kill(2);
    let config = |node: u32| cluster.folder().join(format!("node-{node}/node.toml"));
    let run = |node| Foreground::start(&config(node));
    let _nodes = [run(1), run(3)];
    load(&table, 250_000..250_100, 0).await;
    assert_eq!(table.within(world()).count().await, Ok(250_100));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn followers_whose_logs_are_over_budget_still_follow_a_new_leader() {
    let cluster = Arc::new(Cluster::start_with(&["--memory", "16MiB"]));
    let schema = Schema::points(("id", DataType::Int), [("noise", DataType::Text)]).unwrap();
    let table = cluster.client().create_table("wide", schema).await.unwrap();
    let mut random = fastrand::Rng::with_seed(2);
    let noise: String = (0..250_000).map(|_| random.alphanumeric()).collect();
    // Each entry alone is more than the log's share of the budget, and none has been saved at the crash.
    for round in 0..4 {
        let rows = (0..16).map(|id| Row::new(16 * round + id, place_of(id)).set("noise", noise.as_str()));
        let own = cluster.clone();
        let crash = tokio::task::spawn_blocking(move || {
            std::thread::sleep(Duration::from_millis(40 << round));
            (1..=3).for_each(|node| own.kill(node));
            own.restart();
        });
        table.put_many(rows).await.all().unwrap();
        crash.await.unwrap();
    }
    assert!(all_ids(&table).await.into_iter().eq(0..64));
}

#[tokio::test]
async fn without_a_majority_calls_fail_by_their_deadline_and_say_what_is_known() {
    let cluster = Cluster::start(3);
    let table = cluster.table("points").await;
    load(&table, 0..10, 0).await;
    cluster.kill(2);
    cluster.kill(3);
    tokio::time::sleep(Duration::from_secs(1)).await;

    let hasty = table.with_timeout(Duration::from_millis(500));
    assert!(matches!(hasty.within(world()).count().await, Err(Error::Unavailable(_))));
    assert!(matches!(hasty.get(0).await, Err(Error::Unavailable(_))));
    assert!(
        hasty
            .delete_many(20..30)
            .await
            .iter()
            .all(|outcome| matches!(outcome, Err(Error::OutcomeUnknown(_))))
    );
    let outcomes = hasty.delete_many(100..200_000).await;
    assert!(matches!(outcomes[..], [Err(Error::OutcomeUnknown(_)), .., Err(Error::Unavailable(_))]));
    cluster.restart();
    assert_eq!(table.within(world()).count().await, Ok(10));
}

#[tokio::test]
async fn compaction_gives_back_the_space_of_dead_rows() {
    let cluster = Cluster::start(1);
    let table = cluster.table("points").await;
    let stored = || cluster.files(1, "segment").iter().map(|(bytes, _)| bytes).sum::<u64>();
    load(&table, 0..100_000, 0).await;
    // A file is empty while its rows are being packed.
    let written = || cluster.files(1, "segment").iter().filter(|(bytes, _)| *bytes > 0).count();
    eventually("both copies are in files", async || written() == 2).await;
    let full = stored();
    load(&table, 0..100_000, 1).await;
    table.delete_many(10_000..100_000).await.all().unwrap();
    eventually("the files have shrunk", async || (1..full / 5).contains(&stored())).await;
    cluster.kill(1);
    cluster.restart();
    assert!(all_ids(&table).await.into_iter().eq(0..10_000));
    assert_eq!(table.within(world()).filter("kind = 1").count().await, Ok(10_000));
}
