//! Ninecell with its defaults, run by its own command and reached through the client library.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use async_trait::async_trait;
use futures_util::TryStreamExt;
use ninecell_client::{Area, DataType, Outcome, Record, RegionKind, Row, Schema, Table};

use super::{Loaded, Session, System};
use crate::cluster::Cluster;
use crate::dataset::{Dataset, Id, Object};
use crate::process;
use crate::request::{Answer, Request};

const ROW_REGIONS: usize = 12;
const SPLIT_SAMPLE: usize = 12_000;

pub struct Ninecell {
    cluster: Cluster,
    pids: Vec<u32>,
    table: Table,
}

impl Ninecell {
    pub async fn start(program: &Path, nodes: u32, folder: &Path) -> Result<Self> {
        let cluster = Cluster::start(program, nodes, folder)?;
        let (client, pids) = (cluster.client()?, cluster.pids().await?);
        let schema =
            Schema::points(("id", DataType::Int), [("kind", DataType::Int), ("fare", DataType::Float)])?;
        Ok(Self { cluster, pids, table: client.create_table("points", schema).await? })
    }

    async fn split_evenly(&self, dataset: &Dataset) -> Result<()> {
        let sample = dataset.positions.iter().take(SPLIT_SAMPLE);
        let mut geohashes: Vec<_> = sample.map(|position| position.point().geohash()).collect();
        geohashes.sort_unstable();
        for region in 1..ROW_REGIONS {
            self.table.split_at(geohashes[region * geohashes.len() / ROW_REGIONS]).await?;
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
            "{version}, with its defaults. Nodes: {}; replicas: {}; row regions: {}; id regions: {}; leaders \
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

    /// All clients share one handle and its connections, as the tasks of an application would.
    async fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(self.table.clone()))
    }
}

#[async_trait]
impl Session for Table {
    async fn send(&mut self, request: &Request) -> Result<Answer> {
        match request {
            &Request::Nearest { centre, k, kind: None } => rows(self.nearest(centre, k).fetch().await?),
            &Request::Nearest { centre, k, kind: Some(kind) } => {
                rows(self.nearest(centre, k).filter(format!("kind = {kind}")).fetch().await?)
            }
            &Request::Radius { centre, meters } => {
                rows(self.within(Area::circle(centre, meters)?).fetch().await?)
            }
            Request::Box(rect) => {
                rows(self.within(Area::bbox(rect.west, rect.south, rect.east, rect.north)?).fetch().await?)
            }
            Request::Count(country) => Ok(Answer::Count(self.within(country.area.clone()).count().await?)),
            Request::Fetch(country) => rows(self.within(country.area.clone()).fetch().await?),
            Request::Move(objects) => {
                let outcomes = match objects.as_slice() {
                    [object] => vec![self.put(row(object)).await?],
                    _ => self.put_many(objects.iter().map(row)).await.all()?,
                };
                Ok(Answer::Moved(outcomes.iter().filter(|&&outcome| outcome == Outcome::Replaced).count()))
            }
            &Request::Locate(id) => {
                let position = self.get(id).await?.and_then(|record| record.position());
                position.map(Answer::Position).with_context(|| format!("id {id} is gone"))
            }
        }
    }
}

fn row(object: &Object) -> Row {
    Row::new(object.id, object.point).set("kind", object.kind).set("fare", object.fare)
}

fn rows(records: Vec<Record>) -> Result<Answer> {
    let id = |record: &Record| Ok(Id::try_from(record.get::<i64>("id")?)?);
    records.iter().map(id).collect::<Result<_>>().map(Answer::Rows)
}
