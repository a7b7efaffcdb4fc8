//! The clients that use one table while faults strike.
//!
//! A few *tracked* ids take every kind of call from several clients at once, and their history is recorded.
//! Between them lie many ids of *ballast*, which fill the logs and the memory budget. The ballast has one
//! writer, so what its rows must be is known without a search.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicI64, Ordering::Relaxed};
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use ninecell_client::{Area, Cell, DataType, Error, Outcome, Record, Row, Schema, Table, Update};
use parking_lot::Mutex;

use super::history::{Call, Fields, History, Reply};
use super::nemesis::CLIENT_SITES;
use super::rig::Rig;
use super::{noise, sleep_ms};
use crate::harness::{PATIENCE, place_of};

const TRACKED: i64 = 32;
/// Each multiple of this is a tracked id.
const SPACING: i64 = 200;
/// The first tracked ids are never deleted, so every count of them is the same.
const PERMANENT: i64 = TRACKED / 2;
const STATUSES: i64 = 3;
/// A client that gives up this soon leaves writes with an unknown outcome behind. The others must see no error.
const HASTE: Duration = Duration::from_millis(900);

pub struct Clients {
    /// It reaches the nodes without the relay.
    pub table: Table,
    pub history: History,
    /// How many calls of each kind were made.
    pub tally: Mutex<BTreeMap<&'static str, usize>>,
    /// What went wrong that needs no history to tell.
    pub violations: Mutex<Vec<String>>,
    /// The last stamp of each id of the ballast.
    ballast: Mutex<BTreeMap<i64, i64>>,
    last_stamp: AtomicI64,
}

fn fields(record: &Record) -> Fields {
    let (stamp, status) = (record.get("stamp").unwrap(), record.get("status").unwrap());
    Fields { stamp, status, geohash: record.position().unwrap().geohash() }
}

impl Clients {
    /// Creates a table with this row key, and puts the tracked ids in it.
    pub async fn new(rig: &Rig, name: &str, row_key: &str) -> Self {
        use DataType::{Float, Int, Text};
        let columns =
            [("id", Int), ("lon", Float), ("lat", Float), ("stamp", Int), ("status", Int), ("noise", Text)];
        let schema = Schema::declare(columns).id(["id"]).position().row_key([row_key]).build().unwrap();
        let clients = Self {
            table: rig.cluster.client().create_table(name, schema).await.unwrap(),
            history: History::new(),
            tally: Mutex::default(),
            violations: Mutex::default(),
            ballast: Mutex::default(),
            last_stamp: 0.into(),
        };
        let ids: Vec<_> = (0..TRACKED).map(|place| place * SPACING).collect();
        clients.put(&clients.table, &ids, &mut Rng::with_seed(0)).await.unwrap();
        clients
    }

    /// A handle for each client. Each has connections, a directory and a session of its own.
    pub async fn open(&self, rig: &Rig) -> Vec<Table> {
        let open = async |number| rig.client(number % CLIENT_SITES).table(self.table.name()).await.unwrap();
        join_all((0..7).map(&open)).await
    }

    pub async fn run(&self, tables: Vec<Table>, seed: u64, is_done: &AtomicBool) {
        let run = async |(number, table): (u64, Table)| {
            let timeout = if number < 2 { HASTE } else { PATIENCE };
            let (table, mut random) = (table.with_timeout(timeout), Rng::with_seed(seed << 8 | number));
            while !is_done.load(Relaxed) {
                let (result, pause_ms) = match number {
                    0..=3 => (self.call(&table, &mut random).await, 10),
                    4 | 5 => (self.read(&table, &mut random).await, 20),
                    _ => (self.load(&table, &mut random).await, 200),
                };
                match result {
                    Ok(()) => {}
                    Err(Error::OutcomeUnknown(_)) if timeout == HASTE => self.count("unknown outcomes", 1),
                    Err(Error::Unavailable(_)) if timeout == HASTE => self.count("timed out", 1),
                    Err(error) => self.violations.lock().push(format!("client {number} got {error:?}")),
                }
                sleep_ms(random.u64(0..pause_ms)).await;
            }
        };
        join_all((0..).zip(tables).map(&run)).await;
    }

