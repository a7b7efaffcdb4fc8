//! PostGIS at its best: one copy, in spatial order and in memory, behind prepared statements.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use async_trait::async_trait;
use ninecell_geo::{Point, Rect};
use tokio_postgres::types::ToSql;
use tokio_postgres::{Client, Row, Statement};

use super::{Loaded, Session, System};
use crate::dataset::Dataset;
use crate::postgres::{self, Postgres};
use crate::report::duration;
use crate::request::{Answer, Request};

/// Geometries sort along a Hilbert curve, which puts neighbours on the same page.
const BUILD: &str = "
    CREATE TABLE points AS
        SELECT id, kind, fare, ST_Point(lon, lat, 4326)::geometry(Point, 4326) AS geom FROM lines ORDER BY geom;
    DROP TABLE lines;
    ALTER TABLE points ADD PRIMARY KEY (id);
    CREATE INDEX points_geometry ON points USING gist (geom);";

macro_rules! select_rows {
    ($rest:literal) => {
        concat!("SELECT id, ST_X(geom), ST_Y(geom), kind, fare FROM points ", $rest)
    };
}

const NEAREST: &str = select_rows!("ORDER BY geom::geography <-> ST_Point($1, $2, 4326)::geography");
const NEAREST_OF_KIND: &str =
    select_rows!("WHERE kind = $3 ORDER BY geom::geography <-> ST_Point($1, $2, 4326)::geography");
const RADIUS: &str =
    select_rows!("WHERE ST_DWithin(geom::geography, ST_Point($1, $2, 4326)::geography, $3, false)");
/// The operator alone compares in single precision, and finds too much.
const BOX: &str = select_rows!(
    "WHERE geom && ST_MakeEnvelope($1, $2, $3, $4, 4326)
        AND ST_X(geom) BETWEEN $1 AND $3 AND ST_Y(geom) BETWEEN $2 AND $4"
);
const COUNT: &str =
    "SELECT count(*) FROM points JOIN pieces ON ST_Intersects(piece, geom) WHERE country = $1";
const SUM: &str =
    "SELECT count(*), sum(fare) FROM points JOIN pieces ON ST_Intersects(piece, geom) WHERE country = $1";
const FETCH: &str = select_rows!("JOIN pieces ON ST_Intersects(piece, geom) WHERE country = $1");
const JOIN: &str =
    "SELECT country, count(*) FROM points JOIN pieces ON ST_Intersects(piece, geom) GROUP BY 1";
const HEAT_MAP: &str = "SELECT ST_GeoHash(geom, 4), count(*) FROM points GROUP BY 1";
const COUNTRY: &str =
    "SELECT country, 1::int8 FROM pieces WHERE ST_Intersects(piece, ST_Point($1, $2, 4326))";
/// The squares are found by arithmetic, which spares each point `ST_Transform` and `ST_AsMVTGeom`.
const TILE: &str = "
    SELECT ST_AsMVT(squares, 'points') FROM (
        SELECT ST_MakeEnvelope(64 * x, 64 * y, 64 * x + 64, 64 * y + 64) AS geom, count(*) AS point_count FROM (
            SELECT floor(((ST_X(geom) + 180) / 360 * 2 ^ $1::int - $2::int) * 64) AS x,
                floor(((1 - asinh(tan(radians(ST_Y(geom)))) / pi()) / 2 * 2 ^ $1 - $3::int) * 64) AS y
            FROM points WHERE geom && ST_Transform(ST_TileEnvelope($1, $2, $3), 4326)
        ) places WHERE x BETWEEN 0 AND 63 AND y BETWEEN 0 AND 63 GROUP BY x, y
    ) squares";
const MOVE: &str = "UPDATE points SET geom = ST_Point($2, $3, 4326) WHERE id = $1";
const MOVE_MANY: &str = "
    UPDATE points SET geom = ST_Point(lon, lat, 4326)
    FROM unnest($1::int[], $2::float8[], $3::float8[]) AS moves (id, lon, lat) WHERE points.id = moves.id";
