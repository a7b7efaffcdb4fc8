//! Advice for a table in a cluster, and following it.

use ninecell_client::{DataType, Explain, RegionKind, Row, Schema, Table};
use serde_json::json;

use crate::harness::{Cluster, eventually, sorted};

const ROWS: usize = 20_000;

/// The fields of a trip, as the file and the table both write them.
fn trip(number: usize) -> [String; 7] {
    let mut random = fastrand::Rng::with_seed(number as u64);
    [
        (number / 4).to_string(),
        (number % 4).to_string(),
        format!("2024-{:02}-{:02}", random.u8(1..=12), random.u8(1..=28)),
        format!("{}.{:02}", random.u8(..100), random.u8(..100)),
        random.u8(..4).to_string(),
        random.bool().to_string(),
        (0..40).map(|_| random.alphabetic()).collect(),
    ]
}

/// Imports the trips into a declared table of one family.
async fn trips(cluster: &Cluster, row_key: &[&str]) -> Table {
    use DataType::{Bool, Date, Decimal, Int, Text};
    let columns = [
        ("cab", Int),
        ("leg", Int),
        ("day", Date),
        ("fare", Decimal { scale: 2 }),
        ("tip %", Int),
        ("paid", Bool),
        ("note", Text),
    ];
    let schema =
        Schema::declare(columns).id(["cab", "leg"]).row_key(row_key.iter().copied()).build().unwrap();
    let table = cluster.client().create_table("trips", schema).await.unwrap();
    assert!(said(cluster, "advise trips", false).contains("has no rows"));
    let lines = (0..ROWS).map(|number| trip(number).join(",") + "\n");
    cluster.write("trips.csv", &(columns.map(|(name, _)| name).join(",") + "\n" + &String::from_iter(lines)));
    cluster.run(&["import", "trips", "trips.csv"]);
    table
}

/// What a command says on stderr, where it must succeed or fail as expected.
#[track_caller]
fn said(cluster: &Cluster, line: &str, succeeds: bool) -> String {
    let output = cluster.output(&Vec::from_iter(line.split(' ')));
    let said = String::from_utf8(output.stderr).unwrap();
    assert_eq!(output.status.success(), succeeds, "{line}: {said}");
    said
}

fn advice(cluster: &Cluster, options: &[&str]) -> serde_json::Value {
    serde_json::from_str(&cluster.run(&[&["advise", "trips", "--format", "json"], options].concat())).unwrap()
}

/// The fares and tips of the last quarter, and the bytes read for them once all rows are in files.
async fn takings(table: &Table) -> (Vec<[String; 2]>, u64) {
    let mut result = None;
    eventually("the rows are in files", async || {
        let explain = Explain::default();
        let query = table.scan().filter("day >= date '2024-10-01'").columns(["fare", "tip %"]);
        let records = query.explain(&explain).fetch().await.unwrap();
        let rows =
            records.iter().map(|row| ["fare", "tip %"].map(|name| row.value(name).unwrap().to_string()));
        result = Some((sorted(rows.collect()), explain.report().bytes_read()));
        explain.report().fresh_bytes == 0
    })
    .await;
    result.unwrap()
}

fn expected_takings() -> Vec<[String; 2]> {
    let late = (0..ROWS).map(trip).filter(|trip| trip[2].as_str() >= "2024-10-01");
    sorted(late.map(|[_, _, _, fare, tip, ..]| [fare, tip]).collect())
}

fn family_names(table: &Table) -> Vec<&str> {
    sorted(table.schema().families().iter().map(|family| family.name.as_str()).collect())
}

