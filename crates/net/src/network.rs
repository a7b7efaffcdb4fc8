//! Makes calls.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::{Mutex, RwLock};
use quinn::{ClientConfig, Connection, Endpoint};
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::certificates::{ANY_NODE_NAME, node_name};
use crate::frames::{DECLINED, Frame, Inbox, Outbox, close};
use crate::transport::{Tls, bind, settings};
use crate::{CallError, Caller, Context, Credentials, FRAME_BYTES_MAX, Identity, Lane, NetError, Service};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);
/// After a failure, a call waits only this long for a node, and the attempt goes on without it.
const SUSPECT_TIMEOUT: Duration = Duration::from_millis(50);
/// After so many calls that came one at a time, the next does not wait for others to share its packet.
const LONE_CALLS: u64 = 8;

/// The way to a cluster's nodes. Connections are made when needed, and made again when lost.
pub struct Network {
    dialer: Arc<Dialer>,
    peers: RwLock<BTreeMap<u32, Arc<Peer>>>,
    local: OnceLock<Local>,
}

/// The node that runs in this process.
struct Local {
    caller: Caller,
    service: Weak<dyn Service>,
    takes: fn(&[u8]) -> bool,
}

struct Dialer {
    config: RwLock<(ClientConfig, Caller)>,
    endpoints: Mutex<HashMap<IpAddr, Endpoint>>,
}

type Dialing = Shared<BoxFuture<'static, Result<Arc<Link>, NetError>>>;

struct Peer {
    node: u32,
    address: String,
    link: Mutex<Option<Dialing>>,
    is_suspect: AtomicBool,
}

struct Link {
    connection: Connection,
    outbox: Outbox<()>,
    calls: Arc<Mutex<Calls>>,
}

#[derive(Default)]
struct Calls {
    last: u64,
    /// A reply that was declined comes as `None`.
    waiting: HashMap<u64, oneshot::Sender<Option<Bytes>>>,
    /// The last call that was made while another was open.
    last_overlapping: u64,
    is_closed: bool,
}

/// Withdraws a call whose caller has stopped waiting. Otherwise retries would pile up behind a slow node.
struct OpenCall<'a>(&'a Link, u64);

impl Drop for OpenCall<'_> {
    fn drop(&mut self) {
        let Self(link, call) = *self;
        if link.calls.lock().waiting.remove(&call).is_some() {
            link.outbox.withdraw(call);
        }
    }
}

impl Network {
    /// A network of nodes, each with its `host:port`.
    pub fn new(
        credentials: &Credentials,
        nodes: impl IntoIterator<Item = (u32, String)>,
    ) -> Result<Self, NetError> {
        let dialer = Dialer { config: RwLock::new(configure(credentials)?), endpoints: Mutex::default() };
        let network = Self { dialer: Arc::new(dialer), peers: RwLock::default(), local: OnceLock::new() };
        network.set_nodes(nodes);
        Ok(network)
    }

    /// From now on, those requests to the node that these credentials stand for which it `takes` go straight to
    /// `service`. They run on the caller's task, and are cancelled with it.
    pub fn set_local(&self, service: Weak<dyn Service>, takes: fn(&[u8]) -> bool) {
        self.local.get_or_init(|| Local { caller: self.holder(), service, takes });
    }

    /// Whom the credentials stand for, and until when.
    pub fn holder(&self) -> Caller {
        self.dialer.config.read().1
    }

    /// Makes new connections with other credentials. The old ones end with their last calls.
    pub fn set_credentials(&self, credentials: &Credentials) -> Result<(), NetError> {
        *self.dialer.config.write() = configure(credentials)?;
        self.peers.read().values().for_each(|peer| *peer.link.lock() = None);
        Ok(())
    }

    /// Replaces the nodes. Those that keep their address keep their connection.
    pub fn set_nodes(&self, nodes: impl IntoIterator<Item = (u32, String)>) {
        let mut peers = self.peers.write();
        let peer = |(node, address): (u32, String)| {
            let known = peers.get(&node).filter(|peer| peer.address == address).cloned();
            let new = || Arc::new(Peer { node, address, link: Mutex::default(), is_suspect: false.into() });
            (node, known.unwrap_or_else(new))
        };
        *peers = nodes.into_iter().map(peer).collect();
    }

    /// The nodes' numbers and addresses.
    pub fn nodes(&self) -> Vec<(u32, String)> {
        self.peers.read().values().map(|peer| (peer.node, peer.address.clone())).collect()
    }

    /// Whether it has an address for `node`.
    pub fn knows(&self, node: u32) -> bool {
        self.peers.read().contains_key(&node)
    }

    /// Sends a request to whichever node of the cluster is at `address`, on a connection of its own.
    pub async fn call_address(&self, address: String, request: Vec<u8>) -> Result<Bytes, CallError> {
        let link = self.dialer.clone().dial(ANY_NODE_NAME.into(), address).await?;
        link.call(Lane::Quick, request).await?.ok_or(CallError::Declined)
    }

    /// Sends a request and waits for its reply, for as long as the node shows signs of life.
    pub async fn call(&self, node: u32, lane: Lane, request: Vec<u8>) -> Result<Bytes, CallError> {
        if request.len() > FRAME_BYTES_MAX {
            return Err(CallError::TooLarge(request.len()));
        }
        if let Some(Local { caller, service, takes }) = self.local.get()
            && caller.identity == Identity::Node(node)
            && takes(&request)
            && let Some(service) = service.upgrade()
        {
            return Ok(service.answer(*caller, request.into()).await.into());
        }
        let peer = self.peers.read().get(&node).cloned();
        let peer = peer.ok_or_else(|| NetError(format!("node {node} is not known to be in the cluster")))?;
        let reply = async { peer.link(&self.dialer).await?.call(lane, request).await }.await;
        peer.is_suspect.store(reply.is_err(), Ordering::Relaxed);
        reply
            .context(format_args!("cannot reach node {node} at {}", peer.address))?
            .ok_or(CallError::Declined)
    }
}

