//! A cluster of background processes on this machine.
//!
//! Nothing supervises the nodes. A node is running exactly while its pid file is locked, and commands that
//! change a cluster take turns through a lock on its folder.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::path::Path;
use std::time::Duration;

use ninecell_client::{Client, NodeId};
use rustix::process::Signal;

use crate::config::Config;
use crate::connection::{self, require_cluster};
use crate::init::{Site, found};
use crate::join::{enrol, unnumbered};
use crate::layout::PID_FILE;
use crate::process::{Launched, signal, wait_for};
use crate::status::wait_until_ready;
use crate::{Context, Layout, Memory, Plan, Result, fail, files, machine, pid_file};

const NODES_DEFAULT: usize = 3;
const NODES_MAX: usize = 32;
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const KILL_TIMEOUT: Duration = Duration::from_secs(30);

/// What [`start`] did.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Started {
    /// Whether the cluster was founded.
    pub is_new: bool,
    /// How many nodes it has.
    pub nodes: usize,
    /// The nodes that were not running.
    pub launched: Vec<NodeId>,
    /// The nodes that had lost their data, each with the new one that took its place.
    pub replaced: Vec<(NodeId, NodeId)>,
}

/// Starts the nodes of the cluster in `folder` that are not running, and returns once all are ready.
///
/// A folder that is empty or absent gets a new cluster of `nodes` nodes, or else three. One that has
/// fewer gets more, and a node that has lost its data is replaced. `memory` becomes
/// the budget of each node from its next start. Each node is a process of `binary`, the `ninecell` program.
/// If one fails to start, the others are left running, as they may be a majority.
pub async fn start(
    folder: &Path,
    nodes: Option<usize>,
    memory: Option<Memory>,
    binary: &Path,
) -> Result<Started> {
    if let Some(count) = nodes.filter(|count| !(1..=NODES_MAX).contains(count)) {
        fail!("a local cluster has 1 to {NODES_MAX} nodes, not {count}");
    }
    if folder.is_file() {
        fail!("{} is a file; a local cluster is named by its folder", folder.display());
    }
    files::create_folder(folder)?;
    let _lock = lock(folder).await?;
    let layout = Layout(folder);
    let is_new = !layout.is_whole();
    if is_new {
        let plan = Plan::new(machine::free_addresses(nodes.unwrap_or(NODES_DEFAULT))?);
        found(layout, plan.configs()?, Site::Local)?;
    }
    let mut configs = members(layout)?
        .into_iter()
        .map(|node| Config::load(&layout.config(node)))
        .collect::<Result<Vec<_>>>()?;
    let Some(missing) = nodes.unwrap_or(configs.len()).checked_sub(configs.len()) else {
        fail!(
            "the cluster in {} has {} nodes; `ninecell node remove` takes one away",
            folder.display(),
            configs.len()
        );
    };
    for config in configs.iter_mut().filter(|_| memory.is_some()) {
        config.memory = memory;
        config.save(&layout.config(config.id))?;
    }

    let (client, mut launcher) = (Client::connect(folder)?, Launcher::new(layout, binary));
    let (whole, lost): (Vec<_>, Vec<_>) =
        configs.into_iter().partition(|own| own.has_data(&layout.node(own.id)));
    let signers: Vec<_> = whole.iter().map(|own| layout.node(own.id).join(&own.data)).collect();
    whole.iter().try_for_each(|own| own.revive(&layout.node(own.id), &signers).map(drop))?;
    launcher.wait_for(&client, &Vec::from_iter(whole.iter().map(|config| config.id))).await?;
    let mut replaced = Vec::new();
    for config in lost {
        let old = config.id;
        replaced.push((old, enrol(&client, config, |node| layout.node(node)).await?));
        discard(layout, old)?;
    }
    for _ in 0..missing {
        enrol_new(layout, &client, None).await?;
    }
    if missing > 0 || !replaced.is_empty() {
        connection::relist(&client, folder).await?;
        launcher.wait_for(&client, &layout.local_nodes()).await?;
    }
    Ok(Started {
        is_new,
        nodes: layout.local_nodes().len(),
        launched: launcher.launched.into_keys().collect(),
        replaced,
    })
}

/// Adds a node to the running cluster in `folder`, and returns once it answers.
pub async fn add(folder: &Path, zone: Option<String>, binary: &Path) -> Result<NodeId> {
    let layout = Layout(folder);
    if members(layout)?.len() >= NODES_MAX {
        fail!("a local cluster has at most {NODES_MAX} nodes");
    }
    let (_lock, client) = (lock(folder).await?, connection::connect(folder)?);
    let node = enrol_new(layout, &client, zone).await?;
    connection::relist(&client, folder).await?;
    Launcher::new(layout, binary).wait_for(&client, &[node]).await.map(|()| node)
}

/// Makes the folder of one more node, with the settings of the last.
async fn enrol_new(layout: Layout<'_>, client: &Client, zone: Option<String>) -> Result<NodeId> {
    let last = layout.local_nodes().pop().map(|node| Config::load(&layout.config(node))).transpose()?;
    let (memory, threads) = last.map(|last| (last.memory, last.threads)).unwrap_or_default();
    let known = client.overview().await?.nodes;
    // The port of a node that is down is free too.
    let mut addresses = machine::free_addresses(known.len() + 1)?.into_iter();
    let address =
        addresses.find(|address| known.values().all(|node| node.member.profile.address != *address));
    let config = unnumbered(address.expect("there is one more address than there are nodes"));
    let config = Config { memory, threads, zone, pid_file: Some(PID_FILE.into()), ..config };
    enrol(client, config, |node| layout.node(node)).await
}

