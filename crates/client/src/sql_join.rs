//! Runs a join in SQL. Each of its tables is seen at one moment, but not both at the same.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use ninecell_geo::{Geometry, Point, UNMATCHED, Zones};
use ninecell_model::limits::QUERY_BYTES_MAX;
use ninecell_model::wire::{Link, Plan};
use ninecell_model::{DataType, Value, invalid, value_at};
use ninecell_query::{Finisher, Join, Method, Pair, Select, Splicer, Statement};

use crate::row::stray;
use crate::sql::Batches;
use crate::sweep::Sweep;
use crate::{Batch, Column, Each, Explain, Query, Record, Result, Table, Within};

/// The points of a lateral join are looked up in steps that find about this many rows.
const STEP_PAIRS: usize = 65_536;

struct Run {
    source: Source,
    splicer: Splicer,
    finisher: Finisher,
}

enum Source {
    Zones {
        sweep: Sweep,
        zones: Batch,
        /// Whether each zone has had a point, while those that have not are still to be listed.
        has_points: Option<Vec<bool>>,
    },
    Nearest {
        points: Batches,
        search: Box<Query<Each>>,
        plan: Plan,
        /// How many rows a point is paired with.
        k: usize,
        skips_same_id: bool,
        keeps_unmatched: bool,
    },
}

pub(crate) async fn run(
    statement: &Statement,
    tables: &[Table; 2],
    explain: Option<Explain>,
) -> Result<(Vec<Column>, Batches)> {
    let bind = || statement.clone().bind_join(tables.each_ref().map(Table::schema));
    let (mut select, mut join) = bind()?;
    let (columns, [first, second]) = (select.columns.clone(), tables);
    let (points, other) = if join.is_swapped { (second, first) } else { (first, second) };
    let mut query = points.scan();
    query.explain = explain;
    // Until it has passed rows on, it can begin again.
    let first = loop {
        match async { Run::begin(&mut query, other, select, join).await?.next(&mut query).await }.await {
            Ok(first) => break first,
            Err(error) => query.begin_again(error).await?,
        }
        (select, join) = bind()?;
    };
    let rest = stream::try_unfold((query, first.1), async |(mut query, run)| {
        let Some(run) = run else { return Result::<_>::Ok(None) };
        let (ready, run) = Run::next(run, &mut query).await?;
        Ok(Some((stream::iter(ready).map(Ok), (query, run))))
    });
    Ok((columns, stream::iter(first.0).map(Ok).chain(rest.try_flatten()).boxed()))
}

impl Run {
    async fn begin(query: &mut Query<Within>, other: &Table, select: Select, join: Join) -> Result<Self> {
        let (mut plan, finisher) = (query.prepare(select.plan)?, select.finisher);
        let source = match join.method {
            Method::Zones { pairing, keeps_empty } => {
                let (zones, shapes) = read_zones(other, join.other).await?;
                if pairing.excludes_boundary && shapes.iter().any(|(_, shape)| !shape.kind().has_area()) {
                    return Err(invalid!(
                        "a JOIN on ST_Contains or ST_Within needs polygons; use ST_Intersects"
                    )
                    .into());
                }
                Arc::make_mut(&mut plan).zones = Some(Arc::new(Zones { shapes, pairing }));
                let sweep = Sweep::begin(query, &plan, finisher.streams()).await?;
                Source::Zones { sweep, has_points: keeps_empty.then(|| vec![false; zones.len()]), zones }
            }
            Method::Nearest { k, radius_meters, skips_same_id, keeps_unmatched } => {
                let k = if radius_meters < 0.0 { 0 } else { k };
                let sought = k.saturating_add(skips_same_id.into()).max(1);
                let mut search =
                    Box::new(other.nearest_each([], sought).max_distance(radius_meters.max(0.0)));
                search.explain.clone_from(&query.explain);
                search.freeze().await?;
                search.pin(&join.other).await?;
                let in_steps = move |rows: Batch| {
                    stream::iter(Vec::from_iter(
                        rows.chunks((STEP_PAIRS / sought).max(1), usize::MAX).map(Ok),
                    ))
                };
                let points = query.clone().planned(plan).map_ok(in_steps).try_flatten().boxed();
                Source::Nearest { points, search, plan: join.other, k, skips_same_id, keeps_unmatched }
            }
        };
        Ok(Self { source, splicer: join.splicer, finisher })
    }

