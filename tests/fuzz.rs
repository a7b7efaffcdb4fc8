//! No request brings a node down, and no bytes bring down a decoder of the wire.
//!
//! The valid messages are recorded between a real client and a real node, so they cannot fall out of date.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use ninecell_client::routing::{Admit, Newcomer, Renew};
use ninecell_client::{Area, Client, Connection, DataType, NodeAddress, NodeId, Row, Schema, Update};
use ninecell_model::admin::{Journal, LIFETIME_DEFAULT, ListNodes, Order, Role, Survey};
use ninecell_model::backup::{Dump, Halt, Inventory, Resume};
use ninecell_model::check::{Hold, TakeDigest};
use ninecell_model::codec;
use ninecell_model::reshape::{Merge, Reseat};
use ninecell_model::wire::*;
use ninecell_net::{Authority, Caller, Identity, Lane, Network, Server, Service};
use ninecell_store::testing::{fuzz_rounds, mutated};

use crate::harness::{Cluster, place_of, point, world};

/// Mutants change the tables, so fresh ones are made after this many.
const ROUNDS_PER_TABLE: u64 = 3_000;
const IN_FLIGHT: usize = 8;
const PATIENCE: Duration = Duration::from_secs(60);
/// A batch in a reply may decode to this much, as its constant columns take no bytes.
const REPLY_BYTES_MAX: u64 = 300 << 20;
const REQUEST_BYTES_MAX: u64 = 16 << 20;

/// Passes calls on to a node, and keeps each request with its reply.
struct Recorder {
    node: Network,
    calls: Mutex<Vec<(Vec<u8>, Bytes)>>,
}

impl Service for Recorder {
    fn answer(self: Arc<Self>, _: Caller, request: Bytes) -> BoxFuture<'static, Vec<u8>> {
        self.pass(request)
    }
}

impl Recorder {
    fn pass(self: Arc<Self>, request: Bytes) -> BoxFuture<'static, Vec<u8>> {
        async move {
            let reply = self.node.call(1, Lane::Quick, request.to_vec()).await.unwrap();
            self.calls.lock().unwrap().push((request.to_vec(), reply.clone()));
            reply.to_vec()
        }
        .boxed()
    }

    /// A recorder, and a client whose calls go through it.
    fn before(cluster: &Cluster) -> (Arc<Self>, Client) {
        let real = Connection::load(&cluster.folder()).unwrap();
        let node = Network::new(&real.credentials, [(1, real.nodes[0].address.clone())]).unwrap();
        let (recorder, authority) =
            (Arc::new(Self { node, calls: Mutex::default() }), Authority::generate().unwrap());
        let server = Server::bind(
            ([127, 0, 0, 1], 0).into(),
            &authority.issue(Identity::Node(1), LIFETIME_DEFAULT).unwrap(),
        )
        .unwrap();
        let nodes = vec![NodeAddress { id: NodeId(1), address: server.address().unwrap().to_string() }];
        let service = recorder.clone();
        tokio::spawn(async move { server.serve(service).await });
        let credentials = authority.issue(Identity::Client(1), LIFETIME_DEFAULT).unwrap();
        (recorder, Client::new(&Connection { nodes, credentials }).unwrap().with_timeout(PATIENCE))
    }
}

