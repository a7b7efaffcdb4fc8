//! Partial and conditional updates, and expiry.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use ninecell_client::{DataType, Error, Outcome, Row, Schema, Table, Update, Value};

use crate::harness::{Cluster, eventually, ids, place_of, point, sorted, world};

const HOUR: Duration = Duration::from_secs(3_600);

async fn couriers(cluster: &Cluster, name: &str, row_key: &[&str], ttl: Option<Option<Duration>>) -> Table {
    let columns = [
        ("id", DataType::Int),
        ("lon", DataType::Float),
        ("lat", DataType::Float),
        ("status", DataType::Text),
        ("seen", DataType::Int),
    ];
    let declaration = Schema::declare(columns).id(["id"]).position().row_key(row_key.to_vec());
    let schema = ttl.into_iter().fold(declaration, |declaration, default| declaration.expiry(default));
    cluster.client().create_table(name, schema.build().unwrap()).await.unwrap()
}

fn courier(id: i64, status: &str) -> Row {
    Row::new(id, place_of(id)).set("status", status).set("seen", 0)
}

/// A fix that counts only if it is fresher than the last, and that makes the courier if need be.
fn fix(id: i64, seen: i64) -> Update {
    let update = Update::new(id).position(place_of(seen)).set("seen", seen);
    update.condition("new.seen > seen").or_insert([("status", "new")])
}

/// What a model knows of a courier: its status, and the time of its last fix, which gives its position.
type Known = (Option<String>, i64);

