//! `demo`.
//!
//! Each step really runs the command that it shows, as a process of this program in a temporary folder.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use futures_util::FutureExt;
use futures_util::future::select_all;
use ninecell_client::{Cell, Client, Key, NodeId, RegionInfo, Role};
use ninecell_cluster::{DEFAULT_FOLDER, Layout, local};
use tempfile::TempDir;
use tokio::signal::unix::{Signal, SignalKind, signal};

use super::cluster::own_binary;
use crate::terminal::{note, quoted, say};

const CITIES: &str = include_str!("../../data/cities.csv");
const STAY_MAX: Duration = Duration::from_secs(30 * 24 * 3_600);
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(5);
const HANDOVER_POLL: Duration = Duration::from_millis(50);

/// This geohash begins at the Greenwich meridian, which both queries straddle.
const SPLIT_AT: &str = "u";
const CHANNEL: &str = "POLYGON((-2 49, 1.5 49.2, 2.5 51, -1.5 51.1, -2 49))";
#[rustfmt::skip]
const QUERIES: [&[&str]; 2] = [
    &["nearest", "cities", "--lon", "-0.0015", "--lat", "51.4779", "-k", "5", "--explain"],
    &["within", "cities", "--polygon", CHANNEL, "--where", "population > 100000", "--explain"],
];

#[derive(Debug, clap::Args)]
pub struct Demo {
    /// Keep the cluster until Ctrl-C, and print the address of its console
    #[arg(long)]
    stay: bool,
}

impl Demo {
    pub async fn run(self) -> Result<()> {
        let mut stage = Stage::new()?;
        perform(&mut stage).await?;
        if self.stay {
            stay(&mut stage).await?;
        }
        drop(stage);
        farewell()
    }
}

async fn stay(stage: &mut Stage) -> Result<()> {
    say("\n# Bring the node back.")?;
    stage.show(&["cluster", "start"]).await?;
    let client = ninecell_cluster::connect(&stage.cluster())?;
    let token = client.create_token("demo", Role::Admin, STAY_MAX).await?;
    let url = client.ping(NodeId(1)).await?.http.context("the node serves no HTTP")?;
    say(format_args!(
        "\n# Explore the map at {url}/console/#token={token}\n# or give commands --cluster {}. Ctrl-C ends it all.",
        quoted(stage.cluster().display())
    ))?;
    select_all(stage.interruptions.iter_mut().map(|signal| signal.recv().boxed())).await;
    Ok(())
}

fn farewell() -> Result<()> {
    // After `cargo run`, the program is not on the PATH.
    let ninecell = quoted(std::env::args_os().next().unwrap_or("ninecell".into()).display());
    Ok(say(format_args!(
        "
The demo's processes and files are gone. To go on with a cluster of your own, in {DEFAULT_FOLDER}:

  {ninecell} cluster start
  {ninecell} table create places --column name:text
  {ninecell} put places osl --lon 10.75 --lat 59.91 name=Oslo
  {ninecell} nearest places --lon 5.32 --lat 60.39 -k 1
  {ninecell} cluster stop

`{ninecell} import TABLE FILE` loads your own data, and `{ninecell} demo --stay` shows this one on a map."
    ))?)
}

