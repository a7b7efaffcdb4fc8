//! Known ways for systems of this kind to go wrong, each brought about on purpose.

use std::time::Duration;

use futures_util::TryStreamExt;
use futures_util::future::join_all;
use ninecell_client::{DataType, Error, RegionKind, Row, Schema, Table};

use super::relay::{Party, Rule};
use super::rig::Rig;
use super::{leader, regions, sleep_ms, split_largest};
use crate::harness::{Cluster, all_ids, eventually, ids, place_of, point, row, sorted, world};

/// Longer than a lease, an election and the loss of a connection.
const BRIEFLY: Duration = Duration::from_secs(2);

async fn load(table: &Table, rows: i64, kind: i64) {
    table.put_many((0..rows).map(|id| row(id, place_of(id + kind), kind))).await.all().unwrap();
}

/// A table that is keyed by its id alone, and so begins as one region.
async fn by_id(cluster: &Cluster) -> Table {
    let columns = [("id", DataType::Int), ("lon", DataType::Float), ("lat", DataType::Float)];
    let declaration = Schema::declare(columns.into_iter().chain([("kind", DataType::Int)]));
    let schema = declaration.id(["id"]).position().row_key(["id"]).build().unwrap();
    cluster.client().create_table("by_id", schema).await.unwrap()
}

/// Leaves `node` alone with client 0.
fn maroon(rig: &Rig, node: u32) -> Vec<Rule> {
    let others: Vec<_> = rig.nodes().filter(|&other| other != node).map(Party::Node).collect();
    Rule::cut(&[Party::Node(node), Party::Client(0)], &others).both_ways()
}

