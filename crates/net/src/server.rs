//! Answers calls.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use quinn::{Connection, Endpoint, Incoming, ServerConfig};
use rustls::pki_types::CertificateDer;
use tokio::time::timeout;

use crate::frames::{Frame, Inbox, Outbox, close};
use crate::load::{Load, Shared, Unsent};
use crate::transport::{Tls, bind, settings};
use crate::{Caller, Context, Credentials, Lane, NetError};

/// A caller that reads none of its replies for this long loses its connection.
const READ_PATIENCE: Duration = Duration::from_secs(10);
/// So does a client that takes this long over one request, for which room is being held.
const SEND_PATIENCE: Duration = Duration::from_secs(60);
/// After a call that kept the thread for this long, the socket and the timers get their turn.
const TURN: Duration = Duration::from_millis(1);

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
        bind(address, Some(config(address, credentials)?)).map(Self)
    }

    /// Shows other credentials to those who connect from now on.
    pub fn set_credentials(&self, credentials: &Credentials) -> Result<(), NetError> {
        self.0.set_server_config(Some(config(self.address()?, credentials)?));
        Ok(())
    }

    /// The address that was bound.
    pub fn address(&self) -> Result<SocketAddr, NetError> {
        self.0.local_addr().context("cannot read the socket's address")
    }

    /// Answers calls until the server is closed.
    pub async fn serve(&self, service: Arc<dyn Service>) {
        let shared = Shared::new();
        while let Some(incoming) = self.0.accept().await {
            tokio::spawn(serve_connection(incoming, service.clone(), shared.clone()));
        }
    }

    /// Tells the callers that the server is gone, so that they need not wait to find out.
    pub async fn close(&self) {
        self.0.close(0u8.into(), b"the node is stopping");
        self.0.wait_idle().await;
    }
}

async fn serve_connection(incoming: Incoming, service: Arc<dyn Service>, shared: Shared) {
    let from = incoming.remote_address();
    let connection = match incoming.await {
        Ok(connection) => connection,
        Err(error) => return tracing::info!("a connection from {from} failed: {error}"),
    };
    let Some(caller) = caller_of(&connection) else { return };
    let outbox = Outbox::new(&connection, READ_PATIENCE);
    let session = Arc::new(Session { service, caller, outbox, load: Load::new(caller, shared) });
    while let Ok(stream) = connection.accept_uni().await {
        let (connection, session) = (connection.clone(), session.clone());
        tokio::spawn(async move {
            let mut inbox = Inbox::new(stream);
            while session.begin_call(&mut inbox).await.is_some() {
                // A full buffer of calls that are ready at once must not starve other tasks. Their replies leave when
                // this one yields, so the caller has work while the rest are answered.
                for _ in 0..16 {
                    tokio::task::consume_budget().await;
                }
            }
            close(&connection);
        });
    }
}

/// The serving end of one connection.
struct Session {
    service: Arc<dyn Service>,
    caller: Caller,
    outbox: Outbox<Unsent>,
    load: Arc<Load>,
}

impl Session {
    /// Reads a request, and answers it or leaves that to a task. Returns `None` if the stream is at its end.
    async fn begin_call(self: &Arc<Self>, inbox: &mut Inbox) -> Option<()> {
        let (call, length) = inbox.header().await?;
        let room = self.load.admit(length).await;
        let request = match room {
            Some(_) => timeout(SEND_PATIENCE, inbox.body(length)).await.ok()??,
            None => inbox.body(length).await?,
        };
        let (began, mut reply) = (Instant::now(), self.service.clone().answer(self.caller, request));
        let ready = tokio::task::unconstrained(&mut reply).now_or_never();
        let was_slow = began.elapsed() > TURN;
        match ready {
            // The requests that came with it are answered before the writer's turn anyway.
            Some(reply) => {
                self.outbox.hurry();
                self.reply(call, reply);
            }
            None => {
                let (session, place) = (self.clone(), self.load.keep_open(length).await);
                tokio::spawn(async move {
                    session.reply(call, reply.await);
                    drop((room, place));
                });
            }
        }
        if was_slow {
            tokio::task::yield_now().await;
        }
        Some(())
    }

    fn reply(&self, call: u64, reply: Vec<u8>) {
        let (body, receipt) = self.load.queue(reply);
        self.outbox.send(Lane::Quick, Frame { call, body, receipt });
    }
}

fn caller_of(connection: &Connection) -> Option<Caller> {
    let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
    Caller::of(chain.first()?)
}

fn config(address: SocketAddr, credentials: &Credentials) -> Result<ServerConfig, NetError> {
    let mut config = Tls::new(credentials)?.server()?;
    config.transport_config(settings(address));
    Ok(config)
}
