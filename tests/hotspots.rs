//! The queries of "HBase in Action", on its New York wifi hotspots, through the CLI.

use serde_json::Value;

use crate::harness::{Cluster, shared, sorted};

fn ids(rows: &[Value]) -> Vec<i64> {
    rows.iter().map(|row| row["ID"].as_i64().unwrap()).collect()
}

#[test]
#[ignore = "needs ../shared"]
fn the_books_answers_survive_a_split_and_every_crash() {
    let expected: Value =
        serde_json::from_slice(&std::fs::read(shared("data/hbase/expected.json")).unwrap()).unwrap();
    let times_square = expected["within"]["wkt"].as_str().unwrap();
    let inside: Vec<i64> = serde_json::from_value(expected["within"]["computed_ids"].clone()).unwrap();
    assert_eq!(inside.len(), 26);

    let cluster = Cluster::start(3);
    cluster.run(&["import", "wifi", shared("data/hbase/wifi_4326.txt").to_str().unwrap()]);
    let check = |when: &str| {
        assert_eq!(
            cluster.run(&["within", "wifi", "--bbox", "-180,-90,180,90", "--count"]),
            "1225\n",
            "{when}"
        );
        let nearest =
            cluster.rows(&["nearest", "wifi", "--lon", "-73.97000655", "--lat", "40.76098703", "-k", "5"]);
        assert_eq!(ids(&nearest), [593, 219, 1132, 463, 472], "{when}");
        for (row, known) in
            nearest.iter().zip(expected["knn"]["computed_haversine_id_metres_R6371008.8"].as_array().unwrap())
        {
            assert!(
                (row["distance_m"].as_f64().unwrap() - known[1].as_f64().unwrap()).abs() < 0.051,
                "{row}"
            );
        }
        assert_eq!(
            sorted(ids(&cluster.rows(&["within", "wifi", "--polygon", times_square]))),
            inside,
            "{when}"
        );
    };
    check("after the import");

    cluster.run(&["region", "split", "wifi", "--at", "dr5ru7t"]);
    let explain = cluster.output(&["within", "wifi", "--polygon", times_square, "--explain"]).stderr;
    let explain = String::from_utf8(explain).unwrap();
    assert!(explain.contains("15 matched, 15 sent") && explain.contains("11 matched, 11 sent"), "{explain}");
    check("after the split");

    for node in 1..=3 {
        cluster.kill(node);
        check(&format!("without node {node}"));
        cluster.restart();
    }
    (1..=3).for_each(|node| cluster.kill(node));
    cluster.restart();
    check("after all three crashed");
}