async fn perform(stage: &mut Stage) -> Result<()> {
    say("# Start three node processes, in a temporary folder.")?;
    stage.show(&["cluster", "start"]).await?;

    say("\n# Load the world's larger cities. The data is from GeoNames (geonames.org), under CC BY 4.0.")?;
    fs::write(stage.folder.path().join("cities.csv"), CITIES).context("cannot write the cities")?;
    stage.show(&["import", "cities", "cities.csv"]).await?;

    say("\n# Find the cities nearest to Greenwich, and the large ones around the English Channel.")?;
    let before = stage.ask().await?;

    say("\n# Split the table along the Greenwich meridian, which runs through that polygon.")?;
    stage.show(&["region", "split", "cities", "--at", SPLIT_AT]).await?;
    let client = ninecell_cluster::connect(&stage.cluster())?;
    let leader = eastern_leader(&client).await?;
    stage.show(&["region", "list", "cities"]).await?;

    say(format_args!("\n# Crash node {leader}, which leads the eastern half."))?;
    say(format_args!("$ kill -9 {}", client.ping(leader).await?.pid))?;
    local::kill(&stage.cluster(), leader)?;
    stage.show(&["cluster", "status"]).await?;

    say("\n# Ask again. Each query now needs two regions, and the eastern one has a new leader.")?;
    ensure!(stage.ask().await? == before, "the answers differ from those before the split and the crash");
    Ok(say("\n# Both answers are the same as before the split and the crash.")?)
}

/// The folder in which the commands run. Dropping it stops the cluster and removes the files.
struct Stage {
    folder: TempDir,
    interruptions: Vec<Signal>,
}

impl Stage {
    fn new() -> Result<Self> {
        let kinds = [SignalKind::interrupt(), SignalKind::terminate(), SignalKind::hangup()];
        let interruptions = kinds.into_iter().map(signal).collect::<Result<_, _>>()?;
        let folder = TempDir::with_prefix("ninecell-demo-").context("cannot create a temporary folder")?;
        Ok(Self { folder, interruptions })
    }

    fn cluster(&self) -> PathBuf {
        self.folder.path().join(DEFAULT_FOLDER)
    }

    /// Shows a command, runs it, shows what it printed, and returns its stdout.
    async fn show(&mut self, arguments: &[&str]) -> Result<String> {
        say(format_args!("$ ninecell {}", arguments.iter().map(quoted).collect::<Vec<_>>().join(" ")))?;
        let mut command = Command::new(own_binary()?);
        command.args(arguments).current_dir(&self.folder).env_remove("NINECELL_CLUSTER").stdin(Stdio::null());
        // Ctrl-C lets the step finish, so that no node is still being launched when the cluster is stopped.
        let output = tokio::task::spawn_blocking(move || command.process_group(0).output()).await??;
        if self.interruptions.iter_mut().any(|signal| signal.recv().now_or_never().is_some()) {
            bail!("the demo was interrupted");
        }
        let [results, notes] = [&output.stdout, &output.stderr].map(|bytes| String::from_utf8_lossy(bytes));
        ensure!(output.status.success(), "that step failed:\n{}", notes.trim_end());
        results.lines().chain(notes.lines()).try_for_each(say)?;
        Ok(results.into_owned())
    }

    async fn ask(&mut self) -> Result<[String; 2]> {
        let nearest = self.show(QUERIES[0]).await?;
        say("")?;
        Ok([nearest, self.show(QUERIES[1]).await?])
    }
}

/// The parent's leader leads a new region at first, and soon hands it to its preferred node. This waits for
/// that, so that the node that is killed really is the leader.
async fn eastern_leader(client: &Client) -> Result<NodeId> {
    let table = client.table("cities").await?;
    let start = Key::first_of(Cell::key_of_name(SPLIT_AT)?);
    let deadline = Instant::now() + HANDOVER_TIMEOUT;
    loop {
        let eastern = table.regions().await?.into_iter().find(|info| info.region.span.start == start);
        let RegionInfo { region, status } = eastern.context("the eastern half is missing")?;
        let leader = status.context("the eastern half has no leader")?.leader;
        if region.nodes().next() == Some(leader) || Instant::now() >= deadline {
            return Ok(leader);
        }
        tokio::time::sleep(HANDOVER_POLL).await;
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let cluster = self.cluster();
        if Layout(&cluster).connection().exists()
            && let Err(error) = local::stop(&cluster)
        {
            // The folder is the only way to find the nodes again.
            self.folder.disable_cleanup(true);
            note(format_args!("cannot stop the demo's cluster in {}: {error}", cluster.display()));
        }
    }
}
