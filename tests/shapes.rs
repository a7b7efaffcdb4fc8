//! Tables of shapes, against brute force, and through the commands.

use std::collections::BTreeMap;

use fastrand::Rng;
use geo::{Intersects, LineString, MultiPolygon, Polygon, Relate};
use ninecell_client::{Area, DataType, Explain, Geometry, Point, Row, Schema, Table, Update};

use crate::harness::{Cluster, ids, point, quarter, refused, sorted};

/// A place in a square of 40 degrees around the origin, where the edges of the largest cells meet. Many coincide.
pub fn spot(rng: &mut Rng) -> Point {
    point(f64::from(rng.i32(-80..=80)) / 4.0, f64::from(rng.i32(-80..=80)) / 4.0)
}

/// A box, a triangle, a frame, two boxes or a line, of any size.
pub fn shape(rng: &mut Rng, has_area: bool) -> Geometry {
    let (corner, side) = (spot(rng), 8.0 / f64::from(1 << rng.u8(..8)));
    let path = |steps: &[(f64, f64)]| {
        LineString::from_iter(steps.iter().map(|(x, y)| (corner.lon() + x * side, corner.lat() + y * side)))
    };
    let square = |low: f64, high: f64| path(&[(low, low), (high, low), (high, high), (low, high)]);
    match rng.u8(..if has_area { 4 } else { 6 }) {
        0 => Geometry::new(Polygon::new(square(0.0, 1.0), vec![])),
        1 => Geometry::new(Polygon::new(path(&[(0.0, 0.0), (0.0, 2.0), (1.0, 1.0)]), vec![])),
        2 => Geometry::new(Polygon::new(square(-1.0, 1.0), vec![square(-0.5, 0.5)])),
        3 => Geometry::new(MultiPolygon::from_iter(
            [square(0.0, 1.0), square(1.0, 1.5)].map(|ring| Polygon::new(ring, vec![])),
        )),
        _ => Geometry::new(path(&[(0.0, 0.0), (1.0, 0.0), (2.0, -1.0)])),
    }
    .unwrap()
}

async fn table(cluster: &Cluster, name: &str, row_key: &[&str]) -> Table {
    let columns = [("id", DataType::Int), ("geom", DataType::Geometry), ("kind", DataType::Int)];
    let schema = Schema::declare(columns).id(["id"]).row_key(row_key.to_vec()).build().unwrap();
    cluster.client().create_table(name, schema).await.unwrap()
}

fn row(id: i64, shape: Option<Geometry>) -> Row {
    Row::with_id(id).set("geom", shape).set("kind", id % 3)
}

