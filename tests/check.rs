//! `check` passes whatever goes on, and fails whenever something is wrong.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use ninecell_client::{ColumnId, DataType, RegionId, Schema, Table};
use ninecell_query::{Meter, Pace, Place};
use ninecell_store::{Compaction, Effort, Folder, RowSet, Store};

use crate::harness::{Cluster, eventually, place_of, row};

const ROWS: i64 = 5_000;

/// A table whose rows are in one file for each region.
async fn saved(cluster: &Cluster, nodes: u32) -> Table {
    let table = cluster.table("points").await;
    table.put_many((0..ROWS).map(|id| row(id, place_of(id), id))).await.all().unwrap();
    let is_saved = |node| cluster.files(node, "segment").len() == 1 + nodes as usize;
    eventually("the rows are in files", async || (1..=nodes).all(is_saved)).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    table
}

/// Changes the first row region behind the back of a node, in a way that no checksum of a file can show.
fn tamper(cluster: &Cluster, node: u32, schema: &Schema, change: impl FnOnce(&mut RowSet, &Meter)) {
    cluster.kill(node);
    let folder = Folder::lock(&cluster.folder().join(format!("node-{node}/data"))).unwrap();
    let (store, mut replicas) = Store::open(Arc::new(folder), 1 << 20).unwrap();
    let (state, mut rows) = replicas.remove(1);
    assert_eq!(rows.live(), ROWS as usize);
    change(&mut rows, &Meter::new(Pace::Patient));
    let rows = Compaction::begin(&mut rows, Effort::Flush).run(&store, Some(schema)).unwrap();
    store.save(RegionId(1), state, &rows).unwrap();
}

const VICTIM: Place = Place { run: 0, row: 77 };

/// Gives one row another `kind`.
fn falsify(rows: &mut RowSet, schema: &Schema, meter: &Meter) {
    let columns = [&schema.column_ids()[..], &ColumnId::KEY, &[ColumnId::VERSION]].concat();
    let [old, other] =
        [VICTIM, Place { row: 0, ..VICTIM }].map(|at| rows.scan(meter).gather_all(&[at], &columns).unwrap());
    rows.kill([VICTIM]);
    rows.insert(old.with(ColumnId(3), other.array(ColumnId(3)).clone()), schema, meter).unwrap();
}

/// The results of a check that must fail, and its verdict.
fn failure(cluster: &Cluster) -> (Vec<String>, String) {
    let output = cluster.output(&["check", "--format", "json"]);
    let verdict = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.code(), Some(1), "{verdict}");
    let rows: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).expect(&verdict);
    (rows.iter().map(|row| row["result"].as_str().unwrap().into()).collect(), verdict)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn it_passes_while_rows_move_and_regions_split_and_are_rewritten() {
    let cluster = Cluster::start_with(&["--memory", "16MiB"]);
    let table = cluster.table("fleet").await;
    table.put_many((0..ROWS).map(|id| row(id, place_of(id), id))).await.all().unwrap();
    let is_done = AtomicBool::new(false);
    let drive = async |seed: u64, rows: usize| {
        let mut random = fastrand::Rng::with_seed(seed);
        while !is_done.load(Relaxed) {
            let moves = (0..rows).map(|_| row(random.i64(0..ROWS), place_of(random.i64(..)), random.i64(..)));
            table.put_many(moves).await.all().unwrap();
        }
    };
    let change = async {
        for turn in 0..4 {
            table.split_at(place_of(turn).geohash()).await.unwrap();
            table.split_region(table.regions().await.unwrap().pop().unwrap().region.id).await.unwrap();
            let wider = table.add_column(&format!("note{turn}"), DataType::Text).await.unwrap();
            wider.put(row(turn, place_of(turn), 0).set(format!("note{turn}"), "new")).await.unwrap();
            table.regroup([(format!("family{turn}"), [format!("note{turn}"), "kind".into()])]).await.unwrap();
            tokio::time::sleep(Duration::from_millis(700)).await;
        }
        is_done.store(true, Relaxed);
    };
    let check = async {
        let mut checksums = Vec::new();
        while !is_done.load(Relaxed) {
            let check = table.check().await.unwrap();
            assert!(check.is_sound() && check.damage.is_empty(), "{:?}: {check:?}", check.mismatch());
            let digests = || check.regions.iter().map(|region| region.agreed().unwrap());
            assert_eq!(digests().map(|digest| digest.rows).sum::<u64>(), 2 * ROWS as u64);
            checksums.push(digests().next().unwrap().checksum);
        }
        checksums.dedup();
        assert!(checksums.len() > 2, "the checks saw only {} states", checksums.len());
    };
    tokio::join!(drive(0, 1), drive(1, 2_000), change, check);

    let keyed = Schema::declare([("id", DataType::Int)]).id(["id"]).build().unwrap();
    cluster.client().create_table("keyed", keyed).await.unwrap();
    let before = cluster.rows(&["check"]);
    assert!(before.len() == 13 && before.iter().all(|row| row["result"] == "ok"), "{before:?}");
    // The checksums do not depend on how the rows are stored.
    table.regroup([("last", ["kind"])]).await.unwrap().regrouped().await.unwrap();
    assert_eq!(cluster.rows(&["check", "fleet"]), before[..12]);
}

