//! Imports of each format, beside ogr2ogr into PostGIS, and exports.
//!
//! GDAL and gzip make every file from one generated CSV, so none is of our own writing. Both sides end with the
//! rows on disk and indexed, and must count the same rows, in all and in a box.

use std::f64::consts::TAU;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use ninecell_client::Area;

use crate::cluster::Cluster;
use crate::dataset::seeded;
use crate::options::Places;
use crate::postgres::Postgres;
use crate::process;
use crate::report::{duration, grouped, hardware, table, times, verdict};

const TARGET: f64 = 2.0;
const CSV_OPTIONS: &str =
    "-oo X_POSSIBLE_NAMES=lon -oo Y_POSSIBLE_NAMES=lat -oo KEEP_GEOM_COLUMNS=NO -oo AUTODETECT_TYPE=YES";
const INTO_POSTGIS: &str =
    "-f PostgreSQL PG:dbname=postgres -nln t -lco GEOMETRY_NAME=geom -gt unlimited --config PG_USE_COPY YES";

/// Each format: its title, its file, how GDAL writes that, what it reads of it, and whether it has polygons too.
const FORMATS: [(&str, &str, &str, &str, bool); 11] = [
    ("CSV", "in.csv", "", CSV_OPTIONS, true),
    ("CSV in gzip", "/vsigzip/in.csv.gz", "", CSV_OPTIONS, false),
    ("GeoJSON", "in.geojson", "", "", true),
    ("GeoJSON lines", "in.geojsonl", "", "", true),
    ("Parquet", "plain.parquet", "", "-oo GEOM_POSSIBLE_NAMES=wkt", false),
    ("GeoParquet", "in.parquet", "", "", true),
    ("FlatGeobuf", "in.fgb", "", "", true),
    ("Shapefile", "in.shp", "", "", true),
    ("Shapefile in zip, projected", "in.shp.zip", "-t_srs EPSG:3857", "-t_srs EPSG:4326", false),
    ("GeoPackage", "in.gpkg", "-lco SPATIAL_INDEX=NO", "", true),
    ("GPX", "in.gpx", "-dsco GPX_USE_EXTENSIONS=YES", "waypoints", false),
];

#[derive(Debug, Args)]
pub struct Options {
    /// How many points the larger files have. Those of polygons have a fifth as many rows, and the smaller a tenth
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1_000..))]
    rows: u32,

    #[command(flatten)]
    pub places: Places,
}