#[tokio::test]
async fn advice_reflects_the_queries_that_ran_before_a_restart() {
    let cluster = Cluster::start(3);
    let table = trips(&cluster, &[]).await;
    assert!(said(&cluster, "advise trips", false).contains("recorded no queries"));
    assert!(said(&cluster, "advise cabs", false).contains("cabs"));
    for day in 1..=5 {
        let filter = format!("day > date '2024-03-0{day}'");
        table.scan().filter(filter).columns(["fare"]).fetch().await.unwrap();
    }
    table.scan().filter("cab = 7").columns(["note"]).fetch().await.unwrap();
    cluster.run(&["cluster", "stop"]);
    cluster.restart();

    let recorded = advice(&cluster, &[]);
    let queries = json!([
        {"name": "Q1", "weight": 5, "columns": ["day", "fare"], "filters": ["day"]},
        {"name": "Q2", "weight": 1, "columns": ["cab", "note"], "filters": ["cab"]},
    ]);
    assert_eq!((&recorded["queries"], &recorded["rows"]), (&queries, &json!(ROWS)));
    assert_eq!(recorded["row_key"], json!(["day", "cab", "leg"]));
    assert_eq!((&recorded["gains"], &recorded["loses"]), (&json!(["Q1"]), &json!(["Q2"])));
    let present = recorded["layouts"].as_array().unwrap().last().unwrap();
    assert_eq!(
        (&present["algorithm"], present["families"].as_array().unwrap().len()),
        (&json!("Present"), 1)
    );

    cluster.write("queries.sql", "select count(*) from trips where paid");
    let from_file = advice(&cluster, &["--workload", "queries.sql"]);
    assert_eq!(from_file["row_key"], json!(["paid", "cab", "leg"]));
    // A flag is stored in one bit.
    assert_eq!(from_file["layouts"][0]["queries"][0]["bytes"], ROWS / 8);
    assert!(said(&cluster, "advise trips --rows 5", false).contains("cannot be used with"));
}

#[tokio::test]
async fn applied_families_give_the_same_answers_from_fewer_bytes() {
    let cluster = Cluster::start(3);
    let (rows, bytes_before) = takings(&trips(&cluster, &["day"]).await).await;
    assert_eq!(rows, expected_takings());
    assert!(said(&cluster, "advise trips --apply", true).contains("Regrouped trips"));

    let table = cluster.client().table("trips").await.unwrap();
    assert_eq!(
        (family_names(&table), table.rows_to_regroup().await),
        (vec!["day_and_2_more", "unread"], Ok(0))
    );
    let (rows, bytes) = takings(&table).await;
    assert_eq!(rows, expected_takings());
    assert!(bytes > 0 && bytes * 3 < bytes_before, "{bytes} of {bytes_before}");
    assert!(said(&cluster, "advise trips --apply", true).contains("has these families already"));

    said(&cluster, "advise trips --apply --algorithm column", true);
    let table = cluster.client().table("trips").await.unwrap();
    assert_eq!(family_names(&table), ["cab", "day", "fare", "leg", "note", "paid", "tip__"]);
    assert_eq!(takings(&table).await.0, expected_takings());
}

#[tokio::test]
async fn a_new_row_key_is_applied_to_a_copy_of_every_row() {
    let cluster = Cluster::start(3);
    let (client, old) = (cluster.client(), trips(&cluster, &[]).await);
    for cab in [1_000, 3_000] {
        old.split_at_value(cab).await.unwrap();
    }
    let (_, bytes_before) = takings(&old).await;

    // Another table under the temporary name is not dropped, but what an interrupted copy left is.
    let unfinished = "trips_by_day-unfinished-copy";
    cluster.table(unfinished).await;
    assert!(said(&cluster, "advise trips --apply", false).contains("is not a copy"));
    client.drop_table(unfinished).await.unwrap();
    let left = client.create_table(unfinished, old.schema().clone()).await.unwrap();
    left.put(Row::with_id((-1, -1))).await.unwrap();

    let report = said(&cluster, "advise trips --apply", true);
    assert!(report.contains("are not followed") && report.contains("Copied 20000 rows"), "{report}");
    let tables = client.tables().await.unwrap();
    assert_eq!(sorted(tables.iter().map(|(name, _)| name.as_str()).collect()), ["trips", "trips_by_day"]);
    assert!(tables.contains(&("trips".into(), old.schema().clone())));

    let new = client.table("trips_by_day").await.unwrap();
    assert!(new.schema().row_key().map(|part| new.schema().part_name(part)).eq(["day", "cab", "leg"]));
    let regions = new.regions().await.unwrap();
    assert_eq!(regions.iter().filter(|info| info.region.kind == RegionKind::Rows).count(), 3);
    let (rows, bytes) = takings(&new).await;
    assert!(rows == expected_takings() && bytes * 10 < bytes_before, "{bytes} of {bytes_before}");
    for table in [&old, &new] {
        let records = table.scan().fetch().await.unwrap();
        let rows = records.iter().map(|row| Vec::from_iter(row.fields().map(|(_, value)| value.to_string())));
        assert!(sorted(rows.collect()) == sorted((0..ROWS).map(|number| trip(number).to_vec()).collect()));
    }

    assert!(said(&cluster, "advise trips --apply", false).contains("exists already"));
    assert!(said(&cluster, "advise trips --apply --keep-key", true).contains("Regrouped trips"));
}