#[tokio::test]
async fn it_names_a_replica_that_differs_and_one_that_cannot_be_reached() {
    let cluster = Cluster::start(3);
    let table = saved(&cluster, 3).await;
    assert!(table.check().await.unwrap().is_sound());
    tamper(&cluster, 3, table.schema(), |rows, meter| falsify(rows, table.schema(), meter));
    let (results, verdict) = failure(&cluster);
    assert!(
        results.iter().all(|result| result.starts_with("unchecked: node 3: cannot reach")),
        "{results:?}"
    );
    assert!(verdict.contains("4 regions did not pass"), "{verdict}");

    cluster.restart();
    let (results, verdict) = failure(&cluster);
    assert!(
        results[0].starts_with("differs: node 1 has 5000 rows") && results[1..] == ["ok"; 3],
        "{results:?}"
    );
    assert!(verdict.contains("1 region did not pass"), "{verdict}");
    let replicas = table.check().await.unwrap().regions.remove(0).replicas;
    assert!(replicas[0].1 == replicas[1].1 && replicas[1].1 != replicas[2].1);

    // A replica that loses its manifest is rebuilt.
    cluster.kill(3);
    std::fs::remove_file(cluster.folder().join("node-3/data/1.manifest")).unwrap();
    cluster.restart();
    cluster.run(&["check"]);
}

#[tokio::test]
async fn it_finds_a_row_that_is_wrong_or_missing_in_all_replicas_of_a_row_region() {
    let cluster = Cluster::start(1);
    let table = saved(&cluster, 1).await;
    tamper(&cluster, 1, table.schema(), |rows, meter| falsify(rows, table.schema(), meter));
    cluster.restart();
    let (results, verdict) = failure(&cluster);
    assert!(results == ["ok"; 2] && verdict.contains("have different values"), "{verdict}");

    tamper(&cluster, 1, table.schema(), |rows, _| rows.kill([Place { row: 3, ..VICTIM }]));
    cluster.restart();
    let (_, verdict) = failure(&cluster);
    assert!(verdict.contains("the id regions have 5000 rows, and the row regions 4999"), "{verdict}");
}

#[tokio::test]
async fn it_finds_damage_that_no_query_has_met_and_waits_for_the_rebuild() {
    let cluster = Cluster::start(3);
    saved(&cluster, 3).await;
    let (bytes, path) = cluster.files(2, "segment").remove(0);
    crate::disks::flip(&path, [bytes / 2].into_iter());
    let output = cluster.output(&["check"]);
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains("Found damage in region 1 on node 2"), "{said}");
    assert!(cluster.log(2).contains("region 1 was rebuilt"));
}