/// Makes every kind of call. The table `fleet` stays as its reads and writes knew it.
async fn exercise(client: &Client, recorder: &Arc<Recorder>) -> ninecell_client::Result<()> {
    let columns = [
        ("id", DataType::Int),
        ("lon", DataType::Float),
        ("lat", DataType::Float),
        ("name", DataType::Text),
        ("fare", DataType::Decimal { scale: 2 }),
        ("day", DataType::Date),
        ("free", DataType::Bool),
    ];
    let schema = Schema::declare(columns).id(["id"]).position().row_key(["geohash"]).expiry(None).build()?;
    let other =
        Schema::declare(columns).id(["name", "id"]).row_key(["day"]).family("when", ["day"]).build()?;
    let gone = client.create_table("gone", other).await?;
    gone.split_at_value(DataType::Date.parse("2020-01-01")?).await?;
    gone.add_column("more", DataType::Json)
        .await?
        .regroup([("rest", ["more", "fare"])])
        .await?
        .rename("went")
        .await?;
    client.drop_table("went").await?;

    let fleet = client.create_table("fleet", schema).await?;
    let extra = fleet.split_at(1 << 62).await?;
    fleet.merge_region(extra.left.id).await?;
    fleet.split_at(1 << 63).await?;
    let day = DataType::Date.parse("2026-05-01")?;
    let row = |id: i64| {
        Row::new(id, place_of(id)).set("name", format!("cab {id}")).set("fare", id).set("day", day.clone())
    };
    fleet.put_many((0..12).map(row)).await.all()?;
    fleet.put(row(12).set("free", true).ttl(Duration::from_secs(3_600))).await?;
    let update =
        Update::new(3).position(point(1.0, 2.0)).set("fare", 7).condition("new.fare > fare * 2 OR free");
    fleet.update(update.or_insert([("name", "new")])).await?;
    fleet.delete_many([4, 5]).await.all()?;
    fleet.get_many([1, 2, 4]).await?;

    let filter = "name LIKE 'cab%' AND fare / 2 < 9.5 AND id IN (1, 2, 3, 7) AND day IS NOT NULL";
    fleet.nearest(point(10.0, 20.0), 3).filter(filter).fetch().await?;
    fleet.within(Area::circle(point(0.0, 0.0), 9e6)?).columns(["name"]).limit(5).fetch().await?;
    fleet.within(world()).filter("NOT free").count().await?;
    let triangle = geo::Polygon::new(vec![(-170.0, -80.0), (170.0, -80.0), (0.0, 80.0)].into(), Vec::new());
    fleet.within(Area::polygon(triangle)?).limit(4).page().await?;
    for query in [
        "SELECT upper(name), count(*), sum(fare), avg(id), min(day), count(DISTINCT free) FROM fleet GROUP BY 1",
        "SELECT CASE WHEN free THEN round(fare, 1) ELSE -id END, substr(name, 2, 3), CAST(id AS TEXT) FROM fleet \
         WHERE day + INTERVAL '1' MONTH > DATE '2026-01-01' ORDER BY 1 DESC LIMIT 3",
    ] {
        client.sql(query).fetch().await?;
    }
    let zones = client.create_table("zones", Schema::shapes(("id", DataType::Int), [])?).await?;
    let frame = "POLYGON((-90 -45, 90 -45, 90 45, -90 45, -90 -45), (0 0, 9 0, 0 9, 0 0))";
    zones
        .put_many(
            [(1, frame), (2, "LINESTRING Z (0 0 1, 9 9 2)")]
                .map(|(id, shape)| Row::with_id(id).set("geom", shape)),
        )
        .await
        .all()?;
    zones
        .update(Update::new(2).set("geom", "POINT(1 2)").condition("ST_Distance(geom, new.geom) < 1e6"))
        .await?;
    zones.containing_each([point(9.0, 0.0)]).fetch().await?;
    zones.nearest(point(1.0, 1.0), 2).fetch().await?;
    fleet.nearest_each([point(1.0, 1.0), point(-170.0, 5.0)], 2).fetch().await?;
    for query in [
        "SELECT ST_AsText(geom), count(*) FROM zones WHERE ST_Within(geom, ST_MakeEnvelope(-99, -50, 99, 50)) GROUP BY geom",
        "SELECT ST_Tile(geom, 3), max(ST_X(geom)) FROM fleet WHERE ST_DWithin(geom, 'LINESTRING(0 0, 9 9)', 9e6) GROUP BY 1",
        "SELECT z.id, count(*) FROM fleet f LEFT JOIN zones z ON ST_CoversFirst(z.geom, f.geom) GROUP BY 1",
        "SELECT z.id, name FROM fleet f JOIN zones z ON ST_Intersects(z.geom, f.geom)",
    ] {
        client.sql(query).fetch().await?;
    }
    client.table("fleet").await?.check().await?;
    let region = fleet.regions().await?.remove(0).region;
    let _ = (
        fleet.sizes().await?,
        fleet.workload().await?,
        client.tables().await?,
        client.ping(NodeId(1)).await?,
    );
    // Only a long stream would send this by itself.
    let pin =
        Pin { route: region.route(), snapshot: Arc::default(), span: region.span.clone(), is_wanted: true };
    // These would change the recorder's own connection, or have no node to go to.
    let newcomer = Newcomer::Client { name: "more".into(), role: Role::Reader, lifetime: LIFETIME_DEFAULT };
    let reseat =
        Reseat { route: Route { epoch: Default::default(), ..region.route() }, nodes: vec![NodeId(1)] };
    let revoke = Order::Revoke(7.into());
    let admit = Admit { newcomer, token: 1 };
    for request in [request(&pin), request(&Renew(None)), request(&admit), request(&reseat), request(&revoke)]
    {
        recorder.clone().pass(request.into()).await;
    }
    client.journal().await?;
    client.overview().await?;
    for mut copy in client.copy_tables().await?.into_iter().chain(client.salvage_tables().await?) {
        copy.next().await?;
    }
    Ok(())
}

fn request<C: Call>(call: &C) -> Vec<u8> {
    [&[C::METHOD][..], &codec::encode(call)].concat()
}

/// `request` under a name that the node has not seen, as it would answer a retry without acting on it.
fn renamed(request: &[u8], seed: u64) -> Vec<u8> {
    fn edit<C: Call>(request: &[u8], edit: impl FnOnce(&mut C)) -> Vec<u8> {
        let mut call = codec::decode(&request[1..]).unwrap();
        edit(&mut call);
        self::request(&call)
    }
    match request[0] {
        Write::METHOD => edit(request, |call: &mut Write| call.request.session = seed.into()),
        CreateTable::METHOD if seed.is_multiple_of(4) => {
            edit(request, |call: &mut CreateTable| (call.token, call.name) = (seed, format!("t{seed}")))
        }
        AlterTable::METHOD => edit(request, |call: &mut AlterTable| {
            // That is `fleet`, as the table that was altered is gone.
            (call.token, call.table) =
                (seed, if seed.is_multiple_of(4) { call.table.next() } else { call.table });
        }),
        _ => request.to_vec(),
    }
}

