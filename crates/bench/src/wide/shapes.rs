//! Tables of shapes, each beside an even table of points.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::Result;
use futures_util::TryStreamExt;
use ninecell_client::{Area, Client, Geometry, Point, Row, Table};

use super::points::{Layout, write_csv};
use super::{Options, Suite, star};
use crate::cluster::Cluster;
use crate::dataset::seeded;
use crate::idle;

/// So many shapes of so many vertices, with a radius in degrees. One of two vertices is a line.
#[derive(Clone, Copy)]
struct Scatter(u32, u32, f64);

const SCATTERS: [(Scatter, &str); 4] = [
    (Scatter(100, 6, 1.0), "100 hexagons"),
    (Scatter(500_000, 6, 0.005), "500,000 small ones"),
    (Scatter(40, 50_000, 1.5), "40 of 50,000 vertices"),
    (Scatter(10_000, 2, 1.0), "10,000 long lines"),
];

struct Subject {
    scatter: Scatter,
    client: Client,
    zones: Table,
}

const SUITE: Suite<Subject> = Suite {
    calls: calls! { own;
        "`containing`": own.zones.containing(somewhere()).columns(["id"]).fetch().await?,
        "`containing_each` of 1,000": own.zones.containing_each(many()).columns(["id"]).fetch().await?,
        "`nearest`, k = 10": own.zones.nearest(somewhere(), 10).columns(["id"]).fetch().await?,
        "`nearest_each` of 1,000, k = 1": own.zones.nearest_each(many(), 1).columns(["id"]).fetch().await?,
        "Count within 10 km": own.zones.within(Area::circle(somewhere(), 10_000.0)?).count().await?,
        "Count of those in a polygon of 10,000 vertices": own.zones.within(large()?).count().await?,
        "Count of those that touch it": own.zones.intersecting(large()?).count().await?,
        "`stream` of all": own.zones.scan().stream().try_for_each(async |_| Ok(())).await?,
        "Join in SQL, with a count for each": own.join("z.id, count(*)", "GROUP BY 1").await?,
        "The same with a sum": own.join("z.id, sum(fare)", "GROUP BY 1").await?,
        "Join in SQL, with each point tagged": own.join("p.id, z.id", "").await?,
        "`put`": own.zones.put(Row::with_id(0).set("geom", own.scatter.shape(somewhere())?)).await?,
    },
    commands: &[
        "contains zones --lon 10 --lat 50 --columns id",
        "intersects zones --bbox 5,45,15,55 --count",
        "join points zones --format csv",
    ],
};

pub(super) async fn run(options: &Options, folder: &Path) -> Result<String> {
    let (csv, geojson, mut columns) = (folder.join("points.csv"), folder.join("zones.geojson"), Vec::new());
    write_csv(&csv, Layout::Uniform, options.rows)?;
    for (scatter, title) in SCATTERS {
        eprintln!("{title}");
        scatter.write(&geojson)?;
        let cluster = Cluster::start(&options.places.ninecell, 3, folder)?;
        let mut figures = vec![cluster.import("zones", &geojson).await?.as_secs_f64()];
        cluster.import("points", &csv).await?;
        idle::rest(&cluster.pids().await?).await?;
        let client = cluster.client()?;
        let subject = Subject { scatter, zones: client.table("zones").await?, client };
        figures.extend(SUITE.time(&cluster, &subject, String::new).await?);
        cluster.remove()?;
        columns.push((title, figures));
    }
    Ok(SUITE.table(&columns))
}

impl Scatter {
    fn shape(self, centre: Point) -> Result<Geometry> {
        let (Self(_, vertices, degrees), (lon, lat)) = (self, (centre.lon(), centre.lat()));
        Ok(match vertices {
            2 => {
                Geometry::new(geo::Line::new((lon - degrees, lat - degrees), (lon + degrees, lat + degrees)))?
            }
            _ => Geometry::new(star((lon, lat), degrees, vertices))?,
        })
    }

    fn write(self, path: &Path) -> Result<()> {
        let (mut file, mut rng) = (BufWriter::new(File::create(path)?), seeded("zones"));
        write!(file, r#"{{"type":"FeatureCollection","features":["#)?;
        // Ids that count from 0 would be taken for the numbers of rows.
        for id in 1..=self.0 {
            let (comma, shape) = (if id > 1 { "," } else { "" }, self.shape(super::somewhere(&mut rng))?);
            writeln!(file, r#"{comma}{{"type":"Feature","id":{id},"geometry":{}}}"#, shape.geojson())?;
        }
        writeln!(file, "]}}")?;
        Ok(file.flush()?)
    }
}

impl Subject {
    async fn join(&self, items: &str, rest: &str) -> Result<usize> {
        let text =
            format!("SELECT {items} FROM points p JOIN zones z ON ST_Intersects(z.geom, p.geom) {rest}");
        Ok(self.client.sql(text).fetch().await?.len())
    }
}

fn somewhere() -> Point {
    super::somewhere(&mut fastrand::Rng::new())
}

fn many() -> Vec<Point> {
    (0..1_000).map(|_| somewhere()).collect()
}

fn large() -> Result<Area> {
    Ok(Area::polygon(star((10.0, 50.0), 7.0, 10_000))?)
}
