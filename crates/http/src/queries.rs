//! Nearest, within, aggregates and SQL.

use ninecell_client::limits::NEAREST_MAX;
use ninecell_client::{Column, ColumnId, DataType, Grid, Query, Table, Value, Within};
use ninecell_formats::Selection;
use ninecell_query::{By, Select};

use crate::call::Call;
use crate::problem::{Blame, Problem, Result};
use crate::reply::Wanted;

/// A search for more than this many is a heavy request.
const LIGHT_ROWS_MAX: usize = 1_000;

fn prepared<G>(call: &Call, wanted: &Wanted, table: &Table, query: Query<G>) -> Result<Query<G>> {
    call.refine(wanted.explain.iter().fold(query, Query::explain), table.schema(), wanted.has_features())
}

/// A query that was checked can fail only on the values that it meets, most likely in its filter.
fn culprit(call: &Call, otherwise: &'static str) -> &'static str {
    call.text("where").map_or(otherwise, |_| "where")
}

async fn table_of(call: &Call) -> Result<Table> {
    let needs_place =
        ["bbox", "polygon", "radius", "geohash", "zoom"].iter().any(|name| call.text(name).is_some());
    if needs_place { call.placed_table().await } else { call.table().await }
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
    let (table, wanted, k) = (call.placed_table().await?, Wanted::by(&call)?, call.get("k")?.unwrap_or(10));
    let meters = call.get("max_distance")?.unwrap_or(f64::INFINITY);
    (1..=NEAREST_MAX)
        .contains(&k)
        .ok_or_else(|| Problem::invalid("k", format!("it is from 1 to {NEAREST_MAX}")))?;
    (meters >= 0.0)
        .ok_or_else(|| Problem::invalid("max_distance", "a distance must be zero or more metres"))?;
    if k > LIGHT_ROWS_MAX {
        call.take_turn().await;
    }
    let query = prepared(&call, &wanted, &table, table.nearest(call.point()?, k).max_distance(meters))?;
    let (columns, records) = (query.result_columns()?, query.fetch().await.blame(culprit(&call, "k"))?);
    wanted.send(call, Selection::of_records(columns, table.schema(), &records, true)).await
}

pub(crate) async fn within(call: Call) -> Result {
    let (table, wanted) = (table_of(&call).await?, Wanted::by(&call)?);
    let query = of_area(&call, &wanted, &table)?.limit(call.get("limit")?.unwrap_or(u64::MAX));
    let field = culprit(&call, "polygon");
    wanted.send(call, Selection::of_query(query, table.schema())?).await.blame(field)
}

pub(crate) async fn aggregate(mut call: Call) -> Result {
    call.take_turn().await;
    let (table, wanted) = (table_of(&call).await?, Wanted::by(&call)?);
    let (query, items) = (of_area(&call, &wanted, &table)?, call.text("select").unwrap_or("count(*)"));
    Select::aggregates(items, table.schema(), By::Nothing).blame("select")?;
    let grid = match (call.get("geohash")?, call.get("zoom")?) {
        (Some(_), Some(_)) => return Err(Problem::invalid("zoom", "give only one of geohash and zoom")),
        (Some(characters), _) => Some(Grid::geohash(characters).blame("geohash")?),
        (_, zoom) => zoom.map(Grid::tiles).transpose().blame("zoom")?,
    };
    let answer = match grid {
        Some(grid) => query.aggregate_by(grid, items).await,
        None => query.aggregate(items).await,
    };
    let answer = answer.blame(culprit(&call, "select"))?;
    let rows = match grid.filter(|_| wanted.has_features()) {
        Some(grid) => {
            let outline =
                Column { id: ColumnId::DISTANCE, name: "outline".into(), data_type: DataType::Geometry };
            let outlined = |mut row: Vec<Value>| {
                row.push(grid.bounds(&row[0].to_string()).and_then(|cell| cell.to_geometry().ok()).into());
                row
            };
            Selection::of_rows([answer.columns(), &[outline]].concat(), answer.rows().map(outlined))?
        }
        None => Selection::of_answer(answer),
    };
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