pub async fn run(options: &Options, folder: &Path) -> Result<String> {
    let programs = options.places.peers.canonicalize()?;
    let (cluster, postgres) =
        (Cluster::start(&options.places.ninecell, 3, folder)?, Postgres::start(&programs, folder).await?);
    postgres.admin.batch_execute("CREATE EXTENSION postgis").await?;
    let (client, mut imports, mut exports) = (cluster.client()?, Vec::new(), Vec::new());
    let mut has_tables = false;
    for (are_polygons, rows, rounds) in [
        (false, options.rows / 10, 3),
        (false, options.rows, 1),
        (true, options.rows / 50, 3),
        (true, options.rows / 5, 3),
    ] {
        let files = tempfile::tempdir_in(folder)?;
        let ogr2ogr = |line: String| {
            let mut command = Command::new(programs.join("ogr2ogr"));
            command.args(line.split_whitespace()).current_dir(&files).envs(postgres.environment());
            command.env("PROJ_DATA", programs.join("../share/proj")).env("PROJ_NETWORK", "OFF");
            command
        };
        let what = format!("{} {}", grouped(rows), if are_polygons { "polygons" } else { "points" });
        generate(&files.path().join("in.csv"), rows, are_polygons)?;
        let kind = if are_polygons { "POLYGON" } else { "POINT" };
        let source = format!("source.arrow in.csv {CSV_OPTIONS} -a_srs EPSG:4326 -nlt {kind}");
        process::output_interruptibly(ogr2ogr(source)).await?;
        for (title, file, writing, reading, _) in
            FORMATS.into_iter().filter(|format| format.4 || !are_polygons)
        {
            eprintln!("{title}: {what}");
            match file {
                "in.csv" => {}
                "/vsigzip/in.csv.gz" => {
                    let mut command = Command::new("gzip");
                    command.args(["-1", "--keep", "in.csv"]).current_dir(&files);
                    process::output_interruptibly(command).await?;
                }
                "plain.parquet" => {
                    let mut command = ogr2ogr(format!("{file} source.arrow -nlt NONE -sql"));
                    command.arg("SELECT *, OGR_GEOM_WKT AS wkt FROM source");
                    process::output_interruptibly(command).await?;
                }
                _ => drop(
                    process::output_interruptibly(ogr2ogr(format!("{file} source.arrow {writing}"))).await?,
                ),
            }
            let (mut ours, mut theirs) = (Vec::new(), Vec::new());
            for _ in 0..rounds {
                if std::mem::replace(&mut has_tables, true) {
                    client.drop_table("t").await?;
                    postgres.admin.batch_execute("DROP TABLE t").await?;
                }
                let mut import = cluster.command(&["import", "t"]);
                import.arg(files.path().join(file.trim_start_matches("/vsigzip/")));
                ours.push(measure(import).await?);
                theirs.push(measure(ogr2ogr(format!("{INTO_POSTGIS} {file} {reading}"))).await?);
            }
            let [(ours, peak), (theirs, their_peak)] = [ours, theirs].map(|mut runs| {
                runs.sort_by(|a, b| a.0.total_cmp(&b.0));
                runs[rounds / 2]
            });

            let table = client.table("t").await?;
            let own = (
                table.scan().count().await?,
                table.intersecting(Area::bbox(0.0, 40.0, 9.0, 50.0)?).count().await?,
            );
            let query = "SELECT count(*), count(*) FILTER (WHERE ST_Intersects(ST_SetSRID(geom, 0), ST_MakeEnvelope(0, 40, 9, 50))) FROM t";
            let row = postgres.admin.query_one(query, &[]).await?;
            let other = (row.get::<_, i64>(0) as u64, row.get::<_, i64>(1) as u64);
            ensure!(
                own == other && own.0 == u64::from(rows),
                "{title}: we count {own:?}, and PostGIS {other:?}"
            );
            let (lead, [ours, theirs]) = (theirs / ours, [ours, theirs].map(duration));
            imports.push(format!(
                "{title} | {what} | {ours} | {theirs} | {} | {} | {peak} | {their_peak}",
                times(lead),
                verdict(lead, TARGET)
            ));

            if file == "in.csv" {
                let mut figures = vec![what.clone()];
                for extension in ["csv", "geojson", "geojsonl", "parquet", "fgb"] {
                    let mut export = cluster.command(&["export", "t"]);
                    export.arg(files.path().join("out").with_extension(extension));
                    let (seconds, peak) = measure(export).await?;
                    figures.push(format!("{}, {peak} MiB", duration(seconds)));
                }
                exports.push(figures.join(" | "));
            }
        }
    }
    Ok(format!(
        "{}\n{}\n{}\n",
        table(
            "Format | Rows | Ninecell | ogr2ogr | Lead | At least 2x | Peak MiB | Peak MiB of ogr2ogr",
            &imports
        ),
        table("Export | CSV | GeoJSON | GeoJSON lines | GeoParquet | FlatGeobuf", &exports),
        hardware()?
    ))
}

/// Rows with five attributes, anywhere in Europe. A polygon has 4 to 40 corners.
fn generate(path: &Path, rows: u32, are_polygons: bool) -> Result<()> {
    let (mut out, mut random) = (BufWriter::new(File::create(path)?), seeded("files"));
    writeln!(out, "code,name,class,fare,day,{}", if are_polygons { "WKT" } else { "lon,lat" })?;
    for code in 0..rows {
        let (class, fare, month) = (random.u32(..50), random.f64() * 100.0, random.u32(1..=12));
        write!(out, "{code},Place {},{class},{fare:.2},2026-{month:02}-15,", random.u32(..))?;
        let (lon, lat, corners) =
            (random.f64() * 40.0 - 10.0, random.f64() * 25.0 + 35.0, random.u32(4..=40));
        if are_polygons {
            let corner = |corner: u32| {
                let (angle, radius) =
                    (TAU * f64::from(corner) / f64::from(corners), 0.001 + random.f64() * 0.001);
                format!("{:.7} {:.7}", lon + radius * angle.cos(), lat + radius * angle.sin())
            };
            let ring: Vec<_> = (0..corners).map(corner).collect();
            writeln!(out, "\"POLYGON (({},{}))\"", ring.join(","), ring[0])?;
        } else {
            writeln!(out, "{lon:.6},{lat:.6}")?;
        }
    }
    Ok(out.flush()?)
}

/// The seconds that a command takes, and the most MiB that it is seen to hold.
async fn measure(command: Command) -> Result<(f64, u64)> {
    let (start, mut peak) = (Instant::now(), 0);
    let (pid, finished) = process::spawn(command)?;
    let watching = async {
        loop {
            peak = peak.max(crate::idle::peak_kib(pid).unwrap_or(0));
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::select! {
        printed = finished => printed?,
        () = watching => unreachable!(),
    };
    Ok((start.elapsed().as_secs_f64(), peak / 1024))
}
