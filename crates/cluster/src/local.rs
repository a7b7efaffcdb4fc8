//! A cluster of background processes on this machine.
//!
//! Nothing supervises the nodes. A node is running exactly while its pid file is locked, and commands that
//! change a cluster take turns through a lock on its folder.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use ninecell_client::{Client, Connection, NodeId};
use rustix::process::Signal;

use crate::config::Config;
use crate::init::{Site, found};
use crate::process::{Launched, signal, wait_for};
use crate::status::{require_cluster, wait_until_ready};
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
}

/// Starts the nodes of the cluster in `folder` that are not running, and returns once all are ready.
///
/// A folder that is empty or absent gets a new cluster of `nodes` nodes, or else three. `memory` becomes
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
    let owned = folder.to_owned();
    let lock = tokio::task::spawn_blocking(move || files::lock_folder(&owned));
    let _lock = lock.await.context("cannot wait for the lock")??;

    let layout = Layout(folder);
    let is_new = !layout.is_whole();
    if is_new {
        let plan = Plan::new(machine::free_addresses(nodes.unwrap_or(NODES_DEFAULT))?);
        found(layout, plan.configs()?, Site::Local)?;
    }
    let members = members(layout)?;
    if let Some(count) = nodes.filter(|&count| count != members.len()) {
        fail!(
            "the cluster in {} has {} nodes, and cannot be changed to {count}; leave out --nodes, or name another folder",
            folder.display(),
            members.len()
        );
    }
    if memory.is_some() {
        for path in members.iter().map(|&node| layout.config(node)) {
            Config { memory, ..Config::load(&path)? }.save(&path)?;
        }
    }

    let mut launched = BTreeMap::new();
    // This is repeated because a node that was killed a moment ago may still look alive the first time.
    let supervise = || {
        let mut outcome = Ok(());
        for &node in &members {
            if !launched.contains_key(&node) && !is_running(layout, node)? {
                let launch = Launched::new(layout, node, binary);
                outcome = outcome.and(launch.map(|process| _ = launched.insert(node, process)));
            }
        }
        outcome.and_then(|()| launched.values().try_for_each(Launched::check))
    };
    wait_until_ready(&Client::connect(folder)?, supervise).await?;
    Ok(Started { is_new, nodes: members.len(), launched: launched.into_keys().collect() })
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
            "{} is not a local cluster's folder; its nodes are started with `ninecell node run` on their hosts, and stopped with SIGTERM",
            layout.0.display()
        );
    }
    Ok(Connection::load(layout.0)?.nodes.iter().map(|node| node.id).collect())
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
        let refused = [&faults.0, &faults.1].map(|fault| fault.contains("cannot be changed"));
        let nodes = members(Layout(folder.path())).unwrap().len();
        assert_eq!(refused, [nodes == 2, nodes == 1], "{faults:?}");
    }

    #[tokio::test]
    async fn a_cluster_for_other_hosts_is_not_started_here() {
        let folder = tempfile::tempdir().unwrap();
        crate::init(folder.path(), &Plan::new(["127.0.0.1:7901".into()])).unwrap();
        assert!(fault(folder.path(), None).await.contains("not a local cluster"));
    }
}
