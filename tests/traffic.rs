//! Clients that keep a table busy, and know what it must hold.

use std::cell::Cell;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use ninecell_client::{Client, DataType, Outcome, Row, Schema, Table, Update};

use crate::harness::{Cluster, ids, noise, place_of, sorted, world};

const WRITERS: i64 = 3;

/// A table of `rows` objects, each with a counter and `cargo_bytes` that do not compress.
pub async fn fleet(client: &Client, rows: i64, cargo_bytes: usize) -> Table {
    let schema = Schema::points(("id", DataType::Int), [("turn", DataType::Int), ("cargo", DataType::Text)]);
    let (table, mut random) =
        (client.create_table("fleet", schema.unwrap()).await.unwrap(), Rng::with_seed(1));
    let row = |id| Row::new(id, place_of(id)).set("turn", 0).set("cargo", noise(&mut random, cargo_bytes));
    table.put_many((0..rows).map(row)).await.all().unwrap();
    table
}

/// Runs `work` while objects of the [`fleet`] move and are counted. No call may fail, and no write may be lost or
/// be applied twice. The clients know only the nodes that there were at first.
pub async fn under_traffic(cluster: &Cluster, rows: i64, work: impl Future<Output = ()>) {
    let (is_done, open) = (Cell::new(false), async || cluster.client().table("fleet").await.unwrap());
    let write = async |writer: i64| {
        let (table, mut random) = (open().await, Rng::with_seed(writer as u64));
        let mut turns = vec![0; (rows / WRITERS) as usize];
        while !is_done.get() {
            let places = random.choose_multiple(0..turns.len(), 1 + 10 * writer as usize);
            let step = |&place: &usize| {
                turns[place] += 1;
                let update = Update::new(place as i64 * WRITERS + writer).position(place_of(random.i64(..)));
                update.set("turn", turns[place]).condition("new.turn = turn + 1")
            };
            let outcomes = table.update_many(places.iter().map(step)).await.all().unwrap();
            assert!(outcomes.iter().all(|&outcome| outcome == Outcome::Updated), "{outcomes:?}");
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        turns.into_iter().sum::<i64>()
    };
    let read = async {
        let table = open().await;
        while !is_done.get() {
            assert_eq!(table.within(world()).count().await, Ok(rows as u64));
            assert_eq!(table.nearest(place_of(0), 5).columns(["id"]).fetch().await.unwrap().len(), 5);
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    };
    let work = async {
        work.await;
        is_done.set(true);
    };
    let (turns, (), ()) = tokio::join!(join_all((0..WRITERS).map(&write)), read, work);

    let (table, turns) = (open().await, turns.into_iter().sum::<i64>());
    let records = table.within(world()).columns(["id", "turn"]).fetch().await.unwrap();
    assert!(sorted(ids(&records)).into_iter().eq(0..rows));
    assert_eq!(records.iter().map(|record| record.get::<i64>("turn").unwrap()).sum::<i64>(), turns);
    let check = table.check().await.unwrap();
    assert!(turns > 0 && check.is_sound(), "{check:?}");
}
