//! Joins, heat maps and batched searches of points, against brute force.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fastrand::Rng;
use futures_util::TryStreamExt;
use geo::{Intersects, Polygon};
use ninecell_client::{Area, DataType, Explain, Geometry, Grid, Row, Schema, Value};

use crate::harness::{Cluster, ids, place_of, point, quarter, refused, row, sorted};
use crate::oracle::{TOLERANCE_METERS, meters};
use crate::shapes::{shape, spot};

fn lines(rows: impl Iterator<Item = Vec<Value>>) -> Vec<String> {
    rows.map(|row| Vec::from_iter(row.iter().map(Value::to_string)).join(" ")).collect()
}

#[tokio::test(flavor = "multi_thread")]
async fn joins_and_heat_maps_agree_with_brute_force_under_any_row_key() {
    let (cluster, mut rng) = (Cluster::start(3), Rng::with_seed(11));
    let points: Vec<_> = (0..20_000).map(|id| (id, spot(&mut rng))).collect();
    let zones: Vec<_> = (0..80).map(|_| shape(&mut rng, false)).collect();
    let outlines: Vec<_> = zones.iter().map(Geometry::to_geo).collect();
    for (name, row_key) in [("near", "geohash"), ("far", "kind")] {
        let columns = [
            ("id", DataType::Int),
            ("lon", DataType::Float),
            ("lat", DataType::Float),
            ("kind", DataType::Int),
        ];
        let schema = Schema::declare(columns).id(["id"]).position().row_key([row_key]).build().unwrap();
        let table = cluster.client().create_table(name, schema).await.unwrap();
        table.put_many(points.iter().map(|&(id, here)| row(id, here, id % 5))).await.all().unwrap();
        quarter(&table).await;
        table.delete_many(0..500).await.all().unwrap();

        for case in 0..16 {
            let [is_once, keeps_unmatched, has_filter, has_area] = [1, 2, 4, 8].map(|bit| case & bit != 0);
            let query = if has_area {
                table.within(Area::bbox(-15.0, -3.0, 9.0, 30.0).unwrap())
            } else {
                table.scan()
            };
            let query = if has_filter { query.filter("kind < 2") } else { query };
            let is_in_area =
                |here: ninecell_client::Point| (-15.0..=9.0).contains(&here.lon()) && here.lat() >= -3.0;
            let wanted = points[500..]
                .iter()
                .filter(|&&(id, here)| (!has_filter || id % 5 < 2) && (!has_area || is_in_area(here)));
            let mut pairs = Vec::new();
            for &(id, here) in wanted.clone() {
                let holders = (0..zones.len())
                    .filter(|&zone| outlines[zone].intersects(&geo::Point::new(here.lon(), here.lat())));
                let before = pairs.len();
                pairs.extend(holders.take(if is_once { 1 } else { usize::MAX }).map(|zone| (id, Some(zone))));
                pairs.extend((keeps_unmatched && pairs.len() == before).then_some((id, None)));
            }
            let mut join = query.clone().join(zones.clone());
            join = if is_once { join.once() } else { join };
            join = if keeps_unmatched { join.with_unmatched() } else { join };
            let tagged =
                join.clone().stream().map_ok(|(record, zone)| (record.get::<i64>("id").unwrap(), zone));
            assert_eq!(sorted(tagged.try_collect().await.unwrap()), pairs, "{name}, case {case}");

            let groups = (0..zones.len()).map(Some).chain(keeps_unmatched.then_some(None));
            let expected = groups.map(|zone| {
                let own: Vec<_> = pairs.iter().filter(|pair| pair.1 == zone).map(|pair| pair.0).collect();
                vec![
                    zone.map(|zone| zone as i64).into(),
                    (own.len() as i64).into(),
                    own.into_iter().max().into(),
                ]
            });
            assert_eq!(
                lines(join.clone().aggregate("count(*), max(id)").await.unwrap().rows()),
                lines(expected.clone())
            );
            assert_eq!(
                lines(join.aggregate("count(*)").await.unwrap().rows()),
                lines(expected.map(|row| row[..2].to_vec()))
            );

            let (precision, mut cells) = (1 + case % 5, BTreeMap::<_, (i64, i64)>::new());
            for &(id, here) in wanted {
                let tiles = f64::from(1 << (2 * precision));
                let row =
                    (0.5 - (45.0 + here.lat() / 2.0).to_radians().tan().ln() / std::f64::consts::TAU) * tiles;
                let cell = match is_once {
                    true => geohash::encode((here.lon(), here.lat()).into(), precision.into()).unwrap(),
                    false => format!(
                        "{}/{}/{}",
                        2 * precision,
                        ((here.lon() + 180.0) / 360.0 * tiles) as u32,
                        row as u32
                    ),
                };
                let (count, greatest) = cells.entry(cell).or_default();
                (*count, *greatest) = (*count + 1, id);
            }
            let grid = if is_once { Grid::geohash(precision) } else { Grid::tiles(2 * precision) }.unwrap();
            let expected = cells
                .iter()
                .map(|(cell, &(count, greatest))| vec![cell.as_str().into(), count.into(), greatest.into()]);
            assert_eq!(
                lines(query.clone().aggregate_by(grid, "count(*), max(id)").await.unwrap().rows()),
                lines(expected.clone())
            );
            assert_eq!(
                lines(query.aggregate_by(grid, "count(*)").await.unwrap().rows()),
                lines(expected.map(|row| row[..2].to_vec()))
            );
        }

        let spots: Vec<_> =
            (0..1_500).map(|id| if id % 10 == 0 { place_of(id) } else { spot(&mut rng) }).collect();
        let found = table.nearest_each(spots.clone(), 3).filter("kind = 1").fetch().await.unwrap();
        for (&here, records) in spots.iter().zip(&found).step_by(7) {
            let all = points[500..].iter().filter(|(id, _)| id % 5 == 1);
            let least = sorted(all.map(|&(_, other)| meters(here, other).to_bits()).collect());
            let gaps = records
                .iter()
                .zip(least)
                .map(|(record, bits)| record.distance_meters().unwrap() - f64::from_bits(bits));
            assert_eq!(gaps.filter(|gap| gap.abs() < TOLERANCE_METERS).count(), 3, "{name} near {here:?}");
            assert_eq!(ids(records), ids(&table.nearest(here, 3).filter("kind = 1").fetch().await.unwrap()));
        }
    }
}

