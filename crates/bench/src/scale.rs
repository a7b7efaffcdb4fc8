//! How costs grow with the number of points, of regions and of nodes.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::{Args, ValueEnum, value_parser};
use rustix::process::{Pid, Signal, kill_process};
use tokio::time::sleep;

use crate::cluster::Cluster;
use crate::dataset::{Dataset, Id};
use crate::driver::{Clients, Timing};
use crate::fleet::Fleet;
use crate::idle::{self, Meter};
use crate::options::Places;
use crate::report::{Figure, duration, grouped, hardware, rounded, table};
use crate::request::Request;
use crate::systems::{Ninecell, System};
use crate::workloads::{Load, NEAREST, Requests};

/// About what a row takes on a node's disk.
const ROW_BYTES: u64 = 54;
const ROUND: Duration = Duration::from_secs(3);
/// So few queries fit in the cache of the smaller table too, so they are cached when they are repeated.
const CACHED_QUERIES: u64 = 400;
const IDLE_TIME: Duration = Duration::from_secs(10);
const NODES_POINTS: Id = 2_000_000;

#[derive(Debug, Args)]
pub struct Options {
    /// As for the benchmark of points
    #[arg(long, value_name = "FOLDER")]
    data: PathBuf,

    /// The size of the larger table. The smaller has a tenth of it
    #[arg(long, value_name = "N", default_value_t = 100_000_000, value_parser = value_parser!(i32).range(200_000..))]
    points: Id,

    /// Runs only these parts, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "points,regions,nodes")]
    only: Vec<Part>,

