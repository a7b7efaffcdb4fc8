//! Carries an id region's changes to the row regions.
//!
//! The changes of one version go out together. Each row region gets the keys to remove and the rows to
//! add, which it applies in one step. The next version goes only when every region has committed its share.
//! So a row region sees each id region's changes in order, with no gap, and all it must remember is its
//! mark: the last version that it has from that source.
//!
//! Whatever is at or below the mark is dropped. That makes repeats harmless, whether they come from a
//! retry, from a new leader that begins again, or late from an old leader.

use std::sync::Arc;
use std::time::Duration;

use ninecell_client::routing::Retry;
use ninecell_model::wire::Refusal;
use ninecell_model::{
    Batch, ColumnId, InputError, Key, Packed, Region, RegionKind, Revision, Span, Table, Version, Versions,
};
use ninecell_query::{Meter, Stop};
use ninecell_store::RowSet;

use crate::history::{History, Undo};
use crate::host::Host;
use crate::ledger::{Changes, Ledger};
use crate::pace::paced;
use crate::protocol::{Applied, Command, Deliver, Effect};
use crate::replica::Replica;
use crate::state::{Role, View};

/// After this long the waiting writes are told to retry, and the changes stay pending.
const ROUND_TIMEOUT: Duration = Duration::from_secs(5);

/// Delivers the changes that `replica` has applied since `delivered`, and advances that.
pub(crate) async fn deliver_pending(replica: &Replica, delivered: &mut Version) -> Result<(), Refusal> {
    let (pending, applied): (Vec<_>, _) = match &replica.state.book.lock().await.role {
        Role::Ids(Ledger { pending, version, .. }) => {
            (pending.iter().filter(|changes| changes.version > *delivered).cloned().collect(), *version)
        }
        _ => return Ok(()),
    };
    for changes in pending {
        let version = changes.version;
        send(replica, changes).await.map_err(|error| Refusal::Busy(error.to_string()))?;
        *delivered = version;
    }
    *delivered = applied;
    Ok(())
}

async fn send(replica: &Replica, changes: Arc<Changes>) -> ninecell_client::Result<()> {
    let view = replica.state.view();
    let table = view.table.clone().expect("an id region with changes has a table");
    let mut retry = Retry::new(ROUND_TIMEOUT);
    let routes = replica.state.host.routes(&table, &mut retry).await?;
    let (source, bytes) = (view.region.span.start.clone(), changes.removed.bytes() + changes.added.bytes());
    let round = paced(bytes, move |_| Ok(Round::new(&table, source.clone(), &changes)?));
    let round = round.await.map_err(Refusal::from)?;
    let replies = routes.scatter(RegionKind::Rows, Span::default(), retry, |region, _| round.share(region));
    replies.await.into_iter().try_for_each(|(_, reply)| reply.map(drop))
}

/// The changes of one version, in row key order.
pub(crate) struct Round {
    revision: Revision,
    source: Key,
    version: Version,
    removed: Option<Batch>,
    added: Option<Batch>,
}

impl Round {
    pub(crate) fn new(table: &Table, source: Key, changes: &Changes) -> Result<Self, InputError> {
        let [removed, added] = [&changes.removed, &changes.added].map(|rows| {
            let keyed = (!rows.is_empty()).then(|| table.schema.with_row_keys(rows.clone())).transpose()?;
            Ok::<_, InputError>(keyed.map(|rows| rows.take(&rows.keys().order())))
        });
        let removed = removed?.map(|rows| rows.select(&ColumnId::KEY));
        Ok(Self { revision: table.revision, source, version: changes.version, removed, added: added? })
    }

    /// All that concerns `region`, if anything does. It is never less, as a mark stands for all its keys.
    pub(crate) fn share(&self, region: &Region) -> Option<Deliver> {
        let [removed, added] = [&self.removed, &self.added].map(|rows| {
            let own = rows.as_ref()?.keys().within(&region.span);
            rows.as_ref().filter(|_| !own.is_empty()).map(|rows| rows.slice(own).pack())
        });
        let (route, &Self { revision, version, .. }) = (region.route(), self);
        (removed.is_some() || added.is_some()).then(|| Deliver {
            route,
            revision,
            source: self.source.clone(),
            version,
            removed,
            added,
        })
    }
}

/// The row region's leader takes a delivery.
pub(crate) async fn deliver(host: &Host, delivery: Deliver) -> Result<(), Refusal> {
    let replica = host.replica(delivery.route.region)?;
    replica.lead_at(delivery.revision).await?.check(delivery.route)?;
    let bytes = delivery.removed.iter().chain(&delivery.added).map(|rows| rows.0.len()).sum();
    replica.deliveries.submit(delivery, bytes, || drain(replica.clone())).await
}

async fn drain(replica: Arc<Replica>) {
    while let Some((deliveries, replies)) = replica.deliveries.take() {
        replies.send(replica.propose(&Command::Deliveries(deliveries)).await.map(|effect| match effect {
            Effect::Delivered(results) => results,
            other => unreachable!("deliveries were applied as {other:?}"),
        }));
    }
}

/// Applies the deliveries of one entry to a row region, in order. Returns its new rows.
pub(crate) fn apply(
    view: &View,
    marks: &mut Versions,
    history: &History,
    deliveries: &[Deliver],
    meter: &Meter,
) -> Result<(Applied, Option<RowSet>), Stop> {
    let schema = view.schema().expect("a row region has a table");
    let (mut later, mut rows, mut undos) = (marks.clone(), view.rows.clone(), Vec::new());
    let unpack = |rows: &Option<Packed>| {
        rows.as_ref().map(Packed::unpack).transpose().map_err(|error| Stop::Storage(error.to_string()))
    };
    // A split may have committed since a delivery was proposed.
    let results: Vec<_> = deliveries.iter().map(|delivery| view.check(delivery.route)).collect();
    for (&Deliver { ref source, version, ref removed, ref added, .. }, result) in
        deliveries.iter().zip(&results)
    {
        let previous = later.of(source);
        if previous == version {
            history.refresh(source, version);
        }
        if result.is_err() || previous >= version {
            continue;
        }
        let removed = unpack(removed)?.map(|keys| rows.take(keys.keys(), schema, meter)).transpose()?;
        let added = unpack(added)?;
        let added_keys = added.as_ref().map(|added| added.select(&ColumnId::KEY));
        added.into_iter().try_for_each(|added| rows.insert(added, schema, meter))?;
        undos.push(Undo {
            source: source.clone(),
            version,
            previous,
            added_keys,
            removed: removed.unwrap_or_default(),
        });
        later.set(source, version);
    }
    *marks = later;
    history.record(undos);
    Ok((Ok(Effect::Delivered(results)), Some(rows)))
}
