use std::collections::BTreeMap;

use serde_json::{Value as Json, json};

use super::caller::{Caller, escaped};
use super::scattered;
use crate::gdal::gdal;
use crate::harness::{Cluster, place_of, quarter, shared, sorted, words};

#[tokio::test]
async fn pages_carry_their_filter_and_are_never_empty() {
    let cluster = Cluster::start(3);
    scattered(&cluster, 2_000).await;
    let caller = Caller::new(&cluster, "--role reader");
    let expected = Vec::from_iter((0..2_000).filter(|&id| id % 7 == 2 && place_of(id).lat() >= 0.0));
    let (mut next, mut ids) =
        (Some("/collections/t/items?limit=1&bbox=-180,0,180,90&filter=kind%3D2".to_owned()), Vec::new());
    assert_eq!(caller.get(next.as_ref().unwrap())["numberMatched"], expected.len());
    while let Some(page) = next.map(|path| caller.get(&path)) {
        ids.push(page["features"][0]["id"].as_i64().unwrap());
        let link = page["links"].as_array().unwrap().iter().find(|link| link["rel"] == "next");
        next = link.map(|link| link["href"].as_str().unwrap().replace("http://localhost", ""));
    }
    assert_eq!(sorted(ids), expected);
    assert_eq!(caller.get("/collections/t/items/5")["properties"], json!({"id": 5, "kind": 5}));

    cluster.write("days.csv", "id,lon,lat,day\n1,10,50,2024-01-31\n2,12,-3,2024-02-01\n3,11,0,\n");
    cluster.run(&words("import days days.csv"));
    for (period, count) in
        [("2024-01-31T12:00:00Z", 2), ("../2024-01-30T00:00:00Z", 1), ("2024-01-31T00:00:00Z/", 3)]
    {
        assert_eq!(
            caller.get(&format!("/collections/days/items?datetime={period}"))["numberMatched"],
            count,
            "{period}"
        );
    }
    let extent = caller.get("/collections/days")["extent"]["spatial"]["bbox"][0].take();
    for (side, (exact, outwards)) in
        [(10.0, -1.0), (-3.0, -1.0), (12.0, 1.0), (50.0, 1.0)].into_iter().enumerate()
    {
        assert!((0.0..0.01).contains(&((extent[side].as_f64().unwrap() - exact) * outwards)), "{extent}");
    }
}

#[test]
#[ignore = "needs the conformance data that lies beside the checkout"]
fn cql2_gives_the_published_counts() {
    const PLACES: &str = "ne_110m_populated_places_simple";
    let (cluster, folder) = (Cluster::start(1), shared("data/conformance/cql2"));
    for layer in [PLACES, "ne_110m_admin_0_countries", "ne_110m_rivers_lake_centerlines"] {
        cluster.run(&words(&format!(
            "import {layer} `{}` --layer {layer} --repair",
            folder.join("ne110m4cql2.gpkg").display()
        )));
    }
    let caller = Caller::new(&cluster, "--role reader");
    let declared = caller.get("/conformance").to_string();
    let is_declared = |class: &str| declared.contains(&format!("cql2/1.0/conf/{class}\""));
    let (mut run, mut wrong) = (BTreeMap::<String, usize>::new(), Vec::new());
    let mut check = |class: &str, layer: &str, filter: &str, expected: &str| {
        let (_, page) = caller
            .send(&format!("GET /collections/{layer}/items?limit=1&filter={}", escaped(filter)), &Json::Null);
        if page["numberMatched"].as_u64() != expected.parse().ok() {
            wrong.push(format!(
                "{layer}: {filter} gave {} {}, not {expected}",
                page["numberMatched"], page["description"]
            ));
        }
        *run.entry(class.into()).or_default() += 1;
    };
    let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
    for fields in read("expected_counts.tsv").lines().skip(1).map(|line| Vec::from_iter(line.split('\t'))) {
        if is_declared(fields[0]) {
            check(fields[0], fields[1], fields[2], fields[3]);
        }
    }
    for line in read("expected_combinations.tsv").lines().skip(1) {
        let [a, b, c, d, expected] = Vec::from_iter(line.split('\t'))[..] else { panic!("{line}") };
        check(
            "combinations",
            PLACES,
            &format!("(NOT ({b}) AND {a}) OR ({c} AND {d}) OR NOT ({a} OR {d})"),
            expected,
        );
    }
    println!("{run:?}");
    assert!(wrong.is_empty() && run.len() == 9, "{run:?}\n{}", wrong.join("\n"));
}

#[tokio::test]
#[ignore = "needs GDAL, and the sample data that lies beside the checkout"]
async fn gdal_lists_filters_and_pages_through_the_cities() {
    let (cluster, file) = (Cluster::start(3), shared("data/cities.csv").display().to_string());
    cluster.run(&["import", "cities", &file]);
    let table = cluster.client().table("cities").await.unwrap();
    quarter(&table).await;
    quarter(&table).await;
    let Caller { url, token } = Caller::new(&cluster, "--role reader");
    let source = format!("--config GDAL_HTTP_USERPWD any:{token} OAPIF:{url}");
    let summary = gdal(&cluster, "ogrinfo", &words(&format!("-so -al {source}"))).unwrap();
    assert!(
        summary.contains("Feature Count: 234908") && summary.contains("population: Integer"),
        "{summary}"
    );

    // GDAL trusts a filter that it has pushed, and has no other exact way to ask about times.
    cluster.write(
        "times.csv",
        "id,lon,lat,at,day\n1,0,0,2024-01-01 12:00,2024-01-01\n2,0,0,2024-01-01 12:01,2024-01-02\n3,0,0,,\n",
    );
    cluster.run(&words("import times times.csv"));
    for filter in ["at > '2024/01/01 12:00:00'", "day = '2024-01-01'", "id >= 2 AND at IS NOT NULL"] {
        let line = format!("-q {source} times -where `{filter}` --debug on --config CPL_LOG log");
        assert_eq!(
            gdal(&cluster, "ogrinfo", &words(&line)).unwrap().matches("OGRFeature").count(),
            1,
            "{filter}"
        );
        assert!(
            std::fs::read_to_string(cluster.path("log")).unwrap().contains("filter-lang=cql-text"),
            "{filter}"
        );
    }

    let plain = format!("`{file}` -oo X_POSSIBLE_NAMES=lon -oo Y_POSSIBLE_NAMES=lat -oo AUTODETECT_TYPE=YES");
    for (options, least) in [
        ("", 234_908),
        ("-where `country = 'NA' AND population > 1000`", 10),
        ("-where `name ILIKE 'ber%' AND NOT (population < 1e4 OR country IN ('DE', 'FR'))`", 50),
        ("-spat 5 47 15 55 -where `name LIKE 'B%'`", 500),
    ] {
        let rows = |source: &str| {
            let line = format!(
                "-f CSV /vsistdout/ {source} -lco GEOMETRY=AS_XY -lco STRING_QUOTING=ALWAYS -select name,country {options}"
            );
            sorted(Vec::from_iter(
                gdal(&cluster, "ogr2ogr", &words(&line)).unwrap().lines().map(String::from),
            ))
        };
        let (found, expected) = (rows(&format!("{source} cities")), rows(&plain));
        assert!(
            found.len() > least && found == expected,
            "{options}: {} rows, not {}",
            found.len(),
            expected.len()
        );
    }
}
