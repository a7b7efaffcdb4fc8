//! Finding out how a cluster and its nodes are.

use std::fmt;
use std::path::Path;
use std::time::Duration;

use futures_util::future::try_join_all;
use ninecell_client::{Client, Health, NodeId, NodeOverview, NodeStatus, Overview, Standing, Time};

use crate::{Layout, Result, connection, fail, local, pid_file};

const READY_TIMEOUT: Duration = Duration::from_secs(60);
const READY_POLL: Duration = Duration::from_millis(10);
/// A client's certificate is warned of for so long before it expires, or for the last third of its time.
const EXPIRY_WARNING: Duration = Duration::from_secs(30 * 24 * 3_600);
const TROUBLES_SHOWN_MAX: usize = 20;

/// How a cluster is.
#[derive(Debug, Clone)]
pub struct Status {
    /// Its nodes.
    pub nodes: Vec<NodeReport>,
    /// What the meta group says, if it answered.
    pub overview: Option<Overview>,
    /// All that needs an operator's eye, each in a line.
    pub warnings: Vec<String>,
}

/// One node, and how it is.
#[derive(Debug, Clone, PartialEq)]
pub struct NodeReport {
    /// The node.
    pub node: NodeId,
    /// Its `host:port`.
    pub address: String,
    /// Its zone, if that is known.
    pub zone: Option<String>,
    /// Its process id on its own host, if that is known.
    pub pid: Option<u32>,
    /// How it is.
    pub state: State,
}

/// How a node is.
#[derive(Debug, Clone, PartialEq)]
pub enum State {
    /// It answered.
    Up(NodeStatus, Standing),
    /// It belongs to a local cluster, and has no process.
    Down,
    /// It may have a process, but did not answer.
    Unreachable(ninecell_client::Error),
    /// It has been silent for so long that its replicas are rebuilt elsewhere.
    Dead,
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Up(_, Standing::Serving) => "up",
            Self::Up(_, Standing::Draining) => "draining",
            Self::Up(_, Standing::Leaving) => "leaving",
            Self::Down => "down",
            Self::Unreachable(_) => "unreachable",
            Self::Dead => "dead",
        })
    }
}

/// Reports on the cluster whose folder or connection file is at `path`.
pub async fn status(path: &Path, timeout: Duration) -> Result<Status> {
    let (layout, connection) = (Layout(path), connection::load(path)?);
    let client = Client::new(&connection)?.with_timeout(timeout);
    let is_stopped = layout.is_local() && local::running(layout, &layout.local_nodes())?.is_empty();
    let (overview, mut warnings) = match if is_stopped { None } else { Some(client.overview().await) } {
        None => (None, vec!["the cluster is stopped".into()]),
        Some(Ok(overview)) => (Some(overview), Vec::new()),
        Some(Err(error @ ninecell_client::Error::Denied(_))) => return Err(error.into()),
        Some(Err(error)) => (None, vec![format!("the meta group does not answer: {error}")]),
    };
    let nodes: Vec<_> = match &overview {
        Some(overview) => {
            overview.nodes.iter().map(|(&id, own)| (id, &own.member.profile.address, Some(own))).collect()
        }
        None => connection.nodes.iter().map(|node| (node.id, &node.address, None)).collect(),
    };
    let reports =
        nodes.into_iter().map(|(node, address, known)| report(layout, &client, node, address, known));
    let nodes = try_join_all(reports).await?;

    let node_lifetime = overview.as_ref().map(|overview| overview.policy.node_lifetime);
    warnings.extend(nodes.iter().flat_map(|node| node.warnings(node_lifetime)));
    warnings.extend(overview.iter().flat_map(cluster_warnings));
    if overview.as_ref().is_none_or(|overview| overview.grants.is_empty()) {
        let expires = connection.credentials.holder()?.expires.into();
        warnings.extend(expiry_warning("these credentials", expires, EXPIRY_WARNING));
    }
    Ok(Status { nodes, overview, warnings })
}

async fn report(
    layout: Layout<'_>,
    client: &Client,
    node: NodeId,
    address: &str,
    known: Option<&NodeOverview>,
) -> Result<NodeReport> {
    let is_local = layout.is_local() && layout.config(node).is_file();
    let holder = is_local.then(|| pid_file::holder(&layout.pid_file(node))).transpose()?;
    let (pid, state) = match holder {
        _ if known.is_some_and(|known| known.health == Health::Dead) => (holder.flatten(), State::Dead),
        Some(None) => (None, State::Down),
        _ => match client.ping(node).await {
            Ok(own) => {
                (Some(own.pid), State::Up(own, known.map_or(Standing::Serving, |own| own.member.standing)))
            }
            Err(error) => (holder.flatten(), State::Unreachable(error)),
        },
    };
    let zone = known.and_then(|known| known.member.profile.zone.clone());
    Ok(NodeReport { node, address: address.into(), zone, pid, state })
}

impl NodeReport {
    fn warnings(&self, lifetime: Option<Duration>) -> Vec<String> {
        let node = format!("node {}", self.node);
        let status = match &self.state {
            State::Up(status, _) => status,
            State::Down => return vec![format!("{node} is down")],
            State::Unreachable(cause) => return vec![format!("{node}: {cause}")],
            State::Dead => return vec![format!("{node} is dead; bring it back, or remove it")],
        };
        // A node renews its own when a third of the time is left.
        let overdue = lifetime.map_or(EXPIRY_WARNING, |lifetime| lifetime / 4);
        let warnings = [
            status.is_full.then(|| format!("{node}: its disk is full")),
            (status.damaged > 0).then(|| format!("{node} has damaged replicas: {}", status.damaged)),
            expiry_warning(&node, status.expires, overdue),
        ];
        warnings.into_iter().flatten().collect()
    }
}

fn cluster_warnings(overview: &Overview) -> Vec<String> {
    let mut warnings: Vec<_> =
        overview.troubles.iter().take(TROUBLES_SHOWN_MAX).map(ToString::to_string).collect();
    let hidden = overview.troubles.len() - warnings.len();
    warnings.extend((hidden > 0).then(|| format!("{hidden} more regions lack replicas or a leader")));
    warnings.extend(overview.policy.is_paused.then(|| "placement is paused".into()));
    for grant in overview.grants.values() {
        let whose = format!("client {:?}", grant.name);
        warnings.extend(expiry_warning(&whose, grant.expires, EXPIRY_WARNING.min(grant.lifetime / 3)));
    }
    warnings
}

fn expiry_warning(whose: &str, expires: Time, notice: Duration) -> Option<String> {
    let verb = if expires.remaining().is_zero() { "expired" } else { "expires" };
    let time = expires.in_seconds();
    (expires.remaining() < notice).then(|| format!("the certificate of {whose} {verb} at {time}"))
}

/// Waits until the meta group and `nodes` answer, and their replicas have leaders. All the while it calls `supervise`, whose
/// error ends the wait.
pub(crate) async fn wait_until_ready(
    client: &Client,
    nodes: &[NodeId],
    mut supervise: impl FnMut() -> Result<()>,
) -> Result<()> {
    supervise()?;
    let mut obstacle = String::from("no node has answered");
    let ready = async {
        while let Err(error) = check_ready(client, nodes).await {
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

async fn check_ready(client: &Client, nodes: &[NodeId]) -> Result<()> {
    for &node in nodes {
        let leaderless = client.ping(node).await?.leaderless;
        if leaderless > 0 {
            fail!("{leaderless} replicas on node {node} know of no leader");
        }
    }
    client.tables().await?;
    Ok(())
}