#[tokio::test]
async fn batches_of_mixed_updates_act_as_if_each_came_alone() {
    let cluster = Cluster::start(3);
    for (name, row_key) in [("a", &["geohash"][..]), ("b", &["status"]), ("c", &[])] {
        let table = couriers(&cluster, name, row_key, None).await;
        let (mut random, mut live, mut gone) =
            (Rng::with_seed(3), BTreeMap::<i64, Known>::new(), BTreeMap::new());
        for round in 0..40 {
            let (mut updates, mut expected) = (Vec::new(), Vec::new());
            for _ in 0..random.choice([1, 5, 60, 700]).unwrap() {
                let (id, seen) = (random.i64(0..150), 10 * round + random.i64(0..40));
                let [from, to] = [(); 2].map(|()| random.choice([Some("new"), Some("busy"), None]).unwrap());
                let (update, outcome) = match (random.u8(0..3), live.get_mut(&id)) {
                    (0, Some((_, last))) if seen > *last => {
                        *last = seen;
                        (fix(id, seen), Outcome::Updated)
                    }
                    (0, None) if gone.get(&id).is_none_or(|&last| seen > last) => {
                        live.insert(id, (Some("new".into()), seen));
                        (fix(id, seen), Outcome::Inserted)
                    }
                    (0, _) => (fix(id, seen), Outcome::ConditionFailed),
                    (kind, known) => {
                        let update = Update::new(id).set("status", to);
                        let condition =
                            format!("status = {}", from.map_or("NULL".into(), |from| format!("'{from}'")));
                        let outcome = match known {
                            Some((status, _)) if kind == 1 || from.is_some() && status.as_deref() == from => {
                                *status = to.map(String::from);
                                Outcome::Updated
                            }
                            Some(_) => Outcome::ConditionFailed,
                            None => Outcome::NotFound,
                        };
                        (if kind == 1 { update } else { update.condition(condition) }, outcome)
                    }
                };
                updates.push(update);
                expected.push(outcome);
            }
            assert_eq!(table.update_many(updates).await.all().unwrap(), expected, "{name}, round {round}");
            let leaving: Vec<_> = (0..20).map(|_| random.i64(0..150)).collect();
            gone.extend(leaving.iter().filter_map(|id| Some((*id, live.remove(id)?.1))));
            table.delete_many(leaving).await.all().unwrap();
            if round == 20 {
                // What is remembered of deleted rows follows them through a split and a crash.
                table.split_region(table.regions().await.unwrap().last().unwrap().region.id).await.unwrap();
                (1..=3).for_each(|node| cluster.kill(node));
                cluster.restart();
            }
        }
        let by_id = table.get_many(0..150).await.unwrap().into_iter().flatten().collect();
        for records in [by_id, table.scan().fetch().await.unwrap()] {
            assert!(
                records.iter().all(|record| record.position() == Some(place_of(record.get("seen").unwrap())))
            );
            let known = records
                .iter()
                .map(|row| (row.get("id").unwrap(), (row.get("status").unwrap(), row.get("seen").unwrap())));
            assert_eq!(sorted(known.collect()), Vec::from_iter(live.clone()), "{name}");
        }
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn each_courier_is_claimed_once_while_its_fixes_stream_in() {
    let cluster = Cluster::start(3);
    let table = couriers(&cluster, "couriers", &["geohash"], None).await;
    table.put_many((0..200).map(|id| courier(id, "free"))).await.all().unwrap();
    let dispatch = async |dispatcher: usize| {
        let (table, mut claimed) = (cluster.client().table("couriers").await.unwrap(), Vec::new());
        for id in 0..200 {
            let claim = Update::new(id).set("status", dispatcher.to_string()).condition("status = 'free'");
            if table.update(claim).await.unwrap() == Outcome::Updated {
                claimed.push((id, dispatcher.to_string()));
            }
        }
        claimed
    };
    let track = async {
        let writer = table.writer();
        // Each fix overtakes the one before it.
        for turn in 0..30_000 {
            writer.push(fix(turn % 200, (turn / 200 + 2) ^ 1)).await.unwrap();
        }
        writer.flush().await.unwrap()
    };
    let (claims, tally) = tokio::join!(join_all((0..6).map(&dispatch)), track);
    assert_eq!((tally.updated, tally.condition_failed, tally.inserted), (15_000, 15_000, 0));
    let rows = table.within(world()).filter("seen = 151").fetch().await.unwrap();
    let statuses = rows.iter().map(|row| (row.get("id").unwrap(), row.get("status").unwrap()));
    assert_eq!((sorted(statuses.collect()), rows.len()), (sorted(claims.concat()), 200));
}

#[tokio::test]
async fn a_bad_update_fails_alone_and_names_its_cause() {
    let cluster = Cluster::start(1);
    let table = couriers(&cluster, "couriers", &["geohash"], None).await;
    table.put_many([courier(1, "free"), courier(3, "free")]).await.all().unwrap();
    table.update(Update::new(3).set("seen", 5)).await.unwrap();
    let divide = |id| Update::new(id).set("status", "busy").condition("10 / seen > 1");
    let cases = [
        (divide(1), "division by zero"),
        (divide(3), ""),
        (Update::new(1).set("id", 2), "part of the id"),
        (Update::new(1).set("seen", "soon"), "expected int"),
        (Update::new(1).set("seen", 1).or_insert([("SEEN", 2)]), "twice"),
        (Update::new(1).set("lon", 5.0), "together"),
        (Update::new(1).set("lon", 5.0).set("lat", 95.0), "95"),
        (Update::new(1).set("seen", 1).condition("new.status = 'a'"), "does not set"),
        (Update::new(1).set("seen", 1).condition("colour = 'red'"), "the columns are"),
        (Update::new(1).set("status", "x".repeat(300_000)), "limit"),
        (Update::new(1).ttl(HOUR), "no expiry"),
        (Update::new(9).set("seen", 1).or_insert_empty(), "position"),
    ];
    let outcomes = table.update_many(cases.clone().map(|(update, _)| update)).await;
    for ((update, cause), outcome) in cases.iter().zip(outcomes.iter()) {
        let is_right = match outcome {
            Err(Error::Invalid(why)) => !cause.is_empty() && why.contains(cause),
            other => cause.is_empty() && *other == Ok(Outcome::Updated),
        };
        assert!(is_right, "{:.200}: {outcome:?}", format!("{update:?}"));
    }
    assert_eq!(ids(&table.scan().filter("status = 'free' AND seen = 0").fetch().await.unwrap()), [1]);

    let writer = table.writer();
    writer.push(divide(1)).await.unwrap();
    let failures = writer.flush().await.unwrap_err();
    assert!(failures.count == 1 && failures.to_string().contains("id 1: the condition"), "{failures}");
}

/// The rows that these small writes name take far more than a log entry or a message may.
#[tokio::test]
async fn small_writes_to_huge_rows_go_in_bounded_steps() {
    let cluster = Cluster::start(1);
    let table = couriers(&cluster, "wide", &["geohash"], None).await;
    let mut random = Rng::with_seed(1);
    let noise: String = (0..100_000).map(|_| random.alphanumeric()).collect();
    table.put_many((0..800).map(|id| courier(id, &noise))).await.all().unwrap();
    let outcomes = table.update_many((0..1_600).map(|turn| fix(turn % 800, 1 + turn / 800))).await;
    assert_eq!(outcomes.all().unwrap(), [Outcome::Updated; 1_600]);
    assert_eq!(table.scan().filter("seen = 2 AND length(status) = 100000").count().await, Ok(800));
    assert_eq!(table.delete_many(0..800).await.all().unwrap(), [Outcome::Deleted; 800]);
}

#[tokio::test]
async fn an_expired_row_is_invisible_at_once_and_only_a_move_or_a_new_expiry_renews_it() {
    let cluster = Cluster::start(3);
    for (name, row_key) in [("a", &["geohash"][..]), ("b", &[])] {
        let table = couriers(&cluster, name, row_key, Some(Some(HOUR))).await;
        let rows = [
            courier(1, ""),
            courier(2, "").ttl(2 * HOUR),
            courier(3, "").ttl(Duration::ZERO),
            courier(4, ""),
        ];
        table.put_many(rows).await.all().unwrap();
        let deadlines = async || -> Vec<_> {
            let rows = table.get_many(1..=4).await.unwrap().into_iter().flatten();
            rows.map(
                |row| if let Ok(Value::Timestamp(at)) = row.value("expires_at") { Some(at) } else { None },
            )
            .collect()
        };
        let hours = |from: Option<i64>, to: Option<i64>| Some(((to? - from?) as f64 / 3.6e9).round());
        let first = deadlines().await;
        assert_eq!([1, 2].map(|other| hours(first[0], first[other])), [Some(1.0), None]);

        table.update_many((1..=4).map(|id| Update::new(id).set("status", "busy"))).await.all().unwrap();
        assert_eq!(deadlines().await, first);
        table
            .update_many([fix(1, 1), fix(2, 1), fix(3, 1), Update::new(4).ttl(5 * HOUR)])
            .await
            .all()
            .unwrap();
        let second = deadlines().await;
        assert!(second[0] > first[0] && second[1] > first[1]);
        assert_eq!([1, 2, 3].map(|other| hours(second[0], second[other])), [Some(1.0), None, Some(4.0)]);

        // Whether or not it has been removed yet, no read and no write finds the row.
        table.update(Update::new(1).ttl(Duration::from_millis(300))).await.unwrap();
        tokio::time::sleep(Duration::from_millis(300)).await;
        assert!(table.get(1).await.unwrap().is_none());
        assert_eq!(table.within(world()).count().await, Ok(3));
        assert_eq!(sorted(ids(&table.nearest(point(0.0, 0.0), 9).fetch().await.unwrap())), [2, 3, 4]);
        let sum = cluster.client().sql(format!("SELECT min(id) FROM {name}")).fetch().await.unwrap();
        assert_eq!(sum.rows().next(), Some(vec![2.into()]));
        let outcomes = table.update_many([Update::new(1).position(place_of(1)), fix(1, 1), fix(1, 2)]).await;
        assert_eq!(outcomes.all().unwrap(), [Outcome::NotFound, Outcome::ConditionFailed, Outcome::Inserted]);
        table.update(fix(5, 1).set("expires_at", Value::Null)).await.unwrap();
        assert_eq!(table.get(5).await.unwrap().unwrap().value("expires_at"), Ok(Value::Null));
    }
}

#[tokio::test]
async fn the_space_of_expired_rows_comes_back() {
    let cluster = Cluster::start(1);
    let table = cluster.table("points").await;
    table.put_many((0..100).map(|id| Row::new(id, place_of(id)))).await.all().unwrap();
    let table = table.alter([ninecell_client::Alteration::Expiry(Some(HOUR))]).await.unwrap();
    table.put_many((100..100_000).map(|id| Row::new(id, place_of(id)))).await.all().unwrap();
    let stored = || cluster.files(1, "segment").iter().map(|(bytes, _)| bytes).sum::<u64>();
    eventually("the rows are in files", async || stored() > 2_000_000).await;

    table
        .update_many((200..100_000).map(|id| Update::new(id).ttl(Duration::from_secs(1))))
        .await
        .all()
        .unwrap();
    eventually("the files have shrunk", async || (1..100_000).contains(&stored())).await;
    let regions = table.regions().await.unwrap();
    assert!(regions.iter().all(|info| info.status.as_ref().unwrap().rows == 200), "{regions:?}");
}

#[test]
fn the_update_command_says_what_it_did_and_its_status_shows_it() {
    let cluster = Cluster::start(1);
    let words = |line: &'static str| line.split(' ').collect::<Vec<_>>();
    cluster.run(&words("table create couriers --id id:int --column status:text seen:int"));
    for (line, status, answer) in [
        ("update couriers 7 status=busy", 3, "not found"),
        ("update couriers 7 --lon -1 --lat 2 seen=5 --or-insert status=free", 0, "inserted"),
        ("update couriers 7 status=busy --if status='free'", 0, "applied"),
        (
            "update couriers 7 status=busy --if status='free' --format json",
            3,
            r#""outcome":"condition failed""#,
        ),
        ("update couriers 7 --lon 3 --lat 4 seen=4 --if new.seen>seen", 3, "condition failed"),
        ("update couriers 7 --lon 5 --lat 6 seen=", 0, "applied"),
        ("get couriers 7 --format csv", 0, "7,5,6,busy,\n"),
        ("update couriers 7", 1, "nothing to change"),
        ("update couriers 7 --ttl 5", 1, "table alter couriers --ttl 0"),
        ("table alter couriers --ttl 0", 0, "expires_at"),
        ("update couriers 7 --ttl -5", 2, "seconds"),
        ("put couriers 8 --lon 1 --lat 1 --ttl 0.000001", 0, "inserted"),
        ("update couriers 7 expires_at=2001-01-01", 0, "applied"),
        ("within couriers --bbox -180,-90,180,90 --count", 0, "0"),
    ] {
        let output = cluster.output(&words(line));
        let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(output.status.code() == Some(status) && text.contains(answer), "{line}: {text}");
    }
}

/// The radius of such a search is zero, and the one row that it first found may be gone when it looks again.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_search_on_a_regions_edge_ends_while_its_only_match_comes_and_goes() {
    let cluster = Cluster::start(1);
    let (table, here) = (couriers(&cluster, "edge", &["geohash"], None).await, point(0.0, 10.0));
    table.split_at(1 << 63).await.unwrap();
    let toggle = async {
        loop {
            table.put(Row::new(1, here)).await.unwrap();
            table.delete(1).await.unwrap();
        }
    };
    let search = async {
        let mut found = 0;
        while found < 500 {
            found += table.nearest(here, 1).fetch().await.unwrap().len();
        }
    };
    tokio::select! {
        () = toggle => {}
        () = search => {}
    }
}
