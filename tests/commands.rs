//! The commands, as a user types them.

use std::net::UdpSocket;

use serde_json::json;

use crate::harness::{Cluster, Foreground, eventually, refused, words};

const STATIONS: &str = "id,Name,lon,lat,zip,tracks\n\
    1,Penn,-73.9935,40.7506,10119,21\n\
    2,Grand Central,-73.9772,40.7527,10017,67\n\
    3,Holtsville,-73.0451,40.8154,00501,\n\
    2,Grand Central,-73.9772,40.7527,10017,67\n";

#[test]
fn a_first_hour() {
    let cluster = Cluster::unattended(3);
    let run = |line: &str| cluster.run(&words(line));
    let rows = |line: &str| json!(cluster.rows(&words(line)));
    let status = cluster.rows(&["cluster", "status"]);
    assert!(status.len() == 3 && status.iter().all(|node| node["state"] == "up"));
    assert_ne!(status[0]["pid"], status[1]["pid"]);

    cluster.write("stations.csv", STATIONS);
    let report = cluster.output(&words("import stations stations.csv"));
    let report = String::from_utf8([report.stdout, report.stderr].concat()).unwrap();
    assert!(report.contains("4 rows read, 3 stored, 1 collapsed"), "{report}");
    let holtsville = json!({"id": 3, "lon": -73.0451, "lat": 40.8154, "Name": "Holtsville", "zip": "00501", "tracks": null});
    assert_eq!(rows("get stations 3"), json!([holtsville]));

    run("put stations -4 --lon -74.01 --lat 40.71 name=WTC tracks=5");
    assert_eq!(run("within stations --bbox -74.1,40,-73.9,41 --count"), "3\n");
    assert_eq!(
        rows("within stations --lon -73.99 --lat 40.75 --radius 2000 --where `tracks > 30` --columns name"),
        json!([{"Name": "Grand Central"}])
    );
    cluster.write(
        "east.geojson",
        r#"{"type":"Polygon","coordinates":[[[-73.5,40],[-72,40],[-72,42],[-73.5,42],[-73.5,40]]]}"#,
    );
    assert_eq!(
        run("within stations --polygon east.geojson --columns id,zip --format csv"),
        "id,zip\n3,00501\n"
    );
    assert_eq!(rows("within stations --bbox -180,-90,180,90 --limit 2").as_array().unwrap().len(), 2);

    run("region split stations --at dr5ru7");
    let regions = cluster.rows(&words("region list stations"));
    assert_eq!(
        (&regions[0]["end"], &regions[1]["start"], regions.len()),
        (&json!("dr5ru7"), &json!("dr5ru7"), 5)
    );
    run("delete stations 1");
    run("cluster stop");
    refused(&cluster, "get stations 2", "cluster start");
    run("cluster start");
    let nearest = rows("nearest stations --lon -73.9935 --lat 40.7506 -k 2 --columns id");
    assert_eq!((&nearest[0]["id"], &nearest[1]["id"]), (&json!(2), &json!(-4)));
    assert_eq!(nearest[0]["distance_m"].as_f64().unwrap().round(), 1393.0);
}

#[test]
fn mistakes_are_refused_with_their_cause_and_change_nothing() {
    let cluster = Cluster::unattended(1);
    cluster.write("stations.csv", STATIONS);
    cluster.run(&words("import stations stations.csv"));
    cluster.write("bad.csv", "id,lon,lat\n1,10,50\n2,ten,50\n3,10,95\n");
    cluster.write("clash.csv", "id,lon,lat\n1,10,50\n1,11,50\n");
    for (line, cause) in [
        ("import other bad.csv", "line 3"),
        ("import other bad.csv", "line 4"),
        ("import other clash.csv", "--id"),
        ("import other missing.csv", "missing.csv"),
        ("get other 1", "the tables are stations"),
        ("get stations 99", "99"),
        ("get stations one", "whole number"),
        ("put stations 1 --lon 40.7 --lat -120", "swapped"),
        ("put stations 1 --lon NaN --lat 0", "NaN"),
        ("put stations 1 --lon 0 --lat 0 colour=red", "the columns are id, lon, lat, Name"),
        ("nearest stations --lon 0 --lat 0 -k 0", "between 1 and 100000"),
        ("nearest stations --lon 0 --lat 0 -k 1 --where `zip = 501`", "zip"),
        ("nearest stations --lon 0 --lat 0 -k 1 --where `tracks / 0 = 1`", "zero"),
        ("within stations --bbox 0,10,1,5", "south"),
        ("within stations --lon 0 --lat 0 --radius -1", "zero or more"),
        ("within stations --polygon `POLYGON((0 0,1 1))`", "three corners"),
        ("region split stations --at hello", "not a geohash"),
        ("table create stations", "already"),
        ("region merge stations --region 1", "the last of its kind"),
        ("region move stations --region 1 --from 1 --to 7", "no node 7"),
        ("region lead stations --region 1 --to 2", "no replica on node 2"),
        ("node remove 1 --force", "no other node"),
        ("node join elsewhere", "needs an address"),
        ("placement set --dead-after 0", "5 seconds"),
        ("placement set --split-size big", "not a size"),
        ("credentials issue admin more.toml --role reader", "already"),
        ("credentials issue x stations.csv --role reader", "never overwritten"),
        ("credentials revoke admin", "only credentials of an admin"),
        ("backup .", "not empty"),
        ("restore .", "no manifest"),
        ("node run --config .ninecell/node-1/node.toml", "process"),
    ] {
        refused(&cluster, line, cause);
    }
    assert_eq!(cluster.rows(&words("table list")).len(), 1);
    assert_eq!(cluster.rows(&words("get stations 1"))[0]["Name"], "Penn");
}

