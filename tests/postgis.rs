//! Real polygons, against a PostGIS that is given the very same file and the very same queries.

use std::fmt::Write;

use fastrand::Rng;
use geo::kernels::{RobustKernel, SimpleKernel};
use geo::{Coord, Kernel};
use ninecell_client::Value;

use crate::harness::{Cluster, quarter, shared, sorted};
use crate::postgres::Postgres;

/// Both systems have the zones `z`, with a number and a `geom`, and the points `p`, with a `kind`.
const QUERIES: &[&str] = &[
    "SELECT z.id, count(p.id), sum(kind), min(p.id) FROM z LEFT JOIN p ON ST_Intersects(z.geom, p.geom) GROUP BY z.id",
    "SELECT z.id, count(p.id) FROM z LEFT JOIN p ON ST_Contains(z.geom, p.geom) AND kind < 5 GROUP BY z.id",
    "SELECT p.id, z.id FROM p LEFT JOIN z ON ST_Covers(z.geom, p.geom)",
    "SELECT p.id, z.id FROM p FULL JOIN z ON ST_Within(p.geom, z.geom) WHERE p.id IS NULL OR z.id IS NULL",
    "SELECT z.id % 7, kind, count(*), count(DISTINCT p.id % 100) FROM p, z WHERE ST_Intersects(p.geom, z.geom) AND z.id > 20 GROUP BY 1, 2",
    "SELECT kind + z.id, sum(z.id) FROM z JOIN p ON ST_CoveredBy(p.geom, z.geom) AND kind < z.id % 10 GROUP BY 1 HAVING count(*) > 3",
    "SELECT count(*), max(kind) FROM z RIGHT JOIN p ON ST_Intersects(z.geom, p.geom) AND z.id % 2 = 0 WHERE z.id IS NULL",
    "SELECT ST_GeoHash(geom, 4), count(*) FROM p GROUP BY 1",
    "SELECT ST_GeoHash(geom, 7), sum(kind) FROM p WHERE kind > 6 GROUP BY 1",
    "SELECT id, ST_GeoHash(geom, 5) FROM z WHERE id % 3 = 0",
];

/// PostgreSQL has no plan for a full join on a function.
const FULL_JOIN: &str = "SELECT p.id, z.id FROM p LEFT JOIN z ON ST_Within(p.geom, z.geom) WHERE z.id IS NULL
    UNION ALL SELECT p.id, z.id FROM z LEFT JOIN p ON ST_Within(p.geom, z.geom) WHERE p.id IS NULL";

fn vertices(coordinates: &serde_json::Value, found: &mut Vec<[f64; 2]>) {
    match coordinates[0].as_f64().zip(coordinates[1].as_f64()) {
        Some(vertex) => found.push(vertex.into()),
        None => coordinates.as_array().unwrap().iter().for_each(|inner| vertices(inner, found)),
    }
}

