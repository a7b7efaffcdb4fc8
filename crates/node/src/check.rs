//! A replica's part in a check.
//!
//! An entry in the log makes every replica hold on to its rows, so they are compared at one position while
//! writes go on. The versions of the id regions at their entries make a snapshot, and the row regions hold
//! their rows as of that. Each replica then reads what it holds, for as long as that takes.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ninecell_model::check::{Digest, Hold, TakeDigest};
use ninecell_model::wire::Refusal;
use ninecell_model::{Batch, ColumnId, RegionKind, Schema, Version, codec, value_at};
use ninecell_query::{Meter, Pace, Stop};
use ninecell_store::Position;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::sleep;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::host::Host;
use crate::pace::blocking;
use crate::protocol::{Applied, Command, Effect};
use crate::state::{Role, State, View};
use crate::write;

/// Rows that nobody has asked for are let go after this long.
const HOLD_TIME: Duration = Duration::from_secs(30);
const HOLDS_MAX: usize = 16;
/// How long a replica may take to reach the entry, or to be split off.
const CATCH_UP_TIME: Duration = Duration::from_secs(5);
const CATCH_UP_PAUSE: Duration = Duration::from_millis(20);
const STEP_ROWS: usize = 8_192;

/// One replica is read at a time, so that a check leaves the node's other cores to its work.
static READING: Semaphore = Semaphore::const_new(1);

/// The rows that one replica holds, each with the index of its entry.
#[derive(Default)]
pub(crate) struct Holds(Mutex<VecDeque<(u64, Instant, View)>>);

impl Holds {
    pub(crate) fn trim(&self) {
        self.0.lock().retain(|(_, since, _)| since.elapsed() < HOLD_TIME);
    }

    fn take(&self, index: u64) -> Option<View> {
        let mut holds = self.0.lock();
        let place = holds.iter().position(|(own, ..)| *own == index)?;
        holds.remove(place).map(|(.., view)| view)
    }
}

pub(crate) async fn hold(host: &Host, hold: Hold) -> Result<(u64, Version), Refusal> {
    let replica = host.replica(hold.route.region)?;
    let view = replica.lead().await?;
    view.check(hold.route)?;
    view.schema()?;
    let paused = match view.region.kind {
        RegionKind::Ids => Some(write::pause(&replica).await?),
        RegionKind::Rows => None,
    };
    match replica.propose(&Command::Hold(hold)).await? {
        // Another leader has written in between.
        Effect::Held(_, version) if paused.is_some_and(|turn| turn.delivered != version) => {
            Err(Refusal::Busy("the region has changes to deliver first".into()))
        }
        Effect::Held(index, version) => Ok((index, version)),
        other => unreachable!("a hold was applied as {other:?}"),
    }
}

/// A replica whose history does not reach back to the snapshot holds nothing.
pub(crate) fn apply(
    state: &State,
    role: &Role,
    at: Position,
    hold: &Hold,
    meter: &Meter,
) -> Result<Applied, Stop> {
    let view = state.view();
    if let Err(refusal) = view.check(hold.route) {
        return Ok(Err(refusal));
    }
    let (rows, version) = match (role, &hold.snapshot) {
        (Role::Ids(ledger), _) => (Some(view.rows.clone()), ledger.version),
        (_, Some(snapshot)) => (state.history.rewound(&view, snapshot, meter)?, Version::default()),
        (_, None) => (Some(view.rows.clone()), Version::default()),
    };
    let mut holds = state.holds.0.lock();
    holds.truncate(HOLDS_MAX - 1);
    rows.into_iter().for_each(|rows| holds.push_front((at.index, Instant::now(), view.with_rows(rows))));
    Ok(Ok(Effect::Held(at.index, version)))
}

pub(crate) async fn digest(
    host: &Arc<Host>,
    TakeDigest { region, index }: TakeDigest,
) -> Result<Result<Digest, String>, Refusal> {
    let damaged = |cause: String| match host.harden(Refusal::Busy(cause)) {
        Refusal::Busy(cause) => Ok(Err(cause)),
        beyond_repair => Err(beyond_repair),
    };
    let began = Instant::now();
    let view = loop {
        let replica = host.replica(region);
        if let Ok(replica) = &replica {
            let has_passed = replica.applied().is_some_and(|applied| applied.index >= index);
            match (replica.state.holds.take(index), replica.state.damage().pop()) {
                (_, Some(cause)) => return damaged(cause),
                (Some(view), None) => break view,
                _ if has_passed => return Err(Refusal::Busy("it lacks the rows of that moment".into())),
                _ => {}
            }
        }
        if began.elapsed() > CATCH_UP_TIME {
            return Err(replica.err().unwrap_or(Refusal::Busy("it is behind".into())));
        }
        sleep(CATCH_UP_PAUSE).await;
    };
    let _turn = READING.acquire().await;
    match blocking(move || read(&view)).await {
        Ok(digest) => Ok(Ok(digest)),
        Err(Stop::Storage(cause)) => damaged(cause),
        Err(other) => Err(other.into()),
    }
}

fn read(view: &View) -> Result<Digest, Stop> {
    view.rows.verify()?;
    let (schema, meter) = (view.schema().expect("the view was checked"), Meter::new(Pace::Sweeping));
    let columns = [&schema.column_ids()[..], &ColumnId::KEY, &[ColumnId::VERSION]].concat();
    let mut scan = view.rows.scan(&meter).of(schema);
    // Going back past a split restores rows of the other half too.
    let mut rest = scan.within(&view.region.span)?;
    let (mut places, mut total) = (Vec::new(), Digest::default());
    while !rest.is_empty() {
        let step = scan.take_first(&mut rest, STEP_ROWS)?;
        scan.list(&step, &mut places)?;
        while !places.is_empty() {
            let rows = scan.gather_some(&places, &columns)?;
            places.drain(..rows.len());
            total = [total, sum(schema, &rows)].into_iter().sum();
        }
    }
    Ok(total)
}

/// A NULL adds nothing, so that regions agree whether or not they know of a new column.
fn sum(schema: &Schema, rows: &Batch) -> Digest {
    let (mut hashes, mut bytes) = (rows.unsigned(ColumnId::VERSION).to_vec(), Vec::new());
    for column in schema.columns() {
        let array = rows.array(column.id);
        for (row, hash) in hashes.iter_mut().enumerate().filter(|(row, _)| array.is_valid(*row)) {
            bytes.clear();
            codec::encode_into(&mut bytes, &(column.id, value_at(array, column.data_type, row)));
            *hash = xxh3_64_with_seed(&bytes, *hash);
        }
    }
    let keys = rows.keys();
    let digest = |(row, values): (usize, u64)| {
        let key = keys.get(row);
        Digest { rows: 1, values, checksum: xxh3_64_with_seed(key.tail, values ^ key.head) }
    };
    hashes.into_iter().enumerate().map(digest).sum()
}