#[tokio::test(flavor = "multi_thread")]
async fn queries_of_shapes_agree_with_brute_force_under_any_row_key() {
    let (cluster, mut rng) = (Cluster::start(3), Rng::with_seed(7));
    for (name, row_key) in [("near", &["geohash"][..]), ("both", &["geohash", "kind"]), ("far", &["kind"])] {
        let table = table(&cluster, name, row_key).await;
        let mut shapes: BTreeMap<i64, _> = (0..3_000).map(|id| (id, shape(&mut rng, false))).collect();
        let placeless = [row(-1, None), row(-2, Some("POLYGON EMPTY".parse().unwrap()))];
        table
            .put_many(shapes.iter().map(|(&id, own)| row(id, Some(own.clone()))).chain(placeless))
            .await
            .all()
            .unwrap();
        quarter(&table).await;
        let moves: Vec<_> = (0..300).map(|id| (id * 7, shape(&mut rng, false))).collect();
        table
            .update_many(moves.iter().map(|(id, own)| Update::new(*id).set("geom", own.clone())))
            .await
            .all()
            .unwrap();
        table.delete_many(1..100).await.all().unwrap();
        shapes.extend(moves);
        shapes.retain(|id, _| !(1..100).contains(id));
        assert_eq!(table.get(700).await.unwrap().unwrap().geometry().as_ref(), shapes.get(&700));
        assert_eq!(table.scan().count().await.unwrap(), shapes.len() as u64 + 2);

        let outlines: Vec<_> = shapes.iter().map(|(&id, own)| (id, own.to_geo())).collect();
        let those = |test: &dyn Fn(i64, &geo::Geometry) -> bool| {
            Vec::from_iter(outlines.iter().filter(|(id, own)| test(*id, own)).map(|(id, _)| *id))
        };
        let (spots, mut found) = (Vec::from_iter((0..60).map(|_| spot(&mut rng))), [0; 3]);
        let holders = table.containing_each(spots.clone()).filter("kind > 0").fetch().await.unwrap();
        let neighbours = table.nearest_each(spots.clone(), 12).filter("kind > 0").fetch().await.unwrap();
        for ((&here, holders), neighbours) in spots.iter().zip(holders).zip(neighbours) {
            let expected =
                those(&|id, own| id % 3 > 0 && own.intersects(&geo::Point::new(here.lon(), here.lat())));
            assert_eq!(ids(&holders), expected, "{name} at {here:?}");
            assert_eq!(
                sorted(ids(&table.containing(here).filter("kind > 0").fetch().await.unwrap())),
                expected
            );

            // The distance itself is checked in its own crate. This checks that no shape is passed over.
            let meters = |own: &Geometry| {
                own.figure().distance_meters(Geometry::from(here).figure(), f64::INFINITY).unwrap().unwrap()
            };
            let ranking = sorted(
                shapes
                    .iter()
                    .filter(|(id, _)| *id % 3 > 0)
                    .map(|(&id, own)| (meters(own).to_bits(), id))
                    .collect(),
            );
            let first = table.nearest(here, 7).filter("kind > 0").page().await.unwrap();
            let second = table.nearest(here, 5).filter("kind > 0").after(first.next).fetch().await.unwrap();
            for records in [neighbours, [first.records, second].concat()] {
                let distances = records.iter().map(|record| record.distance_meters().unwrap().to_bits());
                assert_eq!(
                    Vec::from_iter(distances.zip(ids(&records))),
                    ranking[..12],
                    "{name} near {here:?}"
                );
            }
            let near = table
                .within(Area::circle(here, 150_000.0).unwrap())
                .filter("kind > 0")
                .count()
                .await
                .unwrap();
            assert_eq!(
                near as usize,
                ranking.partition_point(|(bits, _)| f64::from_bits(*bits) <= 150_000.0)
            );

            let (outline, other) = (shape(&mut rng, true), spot(&mut rng));
            let rect = geo::Rect::new((here.lon(), here.lat()), (other.lon() + 0.125, other.lat() + 0.125));
            let bbox = Area::bbox(rect.min().x, rect.min().y, rect.max().x, rect.max().y).unwrap();
            let (area, plain) = if rng.u8(..4) == 0 {
                (bbox, rect.to_polygon().into())
            } else {
                (Area::of(outline.clone()).unwrap(), outline.to_geo())
            };
            let touching = those(&|_, own| plain.intersects(own));
            let covered =
                those(&|id, own| touching.binary_search(&id).is_ok() && plain.relate(own).is_covers());
            assert_eq!(
                sorted(ids(&table.intersecting(area.clone()).fetch().await.unwrap())),
                touching,
                "{name}: {area:?}"
            );
            assert_eq!(
                sorted(ids(&table.within(area.clone()).fetch().await.unwrap())),
                covered,
                "{name}: {area:?}"
            );
            assert_eq!(table.within(area).count().await.unwrap() as usize, covered.len());
            found = [found[0] + expected.len(), found[1] + touching.len(), found[2] + covered.len()];
        }
        assert!(found.iter().all(|&rows| rows > 200), "{found:?}");
    }
    cluster.run(&["check"]);
}

#[tokio::test]
async fn small_shapes_on_the_edge_of_a_large_cell_burden_no_distant_query() {
    let cluster = Cluster::start(1);
    let table = table(&cluster, "buoys", &["geohash"]).await;
    let across = |id: i64| {
        let lon = id as f64 / 100.0;
        row(id, Some(format!("LINESTRING({lon} -0.001, {lon} 0.001)").parse().unwrap()))
    };
    table.put_many((0..10_000).map(across)).await.all().unwrap();
    let explain = Explain::default();
    assert_eq!(ids(&table.containing(point(50.0, 0.0)).explain(&explain).fetch().await.unwrap()), [5_000]);
    assert_eq!(ids(&table.nearest(point(20.001, 0.01), 1).explain(&explain).fetch().await.unwrap()), [2_000]);
    assert!(explain.report().visits[0].examined < 200, "{}", explain.report());
}