/// Returns the number of points in each zone.
async fn compare(file: &str) -> Vec<(serde_json::Value, i64)> {
    let mut collection: serde_json::Value =
        serde_json::from_slice(&std::fs::read(shared(file)).unwrap()).unwrap();
    let (mut rng, mut points, mut samples, mut rounded) = (Rng::with_seed(3), Vec::new(), Vec::new(), 0);
    let (mut setup, mut properties) = (
        String::from("CREATE EXTENSION postgis; CREATE TABLE z (id int PRIMARY KEY, geom geometry);"),
        Vec::new(),
    );
    for (id, feature) in collection["features"].as_array_mut().unwrap().iter_mut().enumerate() {
        properties.push(std::mem::replace(&mut feature["properties"], serde_json::json!({ "id": id })));
        let (geometry, mut own) = (&feature["geometry"], Vec::new());
        writeln!(setup, "INSERT INTO z VALUES ({id}, ST_SetSRID(ST_GeomFromGeoJSON('{geometry}'), 0));")
            .unwrap();
        vertices(&geometry["coordinates"], &mut own);
        // Points lie on vertices, on edges as nearly as they can, just beside those, and between any two vertices.
        for _ in 0..150 {
            let from = rng.usize(1..own.len());
            let (to, share) = [
                (from, 0.0),
                (from - 1, 0.5),
                (rng.usize(..own.len()), 1e-7),
                (rng.usize(..own.len()), rng.f64()),
            ][rng.usize(..4)];
            let point = [0, 1].map(|axis| own[from][axis] + share * (own[to][axis] - own[from][axis]));
            // PostGIS rounds, and so takes a few points that miss an edge by a hair to be on it.
            let [a, b, p] = [own[from], own[from - 1], point].map(Coord::from);
            let is_rounded = |a, b| SimpleKernel::orient2d(a, b, p) != RobustKernel::orient2d(a, b, p);
            let is_rounded_either_way = is_rounded(a, b) || is_rounded(b, a);
            rounded += usize::from(is_rounded_either_way);
            points.extend((!is_rounded_either_way).then_some(point));
        }
        samples.push(geometry.to_string());
    }
    assert!(rounded < points.len() / 1_000, "{rounded}");
    // PostGIS does not know that 180 is -180.
    points.retain(|[lon, lat]| lon.abs() < 179.999 && lat.abs() <= 90.0);
    let rows: String =
        points.iter().zip(0..).map(|([lon, lat], id)| format!("{id},{lon},{lat},{}\n", id % 10)).collect();
    write!(
        setup,
        "CREATE TABLE rows (id int, lon float8, lat float8, kind int); COPY rows FROM stdin (FORMAT csv);\n{rows}\\.
         CREATE TABLE p AS SELECT id, kind, ST_Point(lon, lat) AS geom FROM rows;
         CREATE INDEX ON p USING gist (geom); CREATE INDEX ON z USING gist (geom); ANALYZE;"
    )
    .unwrap();

    let (cluster, postgres) = (Cluster::start(3), Postgres::start());
    cluster.write("z.geojson", &collection.to_string());
    cluster.write("p.csv", &format!("id,lon,lat,kind\n{rows}"));
    let client = cluster.client();
    let [loaded, invalid] = postgres
        .answers([setup, "SELECT id + 1 FROM z WHERE NOT ST_IsValid(geom);".into()])
        .try_into()
        .unwrap();
    let (_, invalid) = loaded.zip(invalid).expect("PostGIS is installed");
    let refusal = String::from_utf8(cluster.attempt("import z z.geojson").await.stderr).unwrap();
    assert_eq!(refusal.matches("is invalid").count(), invalid.len(), "{invalid:?}: {refusal}");
    assert!(
        invalid.iter().all(|number| refusal.contains(&format!("feature {number} "))),
        "{invalid:?}: {refusal}"
    );
    postgres.answers([
        "UPDATE z SET geom = ST_CollectionExtract(ST_MakeValid(geom), 3) WHERE NOT ST_IsValid(geom);".into(),
    ]);
    for (table, file) in [("z", "z.geojson --repair"), ("p", "p.csv")] {
        cluster.command(&format!("import {table} {file}")).await;
        quarter(&client.table(table).await.unwrap()).await;
    }

    let mut queries: Vec<_> = QUERIES
        .iter()
        .map(|&text| (text.to_owned(), if text.contains("FULL") { FULL_JOIN } else { text }.to_owned()))
        .collect();
    for (id, sample) in samples
        .iter()
        .enumerate()
        .filter(|(id, sample)| {
            sample.len() < 40_000 && !sample.contains("180") && !invalid.contains(&(id + 1).to_string())
        })
        .step_by(6)
    {
        let [lon, lat] = points[rng.usize(..points.len())];
        let own = format!("ST_SetSRID(ST_GeomFromGeoJSON('{sample}'), 0)");
        let ([x, y], line) = (
            points[id * 100],
            format!("'LINESTRING({lon} {lat}, {} {})'::geometry", lon * 0.999, lat * 0.99),
        );
        let envelope = format!("ST_MakeEnvelope({}, {}, {x}, {y})", x * 0.9, y * 0.9);
        for other in [&own, &line, &envelope, &format!("ST_Point({lon}, {lat})")] {
            for (table, function) in ["z", "p"].into_iter().flat_map(|table| {
                ["Intersects", "Contains", "Within", "Covers", "CoveredBy"].map(|own| (table, own))
            }) {
                let theirs =
                    format!("SELECT count(*), sum(id) FROM {table} WHERE ST_{function}(geom, {other})");
                queries.push((theirs.replace("'), 0)", "'), 4326)"), theirs));
            }
        }
    }
    let expected = postgres.answers(queries.iter().map(|(_, theirs)| format!("{theirs};")));
    let mut compared = 0;
    for ((text, _), expected) in queries.iter().zip(expected) {
        let answer = client.sql(text).fetch().await.unwrap_or_else(|error| panic!("{text:.200}: {error}"));
        let field = |value: &Value| if *value == Value::Null { "~".into() } else { value.to_string() };
        let found =
            sorted(answer.rows().map(|row| Vec::from_iter(row.iter().map(field)).join("|")).collect());
        let expected = sorted(expected.unwrap_or_else(|| panic!("PostGIS refused {text:.200}")));
        let first = found.iter().zip(&expected).find(|(own, theirs)| own != theirs);
        assert!(
            found == expected,
            "{text:.300}: {} rows for {}, of which {first:?}",
            found.len(),
            expected.len()
        );
        compared += usize::from(found != ["0|~"]);
    }
    assert!(compared > queries.len() / 4, "{compared} of {}", queries.len());

    // PostGIS takes an edge for a great circle, so it is given edges too short for that to matter.
    let nearest = |distance: &str| {
        format!(
            "SELECT p.id, n.m FROM p CROSS JOIN LATERAL (SELECT {distance} AS m FROM z WHERE z.id % 4 = 0 ORDER BY 1 LIMIT 3) n WHERE p.id % 1999 = 0 ORDER BY 1, 2"
        )
    };
    let dense = "ALTER TABLE z ADD dense geography; UPDATE z SET dense = ST_Segmentize(ST_Boundary(geom), 0.02)::geography WHERE id % 4 = 0;";
    let theirs = nearest(
        "CASE WHEN ST_Intersects(z.geom, p.geom) THEN 0 ELSE ST_Distance(dense, p.geom::geography, false) END",
    );
    let expected = postgres.answers([format!("{dense} {theirs};")]).remove(0).unwrap();
    let found = client.sql(nearest("ST_Distance(z.geom, p.geom)")).fetch().await.unwrap();
    assert!(found.len() == expected.len() && found.len() > 20);
    for (own, theirs) in found.rows().zip(expected) {
        let (own, theirs) = (
            f64::try_from(own[1].clone()).unwrap(),
            theirs.split_once('|').unwrap().1.parse::<f64>().unwrap(),
        );
        assert!((own - theirs).abs() < 0.25 + 1e-8 * own, "{own} m, not {theirs}");
    }

    let counts = cluster.rows(&["join", "p", "z.geojson", "--repair"]);
    let stored = client.sql(format!("{} ORDER BY 1", QUERIES[0])).fetch().await.unwrap();
    let counts: Vec<_> = counts.iter().map(|row| row["count"].as_i64().unwrap()).collect();
    assert!(stored.rows().map(|row| row[1].clone()).eq(counts.iter().map(|&count| Value::Int(count))));
    println!(
        "{file}: {} points and {rounded} left out, {} queries, invalid features {invalid:?}",
        points.len(),
        queries.len()
    );
    properties.into_iter().zip(counts).collect()
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostGIS, and reads polygons from outside the repository"]
async fn joins_with_the_countries_agree() {
    let counts = compare("data/countries.geojson").await;
    assert_eq!(counts.len(), 241);
    for code in ["FJI", "RUS", "ATA", "LSO", "ZAF"] {
        assert!(counts.iter().any(|(country, count)| country["ADM0_A3"] == code && *count > 30), "{code}");
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PostGIS, and reads polygons from outside the repository"]
async fn joins_with_the_taxi_zones_agree() {
    let counts = compare("data/polygons/nyc_taxi_zones.geojson").await;
    assert!(counts.len() == 263 && counts.iter().all(|(_, count)| *count > 30));
}

#[tokio::test]
#[ignore = "reads polygons from outside the repository"]
async fn time_zones_that_overshoot_the_pole_and_180_are_stored() {
    let cluster = Cluster::start(1);
    let file = shared("data/polygons/ne_10m_time_zones.geojson");
    cluster.run(&["import", "zones", file.to_str().unwrap(), "--repair"]);
    assert_eq!(cluster.command("within zones --bbox -180,-90,180,90 --count").await, "120\n");
    assert_eq!(
        cluster.command("contains zones --lon 10.75 --lat 59.91 --columns zone --format csv").await,
        "zone\n1\n"
    );
}
