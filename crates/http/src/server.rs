//! Accepts connections, and bounds how many there are and how long they may stall.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use ninecell_client::Client;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::ServerConfig;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};

use crate::{Gateway, Host, endpoints};

const CONNECTIONS_MAX: usize = 2_048;
/// A connection is closed if it takes this long over its handshake or its next request's headers.
const IDLE_TIME: Duration = Duration::from_secs(30);
/// The same if it reads nothing of an answer for this long.
const STALL_TIME: Duration = Duration::from_secs(60);
const HEADER_BYTES_MAX: usize = 128 << 10;

/// A certificate for HTTPS, with its key.
#[derive(Clone)]
pub struct Tls(TlsAcceptor);

impl Tls {
    /// Reads a chain of certificates and a private key, both in PEM.
    pub fn new(certificates: &[u8], key: &[u8]) -> io::Result<Self> {
        let chain = CertificateDer::pem_slice_iter(certificates)
            .collect::<Result<_, _>>()
            .map_err(io::Error::other)?;
        let key = PrivateKeyDer::from_pem_slice(key)
            .map_err(|_| io::Error::other("the key is not a private key in PEM"))?;
        #[expect(deprecated, reason = "it takes ring, as the cluster's own connections do")]
        let config = ServerConfig::builder().with_no_client_auth().with_single_cert(chain, key);
        Ok(Self(Arc::new(config.map_err(io::Error::other)?).into()))
    }
}

/// Answers requests for ever. Without `tls`, the listener must be on loopback.
pub async fn serve(listener: TcpListener, tls: Option<Tls>, client: Client, host: Arc<dyn Host>) {
    let routes = endpoints::routes(Arc::new(Gateway::new(client, host, tls.is_some())));
    let room = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    while let Ok(permit) = room.clone().acquire_owned().await {
        // The process may be out of files for a while.
        let Ok((socket, _)) = listener.accept().await else {
            sleep(Duration::from_millis(50)).await;
            continue;
        };
        let (tls, routes) = (tls.clone(), routes.clone());
        tokio::spawn(async move {
            let _ = (converse(socket, tls, routes).await, permit);
        });
    }
}

async fn converse(socket: TcpStream, tls: Option<Tls>, routes: Router) -> io::Result<()> {
    socket.set_nodelay(true)?;
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(STALL_TIME))?;
    match tls {
        Some(Tls(acceptor)) => answer(timeout(IDLE_TIME, acceptor.accept(socket)).await??, routes).await,
        None => answer(socket, routes).await,
    }
}

async fn answer(socket: impl AsyncRead + AsyncWrite + Unpin, routes: Router) -> io::Result<()> {
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(HEADER_BYTES_MAX);
    builder
        .serve_connection(TokioIo::new(socket), TowerToHyperService::new(routes))
        .await
        .map_err(io::Error::other)
}
