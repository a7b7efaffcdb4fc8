//! Reads. The leader serves them under its lease, each from one view.

use std::sync::Arc;

use futures_util::future::join_all;
use ninecell_model::limits::GET_IDS_MAX;
use ninecell_model::wire::{Found, Get, Inspect, Measure, Refusal, RegionStatus, Search, Sizes};
use ninecell_model::{Batch, RegionId, RegionKind, Revision, Span, invalid};
use ninecell_query::{Coprocessor, Meter, Pace, usage};

use crate::host::Host;
use crate::pace::{blocking, paced};
use crate::state::View;

/// Once a reply passes this size, its remaining spans are left for another request.
const REPLY_BYTES: usize = 8 << 20;
const SIZE_SAMPLES: usize = 8;

/// `bytes` is the size of the request, which is mostly its polygon.
pub(crate) async fn search(
    host: &Host,
    search: Search,
    bytes: usize,
) -> Result<Vec<Result<Found, Refusal>>, Refusal> {
    let revision = search.revision;
    let views = match search.targets.as_slice() {
        [(region, span)] => vec![view_of(host, *region, span, revision).await],
        targets => {
            join_all(
                targets
                    .iter()
                    .map(|(region, span)| view_of(host, *region, span, revision))
                    .collect::<Vec<_>>(),
            )
            .await
        }
    };
    let counted =
        views.first().filter(|_| search.is_first).and_then(|view| view.as_ref().ok()?.table.clone());
    let plan = search.plan.clone();
    let work = paced(bytes, move |meter| {
        let coprocessor = Coprocessor::new(&search.plan);
        let mut reply_bytes = 0;
        let run = |(view, (_, span)): (&Result<Arc<View>, Refusal>, &(_, Span))| match view {
            Ok(_) if reply_bytes > REPLY_BYTES => Ok(Err(Refusal::Busy("the reply is full".into()))),
            Ok(view) => {
                let schema = view.schema().expect("the view was checked");
                let run = || coprocessor.run(&mut view.rows.scan(meter).of(schema), schema, span);
                let (found, reads) = if search.is_traced { meter.trace(run) } else { (run(), Vec::new()) };
                let found = Found { reads, ..found? };
                reply_bytes += found.rows.bytes();
                Ok(Ok(found))
            }
            Err(refusal) => Ok(Err(refusal.clone())),
        };
        views.iter().zip(&search.targets).map(run).collect()
    });
    let results = work.await?;
    counted.inspect(|table| host.workload.record(table.id, usage(&plan, &table.schema)));
    Ok(results)
}

async fn view_of(
    host: &Host,
    region: RegionId,
    span: &Span,
    revision: Revision,
) -> Result<Arc<View>, Refusal> {
    let view = host.replica(region)?.lead_at(revision).await?;
    if view.region.kind != view.schema()?.queried_kind() {
        return Err(invalid!("a search goes to row regions").into());
    }
    if view.region.span.covers(span) { Ok(view) } else { Err(host.with_hints(view.moved())) }
}

pub(crate) async fn get(host: &Host, get: Get) -> Result<(Vec<u32>, Batch), Refusal> {
    let view = host.replica(get.route.region)?.lead_at(get.revision).await?;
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
        let mut scan = view.rows.scan(meter).of(view.schema().expect("the view was checked"));
        let found = order.iter().zip(scan.find(sorted.keys())?);
        let (asked, places): (Vec<u32>, Vec<_>) =
            found.filter_map(|(&asked, place)| Some((asked, place?))).unzip();
        Ok((asked, scan.gather_all(&places, &columns)?))
    });
    Ok(work.await?)
}

pub(crate) async fn inspect(host: &Host, Inspect(route, revision): Inspect) -> Result<RegionStatus, Refusal> {
    let view = host.replica(route.region)?.lead_at(revision).await?;
    view.check(route)?;
    let leader = host.id;
    blocking(move || {
        let (schema, middle) = (view.schema()?, view.rows.scan(&Meter::new(Pace::Sweeping)).middle()?);
        Ok(RegionStatus {
            rows: view.rows.live() as u64,
            median: middle.map(|[previous, key]| schema.separator(view.region.kind, &previous, &key)),
            rows_to_regroup: view.rows.to_regroup(schema) as u64,
            leader,
        })
    })
    .await
}

/// Packs a sample of each column by itself, as a family's chunks do not say what each column takes.
pub(crate) async fn measure(host: &Host, Measure(route, revision): Measure) -> Result<Sizes, Refusal> {
    let view = host.replica(route.region)?.lead_at(revision).await?;
    view.check(route)?;
    blocking(move || {
        let (schema, meter) = (view.schema()?, Meter::new(Pace::Sweeping));
        let mut scan = view.rows.scan(&meter).of(schema);
        let (mut sizes, mut sampled) = (Sizes { rows: view.rows.live() as u64, ..Sizes::default() }, 0);
        for places in scan.samples(SIZE_SAMPLES) {
            let rows = scan.gather_some(&places, &schema.column_ids())?;
            sampled += rows.len();
            for &(id, _) in rows.columns() {
                *sizes.bytes_per_row.entry(id).or_default() += rows.select(&[id]).pack().0.len() as f64;
            }
        }
        sizes.bytes_per_row.values_mut().for_each(|bytes| *bytes /= sampled as f64);
        Ok(sizes)
    })
    .await
}
