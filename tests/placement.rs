//! The cluster splits, merges, balances and repairs its regions by itself.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use futures_util::future::join_all;
use ninecell_client::{NodeId, RegionInfo, RegionKind, Table};

use crate::harness::{Cluster, all_ids, eventually, place_of, point, refused, row};
use crate::traffic::{fleet, under_traffic};

async fn row_regions(table: &Table) -> Vec<RegionInfo> {
    table.regions().await.unwrap().into_iter().filter(|info| info.region.kind == RegionKind::Rows).collect()
}

/// Waits until `nodes` have all the replicas, and are within 20% of each other in rows, which are all of a size.
async fn balanced(cluster: &Cluster, table: &Table, nodes: &[u32]) {
    let (began, client, mut shown) = (Instant::now(), cluster.client(), String::new());
    eventually(&format!("the data is spread over {nodes:?}"), async || {
        let mut rows = BTreeMap::<u32, u64>::new();
        for RegionInfo { region, status } in table.regions().await.unwrap() {
            region.nodes().for_each(|node| *rows.entry(node.0).or_default() += status.as_ref().unwrap().rows);
        }
        shown = format!("{rows:?}");
        let (overview, [least, most]) =
            (client.overview().await.unwrap(), [rows.values().min(), rows.values().max()]);
        let is_still = overview.moving == 0 && overview.troubles.is_empty();
        is_still && rows.keys().eq(nodes) && 5 * most.unwrap() <= 6 * least.unwrap()
    })
    .await;
    println!("rows on each node after {:.1?}: {shown}", began.elapsed());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn under_load_a_cluster_grows_to_five_loses_one_for_good_and_shrinks_to_three() {
    const ROWS: i64 = 30_000;
    let cluster = Cluster::unattended(3);
    let table = fleet(&cluster.client(), ROWS, 600).await;
    cluster.command("placement set --dead-after 6").await;
    // The log keeps only the latest steps, so it is read after each stage.
    let mut log = String::new();
    under_traffic(&cluster, ROWS, async {
        cluster.command("node add").await;
        cluster.command("cluster start --nodes 5").await;
        balanced(&cluster, &table, &[1, 2, 3, 4, 5]).await;

        // Node 1 has led the meta group.
        cluster.kill(1);
        std::fs::remove_dir_all(cluster.folder().join("node-1/data")).unwrap();
        balanced(&cluster, &table, &[2, 3, 4, 5]).await;
        assert!(cluster.command("cluster status --format csv").await.contains("\n1,dead,"));
        log += &cluster.command("placement log").await;

        cluster.command("node remove 1").await;
        cluster.command("node remove 2").await;
        log += &cluster.command("placement log").await;
        balanced(&cluster, &table, &[3, 4, 5]).await;
    })
    .await;
    for said in ["node 1 is dead", "node 2 is being drained", "move the meta group"] {
        assert!(log.contains(said), "{said:?} is not in {log}");
    }

    let nodes: Vec<_> = cluster.rows(&["cluster", "status"]).iter().map(|row| row["node"].clone()).collect();
    assert!(nodes == [3, 4, 5] && !cluster.folder().join("node-2").exists());
    refused(&cluster, "node remove 3", "only 2 of 3 replicas");
    refused(&cluster, "cluster start --nodes 2", "node remove");
    let (client, regions) = (cluster.client(), table.regions().await.unwrap().len());
    eventually("the replicas that have left are gone", async || {
        client
            .status()
            .await
            .into_iter()
            .all(|(_, status)| status.is_ok_and(|own| own.replicas == regions + 1))
    })
    .await;
    cluster.run(&["cluster", "stop"]);
    cluster.restart();
    assert_eq!(all_ids(&table).await.len(), ROWS as usize);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn with_the_defaults_a_hot_spot_is_split_and_its_leaders_are_spread() {
    let cluster = Cluster::unattended(3);
    let table = cluster.table("points").await;
    let in_town = |seed: i64| point(13.2 + place_of(seed).lon() / 1e3, 52.5 + place_of(seed).lat() / 1e3);
    // The town has few of the rows, so the median of those lies far from it.
    let place = |id: i64| if id % 20 == 0 { in_town(id) } else { place_of(id) };
    table.put_many((0..40_000).map(|id| row(id, place(id), 0))).await.all().unwrap();

    let (began, is_done) = (Instant::now(), Cell::new(false));
    let ask = async |client: i64| {
        for turn in (0..).take_while(|_| !is_done.get()) {
            assert_eq!(table.nearest(in_town(8 * turn + client), 3).fetch().await.unwrap().len(), 3);
        }
    };
    let watch = async {
        eventually("no node leads for over 60% of the town, and each for some", async || {
            let (regions, mut shares) = (row_regions(&table).await, BTreeMap::<NodeId, u32>::new());
            for key in (0..100).map(|seed| ninecell_client::Key::first_of(in_town(seed).geohash())) {
                let owner = regions.iter().find(|info| info.region.span.contains(key.as_ref())).unwrap();
                *shares.entry(owner.status.as_ref().unwrap().leader).or_default() += 1;
            }
            shares.len() == 3 && shares.values().all(|&share| share <= 60)
        })
        .await;
        is_done.set(true);
    };
    tokio::join!(join_all((0..8).map(&ask)), watch);
    println!("spread after {:.1?}", began.elapsed());
    assert!(cluster.run(&["placement", "log"]).contains("at the median of its requests"));
}

#[tokio::test]
async fn large_regions_split_and_small_cold_ones_merge_except_while_paused_and_where_split_by_hand() {
    let cluster = Cluster::start(3);
    cluster.command("placement set --split-size 400KiB --merge-after 1").await;
    let table = fleet(&cluster.client(), 3_000, 1_000).await;
    let by_hand = table.split_at(1 << 63).await.unwrap().right.span.start;
    tokio::time::sleep(std::time::Duration::from_secs(5)).await;
    assert_eq!(table.regions().await.unwrap().len(), 5);

    cluster.command("placement resume").await;
    eventually("no region of either kind is too large", async || {
        table.regions().await.unwrap().iter().all(|info| info.status.as_ref().unwrap().rows < 450)
    })
    .await;
    table.delete_many(100..3_000).await.all().unwrap();
    eventually("the regions are as they were", async || table.regions().await.unwrap().len() == 5).await;
    assert_eq!(row_regions(&table).await[1].region.span.start, by_hand);
    assert!(all_ids(&table).await.into_iter().eq(0..100) && table.check().await.unwrap().is_sound());
}

#[tokio::test]
async fn one_node_grows_into_zones_and_a_drained_node_can_serve_again() {
    let cluster = Cluster::unattended(1);
    let (table, client) = (fleet(&cluster.client(), 500, 10).await, cluster.client());
    for zone in ["east", "east", "west"] {
        cluster.command(&format!("node add --zone {zone}")).await;
    }
    let is_placed = async |wanted: &dyn Fn(BTreeSet<u32>) -> bool| {
        let regions = table.regions().await.unwrap();
        let is_whole = client.overview().await.is_ok_and(|own| own.troubles.is_empty() && own.moving == 0);
        is_whole && regions.iter().all(|info| wanted(info.region.nodes().map(|node| node.0).collect()))
    };
    let in_all_zones = |nodes: BTreeSet<u32>| nodes.len() == 3 && nodes.contains(&1) && nodes.contains(&4);
    eventually("each region is in three zones", async || is_placed(&in_all_zones).await).await;
    cluster.command("node drain 1").await;
    assert!(is_placed(&|nodes| nodes.into_iter().eq([2, 3, 4])).await);
    assert!(cluster.command("cluster status --format csv").await.contains("\n1,draining,"));
    cluster.command("node drain 1 --undo").await;
    eventually("each region is in three zones again", async || is_placed(&in_all_zones).await).await;
    assert!(all_ids(&table).await.into_iter().eq(0..500));
}

#[tokio::test]
async fn a_large_import_is_spread_over_all_nodes_from_its_start() {
    let cluster = Cluster::start(5);
    // It is sorted, so its first rows say nothing of the rest.
    let lines = (0..500_000).map(|id| format!("{id},{},{}\n", f64::from(id) / 4e3, id % 80));
    cluster.write("points.csv", &["id,lon,lat\n".to_owned()].into_iter().chain(lines).collect::<String>());
    cluster.command("import points points.csv").await;
    let regions = row_regions(&cluster.client().table("points").await.unwrap()).await;
    assert!(regions.iter().all(|info| (80_000..120_000).contains(&info.status.as_ref().unwrap().rows)));
    assert_eq!(regions.iter().map(|info| info.region.replicas[0].node).collect::<BTreeSet<_>>().len(), 5);
}

#[tokio::test]
async fn nodes_that_lose_their_disks_are_replaced_at_their_addresses_where_an_old_file_still_finds_them() {
    let cluster = Cluster::unattended(3);
    let table = fleet(&cluster.client(), 500, 10).await;
    std::fs::copy(cluster.folder().join("client.toml"), cluster.path("old.toml")).unwrap();
    let addresses =
        || Vec::from_iter(cluster.rows(&["cluster", "status"]).iter().map(|row| row["address"].clone()));
    let before = addresses();
    for node in 1..=3 {
        cluster.kill(node);
        let data = cluster.folder().join(format!("node-{node}/data"));
        std::fs::remove_dir_all(&data)
            .and_then(|()| std::fs::create_dir_all(data.join("lost+found")))
            .unwrap();
        cluster.restart();
        balanced(&cluster, &table, &[node + 1, node + 2, node + 3]).await;
    }
    assert_eq!(addresses(), before);
    assert_eq!(
        cluster.command("within fleet --bbox -180,-90,180,90 --count --cluster old.toml").await,
        "500\n"
    );
}