const LOCATE: &str = select_rows!("WHERE id = $1");
/// A generic plan expects a share of the table, so on a large one it may start workers for a dozen rows.
const SERIAL: &str = "SET max_parallel_workers_per_gather = 0";

pub struct Postgis(Postgres);

impl Postgis {
    pub async fn start(programs: &Path, folder: &Path) -> Result<Self> {
        let server = Postgres::start(programs, folder).await?;
        server.admin.batch_execute("CREATE EXTENSION postgis").await?;
        Ok(Self(server))
    }

    /// Small pieces have tight boxes and few edges, which makes a polygon query many times faster.
    async fn subdivide(&self, dataset: &Dataset) -> Result<()> {
        self.0.admin.batch_execute("CREATE TABLE pieces (country text, piece geometry)").await?;
        let insert = "INSERT INTO pieces SELECT $1, ST_Subdivide(ST_GeomFromGeoJSON($2::text), 64)";
        for country in &dataset.countries {
            self.0.admin.execute(insert, &[&country.code, &country.shape.geojson().to_string()]).await?;
        }
        Ok(self
            .0
            .admin
            .batch_execute("CREATE INDEX ON pieces (country); CREATE INDEX ON pieces USING gist (piece)")
            .await?)
    }
}

#[async_trait]
impl System for Postgis {
    fn pids(&self) -> Vec<u32> {
        vec![self.0.pid]
    }

    async fn load(&mut self, dataset: &Dataset, csv: &Path) -> Result<Loaded> {
        let admin = &self.0.admin;
        let csv = postgres::literal(csv)?;
        let start = Instant::now();
        admin
            .batch_execute(&format!(
                "CREATE UNLOGGED TABLE lines (id int, lon float8, lat float8, kind int, fare float8);
                 COPY lines FROM {csv} (FORMAT csv, HEADER); {BUILD}"
            ))
            .await?;
        let import = start.elapsed();
        admin.batch_execute("CREATE INDEX points_geography ON points USING gist ((geom::geography))").await?;
        let with_geography = duration(start.elapsed().as_secs_f64());

        self.subdivide(dataset).await?;
        let prewarm = "SELECT pg_prewarm(oid) FROM pg_class WHERE relname LIKE 'points%'";
        for upkeep in ["VACUUM (FREEZE, ANALYZE) points, pieces", prewarm, "CHECKPOINT"] {
            admin.batch_execute(upkeep).await?;
        }
        let facts = "SELECT count(*), postgis_lib_version(), current_setting('server_version') FROM points";
        let facts = admin.query_one(facts, &[]).await?;
        let (rows, postgis, postgres): (i64, &str, &str) = (facts.get(0), facts.get(1), facts.get(2));
        let description = format!(
            "PostGIS {postgis} on PostgreSQL {postgres}, one copy. Its import is timed without the geography \
             index that nearest and radius need, and takes {with_geography} with it. Its disk space is the \
             table and its three indexes, without the log."
        );
        Ok(Loaded { import, rows: rows.try_into()?, description })
    }

    async fn bytes_per_replica(&self) -> Result<u64> {
        let size = self.0.admin.query_one("SELECT pg_total_relation_size('points')", &[]).await?;
        Ok(size.get::<_, i64>(0).try_into()?)
    }

    async fn connect(&self) -> Result<Box<dyn Session>> {
        let client = self.0.connect().await?;
        client.batch_execute(SERIAL).await?;
        Ok(Box::new(Connection { client, prepared: HashMap::new() }))
    }
}

type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

struct Connection {
    client: Client,
    prepared: HashMap<String, Statement>,
}

impl Connection {
    async fn prepare(&mut self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.prepared.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        self.prepared.insert(sql.into(), statement.clone());
        Ok(statement)
    }

