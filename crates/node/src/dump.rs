//! Gives out whole rows of id regions, for a backup.

use ninecell_model::backup::{Dump, Holding};
use ninecell_model::wire::Refusal;
use ninecell_model::{Batch, ColumnId, Key};

use crate::host::Host;
use crate::state::Role;

/// Of each run, in one reply.
const ROWS_MAX: usize = 16_384;

pub(crate) async fn dump(host: &Host, call: Dump) -> Result<(Batch, Option<Key>), Refusal> {
    let state = host.replica(call.region)?.state.clone();
    let view = state.view();
    let rows = match call.snapshot.map(|snapshot| state.history.pinned(snapshot, &call.span)) {
        Some(Some(pinned)) => pinned,
        // A retired replica's view is empty.
        _ if state.is_retired() => return Err(Refusal::NoReplica),
        _ if !view.region.span.covers(&call.span) => return Err(view.moved()),
        Some(None) => return Err(Refusal::Outdated),
        None => view.rows.clone(),
    };
    let schema = view.schema()?.clone();
    let columns = schema.column_ids();
    let read = host.scans.run(usize::MAX, move |meter| {
        let (mut scan, mut places) = (rows.scan(meter).of(&schema), Vec::new());
        let mut rest = scan.within(&call.span)?;
        while places.len() < 2 && !rest.is_empty() {
            let step = scan.take_first(&mut rest, ROWS_MAX)?;
            scan.list(&step, &mut places)?;
        }
        // Unless it is the last of all, the last row listed is held back, to say where the next reply begins.
        let ready = places.len() - usize::from(!rest.is_empty());
        let rows = if ready == 0 { Batch::default() } else { scan.gather_some(&places[..ready], &columns)? };
        let next =
            places.get(rows.len()).map(|&place| scan.gather_all(&[place], &ColumnId::KEY)).transpose()?;
        Ok((rows, next.map(|next| next.keys().get(0).to_key())))
    });
    read.await
}

pub(crate) async fn inventory(host: &Host) -> Vec<Holding> {
    let mut holdings = Vec::new();
    for replica in host.replicas().into_iter().filter(|replica| !replica.state.is_damaged()) {
        if let Role::Ids(ledger) = &replica.state.book.lock().await.role {
            let (view, version) = (replica.state.view(), ledger.version);
            holdings.extend(view.table.clone().map(|table| Holding {
                table,
                region: view.region.clone(),
                version,
            }));
        }
    }
    holdings
}
