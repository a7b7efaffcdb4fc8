//! Carries an id region's changes to the row regions.
//!
//! The courier works in rounds. A round takes the pending changes in version order, and gives each row
//! region the keys to remove and the rows to add, which it applies in one step. The next round begins only
//! when every region has committed its share. So a row region sees each id region's changes in order, with
//! no gap, and all it must remember is its mark: the last version that it has from that source.
//!
//! Whatever is at or below the mark is dropped. That makes repeats harmless, whether they come from a
//! retry, from a new leader that begins again, or late from an old leader.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use ninecell_client::routing::Retry;
use ninecell_model::limits::filling;
use ninecell_model::wire::Refusal;
use ninecell_model::{
    Batch, ColumnId, InputError, Packed, Region, RegionId, RegionKind, Schema, Span, Version,
};
use ninecell_query::{Meter, Stop};
use ninecell_store::RowSet;
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use crate::host::Host;
use crate::ledger::Changes;
use crate::pace::paced;
use crate::protocol::{Applied, Command, Deliver, Effect};
use crate::replica::Replica;
use crate::state::{Role, View};

/// A round ends with the changes that pass this size.
const ROUND_BYTES: usize = 8 << 20;
/// With this much undelivered, an id region commits no more writes.
const PENDING_BYTES_MAX: usize = 16 << 20;
/// After this long the waiting writes are told to retry, and the changes stay pending.
const ROUND_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Courier {
    round: Mutex<()>,
    delivered: AtomicU64,
}

impl Courier {
    /// All changes up to this version are known to be in their row regions.
    pub(crate) fn delivered(&self) -> Version {
        Version(self.delivered.load(Ordering::Relaxed))
    }

    /// Delivers the changes up to `version`, which `replica` has applied.
    pub(crate) async fn deliver_through(&self, replica: &Replica, version: Version) -> Result<(), Refusal> {
        while self.delivered() < version {
            let queued = tokio::time::timeout(ROUND_TIMEOUT, self.round.lock()).await;
            let _round =
                queued.map_err(|_| Refusal::Busy("the row regions are slow to take changes".into()))?;
            if self.delivered() >= version {
                break;
            }
            let mut changes = self.undelivered(replica).await;
            changes.truncate(filling(changes.iter().map(|changes| changes.bytes()), ROUND_BYTES));
            // With nothing pending, another leader has delivered it all.
            let through = changes.last().map_or(version, |last| last.version);
            if !changes.is_empty() {
                send_round(replica, changes).await.map_err(|error| Refusal::Busy(error.to_string()))?;
            }
            self.delivered.store(through.0, Ordering::Relaxed);
        }
        Ok(())
    }

    /// Delivers until the pending changes are within their bound.
    pub(crate) async fn make_room(&self, replica: &Replica) -> Result<(), Refusal> {
        let changes = self.undelivered(replica).await;
        let bound = PENDING_BYTES_MAX.min(replica.state.host.budget.log_bytes());
        let newest = filling(changes.iter().rev().map(|changes| changes.bytes()), bound);
        let excess = changes.iter().rev().nth(newest);
        self.deliver_through(replica, excess.map_or(Version(0), |changes| changes.version)).await
    }

    pub(crate) async fn undelivered(&self, replica: &Replica) -> Vec<Arc<Changes>> {
        let Role::Ids(ledger) = &replica.state.book.lock().await.role else { return Vec::new() };
        ledger.pending.iter().filter(|changes| changes.version > self.delivered()).cloned().collect()
    }
}

async fn send_round(replica: &Replica, changes: Vec<Arc<Changes>>) -> ninecell_client::Result<()> {
    let table = replica.state.view().table.clone().expect("an id region with changes has a table");
    let mut retry = Retry::new(ROUND_TIMEOUT);
    let routes = replica.state.host.routes(&table, &mut retry).await?;
    let (source, bytes) = (replica.region, changes.iter().map(|changes| changes.bytes()).sum());
    let round = paced(bytes, move |_| Ok(Round::new(&table.schema, source, &changes)?));
    let round = round.await.map_err(Refusal::from)?;
    let replies = routes.scatter(RegionKind::Rows, Span::default(), retry, |region, _| round.share(region));
    replies.await.into_iter().try_for_each(|(_, reply)| reply.map(drop))
}

/// The net effect of consecutive changes, in row key order.
pub(crate) struct Round {
    source: RegionId,
    through: Version,
    removed: Batch,
    added: Batch,
}