    async fn rows(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Answer> {
        let statement = self.prepare(sql).await?;
        let rows = self.client.query(&statement, parameters).await?;
        Ok(Answer::Rows(rows.iter().map(|row| row.get(0)).collect()))
    }

    async fn groups(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Answer> {
        let statement = self.prepare(sql).await?;
        let rows = self.client.query(&statement, parameters).await?;
        Ok(Answer::Groups(rows.iter().map(|row| (row.get(0), row.get::<_, i64>(1) as u64)).collect()))
    }

    /// A query of the whole table gains by a worker on each core.
    async fn groups_in_parallel(&mut self, sql: &str) -> Result<Answer> {
        let cores = std::thread::available_parallelism()?;
        self.client
            .batch_execute(&format!(
                "SET max_parallel_workers_per_gather = {cores}; SET min_parallel_table_scan_size = 0"
            ))
            .await?;
        let answer = self.groups(sql, &[]).await;
        self.client.batch_execute(SERIAL).await?;
        answer
    }

    async fn one(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Row> {
        let statement = self.prepare(sql).await?;
        Ok(self.client.query_one(&statement, parameters).await?)
    }

    async fn update(&mut self, sql: &str, parameters: Parameters<'_>) -> Result<Answer> {
        let statement = self.prepare(sql).await?;
        Ok(Answer::Moved(self.client.execute(&statement, parameters).await? as usize))
    }
}

#[async_trait]
impl Session for Connection {
    async fn send(&mut self, request: &Request) -> Result<Answer> {
        match request {
            Request::Nearest { centre, k, kind } => {
                // As a parameter, the limit would be planned for as a tenth of the table.
                let limited = |sql| format!("{sql} LIMIT {k}");
                let (lon, lat) = (centre.lon(), centre.lat());
                match kind {
                    None => self.rows(&limited(NEAREST), &[&lon, &lat]).await,
                    Some(kind) => self.rows(&limited(NEAREST_OF_KIND), &[&lon, &lat, kind]).await,
                }
            }
            Request::Radius { centre, meters } => {
                self.rows(RADIUS, &[&centre.lon(), &centre.lat(), meters]).await
            }
            Request::Box(Rect { west, south, east, north }) => {
                self.rows(BOX, &[west, south, east, north]).await
            }
            Request::Count(country) => {
                Ok(Answer::Count(self.one(COUNT, &[&country.code]).await?.get::<_, i64>(0).try_into()?))
            }
            Request::Sum(country) => {
                self.one(SUM, &[&country.code]).await.map(|row| Answer::sum(row.get(0), row.get(1)))
            }
            Request::Http(inner) => self.send(inner).await,
            Request::Tile(tile) => {
                let [zoom, x, y] = tile.map(|number| number as i32);
                super::tile::squares(self.one(TILE, &[&zoom, &x, &y]).await?.get(0))
            }
            Request::Join => self.groups_in_parallel(JOIN).await,
            Request::HeatMap => self.groups_in_parallel(HEAT_MAP).await,
            Request::Country(point) => self.groups(COUNTRY, &[&point.lon(), &point.lat()]).await,
            Request::Echo => self.one("SELECT 1", &[]).await.map(|_| Answer::Echo),
            Request::Fetch(country) => self.rows(FETCH, &[&country.code]).await,
            Request::Move(objects) => match objects.as_slice() {
                [object] => self.update(MOVE, &[&object.id, &object.point.lon(), &object.point.lat()]).await,
                _ => {
                    let (ids, lons, lats): (Vec<_>, Vec<_>, Vec<_>) = objects
                        .iter()
                        .map(|object| (object.id, object.point.lon(), object.point.lat()))
                        .collect();
                    self.update(MOVE_MANY, &[&ids, &lons, &lats]).await
                }
            },
            Request::Locate(id) => {
                let row = self.one(LOCATE, &[id]).await?;
                Ok(Answer::Position(Point::new(row.get(1), row.get(2))?))
            }
        }
    }
}
