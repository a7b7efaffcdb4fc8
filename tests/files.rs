//! Files in and out, through the commands.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::json;

use crate::harness::{BINARY, Cluster, eventually, quarter, refused, words};

fn command(cluster: &Cluster, line: &str) -> Command {
    let mut command = Command::new(BINARY);
    command
        .args(words(line))
        .current_dir(cluster.path("."))
        .env_remove("NINECELL_CLUSTER")
        .env("TMPDIR", cluster.path("tmp"));
    command
}

fn stops(count: usize) -> String {
    let row = |id| {
        format!("{id},{},{},Stop {id}\n", 10.0 + (id % 997) as f64 / 1e3, 59.0 + (id % 991) as f64 / 1e3)
    };
    String::from("code,lon,lat,name\n") + &String::from_iter((0..count).map(row))
}

#[tokio::test]
async fn a_table_or_a_query_goes_out_and_comes_back() {
    let cluster = Cluster::start(3);
    fs::create_dir(cluster.path("tmp")).unwrap();
    cluster.write("stops.csv", &stops(70_000));
    let understood = cluster.rows(&words("import stops stops.csv --id code --dry-run"));
    assert_eq!(
        understood[0],
        json!({"column": "code", "type": "int", "id": true, "from": "code", "example": "0"})
    );
    refused(&cluster, "table show stops", "stops");
    let mut piped = command(&cluster, "import stops - --id code").stdin(Stdio::piped()).spawn().unwrap();
    piped.stdin.take().unwrap().write_all(stops(70_000).as_bytes()).unwrap();
    assert!(piped.wait().unwrap().success());
    assert_eq!(fs::read_dir(cluster.path("tmp")).unwrap().count(), 0);
    quarter(&cluster.client().table("stops").await.unwrap()).await;

    let all = |table: &str| {
        cluster.run(&["sql", &format!("SELECT * FROM {table} ORDER BY code"), "--format", "csv"])
    };
    let expected = all("stops");
    assert!(expected == stops(70_000));
    for format in ["csv", "geojson", "geojsonl", "parquet", "fgb"] {
        cluster.command(&format!("export stops out.{format}")).await;
        cluster.command(&format!("import {format} out.{format} --id code")).await;
        assert!(all(format) == expected, "{format}");
    }

    let part = cluster
        .command("export stops - --as geojsonl --columns name --where `code < 9` --bbox 10,59,10.0015,60")
        .await;
    assert_eq!(
        (part.lines().count(), part.contains("[10.001,59.001]"), part.contains("code")),
        (2, true, false)
    );
    cluster
        .command("export --sql `SELECT code % 2 AS id, count(*) AS n FROM stops GROUP BY 1` halves.parquet")
        .await;
    cluster.command("import halves halves.parquet").await;
    assert_eq!(cluster.rows(&words("get halves 1")), [json!({"id": 1, "n": 35_000})]);
    refused(&cluster, "export stops out.xlsx", "does not name a format");
    refused(&cluster, "export stops none/out.csv", "cannot write \"none/out.csv\"");
    refused(&cluster, "export stops out.csv --where `1 / (code - 69999) = 0`", "zero");
    assert!(fs::read_to_string(cluster.path("out.csv")).unwrap().len() == expected.len());
}

#[tokio::test]
async fn a_second_run_or_a_second_file_neither_doubles_nor_overwrites() {
    let cluster = Cluster::start(1);
    cluster.write("stops.csv", &stops(400_000));
    let mut first = command(&cluster, "import stops stops.csv").spawn().unwrap();
    let count = async || cluster.client().table("stops").await.ok()?.scan().count().await.ok();
    eventually("some rows are stored", async || count().await > Some(0)).await;
    first.kill().and_then(|()| first.wait()).unwrap();
    cluster.command("import stops stops.csv").await;
    cluster.write("more.csv", &stops(5));
    cluster.command("import stops more.csv").await;
    assert_eq!(count().await, Some(400_005));

    for (name, lon) in [("a", 1), ("b", 2)] {
        cluster
            .write(name, &format!(r#"{{"id":"7","geometry":{{"type":"Point","coordinates":[{lon},0]}}}}"#));
    }
    cluster.command("import counted a").await;
    cluster.command("import counted a").await;
    refused(&cluster, "import counted b", "the features' ids may only count them");
    assert_eq!(cluster.rows(&words("get counted 7"))[0]["lon"], 1.0);
    cluster.command("import counted b --id id").await;
    assert_eq!(cluster.rows(&words("get counted 7"))[0]["lon"], 2.0);
}

#[tokio::test]
async fn a_swap_is_pointed_out_only_if_it_would_reach_the_table() {
    let cluster = Cluster::start(1);
    cluster.write("stops.csv", &stops(2_000));
    cluster.command("import stops stops.csv").await;
    for (line, is_swapped) in [
        ("nearest stops --lon 59.5 --lat 10.5", true),
        ("within stops --bbox 59,10,60,11 --count", true),
        ("within stops --lon 59.5 --lat 10.5 --radius 500", true),
        ("import stops stops.csv --lon lat --lat lon --dry-run", true),
        ("nearest stops --lon 10.5 --lat 59.5 --where `code < 0`", false),
        ("nearest stops --lon -30 --lat 10", false),
        ("within stops --bbox 120,10,121,11", false),
    ] {
        let output = cluster.attempt(line).await;
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && said.contains("swapped") == is_swapped, "{line}: {said}");
    }
}
