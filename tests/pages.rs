//! Queries that take long: in pages with a cursor, or as a stream under a pinned snapshot.

use std::time::Duration;

use fastrand::Rng;
use futures_util::{StreamExt, TryStreamExt};
use ninecell_client::{Cursor, DataType, Error, Record, Row, Schema, Table};

use crate::harness::{Cluster, eventually, ids, place_of, point, row, sorted, world};

#[tokio::test]
async fn pages_have_each_unchanged_row_once_and_in_order_whatever_happens_between_them() {
    let cluster = Cluster::start(3);
    let table = cluster.table("points").await;
    // Ten rows share each position, so pages end among ties.
    table.put_many((0..3_000).map(|id| row(id, place_of(id % 300), id % 2))).await.all().unwrap();
    let (here, mut random) = (point(10.0, 50.0), Rng::with_seed(5));
    let steady = |records: &[Record]| ids(records).into_iter().filter(|&id| id >= 0).collect::<Vec<_>>();
    for is_nearest in [false, true] {
        let whole = match is_nearest {
            true => table.nearest(here, 9_000).filter("kind = 1").fetch().await,
            false => table.within(world()).filter("kind = 1").fetch().await,
        };
        let (mut paged, mut text, mut pages) = (Vec::new(), None::<String>, 0);
        loop {
            // Any client can go on from the cursor's text.
            let cursor = text.map(|text| text.parse::<Cursor>().unwrap());
            let (table, rows) = (cluster.client().table("points").await.unwrap(), random.usize(1..150));
            let page = match is_nearest {
                true => {
                    table.nearest(here, rows).filter("kind = 1").columns(["id"]).after(cursor).page().await
                }
                false => {
                    table.within(world()).filter("kind = 1").limit(rows as u64).after(cursor).page().await
                }
            };
            let page = page.unwrap();
            assert!(page.records.len() == rows || page.next.is_none() && !page.records.is_empty());
            paged.extend(steady(&page.records));
            let Some(next) = page.next else { break };
            let other = table.within(world()).limit(1).after(next.clone()).page().await;
            assert!(
                matches!(other, Err(Error::Invalid(why)) if why.contains("another table, place or filter"))
            );
            (text, pages) = (Some(next.to_string()), pages + 1);

            table.put_many((-50..0).map(|id| row(id, place_of(random.i64(0..300)), 1))).await.all().unwrap();
            if pages % 5 == 0 {
                table.split_at(place_of(random.i64(0..300)).geohash()).await.unwrap();
            }
        }
        assert!(pages > 10 && paged.len() == 1_500 && paged == steady(&whole.unwrap()), "{is_nearest}");
    }
    assert!(matches!(table.scan().page().await, Err(Error::Invalid(why)) if why.contains("99999")));
    assert!("a cursor".parse::<Cursor>().is_err());

    for query in ["within points --bbox -180,-90,180,90", "nearest points --lon 1 --lat 2"] {
        let command = format!("{query} --where id>=0 --columns id --format csv --page 1300");
        let (mut after, mut lines) = (String::new(), Vec::new());
        for is_last in [false, false, true] {
            let output = cluster.output(&format!("{command}{after}").split_whitespace().collect::<Vec<_>>());
            lines.extend(String::from_utf8(output.stdout).unwrap().lines().skip(1).map(String::from));
            after = String::from_utf8(output.stderr).unwrap().replace("For the next page:", "");
            assert_eq!(after.is_empty(), is_last, "{after}");
        }
        let printed = lines.iter().map(|line| line.split(',').next().unwrap().parse::<i64>().unwrap());
        assert!(sorted(printed.collect()).into_iter().eq(0..3_000), "{query}");
    }
}

/// Puts 3,000 rows, which take several pages, at places that depend on `round`.
async fn scatter(table: &Table, round: i64) {
    let row =
        |id| Row::new(id, place_of(id + 3_000 * round)).set("round", round).set("filler", "x".repeat(4_000));
    table.put_many((0..3_000).map(row)).await.all().unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_slow_stream_keeps_its_snapshot_while_a_replica_has_it_and_is_an_error_after_that() {
    let cluster = Cluster::start(3);
    let schema =
        Schema::points(("id", DataType::Int), [("round", DataType::Int), ("filler", DataType::Text)]);
    let table = cluster.client().create_table("wide", schema.unwrap()).await.unwrap();
    scatter(&table, 0).await;
    let (mut kept, mut lost) = (table.within(world()).stream(), table.scan().stream());
    let mut records = vec![kept.try_next().await.unwrap().unwrap()];
    lost.try_next().await.unwrap();

    // Every row moves, the region splits, the records of those changes lapse, and the files are rewritten.
    scatter(&table, 1).await;
    table.split_at(1 << 63).await.unwrap();
    tokio::time::sleep(Duration::from_secs(9)).await;
    // The leader forgets the snapshot, and then leads again.
    let leader = table.regions().await.unwrap()[1].region.replicas[0].node;
    cluster.kill(leader.0);
    cluster.restart();
    eventually("it leads again", async || {
        table.regions().await.unwrap()[1].status.as_ref().is_some_and(|status| status.leader == leader)
    })
    .await;
    records.extend(kept.try_collect::<Vec<_>>().await.unwrap());
    assert!(sorted(ids(&records)).into_iter().eq(0..3_000));
    assert!(records.iter().all(|record| record.get("round") == Ok(0)));

    tokio::time::sleep(Duration::from_secs(3)).await;
    (1..=3).for_each(|node| cluster.kill(node));
    cluster.restart();
    let rest: Vec<_> = lost.collect().await;
    assert!(matches!(rest.last(), Some(Err(Error::Outdated))), "{} rows, and no error", rest.len());
}