/// A ring of so many vertices, which do not compress.
fn disc(vertices: u32, lon: f64) -> Geometry {
    let angles = (0..vertices).map(|step| std::f64::consts::TAU * f64::from(step) / f64::from(vertices));
    Geometry::new(Polygon::new(angles.map(|angle| (lon + angle.cos(), angle.sin())).collect(), vec![]))
        .unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn the_largest_shapes_are_stored_read_and_replaced_many_at_a_time() {
    let cluster = Cluster::start(1);
    let table = table(&cluster, "discs", &["geohash"]).await;
    let (largest, count) = (disc(200_000, 0.0), 20);
    table.put_many((0..count).map(|id| row(id, Some(largest.clone())))).await.all().unwrap();
    let refusal = table.put(row(0, Some(disc(205_000, 0.0)))).await.unwrap_err().to_string();
    assert!(refusal.contains("205001 vertices") && refusal.contains("limit"), "{refusal}");
    table.update_many((0..count).map(|id| Update::new(id).set("kind", 9))).await.all().unwrap();

    let records = table.get_many(0..count).await.unwrap();
    assert!(records.iter().all(|record| record.as_ref().unwrap().geometry().as_ref() == Some(&largest)));
    assert_eq!(table.containing(point(0.5, 0.5)).fetch().await.unwrap().len(), count as usize);
    let sorted = cluster
        .client()
        .sql("SELECT id, geom FROM discs ORDER BY kind, id DESC LIMIT 19")
        .fetch()
        .await
        .unwrap();
    assert_eq!(sorted.rows().last(), Some(vec![1.into(), largest.into()]));

    cluster.command(&format!("backup {}", cluster.path("discs.backup").display())).await;

    table.put_many((0..count).map(|id| row(id, Some(disc(3, 90.0))))).await.all().unwrap();
    assert_eq!(table.containing(point(0.5, 0.5)).count().await.unwrap(), 0);
    cluster.run(&["check"]);
}

#[tokio::test]
async fn shapes_go_in_and_come_out_through_the_commands() {
    let cluster = Cluster::start(1);
    let feature = |name: &str, geometry: &str| {
        format!(r#"{{"type":"Feature","id":"{name}","geometry":{geometry},"properties":{{"n":1}}}}"#)
    };
    let features = [
        feature("west", r#"{"type":"Polygon","coordinates":[[[0,0],[0,1],[1,1],[1,0],[0,0]]]}"#),
        feature(
            "east",
            r#"{"type":"MultiPolygon","coordinates":[[[[1,0,5],[2,0,5],[2,1,5],[1,1,6.25],[1,0,5]]]]}"#,
        ),
        feature("void", "null"),
    ];
    cluster.write(
        "zones.geojson",
        &format!(r#"{{"type":"FeatureCollection","features":[{}]}}"#, features.join(",")),
    );
    cluster.write("rides.csv", "id,x,y,fare\n1,0.5,0.5,2\n2,1,0.5,3\n3,7,7,10\n");
    cluster.write("track.csv", "id,x,y\n1,0.5,0.5\n1,1.5,0.5\n1,1.5,0.5\n");
    let csv = async |line: &str| cluster.command(&format!("{line} --format csv")).await;
    csv("import zones zones.geojson").await;
    csv("import rides rides.csv").await;
    for (line, expected) in [
        ("get zones east", "id,n,geom\neast,1,\"MULTIPOLYGON Z (((1 0 5,2 0 5,2 1 5,1 1 6.25,1 0 5)))\"\n"),
        ("contains zones --lon 0.5 --lat 0.5 --columns id", "id\nwest\n"),
        (
            "contains zones --points rides.csv --columns id",
            "point_id,point_lon,point_lat,point_fare,id\n1,0.5,0.5,2,west\n2,1,0.5,3,east\n2,1,0.5,3,west\n3,7,7,10,\n",
        ),
        (
            "contains zones --points track.csv --columns id",
            "point_id,point_lon,point_lat,id\n1,0.5,0.5,west\n1,1.5,0.5,east\n1,1.5,0.5,east\n",
        ),
        ("join rides zones.geojson --id n --zone-columns n", "n,count\n1,2\n1,1\n1,0\n"),
        ("within zones --bbox -1,-1,1.5,2 --columns id", "id\nwest\n"),
        ("intersects zones --geometry `LINESTRING(1.5 -1, 1.5 3)` --columns id", "id\neast\n"),
        ("intersects rides --geometry `LINESTRING(0 0, 8 8)` --count", "2\n"),
        ("nearest zones --lon 0.5 --lat 0.25 -k 1 --columns id", "id,distance_m\nwest,0\n"),
        (
            "nearest rides --points rides.csv -k 2 --max-distance 1 --where fare>2 --columns id",
            "point_id,point_lon,point_lat,point_fare,id,distance_m\n1,0.5,0.5,2,,\n2,1,0.5,3,2,0\n3,7,7,10,3,0\n",
        ),
        ("join rides zones", "id,n,count\neast,1,1\nvoid,1,0\nwest,1,2\n"),
        (
            "join rides zones.geojson --once --unmatched --zone-columns id --aggregate sum(fare)",
            "id,sum\nwest,5\neast,\nvoid,\n,10\n",
        ),
        ("join rides zones --tag --once --where `id = 2` --columns id", "id,zone_id,zone_n\n2,east,1\n"),
        (
            "heatmap rides --geohash 1 --aggregate `count(*), max(fare)`",
            "cell,lon,lat,count,max\ns,22.5,22.5,3,10\n",
        ),
        ("heatmap rides --zoom 0 --bbox 0,0,2,2", "cell,lon,lat,count\n0/0/0,0,0,2\n"),
    ] {
        assert_eq!(csv(line).await, expected, "{line}");
    }

    // What is printed imports as the same table, and a backup keeps it.
    let everything =
        async |table: &str| csv(&format!("sql `SELECT id, n, geom FROM {table} ORDER BY id`")).await;
    cluster.write("again.csv", &everything("zones").await);
    cluster.write("again.json", &cluster.command("sql `SELECT * FROM zones` --format geojson").await);
    csv("import text again.csv --type geom=geometry").await;
    csv("import features again.json").await;
    let before = everything("zones").await;
    assert_eq!([everything("text").await, everything("features").await], [before.clone(), before.clone()]);
    csv("backup saved").await;
    for table in ["zones", "text", "features", "rides"] {
        csv(&format!("table drop {table}")).await;
    }
    csv("restore saved").await;
    assert_eq!(everything("zones").await, before);

    let bow_tie = "`POLYGON((0 0, 2 2, 2 0, 0 2, 0 0))`";
    csv("table create parks --shapes").await;
    csv(&format!("put parks a --shape {bow_tie} --repair")).await;
    assert_eq!(csv("contains parks --lon 0.25 --lat 1 --columns id").await, "id\na\n");
    csv("update parks a --shape `POINT(9 9)`").await;
    assert_eq!(csv("contains parks --lon 0.25 --lat 1 --columns id").await, "id\n");
    for (line, cause) in [
        (&*format!("put parks a --shape {bow_tie}"), "two edges cross at (1 1)"),
        (&format!("within parks --polygon {bow_tie}"), "only a valid area can cover shapes"),
        ("put rides 1 --lon 1 --lat 1 --shape `POINT(1 1)`", "cannot be used with"),
        ("table alter rides --add-column outline:geometry", "a position or one column of type geometry"),
        ("join zones zones", "has no points to join"),
        ("join rides rides", "has no shapes"),
        ("heatmap rides --geohash 13", "1 to 12 characters"),
        ("nearest rides --points zones.geojson", "a file of points"),
    ] {
        refused(&cluster, line, cause);
    }
}
