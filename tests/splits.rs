//! Splits happen online, and change no answer.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};

use futures_util::future::join_all;
use ninecell_client::{DataType, Error, Outcome, RegionKind, Row, Schema};

use crate::harness::{Cluster, all_ids, eventually, ids, place_of, point, row, sorted, world};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn fifty_splits_under_inserts_and_queries_lose_and_repeat_nothing() {
    let cluster = Cluster::start(3);
    let admin = cluster.table("points").await;
    let (next_id, is_done) = (AtomicI64::new(0), AtomicBool::new(false));
    let acknowledged = Mutex::new(BTreeSet::new());
    // Each of these has a directory of its own, which every split makes stale.
    let open = async || cluster.client().table("points").await.unwrap();

    let insert = async |size: i64| {
        let table = open().await;
        while !is_done.load(Relaxed) {
            let first = next_id.fetch_add(size, Relaxed);
            let outcomes = table.put_many((first..first + size).map(|id| row(id, place_of(id), 0))).await;
            assert!(
                outcomes.all().unwrap().iter().all(|&outcome| outcome == Outcome::Inserted),
                "a write applied twice"
            );
            acknowledged.lock().unwrap().extend(first..first + size);
        }
    };
    let query = async {
        let (table, mut rounds) = (open().await, 0);
        while !is_done.load(Relaxed) {
            let before = acknowledged.lock().unwrap().clone();
            let listed = all_ids(&table).await;
            assert!(listed.is_sorted_by(|a, b| a < b), "a row was listed twice");
            assert!(before.iter().all(|id| listed.binary_search(id).is_ok()), "a row was missed");
            let count = table.within(world()).count().await.unwrap();
            assert!((listed.len() as u64..=next_id.load(Relaxed) as u64).contains(&count));
            for &id in before.iter().rev().step_by(97).take(5) {
                assert_eq!(ids(&table.nearest(place_of(id), 1).fetch().await.unwrap()), [id]);
                assert_eq!(table.get(id).await.unwrap().unwrap().position(), Some(place_of(id)));
            }
            rounds += 1;
        }
        assert!(rounds >= 10, "only {rounds} rounds of queries overlapped the splits");
    };
    let split = async {
        eventually("there are rows", async || acknowledged.lock().unwrap().len() > 500).await;
        // Fifty splits of row regions, and ten of id regions among them.
        for turn in 0..60 {
            let kind = if turn % 6 == 5 { RegionKind::Ids } else { RegionKind::Rows };
            let regions = admin.regions().await.unwrap().into_iter().filter(|info| info.region.kind == kind);
            let largest = regions.max_by_key(|info| info.status.as_ref().unwrap().rows).unwrap();
            admin.split_region(largest.region.id).await.unwrap();
        }
        is_done.store(true, Relaxed);
    };
    tokio::join!(join_all([1, 1, 7, 60].map(&insert)), query, split);

    let total = next_id.load(Relaxed);
    assert!(all_ids(&admin).await.into_iter().eq(0..total));
    let regions = admin.regions().await.unwrap();
    for (kind, expected) in [(RegionKind::Rows, 51), (RegionKind::Ids, 13)] {
        let own: Vec<_> = regions.iter().filter(|info| info.region.kind == kind).collect();
        assert_eq!(own.len(), expected);
        assert!(
            own.windows(2).all(|pair| pair[0].region.span.end.as_ref() == Some(&pair[1].region.span.start))
        );
        assert_eq!(own.iter().map(|info| info.status.as_ref().unwrap().rows).sum::<u64>(), total as u64);
    }
    eventually("each node leads a third of the row regions", async || {
        let regions = admin.regions().await.unwrap();
        let leaders = || regions[..51].iter().map(|info| info.status.as_ref().unwrap().leader.0);
        (1..=3).all(|node| leaders().filter(|&leader| leader == node).count() == 17)
    })
    .await;
}

#[tokio::test]
async fn a_split_that_cannot_be_made_says_why_and_one_that_exists_is_harmless() {
    let cluster = Cluster::start(1);
    let table = cluster.table("points").await;
    let only = table.regions().await.unwrap()[0].region.id;
    assert!(
        matches!(table.split_region(only).await, Err(Error::Invalid(why)) if why.contains("too few rows"))
    );
    assert!(
        matches!(table.split_region(999.into()).await, Err(Error::Invalid(why)) if why.contains("no region 999"))
    );
    assert!(matches!(table.split_at(0).await, Err(Error::Invalid(_))));

    let stale = cluster.client().table("points").await.unwrap();
    let at = point(10.0, 10.0).geohash();
    let (first, again) = (table.split_at(at).await.unwrap(), stale.split_at(at).await.unwrap());
    assert_eq!((first.is_new, again.is_new, first.left.id), (true, false, only));
    assert_eq!((first.left, first.right), (again.left, again.right));
}

#[tokio::test]
async fn a_client_that_missed_many_splits_reads_more_than_one_reply_holds() {
    let cluster = Cluster::start(1);
    let schema = Schema::points(("id", DataType::Int), [("noise", DataType::Text)]).unwrap();
    let table = cluster.client().create_table("wide", schema).await.unwrap();
    let stale = cluster.client().table("wide").await.unwrap();
    let place = |region: i64| point(region as f64, 1.0);
    for region in 0..40 {
        table.split_at(place(region).geohash()).await.unwrap();
    }
    let mut random = fastrand::Rng::with_seed(1);
    let noise = |id: i64| {
        Row::new(id, place(id / 8))
            .set("noise", (0..250_000).map(|_| random.alphanumeric()).collect::<String>())
    };
    table.put_many((0..320).map(noise)).await.all().unwrap();
    assert_eq!(sorted(ids(&stale.within(world()).fetch().await.unwrap())), (0..320).collect::<Vec<_>>());
}
