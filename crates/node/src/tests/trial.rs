//! A whole node on a fragile disk, a workload for it, and what must be there afterwards.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use ninecell_client::{
    Area, Client, Connection, DataType, Error, NodeAddress, Point, Record, RegionKind, Row, Schema,
};
use ninecell_model::NodeId;
use ninecell_model::admin::{LIFETIME_DEFAULT, Profile};
use ninecell_net::Credentials;
use ninecell_store::Effort;
use ninecell_store::testing::FragileDisk;
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::{DISK_DEADLINE, Founding, MEMORY_BYTES_MIN, Node, NodeError, Settings, checkpoint};

const ID: NodeId = NodeId(1);
const TABLES: [&str; 2] = ["fleet", "doomed"];
const IDS: Range<i64> = 0..60;
/// The tests run many nodes at once.
pub(super) const PATIENCE: Duration = Duration::from_secs(120);

static FOUNDING: LazyLock<Founding> =
    LazyLock::new(|| Founding::new(&[Profile::new(NOWHERE.into(), None)], LIFETIME_DEFAULT).unwrap());
static CREDENTIALS: LazyLock<Credentials> =
    LazyLock::new(|| FOUNDING.prepare_on(FragileDisk::default().shared(), ID).unwrap());
/// A node's calls to itself need no address.
const NOWHERE: &str = "nowhere";

/// A table's rows as the `kind` of each id, and how often its regions were split and its families changed.
#[derive(Debug, Clone, Default, PartialEq)]
struct Contents {
    kinds: BTreeMap<i64, i64>,
    splits: usize,
    regroupings: usize,
}

type Tables = BTreeMap<&'static str, Contents>;

/// The tables as acknowledged, and as they are if the step under way takes effect.
#[derive(Debug, Clone, Default)]
pub(super) struct Promise([Tables; 2]);

#[derive(Clone)]
enum Step {
    Create,
    /// Gives ids a kind, which moves them, and a note of so many bytes.
    Put(Range<i64>, i64, usize),
    Delete(Range<i64>),
    Save(Effort),
    SplitRows,
    SplitIds,
    /// The first two regions of a kind.
    Merge(RegionKind),
    Regroup,
    Drop,
}

/// The long notes fill a file of the log.
const WORKLOAD: [(&str, Step); 19] = [
    ("fleet", Step::Create),
    ("fleet", Step::Put(0..40, 1, 0)),
    ("fleet", Step::Save(Effort::Flush)),
    ("fleet", Step::Put(30..50, 2, 0)),
    ("fleet", Step::SplitRows),
    ("fleet", Step::Delete(0..10)),
    ("fleet", Step::SplitIds),
    ("fleet", Step::Put(5..25, 3, 0)),
    ("doomed", Step::Create),
    ("doomed", Step::Put(0..3, 4, 220_000)),
    ("fleet", Step::Regroup),
    ("fleet", Step::Put(45..60, 5, 0)),
    ("fleet", Step::Save(Effort::Thorough)),
    ("doomed", Step::Drop),
    ("fleet", Step::Merge(RegionKind::Rows)),
    ("fleet", Step::Put(10..30, 7, 0)),
    ("fleet", Step::Merge(RegionKind::Ids)),
    ("fleet", Step::Delete(20..35)),
    ("fleet", Step::Put(0..2, 6, 0)),
];

pub(super) fn founded() -> FragileDisk {
    let disk = FragileDisk::default();
    FOUNDING.prepare_on(disk.shared(), ID).unwrap();
    disk
}

pub(super) fn row(id: i64, kind: i64) -> Row {
    let position = Point::new(((id * 37 + kind * 101) % 360 - 180) as f64, kind as f64).unwrap();
    Row::new(id, position).set("kind", kind)
}

pub(super) struct Trial {
    pub(super) node: Node,
    pub(super) client: Client,
}

impl Trial {
    pub(super) async fn start(disk: &FragileDisk) -> Result<Self, NodeError> {
        Self::start_within(disk, DISK_DEADLINE).await
    }

    pub(super) async fn start_within(disk: &FragileDisk, deadline: Duration) -> Result<Self, NodeError> {
        let connection = |address: String| Connection {
            nodes: vec![NodeAddress { id: ID, address }],
            credentials: CREDENTIALS.clone(),
        };
        let settings = Settings {
            id: ID,
            listen: ([127, 0, 0, 1], 0).into(),
            // Only the workload's statistics go there, and a node does without them.
            data: "/dev/null".into(),
            memory_bytes: MEMORY_BYTES_MIN,
            connection: connection(NOWHERE.into()),
            zone: None,
            http: None,
            slow_query: Duration::MAX,
        };
        let node = Node::start_on(settings, disk.shared(), deadline).await?;
        for replica in node.host.replicas() {
            replica.campaign().await;
        }
        let client = Client::new(&connection(node.server.address()?.to_string()))?.with_timeout(PATIENCE);
        // A client that has never been answered does not retry, and the other trials can starve this one.
        let answered = async { while let Err(Error::Unavailable(_)) = client.tables().await {} };
        tokio::select! {
            fault = node.failed() => return Err(fault),
            () = answered => {}
        }
        Ok(Self { node, client })
    }

