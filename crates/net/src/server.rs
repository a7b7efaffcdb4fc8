//! Answers calls.

use std::net::SocketAddr;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quinn::{Connection, Endpoint, Incoming};
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::server::ParsedCertificate;
use tokio::sync::Semaphore;

use crate::certificates::ANY_NODE_NAME;
use crate::frames::{Inbox, Outbox};
use crate::transport::{Tls, bind, settings};
use crate::{Context, Credentials, Lane, NetError};

/// With this many calls of one connection unanswered, its streams are no longer read.
const OPEN_CALLS_MAX: usize = 16_384;

/// What the caller's certificate proves it to be.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Caller {
    /// A node of this cluster.
    Node,
    /// A client of this cluster.
    Client,
}

/// Turns requests into replies.
pub trait Service: Send + Sync + 'static {
    /// Answers one request, with at most [`FRAME_BYTES_MAX`](crate::FRAME_BYTES_MAX).
    ///
    /// The future is first polled by the task that reads the request's lane, so calls begin in the order
    /// sent, and one that is ready at once costs no task. That first poll must be brief.
    fn answer(self: Arc<Self>, caller: Caller, request: Bytes) -> BoxFuture<'static, Vec<u8>>;
}

/// A bound socket that accepts the cluster's own certificates only.
#[derive(Debug)]
pub struct Server(Endpoint);

impl Server {
    /// Binds to `address`.
    pub fn bind(address: SocketAddr, credentials: &Credentials) -> Result<Self, NetError> {
        let mut config = Tls::new(credentials)?.server()?;
        config.transport_config(settings(address));
        bind(address, Some(config)).map(Self)
    }

    /// The address that was bound.
    pub fn address(&self) -> Result<SocketAddr, NetError> {
        self.0.local_addr().context("cannot read the socket's address")
    }

    /// Answers calls until the server is closed.
    pub async fn serve(&self, service: Arc<dyn Service>) {
        while let Some(incoming) = self.0.accept().await {
            tokio::spawn(serve_connection(incoming, service.clone()));
        }
    }

    /// Tells the callers that the server is gone, so that they need not wait to find out.
    pub async fn close(&self) {
        self.0.close(0u8.into(), b"the node is stopping");
        self.0.wait_idle().await;
    }
}

async fn serve_connection(incoming: Incoming, service: Arc<dyn Service>) {
    let from = incoming.remote_address();
    let connection = match incoming.await {
        Ok(connection) => connection,
        Err(error) => return tracing::info!("a connection from {from} failed: {error}"),
    };
    let caller = if is_node(&connection).is_some() { Caller::Node } else { Caller::Client };
    let outbox = Outbox::new(&connection);
    let open_calls = Arc::new(Semaphore::new(OPEN_CALLS_MAX));
    while let Ok(stream) = connection.accept_uni().await {
        let (connection, service, outbox, open_calls) =
            (connection.clone(), service.clone(), outbox.clone(), open_calls.clone());
        tokio::spawn(async move {
            let mut inbox = Inbox::new(stream);
            while let Some((call, request)) = inbox.next().await {
                let mut reply = service.clone().answer(caller, request);
                match tokio::task::unconstrained(&mut reply).now_or_never() {
                    Some(reply) => outbox.send(Lane::Quick, call, reply),
                    None => {
                        let (outbox, permit) = (outbox.clone(), open_calls.clone().acquire_owned().await);
                        tokio::spawn(async move {
                            outbox.send(Lane::Quick, call, reply.await);
                            drop(permit);
                        });
                    }
                }
                // A full buffer of calls that are ready at once must not starve other tasks.
                for _ in 0..4 {
                    tokio::task::consume_budget().await;
                }
            }
            connection.close(0u8.into(), b"a stream broke");
        });
    }
}

fn is_node(connection: &Connection) -> Option<()> {
    let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
    let certificate = ParsedCertificate::try_from(chain.first()?).ok()?;
    rustls::client::verify_server_name(&certificate, &ServerName::try_from(ANY_NODE_NAME).ok()?).ok()
}
