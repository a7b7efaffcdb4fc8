//! A node's HTTP gateway. It has threads of its own, so that no request can hold up a heartbeat.

use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ninecell_client::{Client, Connection, Role};
use ninecell_http::{Host, Tls};
use ninecell_node::Node;
use tokio::runtime::Runtime;

use crate::{Context, Result};

/// Where and how a node serves HTTP.
pub(crate) struct Http {
    pub(crate) address: SocketAddr,
    pub(crate) tls: Option<Tls>,
    pub(crate) threads: usize,
}

/// It serves until it is dropped.
pub(crate) struct Gateway {
    pub(crate) client: Client,
    runtime: Option<Runtime>,
}

impl Gateway {
    pub(crate) fn start(
        Http { address, tls, threads }: Http,
        connection: &Connection,
        node: Arc<Node>,
    ) -> Result<Self> {
        let doing = format!("cannot listen on TCP {address}, which `http` in the node's config changes");
        let listener = TcpListener::bind(address)
            .and_then(|own| own.set_nonblocking(true).map(|()| own))
            .context(&doing)?;
        let gateway = Self { client: Client::new(connection)?, runtime: Some(crate::run::runtime(threads)?) };
        node.serve_reads_of(&gateway.client);
        let within = gateway.runtime.as_ref().map(Runtime::enter);
        let listener = tokio::net::TcpListener::from_std(listener).context(doing)?;
        tokio::spawn(ninecell_http::serve(listener, tls, gateway.client.clone(), Arc::new(Own(node))));
        drop(within);
        Ok(gateway)
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

struct Own(Arc<Node>);

impl Host for Own {
    fn role_of(&self, token: &str) -> Option<Role> {
        self.0.role_of_token(token)
    }

    fn generation(&self) -> u64 {
        self.0.generation()
    }

    fn obstacle(&self) -> Option<String> {
        self.0.obstacle()
    }

    fn metrics(&self) -> BoxFuture<'_, String> {
        self.0.metrics().boxed()
    }
}
