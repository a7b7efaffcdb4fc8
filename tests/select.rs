//! SQL, through the CLI and the client, and against PostgreSQL.

mod random;

use fastrand::Rng;
use futures_util::TryStreamExt;
use ninecell_client::{Column, DataType, Explain, Row, Schema, Value};
use serde_json::json;

use self::random::{COLUMNS, Generator};
use crate::harness::{Cluster, eventually, place_of, quarter};
use crate::postgres::Postgres;

#[tokio::test]
async fn sql_prunes_regions_and_merges_pages() {
    let cluster = Cluster::start(3);
    let (int, float) = (DataType::Int, DataType::Float);
    let columns =
        [("id", int), ("lon", float), ("lat", float), ("day", DataType::Date), ("note", DataType::Text)];
    let schema = Schema::declare(columns).id(["id"]).position().row_key(["day"]).build().unwrap();
    let client = cluster.client();
    let table = client.create_table("all-trips", schema).await.unwrap();
    // The notes of one region fill more than a page.
    let note = |id: i64| format!("{:0>1500}", id % 9_000);
    let trip =
        |id: i64| Row::new(id, place_of(id)).set("day", Value::Date(id as i32 / 100)).set("note", note(id));
    table.put_many((0..10_000).map(trip)).await.all().unwrap();
    quarter(&table).await;

    let (explain, from) = (Explain::default(), "FROM \"All-Trips\"");
    let text = format!("SELECT count(*) n, max(id) {from} WHERE day < date '1970-01-01' + interval '1 week'");
    let answer = client.sql(&text).explain(&explain).fetch().await.unwrap();
    assert_eq!(answer.rows().collect::<Vec<_>>(), [[700.into(), 699.into()]]);
    let visits = explain.report().visits;
    assert_eq!(visits.iter().map(|visit| (visit.examined, visit.sent)).collect::<Vec<_>>(), [(700, 1)]);
    assert_eq!(cluster.rows(&["sql", &text]), [json!({"n": 700, "max": 699})]);
    let notes = String::from_utf8(cluster.output(&["sql", &text, "--explain"]).stderr).unwrap();
    assert!(notes.contains("700 rows examined, 1 sent") && notes.contains("family attributes"), "{notes}");

    let rows = async |text: String| client.sql(text).fetch().await.unwrap().rows().collect::<Vec<_>>();
    assert_eq!(
        rows(format!("SELECT count(DISTINCT note), count(*) {from}")).await,
        [[9_000.into(), 10_000.into()]]
    );
    assert_eq!(rows(format!("SELECT min(id) {from} GROUP BY note HAVING count(*) = 2")).await.len(), 1_000);
    let last = rows(format!("SELECT id {from} ORDER BY note DESC LIMIT 5000 OFFSET 1")).await;
    assert!(last.into_iter().eq((3_999..8_999).rev().map(|id| vec![Value::from(id)])));
    let (_, stream) = client.sql(format!("SELECT id + 1, note {from} OFFSET 10")).stream().await.unwrap();
    let streamed: Vec<_> = stream.map_ok(|row| row[0].clone()).try_collect().await.unwrap();
    assert!(streamed.into_iter().eq((11..=10_000).map(Value::from)));

    let map = cluster.run(&["sql", &format!("SELECT id, lon, lat {from} LIMIT 1;"), "--format", "geojson"]);
    let map: serde_json::Value = serde_json::from_str(&map).unwrap();
    assert_eq!(map["features"][0]["geometry"]["coordinates"], json!([place_of(0).lon(), place_of(0).lat()]));
    let failed = cluster.output(&["sql", &format!("SELECT sum(1 / (id - 9999)) {from}")]);
    assert!(!failed.status.success() && String::from_utf8_lossy(&failed.stderr).contains("division by zero"));
}

/// A field as PostgreSQL prints it.
fn read(column: &Column, field: &str) -> Value {
    match (column.data_type, field) {
        (_, "~") => Value::Null,
        (DataType::Bool, "t" | "f") => Value::Bool(field == "t"),
        (data_type, _) => {
            data_type.parse(field).unwrap_or_else(|_| format!("not {data_type}: {field}").into())
        }
    }
}

