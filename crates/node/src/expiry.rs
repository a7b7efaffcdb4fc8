//! Frees the space of expired rows.
//!
//! Reads leave such rows out as soon as their time has come. The leader of an id region looks for them now and
//! then, and writes their ids to its log. Each is removed only if it has still expired by the logged time, and
//! then like any deleted row. So no other clock, and no compaction, decides that a row is gone.

use std::time::{Duration, Instant, SystemTime};

use ninecell_model::limits::{WRITE_BYTES_MAX, WRITE_ROWS_MAX};
use ninecell_model::wire::{Change, Refusal, RequestId, Write};
use ninecell_model::{RegionKind, Time};
use ninecell_query::{Meter, Pace, Stop};
use ninecell_store::Position;

use crate::pace::blocking;
use crate::replica::Replica;
use crate::write;

const PAUSE_MIN: Duration = Duration::from_secs(1);
/// The pause after a search is this many times as long as the search, so a large region is searched seldom.
const PAUSE_FACTOR: u32 = 50;

/// The time of day.
pub(crate) fn now() -> Time {
    SystemTime::now().into()
}

/// When the next search is worth making.
#[derive(Default)]
pub(crate) struct Reaper {
    not_before: Option<Instant>,
    /// While the region stays at this position, no row expires before this time.
    quiet: (Option<Position>, Time),
}

/// Removes some of the expired rows of a region that `replica` leads, if that is due.
pub(crate) async fn reap(replica: &Replica) -> Result<(), Refusal> {
    let (applied, view, began, now) = (replica.applied(), replica.state.view(), Instant::now(), now());
    let Some(table) = view.table.clone().filter(|_| view.region.kind == RegionKind::Ids) else {
        return Ok(());
    };
    let Some(&expiry) = table.schema.expiry() else { return Ok(()) };
    let mut reaper = replica.reaper.lock().await;
    if Some(began) < reaper.not_before || reaper.quiet.0 == applied && now < reaper.quiet.1 {
        return Ok(());
    }
    let (route, revision) = (view.region.route(), table.revision);
    let (ids, earliest) = blocking(move || {
        let meter = Meter::new(Pace::Sweeping);
        let mut scan = view.rows.scan(&meter).of(&table.schema);
        let (places, earliest) = scan.expired(&expiry, now, WRITE_ROWS_MAX)?;
        let ids = scan.gather_some(&places, table.schema.primary_key())?;
        Ok::<_, Stop>((ids.clone(), if ids.len() < places.len() { now } else { earliest }))
    })
    .await?;
    let has_more = earliest <= now;
    reaper.not_before = (!has_more).then(|| Instant::now() + PAUSE_MIN.max(began.elapsed() * PAUSE_FACTOR));
    for ids in ids.chunks(WRITE_ROWS_MAX, WRITE_BYTES_MAX) {
        let (request, decoded_bytes) = (RequestId::default(), ids.bytes() as u32);
        let expire = Write {
            route,
            revision,
            request,
            first_slot: 0,
            change: Change::Expire,
            rows: ids.pack(),
            decoded_bytes,
        };
        write::write(&replica.state.host, expire).await?;
    }
    reaper.quiet = (applied, earliest);
    Ok(())
}