fn configure(credentials: &Credentials) -> Result<(ClientConfig, Caller), NetError> {
    let (config, holder) = (Tls::new(credentials)?.client()?, credentials.holder()?);
    if holder.expires <= SystemTime::now() {
        return Err(NetError("the certificate has expired; an admin can issue another".into()));
    }
    Ok((config, holder))
}

impl Peer {
    async fn link(&self, dialer: &Arc<Dialer>) -> Result<Arc<Link>, NetError> {
        let dialing = {
            let mut current = self.link.lock();
            match current.as_ref().map(|dialing| (dialing, dialing.peek())) {
                Some((_, Some(Ok(link)))) if !link.calls.lock().is_closed => return Ok(link.clone()),
                Some((dialing, None)) => dialing.clone(),
                _ => {
                    let dialing =
                        dialer.clone().dial(node_name(self.node), self.address.clone()).boxed().shared();
                    tokio::spawn(dialing.clone());
                    current.insert(dialing).clone()
                }
            }
        };
        let patience = if self.is_suspect.load(Ordering::Relaxed) { SUSPECT_TIMEOUT } else { Duration::MAX };
        timeout(patience, dialing).await.unwrap_or_else(|_| Err(no_answer()))
    }
}

fn no_answer() -> NetError {
    NetError("it does not answer".into())
}

impl Dialer {
    async fn dial(self: Arc<Self>, name: String, address: String) -> Result<Arc<Link>, NetError> {
        let found = tokio::net::lookup_host(address).await.context("cannot look it up")?;
        let remote = preferred(found).ok_or_else(|| NetError("its name has no address".into()))?;
        let local = match (remote.is_ipv4(), remote.ip().is_loopback()) {
            (true, true) => IpAddr::from(Ipv4Addr::LOCALHOST),
            (true, false) => Ipv4Addr::UNSPECIFIED.into(),
            (false, true) => Ipv6Addr::LOCALHOST.into(),
            (false, false) => Ipv6Addr::UNSPECIFIED.into(),
        };
        let mut config = self.config.read().0.clone();
        config.transport_config(settings(SocketAddr::new(local, 0)));
        let connecting = self.endpoint(local)?.connect_with(config, remote, &name);
        let connecting = connecting.context("cannot connect")?;
        let connection = timeout(CONNECT_TIMEOUT, connecting).await.map_err(|_| no_answer())?;
        Ok(Arc::new(Link::new(connection.context("the handshake failed")?)))
    }

    fn endpoint(&self, local: IpAddr) -> Result<Endpoint, NetError> {
        let mut endpoints = self.endpoints.lock();
        if let Some(endpoint) = endpoints.get(&local) {
            return Ok(endpoint.clone());
        }
        let endpoint = bind(SocketAddr::new(local, 0), None)?;
        Ok(endpoints.entry(local).or_insert(endpoint).clone())
    }
}

/// Which of a name's addresses is used, by the node that listens and by its callers: the first of IPv4,
/// or else the first.
pub fn preferred(addresses: impl Iterator<Item = SocketAddr>) -> Option<SocketAddr> {
    addresses.min_by_key(SocketAddr::is_ipv6)
}

impl Link {
    fn new(connection: Connection) -> Self {
        let calls = Arc::new(Mutex::default());
        tokio::spawn(read_replies(connection.clone(), Arc::clone(&calls)));
        Self { outbox: Outbox::new(&connection, Duration::MAX), connection, calls }
    }

    async fn call(&self, lane: Lane, request: Vec<u8>) -> Result<Option<Bytes>, NetError> {
        let (sender, reply) = oneshot::channel();
        let _open = {
            let mut calls = self.calls.lock();
            calls.last += 1;
            let call = calls.last;
            if calls.is_closed {
                drop(sender);
            } else {
                if !calls.waiting.is_empty() {
                    calls.last_overlapping = call;
                } else if call > calls.last_overlapping + LONE_CALLS {
                    self.outbox.hurry();
                }
                calls.waiting.insert(call, sender);
                self.outbox.send(lane, Frame { call, body: Some(request), receipt: () });
            }
            OpenCall(self, call)
        };
        reply.await.map_err(|_| {
            let reason = self.connection.close_reason().map(|reason| reason.to_string());
            NetError(format!("the connection was lost: {}", reason.unwrap_or_default()))
        })
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.connection.close(0u8.into(), b"");
    }
}

async fn read_replies(connection: Connection, calls: Arc<Mutex<Calls>>) {
    while let Ok(stream) = connection.accept_uni().await {
        let (connection, calls) = (connection.clone(), calls.clone());
        tokio::spawn(async move {
            let mut inbox = Inbox::new(stream);
            while let Some((call, reply)) = next_reply(&mut inbox).await {
                // The caller may have stopped waiting.
                let _ = calls.lock().waiting.remove(&call).map(|caller| caller.send(reply));
            }
            close(&connection);
        });
    }
    let mut calls = calls.lock();
    calls.is_closed = true;
    calls.waiting.clear();
}

async fn next_reply(inbox: &mut Inbox) -> Option<(u64, Option<Bytes>)> {
    let (call, length) = inbox.header().await?;
    Some((call, if length == DECLINED { None } else { Some(inbox.body(length).await?) }))
}