/// Decodes mutants of a request and of its reply, here, where the memory that this takes can be counted.
fn decode(request: &[u8], reply: &[u8], random: &mut Rng) {
    fn both<C: Call>(request: &[u8], reply: &[u8]) {
        let taken = allocation_counter::measure(|| drop(codec::decode::<C>(request))).bytes_max;
        assert!(
            taken < REQUEST_BYTES_MAX,
            "a request of method {} took {taken} bytes: {request:?}",
            C::METHOD
        );
        let taken =
            allocation_counter::measure(|| drop(codec::decode::<Result<C::Reply, Refusal>>(reply))).bytes_max;
        assert!(taken < REPLY_BYTES_MAX, "a reply to method {} took {taken} bytes: {reply:?}", C::METHOD);
    }
    macro_rules! decoders {
        ($($call:ty),*) => { [$((<$call>::METHOD, both::<$call> as fn(&[u8], &[u8]))),*] };
    }
    let decoders = decoders![
        Ping,
        ListTables,
        Describe,
        CreateTable,
        Write,
        Get,
        Search,
        Inspect,
        Split,
        AlterTable,
        DropTable,
        Measure,
        Recorded,
        Observe,
        Pin,
        Hold,
        TakeDigest,
        Reseat,
        Merge,
        Halt,
        Resume,
        Dump,
        Inventory,
        ListNodes,
        Survey,
        Order,
        Journal,
        Admit,
        Renew
    ];
    let (_, decoder) =
        decoders.iter().find(|(method, _)| *method == request[0]).expect("the method is listed");
    decoder(&mutated(&request[1..], random), &mutated(reply, random));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn mutants_of_every_request_and_reply_cause_no_panic_no_hang_and_no_huge_allocation() {
    let cluster = Cluster::start_with(&["--nodes", "1", "--memory", "64MiB"]);
    let (recorder, client) = Recorder::before(&cluster);
    let pid = client.ping(NodeId(1)).await.unwrap().pid;
    let send = async |request: Vec<u8>| {
        let reply = tokio::time::timeout(PATIENCE, recorder.node.call(1, Lane::Quick, request.clone())).await;
        reply.ok().and_then(Result::ok).unwrap_or_else(|| panic!("no answer to {request:?}"))
    };
    let mut methods = BTreeSet::new();
    for method in 0..FIRST_NODE_METHOD {
        let reply = send(vec![method]).await;
        methods.extend((!String::from_utf8_lossy(&reply).contains("the call is unknown")).then_some(method));
    }

    let rounds = fuzz_rounds(2 * ROUNDS_PER_TABLE);
    for first in rounds.clone().step_by(ROUNDS_PER_TABLE as usize) {
        exercise(&client, &recorder).await.unwrap();
        let calls = std::mem::take(&mut *recorder.calls.lock().unwrap());
        assert_eq!(BTreeSet::from_iter(calls.iter().map(|(request, _)| request[0])), methods);
        let mutant = |seed: u64| {
            let mut random = Rng::with_seed(seed);
            let (request, reply) = &calls[random.usize(0..calls.len())];
            (0..10).for_each(|_| decode(request, reply, &mut random));
            let request = renamed(request, seed);
            [&request[..1], &mutated(&request[1..], &mut random)].concat()
        };
        // Those that change the regions or the tables come last, or most others would be refused unread.
        let mut mutants: Vec<_> = (first..rounds.end.min(first + ROUNDS_PER_TABLE)).map(mutant).collect();
        mutants.sort_by_key(|request| {
            [Split::METHOD, AlterTable::METHOD, DropTable::METHOD]
                .iter()
                .position(|&method| method == request[0])
        });
        // A digest for an entry that never comes is refused only after a wait, and a halt holds all writes up.
        let (slow, mutants): (Vec<_>, Vec<_>) =
            mutants.into_iter().partition(|request| [TakeDigest::METHOD, Halt::METHOD].contains(&request[0]));
        tokio::join!(join_all(slow.into_iter().map(&send)), async {
            for some in mutants.chunks(IN_FLIGHT) {
                join_all(some.iter().cloned().map(&send)).await;
            }
        });

        // Whatever was taken has left tables that can be read, and whose two copies agree.
        let direct = cluster.client();
        for (name, _) in direct.tables().await.unwrap() {
            let table = direct.table(&name).await.unwrap();
            table.scan().fetch().await.unwrap();
            let check = table.check().await.unwrap();
            assert!(check.is_sound(), "{:?}: {check:?}", check.mismatch());
            direct.drop_table(&name).await.unwrap();
        }
    }
    let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap();
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    assert!(peak.trim().trim_end_matches(" kB").parse::<u64>().unwrap() < 256 << 10, "the node took {peak}");
}
