//! Full disks and damaged files cost a delay or a clear refusal, and never a row.

use std::fs::{self, File};
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use ninecell_client::{DataType, Error, NodeId, Outcome, RegionKind, Row, Schema, Table};
use tempfile::TempDir;

use crate::harness::{Cluster, Foreground, all_ids, eventually, place_of, row, world};

/// A file system in memory, mounted in a namespace of its own by a process that lives as long as this does.
struct SmallDisk {
    holder: Child,
    root: PathBuf,
    _mount_point: TempDir,
}

impl SmallDisk {
    fn new(size: &str) -> Self {
        let mount_point = tempfile::tempdir().unwrap();
        let script = r#"mount -t tmpfs -o "size=$1" tmpfs "$0" && echo mounted && exec cat"#;
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", script]).arg(mount_point.path()).arg(size);
        let mut holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let said = BufReader::new(holder.stdout.take().unwrap()).lines().next().map(Result::unwrap);
        let root = format!("/proc/{}/root{}", holder.id(), mount_point.path().display()).into();
        let disk = Self { holder, root, _mount_point: mount_point };
        assert_eq!(said.as_deref(), Some("mounted"), "this test needs user and mount namespaces");
        disk
    }

    /// Takes all the free space, as another program would.
    fn fill(&self) {
        let mut file = File::options().append(true).create(true).open(self.root.join("ballast")).unwrap();
        let error = std::iter::repeat_with(|| file.write_all(&[1; 1 << 16])).find_map(Result::err).unwrap();
        assert_eq!(error.kind(), ErrorKind::StorageFull);
    }

    fn clear(&self) {
        fs::remove_file(self.root.join("ballast")).unwrap();
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = self.holder.kill().and_then(|()| self.holder.wait());
    }
}

/// A cluster whose nodes each have their whole folder on a small disk.
fn cramped(nodes: u32, size: &str) -> (Vec<SmallDisk>, Cluster) {
    let cluster = Cluster::start_with(&["--nodes", &nodes.to_string(), "--memory", "16MiB"]);
    cluster.run(&["cluster", "stop"]);
    let relocate = |node| {
        let (disk, folder) = (SmallDisk::new(size), folder(&cluster, node));
        fs::remove_file(folder.join("data/reserve")).unwrap();
        assert!(Command::new("mv").arg(&folder).arg(disk.root.join("node")).status().unwrap().success());
        std::os::unix::fs::symlink(disk.root.join("node"), folder).unwrap();
        disk
    };
    let disks = (1..=nodes).map(relocate).collect();
    cluster.restart();
    (disks, cluster)
}

fn folder(cluster: &Cluster, node: u32) -> PathBuf {
    cluster.folder().join(format!("node-{node}"))
}

async fn load(table: &Table, ids: Range<i64>) {
    table.put_many(ids.map(|id| row(id, place_of(id), id))).await.all().unwrap();
}

/// Checks both copies of every row.
async fn holds(table: &Table, ids: Range<i64>) {
    let by_id: Vec<_> = table.get_many(ids.clone()).await.unwrap().into_iter().flatten().collect();
    for records in [by_id, table.within(world()).fetch().await.unwrap()] {
        let mut found: Vec<(i64, i64, _)> = records
            .iter()
            .map(|r| (r.get("id").unwrap(), r.get("kind").unwrap(), r.position().unwrap()))
            .collect();
        found.sort_by_key(|(id, ..)| *id);
        assert!(
            found.into_iter().eq(ids.clone().map(|id| (id, id, place_of(id)))),
            "the rows are not {ids:?}"
        );
    }
}

async fn is_full(cluster: &Cluster, node: u32, expected: bool) {
    let client = cluster.client();
    let is_so = async || client.ping(NodeId(node)).await.unwrap().is_full == expected;
    eventually(&format!("it is {expected} that node {node} is full"), is_so).await;
}

async fn pid(cluster: &Cluster, node: u32) -> u32 {
    cluster.client().ping(NodeId(node)).await.unwrap().pid
}