/// They take 20 MiB together, so each part of the keys gets only its own.
#[tokio::test(flavor = "multi_thread")]
async fn many_zones_are_shared_out_and_many_points_come_in_pages() {
    let cluster = Cluster::start(1);
    let table = cluster.table("points").await;
    let (across, count) = (400, 160_000);
    let corner = |id: i64| ((id % across) as f64 / 8.0 - 25.0, (id / across) as f64 / 8.0 - 25.0);
    let zones = (0..count).map(corner).map(|(x, y)| {
        Geometry::new(Polygon::new(
            [(x, y), (x + 0.125, y), (x + 0.125, y + 0.125), (x, y + 0.125)].into_iter().collect(),
            vec![],
        ))
        .unwrap()
    });
    // Each point is the north-east corner of its own zone, which is the first of the four that meet there.
    let inside = (0..count).map(|id| row(id, point(corner(id).0 + 0.125, corner(id).1 + 0.125), 0));
    table.put_many(inside.chain([row(-1, point(100.0, 0.0), 0)])).await.all().unwrap();
    let tagged = table.scan().join(zones).once().with_unmatched().stream();
    let tagged = tagged.map_ok(|(record, zone)| (record.get::<i64>("id").unwrap(), zone)).try_collect().await;
    assert!(sorted(tagged.unwrap()).into_iter().eq((-1..count).map(|id| (id, id.try_into().ok()))));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_object_that_moves_between_zones_and_regions_counts_once() {
    let (cluster, stop) = (Cluster::start(3), Arc::new(AtomicBool::new(false)));
    let table = cluster.table("fleet").await;
    table.put_many((0..2_000).map(|id| row(id, place_of(id), 0))).await.all().unwrap();
    quarter(&table).await;
    let mover = tokio::spawn({
        let (table, stop) = (table.clone(), stop.clone());
        async move {
            for round in (1..).take_while(|_| !stop.load(Ordering::Relaxed)) {
                table
                    .put_many((0..2_000).map(|id| row(id, place_of(id + round * 2_000), 0)))
                    .await
                    .all()
                    .unwrap();
            }
        }
    });
    let halves: [Geometry; 2] =
        ["POLYGON((-180 -90,9 -90,9 90,-180 90,-180 -90))", "POLYGON((9 -90,180 -90,180 90,9 90,9 -90))"]
            .map(|text| text.parse().unwrap());
    let mut answers = std::collections::BTreeSet::new();
    for _ in 0..60 {
        let joined = table.scan().join(halves.clone()).once().aggregate("count(*)").await.unwrap();
        for answer in
            [&joined, &table.scan().aggregate_by(Grid::geohash(1).unwrap(), "count(*)").await.unwrap()]
        {
            assert_eq!(answer.rows().map(|row| i64::try_from(row[1].clone()).unwrap()).sum::<i64>(), 2_000);
        }
        let everyone = table.nearest_each([point(0.0, 0.0)], 5_000).fetch().await.unwrap();
        assert!(sorted(ids(&everyone[0])).into_iter().eq(0..2_000));
        answers.insert(lines(joined.rows()));
    }
    stop.store(true, Ordering::Relaxed);
    mover.await.unwrap();
    assert!(answers.len() > 3, "nothing moved meanwhile");
}

#[tokio::test]
async fn sql_plans_spatial_functions_onto_the_same_scans() {
    let cluster = Cluster::start(1);
    let (client, table) = (cluster.client(), cluster.table("p").await);
    table
        .put_many((0..40_000).map(|id| {
            row(
                id,
                point((id % 200) as f64 - if id % 200 > 180 { 360.0 } else { 0.0 }, (id / 200) as f64 / 4.0),
                id % 2,
            )
        }))
        .await
        .all()
        .unwrap();
    let zones = client
        .create_table("z", Schema::shapes(("id", DataType::Int), [("name", DataType::Text)]).unwrap())
        .await
        .unwrap();
    let zone = |id: i64, name: &str, west: f64, east: f64| {
        Row::with_id(id)
            .set("name", name)
            .set("geom", format!("POLYGON(({west} 0,{east} 0,{east} 1,{west} 1,{west} 0))"))
    };
    let rows = [
        zone(1, "a", 0.0, 2.0),
        zone(2, "a", 2.0, 4.0),
        zone(3, "b", 4.25, 4.5),
        Row::with_id(4).set("name", "c"),
    ];
    zones.put_many(rows).await.all().unwrap();

    // Each query, its rows, and the most rows that it may examine and send.
    for (text, expected, examined, sent) in [
        ("count(*) FROM p WHERE ST_Intersects(geom, ST_MakeEnvelope(0, 0, 2, 1, 4326))", "15", 200, 0),
        ("count(*) FROM p WHERE kind = 1 AND ST_Within(geom, 'POLYGON((0 0,2 0,2 1,0 1,0 0))')", "3", 200, 0),
        ("count(*) FROM p WHERE ST_DWithin(geom::geography, ST_Point(1, 1), 30000)", "3", 200, 0),
        ("count(*) FROM p WHERE ST_DWithin(geom, 'LINESTRING(0 0.1, 2 0.1)', 12000)", "3", 200, 0),
        ("count(*) FROM p WHERE ST_Distance(geom, ST_Point(1, 1)) < 30000", "3", 200, 0),
        (
            "id, round(geom <-> ST_Point(0.5, 0)) FROM p ORDER BY geom <-> ST_Point(0.5, 0) LIMIT 2",
            "0 55598; 1 55598",
            200,
            2,
        ),
        ("id FROM z ORDER BY ST_Distance(geom, 'POINT(9 0.5)') LIMIT 9", "3; 2; 1; 4", 20, 7),
        (
            "ST_GeoHash(geom, 1), count(*) FROM p WHERE lon BETWEEN 0 AND 44 GROUP BY 1 ORDER BY 1",
            "s 8100; u 900",
            10_000,
            2,
        ),
        ("ST_Tile(geom, 0), count(*) FROM p GROUP BY 1", "0/0/0 40000", 0, 1),
        ("name, count(*) FROM p JOIN z ON ST_Intersects(p.geom, z.geom) GROUP BY 1", "a 30", 500, 3),
        (
            "z.id, name, count(p.id) FROM z LEFT JOIN p ON ST_Contains(z.geom, p.geom) GROUP BY z.id ORDER BY 1",
            "1 a 3; 2 a 3; 3 b 0; 4 c 0",
            500,
            3,
        ),
        (
            "z.id, sum(kind) FROM p, z WHERE ST_Covers(z.geom, p.geom) AND z.id > 1 AND lat = 0 GROUP BY 1",
            "2 1",
            500,
            1,
        ),
        (
            "z.id, count(*) FROM p LEFT JOIN z ON ST_CoversFirst(z.geom, p.geom) GROUP BY 1 ORDER BY 1",
            "1 15; 2 10;  39975",
            500,
            9,
        ),
        (
            "p.id, z.id FROM p JOIN z ON ST_Contains(z.geom, p.geom) AND p.id < 300 * z.id - 100 ORDER BY 1",
            "203 2; 403 2",
            500,
            6,
        ),
        (
            "p.id, n.id FROM p CROSS JOIN LATERAL (SELECT id FROM z ORDER BY z.geom <-> p.geom LIMIT 1) n WHERE lat = 0 AND lon IN (3, 9)",
            "3 2; 9 3",
            500,
            4,
        ),
        (
            "a.id, n.id, round(ST_Distance(a.geom, n.geom)) FROM p a, LATERAL (SELECT * FROM p b WHERE b.id <> a.id ORDER BY b.geom <-> a.geom, b.id LIMIT 1) n WHERE a.lat = 0 AND a.lon IN (3, 9)",
            "3 203 27799; 9 209 27799",
            900,
            6,
        ),
        (
            "p.id, n.id FROM p LEFT JOIN LATERAL (SELECT id FROM z ORDER BY z.geom <-> p.geom LIMIT 0) n ON TRUE WHERE lat = 0 AND lon = 3",
            "3 ",
            500,
            4,
        ),
    ] {
        let explain = Explain::default();
        let answer = client.sql(format!("SELECT {text}")).explain(&explain).fetch().await.expect(text);
        assert_eq!(lines(answer.rows()).join("; "), expected, "{text}");
        let work = explain
            .report()
            .visits
            .iter()
            .fold((0, 0), |sum, visit| (sum.0 + visit.examined, sum.1 + visit.sent));
        assert!(work.0 <= examined && work.1 <= sent, "{text}: {work:?}");
    }
    for (text, cause) in [
        ("1 FROM p JOIN z ON p.id = z.id", "needs a condition that pairs shapes with points"),
        ("1 FROM p JOIN p q ON ST_Intersects(p.geom, q.geom)", "a table of points with a table of shapes"),
        ("id FROM p JOIN z ON ST_Intersects(p.geom, z.geom)", "both tables have a column"),
        ("1 FROM p LEFT JOIN z ON ST_Intersects(p.geom, z.geom) AND kind = 1", "move the rest to WHERE"),
        ("1 FROM p, z, z y", "more than two tables"),
        ("1 FROM p, LATERAL (SELECT * FROM z LIMIT 1) n", "must end in ORDER BY"),
        ("1 FROM z WHERE ST_CoversFirst(geom, 'POINT(1 1)')", "only be the condition of a JOIN"),
        ("1 FROM p WHERE ST_Intersects(geom, 'POLYGON((0 0,2 2,2 0,0 2,0 0))')", "two edges cross at (1 1)"),
        ("1 FROM p WHERE ST_DWithin(geom, ST_Point(40, 100), 5)", "swapped"),
        ("ST_SetSRID(geom, 3857) FROM p", "the SRID 4326"),
        ("ST_X(geom) FROM z", "need a point"),
        ("1 FROM z ORDER BY geom", "has no order"),
        ("1 FROM z WHERE geom = geom", "use ST_Intersects"),
    ] {
        refused(&cluster, &format!("sql `SELECT {text}`"), cause);
    }
}