    #[command(flatten)]
    pub places: Places,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Part {
    Points,
    Regions,
    Nodes,
}

pub async fn run(options: &Options, folder: &Path) -> Result<String> {
    let mut tables = Vec::new();
    for part in &options.only {
        let lines = match part {
            Part::Points => many_points(options, folder).await?,
            Part::Regions => many_regions(options, folder).await?,
            Part::Nodes => many_nodes(options, folder).await?,
        };
        tables.push(table(&lines[0], &lines[1..]));
        eprint!("{}", tables[tables.len() - 1]);
    }
    Ok(format!("{}\n{}\n", tables.join("\n"), hardware()?))
}

/// A cluster with these options and so many points, and the seconds that their import took.
async fn loaded(
    options: &Options,
    start: &[&str],
    points: Id,
    folder: &Path,
) -> Result<(Ninecell, Arc<Fleet>, f64)> {
    eprintln!("Loading {} points, with {}", grouped(points), start.join(" "));
    let dataset = Arc::new(Dataset::generate(&options.data, points)?);
    let csv = dataset.csv(&options.places.scratch)?;
    let mut system =
        Ninecell::new(Cluster::start_with(&options.places.ninecell, start, folder)?, None).await?;
    let import = system.load(&dataset, &csv).await?.import;
    idle::rest(&system.pids()).await?;
    Ok((system, Arc::new(Fleet::new(dataset)), import.as_secs_f64()))
}

async fn many_points(options: &Options, folder: &Path) -> Result<Vec<String>> {
    let mut lines = vec![
        "Points | Budget | Import | Nearest, cached | Nearest, anywhere | Peak memory of a node | Restart"
            .into(),
    ];
    for points in [options.points / 10, options.points] {
        let budget = format!("{}MiB", ((points as u64 * ROW_BYTES / 4) >> 20).max(16));
        let (system, fleet, import) = loaded(options, &["--memory", &budget], points, folder).await?;
        let mut figures = Vec::new();
        for requests in [Requests::Repeated(CACHED_QUERIES, &NEAREST), NEAREST] {
            let mut clients =
                Clients::connect(&system, fleet.clone(), Load { clients: 16, requests }).await?;
            let mut rounds = Vec::new();
            for round in 0..4 {
                rounds.push(clients.round(&format!("scale {round}"), ROUND).await?);
            }
            figures.push(Figure::Throughput(Timing::median(&rounds[1..])).to_string());
        }
        let memory = Figure::Memory(idle::memory_bytes(&system.pids())? / system.pids().len() as u64);
        let (import, restart) = (duration(import), duration(restart(&system).await?));
        lines.push(format!(
            "{} | {budget} | {import} | {} | {memory} | {restart}",
            grouped(points),
            figures.join(" | ")
        ));
        system.cluster.remove()?;
    }
    Ok(lines)
}

/// Kills a node, and returns the seconds from its next start until all its replicas have caught up.
async fn restart(system: &Ninecell) -> Result<f64> {
    let client = system.cluster.client()?;
    let (node, status) = client.status().await.pop().context("there is no node")?;
    kill_process(Pid::from_raw(status?.pid as i32).context("the node has no id")?, Signal::KILL)?;
    sleep(ROUND).await;
    let start = Instant::now();
    system.cluster.run(&["cluster", "start"])?;
    while !client.ping(node).await.is_ok_and(|status| status.behind == 0) {
        anyhow::ensure!(start.elapsed() < 20 * ROUND, "the node does not catch up");
        sleep(Duration::from_millis(20)).await;
    }
    Ok(start.elapsed().as_secs_f64())
}

async fn many_regions(options: &Options, folder: &Path) -> Result<Vec<String>> {
    let mut lines =
        vec!["Idle regions on each node | Share of a core, for each node | Memory of a node".into()];
    let system = Ninecell::new(Cluster::start(&options.places.ninecell, 3, folder)?, None).await?;
    let (pids, mut splits) = (system.pids(), 1..);
    for regions in [200, 1_000] {
        eprintln!("Splitting into {regions} regions");
        // Reversed bits halve the widest region each time.
        for split in splits.by_ref().take(regions - system.table.regions().await?.len()) {
            system.table.split_at(u64::reverse_bits(split)).await?;
        }
        sleep(IDLE_TIME).await;
        let meter = Meter::start(&pids)?;
        sleep(IDLE_TIME).await;
        let percent = rounded(100.0 * meter.cores()? / pids.len() as f64);
        let memory = Figure::Memory(idle::memory_bytes(&pids)? / pids.len() as u64);
        lines.push(format!("{} | {percent}% | {memory}", grouped(regions)));
    }
    system.cluster.remove()?;
    Ok(lines)
}

async fn many_nodes(options: &Options, folder: &Path) -> Result<Vec<String>> {
    let loads = [
        ("10 nearest", Load { clients: 16, requests: NEAREST }),
        (
            "Count in the USA",
            Load {
                clients: 1,
                requests: Requests::Fixed(|fleet| fleet.dataset.country("USA").map(Request::Count)),
            },
        ),
        ("Single move", Load { clients: 64, requests: Requests::Moves(1) }),
    ];
    let mut lines = vec![format!("Nodes | {}", loads.map(|(title, _)| title).join(" | "))];
    for nodes in ["3", "5", "9"] {
        let points = NODES_POINTS.min(options.points);
        let (system, fleet, _) = loaded(options, &["--nodes", nodes], points, folder).await?;
        let (pids, mut cells) = (system.pids(), vec![nodes.to_owned()]);
        for (title, load) in loads {
            let mut clients = Clients::connect(&system, fleet.clone(), load).await?;
            clients.round("warm-up", ROUND).await?;
            let (meter, calls_before, packets_before) =
                (Meter::start(&pids)?, calls(&system).await?, packets()?);
            let timing = clients.round(title, ROUND).await?;
            let each = |all: u64| rounded(all as f64 / timing.operations as f64);
            let time = duration(meter.cores()? / timing.per_second);
            let (calls, packets) =
                (each(calls(&system).await? - calls_before), each(packets()? - packets_before));
            cells.push(format!("{calls} calls, {packets} datagrams, {time}"));
        }
        lines.push(cells.join(" | "));
        system.cluster.remove()?;
    }
    Ok(lines)
}

/// The calls that the nodes have answered, for clients and for each other.
async fn calls(system: &Ninecell) -> Result<u64> {
    system.cluster.client()?.status().await.into_iter().map(|(_, status)| Ok(status?.calls)).sum()
}

/// The UDP datagrams that this machine has received.
fn packets() -> Result<u64> {
    let counters = fs::read_to_string("/proc/net/snmp")?;
    let first = |line: &str| line.strip_prefix("Udp: ")?.split(' ').next()?.parse().ok();
    counters.lines().find_map(first).context("the system does not count datagrams")
}
