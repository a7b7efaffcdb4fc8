//! Reads. The leader serves them under its lease, each from one view.

use std::sync::Arc;

use futures_util::future::join_all;
use ninecell_model::limits::GET_IDS_MAX;
use ninecell_model::wire::{Found, Get, Inspect, Refusal, RegionStatus, Search};
use ninecell_model::{Batch, RegionId, RegionKind, Span, invalid};
use ninecell_query::{Coprocessor, Stop};

use crate::host::Host;
use crate::pace::paced;
use crate::state::View;

/// Once a reply passes this size, its remaining spans are left for another request.
const REPLY_BYTES: usize = 8 << 20;

/// `bytes` is the size of the request, which is mostly its polygon.
pub(crate) async fn search(
    host: &Host,
    search: Search,
    bytes: usize,
) -> Result<Vec<Result<Found, Refusal>>, Refusal> {
    let views = match search.targets.as_slice() {
        [(region, span)] => vec![view_of(host, *region, span).await],
        targets => {
            join_all(targets.iter().map(|(region, span)| view_of(host, *region, span)).collect::<Vec<_>>())
                .await
        }
    };
    let work = paced(bytes, move |meter| {
        let coprocessor = Coprocessor::new(&search.plan);
        let mut reply_bytes = 0;
        let run = |(view, (_, span)): (&Result<Arc<View>, Refusal>, &(_, Span))| match view {
            Ok(_) if reply_bytes > REPLY_BYTES => Ok(Err(Refusal::Busy("the reply is full".into()))),
            Ok(view) => {
                let schema = view.schema().expect("a row region has a table");
                let found = coprocessor.run(&mut view.rows.scan(meter), schema, span)?;
                reply_bytes += found.rows.bytes();
                Ok(Ok(found))
            }
            Err(refusal) => Ok(Err(refusal.clone())),
        };
        views.iter().zip(&search.targets).map(run).collect()
    });
    Ok(work.await?)
}

async fn view_of(host: &Host, region: RegionId, span: &Span) -> Result<Arc<View>, Refusal> {
    let view = host.replica(region)?.lead().await?;
    view.schema()?;
    if view.region.kind != RegionKind::Rows {
        return Err(invalid!("a search goes to row regions").into());
    }
    if view.region.span.covers(span) { Ok(view) } else { Err(host.with_hints(view.moved())) }
}

pub(crate) async fn get(host: &Host, get: Get) -> Result<(Vec<u32>, Batch), Refusal> {
    let view = host.replica(get.route.region)?.lead().await?;
    view.check(get.route)?;
    let schema = view.schema()?;
    schema.check_types(&get.ids, schema.primary_key())?;
    if view.region.kind != RegionKind::Ids || get.ids.len() > GET_IDS_MAX {
        return Err(invalid!("a get goes to an id region, with at most {GET_IDS_MAX} ids").into());
    }
    let (ids, columns) = (schema.with_id_keys(get.ids), schema.column_ids());
    let order = ids.keys().order();
    let sorted = ids.take(&order);
    let work = paced(0, move |meter| {
        let mut scan = view.rows.scan(meter);
        let found = order.iter().zip(scan.find(sorted.keys())?);
        let (asked, places): (Vec<u32>, Vec<_>) =
            found.filter_map(|(&asked, place)| Some((asked, place?))).unzip();
        Ok((asked, scan.gather_all(&places, &columns)?))
    });
    Ok(work.await?)
}

pub(crate) async fn inspect(host: &Host, Inspect(route): Inspect) -> Result<RegionStatus, Refusal> {
    let view = host.replica(route.region)?.lead().await?;
    view.check(route)?;
    let leader = host.id;
    let work = paced(usize::MAX, move |meter| {
        Ok::<_, Stop>(RegionStatus {
            rows: view.rows.live() as u64,
            median: view.rows.scan(meter).median()?,
            leader,
        })
    });
    Ok(work.await?)
}