    /// Runs the workload, and keeps `promise` true all the while. A step that finds no room is repeated.
    pub(super) async fn work(
        &self,
        promise: &Arc<Mutex<Promise>>,
        mut acknowledged: impl FnMut(),
    ) -> Result<(), Error> {
        for (name, step) in WORKLOAD {
            step.foresee(name, &mut promise.lock().0[1]);
            while let Err(error) = self.take(name, &step).await {
                let Error::DiskFull(_) = error else { return Err(error) };
                sleep(Duration::from_millis(100)).await;
            }
            let after = promise.lock().0[1].clone();
            promise.lock().0[0] = after;
            acknowledged();
        }
        Ok(())
    }

    async fn take(&self, name: &str, step: &Step) -> Result<(), Error> {
        let table = self.client.table(name);
        match step.clone() {
            Step::Create => {
                let columns = [("kind", DataType::Int), ("note", DataType::Text)];
                self.client.create_table(name, Schema::points(("id", DataType::Int), columns)?).await?;
            }
            Step::Put(ids, kind, note_bytes) => {
                let mut random = fastrand::Rng::with_seed(0);
                let note: String = (0..note_bytes).map(|_| random.alphanumeric()).collect();
                table.await?.put_many(ids.map(|id| row(id, kind).set("note", note.as_str()))).await.all()?;
            }
            Step::Delete(ids) => drop(table.await?.delete_many(ids).await.all()?),
            Step::Save(effort) => {
                for replica in self.node.host.replicas() {
                    checkpoint::save(&replica.state, effort).await.map_err(|error| match error {
                        NodeError::Full(cause) => Error::DiskFull(cause),
                        fault => Error::Failed(fault.to_string()),
                    })?;
                    let _ = replica.raft.trigger().snapshot().await;
                }
                // The upkeep now purges the log.
                sleep(Duration::from_millis(150)).await;
            }
            Step::SplitRows => drop(table.await?.split_at(1 << 63).await?),
            Step::SplitIds => {
                let table = table.await?;
                table.split_region(table.regions().await?.pop().unwrap().region.id).await?;
            }
            Step::Merge(kind) => {
                let table = table.await?;
                let left = table.regions().await?.into_iter().find(|info| info.region.kind == kind);
                table.merge_region(left.unwrap().region.id).await?;
                // The right side is now removed.
                while self.node.host.replicas().iter().any(|replica| replica.state.view().is_frozen()) {
                    sleep(Duration::from_millis(50)).await;
                }
            }
            Step::Regroup => drop(table.await?.regroup([("bulky", ["note"])]).await?),
            Step::Drop => self.client.drop_table(name).await?,
        }
        Ok(())
    }

    /// Checks that the node has all that was acknowledged, nothing that was never sent, and sound files.
    pub(super) async fn verify(&self, Promise(states): &Promise, when: &str) {
        for name in TABLES {
            let either = states.each_ref().map(|tables| tables.get(name));
            let table = match self.client.table(name).await {
                Err(Error::NoSuchTable(_)) if either.contains(&None) => continue,
                table => table.unwrap_or_else(|error| panic!("{when}: {error}")),
            };
            // The reply to this waits for the deliveries that the crash held up.
            table.delete_many(1_000..1_030).await.all().unwrap_or_else(|error| panic!("{when}: {error}"));
            let kinds = |records: Vec<Record>| {
                let mut kinds: Vec<(i64, i64)> = records
                    .iter()
                    .map(|record| (record.get("id").unwrap(), record.get("kind").unwrap()))
                    .collect();
                kinds.sort_unstable();
                kinds
            };
            let by_id = kinds(table.get_many(IDS).await.unwrap().into_iter().flatten().collect());
            let world = Area::bbox(-180.0, -90.0, 180.0, 90.0).unwrap();
            assert_eq!(kinds(table.within(world).fetch().await.unwrap()), by_id, "{when}");
            let found = Contents {
                kinds: by_id.into_iter().collect(),
                splits: table.regions().await.unwrap().len() - 2,
                regroupings: table.schema().families().len() - 2,
            };
            let allowed = |is_as: &dyn Fn(&Contents) -> bool| either.into_iter().flatten().any(is_as);
            assert!(
                allowed(&|own| (own.splits, own.regroupings) == (found.splits, found.regroupings))
                    && IDS.into_iter().all(|id| allowed(&|own| own.kinds.get(&id) == found.kinds.get(&id))),
                "{when}: table {name} is {found:?}, and should be one of {either:?}"
            );
        }
        self.node.host.replicas().iter().for_each(|replica| replica.state.view().rows.verify().unwrap());
        assert_eq!(self.node.host.damaged(), [], "{when}");
    }
}

impl Step {
    fn foresee(&self, name: &'static str, tables: &mut Tables) {
        let table = tables.entry(name).or_default();
        match self {
            Self::Create | Self::Save(_) => {}
            Self::Put(ids, kind, _) => table.kinds.extend(ids.clone().map(|id| (id, *kind))),
            Self::Delete(ids) => table.kinds.retain(|id, _| !ids.contains(id)),
            Self::SplitRows | Self::SplitIds => table.splits += 1,
            Self::Merge(_) => table.splits -= 1,
            Self::Regroup => table.regroupings += 1,
            Self::Drop => drop(tables.remove(name)),
        }
    }
}