    fn count(&self, what: &'static str, calls: usize) {
        *self.tally.lock().entry(what).or_default() += calls;
    }

    fn stamp(&self) -> i64 {
        self.last_stamp.fetch_add(1, Relaxed) + 1
    }

    async fn call(&self, table: &Table, random: &mut Rng) -> Result<(), Error> {
        let size = if random.bool() { 1 } else { random.usize(2..6) };
        let mut ids = |first| -> Vec<_> {
            random.choose_multiple(first..TRACKED, size).into_iter().map(|place| place * SPACING).collect()
        };
        let (any, impermanent) = (ids(0), ids(PERMANENT));
        match random.u8(0..10) {
            0..2 => self.get(table, &any).await,
            2..7 => {
                let (calls, updates): (_, Vec<_>) = any.iter().map(|&id| self.update(id, random)).unzip();
                self.write("updates", &any, calls, table.update_many(updates)).await
            }
            7 => {
                let calls = vec![Call::Delete; size];
                self.write("deletes", &impermanent, calls, table.delete_many(impermanent.clone())).await
            }
            _ => self.put(table, &any, random).await,
        }
    }

    async fn get(&self, table: &Table, ids: &[i64]) -> Result<(), Error> {
        let began = self.history.now();
        for (&id, record) in ids.iter().zip(table.get_many(ids.to_vec()).await?) {
            self.history.record(id, began, Call::Get, Reply::Row(record.as_ref().map(fields)));
        }
        self.count("gets", ids.len());
        Ok(())
    }

    async fn put(&self, table: &Table, ids: &[i64], random: &mut Rng) -> Result<(), Error> {
        let put = |&id: &i64| {
            let (stamp, status) = (self.stamp(), random.i64(0..STATUSES));
            let row = Row::new(id, place_of(stamp)).set("stamp", stamp).set("status", status);
            (Call::Put(Fields { stamp, status, geohash: place_of(stamp).geohash() }), row)
        };
        let (calls, rows): (_, Vec<_>) = ids.iter().map(put).unzip();
        self.write("puts", ids, calls, table.put_many(rows)).await
    }

    fn update(&self, id: i64, random: &mut Rng) -> (Call, Update) {
        let (stamp, from, to) = (self.stamp(), random.i64(0..STATUSES), random.i64(0..STATUSES));
        let (update, place) = (Update::new(id).set("stamp", stamp), place_of(stamp));
        let geohash = place.geohash();
        match random.u8(0..4) {
            0 => (Call::Fix { stamp, geohash }, update.position(place).condition("new.stamp > stamp")),
            1 => (Call::Report { stamp, geohash }, update.position(place).or_insert([("status", 0)])),
            _ => (
                Call::Claim { stamp, from, to },
                update.set("status", to).condition(format!("status = {from}")),
            ),
        }
    }

    /// Awaits `write`, which makes one of `calls` on each of `ids`, and records how each ended.
    async fn write(
        &self,
        what: &'static str,
        ids: &[i64],
        calls: Vec<Call>,
        write: impl Future<Output = ninecell_client::Outcomes>,
    ) -> Result<(), Error> {
        let began = self.history.now();
        let outcomes = write.await;
        for ((&id, call), outcome) in ids.iter().zip(calls).zip(outcomes.iter()) {
            match outcome {
                Ok(outcome) => self.history.record(id, began, call, Reply::Outcome(*outcome)),
                Err(Error::OutcomeUnknown(_)) => self.history.record(id, began, call, Reply::Unknown),
                // Any other error says that nothing was changed, so no reader may see this write.
                Err(_) => {}
            }
        }
        self.count(what, outcomes.iter().flatten().count());
        outcomes.all().map(drop)
    }

