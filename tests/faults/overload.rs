//! Too much work slows the clients down, and does the nodes no harm.

use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::TryStreamExt;
use futures_util::future::join_all;
use ninecell_client::routing::Router;
use ninecell_client::{
    Batch, ColumnBuilder, Connection, DataType, Error, Region, RegionKind, Row, Schema, Table, Value,
};
use ninecell_model::codec;
use ninecell_model::wire::{Call, Describe, Get};
use quinn::crypto::rustls::QuicClientConfig;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::task::JoinSet;

use super::rig::{Rig, SMALL_BUDGET};
use super::{noise, regions, setting};
use crate::harness::{Cluster, place_of};

const WRITERS: usize = 24;
const SCANNERS: usize = 8;
/// A batch is about as large as one request can be, and each writer keeps several under way.
const BATCH_ROWS: i64 = 128;
const ROW_BYTES: usize = 30_000;
const BATCHES_AT_ONCE: i64 = 3;
/// The replies to these would take over 5 GB.
const UNREAD_REQUESTS: u64 = 5_000;
const RESIDENT_BYTES_MAX: u64 = 640 << 20;

fn batch(first: i64, text: &str) -> impl Iterator<Item = Row> {
    let row = move |place: i64| {
        let own = &text[place as usize * ROW_BYTES..][..ROW_BYTES];
        Row::new(first + place, place_of(first + place)).set("text", own)
    };
    (0..BATCH_ROWS).map(row)
}

/// Asks a region's leader for many wide rows, over and over, and reads nothing. Returns when it is cut off.
async fn ask_and_never_listen(Connection { nodes, credentials }: Connection, table: Table, region: Region) {
    let certificate = |pem: &str| CertificateDer::from_pem_slice(pem.as_bytes()).unwrap();
    let mut roots = rustls::RootCertStore::empty();
    roots.add(certificate(&credentials.authority)).unwrap();
    let key = PrivateKeyDer::from_pem_slice(credentials.key.as_bytes()).unwrap();
    #[expect(deprecated, reason = "the nodes use ring too")]
    let tls = rustls::ClientConfig::builder().with_root_certificates(roots);
    let mut tls = tls.with_client_auth_cert(vec![certificate(&credentials.certificate)], key).unwrap();
    tls.alpn_protocols = vec![b"ninecell/1".to_vec()];
    let config = quinn::ClientConfig::new(Arc::new(QuicClientConfig::try_from(tls).unwrap()));
    let node = nodes.iter().find(|node| node.id == region.replicas[0].node).unwrap();
    let endpoint = quinn::Endpoint::client("127.0.0.1:0".parse().unwrap()).unwrap();
    let connecting = endpoint.connect_with(config, node.address.parse().unwrap(), "node.ninecell");
    let connection = connecting.unwrap().await.unwrap();

    let mut ids = ColumnBuilder::new(DataType::Int, 0);
    (0..BATCH_ROWS).for_each(|id| ids.push(&Value::Int(id)).unwrap());
    let ids = Batch::new(BATCH_ROWS as usize, vec![(table.schema().primary_key()[0], ids.finish())]);
    let mut request = vec![Get::METHOD];
    codec::encode_into(&mut request, &Get { route: region.route(), revision: Default::default(), ids });
    let frame =
        |call: u64| [&(request.len() as u32).to_le_bytes()[..], &call.to_le_bytes(), &request].concat();
    let frames: Vec<_> = (0..UNREAD_REQUESTS).flat_map(frame).collect();
    let mut stream = connection.open_uni().await.unwrap();
    let _ = stream.write_all(&frames).await;
    let reason = connection.closed().await;
    assert!(reason.to_string().contains("stalled"), "{reason}");
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_flood_neither_exhausts_memory_nor_causes_an_election() {
    let duration = Duration::from_secs(setting("OVERLOAD_SECONDS").unwrap_or(5));
    let rig = Rig::direct(3, SMALL_BUDGET).await;
    let schema = Schema::points(("id", DataType::Int), [("text", DataType::Text)]).unwrap();
    let admin = rig.cluster.client().create_table("wide", schema).await.unwrap();
    let text: Arc<str> = noise(&mut Rng::with_seed(1), BATCH_ROWS as usize * ROW_BYTES).into();
    admin.put_many(batch(0, &text)).await.all().unwrap();
    rig.until_settled(&admin).await;
    let open = async |_| rig.cluster.client().table("wide").await.unwrap();
    let (writing, scanning) =
        tokio::join!(join_all((0..WRITERS).map(&open)), join_all((0..SCANNERS).map(&open)));
    let region = regions(&admin, RegionKind::Ids).await.remove(0).region;
    let (votes, began) = (rig.logged("voted for"), Instant::now());

    let (mut writers, mut scanners) = (JoinSet::new(), JoinSet::new());
    for table in writing {
        for place in 1..=BATCHES_AT_ONCE {
            let (table, text) = (table.with_timeout(Duration::from_secs(300)), text.clone());
            writers.spawn(async move {
                let mut batches = 0;
                while batches == 0 || began.elapsed() < duration {
                    table.put_many(batch(place * BATCH_ROWS, &text)).await.all().unwrap();
                    batches += 1;
                }
                batches
            });
        }
    }
    for table in scanning {
        scanners.spawn(async move {
            let mut scans = 0;
            while scans == 0 || began.elapsed() < duration {
                table.scan().batches().try_for_each(async |_| Ok(())).await.unwrap();
                scans += 1;
            }
            scans
        });
    }
    ask_and_never_listen(Connection::load(&rig.cluster.folder()).unwrap(), admin.clone(), region).await;
    let batches: usize = writers.join_all().await.into_iter().sum();
    let scans: usize = scanners.join_all().await.into_iter().sum();

    let peaks: Vec<_> = rig.nodes().map(|node| rig.memory_bytes(node, "VmHWM") >> 20).collect();
    let votes = rig.logged("voted for") - votes;
    println!(
        "{batches} batches and {scans} scans in {:.0?}; peaks of {peaks:?} MiB; {votes} votes",
        began.elapsed()
    );
    assert!(peaks.iter().all(|&peak| peak < RESIDENT_BYTES_MAX >> 20), "memory was not bounded");
    assert_eq!(votes, 0, "the load caused an election");
    assert_eq!(admin.scan().count().await, Ok(((1 + BATCHES_AT_ONCE) * BATCH_ROWS) as u64));
}

#[tokio::test]
async fn an_oversized_request_is_refused_at_once_and_not_retried() {
    let cluster = Cluster::start(1);
    let router = Router::new(&Connection::load(&cluster.folder()).unwrap()).unwrap();
    let call = Describe::Named(" ".repeat(ninecell_net::FRAME_BYTES_MAX));
    let refusal = router.ask(1.into(), &call).await.unwrap_err();
    assert!(matches!(refusal.into(), Error::Invalid(why) if why.contains("the limit is 67108864")));
}
