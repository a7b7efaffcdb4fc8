//! The HTTP gateway of a node: JSON for any language, OGC API Features, vector tiles and the console.
//!
//! `endpoints` is the list of all that it serves, from which both the routes and the OpenAPI document are made. A
//! request passes the `guard`, becomes a `call`, and reaches the cluster through the client. `docs/http.md` is the
//! manual.

mod admin;
mod call;
mod console;
mod endpoints;
mod guard;
mod objects;
mod ogc;
mod openapi;
mod parameters;
mod problem;
mod queries;
mod reply;
mod rows;
mod server;
mod tiles;

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use ninecell_client::{Client, Role, Table};
use parking_lot::Mutex;
pub use server::{Tls, serve};
use tokio::sync::Semaphore;

/// So many requests that hold much memory are served at once, and the others wait.
const HEAVY_MAX: usize = 8;
/// The same for answers that stream, each of which holds a few pages.
const STREAMS_MAX: usize = 64;

/// What the gateway asks of the node that it runs in.
pub trait Host: Send + Sync {
    /// What the holder of a token may do, if anything.
    fn role_of(&self, token: &str) -> Option<Role>;

    /// A number that changes when any table does.
    fn generation(&self) -> u64;

    /// What keeps the node from being ready, if anything does.
    fn obstacle(&self) -> Option<String>;

    /// Its metrics, in the OpenMetrics text format.
    fn metrics(&self) -> BoxFuture<'_, String>;
}

struct Gateway {
    /// It may do anything, so each endpoint names the role that it takes.
    client: Client,
    host: Arc<dyn Host>,
    is_secure: bool,
    /// The tables that were opened in one generation, by their own spelling.
    tables: Mutex<(u64, HashMap<String, Table>)>,
    heavy: Arc<Semaphore>,
    streams: Arc<Semaphore>,
}

impl Gateway {
    fn new(client: Client, host: Arc<dyn Host>, is_secure: bool) -> Self {
        let [heavy, streams] = [HEAVY_MAX, STREAMS_MAX].map(|permits| Arc::new(Semaphore::new(permits)));
        Self { client, host, is_secure, tables: Mutex::default(), heavy, streams }
    }

    async fn table(&self, name: &str) -> ninecell_client::Result<Table> {
        let generation = self.host.generation();
        if let (known, tables) = &*self.tables.lock()
            && let Some(table) = tables.get(name).filter(|_| *known == generation)
        {
            return Ok(table.clone());
        }
        let table = self.client.table(name).await?;
        let (known, tables) = &mut *self.tables.lock();
        if std::mem::replace(known, generation) != generation {
            tables.clear();
        }
        Ok(tables.entry(table.name().into()).or_insert(table).clone())
    }
}
