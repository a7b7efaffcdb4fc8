use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all, try_join_all};
use tokio::sync::Semaphore;
use tokio::time::{sleep, timeout};

use crate::load::{ALL_REPLIES_BYTES, LARGE_REQUESTS_BYTES};
use crate::{
    Authority, CallError, Caller, Credentials, FRAME_BYTES_MAX, Identity, Lane, Network, Server, Service,
};

/// Replies with whether the caller is a node, and then the request.
struct Echo;

impl Service for Echo {
    fn answer(self: Arc<Self>, caller: Caller, request: Bytes) -> BoxFuture<'static, Vec<u8>> {
        async move {
            if request.len() % 2 == 1 {
                tokio::task::yield_now().await;
            }
            [&[u8::from(caller.is_node())], &request[..]].concat()
        }
        .boxed()
    }
}

/// Holds each request that is not empty until it is let through, and replies with a megabyte.
struct Gate {
    arrived: AtomicUsize,
    turns: Semaphore,
}

const HOUR: Duration = Duration::from_secs(3_600);
const MEGABYTE: usize = 1 << 20;

impl Service for Gate {
    fn answer(self: Arc<Self>, _: Caller, request: Bytes) -> BoxFuture<'static, Vec<u8>> {
        async move {
            if !request.is_empty() {
                self.arrived.fetch_add(1, Relaxed);
                let _ = self.turns.acquire().await;
            }
            vec![0; MEGABYTE]
        }
        .boxed()
    }
}

impl Gate {
    /// A gate at node 1, and a way to it for each of `callers`.
    fn start<const N: usize>(callers: [Identity; N]) -> (Arc<Self>, [Network; N]) {
        let (authority, gate) =
            (Authority::generate().unwrap(), Arc::new(Self { arrived: 0.into(), turns: Semaphore::new(0) }));
        let (_, address) = serve(&authority.issue(Identity::Node(1), HOUR).unwrap(), gate.clone());
        let network =
            |caller| Network::new(&authority.issue(caller, HOUR).unwrap(), [(1, address.clone())]).unwrap();
        (gate, callers.map(network))
    }

    async fn until_arrived(&self, requests: usize) {
        while self.arrived.load(Relaxed) < requests {
            sleep(Duration::from_millis(5)).await;
        }
    }
}

fn start(credentials: &Credentials) -> (Arc<Server>, String) {
    serve(credentials, Arc::new(Echo))
}

fn serve(credentials: &Credentials, service: Arc<dyn Service>) -> (Arc<Server>, String) {
    let server = Arc::new(Server::bind("127.0.0.1:0".parse().unwrap(), credentials).unwrap());
    let (address, serving) = (server.address().unwrap().to_string(), server.clone());
    tokio::spawn(async move { serving.serve(service).await });
    (server, address)
}

#[tokio::test]
async fn concurrent_calls_of_all_sizes_get_their_own_replies() {
    let authority = Authority::generate().unwrap();
    let (server, address) = start(&authority.issue(Identity::Node(1), HOUR).unwrap());
    let network = Network::new(&authority.issue(Identity::Client(1), HOUR).unwrap(), [(1, address)]).unwrap();
    let requests: Vec<_> =
        (0..23u8).flat_map(|bits| [vec![bits; 1 << bits], vec![bits; (1 << bits) - 1]]).collect();
    let calls = requests.iter().map(|request| network.call(1, Lane::Quick, request.clone()));
    for (request, reply) in requests.iter().zip(try_join_all(calls).await.unwrap()) {
        assert!(reply[1..] == request[..]);
    }

    let oversized = network.call(1, Lane::Bulk, vec![0; FRAME_BYTES_MAX + 1]).await.unwrap_err();
    assert_eq!(oversized, CallError::TooLarge(FRAME_BYTES_MAX + 1));
    server.close().await;
    assert!(network.call(1, Lane::Quick, Vec::new()).await.is_err());
}

#[tokio::test]
async fn large_requests_wait_unread_while_small_ones_and_nodes_pass_and_those_given_up_are_never_sent() {
    let (gate, [client, node]) = Gate::start([Identity::Client(1), Identity::Node(2)]);
    let large = async |network: &Network| network.call(1, Lane::Bulk, vec![0; MEGABYTE]).await;
    let room = LARGE_REQUESTS_BYTES / MEGABYTE;
    let others = async {
        gate.until_arrived(room).await;
        let impatient = (0..20).map(|_| timeout(Duration::from_millis(200), large(&client)));
        assert!(join_all(impatient).await.iter().all(Result::is_err));
        assert_eq!(gate.arrived.load(Relaxed), room);
        client.call(1, Lane::Quick, Vec::new()).await.unwrap();
        let open = async {
            gate.until_arrived(room + 1).await;
            gate.turns.close();
        };
        tokio::join!(large(&node), open).0.unwrap();
        large(&client).await.unwrap();
    };
    tokio::join!(try_join_all((0..room + 10).map(|_| large(&client))), others).0.unwrap();
    assert_eq!(gate.arrived.load(Relaxed), room + 10 + 2);
}

#[tokio::test]
async fn replies_that_pile_up_are_declined_and_the_connection_goes_on() {
    let (gate, [client]) = Gate::start([Identity::Client(1)]);
    let (room, call) = (ALL_REPLIES_BYTES / MEGABYTE, async || client.call(1, Lane::Quick, vec![0]).await);
    let open = async {
        gate.until_arrived(4 * room).await;
        gate.turns.close();
    };
    let (replies, ()) = tokio::join!(join_all((0..4 * room).map(|_| call())), open);
    let declined = replies.iter().filter(|reply| **reply == Err(CallError::Declined)).count();
    let whole = replies.iter().flatten().filter(|reply| reply.len() == MEGABYTE).count();
    assert!(whole + declined == 4 * room && (room..2 * room).contains(&whole), "{whole} and {declined}");
    call().await.unwrap();
}

#[tokio::test]
async fn both_ends_must_prove_who_they_are() {
    let (ours, theirs) = (Authority::generate().unwrap(), Authority::generate().unwrap());
    let (_server, address) = start(&ours.issue(Identity::Node(1), HOUR).unwrap());
    let call = async |credentials: Credentials, node: u32, address: &String| {
        let network = Network::new(&credentials, [(node, address.clone())]).unwrap();
        network.call(node, Lane::Quick, Vec::new()).await.ok().map(|reply| reply[0] == 1)
    };
    let client = ours.issue(Identity::Client(1), HOUR).unwrap();
    assert_eq!(call(client.clone(), 1, &address).await, Some(false));
    assert_eq!(call(ours.issue(Identity::Node(2), HOUR).unwrap(), 1, &address).await, Some(true));
    assert_eq!(call(client.clone(), 2, &address).await, None, "node 1 passed for node 2");

    let stranger = theirs.issue(Identity::Client(1), HOUR).unwrap();
    assert_eq!(call(stranger.clone(), 1, &address).await, None, "a stranger trusted our node");
    let trusting = Credentials { authority: client.authority.clone(), ..stranger };
    assert_eq!(call(trusting, 1, &address).await, None, "our node trusted a stranger");

    let (_server, address) = start(&client);
    assert_eq!(call(client, 1, &address).await, None, "a client passed for a node");
}
