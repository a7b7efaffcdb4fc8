//! Known ways for merges and changes of membership to go wrong, each brought about on purpose.

use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use ninecell_client::routing::Router;
use ninecell_client::{Connection, Error, NodeId, Region, RegionKind, Table};
use ninecell_model::wire::Inspect;

use super::rig::Rig;
use super::{leader, merge_first, regions, sleep_ms, split_largest};
use crate::harness::{Cluster, all_ids, eventually, place_of, row, sorted};
use crate::traffic::{fleet, under_traffic};

const ROWS: i64 = 3_000;

async fn first(table: &Table, kind: RegionKind) -> Region {
    regions(table, kind).await.remove(0).region
}

fn outsider(region: &Region) -> NodeId {
    (1..).map(NodeId).find(|&node| region.replica_on(node).is_none()).unwrap()
}

/// Waits until the nodes have just the replicas that the directory lists.
async fn until_tidy(cluster: &Cluster) {
    let client = cluster.client();
    eventually("no node has a replica too many or too few", async || {
        let (overview, statuses) = (client.overview().await.unwrap(), client.status().await);
        let is_tidy = |(node, status): (_, Result<ninecell_client::NodeStatus, _>)| {
            status
                .is_ok_and(|status| (status.replicas, status.damaged) == (overview.nodes[&node].replicas, 0))
        };
        overview.moving == 0 && statuses.into_iter().all(is_tidy)
    })
    .await;
}

