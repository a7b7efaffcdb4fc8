use std::sync::Arc;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, try_join_all};

use crate::{Authority, Caller, Credentials, FRAME_BYTES_MAX, Identity, Lane, Network, Server, Service};

/// Replies with whether the caller is a node, and then the request.
struct Echo;

impl Service for Echo {
    fn answer(self: Arc<Self>, caller: Caller, request: Bytes) -> BoxFuture<'static, Vec<u8>> {
        async move {
            if request.len() % 2 == 1 {
                tokio::task::yield_now().await;
            }
            [&[u8::from(caller == Caller::Node)], &request[..]].concat()
        }
        .boxed()
    }
}

fn start(credentials: &Credentials) -> (Arc<Server>, String) {
    let server = Arc::new(Server::bind("127.0.0.1:0".parse().unwrap(), credentials).unwrap());
    let (address, serving) = (server.address().unwrap().to_string(), server.clone());
    tokio::spawn(async move { serving.serve(Arc::new(Echo)).await });
    (server, address)
}

#[tokio::test]
async fn concurrent_calls_of_all_sizes_get_their_own_replies() {
    let authority = Authority::generate().unwrap();
    let (server, address) = start(&authority.issue(Identity::Node(1)).unwrap());
    let network = Network::new(&authority.issue(Identity::Client).unwrap(), [(1, address)]).unwrap();
    let requests: Vec<_> =
        (0..23u8).flat_map(|bits| [vec![bits; 1 << bits], vec![bits; (1 << bits) - 1]]).collect();
    let calls = requests.iter().map(|request| network.call(1, Lane::Quick, request.clone()));
    for (request, reply) in requests.iter().zip(try_join_all(calls).await.unwrap()) {
        assert!(reply[1..] == request[..]);
    }

    let oversized = network.call(1, Lane::Bulk, vec![0; FRAME_BYTES_MAX + 1]).await.unwrap_err();
    assert!(oversized.to_string().contains("the limit is"), "{oversized}");
    server.close().await;
    assert!(network.call(1, Lane::Quick, Vec::new()).await.is_err());
}

#[tokio::test]
async fn both_ends_must_prove_who_they_are() {
    let (ours, theirs) = (Authority::generate().unwrap(), Authority::generate().unwrap());
    let (_server, address) = start(&ours.issue(Identity::Node(1)).unwrap());
    let call = async |credentials: Credentials, node: u32, address: &String| {
        let network = Network::new(&credentials, [(node, address.clone())]).unwrap();
        network.call(node, Lane::Quick, Vec::new()).await.ok().map(|reply| reply[0] == 1)
    };
    let client = ours.issue(Identity::Client).unwrap();
    assert_eq!(call(client.clone(), 1, &address).await, Some(false));
    assert_eq!(call(ours.issue(Identity::Node(2)).unwrap(), 1, &address).await, Some(true));
    assert_eq!(call(client.clone(), 2, &address).await, None, "node 1 passed for node 2");

    let stranger = theirs.issue(Identity::Client).unwrap();
    assert_eq!(call(stranger.clone(), 1, &address).await, None, "a stranger trusted our node");
    let trusting = Credentials { authority: client.authority.clone(), ..stranger };
    assert_eq!(call(trusting, 1, &address).await, None, "our node trusted a stranger");

    let (_server, address) = start(&client);
    assert_eq!(call(client, 1, &address).await, None, "a client passed for a node");
}
