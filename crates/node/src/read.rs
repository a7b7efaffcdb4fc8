//! Reads. The leader serves them under its lease, each from one view.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Instant;

use futures_util::future::join_all;
use ninecell_model::wire::{Found, Get, Goal, Inspect, Measure, Plan, Refusal, RegionStatus, Search, Sizes};
use ninecell_model::{Batch, Key, RegionId, RegionKind, Span, invalid};
use ninecell_query::{Coprocessor, Meter, Pace, Stop, usage};
use ninecell_store::RowSet;

use crate::host::Host;
use crate::pace::blocking;
use crate::state::{State, View};
use crate::{expiry, split};

/// Once a reply passes this size or about a second's work, its remaining spans are left for another request.
const REPLY_BYTES: usize = 8 << 20;
const REPLY_WORK: usize = 250_000_000;
const SIZE_SAMPLES: usize = 8;

/// A region that is to be searched.
struct Target {
    state: Arc<State>,
    view: Arc<View>,
    /// Its rows as of the search's snapshot, if that is pinned.
    pinned: Option<RowSet>,
}

/// `bytes` is the size of the request, which is mostly its polygon.
pub(crate) async fn search(
    host: &Host,
    search: Search,
    bytes: usize,
) -> Result<Vec<Result<Found, Refusal>>, Refusal> {
    let began = Instant::now();
    let targets = match search.targets.as_slice() {
        [only] => vec![target(host, &search, only).await],
        all => join_all(all.iter().map(|own| target(host, &search, own)).collect::<Vec<_>>()).await,
    };
    let table = targets.iter().flatten().find_map(|target| target.view.table.clone());
    let (plan, is_first) = (search.plan.clone(), search.is_first);
    let results = host.scans.run(bytes, move |meter| search_all(&search, &targets, meter)).await;
    if let Some(table) = table {
        host.metrics.note_search(&table, &plan, &results, began.elapsed());
        if is_first && matches!(results.as_deref(), Ok([Ok(_), ..])) {
            host.workload.record(table.id, usage(&plan, &table.schema));
        }
    }
    results
}

async fn target(host: &Host, search: &Search, (region, span): &(RegionId, Span)) -> Result<Target, Refusal> {
    let replica = host.replica(*region)?;
    let state = replica.state.clone();
    // Pinned rows never change, so any replica may serve them.
    let pinned = search.snapshot.as_ref().and_then(|snapshot| state.history.pinned(snapshot.id, span));
    let view = match pinned.as_ref().map(|_| state.view()).filter(|view| view.has(search.revision)) {
        Some(view) => view,
        None => replica.lead_at(search.revision).await?,
    };
    if view.region.kind != view.schema()?.queried_kind() {
        return Err(invalid!("a search goes to row regions").into());
    }
    if view.region.span.covers(span) {
        state.load.note(1, 0, |_| match search.plan.goal {
            Goal::Nearest { point, .. } => Some(Key::first_of(point.geohash())),
            _ => (*span != view.region.span).then(|| span.start.clone()),
        });
        Ok(Target { state, view, pinned })
    } else {
        Err(host.with_hints(view.moved()))
    }
}

fn search_all(
    search: &Search,
    targets: &[Result<Target, Refusal>],
    meter: &Meter,
) -> Result<Vec<Result<Found, Refusal>>, Stop> {
    let (plain, unexpired, guarded) = (OnceCell::new(), OnceCell::new(), OnceCell::new());
    let (mut reply_bytes, mut results) = (0, Vec::with_capacity(targets.len()));
    for (target, (_, span)) in targets.iter().zip(&search.targets) {
        let is_full = reply_bytes > REPLY_BYTES || meter.spent() > REPLY_WORK;
        let Target { state, view, pinned } = match target {
            Ok(target) if !is_full => target,
            other => {
                results.push(Err(other
                    .as_ref()
                    .err()
                    .cloned()
                    .unwrap_or(Refusal::Busy("the reply is full".into()))));
                continue;
            }
        };
        let rewound;
        let rows = match (pinned, &search.snapshot) {
            (Some(pinned), _) => Some(pinned),
            (None, Some(snapshot)) if !view.marks.is_within(&snapshot.versions) => {
                rewound = state.history.rewound(view, snapshot, meter)?;
                rewound.as_ref()
            }
            _ => Some(&view.rows),
        };
        let Some(rows) = rows else {
            results.push(Err(Refusal::Outdated));
            continue;
        };
        let schema = view.schema().expect("the view was checked");
        let coprocessor = match schema.expiry() {
            None => plain.get_or_init(|| Coprocessor::new(&search.plan)),
            Some(expiry) => guarded.get_or_init(|| {
                let now = search.snapshot.as_ref().map_or_else(expiry::now, |snapshot| snapshot.now);
                let filter = Some(expiry.guarding(search.plan.filter.as_ref(), now));
                Coprocessor::new(unexpired.get_or_init(|| Plan { filter, ..Plan::clone(&search.plan) }))
            }),
        };
        let run = || coprocessor.run(&mut rows.scan(meter).of(schema), schema, span);
        let (found, reads) = if search.is_traced { meter.trace(run) } else { (run(), Vec::new()) };
        let found = Found { reads, ..found? };
        reply_bytes += found.rows.bytes();
        results.push(Ok(found));
    }
    Ok(results)
}

pub(crate) async fn get(host: &Host, get: Get) -> Result<(Vec<u32>, Batch), Refusal> {
    let replica = host.replica(get.route.region)?;
    let view = replica.lead_at(get.revision).await?;
    view.check(get.route)?;
    let schema = view.schema()?;
    schema.check_types(&get.ids, schema.primary_key())?;
    let ids_max = schema.step_rows_max();
    if view.region.kind != RegionKind::Ids || get.ids.len() > ids_max {
        return Err(invalid!("a get goes to an id region, with at most {ids_max} ids").into());
    }
    let (ids, columns) = (schema.with_id_keys(get.ids), schema.column_ids());
    let order = ids.keys().order();
    let sorted = ids.take(&order);
    replica.state.load.note(1, 0, |pick| Some(ids.keys().get(pick.checked_rem(ids.len())?).to_key()));
    let work = host.scans.run(0, move |meter| {
        let schema = view.schema().expect("the view was checked");
        let mut scan = view.rows.scan(meter).of(schema);
        let found = order.iter().zip(scan.find(sorted.keys())?);
        let (asked, places): (Vec<u32>, Vec<_>) =
            found.filter_map(|(&asked, place)| Some((asked, place?))).unzip();
        let rows = scan.gather_all(&places, &columns)?;
        let Some(expiry) = schema.expiry().filter(|_| !rows.is_empty()) else { return Ok((asked, rows)) };
        let live =
            (0..).zip(expiry.has_expired(&rows, expiry::now())).filter(|(_, has_expired)| !has_expired);
        let live: Vec<u32> = live.map(|(row, _)| row).collect();
        Ok((live.iter().map(|&row| asked[row as usize]).collect(), rows.take(&live)))
    });
    work.await
}

pub(crate) async fn inspect(host: &Host, Inspect(route, revision): Inspect) -> Result<RegionStatus, Refusal> {
    let view = host.replica(route.region)?.lead_at(revision).await?;
    view.check(route)?;
    let leader = host.id;
    blocking(move || {
        Ok(RegionStatus {
            rows: view.rows.live() as u64,
            bytes: view.rows.stored_bytes(),
            median: split::median(&view)?,
            rows_to_regroup: view.rows.to_regroup(view.schema()?) as u64,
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
