//! The cluster with the table in it, and the state of its caches.

use std::fs::{self, File};
use std::io::{self, BufReader};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ninecell_client::{Client, Table};
use rustix::fs::{Advice, fadvise};

use super::lineitem;
use crate::cluster::Cluster;
use crate::idle;
use crate::idle::proc_field;

const NODES: u32 = 3;
/// A cache within this budget holds a small part of any whole scan. Restarting before each would take minutes.
const COLD_MEMORY: &str = "32MiB";
const TIMEOUT: Duration = Duration::from_secs(120);

pub struct Nodes {
    pub cluster: Cluster,
    /// Each node's configuration file, with the defaults that it first had.
    configs: Vec<(PathBuf, Vec<u8>)>,
}

impl Nodes {
    pub fn start(program: &Path, folder: &Path) -> Result<Self> {
        let cluster = Cluster::start(program, NODES, folder)?;
        let paths = folders(&cluster).map(|folder| folder.join("node.toml"));
        let configs = paths.map(|path| Ok((path.clone(), fs::read(path)?))).collect::<Result<_>>()?;
        Ok(Self { cluster, configs })
    }

    /// A new client, as a restart ends the connections of the last.
    pub fn client(&self) -> Result<Client> {
        Ok(self.cluster.client()?.with_timeout(TIMEOUT))
    }

    pub async fn table(&self) -> Result<Table> {
        Ok(self.client()?.table(lineitem::NAME).await?)
    }

    /// Waits until the nodes have finished what they do in the background.
    pub async fn settle(&self) -> Result<()> {
        idle::settle(&self.cluster.pids().await?).await
    }

    /// Restarts the nodes with next to no cache.
    pub async fn restart_cold(&self) -> Result<()> {
        self.cluster.run(&["cluster", "stop"])?;
        self.cluster.run(&["cluster", "start", "--memory", COLD_MEMORY])?;
        self.settle().await
    }

    pub async fn restart_with_defaults(&self) -> Result<()> {
        self.cluster.run(&["cluster", "stop"])?;
        self.configs.iter().try_for_each(|(path, defaults)| fs::write(path, defaults))?;
        self.cluster.run(&["cluster", "start"])?;
        self.settle().await
    }

    /// Drops the nodes' segments from the system's page cache. They were synced when they were written.
    pub fn evict(&self) -> Result<()> {
        Ok(self.segments()?.iter().try_for_each(|file| fadvise(file, 0, None, Advice::DontNeed))?)
    }

    /// The speed at which the disk gives up whole segments, in bytes a second.
    pub fn read_speed(&self) -> Result<f64> {
        self.evict()?;
        let (start, mut bytes) = (Instant::now(), 0);
        for file in self.segments()? {
            bytes += io::copy(&mut BufReader::with_capacity(1 << 20, file), &mut io::sink())?;
        }
        Ok(bytes as f64 / start.elapsed().as_secs_f64())
    }

    /// How much the disk has given the nodes since they started, with what the system read ahead.
    pub async fn disk_bytes(&self) -> Result<f64> {
        let own = |pid| {
            let bytes = proc_field(format!("/proc/{pid}/io"), "read_bytes");
            Ok(bytes.context("the system does not count reads")?.parse::<f64>()?)
        };
        self.cluster.pids().await?.into_iter().map(own).sum()
    }

    fn segments(&self) -> Result<Vec<File>> {
        let mut files = Vec::new();
        for folder in folders(&self.cluster) {
            let paths = fs::read_dir(folder.join("data"))?.flatten().map(|entry| entry.path());
            let segments =
                paths.filter(|path| path.extension().is_some_and(|extension| extension == "segment"));
            // A compaction may have removed a file since it was listed.
            files.extend(segments.flat_map(File::open));
        }
        Ok(files)
    }
}

fn folders(cluster: &Cluster) -> impl Iterator<Item = PathBuf> {
    (1..=NODES).map(|node| cluster.folder.join(format!("node-{node}")))
}