    /// The next rows of the answer, and the run unless they are the last.
    async fn next(mut self, query: &mut Query<Within>) -> Result<(Vec<Batch>, Option<Self>)> {
        while !self.finisher.is_done() {
            match self.splicer.next().transpose()?.map(|page| self.finisher.push(page, 0)).transpose()? {
                Some(ready) if ready.is_empty() => {}
                Some(ready) => return Ok((ready, Some(self))),
                None if self.source.load(query, &mut self.splicer).await? => {}
                None => break,
            }
        }
        Ok((self.finisher.finish()?, None))
    }
}

impl Source {
    /// Gives `splicer` the next pairs, or returns false at the end.
    async fn load(&mut self, query: &mut Query<Within>, splicer: &mut Splicer) -> Result<bool> {
        match self {
            Self::Zones { sweep, zones, has_points } => {
                let Some(found) = sweep.next(query).await? else {
                    let Some(has_points) = has_points.take() else { return Ok(false) };
                    let empty = (0..).zip(has_points).filter(|(_, has_points)| !has_points);
                    splicer.load(
                        Batch::default(),
                        zones,
                        empty.map(|(zone, _)| (None, Some(zone))).collect(),
                    );
                    return Ok(true);
                };
                let pair = |&Link { row, to }| (Some(row), (to != UNMATCHED).then_some(to));
                let pairs = splicer
                    .pairs_of_groups(&found.rows)
                    .unwrap_or_else(|| found.links.iter().map(pair).collect());
                for &(row, zone) in &pairs {
                    if row >= Some(found.rows.len() as u32) || zone >= Some(zones.len() as u32) {
                        return Err(stray());
                    }
                    has_points
                        .iter_mut()
                        .zip(zone)
                        .for_each(|(has_points, zone)| has_points[zone as usize] = true);
                }
                splicer.load(found.rows, zones, pairs);
            }
            Self::Nearest { points, search, plan, k, skips_same_id, keeps_unmatched } => {
                let Some(rows) = points.try_next().await? else { return Ok(false) };
                let (lon, lat) = query.table.schema().position().expect("the join was bound to points");
                let mut search = Query::clone(search);
                let positions =
                    rows.floats(lon).iter().zip(rows.floats(lat)).map(|(&lon, &lat)| Point::new(lon, lat));
                search.goal.points = positions.collect::<Result<_, _>>()?;
                let mut found = search.run(plan, QUERY_BYTES_MAX).await?;
                let ids = skips_same_id.then(|| query.table.schema().ids(&rows));
                for (point, records) in found.iter_mut().enumerate() {
                    records.retain(|record| {
                        ids.as_ref().is_none_or(|ids| ids.value(point) != record.key().tail)
                    });
                    records.truncate(*k);
                }
                let (others, places) = Record::together(found.iter().flatten());
                let (mut places, mut pairs) = (places.into_iter(), Vec::<Pair>::new());
                for (point, records) in (0..).zip(&found) {
                    pairs.extend(places.by_ref().take(records.len()).map(|place| (Some(point), Some(place))));
                    pairs.extend((records.is_empty() && *keeps_unmatched).then_some((Some(point), None)));
                }
                splicer.load(rows, &others, pairs);
            }
        }
        Ok(true)
    }
}

/// The rows of `plan` in the order of their ids, and the shapes of those that have one.
async fn read_zones(table: &Table, plan: Plan) -> Result<(Batch, Vec<(u32, Geometry)>)> {
    let (query, schema) = (table.scan(), table.schema());
    let mut batches = std::pin::pin!(query.clone().planned(query.prepare(plan)?));
    let (mut pages, mut bytes) = (Vec::new(), 0);
    while let Some(page) = batches.try_next().await? {
        bytes += page.bytes();
        if bytes > QUERY_BYTES_MAX {
            return Err(invalid!(
                "the shapes of the JOIN are over the limit of {QUERY_BYTES_MAX} bytes; filter them"
            )
            .into());
        }
        pages.extend((!page.is_empty()).then_some(page));
    }
    let zones = Batch::joined(pages);
    let Some(shape) = schema.shape().filter(|_| !zones.is_empty()) else { return Ok(Default::default()) };
    let (ids, mut order) = (schema.ids(&zones), Vec::from_iter(0..zones.len() as u32));
    order.sort_unstable_by_key(|&row| ids.value(row as usize));
    let zones = zones.take(&order);
    let shapes =
        (0..zones.len()).filter_map(|row| match value_at(zones.array(shape), DataType::Geometry, row) {
            Value::Geometry(shape) => Some((row as u32, shape)),
            _ => None,
        });
    let shapes = shapes.collect();
    Ok((zones, shapes))
}