/// Ends a node that is out of its cluster, and removes its folder.
pub(crate) fn discard(layout: Layout<'_>, node: NodeId) -> Result<()> {
    kill(layout.0, node)?;
    fs::remove_dir_all(layout.node(node))
        .context(format_args!("cannot remove {}", layout.node(node).display()))
}

async fn lock(folder: &Path) -> Result<File> {
    let folder = folder.to_owned();
    tokio::task::spawn_blocking(move || files::lock_folder(&folder))
        .await
        .context("cannot wait for the lock")?
}

struct Launcher<'a> {
    layout: Layout<'a>,
    binary: &'a Path,
    launched: BTreeMap<NodeId, Launched>,
}

impl<'a> Launcher<'a> {
    fn new(layout: Layout<'a>, binary: &'a Path) -> Self {
        Self { layout, binary, launched: BTreeMap::new() }
    }

    /// Launches those of `nodes` that are not running, and waits until all are ready.
    async fn wait_for(&mut self, client: &Client, nodes: &[NodeId]) -> Result<()> {
        // This is repeated because a node that was killed a moment ago may still look alive the first time.
        let supervise = || {
            let mut outcome = Ok(());
            for &node in nodes {
                if !self.launched.contains_key(&node) && !is_running(self.layout, node)? {
                    let launch = Launched::new(self.layout, node, self.binary);
                    outcome = outcome.and(launch.map(|process| _ = self.launched.insert(node, process)));
                }
            }
            outcome.and_then(|()| self.launched.values().try_for_each(Launched::check))
        };
        wait_until_ready(client, nodes, supervise).await
    }
}

/// Stops the cluster in `folder`, blocks until its processes have ended, and returns the nodes that were
/// running. A node that has not ended after a few seconds is killed, which loses nothing.
pub fn stop(folder: &Path) -> Result<Vec<NodeId>> {
    let layout = Layout(folder);
    let members = members(layout)?;
    let _lock = files::lock_folder(folder)?;
    let nodes = running(layout, &members)?;
    // A suspended process handles no signal until it is continued.
    if !end(layout, &nodes, &[Signal::TERM, Signal::CONT], STOP_TIMEOUT)? {
        nodes.iter().try_for_each(|&node| kill(folder, node))?;
    }
    Ok(nodes)
}

/// Ends one node of the cluster in `folder` as a crash would, and blocks until its process has ended.
pub fn kill(folder: &Path, node: NodeId) -> Result<()> {
    if !end(Layout(folder), &[node], &[Signal::KILL], KILL_TIMEOUT)? {
        fail!("node {node} was killed, but has not ended within {KILL_TIMEOUT:?}");
    }
    Ok(())
}

/// Signals `nodes`, and returns whether they all ended in time.
fn end(layout: Layout<'_>, nodes: &[NodeId], signals: &[Signal], timeout: Duration) -> Result<bool> {
    for &node in nodes {
        signals.iter().try_for_each(|&sent| signal(layout, node, sent))?;
    }
    wait_for(timeout, || Ok(running(layout, nodes)?.is_empty()))
}

/// Those of `nodes` that have a process.
pub(crate) fn running(layout: Layout<'_>, nodes: &[NodeId]) -> Result<Vec<NodeId>> {
    let keep = |&node| is_running(layout, node).map(|is_running| is_running.then_some(node)).transpose();
    nodes.iter().filter_map(keep).collect()
}

fn is_running(layout: Layout<'_>, node: NodeId) -> Result<bool> {
    Ok(pid_file::holder(&layout.pid_file(node))?.is_some())
}

fn members(layout: Layout<'_>) -> Result<Vec<NodeId>> {
    require_cluster(layout)?;
    if !layout.is_local() {
        fail!(
            "{} is not a local cluster's folder; on their hosts, nodes are added with `ninecell node join`, started with `ninecell node run`, and stopped with SIGTERM",
            layout.0.display()
        );
    }
    Ok(layout.local_nodes())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A shell that is given a node's arguments looks for a script called `node`, complains and fails.
    const BROKEN_BINARY: &str = "/bin/sh";

    async fn fault(folder: &Path, nodes: Option<usize>) -> String {
        start(folder, nodes, None, Path::new(BROKEN_BINARY)).await.unwrap_err().0
    }

    #[tokio::test]
    async fn a_node_that_dies_is_reported_with_its_log() {
        let folder = tempfile::tempdir().unwrap();
        let fault = fault(folder.path(), Some(1)).await;
        assert!(fault.starts_with("node 1 ended") && fault.contains("node.log:\n  /bin/sh"), "{fault}");
        assert_eq!(stop(folder.path()), Ok(Vec::new()));
    }

    #[tokio::test]
    async fn concurrent_starts_found_one_cluster() {
        let folder = tempfile::tempdir().unwrap();
        let faults = tokio::join!(fault(folder.path(), Some(1)), fault(folder.path(), Some(2)));
        let nodes = members(Layout(folder.path())).unwrap().len();
        assert_eq!(faults.0.contains("has 2 nodes"), nodes == 2, "{faults:?}");
        assert!(faults.1.contains("ended as it started"), "{faults:?}");
    }

    #[tokio::test]
    async fn a_cluster_for_other_hosts_is_not_started_here() {
        let folder = tempfile::tempdir().unwrap();
        crate::init(folder.path(), &Plan::new(["127.0.0.1:7901".into()])).unwrap();
        assert!(fault(folder.path(), None).await.contains("not a local cluster"));
    }
}
