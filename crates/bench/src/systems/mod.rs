//! The systems under test, behind one interface.

mod http;
mod ninecell;
mod postgis;
mod redis;
mod resp;
mod tile;

use std::fmt;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;

pub use self::ninecell::Ninecell;
use crate::cluster::Cluster;
use crate::dataset::Dataset;
use crate::options::Options;
use crate::request::{Answer, Request};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Name {
    Ninecell,
    Postgis,
    Redis,
}

impl Name {
    pub const ALL: [Self; 3] = [Self::Ninecell, Self::Postgis, Self::Redis];
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Ninecell => "Ninecell",
            Self::Postgis => "PostGIS",
            Self::Redis => "Redis",
        })
    }
}

/// Starts a system with its files under `folder`. It runs until the [`cleanup`](crate::cleanup).
pub async fn start(name: Name, options: &Options, folder: &Path) -> Result<Box<dyn System>> {
    Ok(match name {
        Name::Ninecell => Box::new(
            Ninecell::new(Cluster::start(&options.places.ninecell, options.nodes, folder)?, None).await?,
        ),
        Name::Postgis => Box::new(postgis::Postgis::start(&options.places.peers, folder).await?),
        Name::Redis => Box::new(redis::Redis::start(&options.places.peers, folder).await?),
    })
}

#[async_trait]
pub trait System: Send + Sync {
    /// The servers. Their children are found from them.
    fn pids(&self) -> Vec<u32>;

    fn precision(&self) -> Precision {
        Precision::EXACT
    }

    /// Stores the objects, and does whatever else brings the system to its best.
    async fn load(&mut self, dataset: &Dataset, csv: &Path) -> Result<Loaded>;

    /// The disk space of one copy of the objects.
    async fn bytes_per_replica(&self) -> Result<u64>;

    async fn connect(&self) -> Result<Box<dyn Session>>;
}

/// One client.
#[async_trait]
pub trait Session: Send {
    async fn send(&mut self, request: &Request) -> Result<Answer>;
}

pub struct Loaded {
    /// The part of the load that counts as the import.
    pub import: Duration,
    /// How many rows the system says that it has.
    pub rows: usize,
    /// The version and the set-up, for the report.
    pub description: String,
}

/// How far a system's geometry may be from the reference's.
#[derive(Debug, Clone, Copy)]
pub struct Precision {
    /// How far a stored position may be from the one that was given.
    pub position_meters: f64,
    /// By what share of itself a distance may be off, because the sphere is another.
    pub distance_share: f64,
}

impl Precision {
    /// PostGIS's sphere has a radius of 6,371,008.771 m, and Ninecell's one of 6,371,008.8 m.
    pub const EXACT: Self = Self { position_meters: 0.0, distance_share: 5e-9 };
}
