//! QUIC and TLS settings.

use std::net::{SocketAddr, UdpSocket};
use std::sync::Arc;
use std::time::Duration;

use quinn::congestion::CubicConfig;
use quinn::crypto::rustls::{QuicClientConfig, QuicServerConfig};
use quinn::{
    AckFrequencyConfig, ClientConfig, Endpoint, EndpointConfig, ServerConfig, TokioRuntime, TransportConfig,
};
use rustls::RootCertStore;
use rustls::crypto::{CryptoProvider, ring};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;

use crate::{Context, Credentials, NetError};

/// The versions of the wire format that this build speaks, the newest first. The handshake picks the first
/// that both ends have, and fails if there is none.
const PROTOCOLS: [&[u8]; 1] = [b"ninecell/1"];

/// A dead process sends nothing, so this is how long its callers wait. It is about one Raft election.
const IDLE_TIMEOUT: Duration = Duration::from_millis(1500);
const KEEP_ALIVE: Duration = Duration::from_millis(400);

/// Up to so many packets wait for a reply to carry their acknowledgement, which then needs no packet of its own.
const UNACKNOWLEDGED_MAX: u32 = 6;
/// A sender whose window has shrunk to fewer packets than that stalls for this long.
const ACKNOWLEDGEMENT_DELAY: Duration = Duration::from_millis(5);
/// The usual first window, which quinn counts in packets of the usual size.
const FIRST_WINDOW_PACKETS: u64 = 10;

/// quinn sends up to ten packets in one call, and together they must fit in one 64 KiB datagram.
const LOOPBACK_PACKET_BYTES: u16 = if cfg!(target_os = "linux") { 6400 } else { 1452 };
const SOCKET_BUFFER_BYTES: usize = 4 << 20;

/// Credentials, parsed.
pub(crate) struct Tls {
    provider: Arc<CryptoProvider>,
    roots: Arc<RootCertStore>,
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

impl Tls {
    pub(crate) fn new(credentials: &Credentials) -> Result<Self, NetError> {
        let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes());
        let mut roots = RootCertStore::empty();
        let authority =
            certificate(&credentials.authority).context("cannot read the authority's certificate")?;
        roots.add(authority).context("cannot use the authority's certificate")?;
        let cipher_suites = vec![
            ring::cipher_suite::TLS13_AES_128_GCM_SHA256,
            ring::cipher_suite::TLS13_CHACHA20_POLY1305_SHA256,
        ];
        #[expect(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds with only a C compiler"
        )]
        let provider = Arc::new(CryptoProvider { cipher_suites, ..ring::default_provider() });
        Ok(Self {
            provider,
            roots: Arc::new(roots),
            chain: vec![certificate(&credentials.certificate).context("cannot read the certificate")?],
            key: PrivateKeyDer::from_pem_slice(credentials.key.as_bytes())
                .context("cannot read the private key")?,
        })
    }

    pub(crate) fn client(&self) -> Result<ClientConfig, NetError> {
        let mut tls = rustls::ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|tls| {
                tls.with_root_certificates(self.roots.clone())
                    .with_client_auth_cert(self.chain.clone(), self.key.clone_key())
            })
            .context("cannot use the credentials")?;
        tls.alpn_protocols = PROTOCOLS.map(Vec::from).into();
        Ok(ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).context("cannot set up TLS")?)))
    }

    pub(crate) fn server(&self) -> Result<ServerConfig, NetError> {
        let verifier = WebPkiClientVerifier::builder_with_provider(self.roots.clone(), self.provider.clone());
        let verifier = verifier.build().context("cannot use the authority's certificate")?;
        let mut tls = rustls::ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&rustls::version::TLS13])
            .and_then(|tls| {
                tls.with_client_cert_verifier(verifier)
                    .with_single_cert(self.chain.clone(), self.key.clone_key())
            })
            .context("cannot use the credentials")?;
        tls.alpn_protocols = PROTOCOLS.map(Vec::from).into();
        Ok(ServerConfig::with_crypto(Arc::new(QuicServerConfig::try_from(tls).context("cannot set up TLS")?)))
    }
}

/// The settings for connections on a socket bound to `local`.
pub(crate) fn settings(local: SocketAddr) -> Arc<TransportConfig> {
    let mut transport = TransportConfig::default();
    transport
        .max_concurrent_bidi_streams(0u8.into())
        .max_concurrent_uni_streams(2u8.into())
        .stream_receive_window((3u32 << 20).into())
        .max_idle_timeout(IDLE_TIMEOUT.try_into().ok())
        .keep_alive_interval(Some(KEEP_ALIVE))
        .initial_rtt(Duration::from_millis(30));
    let mut acknowledgements = AckFrequencyConfig::default();
    acknowledgements
        .ack_eliciting_threshold(UNACKNOWLEDGED_MAX.into())
        .max_ack_delay(Some(ACKNOWLEDGEMENT_DELAY));
    transport.ack_frequency_config(Some(acknowledgements));
    if local.ip().is_loopback() {
        transport
            .initial_mtu(LOOPBACK_PACKET_BYTES)
            .min_mtu(LOOPBACK_PACKET_BYTES)
            .mtu_discovery_config(None);
        let mut congestion = CubicConfig::default();
        congestion.initial_window(FIRST_WINDOW_PACKETS * u64::from(LOOPBACK_PACKET_BYTES));
        transport.initial_rtt(Duration::from_millis(10)).congestion_controller_factory(Arc::new(congestion));
    }
    Arc::new(transport)
}

pub(crate) fn bind(local: SocketAddr, server: Option<ServerConfig>) -> Result<Endpoint, NetError> {
    let open = || {
        let socket = UdpSocket::bind(local)?;
        // The system grants as much of these as it allows, and some refuse instead. Either will do.
        let options = socket2::SockRef::from(&socket);
        let _ = options.set_recv_buffer_size(SOCKET_BUFFER_BYTES);
        let _ = options.set_send_buffer_size(SOCKET_BUFFER_BYTES);
        let mut config = EndpointConfig::default();
        config.max_udp_payload_size(LOOPBACK_PACKET_BYTES).expect("it lies within QUIC's bounds");
        Endpoint::new(config, server, socket, Arc::new(TokioRuntime))
    };
    open().context(format_args!("cannot listen on UDP {local}"))
}
