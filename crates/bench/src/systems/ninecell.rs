//! Ninecell, run by its own command and reached through the client library.

use std::collections::BTreeMap;
use std::iter::Cycle;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;
use std::vec::IntoIter;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use ninecell_client::DataType::{Float, Int, Text};
use ninecell_client::routing::Router;
use ninecell_client::{
    Area, Client, Connection, NodeId, Outcome, Record, RegionKind, Role, Row, Schema, Table, Value,
};
use ninecell_model::admin::ListNodes;

use super::http::Http;
use super::{Loaded, Session, System, tile};
use crate::cluster::Cluster;
use crate::dataset::{Dataset, Id, Object};
use crate::process;
use crate::request::{Answer, Request};

const ROW_REGIONS_MIN: usize = 12;
const ROW_REGIONS_PER_NODE: usize = 4;
const SPLIT_SAMPLE: usize = 12_000;

const JOIN: &str = "SELECT code, count(*) FROM points JOIN countries ON ST_Intersects(countries.geom, points.geom) GROUP BY 1";
const HEAT_MAP: &str = "SELECT ST_GeoHash(geom, 4), count(*) FROM points GROUP BY 1";

pub struct Ninecell {
    pub cluster: Cluster,
    pids: Vec<u32>,
    client: Client,
    pub table: Table,
    countries: Table,
    router: Arc<Router>,
    /// Each client has a connection to the next of these gateways.
    urls: Vec<String>,
    clients: AtomicUsize,
    token: String,
}

/// One client. All share one handle and its connections, as the tasks of an application would.
struct Handle {
    client: Client,
    table: Table,
    countries: Table,
    router: Arc<Router>,
    /// Empty requests go to each node in turn.
    nodes: Cycle<IntoIter<NodeId>>,
    url: String,
    token: String,
    http: Option<Http>,
}

impl Handle {
    async fn get(&mut self, path: &str) -> Result<Vec<u8>> {
        match &mut self.http {
            Some(http) => http,
            none => none.insert(Http::connect(&self.url, &self.token).await?),
        }
        .get(path)
        .await
    }
}

/// A row in JSON, every value of which is read.
#[derive(serde::Deserialize)]
struct Found {
    id: Id,
    #[serde(rename = "lon")]
    _lon: f64,
    #[serde(rename = "lat")]
    _lat: f64,
    #[serde(rename = "kind")]
    _kind: i32,
    #[serde(rename = "fare")]
    _fare: f64,
}

impl Ninecell {
    /// Creates an empty table, whose rows may have a `lifetime`.
    pub async fn new(cluster: Cluster, lifetime: Option<Duration>) -> Result<Self> {
        let (client, pids) = (cluster.client()?, cluster.pids().await?);
        let columns = [("id", Int), ("lon", Float), ("lat", Float), ("kind", Int), ("fare", Float)];
        let declared = Schema::declare(columns).id(["id"]).position();
        let schema = if lifetime.is_some() { declared.expiry(lifetime) } else { declared }.build()?;
        let router = Arc::new(Router::new(&Connection::load(&cluster.folder)?)?);
        let countries = client.create_table("countries", Schema::shapes(("code", Text), [])?).await?;
        Ok(Self {
            urls: client.status().await.into_iter().filter_map(|(_, status)| status.ok()?.http).collect(),
            clients: AtomicUsize::new(0),
            token: client.create_token("bench", Role::Reader, Duration::from_secs(86_400)).await?,
            cluster,
            pids,
            router,
            countries,
            client: client.clone(),
            table: client.create_table("points", schema).await?,
        })
    }

    async fn split_evenly(&self, dataset: &Dataset) -> Result<()> {
        let sample = dataset.positions.iter().take(SPLIT_SAMPLE);
        let mut geohashes: Vec<_> = sample.map(|position| position.point().geohash()).collect();
        geohashes.sort_unstable();
        let regions = ROW_REGIONS_MIN.max(ROW_REGIONS_PER_NODE * self.pids.len());
        for region in 1..regions {
            self.table.split_at(geohashes[region * geohashes.len() / regions]).await?;
        }
        Ok(())
    }

    async fn describe(&self) -> Result<String> {
        let version = self.cluster.run(&["--version"])?;
        let regions = self.table.regions().await?;
        let count = |kind| regions.iter().filter(|info| info.region.kind == kind).count();
        let mut led = BTreeMap::<_, usize>::new();
        for info in &regions {
            *led.entry(info.status.as_ref().context("a region has no leader")?.leader).or_default() += 1;
        }
        Ok(format!(
            "{version}. Nodes: {}; replicas: {}; row regions: {}; id regions: {}; leaders \
             by node: {:?}. Its disk space is the cluster's whole folder, with the logs and without the reserves.",
            self.pids.len(),
            self.replicas().await?,
            count(RegionKind::Rows),
            count(RegionKind::Ids),
            Vec::from_iter(led.into_values()),
        ))
    }

    async fn replicas(&self) -> Result<u64> {
        let regions = self.table.regions().await?;
        Ok(regions.first().context("the table has no region")?.region.replicas.len() as u64)
    }
}

#[async_trait]
impl System for Ninecell {
    fn pids(&self) -> Vec<u32> {
        self.pids.clone()
    }

