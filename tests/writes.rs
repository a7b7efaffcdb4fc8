//! Puts, gets and deletes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ninecell_client::routing::{Retry, Router, Routes};
use ninecell_client::{
    Batch, ColumnBuilder, Connection, DataType, Error, Outcome, RegionKind, Row, Schema, Span, Value,
};
use ninecell_model::wire::{Call, Change, Describe, DropTable, RequestId, Write};
use ninecell_net::Lane;

use crate::harness::{Cluster, all_ids, ids, place_of, point, row, world};

#[tokio::test]
async fn an_id_has_one_row_wherever_it_moves() {
    let cluster = Cluster::start(3);
    let table = cluster.table("ferries").await;
    let (west, east) = (point(-60.0, 10.0), point(60.0, 10.0));
    table.split_at(point(0.0, -90.0).geohash()).await.unwrap();

    assert_eq!(table.put(row(1, west, 1)).await, Ok(Outcome::Inserted));
    for (position, kind) in [(east, 2), (east, 3), (west, 4)] {
        assert_eq!(table.put(row(1, position, kind)).await, Ok(Outcome::Replaced));
        let found = table.within(world()).fetch().await.unwrap();
        assert_eq!((found.len(), found[0].position(), found[0].get("kind")), (1, Some(position), Ok(kind)));
    }
    assert_eq!(table.put(Row::new(1, west)).await, Ok(Outcome::Replaced));
    assert_eq!(table.get(1).await.unwrap().unwrap().value("kind"), Ok(Value::Null));

    let repeats = table.put_many([row(2, west, 1), row(1, east, 5), row(2, east, 6)]).await.all().unwrap();
    assert_eq!(repeats, [Outcome::Inserted, Outcome::Replaced, Outcome::Replaced]);
    let got = table.get_many([2, 3, 1, 2]).await.unwrap();
    let kinds: Vec<_> =
        got.iter().map(|record| record.as_ref().map(|record| record.get::<i64>("kind").unwrap())).collect();
    assert_eq!(kinds, [Some(6), None, Some(5), Some(6)]);

    let deletes = table.delete_many([2, 3, 2]).await.all().unwrap();
    assert_eq!(deletes, [Outcome::Deleted, Outcome::NotFound, Outcome::NotFound]);
    assert_eq!(all_ids(&table).await, [1]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn racing_writers_leave_the_row_regions_as_the_id_regions_are() {
    let cluster = Cluster::start(3);
    let table = cluster.table("couriers").await;
    for seed in 1..6 {
        table.split_at(place_of(seed).geohash()).await.unwrap();
    }
    let race = async |seed: u64| {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut balance = 0;
        for _ in 0..150 {
            // Few ids and few positions, so that one round of delivery often has the same key several times.
            let (id, position) = (random.i64(0..12), place_of(random.i64(0..8)));
            let outcome = if random.u8(0..4) == 0 {
                table.delete(id).await
            } else {
                table.put(row(id, position, random.i64(..))).await
            };
            balance += match outcome.unwrap() {
                Outcome::Inserted => 1,
                Outcome::Deleted => -1,
                _ => 0,
            };
        }
        balance
    };
    let balance: i64 = join_all((0..24).map(&race)).await.into_iter().sum();

    let truth: Vec<_> = table.get_many(0..12).await.unwrap().into_iter().flatten().collect();
    let mut derived = table.within(world()).fetch().await.unwrap();
    derived.sort_by_key(|record| record.get::<i64>("id").unwrap());
    assert_eq!(format!("{derived:?}"), format!("{truth:?}"));
    assert_eq!(balance, truth.len() as i64);
}

#[tokio::test]
async fn every_type_comes_back_as_it_went_in_and_bad_rows_fail_alone() {
    let cluster = Cluster::start(1);
    let columns = [
        ("b", DataType::Bool, "true"),
        ("i", DataType::Int, "-9223372036854775808"),
        ("f", DataType::Float, "0.30000000000000004"),
        ("d", DataType::Decimal { scale: 2 }, "-123456789012345678901234.50"),
        ("t", DataType::Text, "Zürich \"00501\"\n"),
        ("day", DataType::Date, "1969-12-31"),
        ("at", DataType::Timestamp, "2024-02-29T23:59:59.000001Z"),
        ("j", DataType::Json, "{\"a\": [1, 2.50]}"),
    ];
    let schema =
        Schema::points(("Code", DataType::Text), columns.map(|(name, data_type, _)| (name, data_type)))
            .unwrap();
    let table = cluster.client().create_table("Things", schema).await.unwrap();
    let position = point(-0.0, 1e-300);
    let full = columns.iter().fold(Row::new("ø", position), |row, (name, data_type, text)| {
        row.set(*name, data_type.parse(text).unwrap())
    });
    let plain = |id: &str| Row::new(id, position);
    let bad = [
        (plain("a").set("nope", 1), "the columns are Code, lon, lat, b"),
        (plain("b").set("i", "7"), "expected int"),
        (plain("c").set("f", f64::NAN), "finite"),
        (plain("d").set("j", "{"), "JSON"),
        (plain("e").set("t", "x").set("T", "y"), "twice"),
        (plain("f").set("t", "x".repeat(300_000)), "the limit is 262144"),
        (plain(&"g".repeat(2_000)), "limit of 1024 bytes"),
        (plain(""), "needs a value"),
    ];
    let outcomes = table.put_many(bad.iter().map(|(row, _)| row.clone()).chain([full])).await;
    for (outcome, (_, cause)) in outcomes.iter().zip(&bad) {
        assert!(
            matches!(outcome, Err(Error::Invalid(why)) if why.contains(cause)),
            "{outcome:?} lacks {cause:?}"
        );
    }
    assert_eq!(outcomes[bad.len()], Ok(Outcome::Inserted));

    cluster.kill(1);
    cluster.restart();
    let table = cluster.client().table("things").await.unwrap();
    let mut records = table.within(world()).fetch().await.unwrap();
    records.extend(table.get("ø").await.unwrap());
    assert_eq!(records.len(), 2);
    for record in records {
        columns.iter().for_each(|(name, _, text)| assert_eq!(record.value(name).unwrap().to_string(), *text));
        let bits = record.position().map(|at| (at.lon().to_bits(), at.lat().to_bits()));
        assert_eq!(bits, Some(((-0.0f64).to_bits(), 1e-300f64.to_bits())));
    }
}

#[tokio::test]
async fn wide_rows_are_written_and_read_in_pages() {
    let cluster = Cluster::start(1);
    let schema = Schema::points(("id", DataType::Int), [("text", DataType::Text)]).unwrap();
    let table = cluster.client().create_table("wide", schema).await.unwrap();
    let text = |id: i64| format!("{id:09}").repeat(25_000);
    table.put_many((0..400).map(|id| Row::new(id, place_of(id)).set("text", text(id)))).await.all().unwrap();

    let found = table.within(world()).fetch().await.unwrap();
    assert!(
        found.len() == 400
            && found.iter().all(|record| record.get("text") == Ok(text(record.get("id").unwrap())))
    );
    assert_eq!(table.get_many(0..400).await.unwrap().iter().flatten().count(), 400);
    let too_much = table.nearest(point(0.0, 0.0), 400).fetch().await;
    assert!(matches!(too_much, Err(Error::Invalid(why)) if why.contains("limit")));
    assert_eq!(ids(&table.nearest(point(0.0, 0.0), 400).columns(["id"]).fetch().await.unwrap()).len(), 400);
}

/// The client's retries are sent by hand here, as if their first replies had been lost.
#[tokio::test]
async fn a_late_retry_is_answered_and_not_applied_even_after_a_split_and_a_crash() {
    let cluster = Cluster::start(1);
    let table = cluster.table("points").await;
    let router = Arc::new(Router::new(&Connection::load(&cluster.folder()).unwrap()).unwrap());
    let retry = || Retry::new(Duration::from_secs(60));
    let routes = Arc::new(Routes::new(
        router.clone(),
        router.ask_meta(&Describe::Named("points".into()), &mut retry()).await.unwrap(),
    ));

    let column = |column: &ninecell_client::Column| {
        let mut values = ColumnBuilder::new(column.data_type, 40);
        (0..40).for_each(|id| values.push(&Value::Int(if column.name == "id" { id } else { 1 })).unwrap());
        (column.id, values.finish())
    };
    let rows =
        table.schema().with_id_keys(Batch::new(40, table.schema().columns().iter().map(column).collect()));
    let rows = rows.take(&rows.keys().order());
    let send = async || {
        let replies = routes.scatter(RegionKind::Ids, Span::default(), retry(), |region, span| {
            let slots = rows.keys().within(span);
            Some(Write {
                revision: Default::default(),
                route: region.route(),
                request: RequestId { session: 77, sequence: 1, floor: 1 },
                first_slot: slots.start as u32,
                change: Change::Put,
                rows: rows.select(&table.schema().column_ids()).slice(slots).pack(),
                decoded_bytes: 2_000,
            })
        });
        replies.await.into_iter().flat_map(|(_, reply)| reply.unwrap().1).collect::<Vec<_>>()
    };

    table.put_many((0..40).step_by(3).map(|id| row(id, place_of(id), 0))).await.all().unwrap();
    let first = send().await;
    assert_eq!(
        first.iter().filter(|&&verdict| verdict == ninecell_model::wire::Verdict::Present).count(),
        14
    );
    table.put_many((0..40).map(|id| row(id, place_of(id), 2))).await.all().unwrap();
    assert_eq!(send().await, first);
    table.split_region(table.regions().await.unwrap()[1].region.id).await.unwrap();
    cluster.kill(1);
    cluster.restart();
    assert_eq!(send().await, first);
    assert_eq!(table.within(world()).filter("kind = 2").count().await, Ok(40));
}

#[tokio::test]
async fn a_client_cannot_make_the_calls_of_a_node_and_nonsense_is_refused() {
    let cluster = Cluster::start(1);
    let table = cluster.table("points").await;
    let router = Router::new(&Connection::load(&cluster.folder()).unwrap()).unwrap();
    let mut random = fastrand::Rng::with_seed(4);
    // Some few random bytes are a sound request to drop a table.
    let methods = (0..=255).chain((0..4_000).map(|turn| 2 + (turn % 13) as u8));
    for method in methods.filter(|&method| method != DropTable::METHOD) {
        let request = [method].into_iter().chain((0..random.usize(0..40)).map(|_| random.u8(0..4))).collect();
        let reply = router.network().call(1, Lane::Quick, request).await.unwrap();
        assert!(method < 128 || String::from_utf8_lossy(&reply).contains("for nodes only"));
    }
    assert_eq!(table.put(row(1, place_of(1), 1)).await, Ok(Outcome::Inserted));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_flood_of_writes_that_pack_small_and_decode_large_is_taken_in_bounded_steps() {
    let cluster = Cluster::start(1);
    let schema = Schema::points(("id", DataType::Int), [("text", DataType::Text)]).unwrap();
    let table = cluster.client().create_table("blank", schema).await.unwrap();
    let text = " ".repeat(250_000);
    let batch =
        |first: i64| (first..first + 16).map(|id| Row::new(id, point(1.0, 1.0)).set("text", text.as_str()));
    for outcomes in join_all((0..80).map(|turn| table.put_many(batch(16 * turn)))).await {
        outcomes.all().unwrap();
    }
    assert_eq!(table.within(world()).count().await, Ok(80 * 16));
}
