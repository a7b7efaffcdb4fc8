//! The entry point: a cluster and its tables.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ninecell_model::limits::SPREAD_MAX;
use ninecell_model::wire::{CreateTable, Describe, Description, DropTable, ListTables, NodeStatus, Ping};
use ninecell_model::{KeySample, NodeId, Schema};

use crate::routing::{Retry, Router, Routes};
use crate::session::{Session, unique};
use crate::{Connection, Result, Table};

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(15);
/// A new table is spread over so many regions for each node, if each then gets enough rows.
const SPREAD_PER_NODE: usize = 4;
const SPREAD_ROWS_MIN: u64 = 100_000;

/// A handle on a cluster. Clones share its connections.
#[derive(Clone)]
pub struct Client {
    pub(crate) router: Arc<Router>,
    pub(crate) session: Arc<Session>,
    pub(crate) timeout: Duration,
}

impl Client {
    /// A client of the cluster whose folder or connection file is at `path`. Nodes are contacted on first use.
    pub fn connect(path: impl AsRef<Path>) -> Result<Self> {
        Self::new(&Connection::load(path.as_ref())?)
    }

    /// A client of the cluster that `connection` describes. Nodes are contacted on first use.
    pub fn new(connection: &Connection) -> Result<Self> {
        let router = Arc::new(Router::new(connection)?);
        Ok(Self { router, session: Arc::new(Session::new()), timeout: DEFAULT_TIMEOUT })
    }

    /// A handle whose calls give up after `timeout`, retries included. The default is 15 seconds.
    /// Tables opened through it inherit the timeout.
    #[must_use]
    pub fn with_timeout(&self, timeout: Duration) -> Self {
        Self { timeout, ..self.clone() }
    }

    /// Creates a table, with one row region and an id region for each node, up to eight. One that is keyed by
    /// its id alone begins as a single region.
    pub async fn create_table(&self, name: &str, schema: Schema) -> Result<Table> {
        self.create_table_for(name, schema, KeySample::default()).await
    }

    /// Creates a table for the rows whose row keys are sampled, and spreads it over the nodes in advance.
    pub async fn create_table_for(&self, name: &str, schema: Schema, sample: KeySample) -> Result<Table> {
        ninecell_model::Table::check_name(name)?;
        let (rows, sample) = (sample.rows(), sample.sorted());
        let mut regions = sample.len().min((rows / SPREAD_ROWS_MIN) as usize).min(SPREAD_MAX);
        if regions > 1 {
            self.retry().attempt(self.router.discover(NodeId(0))).await?;
            regions = regions.min(SPREAD_PER_NODE * self.router.nodes().count());
        }
        let boundary = |region: usize| {
            let place = region * sample.len() / regions;
            schema.separator(schema.queried_kind(), &sample[place - 1], &sample[place])
        };
        let spread = (1..regions).map(boundary).collect();
        let call = CreateTable { name: name.into(), schema, spread, token: unique() };
        Ok(self.open(self.router.ask_meta(&call, &mut self.retry()).await?))
    }

    /// Opens the table of this name, whatever its case. Keep the handle: it caches where the rows are.
    pub async fn table(&self, name: &str) -> Result<Table> {
        Ok(self.open(self.router.ask_meta(&Describe::Named(name.into()), &mut self.retry()).await?))
    }

    /// Removes a table and all its rows, for good.
    pub async fn drop_table(&self, name: &str) -> Result<()> {
        let call = DropTable { table: self.table(name).await?.routes.table().id, token: unique() };
        self.router.ask_meta(&call, &mut self.retry()).await
    }

    /// The name and the schema of every table, in the order of their creation.
    pub async fn tables(&self) -> Result<Vec<(String, Schema)>> {
        let tables = self.router.ask_meta(&ListTables, &mut self.retry()).await?;
        Ok(tables.iter().map(|table| (table.name.clone(), table.schema.clone())).collect())
    }

    /// Asks one node how it is, once.
    pub async fn ping(&self, node: NodeId) -> Result<NodeStatus> {
        Ok(self.retry().attempt(self.router.ask(node, &Ping)).await??)
    }

    /// Asks every node how it is, once.
    pub async fn status(&self) -> Vec<(NodeId, Result<NodeStatus>)> {
        let _ = self.retry().attempt(self.router.discover(NodeId(0))).await;
        join_all(self.router.nodes().map(|node| async move { (node, self.ping(node).await) })).await
    }

    pub(crate) fn open(&self, description: Description) -> Table {
        let routes = Arc::new(Routes::new(self.router.clone(), description));
        Table { routes, session: self.session.clone(), timeout: self.timeout }
    }

    pub(crate) fn retry(&self) -> Retry {
        Retry::new(self.timeout)
    }
}