    /// Readers never write, so they go on asking a leader that writers have left.
    async fn read(&self, table: &Table, random: &mut Rng) -> Result<(), Error> {
        let (began, somewhere) = (self.history.now(), place_of(random.i64(..)));
        let (area, records) = match random.u8(0..6) {
            0 | 1 => return self.get(table, &[random.i64(0..TRACKED) * SPACING]).await,
            2 => {
                let permanent = format!("status >= 0 AND id < {}", PERMANENT * SPACING);
                let count = table.scan().filter(permanent).count().await?;
                if count != PERMANENT as u64 {
                    self.violations.lock().push(format!("a query counted {count} of {PERMANENT} rows"));
                }
                self.count("counts", 1);
                return Ok(());
            }
            3 => {
                let nearest = table.nearest(somewhere, 2 * TRACKED as usize);
                (0..=u64::MAX, nearest.filter("status >= 0").fetch().await?)
            }
            // The whole world, or a cell that is small enough to lie in one region.
            _ => {
                let cell = Cell::containing(somewhere, random.u8(0..3));
                let edges = cell.bounds();
                let within = table.within(Area::bbox(edges.west, edges.south, edges.east, edges.north)?);
                (cell.first_key()..=cell.last_key(), within.filter("status >= 0").fetch().await?)
            }
        };
        let rows = records.iter().map(|record| (record.get("id").unwrap(), fields(record))).collect();
        self.history.record_listing(began, area, rows);
        self.count("listings", 1);
        Ok(())
    }

    /// Moves some of the ballast, and adds a few ids that are never written again, so that their loss would stay.
    async fn load(&self, table: &Table, random: &mut Rng) -> Result<(), Error> {
        let stamp = self.stamp();
        let mut ids = random.choose_multiple((0..TRACKED * SPACING).filter(|id| id % SPACING != 0), 200);
        ids.extend((0..4).map(|place| -4 * stamp - place));
        let row = |&id: &i64| {
            let noise = noise(random, 1_000);
            Row::new(id, place_of(id + stamp)).set("stamp", stamp).set("status", -1).set("noise", noise)
        };
        let outcomes = table.put_many(ids.iter().map(row)).await.all()?;
        for (&id, outcome) in ids.iter().zip(outcomes) {
            let previous = self.ballast.lock().insert(id, stamp);
            if outcome != previous.map_or(Outcome::Inserted, |_| Outcome::Replaced) {
                self.violations
                    .lock()
                    .push(format!("id {id} had the stamp {previous:?}, and was {outcome:?}"));
            }
        }
        self.count("rows of ballast", ids.len());
        Ok(())
    }

    /// Reads every id from both copies, once the clients have stopped. Returns how many rows were compared.
    pub async fn audit(&self) -> usize {
        let tracked: Vec<_> = (0..TRACKED).map(|place| place * SPACING).collect();
        self.get(&self.table, &tracked).await.unwrap();
        let ballast = self.ballast.lock().clone();
        let truth = self.table.get_many(ballast.keys().chain(&tracked).copied()).await.unwrap();
        let derived = self.table.scan().fetch().await.unwrap();
        let [truth, derived] = [truth.into_iter().flatten().collect(), derived].map(|records: Vec<_>| {
            let mut rows: Vec<(i64, _)> =
                records.iter().map(|record| (record.get("id").unwrap(), fields(record))).collect();
            rows.sort_by_key(|(id, _)| *id);
            rows
        });

        let expected = ballast
            .iter()
            .map(|(&id, &stamp)| (id, Fields { stamp, status: -1, geohash: place_of(id + stamp).geohash() }));
        if !truth.iter().copied().filter(|(id, _)| ballast.contains_key(id)).eq(expected) {
            self.violations.lock().push("the ballast is not as it was last written".into());
        }
        if truth != derived {
            self.violations.lock().push("a scan and the gets of every id differ".into());
        }
        truth.len()
    }
}