/// `NINECELL_SELECTS` asks for more queries than the usual 2,000.
#[tokio::test]
#[ignore = "needs PostgreSQL, in the folder that NINECELL_POSTGRES names"]
async fn random_selects_agree_with_postgresql() {
    let (cluster, postgres) = (Cluster::start(3), Postgres::start());
    let (client, mut rng) = (cluster.client(), Rng::with_seed(1));
    let mut draw =
        |id: i64| (id, COLUMNS.map(|(.., values)| rng.choice(values).copied().filter(|_| rng.u8(..4) > 0)));
    let first: Vec<_> = (0..3_000).map(&mut draw).collect();
    let later: Vec<_> = (0..3_300).filter(|id| id % 7 == 0 || *id >= 3_000).map(&mut draw).collect();
    let row = |(id, fields): &(i64, [Option<&str>; COLUMNS.len()])| {
        COLUMNS.iter().zip(fields).fold(Row::new(*id, place_of(*id)), |row, ((name, own, ..), field)| {
            row.set(*name, field.map(|field| own.parse::<DataType>().unwrap().parse(field).unwrap()))
        })
    };
    let mut tables = Vec::new();
    for (number, key) in [&["geohash"][..], &["day", "s"], &[]].into_iter().enumerate() {
        let fixed = [("id", "int"), ("lon", "float"), ("lat", "float")].into_iter();
        let columns = fixed
            .chain(COLUMNS.map(|(name, own, ..)| (name, own)))
            .map(|(name, own)| (name, own.parse().unwrap()));
        let schema = Schema::declare(columns).id(["id"]).position().row_key(key.to_vec()).build().unwrap();
        let table = client.create_table(&format!("t{number}"), schema).await.unwrap();
        table.put_many(first.iter().map(row)).await.all().unwrap();
        // A split writes the rows to files.
        quarter(&table).await;
        tables.push(table);
    }
    let create = COLUMNS.map(|(name, _, theirs, _)| format!("{name} {theirs}")).join(", ");
    let mut script = format!(
        "CREATE TABLE t (id bigint PRIMARY KEY, lon float8, lat float8, {create});\nCOPY t FROM STDIN;\n"
    );
    for (id, fields) in first.iter().filter(|(id, _)| id % 7 != 0).chain(&later) {
        let (place, fields) = (place_of(*id), fields.map(|field| field.unwrap_or(r"\N")).join("\t"));
        script += &format!("{id}\t{}\t{}\t{fields}\n", place.lon(), place.lat());
    }
    script += "\\.\n";
    assert!(postgres.answers([script])[0].is_some());

    let count = std::env::var("NINECELL_SELECTS").map_or(2_000, |count| count.parse().unwrap());
    let queries: Vec<_> = (0..count).map(|seed| Generator(Rng::with_seed(seed)).query()).collect();
    let answers = postgres.answers(queries.iter().map(|query| query.theirs("t") + ";"));
    for table in &tables {
        eventually("some rows are in files and some in memory", async || {
            table.put_many(later.iter().map(row)).await.all().unwrap();
            let explain = Explain::default();
            client
                .sql(format!("SELECT sum(i) FROM {}", table.name()))
                .explain(&explain)
                .fetch()
                .await
                .unwrap();
            explain.report().bytes_read() > 0 && explain.report().fresh_bytes > 0
        })
        .await;
    }
    let (mut filled, mut failed, mut wrong) = (0, 0, Vec::new());
    for (seed, (query, expected)) in queries.iter().zip(answers).enumerate() {
        let table = &tables[seed % 3];
        // Writing some rows again keeps them in memory, and leaves dead ones in the files.
        if seed % 100 < 3 {
            table.put_many(later.iter().map(row)).await.all().unwrap();
        }
        let text = query.ours(table.name());
        match (client.sql(&text).fetch().await, expected) {
            (Ok(answer), Some(lines)) => {
                let theirs = lines.iter().map(|line| {
                    answer
                        .columns()
                        .iter()
                        .zip(line.split('|'))
                        .map(|(column, field)| read(column, field))
                        .collect()
                });
                let [found, expected] =
                    [answer.rows().collect(), theirs.collect()].map(|rows: Vec<Vec<Value>>| {
                        let mut rows: Vec<_> =
                            rows.iter().map(|row| format!("{row:?}").replace("(-0.0)", "(0.0)")).collect();
                        if !query.is_ordered {
                            rows.sort_unstable();
                        }
                        rows
                    });
                filled += u64::from(found.len() > 1);
                if found != expected {
                    let first = found.iter().zip(&expected).find(|(found, expected)| found != expected);
                    wrong.push(format!(
                        "{text}\n  {} rows for {}, and {first:?}",
                        found.len(),
                        expected.len()
                    ));
                }
            }
            (Err(error), None)
                if ["by zero", "overflow"].iter().any(|cause| error.to_string().contains(cause)) =>
            {
                failed += 1
            }
            (found, expected) => wrong.push(format!(
                "{text}\n  {:?} for {:?}",
                found.map(|answer| answer.len()),
                expected.map(|lines| lines.len())
            )),
        }
    }
    assert!(wrong.is_empty(), "{} differ:\n{}", wrong.len(), wrong[..wrong.len().min(10)].join("\n"));
    assert!(filled > count / 3 && failed > count / 200, "{filled} had several rows, and {failed} failed");
}
