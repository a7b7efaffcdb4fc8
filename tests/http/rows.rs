use serde_json::{Value as Json, json};

use super::caller::{Caller, escaped};
use super::scattered;
use crate::harness::{Cluster, place_of, point, sorted, words};

const NONE: &Json = &Json::Null;

#[test]
fn rows_go_in_and_come_out_exactly() {
    let cluster = Cluster::start(3);
    cluster.run(&words(
        "table create t --id city:text,n:int --column big:int price:decimal(2) day:date doc:json name:text",
    ));
    let caller = Caller::new(&cluster, "--role writer");
    let path = format!("/tables/t/rows/{}", escaped("\"a/b, c\",1"));
    let body = r#"{"lon":0.1,"lat":-2,"big":9007199254740993,"price":12345678901234567.89,"day":"2024-02-29","doc":{"a":[1]},"name":"<b>"}"#;
    assert_eq!(caller.with(&format!("PUT {path}"), &[], body).body, b"{\"outcome\":\"inserted\"}\n");
    let stored = String::from_utf8(caller.with(&format!("GET {path}"), &[], "").body).unwrap();
    assert_eq!(stored.trim(), body.replace("-2,", "-2.0,").replacen('{', r#"{"city":"a/b, c","n":1,"#, 1));

    let claim = format!("PATCH {path}?if={}", escaped("name = '<b>'"));
    assert_eq!([0, 1].map(|_| caller.send(&claim, &json!({"name": "taken"})).0), [200, 409]);
    let mut feature = caller.get(&format!("{path}?format=geojson"));
    assert_eq!(
        (&feature["geometry"]["coordinates"], &feature["properties"]["day"]),
        (&json!([0.1, -2.0]), &json!("2024-02-29"))
    );
    (feature["properties"], feature["id"]) = (json!({"name": "copy"}), "b,2".into());
    let (status, outcomes) =
        caller.send("POST /tables/t/rows", &json!([feature, {"city": "c", "n": 3, "lon": 1, "lat": 99}]));
    assert_eq!(
        (status, &outcomes["outcomes"][0], &outcomes["outcomes"][1]["field"]),
        (422, &json!("inserted"), &json!("lat"))
    );
    let moved = json!([{"city": "b", "n": 2, "lon": 5, "lat": 6}, {"city": "d", "n": 4, "lon": 5, "lat": 6}]);
    assert_eq!(caller.ok("PATCH /tables/t/rows", &moved)["outcomes"], json!(["updated", "not_found"]));
    let found = caller.ok("POST /tables/t/get", &json!([["x", 0], ["b", 2]]));
    assert_eq!(
        (found.as_array().unwrap().len(), &found[0]["name"], &found[0]["lon"]),
        (1, &json!("copy"), &json!(5.0))
    );
    assert_eq!(caller.ok("POST /tables/t/delete", &json!([["b", 2]]))["outcomes"], json!(["deleted"]));
    assert_eq!([0, 1].map(|_| caller.send(&format!("DELETE {path}"), NONE).0), [200, 404]);

    // The gateway follows a table that is changed, and one that takes its name.
    cluster.run(&words("table alter t --add-column late:int"));
    caller.ok(&format!("PUT {path}"), &json!({"lon": 1, "lat": 2, "late": 3}));
    cluster.run(&words("table drop t"));
    cluster.run(&words("table create t --id id:int"));
    caller.ok("PUT /tables/t/rows/1", &json!({"lon": 1, "lat": 2}));
}

#[tokio::test]
async fn queries_give_what_brute_force_does() {
    let cluster = Cluster::start(3);
    scattered(&cluster, 60_000).await;
    let caller = Caller::new(&cluster, "--role reader");
    let ids =
        |rows: Json| Vec::from_iter(rows.as_array().unwrap().iter().map(|row| row["id"].as_i64().unwrap()));
    let meters = |id: &i64| place_of(*id).distance_meters(point(-73.5, 40.0));
    let mut nearest = Vec::from_iter((0..60_000).filter(|id| id % 7 == 3));
    nearest.sort_by(|a, b| meters(a).total_cmp(&meters(b)));
    assert_eq!(ids(caller.get("/tables/t/nearest?lon=-73.5&lat=40&k=5&where=kind+%3D+3")), nearest[..5]);

    let inside = Vec::from_iter(
        (0..60_000).filter(|&id| place_of(id).lon().abs() >= 90.0 && place_of(id).lat() >= 0.0),
    );
    let polygon =
        json!({"type": "Polygon", "coordinates": [[[90, 0], [270, 0], [270, 90], [90, 90], [90, 0]]]});
    assert_eq!(sorted(ids(caller.get("/tables/t/within?bbox=90,0,-90,90"))), inside);
    assert_eq!(
        sorted(ids(caller.ok("POST /tables/t/within", &json!({"polygon": polygon, "columns": ["id"]})))),
        inside
    );
    let explained = caller.ok(
        "POST /tables/t/aggregate",
        &json!({"bbox": [90, 0, -90, 90], "select": "count(*), max(id)", "explain": true}),
    );
    assert_eq!(explained["result"], json!([{"count": inside.len(), "max": inside.last()}]));
    assert!(explained["explain"]["regions"].as_array().unwrap().len() > 1);
    assert_eq!(caller.get("/tables/t/aggregate?zoom=0"), json!([{"cell": "0/0/0", "count": 60_000}]));
    assert_eq!(
        caller.get("/tables/t/aggregate?geohash=1&format=geojson")["features"][0]["geometry"]["coordinates"]
            [0][2],
        json!([-135, -45])
    );
    assert_eq!(caller.with("GET /sql?q=SELECT+min(id)+FROM+t", &["Accept: text/csv"], "").body, b"min\n0\n");

    // A failure in the last region comes after the answer has begun.
    let last = (0..60_000).max_by_key(|&id| place_of(id).geohash()).unwrap();
    let query = escaped(&format!("SELECT id, 1 / (id - {last}) FROM t"));
    let broken = caller.with(&format!("GET /sql?format=csv&q={query}"), &[], "");
    assert_eq!((broken.status, broken.is_whole), (200, false));
}

#[tokio::test]
async fn an_error_names_the_field_at_fault() {
    let cluster = Cluster::start(1);
    scattered(&cluster, 10).await;
    let caller = Caller::new(&cluster, "--role writer");
    for (line, body, status, field) in [
        ("GET /tables/none/within", json!(null), 404, "table"),
        ("GET /tables/t/nearest?lon=1", json!(null), 400, "lat"),
        ("GET /tables/t/nearest?lon=NaN&lat=1", json!(null), 400, "lon"),
        ("GET /tables/t/nearest?lon=1&lat=2&k=100001", json!(null), 400, "k"),
        ("GET /tables/t/nearest?lon=1&lat=2&limit=3", json!(null), 400, "limit"),
        ("POST /tables/t/nearest?lon=1", json!({"lon": 2}), 400, "lon"),
        ("POST /tables/t/within", json!({"where": "nothing = 1"}), 400, "where"),
        ("POST /tables/t/within", json!({"columns": ["id", "id"]}), 400, "columns"),
        ("POST /tables/t/within", json!({"polygon": "POLYGON((0 0"}), 400, "polygon"),
        ("POST /tables/t/within", json!([1]), 400, "body"),
        ("GET /tables/t/within?bbox=1,2,3", json!(null), 400, "bbox"),
        ("GET /tables/t/within?format=xml", json!(null), 400, "format"),
        ("GET /tables/t/aggregate?select=kind", json!(null), 400, "select"),
        ("GET /tables/t/aggregate?where=1/(id-id)=1", json!(null), 400, "where"),
        ("GET /tables/t/within?where=1/(id-id)=1", json!(null), 400, "where"),
        ("GET /tables/t/rows/%FF", json!(null), 400, "path"),
        ("PATCH /tables/t/rows?if=nothing", json!([{"id": 1}]), 400, "if"),
        ("PUT /tables/t/rows/1", json!({"type": "Feature", "id": 2, "geometry": null}), 400, "id"),
        ("GET /sql?q=DROP+TABLE+t", json!(null), 400, "q"),
        ("GET /tables/t/rows/x", json!(null), 400, "id"),
        ("GET /tables/t/rows/99", json!(null), 404, "id"),
        ("PUT /tables/t/rows/1", json!({"lon": 1, "lat": 2, "kind": 1.5}), 400, "kind"),
        ("PUT /tables/t/rows/1", json!({"lon": 1, "lat": 2, "sort": 1}), 400, "sort"),
        ("PUT /tables/t/rows/1", json!({"lon": 1, "lat": 2, "id": 2}), 400, "id"),
        (
            "PUT /tables/t/rows/1",
            json!({"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 2, 3]}}),
            400,
            "geometry",
        ),
        ("PATCH /tables/t/rows/1", json!({"lon": 1}), 400, "lat"),
        ("PATCH /tables/t/rows/1?if=kind", json!({"kind": 1}), 400, "if"),
        ("GET /tables/t/tiles/1/2/0", json!(null), 400, "x"),
        ("GET /collections/t/items?filter=kind+%3E", json!(null), 400, "filter"),
        ("GET /collections/t/items?datetime=soon", json!(null), 400, "datetime"),
        ("GET /collections/t/items?cursor=x", json!(null), 400, "cursor"),
    ] {
        let (own, problem) = caller.send(line, &body);
        assert_eq!((own, problem["field"].as_str()), (status, Some(field)), "{line}: {problem}");
    }
}
