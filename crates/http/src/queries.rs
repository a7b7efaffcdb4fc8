//! Nearest, within, aggregates and SQL.

use ninecell_client::limits::NEAREST_MAX;
use ninecell_client::{Grid, Query, Table, Within};
use ninecell_formats::Selection;

use crate::call::Call;
use crate::problem::{Blame, Problem, Result};
use crate::reply::Wanted;

/// A search for more than this many is a heavy request.
const LIGHT_ROWS_MAX: usize = 1_000;

fn prepared<G>(call: &Call, wanted: &Wanted, table: &Table, query: Query<G>) -> Result<Query<G>> {
    call.refine(wanted.explain.iter().fold(query, Query::explain), table.schema(), wanted.has_features())
}

fn of_area(call: &Call, wanted: &Wanted, table: &Table) -> Result<Query<Within>> {
    let query = match call.area()? {
        Some(area) if call.flag("intersects")? => table.intersecting(area),
        Some(area) => table.within(area),
        None => table.scan(),
    };
    prepared(call, wanted, table, query)
}

pub(crate) async fn nearest(mut call: Call) -> Result {
    let (table, wanted, k) = (call.table().await?, Wanted::by(&call)?, call.get("k")?.unwrap_or(10));
    let meters = call.get("max_distance")?.unwrap_or(f64::INFINITY);
    (k <= NEAREST_MAX).ok_or_else(|| Problem::invalid("k", format!("the limit is {NEAREST_MAX}")))?;
    (meters >= 0.0)
        .ok_or_else(|| Problem::invalid("max_distance", "a distance must be zero or more metres"))?;
    if k > LIGHT_ROWS_MAX {
        call.take_turn().await;
    }
    let query = prepared(&call, &wanted, &table, table.nearest(call.point()?, k).max_distance(meters))?;
    let rows = Selection::of_records(query.result_columns()?, table.schema(), &query.fetch().await?, true)?;
    wanted.send(call, rows).await
}

pub(crate) async fn within(call: Call) -> Result {
    let (table, wanted) = (call.table().await?, Wanted::by(&call)?);
    let query = of_area(&call, &wanted, &table)?.limit(call.get("limit")?.unwrap_or(u64::MAX));
    wanted.send(call, Selection::of_query(query, table.schema())?).await
}

pub(crate) async fn aggregate(mut call: Call) -> Result {
    call.take_turn().await;
    let (table, wanted) = (call.table().await?, Wanted::by(&call)?);
    let (query, items) = (of_area(&call, &wanted, &table)?, call.text("select").unwrap_or("count(*)"));
    let answer = match (call.get("geohash")?, call.get("zoom")?) {
        (None, None) => query.aggregate(items).await,
        (Some(characters), None) => {
            query.aggregate_by(Grid::geohash(characters).blame("geohash")?, items).await
        }
        (None, Some(zoom)) => query.aggregate_by(Grid::tiles(zoom).blame("zoom")?, items).await,
        _ => return Err(Problem::invalid("zoom", "give only one of geohash and zoom")),
    };
    let rows = Selection::of_answer(answer.blame("select")?);
    wanted.send(call, rows).await
}

pub(crate) async fn sql(mut call: Call) -> Result {
    call.take_turn().await;
    let wanted = Wanted::by(&call)?;
    let query = wanted
        .explain
        .iter()
        .fold(call.gateway.client.sql(call.need::<String>("q")?), |query, own| query.explain(own));
    let rows = Selection::of_sql(query).await.blame("q")?;
    wanted.send(call, rows).await.blame("q")
}
