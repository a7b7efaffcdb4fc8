//! How a change to a table or to the registry gets from the meta group to the nodes and regions.
//!
//! Each node polls the meta group for both, and at once when it is nudged. So a change that has
//! committed is carried out whoever crashes, and by a node that was away too.
//!
//! - A region's leader logs a later revision, so that all replicas take it on at one position. A request
//!   that names a revision makes it do so first. Segments say which columns they have, so a new column
//!   rewrites nothing, and the upkeep rewrites the files whose families are out of date.
//! - The replicas of a dropped table are destroyed. Table ids are never reused, so that needs no tombstone.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ninecell_client::routing::Retry;
use ninecell_model::wire::Refusal;
use ninecell_model::{Revision, Table, TableId, invalid};
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use crate::host::Host;
use crate::protocol::{Command, Poll};
use crate::registry::Registry;
use crate::replica::Replica;
use crate::state::View;

const POLL_PAUSE: Duration = Duration::from_secs(1);
const POLL_TIMEOUT: Duration = Duration::from_secs(2);

/// The tables and the registry, as the meta group had them at one time.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Roster {
    pub(crate) generation: u64,
    pub(crate) last_table: TableId,
    pub(crate) tables: HashMap<TableId, Arc<Table>>,
    pub(crate) registry: Arc<Registry>,
}

impl Roster {
    /// A table that is newer than the roster is taken to exist.
    pub(crate) fn check_exists(&self, table: TableId) -> Result<(), Refusal> {
        // The meta group's region belongs to no table.
        let is_dropped = (TableId(1)..=self.last_table).contains(&table) && !self.tables.contains_key(&table);
        if is_dropped { Err(Refusal::NoSuchTable("the table has been dropped".into())) } else { Ok(()) }
    }
}

pub(crate) async fn keep_polling(host: Arc<Host>) {
    loop {
        let _ = poll(&host).await;
        sleep(POLL_PAUSE).await;
    }
}

/// Learns of the changes to tables so far, and removes what this node has of those that were dropped.
pub(crate) async fn poll(host: &Arc<Host>) -> Result<(), Refusal> {
    let news = host.router.ask_meta(&Poll(host.roster().generation), &mut Retry::new(POLL_TIMEOUT)).await;
    host.learn_roster(news.map_err(|error| Refusal::Busy(error.to_string()))?);
    host.save_registry().await;
    let roster = host.roster();
    for replica in host.replicas() {
        if roster.check_exists(replica.state.view().region.table).is_err() {
            host.destroy(replica).await?;
        }
    }
    host.workload.retain(|table| roster.check_exists(table).is_ok());
    Ok(())
}

impl Replica {
    /// Like [`lead`](Self::lead), with a table of at least this revision.
    pub(crate) async fn lead_at(&self, revision: Revision) -> Result<Arc<View>, Refusal> {
        let view = self.lead().await?;
        if view.has(revision) {
            return Ok(view);
        }
        Box::pin(async {
            poll(&self.state.host).await?;
            self.revise().await?;
            let view = self.lead().await?;
            if view.has(revision) {
                Ok(view)
            } else {
                Err(invalid!("the table has no revision {revision}").into())
            }
        })
        .await
    }

    /// Logs the latest revision that this node knows, if the region lacks it.
    pub(crate) async fn revise(&self) -> Result<(), Refusal> {
        let (view, roster) = (self.state.view(), self.state.host.roster());
        match roster.tables.get(&view.region.table).filter(|table| !view.has(table.revision)) {
            Some(table) => self.propose(&Command::Revise(table.clone())).await.map(drop),

            None => roster.check_exists(view.region.table),
        }
    }
}