impl Round {
    pub(crate) fn new(
        schema: &Schema,
        source: RegionId,
        changes: &[Arc<Changes>],
    ) -> Result<Self, InputError> {
        let (removed, added) = net_changes(schema, changes)?;
        Ok(Self {
            source,
            through: changes.last().map(|last| last.version).unwrap_or_default(),
            removed,
            added,
        })
    }

    /// All that concerns `region`, if anything does. It is never less, as a mark stands for all its keys.
    pub(crate) fn share(&self, region: &Region) -> Option<Deliver> {
        let [removed, added] = [&self.removed, &self.added].map(|rows| {
            let own = if rows.is_empty() { 0..0 } else { rows.keys().within(&region.span) };
            (!own.is_empty()).then(|| rows.slice(own).pack())
        });
        let (source, through) = (self.source, self.through);
        (removed.is_some() || added.is_some()).then(|| Deliver {
            route: region.route(),
            source,
            through,
            removed,
            added,
        })
    }
}

/// The keys that `changes` remove, and the rows that they add and do not remove again, in row key order.
fn net_changes(schema: &Schema, changes: &[Arc<Changes>]) -> Result<(Batch, Batch), InputError> {
    let keyed = |pick: fn(&Changes) -> &Batch| {
        let batches: Vec<_> =
            changes.iter().map(|changes| pick(changes)).filter(|rows| !rows.is_empty()).collect();
        if batches.is_empty() {
            return Ok::<_, InputError>((Batch::default(), Vec::new()));
        }
        let rows = schema.with_row_keys(Batch::concat(&batches))?;
        let order = rows.keys().order();
        Ok((rows, order))
    };
    let (removed, order) = keyed(|changes| &changes.removed)?;
    let (added, mut survivors) = keyed(|changes| &changes.added)?;
    if removed.is_empty() {
        return Ok((removed, added.take(&survivors)));
    }
    let removed = removed.select(&[ColumnId::HEAD, ColumnId::TAIL, ColumnId::VERSION]).take(&order);
    if !added.is_empty() {
        // Both sides are in order of key and then of version, so one pass finds each row's next removal.
        let stamped = |rows| {
            let (keys, versions) = (Batch::keys(rows), Batch::unsigned(rows, ColumnId::VERSION));
            move |row: usize| (keys.get(row), versions[row])
        };
        let mut removals = (0..removed.len()).map(stamped(&removed)).peekable();
        let addition = stamped(&added);
        survivors.retain(|&row| {
            let addition = addition(row as usize);
            while removals.next_if(|removal| *removal <= addition).is_some() {}
            removals.peek().is_none_or(|(key, _)| *key != addition.0)
        });
    }
    Ok((removed, added.take(&survivors)))
}

/// The row region's leader takes a delivery.
pub(crate) async fn deliver(host: &Host, delivery: Deliver) -> Result<(), Refusal> {
    let replica = host.replica(delivery.route.region)?;
    replica.lead().await?.check(delivery.route)?;
    replica.propose(&Command::Deliver(delivery)).await.map(drop)
}

/// The state of a row region, besides its rows: the last version that it has from each id region.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Marks(BTreeMap<RegionId, Version>);

impl Marks {
    /// Applies a delivery. Returns the region's new rows, if they differ.
    pub(crate) fn apply(
        &mut self,
        view: &View,
        delivery: &Deliver,
        meter: &Meter,
    ) -> Result<(Applied, Option<RowSet>), Stop> {
        // A split may have committed since the delivery was proposed.
        if let Err(refusal) = view.check(delivery.route) {
            return Ok((Err(refusal), None));
        }
        let mark = self.0.get(&delivery.source).copied().unwrap_or_default();
        if delivery.through <= mark {
            return Ok((Ok(Effect::Done), None));
        }
        let news = |packed: &Packed| {
            let rows = packed.unpack().map_err(|error| Stop::Storage(error.to_string()))?;
            let versions = (0..).zip(rows.unsigned(ColumnId::VERSION));
            Ok::<_, Stop>(rows.take(
                &versions.filter(|(_, version)| **version > mark.0).map(|(row, _)| row).collect::<Vec<_>>(),
            ))
        };
        let mut rows = view.rows.clone();
        if let Some(removed) = &delivery.removed {
            rows.remove(news(removed)?.keys(), meter)?;
        }
        if let Some(added) = &delivery.added {
            rows.insert(news(added)?, meter)?;
        }
        self.0.insert(delivery.source, delivery.through);
        Ok((Ok(Effect::Done), Some(rows)))
    }
}