    async fn load(&mut self, dataset: &Dataset, csv: &Path) -> Result<Loaded> {
        self.split_evenly(dataset).await?;
        let countries = dataset
            .countries
            .iter()
            .map(|own| Row::with_id(own.code.as_str()).set("geom", own.shape.clone()));
        self.countries.put_many(countries).await.all()?;
        let import = self.cluster.import(self.table.name(), csv).await?;

        // Reading every row counts them, and fills the caches as PostGIS's are filled.
        let world = self.table.within(Area::bbox(-180.0, -90.0, 180.0, 90.0)?).stream();
        let rows = world.try_fold(0, |rows, _| async move { Ok(rows + 1) }).await?;
        Ok(Loaded { import, rows, description: self.describe().await? })
    }

    async fn bytes_per_replica(&self) -> Result<u64> {
        let usage =
            process::output(Command::new("du").args(["-sk", "--exclude=reserve"]).arg(&self.cluster.folder))?;
        let kibibytes: u64 = usage.split_whitespace().next().unwrap_or_default().parse()?;
        Ok(kibibytes * 1024 / self.replicas().await?)
    }

    async fn connect(&self) -> Result<Box<dyn Session>> {
        let nodes = Vec::from_iter(self.router.nodes()).into_iter().cycle();
        Ok(Box::new(Handle {
            client: self.client.clone(),
            table: self.table.clone(),
            countries: self.countries.clone(),
            router: self.router.clone(),
            nodes,
            url: self.urls[self.clients.fetch_add(1, Ordering::Relaxed) % self.urls.len()].clone(),
            token: self.token.clone(),
            http: None,
        }))
    }
}

#[async_trait]
impl Session for Handle {
    async fn send(&mut self, request: &Request) -> Result<Answer> {
        let table = &self.table;
        match request {
            Request::Echo => {
                self.router.ask(self.nodes.next().context("there is no node")?, &ListNodes).await?;
                Ok(Answer::Echo)
            }
            Request::Http(inner) => {
                let Request::Nearest { centre, k, kind: None } = **inner else {
                    bail!("{inner:?} is not sent over HTTP")
                };
                let json = self
                    .get(&format!("/tables/points/nearest?lon={}&lat={}&k={k}", centre.lon(), centre.lat()))
                    .await?;
                Ok(Answer::Rows(
                    serde_json::from_slice::<Vec<Found>>(&json)?.into_iter().map(|row| row.id).collect(),
                ))
            }
            Request::Tile([zoom, x, y]) => {
                tile::squares(&self.get(&format!("/tables/points/tiles/{zoom}/{x}/{y}")).await?)
            }
            Request::Sum(country) => {
                let answer = table.within(country.area.clone()).aggregate("count(*), sum(fare)").await?;
                match answer.rows().next().as_deref() {
                    Some(&[Value::Int(count), Value::Float(fares)]) => Ok(Answer::sum(count, fares)),
                    other => bail!("the sum is {other:?}"),
                }
            }
            &Request::Nearest { centre, k, kind: None } => rows(table.nearest(centre, k).fetch().await?),
            &Request::Nearest { centre, k, kind: Some(kind) } => {
                rows(table.nearest(centre, k).filter(format!("kind = {kind}")).fetch().await?)
            }
            &Request::Radius { centre, meters } => {
                rows(table.within(Area::circle(centre, meters)?).fetch().await?)
            }
            Request::Box(rect) => {
                rows(table.within(Area::bbox(rect.west, rect.south, rect.east, rect.north)?).fetch().await?)
            }
            Request::Count(country) => Ok(Answer::Count(table.within(country.area.clone()).count().await?)),
            Request::Fetch(country) => rows(table.within(country.area.clone()).fetch().await?),
            Request::Join => groups(self.client.sql(JOIN).fetch().await?),
            Request::HeatMap => groups(self.client.sql(HEAT_MAP).fetch().await?),
            &Request::Country(point) => {
                let found = self.countries.containing(point).columns(["code"]).fetch().await?;
                found
                    .iter()
                    .map(|country| Ok((country.get("code")?, 1)))
                    .collect::<Result<_>>()
                    .map(Answer::Groups)
            }
            Request::Move(objects) => {
                let outcomes = match objects.as_slice() {
                    [object] => vec![table.put(row(object)).await?],
                    _ => table.put_many(objects.iter().map(row)).await.all()?,
                };
                Ok(Answer::Moved(outcomes.iter().filter(|&&outcome| outcome == Outcome::Replaced).count()))
            }
            &Request::Locate(id) => {
                let position = table.get(id).await?.and_then(|record| record.position());
                position.map(Answer::Position).with_context(|| format!("id {id} is gone"))
            }
        }
    }
}

fn row(object: &Object) -> Row {
    Row::new(object.id, object.point).set("kind", object.kind).set("fare", object.fare)
}

fn groups(answer: ninecell_client::Answer) -> Result<Answer> {
    let group = |row: Vec<Value>| match <[Value; 2]>::try_from(row) {
        Ok([Value::Text(name), Value::Int(count)]) => Ok((name, count as u64)),
        other => bail!("a group is {other:?}"),
    };
    answer.rows().map(group).collect::<Result<_>>().map(Answer::Groups)
}

fn rows(records: Vec<Record>) -> Result<Answer> {
    let id = |record: &Record| Ok(Id::try_from(record.get::<i64>("id")?)?);
    records.iter().map(id).collect::<Result<_>>().map(Answer::Rows)
}
