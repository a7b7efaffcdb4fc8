//! Draining a node, and removing it.

use std::path::Path;
use std::time::{Duration, Instant};

use ninecell_client::{Client, NodeId, Standing};

use crate::{Layout, Result, connection, fail, local};

const POLL: Duration = Duration::from_millis(200);
/// The wait is given up after this long without any replica of the cluster being on the move.
const STALL_TIME: Duration = Duration::from_secs(60);

/// Gives a node a `standing` without replicas, and waits until it has none. It reports each count on the way.
///
/// A node that is leaving is then out of the cluster, and of the connection file at `path`. In a local cluster its
/// process is stopped and its folder removed. The cluster goes on if this is interrupted, and it can be repeated.
pub async fn retire(
    admin: &Client,
    path: &Path,
    node: NodeId,
    standing: Standing,
    is_forced: bool,
    mut progress: impl FnMut(usize),
) -> Result<()> {
    if admin.overview().await?.policy.is_paused {
        fail!("placement is paused, so no replica would move; run `ninecell placement resume` first");
    }
    admin.set_standing(node, standing, is_forced).await?;
    let (mut shown, mut moved_at) = (None, Instant::now());
    loop {
        let overview = admin.overview().await?;
        let Some(own) = overview.nodes.get(&node) else { break };
        if own.member.standing != standing {
            fail!("node {node} has been given another standing meanwhile");
        }
        if own.replicas == 0 && standing == Standing::Draining {
            return Ok(());
        }
        let is_new = shown.replace(own.replicas) != Some(own.replicas);
        if is_new {
            progress(own.replicas);
        }
        if is_new || overview.moving > 0 {
            moved_at = Instant::now();
        } else if moved_at.elapsed() > STALL_TIME {
            fail!(
                "node {node} still has {} replicas, and none is moving; `ninecell cluster status` may say why",
                own.replicas
            );
        }
        tokio::time::sleep(POLL).await;
    }
    if Layout(path).local_nodes().contains(&node) {
        local::discard(Layout(path), node)?;
    }
    connection::relist(admin, path).await
}
