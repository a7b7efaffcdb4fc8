//! GDAL decodes the tiles.

use ninecell_client::{Geometry, Grid, Point};
use serde_json::Value as Json;

use super::caller::Caller;
use super::scattered;
use crate::gdal::gdal;
use crate::harness::{Cluster, place_of, point, shared, sorted, words};

fn decoded(cluster: &Cluster, caller: &Caller, table: &str, tile: &str) -> Vec<Json> {
    let (reply, file) = (
        caller.with(&format!("GET /tables/{table}/tiles/{tile}.mvt"), &[], ""),
        format!("{}.pbf", tile.replace('/', "-")),
    );
    assert!(reply.status == 200 && reply.body.len() < 500_000, "{}", reply.head);
    std::fs::write(cluster.path(&file), reply.body).unwrap();
    let json = gdal(
        cluster,
        "ogr2ogr",
        &words(&format!("-f GeoJSON /vsistdout/ {file} -oo CLIP=NO -t_srs EPSG:4326")),
    )
    .unwrap();
    serde_json::from_value(serde_json::from_str::<Json>(&json).unwrap()["features"].take()).unwrap()
}

fn shape(feature: &Json) -> Geometry {
    feature["geometry"].to_string().parse::<ninecell_client::Sketch>().unwrap().repaired().unwrap()
}

#[tokio::test]
#[ignore = "needs GDAL, and the sample data that lies beside the checkout"]
async fn a_tile_has_its_rows_or_their_counts() {
    let cluster = Cluster::start(1);
    scattered(&cluster, 40_000).await;
    let caller = Caller::new(&cluster, "--role reader");
    let tile_of = |zoom, point: Point| Grid::tiles(zoom).map(|grid| grid.name(grid.label(point))).unwrap();
    let ids_in =
        |zoom, tile: &str| Vec::from_iter((0..40_000).filter(|&id| tile_of(zoom, place_of(id)) == tile));

    let rows = decoded(&cluster, &caller, "t", "3/2/3");
    assert_eq!(
        sorted(Vec::from_iter(rows.iter().map(|row| row["properties"]["id"].as_i64().unwrap()))),
        ids_in(3, "3/2/3")
    );
    for row in &rows {
        let id = row["properties"]["id"].as_i64().unwrap();
        assert!(
            row["properties"]["kind"] == id % 7
                && shape(row).figure().bounds().unwrap().middle().distance_meters(place_of(id)) < 1_000.0
        );
    }
    let squares = decoded(&cluster, &caller, "t", "2/1/1");
    let counted = squares.iter().flat_map(|square| {
        let name = tile_of(8, shape(square).figure().bounds().unwrap().middle());
        std::iter::repeat_n(name, square["properties"]["point_count"].as_u64().unwrap() as usize)
    });
    assert!(
        sorted(counted.collect())
            == sorted(ids_in(2, "2/1/1").into_iter().map(|id| tile_of(8, place_of(id))).collect())
    );

    cluster.run(&[
        "import",
        "countries",
        shared("data/countries.geojson").to_str().unwrap(),
        "--id",
        "ADM0_A3",
    ]);
    assert_eq!(decoded(&cluster, &caller, "countries", "0/0/0").len(), 241);
    for (zoom, lon, lat, code) in
        [(0, 28.2, -29.5, "LSO"), (4, 28.2, -29.5, "LSO"), (12, 24.0, -30.0, "ZAF"), (5, 178.0, -17.8, "FJI")]
    {
        let (here, drawn) =
            (point(lon, lat), decoded(&cluster, &caller, "countries", &tile_of(zoom, point(lon, lat))));
        let holding = drawn
            .iter()
            .filter(|own| ninecell_client::Area::of(shape(own)).unwrap().prepare().contains(here));
        assert_eq!(Vec::from_iter(holding.map(|own| &own["properties"]["ADM0_A3"])), [code], "{zoom}");
    }
}

#[tokio::test]
async fn no_shape_is_too_tangled_for_a_tile_or_missing_from_one() {
    let cluster = Cluster::start(1);
    cluster.run(&words("table create t --shapes --id id:int"));
    let (caller, table) =
        (Caller::new(&cluster, "--role reader"), cluster.client().table("t").await.unwrap());
    let put = async |ids: std::ops::Range<i64>, wkt: String| {
        let shape: Geometry = wkt.parse().unwrap();
        table
            .put_many(ids.map(|id| ninecell_client::Row::with_id(id).set("geom", shape.clone())))
            .await
            .all()
            .unwrap();
    };
    let line = |vertex: &dyn Fn(i64) -> (f64, f64)| {
        format!(
            "LINESTRING({})",
            Vec::from_iter((0..50_000).map(vertex).map(|(lon, lat)| format!("{lon} {lat}"))).join(",")
        )
    };
    put(0..1, line(&|step| (-170.0 + step as f64 / 150.0, (step % 2 * 2) as f64))).await;
    put(1..2, line(&|step| (place_of(step).lon() / 90.0 - 50.0, place_of(step).lat() / 90.0))).await;
    put(2..2_003, "POLYGON((0 40,10 40,10 50,0 50,0 40))".into()).await;
    for tile in ["1/0/0", "6/23/31", "10/513/380"] {
        let reply = caller.with(&format!("GET /tables/t/tiles/{tile}"), &[], "");
        assert!(reply.status == 200 && (20..500_000).contains(&reply.body.len()), "{tile}: {}", reply.head);
    }
}