#[tokio::test]
async fn nodes_run_from_folders_that_were_copied_to_their_hosts() {
    let scratch = Cluster::absent();
    let sockets = [(); 3].map(|()| UdpSocket::bind("127.0.0.1:0").unwrap());
    let nodes =
        sockets.map(|socket| format!("--node localhost:{}", socket.local_addr().unwrap().port())).join(" ");
    scratch.run(&words(&format!("cluster init made {nodes}")));
    let home = scratch.folder().with_file_name("made");
    std::fs::rename(home.join("client.toml"), home.with_file_name("client.toml")).unwrap();
    let host = |node: u32| home.with_file_name(format!("host-{node}"));
    (1..=3).for_each(|node| std::fs::rename(home.join(format!("node-{node}")), host(node)).unwrap());
    let mut running: Vec<_> = (1..=3).map(|node| Foreground::start(&host(node).join("node.toml"))).collect();

    let run = |line: &str| scratch.output(&words(&format!("--cluster client.toml {line}")));
    eventually("the nodes answer", async || run("table list").status.success()).await;
    run("table create places");
    run("put places oslo --lon 10.75 --lat 59.91");
    running.remove(0);
    assert_eq!(run("within places --bbox 10,59,11,60 --count").stdout, b"1\n");

    // A node that has lost its disk must not come back as if it had never voted.
    std::fs::remove_dir_all(host(1).join("data")).unwrap();
    std::fs::create_dir(host(1).join("data")).unwrap();
    refused(&scratch, "node run --config host-1/node.toml", "lost its data");
}

#[test]
fn the_demo_runs_in_an_empty_folder_and_leaves_nothing() {
    let scratch = Cluster::absent();
    let shown = scratch.run(&["demo"]);
    assert!(shown.contains("kill -9") && shown.contains("the same as before"), "{shown}");
    assert_eq!(std::fs::read_dir(scratch.folder().parent().unwrap()).unwrap().count(), 0);
}

#[test]
fn advice_needs_only_two_files() {
    let scratch = Cluster::absent();
    scratch.write(
        "trips.sql",
        "create table trips (id bigint primary key, day date, fare real, tip real, note text)",
    );
    scratch.write(
        "queries.sql",
        "\u{feff}-- name: takings\r\n-- weight: 9\r\nselect sum(fare + tip) from trips where day > $1;\r\n\
         select note from trips t join drivers d on d.trip = t.id where t.id < 100",
    );
    let advise = "advise --schema trips.sql --workload queries.sql --rows 1000000 --width note=92";
    let run = |options: &str| scratch.run(&words(&format!("{advise} {options}")));

    let advice: serde_json::Value = serde_json::from_str(&run("--format json")).unwrap();
    assert_eq!(advice["row_key"], json!(["day", "id"]));
    assert_eq!((&advice["gains"], &advice["loses"]), (&json!(["takings"]), &json!(["Q2"])));
    let (optimum, row) = (&advice["layouts"][5], &advice["layouts"][6]);
    assert_eq!(optimum["algorithm"], "Optimum");
    assert_eq!(optimum["families"], json!([["id", "note"], ["day", "fare", "tip"]]));
    assert_eq!(optimum["queries"][1], json!({"name": "Q2", "families": 1, "bytes": 100_000_000}));
    assert!(optimum["cost"].as_f64().unwrap() < row["cost"].as_f64().unwrap() / 4.0);

    let report = run("--published --max-families 1");
    assert!(report.contains("1  id, day, fare, tip, note") && report.contains("to one region"), "{report}");
    assert!(run("--format csv").starts_with("algorithm,cost,family,column"));

    refused(&scratch, &format!("{advise} --seek-ms 5000"), "the seek time");
    refused(&scratch, "advise --schema absent.sql --workload queries.sql", "cannot read absent.sql");
    scratch.write("queries.sql", "select \"\u{1b}[2J\" from trips");
    refused(&scratch, advise, "queries.sql, line 1, query Q1: there is no column \"\\u{1b}[2j\"");
    std::fs::write(scratch.folder().with_file_name("queries.sql"), b"select caf\xe9 from trips").unwrap();
    refused(&scratch, advise, "queries.sql is not UTF-8");
}
