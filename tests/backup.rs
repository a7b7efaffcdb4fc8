//! A backup is one moment of all tables, and is whole or is refused.

use std::cell::Cell;
use std::fs;
use std::time::Duration;

use ninecell_client::{Client, DataType, Schema, Table, Update, Value};

use crate::harness::{Cluster, all_ids, place_of, refused, row};
use crate::traffic::fleet;

async fn contents(table: &Table) -> Vec<Vec<Value>> {
    let records = table.scan().fetch().await.unwrap();
    records.iter().map(|record| record.fields().map(|(_, value)| value).collect()).collect()
}

async fn restored(from: &Cluster, backup: &str, nodes: usize) -> (Cluster, Client) {
    let cluster = Cluster::start(nodes);
    cluster.command(&format!("restore {}", from.path(backup).display())).await;
    let client = cluster.client();
    (cluster, client)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_backup_under_writes_and_splits_never_has_a_write_without_those_before_it() {
    const IDS: i64 = 12;
    let cluster = Cluster::start(3);
    let (bulky, tables) =
        (fleet(&cluster.client(), 20_000, 500).await, [cluster.table("a").await, cluster.table("b").await]);
    let (is_done, last) = (Cell::new(false), Cell::new(0));
    // Each write follows the one before, in another table and mostly in another region.
    let write = async {
        for turn in (1..).take_while(|_| !is_done.get()) {
            tables[turn as usize % 2].put(row(turn % IDS, place_of(turn), turn)).await.unwrap();
            last.set(turn);
        }
    };
    let save = async {
        let mut bounds = Vec::new();
        for backup in 0..4 {
            tokio::time::sleep(Duration::from_millis(300)).await;
            let (before, line) = (last.get(), format!("backup {backup}"));
            let split =
                async { bulky.split_region(bulky.regions().await.unwrap().pop().unwrap().region.id).await };
            tokio::join!(cluster.command(&line), split).1.unwrap();
            bounds.push(before..=last.get() + 1);
        }
        is_done.set(true);
        bounds
    };
    for (backup, bounds) in tokio::join!(save, write).0.into_iter().enumerate() {
        let (_cluster, client) = restored(&cluster, &backup.to_string(), [1, 5, 1, 1][backup]).await;
        let mut turns: Vec<i64> = Vec::new();
        for name in ["a", "b"] {
            let records = client.table(name).await.unwrap().scan().fetch().await.unwrap();
            turns.extend(records.iter().map(|record| record.get::<i64>("kind").unwrap()));
        }
        turns.sort_unstable();
        let newest = *turns.last().unwrap();
        assert!(
            bounds.contains(&newest) && turns.iter().copied().eq((newest - IDS + 1).max(1)..=newest),
            "{turns:?}"
        );
        assert!(contents(&client.table("fleet").await.unwrap()).await == contents(&bulky).await);
    }
}

#[tokio::test]
async fn a_restore_keeps_schemas_and_deadlines_and_refuses_what_is_not_whole() {
    let cluster = Cluster::start(1);
    let columns = [("day", DataType::Date), ("id", DataType::Text), ("fare", DataType::Decimal { scale: 2 })];
    let schema = Schema::declare(columns).id(["id"]).family("money", ["fare"]).expiry(None).build().unwrap();
    let trips = cluster.client().create_table("Trips", schema).await.unwrap();
    let trip = |id: &str| Update::new(id).set("fare", 7).or_insert_empty();
    trips
        .update_many([trip("for ever"), trip("for an hour").ttl(Duration::from_secs(3_600))])
        .await
        .all()
        .unwrap();
    // The first row has no deadline, and must not get one from this default.
    cluster.command("table alter trips --ttl 1 --add-column note:text").await;
    cluster.table("empty").await;
    cluster.command("backup saved").await;

    let (other, client) = restored(&cluster, "saved", 3).await;
    let [old, new] = [cluster.client().table("trips").await.unwrap(), client.table("trips").await.unwrap()];
    assert_eq!(
        (new.name(), new.schema(), contents(&new).await),
        ("Trips", old.schema(), contents(&old).await)
    );
    assert_eq!((contents(&new).await.len(), client.tables().await.unwrap().len()), (2, 2));
    let restore = format!("restore {}", cluster.path("saved").display());
    refused(&other, &restore, "a table \"Trips\" already");

    // This is what a restore leaves that was interrupted between its renames.
    let interim = "unfinished-restore-2-2d06800538d394c2";
    client.table("empty").await.unwrap().rename(interim).await.unwrap();
    other.command(&restore).await;
    assert!(client.table("empty").await.is_ok() && client.table(interim).await.is_err());

    let empty = Cluster::start(1);
    let spoiled = |name: &str, spoil: fn(&mut Vec<u8>), cause: &str| {
        let path = cluster.path("saved").join(name);
        let (whole, mut bytes) = (fs::read(&path).unwrap(), fs::read(&path).unwrap());
        spoil(&mut bytes);
        fs::write(&path, bytes).unwrap();
        refused(&empty, &restore, cause);
        fs::write(path, whole).unwrap();
    };
    spoiled("1.rows", |bytes| bytes[20] ^= 1, "1.rows is damaged");
    spoiled("1.rows", |bytes| bytes.clear(), "1.rows is damaged");
    spoiled("manifest", |bytes| bytes[30] ^= 1, "manifest is damaged");
    spoiled("manifest", |bytes| bytes[4] = 2, "format version 2");
    cluster.command("restore saved --verify-only").await;
    fs::remove_file(cluster.path("saved/manifest")).unwrap();
    refused(&empty, &restore, "not finished");
    assert!(empty.client().tables().await.unwrap().is_empty());
}

#[tokio::test]
async fn when_a_majority_is_lost_a_salvage_saves_what_is_left_and_says_what_is_not() {
    let cluster = Cluster::start(5);
    let table = fleet(&cluster.client(), 5_000, 10).await;
    let survives = |info: &ninecell_client::RegionInfo| {
        info.region.kind == ninecell_client::RegionKind::Ids && info.region.replica_on(1.into()).is_some()
    };
    let regions = table.regions().await.unwrap();
    let rows: u64 =
        regions.iter().filter(|info| survives(info)).map(|info| info.status.as_ref().unwrap().rows).sum();
    assert!(table.check().await.unwrap().is_sound() && (1..5_000).contains(&rows));
    (2..=5).for_each(|node| cluster.kill(node));

    refused(&cluster, "backup saved --timeout 1", "unavailable");
    let output = cluster.output(&["backup", "saved", "--salvage"]);
    assert!(
        output.status.success() && String::from_utf8_lossy(&output.stderr).contains("fleet is INCOMPLETE")
    );
    let (_cluster, client) = restored(&cluster, "saved", 1).await;
    assert_eq!(all_ids(&client.table("fleet").await.unwrap()).await.len() as u64, rows);
}
