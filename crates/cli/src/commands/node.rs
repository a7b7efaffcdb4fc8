//! `node run`, `join`, `add`, `drain` and `remove`.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::Subcommand;
use ninecell_client::{NodeId, Standing};
use ninecell_cluster::{Joined, Memory, Newcomer, local};

use super::cluster::own_binary;
use super::on_this_thread;
use crate::options::Options;
use crate::terminal::{counted, note};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run one node in the foreground, logging to stderr, until SIGTERM or Ctrl-C
    Run {
        /// The node.toml in a node's folder, which `cluster init` or `node join` wrote
        #[arg(long, value_name = "FILE")]
        config: PathBuf,
    },
    /// On a new host, or one that has lost its disk: join the cluster, and run the node in the foreground
    ///
    /// --cluster names an admin's connection file, which is needed only until the folder holds a node. If a
    /// node that is down has the same address, this one takes its place, and that one can never return.
    #[command(
        after_help = "Example:\n  ninecell node join /var/lib/ninecell --address db4:7900 --cluster client.toml"
    )]
    Join {
        /// The node's folder
        folder: PathBuf,
        /// Where the node is reached, over UDP [default: as in the folder's node.toml]
        #[arg(long, value_name = "HOST:PORT")]
        address: Option<String>,
        /// What it binds, if that is not its address
        #[arg(long, value_name = "HOST:PORT")]
        listen: Option<String>,
        /// Nodes that can fail together name the same zone
        #[arg(long, value_name = "NAME")]
        zone: Option<String>,
        /// Its memory budget, such as 8GiB [default: a quarter of this machine's memory]
        #[arg(long, value_name = "SIZE")]
        memory: Option<Memory>,
        /// Only write the folder, for a service that runs `node run`
        #[arg(long)]
        no_run: bool,
    },
    /// Add a node to a local cluster
    Add {
        /// Nodes that can fail together name the same zone
        #[arg(long, value_name = "NAME")]
        zone: Option<String>,
    },
    /// Move all replicas off a node, which stays in the cluster, and wait until that is done
    Drain {
        /// The node's number
        node: u32,
        /// Go on even if regions are left with fewer than three replicas
        #[arg(long)]
        force: bool,
        /// Let the node take replicas again, after a drain or an unfinished removal
        #[arg(long, conflicts_with = "force")]
        undo: bool,
    },
    /// Drain a node, dead or alive, and then take it out of the cluster for good
    Remove {
        /// The node's number
        node: u32,
        /// Go on even if regions are left with fewer than three replicas
        #[arg(long)]
        force: bool,
    },
}

/// A node frees its fresh rows every ten seconds or so, and then needs the memory again. The allocator would have
/// given it back to the system by then, and on a virtual machine each page can take microseconds to get.
fn run(config: &Path) -> Result<()> {
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 20_000);
    Ok(ninecell_cluster::run(config)?)
}

impl Command {
    pub fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Run { config } => run(&config),
            Self::Join { folder, address, listen, zone, memory, no_run } => {
                let admin = || options.connect();
                let join = ninecell_cluster::join(&folder, Newcomer { address, listen, zone, memory }, admin);
                let Joined { node, config, is_new } = on_this_thread(async { Ok(join.await?) })?;
                let verb = if is_new { "has joined the cluster" } else { "is in the cluster already" };
                report(
                    options,
                    node,
                    format!("Node {node} {verb}, with its config in {}.", config.display()),
                )?;
                if no_run { Ok(()) } else { run(&config) }
            }
            Self::Add { zone } => on_this_thread(async {
                let node = local::add(&options.cluster, zone, &own_binary()?).await?;
                report(
                    options,
                    node,
                    format!("Added node {node}. It takes its share of the replicas by itself."),
                )
            }),
            Self::Drain { node, undo: true, .. } => on_this_thread(async {
                options.client()?.set_standing(NodeId(node), Standing::Serving, false).await?;
                report(options, NodeId(node), format!("Node {node} takes replicas again."))
            }),
            Self::Drain { node, force, .. } => {
                on_this_thread(retire(options, NodeId(node), Standing::Draining, force))
            }
            Self::Remove { node, force } => {
                on_this_thread(retire(options, NodeId(node), Standing::Leaving, force))
            }
        }
    }
}

async fn retire(options: &Options, node: NodeId, standing: Standing, is_forced: bool) -> Result<()> {
    let progress = |left| note(format_args!("Node {node} has {} left.", counted(left, "replica")));
    ninecell_cluster::retire(&options.client()?, &options.cluster, node, standing, is_forced, progress)
        .await?;
    let verb = if standing == Standing::Leaving { "Removed" } else { "Drained" };
    report(options, node, format!("{verb} node {node}."))
}

fn report(options: &Options, node: NodeId, sentence: String) -> Result<()> {
    options.print_summary(sentence, [("node", node.0.into())])
}
