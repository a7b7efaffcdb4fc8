//! `cluster start`, `status`, `stop` and `init`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use clap::{ArgGroup, Subcommand};
use ninecell_client::{NodeAddress, NodeStatus, Overview, Value};
use ninecell_cluster::{Layout, Memory, NodeReport, Plan, State, Status, local};

use crate::options::{Options, integer};
use crate::terminal::{counted, note, quoted};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Start a local cluster in the background, and return once it is ready
    ///
    /// The cluster lives in the folder that --cluster names. The first start creates it, on free loopback
    /// ports. Later starts launch the nodes that are down, and replace any that has lost its data.
    Start {
        /// How many nodes it is to have, which can be more than now [default: 3, or the size of the existing cluster]
        #[arg(long, value_name = "N")]
        nodes: Option<usize>,
        /// The memory budget of each node, such as 512MiB; it is remembered [default: a share of a quarter
        /// of this machine's memory]
        #[arg(long, value_name = "SIZE")]
        memory: Option<Memory>,
    },
    /// Show how each node is, and warn of regions that lack replicas or a leader, and of expiring certificates
    Status,
    /// Stop the nodes of a local cluster, and keep its data
    Stop,
    /// Prepare a new cluster for real hosts
    ///
    /// Writes a folder for each node, to be copied to its host, and a connection file for clients.
    #[command(group(ArgGroup::new("plan").required(true)))]
    #[command(
        after_help = "Example:\n  ninecell cluster init prod --node db1:7900 --node db2:7900 --node db3:7900"
    )]
    Init {
        /// The folder to write, which must be empty or absent
        folder: PathBuf,
        /// Where a node will be reached, over UDP; repeat it for each node
        #[arg(long = "node", value_name = "HOST:PORT", group = "plan")]
        addresses: Vec<String>,
        /// A cluster file that lists the nodes and their settings, like config/cluster.toml
        #[arg(long, group = "plan")]
        file: Option<PathBuf>,
    },
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Start { nodes, memory } => start(options, nodes, memory).await,
            Self::Status => status(options).await.map(drop),
            Self::Stop => stop(&options.cluster),
            Self::Init { folder, file: Some(file), .. } => init(&folder, &Plan::load(&file)?),
            Self::Init { folder, addresses, .. } => init(&folder, &Plan::new(addresses)),
        }
    }
}

/// The path of this program, which is also the program that nodes run.
pub fn own_binary() -> Result<PathBuf> {
    std::env::current_exe().context("cannot find the path of this program")
}

async fn start(options: &Options, nodes: Option<usize>, memory: Option<Memory>) -> Result<()> {
    let started = local::start(&options.cluster, nodes, memory, &own_binary()?).await?;
    let (folder, nodes) = (options.cluster.display(), counted(started.nodes, "node"));
    note(match started.launched.len() {
        _ if started.is_new => format!("Started a new cluster of {nodes} in {folder}."),
        0 => format!("The cluster in {folder} is running already."),
        launched => format!("Started {launched} of {nodes} in {folder}."),
    });
    for (old, new) in &started.replaced {
        note(format_args!("Node {old} had lost its data, so node {new} has taken its place."));
    }
    if memory.is_some() && started.launched.len() < started.nodes {
        note("The nodes that were running get the new memory budget when they next start.");
    }
    if let Some(url) = status(options).await? {
        note(format_args!(
            "The console is at {url}/console/, and `ninecell token create --role admin` opens it."
        ));
    }
    Ok(())
}

/// Returns the URL of a node that is up.
async fn status(options: &Options) -> Result<Option<String>> {
    let Status { nodes, overview, warnings } =
        ninecell_cluster::status(&options.cluster, options.listing_timeout()).await?;
    let url = nodes
        .iter()
        .find_map(|node| if let State::Up(status, _) = &node.state { status.http.clone() } else { None });
    let row = |NodeReport { node, address, zone, pid, state }| {
        let own = if let State::Up(status, _) = &state { Some(status) } else { None };
        let figure = |figure: fn(&NodeStatus) -> Value| own.map_or(Value::Null, figure);
        [
            node.0.into(),
            state.to_string().into(),
            pid.into(),
            address.into(),
            figure(|own| own.http.clone().into()),
            zone.into(),
            figure(|own| integer(own.replicas)),
            figure(|own| integer(own.leaders)),
            figure(|own| integer(own.bytes)),
        ]
    };
    let names = ["node", "state", "pid", "address", "http", "zone", "replicas", "leaders", "bytes"];
    options.print_rows(names, nodes.into_iter().map(row))?;
    warnings.iter().for_each(|warning| note(format_args!("warning: {warning}")));
    if let Some(Overview { regions, moving, .. }) = overview.filter(|_| warnings.is_empty()) {
        let moving = if moving > 0 { format!(", {moving} on the move") } else { String::new() };
        note(format_args!(
            "Healthy: {}{moving}, each with a leader and all its replicas.",
            counted(regions, "region")
        ));
    }
    Ok(url)
}

fn stop(folder: &Path) -> Result<()> {
    note(match local::stop(folder)?.len() {
        0 => format!("The cluster in {} is stopped already.", folder.display()),
        nodes => format!("Stopped {}. The data stays in {}.", counted(nodes, "node"), folder.display()),
    });
    Ok(())
}

fn init(folder: &Path, plan: &Plan) -> Result<()> {
    let nodes = ninecell_cluster::init(folder, plan)?;
    let layout = Layout(folder);
    note(format_args!("Wrote a cluster of {} to {}.\n", counted(nodes.len(), "node"), folder.display()));
    note("1. Move each node's folder to its host, keeping it private, and open its UDP port:");
    for NodeAddress { id, address } in &nodes {
        note(format_args!("     {}  ->  {address}", layout.node(*id).display()));
    }
    note("2. On each host, run:\n     ninecell node run --config node-N/node.toml");
    note(format_args!(
        "3. Keep the connection file, which has the role admin:\n     ninecell cluster status --cluster {}",
        quoted(layout.connection().display())
    ));
    note("4. Give each client a file of its own, from `ninecell credentials issue`.");
    Ok(())
}