/// Waits until each region is led by its preferred node. Only a replica that is sound and has caught up is handed the lead.
async fn settled(table: &Table) {
    eventually("every region has its preferred leader", async || {
        let regions = table.regions().await.unwrap();
        regions.iter().all(|info| info.status.as_ref().unwrap().leader == info.region.replicas[0].node)
    })
    .await;
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_full_disk_refuses_puts_serves_the_rest_and_recovers_without_a_restart() {
    let (disks, cluster) = cramped(1, "64m");
    let (table, other) = (cluster.table("points").await, cluster.table("other").await);
    load(&table, 0..20_000).await;
    disks[0].fill();
    is_full(&cluster, 1, true).await;

    let began = Instant::now();
    let refusal = table.put(row(20_000, place_of(0), 0)).await.unwrap_err();
    assert_eq!(refusal.to_string(), "the disk of node 1 is full; nothing was written");
    assert!(began.elapsed() < Duration::from_secs(2));
    assert!(matches!(table.split_at(1 << 63).await, Err(Error::DiskFull(_))));
    assert!(matches!(
        cluster.client().create_table("more", other.schema().clone()).await,
        Err(Error::DiskFull(_))
    ));
    assert!(String::from_utf8_lossy(&cluster.output(&["cluster", "status"]).stderr).contains("disk is full"));
    assert_eq!(table.delete(0).await, Ok(Outcome::Deleted));
    holds(&table, 1..20_000).await;

    // It starts on the full disk, and wins its elections there.
    cluster.kill(1);
    cluster.restart();
    disks[0].fill();
    let started = pid(&cluster, 1).await;
    holds(&table, 1..20_000).await;
    table.delete_many(1..100).await.all().unwrap();
    cluster.client().drop_table("other").await.unwrap();

    disks[0].clear();
    is_full(&cluster, 1, false).await;
    load(&table, 20_000..21_000).await;
    assert_eq!(pid(&cluster, 1).await, started);
    cluster.kill(1);
    cluster.restart();
    holds(&table, 100..21_000).await;
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn a_cluster_that_fills_its_own_disks_keeps_what_it_took_and_recovers_by_a_drop() {
    let (_disks, cluster) = cramped(3, "48m");
    let small = cluster.table("small").await;
    load(&small, 0..100).await;
    let schema = Schema::points(("id", DataType::Int), [("noise", DataType::Text)]).unwrap();
    let large = cluster.client().create_table("large", schema).await.unwrap();
    let (mut random, mut taken, mut refusals) = (fastrand::Rng::with_seed(0), Vec::new(), 0);
    // Compactions and purges give a little space back, so the first refusal is not the last word.
    for first in (0..).step_by(100) {
        let noisy = |id| {
            Row::new(id, place_of(id))
                .set("noise", (0..2_000).map(|_| random.alphanumeric()).collect::<String>())
        };
        for (id, outcome) in (first..).zip(large.put_many((first..first + 100).map(noisy)).await.iter()) {
            match outcome {
                Ok(_) => taken.push(id),
                Err(Error::DiskFull(_)) => refusals += 1,
                Err(error) => panic!("{error}"),
            }
        }
        if refusals > 3_000 {
            break;
        }
        tokio::time::sleep(Duration::from_millis(if refusals > 0 { 100 } else { 0 })).await;
    }
    assert!(taken.len() > 4_000, "{} rows filled the disks", taken.len());
    assert_eq!(all_ids(&large).await, taken);

    // A majority now needs both of the other nodes. One of them may have fallen behind with the large table,
    // and have no room for a snapshot of it.
    cluster.kill(1);
    holds(&small, 0..100).await;
    assert_eq!(small.delete(0).await, Ok(Outcome::Deleted));
    cluster.restart();
    assert_eq!(all_ids(&large).await, taken);
    cluster.client().drop_table("large").await.unwrap();
    for node in 1..=3 {
        is_full(&cluster, node, false).await;
    }
    eventually("puts are taken again", async || small.put(row(100, place_of(100), 100)).await.is_ok()).await;
    holds(&small, 1..101).await;
}

#[tokio::test]
#[ignore = "needs user namespaces"]
async fn one_full_node_hands_over_stays_small_and_catches_up_while_the_others_go_on() {
    let (disks, cluster) = cramped(3, "256m");
    let (table, client) = (cluster.table("points").await, cluster.client());
    load(&table, 0..1_000).await;
    settled(&table).await;
    let started = pid(&cluster, 1).await;
    let resident_kib = || {
        let status = fs::read_to_string(format!("/proc/{started}/status")).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:")).unwrap();
        line.trim().trim_end_matches(" kB").parse::<u64>().unwrap()
    };
    disks[0].fill();
    load(&table, 1_000..1_100).await;
    eventually("node 1 leads nothing", async || client.ping(NodeId(1)).await.unwrap().leaders == 0).await;

    // The entries that it is offered, and refuses, take buffers too.
    load(&table, 1_100..150_000).await;
    let before = resident_kib();
    load(&table, 150_000..500_000).await;
    table.split_at(1 << 63).await.unwrap();
    assert!(resident_kib() < before + (32 << 10), "{before} KiB became {}", resident_kib());
    // Entries that it took would be in its log as well as in its memory, at the cost of the reserve.
    assert!(fs::metadata(folder(&cluster, 1).join("data/reserve")).unwrap().len() > 31 << 20);

    // With a second node full, there is no majority for a put, but there is one for a delete.
    disks[1].fill();
    is_full(&cluster, 2, true).await;
    let mut next = 500_000;
    eventually("puts are refused", async || match table.put(row(next, place_of(next), next)).await {
        Ok(_) => {
            next += 1;
            false
        }
        Err(refusal) => {
            assert_eq!(
                refusal,
                Error::DiskFull("the disk of node 1 is full, the disk of node 2 is full".into())
            );
            true
        }
    })
    .await;
    table.delete_many(0..10).await.all().unwrap();

    disks.iter().take(2).for_each(SmallDisk::clear);
    settled(&table).await;
    assert!(pid(&cluster, 1).await == started && cluster.log(1).contains("installed a snapshot"));
    cluster.kill(3);
    load(&table, next..next + 100).await;
    assert!(all_ids(&table).await.into_iter().eq(10..next + 100));
}

#[test]
fn a_second_process_cannot_open_a_nodes_data() {
    let cluster = Cluster::start(1);
    cluster.run(&["table", "create", "points"]);
    // Without the pid file, only the lock on the data stands in the way.
    let config = fs::read_to_string(folder(&cluster, 1).join("node.toml")).unwrap();
    let config: Vec<_> = config.lines().filter(|line| !line.starts_with("pid_file")).collect();
    fs::write(folder(&cluster, 1).join("second.toml"), config.join("\n")).unwrap();
    let second = cluster.output(&["node", "run", "--config", ".ninecell/node-1/second.toml"]);
    let said = String::from_utf8_lossy(&second.stderr);
    assert!(!second.status.success() && said.contains("another process is using"), "{said}");
    cluster.run(&["put", "points", "a", "--lon", "1", "--lat", "2"]);
}

const ROWS: i64 = 20_000;

/// A table of which node 1 leads some regions, and whose rows are in one file for each region.
async fn saved(cluster: &Cluster, nodes: u32) -> Table {
    // The preferred leader of the first row region goes round with the tables.
    for name in ["first", "second"] {
        cluster.table(name).await;
    }
    let table = cluster.table("points").await;
    load(&table, 0..ROWS).await;
    let regions = table.regions().await.unwrap();
    assert_eq!(regions[0].region.replicas[0].node, NodeId(1));
    let is_saved = |node| cluster.files(node, "segment").len() == regions.len();
    eventually("the rows are in files", async || (1..=nodes).all(is_saved)).await;
    tokio::time::sleep(Duration::from_secs(1)).await;
    settled(&table).await;
    table
}

pub fn flip(path: &Path, offsets: impl Iterator<Item = u64>) {
    let file = File::options().read(true).write(true).open(path).unwrap();
    for offset in offsets {
        let mut byte = [0];
        file.read_exact_at(&mut byte, offset).unwrap();
        file.write_all_at(&[!byte[0]], offset).unwrap();
    }
}

/// Damages the chunks of the first half of each segment of a node.
fn spoil(cluster: &Cluster, node: u32) {
    cluster.files(node, "segment").iter().for_each(|(bytes, path)| flip(path, (0..bytes / 2).step_by(200)));
}

/// Waits until node 1 has rebuilt so many replicas, and then checks what it serves and takes without node 2.
async fn rebuilt(cluster: &Cluster, table: &Table, replicas: usize, ids: Range<i64>) {
    let count = || cluster.log(1).matches("was rebuilt from node").count();
    eventually("the replicas are rebuilt", async || count() >= replicas).await;
    settled(table).await;
    assert_eq!((count(), cluster.client().ping(NodeId(1)).await.unwrap().damaged), (replicas, 0));
    cluster.kill(2);
    load(table, ids.end..ids.end + 100).await;
    holds(table, ids.start..ids.end + 100).await;
}

#[tokio::test]
async fn damage_that_a_read_meets_is_a_delay_for_each_replica_that_shares_the_file() {
    let cluster = Cluster::start(3);
    let table = saved(&cluster, 3).await;
    let started = pid(&cluster, 1).await;
    // A split reads only keys, which lie at the start of the file.
    let (bytes, rows_file) = cluster.files(1, "segment").remove(0);
    flip(&rows_file, (bytes / 2..bytes * 7 / 8).step_by(200));
    table.split_at(1 << 63).await.unwrap();
    holds(&table, 0..ROWS).await;
    eventually("the damaged file is gone", async || !rows_file.exists()).await;
    assert_eq!(pid(&cluster, 1).await, started);
    rebuilt(&cluster, &table, 2, 0..ROWS).await;
}

#[tokio::test]
async fn damage_that_apply_meets_is_a_delay_on_a_leader_and_none_on_a_follower() {
    let cluster = Cluster::start(3);
    let table = saved(&cluster, 3).await;
    let started = pid(&cluster, 1).await;
    spoil(&cluster, 1);
    let deleted = table.delete_many(0..1_000).await.all().unwrap();
    assert!(deleted.iter().all(|&outcome| outcome == Outcome::Deleted));
    rebuilt(&cluster, &table, 4, 1_000..ROWS).await;
    assert_eq!(pid(&cluster, 1).await, started);
}

#[tokio::test]
async fn damage_that_a_compaction_meets_is_mended_unasked() {
    let cluster = Cluster::start(3);
    let table = saved(&cluster, 3).await;
    spoil(&cluster, 1);
    let table = table.regroup([("other", ["kind"])]).await.unwrap();
    rebuilt(&cluster, &table, 4, 0..ROWS).await;
}

#[tokio::test]
async fn damage_that_a_copy_reveals_is_mended_on_its_sender_too() {
    let cluster = Cluster::start(3);
    let table = saved(&cluster, 3).await;
    // Node 2 can ask only node 1, which knows nothing of its own damage.
    cluster.kill(2);
    cluster.kill(3);
    let [(bytes, hidden), (_, missing)] = [1, 2].map(|node| cluster.files(node, "segment").remove(0));
    flip(&hidden, [bytes / 2].into_iter());
    fs::remove_file(missing).unwrap();
    let second = Foreground::start(&folder(&cluster, 2).join("node.toml"));
    eventually("node 1 knows", async || cluster.log(1).contains("needs a rebuild")).await;
    drop(second);
    cluster.restart();
    eventually("node 2 is rebuilt", async || cluster.log(2).contains("was rebuilt from node")).await;
    rebuilt(&cluster, &table, 1, 0..ROWS).await;
}

#[tokio::test]
async fn a_node_starts_with_files_missing_and_damaged_and_gets_them_back() {
    let cluster = Cluster::start(3);
    let table = saved(&cluster, 3).await;
    cluster.kill(1);
    let segments = cluster.files(1, "segment");
    fs::remove_file(&segments[0].1).unwrap();
    flip(&segments[1].1, [segments[1].0 - 10].into_iter());
    File::options().write(true).open(&segments[2].1).unwrap().set_len(100).unwrap();
    // These are the meta group, and regions of the empty tables.
    let manifest = |region: u32| folder(&cluster, 1).join(format!("data/{region}.manifest"));
    [0, 1].into_iter().for_each(|region| flip(&manifest(region), [20].into_iter()));
    fs::remove_file(manifest(2)).unwrap();
    load(&table, ROWS..ROWS + 100).await;
    cluster.restart();
    rebuilt(&cluster, &table, 6, 0..ROWS + 100).await;
    load(&cluster.table("later").await, 0..10).await;
}

#[tokio::test]
async fn damage_without_a_sound_peer_is_an_error_and_the_node_goes_on() {
    let cluster = Cluster::start(1);
    let table = saved(&cluster, 1).await;
    let second = cluster.client().table("second").await.unwrap();
    let lost = second.regions().await.unwrap().into_iter().find(|info| info.region.kind == RegionKind::Rows);
    cluster.kill(1);
    spoil(&cluster, 1);
    flip(&folder(&cluster, 1).join(format!("data/{}.manifest", lost.unwrap().region.id)), [20].into_iter());
    cluster.restart();
    let (started, files) = (pid(&cluster, 1).await, cluster.files(1, "segment"));

    let errors = [
        table.within(world()).fetch().await.unwrap_err(),
        table.delete_many(0..1_000).await.all().unwrap_err(),
        table.get(5).await.unwrap_err(),
        second.within(world()).count().await.unwrap_err(),
    ];
    for error in errors {
        let parts = ["on node 1, the file", "is damaged", "no other node has a sound copy"];
        assert!(
            matches!(&error, Error::Failed(why) if parts.iter().all(|part| why.contains(part))),
            "{error:?}"
        );
    }
    assert_eq!(cluster.files(1, "segment"), files);
    let first = cluster.client().table("first").await.unwrap();
    load(&first, 0..100).await;
    holds(&first, 0..100).await;
    cluster.client().drop_table("points").await.unwrap();
    eventually("the damaged files are gone", async || files.iter().all(|(_, path)| !path.exists())).await;
    assert_eq!(pid(&cluster, 1).await, started);
}