/// Kills `nodes` after a delay, and starts them again.
async fn crash(rig: &Rig, nodes: Vec<u32>, delay_ms: u64) {
    sleep_ms(delay_ms).await;
    nodes.iter().for_each(|&node| rig.kill(node));
    nodes.iter().for_each(|&node| rig.start(node));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_crash_at_any_moment_of_a_merge_ends_in_one_region_or_two_and_loses_nothing() {
    let rig = Rig::direct(3, &[]).await;
    let table = fleet(&rig.cluster.client(), ROWS, 10).await;
    under_traffic(&rig.cluster, ROWS, async {
        for (turn, delay_ms) in [4, 8, 12, 16, 22, 30, 45, 70, 400].into_iter().enumerate() {
            let kind = [RegionKind::Rows, RegionKind::Ids][turn % 2];
            split_largest(&table, kind).await;
            rig.until_settled(&table).await;
            let before = regions(&table, kind).await;
            let victims =
                if turn % 3 == 0 { rig.nodes().collect() } else { vec![leader(&before[turn % 3 - 1])] };
            tokio::join!(merge_first(&table, kind), crash(&rig, victims, delay_ms));
            assert_eq!(regions(&table, kind).await.len(), before.len() - 1);
        }
        until_tidy(&rig.cluster).await;
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_crash_at_any_moment_of_a_move_leaves_no_half_changed_membership() {
    let rig = Rig::direct(4, &[]).await;
    let table = fleet(&rig.cluster.client(), ROWS, 10).await;
    under_traffic(&rig.cluster, ROWS, async {
        for (turn, delay_ms) in (0..9).map(|turn| (turn, 10 + 90 * turn as u64)) {
            let kind = [RegionKind::Rows, RegionKind::Ids][turn % 2];
            rig.until_settled(&table).await;
            let region = first(&table, kind).await;
            let (from, to) = (region.replicas[turn % 2].node, outsider(&region));
            let victims =
                [rig.nodes().collect(), vec![region.replicas[0].node.0], vec![to.0]][turn % 3].clone();
            let moved = tokio::join!(table.move_region(region.id, from, to), crash(&rig, victims, delay_ms))
                .0
                .unwrap();
            assert!(moved.replicas.len() == 3 && moved.replica_on(from).is_none());
            assert!(
                moved.replica_on(to) > region.replicas.iter().map(|replica| replica.id).max(),
                "an id was reused"
            );
        }
        until_tidy(&rig.cluster).await;
    })
    .await;
}

#[tokio::test]
async fn a_region_that_was_merged_away_serves_nothing_and_brings_back_no_deleted_row() {
    let cluster = Cluster::start(3);
    let table = fleet(&cluster.client(), 40_000, 10).await;
    eventually("the rows are in files", async || {
        (1..=3).all(|node| cluster.files(node, "segment").len() == 4)
    })
    .await;
    let right = table.split_at(place_of(7).geohash()).await.unwrap().right;
    let stale = cluster.client().table("fleet").await.unwrap();
    // Both halves still refer to one file, in which each has other rows marked as dead.
    table.delete_many((0..40_000).step_by(2)).await.all().unwrap();
    merge_first(&table, RegionKind::Rows).await;

    let router = Router::new(&Connection::load(&cluster.folder()).unwrap()).unwrap();
    for node in right.nodes() {
        assert!(router.ask(node, &Inspect(right.route(), Default::default())).await.is_err());
    }
    table.delete_many((1..40_000).step_by(4)).await.all().unwrap();
    assert!(all_ids(&stale).await.into_iter().eq((3..40_000).step_by(4)));
    until_tidy(&cluster).await;
    cluster.command("cluster stop").await;
    cluster.restart();
    assert!(
        all_ids(&stale).await.into_iter().eq((3..40_000).step_by(4))
            && table.check().await.unwrap().is_sound()
    );
}

#[tokio::test]
async fn a_merge_waits_for_a_replica_that_is_down_and_first_brings_its_sides_together() {
    let cluster = Cluster::start(4);
    let table = fleet(&cluster.client(), ROWS, 10).await;
    let split = table.split_at(1 << 63).await.unwrap();
    let (left, absent) = (split.left, split.right.replicas[2].node);
    cluster.kill(absent.0);
    let postponed = table.with_timeout(Duration::from_secs(4)).merge_region(left.id).await;
    assert!(matches!(postponed, Err(Error::Unavailable(_))), "{postponed:?}");
    table.delete_many(0..100).await.all().unwrap();

    // The node learns only when it is back that two replicas have gone elsewhere, of which one cannot even start.
    table.move_region(split.right.id, absent, outsider(&left)).await.unwrap();
    let ids = regions(&table, RegionKind::Ids).await.into_iter().map(|info| info.region);
    let ids = ids.into_iter().find(|region| region.replica_on(absent).is_some()).unwrap();
    table.move_region(ids.id, absent, outsider(&ids)).await.unwrap();
    std::fs::write(cluster.folder().join(format!("node-{absent}/data/{}.manifest", ids.id)), "spoilt")
        .unwrap();
    cluster.restart();
    until_tidy(&cluster).await;
    let merged = table.merge_region(left.id).await.unwrap();
    assert!(merged.is_beside(&left) && merged.span == Default::default());

    // A replica that comes after the merge has both sides.
    let moved = table.move_region(left.id, absent, outsider(&left)).await.unwrap();
    table.transfer_leader(moved.id, outsider(&left)).await.unwrap();
    assert!(all_ids(&table).await.into_iter().eq(100..ROWS) && table.check().await.unwrap().is_sound());
}

#[tokio::test]
async fn a_copy_is_throttled_and_holds_off_a_split_and_a_move_to_a_dead_node_is_reversed() {
    let cluster = Cluster::start(4);
    cluster.command("placement set --copy-rate 1MiB").await;
    let table = fleet(&cluster.client(), ROWS, 1_500).await;
    let region = first(&table, RegionKind::Rows).await;
    let (from, to, began) = (region.replicas[1].node, outsider(&region), Instant::now());
    let split = async {
        eventually("the move has begun", async || first(&table, RegionKind::Rows).await.moving.is_some())
            .await;
        table.split_at(1 << 63).await.unwrap()
    };
    let (moved, split) = tokio::join!(table.move_region(region.id, from, to), split);
    assert!(began.elapsed() > Duration::from_secs(4), "4.5 MB took {:?}", began.elapsed());
    assert!(moved.unwrap().is_beside(&split.right) && split.right.replica_on(from).is_none());

    cluster.kill(from.0);
    let reversed = table.move_region(region.id, to, from).await;
    assert!(
        matches!(&reversed, Err(Error::Unavailable(why)) if why.contains("did not take")),
        "{reversed:?}"
    );
    assert!(first(&table, RegionKind::Rows).await.is_beside(&split.right));
    assert!(table.check().await.unwrap().regions[0].fault().is_none());
}

#[tokio::test]
async fn a_stream_keeps_its_snapshot_through_merges_of_both_kinds_and_a_move() {
    let cluster = Cluster::start(4);
    let table = fleet(&cluster.client(), 12_000, 2_000).await;
    for _ in 0..11 {
        split_largest(&table, RegionKind::Rows).await;
    }
    let mut records = table.scan().stream();
    let mut listed = vec![records.try_next().await.unwrap().unwrap().get::<i64>("id").unwrap()];
    let jump = async |turn: i64| {
        let step = |id| ninecell_client::Update::new(id).position(place_of(id + turn));
        table.update_many((0..12_000).step_by(5).map(step)).await.all().unwrap()
    };
    jump(1).await;
    for _ in 0..11 {
        merge_first(&table, RegionKind::Rows).await;
    }
    merge_first(&table, RegionKind::Ids).await;
    let region = first(&table, RegionKind::Rows).await;
    table.move_region(region.id, region.replicas[0].node, outsider(&region)).await.unwrap();
    jump(2).await;
    while let Some(record) = records.try_next().await.unwrap() {
        let id = record.get("id").unwrap();
        assert_eq!(record.position(), Some(place_of(id)));
        listed.push(id);
    }
    assert!(sorted(listed).into_iter().eq(0..12_000));
}

#[tokio::test]
async fn a_node_that_was_removed_while_away_is_shut_out_when_it_returns() {
    let rig = Rig::growing(3, 1, &[]).await;
    let table = rig.cluster.table("points").await;
    table.put(row(1, place_of(1), 0)).await.unwrap();
    rig.cluster.command("placement resume").await;
    rig.add().await;
    rig.pause(1);
    rig.retire_oldest().await;
    eventually("node 1 is out", async || rig.leaving().await == 0).await;
    table.put(row(2, place_of(2), 0)).await.unwrap();
    rig.resume(1);
    eventually("it has ended", async || rig.cluster.log(1).contains("was removed from its cluster")).await;
    assert_eq!(all_ids(&table).await, [1, 2]);
}
