//! Reaching a cluster, and finding out how its nodes are.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use ninecell_client::{Client, Connection, NodeAddress, NodeId, NodeStatus};

use crate::{Layout, Result, fail, local, pid_file};

const READY_TIMEOUT: Duration = Duration::from_secs(60);
const READY_POLL: Duration = Duration::from_millis(10);

/// One node, and how it is.
#[derive(Debug, Clone, PartialEq)]
pub struct NodeReport {
    /// The node.
    pub node: NodeId,
    /// Its `host:port`.
    pub address: String,
    /// Its process id on its own host, if that is known.
    pub pid: Option<u32>,
    /// How it is.
    pub state: State,
}

/// How a node is.
#[derive(Debug, Clone, PartialEq)]
pub enum State {
    /// It answered.
    Up(NodeStatus),
    /// It belongs to a local cluster, and has no process.
    Down,
    /// It may have a process, but did not answer.
    Unreachable(ninecell_client::Error),
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Up(_) => "up",
            Self::Down => "down",
            Self::Unreachable(_) => "unreachable",
        })
    }
}

/// Like [`Client::connect`], but fails at once, and says what to do, if a local cluster is missing or stopped.
pub fn connect(path: &Path) -> Result<Client> {
    let layout = Layout(path);
    require_cluster(layout)?;
    let connection = Connection::load(path)?;
    let nodes: Vec<_> = connection.nodes.iter().map(|node| node.id).collect();
    if layout.is_local() && local::running(layout, &nodes)?.is_empty() {
        fail!("the cluster in {} is stopped; run `{}`", path.display(), layout.start_command());
    }
    Ok(Client::new(&connection)?)
}

/// Reports on each node of the cluster whose folder or connection file is at `path`.
pub async fn status(path: &Path, timeout: Duration) -> Result<Vec<NodeReport>> {
    let layout = Layout(path);
    require_cluster(layout)?;
    let connection = Connection::load(path)?;
    let client = Client::new(&connection)?.with_timeout(timeout);
    try_join_all(connection.nodes.into_iter().map(|node| report(layout, &client, node))).await
}

async fn report(layout: Layout<'_>, client: &Client, node: NodeAddress) -> Result<NodeReport> {
    let NodeAddress { id: node, address } = node;
    let holder = layout.is_local().then(|| pid_file::holder(&layout.pid_file(node))).transpose()?;
    let (pid, state) = match holder {
        Some(None) => (None, State::Down),
        _ => match client.ping(node).await {
            Ok(status) => (Some(status.pid), State::Up(status)),
            Err(error) => (holder.flatten(), State::Unreachable(error)),
        },
    };
    Ok(NodeReport { node, address, pid, state })
}

/// Fails, and says what to do, unless the path is a file or a cluster's folder.
pub(crate) fn require_cluster(layout: Layout<'_>) -> Result<()> {
    // A path that cannot be examined is left to the attempt to read it, whose error has the cause.
    if layout.connection().try_exists().is_ok_and(|exists| !exists) {
        fail!(
            "there is no cluster at {}; run `{}`, or name another with --cluster",
            layout.0.display(),
            layout.start_command()
        );
    }
    Ok(())
}

/// Waits until every node answers and every region has a leader. All the while it calls `supervise`, whose
/// error ends the wait.
pub(crate) async fn wait_until_ready(
    client: &Client,
    mut supervise: impl FnMut() -> Result<()>,
) -> Result<()> {
    supervise()?;
    let mut obstacle = String::from("no node has answered");
    let ready = async {
        while let Err(error) = check_ready(client).await {
            obstacle = error.0;
            tokio::time::sleep(READY_POLL).await;
        }
    };
    let supervised = async {
        loop {
            tokio::time::sleep(READY_POLL).await;
            supervise()?;
        }
    };
    tokio::select! {
        () = ready => Ok(()),
        failure = supervised => failure,
        () = tokio::time::sleep(READY_TIMEOUT) => fail!("the cluster is not ready after {READY_TIMEOUT:?}: {obstacle}"),
    }
}

async fn check_ready(client: &Client) -> Result<()> {
    for (node, status) in client.status().await {
        let leaderless = status?.leaderless;
        if leaderless > 0 {
            fail!("{leaderless} replicas on node {node} know of no leader");
        }
    }
    client.tables().await?;
    Ok(())
}