async fn kind_of(table: &Table, id: i64) -> Result<Option<i64>, Error> {
    Ok(table.get(id).await?.map(|record| record.get("kind").unwrap()))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_leader_that_is_cut_off_stops_reading_before_its_successor_takes_a_write() {
    let rig = Rig::relayed(3, &[]).await;
    let table = by_id(&rig.cluster).await;
    load(&table, 10, 0).await;
    rig.until_settled(&table).await;
    let loyal = rig.client(0).table("by_id").await.unwrap();
    assert_eq!(kind_of(&loyal, 1).await, Ok(Some(0)));

    // The writer cannot reach the old leader, so nothing tells that of its successor, or delays the write.
    let old = leader(&regions(&table, RegionKind::Ids).await[0]);
    rig.relay.impose(&[Rule::cut(&[Party::Client(1)], &[Party::Node(old)])]);
    let writer = rig.client(1).table("by_id").await.unwrap();
    let rules = maroon(&rig, old);
    rig.relay.impose(&rules);
    load(&writer, 10, 1).await;
    let hasty = loyal.with_timeout(BRIEFLY);
    let (got, counted) = tokio::join!(kind_of(&hasty, 1), hasty.scan().filter("kind = 0").count());
    assert!(matches!((&got, &counted), (Err(Error::Unavailable(_)), Err(Error::Unavailable(_)))), "{got:?}");

    rig.relay.lift(&rules);
    assert_eq!(kind_of(&loyal, 1).await, Ok(Some(1)));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_leader_that_slept_through_a_split_serves_neither_half() {
    let rig = Rig::relayed(3, &[]).await;
    let table = rig.cluster.table("points").await;
    load(&table, 100, 0).await;
    rig.until_settled(&table).await;
    let loyal = rig.client(0).table("points").await.unwrap();
    assert_eq!(loyal.scan().count().await, Ok(100));

    let old = leader(&regions(&table, RegionKind::Rows).await[0]);
    rig.pause(old);
    let rules = maroon(&rig, old);
    rig.relay.impose(&rules);
    split_largest(&table, RegionKind::Rows).await;
    load(&table, 200, 1).await;
    let wake = async {
        sleep_ms(100).await;
        rig.resume(old);
    };
    let (stale, ()) = tokio::join!(loyal.with_timeout(BRIEFLY).scan().count(), wake);
    assert!(matches!(stale, Err(Error::Unavailable(_))), "{stale:?}");

    rig.relay.lift(&rules);
    assert_eq!(loyal.scan().filter("kind = 1").count().await, Ok(200));
}

#[tokio::test]
async fn the_left_half_of_a_split_refuses_the_keys_that_it_gave_away() {
    let cluster = Cluster::start(1);
    let table = cluster.table("points").await;
    load(&table, 100, 0).await;
    // Each of these is used once, so that it still has the directory from before the splits.
    let open = async || cluster.client().table("points").await.unwrap();
    let (getter, counter, writer) = (open().await, open().await, open().await);
    split_largest(&table, RegionKind::Rows).await;
    split_largest(&table, RegionKind::Ids).await;

    assert_eq!(getter.get_many(0..100).await.unwrap().iter().flatten().count(), 100);
    assert_eq!(counter.scan().count().await, Ok(100));
    load(&writer, 100, 1).await;
    assert!(all_ids(&table).await.into_iter().eq(0..100));
    assert_eq!(table.scan().filter("kind = 1").count().await, Ok(100));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_new_leader_reads_the_last_write_though_nobody_told_it_of_the_commit() {
    let rig = Rig::direct(3, &[]).await;
    let table = by_id(&rig.cluster).await;
    for kind in 1..=3 {
        load(&table, 20_000, kind).await;
        rig.nodes().for_each(|node| rig.kill(node));
        rig.nodes().for_each(|node| rig.start(node));
        // Some of these arrive between the election and the leader's first commit.
        for read in join_all((0..50).map(|id| kind_of(&table, id))).await {
            assert_eq!(read, Ok(Some(kind)));
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_crash_at_any_moment_of_a_split_or_after_it_leaves_both_halves_whole() {
    let rig = Rig::direct(3, &[]).await;
    let table = rig.cluster.table("points").await;
    load(&table, 2_000, 0).await;
    for (turn, delay_ms) in (1..).zip([2, 6, 15, 40]) {
        let crash = async {
            sleep_ms(delay_ms).await;
            rig.nodes().for_each(|node| rig.kill(node));
            rig.nodes().for_each(|node| rig.start(node));
        };
        // The left halves of the earlier splits replay them, and find right halves that have moved on.
        tokio::join!(table.split_at(place_of(turn).geohash()), crash).0.unwrap();
        assert_eq!(table.scan().filter(format!("kind = {}", turn - 1)).count().await, Ok(2_000));
        load(&table, 2_000, turn).await;
    }
    assert_eq!(regions(&table, RegionKind::Rows).await.len(), 5);
    assert!(all_ids(&table).await.into_iter().eq(0..2_000));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_node_that_hears_of_a_right_half_before_its_own_split_waits_for_that() {
    let rig = Rig::relayed(3, &[]).await;
    // After a first table, the next is placed so that the cut below spares the way to the meta group's leader.
    rig.cluster.table("first").await;
    let table = by_id(&rig.cluster).await;
    load(&table, 100, 0).await;
    rig.until_settled(&table).await;

    // The last node is cut off from the region's leader, but not from the node that is to lead the right half.
    let region = regions(&table, RegionKind::Ids).await.remove(0).region;
    let [parent, heir, late] = [0, 1, 2].map(|place| region.replicas[place].node.0);
    let rules = Rule::cut(&[Party::Node(parent)], &[Party::Node(late)]).both_ways();
    rig.relay.impose(&rules);
    let split = table.split_at_value(50).await.unwrap();
    eventually("the right half has its own leader", async || {
        leader(&regions(&table, RegionKind::Ids).await[1]) == heir
    })
    .await;
    load(&table, 100, 1).await;
    sleep_ms(1_000).await;
    rig.relay.lift(&rules);

    let line = format!("split off region {}", split.right.id);
    eventually("every node has split", async || rig.logged(&line) == 3).await;
    rig.kill(parent);
    load(&table, 200, 2).await;
    assert_eq!(table.scan().filter("kind = 2").count().await, Ok(200));
    assert_eq!(rig.logged("installed a snapshot"), 0);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn racing_splits_of_one_region_take_turns() {
    let cluster = Cluster::start(3);
    let table = cluster.table("points").await;
    load(&table, 1_000, 0).await;
    let split = async |seed: i64| {
        let own = cluster.client().table("points").await.unwrap();
        own.split_at(place_of(seed % 6).geohash()).await.unwrap();
    };
    join_all((0..12).map(&split)).await;
    let regions = regions(&table, RegionKind::Rows).await;
    let starts: Vec<_> = regions[1..].iter().map(|info| info.region.span.start.head).collect();
    assert_eq!(starts, sorted((0..6).map(|seed| place_of(seed).geohash()).collect()));
    assert!(all_ids(&table).await.into_iter().eq(0..1_000));
}

#[tokio::test]
async fn the_right_half_of_a_split_has_a_leader_without_waiting_for_an_election_timeout() {
    let rig = Rig::direct(3, &[]).await;
    let table = rig.cluster.table("points").await;
    let mut prompt = 0;
    for seed in 0..10 {
        let right = table.split_at(place_of(seed).geohash()).await.unwrap().right;
        prompt += usize::from(rig.logged(&format!("region {} voted for", right.id)) > 0);
    }
    // The campaign is brief, so a busy machine may miss a few. Without one there would be none.
    assert!(prompt >= 5, "only {prompt} of 10 were elected by the time that the split returned");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_row_region_without_a_majority_holds_up_its_own_writes_and_nothing_else() {
    let rig = Rig::direct(5, &[]).await;
    let (table, other) = (rig.cluster.table("stuck").await, rig.cluster.table("other").await);
    tokio::join!(load(&table, 50, 0), load(&other, 50, 0));
    let nodes = |info: &ninecell_client::RegionInfo| sorted(info.region.nodes().map(|node| node.0).collect());
    assert_eq!(nodes(&regions(&table, RegionKind::Rows).await[0]), [2, 3, 4]);
    assert_eq!(nodes(&regions(&other, RegionKind::Rows).await[0]), [3, 4, 5]);
    rig.kill(2);
    rig.kill(4);
    assert_eq!(other.within(world()).count().await, Ok(50));

    // One of the five id regions has lost its majority too. The others answer gets, and commit a delete.
    let table_within = |seconds| table.with_timeout(Duration::from_secs(seconds));
    let (patient, hasty) = (table_within(8), table_within(3));
    let reads = join_all((0..50).map(|id| kind_of(&patient, id))).await;
    let id = reads.iter().position(|read| *read == Ok(Some(0))).unwrap() as i64;
    assert!(matches!(hasty.delete(id).await, Err(Error::OutcomeUnknown(_))));
    assert_eq!(kind_of(&table, id).await, Ok(None));
    // The row region still has the row, so a second delete may not say that it is gone. And nothing more is
    // committed, so pending changes do not pile up.
    let (again, put, count) =
        tokio::join!(hasty.delete(id), hasty.put(row(id, place_of(id), 1)), hasty.within(world()).count());
    assert!(matches!((&again, &put), (Err(Error::OutcomeUnknown(_)), Err(Error::OutcomeUnknown(_)))));
    assert!(matches!(count, Err(Error::Unavailable(_))), "{count:?}");
    assert_eq!(kind_of(&table, id).await, Ok(None));

    rig.start(2);
    load(&table, 50, 2).await;
    assert!(all_ids(&table).await.into_iter().eq(0..50));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stream_keeps_its_snapshot_while_every_row_moves_regions_split_and_the_leader_dies() {
    let rig = Rig::direct(3, &[]).await;
    let schema = Schema::points(("id", DataType::Int), [("cargo", DataType::Text)]).unwrap();
    let table = rig.cluster.client().create_table("wide", schema).await.unwrap();
    let line_up = async |direction: f64| {
        let row = |id| Row::new(id, point(direction * id as f64, 0.0)).set("cargo", " ".repeat(100_000));
        table.put_many((0..150).map(row)).await.all().unwrap();
    };
    line_up(1.0).await;
    let mut stream = table.scan().stream();
    let mut listed = vec![stream.try_next().await.unwrap().unwrap()];

    // The new id region must go on from its parent's versions, or its moves would seem to precede the stream.
    split_largest(&table, RegionKind::Ids).await;
    line_up(-1.0).await;
    table.split_at(point(100.0, 0.0).geohash()).await.unwrap();
    rig.kill(leader(&regions(&table, RegionKind::Rows).await[0]));
    listed.extend(stream.try_collect::<Vec<_>>().await.unwrap());
    assert!(ids(&listed).into_iter().eq(0..150), "the stream missed or repeated an id");
}
