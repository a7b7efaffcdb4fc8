//! What the clients of one table asked and were told, and whether that was legal.
//!
//! The calls on each id must be linearizable, which `porcupine_rs` decides. Queries promise less, as they may
//! or may not see a write that is under way, so they are held against the writes by a rule of their own.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use ninecell_client::Outcome;
use parking_lot::Mutex;
use porcupine_rs::{CheckResult, Model, Operation, check_operations_timeout};

const CHECK_TIMEOUT: Duration = Duration::from_secs(60);
/// When a call with an unknown outcome ends: it may take effect at any time, or after all the others.
const NEVER: i64 = i64::MAX;

/// A row. No two writes have the same stamp, so the stamp says which one a reader saw.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Fields {
    pub stamp: i64,
    pub status: i64,
    pub geohash: u64,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Call {
    Get,
    Put(Fields),
    Delete,
    /// Changes the status, on the condition that it is `from`.
    Claim {
        stamp: i64,
        from: i64,
        to: i64,
    },
    /// Moves the row, on the condition that its stamp is lower.
    Fix {
        stamp: i64,
        geohash: u64,
    },
    /// Moves the row, or makes one with the status 0.
    Report {
        stamp: i64,
        geohash: u64,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Reply {
    Row(Option<Fields>),
    Outcome(Outcome),
    Unknown,
}

impl Call {
    /// The specification: the reply to this call, and the row that it leaves.
    fn apply(self, row: Option<Fields>) -> (Reply, Option<Fields>) {
        let (outcome, row) = match (self, row) {
            (Self::Get, _) => return (Reply::Row(row), row),
            (Self::Put(new), None) => (Outcome::Inserted, Some(new)),
            (Self::Put(new), Some(_)) => (Outcome::Replaced, Some(new)),
            (Self::Delete, None) => (Outcome::NotFound, None),
            (Self::Delete, Some(_)) => (Outcome::Deleted, None),
            (Self::Claim { stamp, from, to }, Some(old)) if old.status == from => {
                (Outcome::Updated, Some(Fields { stamp, status: to, ..old }))
            }
            (Self::Fix { stamp, geohash }, Some(old)) if stamp > old.stamp => {
                (Outcome::Updated, Some(Fields { stamp, geohash, ..old }))
            }
            (Self::Claim { .. } | Self::Fix { .. }, Some(_)) => (Outcome::ConditionFailed, row),
            (Self::Claim { .. } | Self::Fix { .. }, None) => (Outcome::NotFound, None),
            (Self::Report { stamp, geohash }, Some(old)) => {
                (Outcome::Updated, Some(Fields { stamp, geohash, ..old }))
            }
            (Self::Report { stamp, geohash }, None) => {
                (Outcome::Inserted, Some(Fields { stamp, status: 0, geohash }))
            }
        };
        (Reply::Outcome(outcome), row)
    }
}

#[derive(Debug, Clone, Copy)]
struct Event {
    began: i64,
    ended: i64,
    call: Call,
    reply: Reply,
}

impl Event {
    /// Whether this is a write after which a query of `area` may find `found`.
    fn explains(&self, area: &RangeInclusive<u64>, found: Option<Fields>) -> bool {
        match (self.call, found) {
            (Call::Get, _) => false,
            _ if self.reply == Reply::Outcome(Outcome::ConditionFailed) => false,
            _ if self.reply == Reply::Outcome(Outcome::NotFound) => found.is_none(),
            (_, Some(row)) if !area.contains(&row.geohash) => false,
            (Call::Delete, _) => found.is_none(),
            (Call::Put(new), Some(row)) => row == new,
            (Call::Claim { stamp, to, .. }, Some(row)) => (row.stamp, row.status) == (stamp, to),
            (Call::Fix { stamp, geohash } | Call::Report { stamp, geohash }, Some(row)) => {
                (row.stamp, row.geohash) == (stamp, geohash)
            }
            (
                Call::Put(Fields { geohash, .. }) | Call::Fix { geohash, .. } | Call::Report { geohash, .. },
                None,
            ) => !area.contains(&geohash),
            // A claim leaves the row wherever it was.
            (Call::Claim { .. }, None) => *area != (0..=u64::MAX),
        }
    }

    /// Whether this is a write that no later query may ignore.
    fn is_binding(&self) -> bool {
        matches!(self.reply, Reply::Outcome(outcome) if outcome != Outcome::ConditionFailed)
    }
}

#[derive(Debug, Clone)]
struct Register;

impl Model for Register {
    type State = Option<Fields>;
    type Op = Event;
    type Metadata = ();

    fn init() -> Self::State {
        None
    }

    fn step(row: &Self::State, event: &Event) -> (bool, Self::State) {
        let (reply, row) = event.call.apply(*row);
        ([reply, Reply::Unknown].contains(&event.reply), row)
    }
}

/// The answer to a query of the geohashes in `area`.
struct Listing {
    began: i64,
    ended: i64,
    area: RangeInclusive<u64>,
    rows: Vec<(i64, Fields)>,
}

pub struct History {
    origin: Instant,
    events: Mutex<BTreeMap<i64, Vec<Event>>>,
    listings: Mutex<Vec<Listing>>,
}

impl History {
    pub fn new() -> Self {
        Self { origin: Instant::now(), events: Mutex::default(), listings: Mutex::default() }
    }

    pub fn now(&self) -> i64 {
        self.origin.elapsed().as_nanos() as i64
    }

    /// Records a call on `id` that has just ended.
    pub fn record(&self, id: i64, began: i64, call: Call, reply: Reply) {
        let ended = if reply == Reply::Unknown { NEVER } else { self.now() };
        self.events.lock().entry(id).or_default().push(Event { began, ended, call, reply });
    }

    /// Records a query that has just ended.
    pub fn record_listing(&self, began: i64, area: RangeInclusive<u64>, rows: Vec<(i64, Fields)>) {
        let ended = self.now();
        self.listings.lock().push(Listing { began, ended, area, rows });
    }

    /// A verdict on the calls of each id. A search that runs out of time proves nothing, and so is a failure.
    pub fn check_calls(&self) -> Vec<Result<(), String>> {
        let operation = |&event: &Event| Operation::<Register> {
            client_id: None,
            call_time: event.began,
            return_time: event.ended,
            op: event,
            metadata: None,
        };
        let check = |(id, events): (&i64, &Vec<Event>)| {
            let operations: Vec<_> = events.iter().map(operation).collect();
            match check_operations_timeout(&operations, CHECK_TIMEOUT) {
                CheckResult::Ok => Ok(()),
                CheckResult::Illegal => Err(format!("id {id} is not linearizable:{}", lines(events.iter()))),
                CheckResult::Unknown => Err(format!("the history of id {id} is too hard to check")),
            }
        };
        self.events.lock().iter().map(check).collect()
    }

    /// A verdict on each query.
    pub fn check_listings(&self) -> Vec<Result<(), String>> {
        let events = self.events.lock();
        self.listings.lock().iter().map(|listing| listing.check(&events)).collect()
    }
}

impl Listing {
    /// Each id is listed at most once, and as some write left it. That write began before the query ended, and
    /// no later one had been acknowledged when the query began.
    fn check(&self, events: &BTreeMap<i64, Vec<Event>>) -> Result<(), String> {
        let Self { began, ended, area, rows } = self;
        let mut by_id = BTreeMap::new();
        for &(id, fields) in rows {
            if by_id.insert(id, fields).is_some() || !events.contains_key(&id) {
                return Err(format!("a query listed id {id} twice, or though nobody wrote it: {rows:?}"));
            }
        }
        for (id, events) in events {
            let found = by_id.get(id).copied();
            let acknowledged = events.iter().filter(|event| event.is_binding() && event.ended < *began);
            let latest = acknowledged.map(|event| event.began).max();
            let current = events.iter().filter(|event| event.began <= *ended && Some(event.ended) >= latest);
            let is_unwritten = latest.is_none() && found.is_none();
            if !is_unwritten && !current.clone().any(|event| event.explains(area, found)) {
                return Err(format!(
                    "a query of {area:?} from {began} to {ended} found {found:?} for id {id}, after:{}",
                    lines(current)
                ));
            }
        }
        Ok(())
    }
}

fn lines<'a>(events: impl Iterator<Item = &'a Event>) -> String {
    events.map(|event| format!("\n  {event:?}")).collect()
}

mod tests {
    use super::*;

    const A: Fields = Fields { stamp: 1, status: 0, geohash: 10 };
    const B: Fields = Fields { stamp: 2, status: 0, geohash: 20 };

    /// Id 1 is put as A, and then comes `call`.
    fn history(call: Call, reply: Reply) -> History {
        let history = History::new();
        history.record(1, history.now(), Call::Put(A), Reply::Outcome(Outcome::Inserted));
        std::thread::sleep(Duration::from_millis(1));
        history.record(1, history.now(), call, reply);
        std::thread::sleep(Duration::from_millis(1));
        history
    }

    #[test]
    fn a_lost_write_is_illegal_and_an_unknown_one_may_happen_once() {
        let is_legal = |reply, reads: &[Option<Fields>]| {
            let history = history(Call::Put(B), reply);
            for &read in reads {
                history.record(1, history.now(), Call::Get, Reply::Row(read));
                std::thread::sleep(Duration::from_millis(1));
            }
            history.check_calls() == [Ok(())]
        };
        let replaced = Reply::Outcome(Outcome::Replaced);
        assert!(is_legal(replaced, &[Some(B)]));
        assert!(!is_legal(replaced, &[Some(A)]));
        assert!(!is_legal(Reply::Outcome(Outcome::Inserted), &[Some(B)]));
        assert!(is_legal(Reply::Unknown, &[Some(A), Some(B)]));
        assert!(!is_legal(Reply::Unknown, &[Some(B), Some(A)]));
        assert!(!is_legal(Reply::Unknown, &[None]));
    }

    #[test]
    fn a_listing_that_is_stale_or_misses_or_repeats_a_row_is_illegal() {
        let is_legal = |call, reply, area, rows: &[Fields]| {
            let history = history(call, reply);
            history.record_listing(history.now(), area, rows.iter().map(|&row| (1, row)).collect());
            history.check_listings() == [Ok(())]
        };
        let (put, replaced) = (Call::Put(B), Reply::Outcome(Outcome::Replaced));
        assert!(is_legal(put, replaced, 0..=99, &[B]) && is_legal(put, replaced, 0..=15, &[]));
        assert!(is_legal(put, Reply::Unknown, 0..=99, &[A]) && is_legal(put, Reply::Unknown, 0..=99, &[B]));
        assert!(!is_legal(put, replaced, 0..=99, &[A]));
        assert!(!is_legal(put, replaced, 0..=15, &[B]));
        assert!(!is_legal(put, Reply::Unknown, 0..=99, &[]));
        assert!(!is_legal(put, Reply::Unknown, 0..=99, &[A, B]));
        assert!(!is_legal(Call::Delete, Reply::Outcome(Outcome::Deleted), 0..=99, &[A]));
    }
}
