//! Reads and writes by id, one at a time and in batches.

use axum::http::StatusCode;
use axum::response::IntoResponse;
use ninecell_client::{Id, Outcome, Outcomes, Record, Table, Update};
use ninecell_formats::{Format, RowWriter, Selection};
use serde_json::value::RawValue;
use serde_json::{Value as Json, json};

use crate::call::Call;
use crate::objects::{self, Object};
use crate::problem::{Blame, Problem, Result};
use crate::reply::{self, Wanted};

const BATCH_ROWS_MAX: usize = 100_000;

async fn addressed(call: &Call) -> Result<(Table, Id)> {
    let table = call.table().await?;
    let id = ninecell_formats::parse_id(table.schema(), call.text("id").unwrap_or_default()).blame("id")?;
    Ok((table, id))
}

fn no_row() -> Problem {
    Problem::not_found("the id has no row").of("id")
}

pub(crate) async fn find(call: &Call) -> Result<(Table, Record)> {
    let (table, id) = addressed(call).await?;
    let record = table.get(id).await.blame("id")?.ok_or_else(no_row)?;
    Ok((table, record))
}

/// A row as one JSON object or one feature, on a line.
pub(crate) fn one(table: &Table, record: &Record, is_feature: bool) -> Vec<u8> {
    let (mut out, format) = (Vec::new(), if is_feature { Format::Geojsonl } else { Format::Jsonl });
    let mut writer = RowWriter::for_records(format, &mut out, table.schema().columns(), false);
    writer.write_record(record).and_then(|()| writer.finish()).expect("memory takes any bytes");
    out
}

pub(crate) async fn get(call: Call) -> Result {
    let (wanted, (table, record)) = (Wanted::by(&call)?, find(&call).await?);
    if let Some(Format::Json | Format::Geojson) = wanted.format {
        return Ok(reply::typed(wanted.media_type, one(&table, &record, wanted.has_features())));
    }
    wanted
        .send(call, Selection::of_records(table.schema().columns().into(), table.schema(), &[record], false))
        .await
}

pub(crate) async fn put(call: Call) -> Result {
    let (table, id) = addressed(&call).await?;
    let row =
        Object::read(table.schema(), objects::parse(&call.body)?, Some(id))?.into_row(table.schema())?;
    single(table.put(row).await.blame("body")?)
}

pub(crate) async fn update(call: Call) -> Result {
    let (table, id) = addressed(&call).await?;
    check_condition(&call, &table)?;
    let update = changed(&call, Object::read(table.schema(), objects::parse(&call.body)?, Some(id))?)?;
    single(table.update(update).await.blame("body")?)
}

pub(crate) async fn delete(call: Call) -> Result {
    let (table, id) = addressed(&call).await?;
    single(table.delete(id).await.blame("id")?)
}

pub(crate) async fn get_many(mut call: Call) -> Result {
    call.take_turn().await;
    let (table, wanted) = (call.table().await?, Wanted::by(&call)?);
    let ids = batch(&call)?
        .into_iter()
        .map(|json| objects::id(table.schema(), json))
        .collect::<Result<Vec<_>>>()?;
    let rows = Selection::of_ids(&table, ids);
    wanted.send(call, rows).await.blame("body")
}

pub(crate) async fn put_many(call: Call) -> Result {
    let table = call.table().await?;
    let (rows, faults) =
        read_each(&call, |json| Object::read(table.schema(), json, None)?.into_row(table.schema()))?;
    Ok(several(faults, &table.put_many(rows).await))
}

pub(crate) async fn update_many(call: Call) -> Result {
    let table = call.table().await?;
    check_condition(&call, &table)?;
    // Each update has its own copy of the condition.
    let bytes = call.text("if").map_or(0, str::len).saturating_mul(batch(&call)?.len());
    (bytes <= 64 << 20)
        .ok_or_else(|| Problem::invalid("if", "its length times the rows is over the limit of 64 MiB"))?;
    let (updates, faults) =
        read_each(&call, |json| changed(&call, Object::read(table.schema(), json, None)?))?;
    Ok(several(faults, &table.update_many(updates).await))
}

pub(crate) async fn delete_many(call: Call) -> Result {
    let table = call.table().await?;
    let (ids, faults) = read_each(&call, |json| objects::id(table.schema(), json))?;
    Ok(several(faults, &table.delete_many(ids).await))
}

fn check_condition(call: &Call, table: &Table) -> Result<()> {
    let parse = |text| ninecell_query::parse_condition(text, table.schema(), &table.schema().column_ids());
    call.text("if").map(parse).transpose().blame("if").map(drop)
}

fn changed(call: &Call, object: Object) -> Result<Update> {
    let update = call.text("if").map(String::from).into_iter().fold(object.into_update(), Update::condition);
    Ok(if call.flag("insert")? { update.or_insert_empty() } else { update })
}

fn batch(call: &Call) -> Result<Vec<&RawValue>> {
    let items = objects::items(&call.body)?;
    let too_many = || Problem::invalid("body", format!("a batch has at most {BATCH_ROWS_MAX} items"));
    (items.len() <= BATCH_ROWS_MAX).ok_or_else(too_many).map(|()| items)
}

/// The items that could be read, and for each item of the body why it could not.
fn read_each<T>(
    call: &Call,
    read: impl Fn(&RawValue) -> Result<T>,
) -> Result<(Vec<T>, Vec<Option<Problem>>)> {
    let mut good = Vec::new();
    let faults = batch(call)?.into_iter().map(|json| read(json).map(|item| good.push(item)).err()).collect();
    Ok((good, faults))
}

fn name(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Inserted => "inserted",
        Outcome::Replaced => "replaced",
        Outcome::Deleted => "deleted",
        Outcome::NotFound => "not_found",
        Outcome::Updated => "updated",
        Outcome::ConditionFailed => "condition_failed",
    }
}

fn single(outcome: Outcome) -> Result {
    match outcome {
        Outcome::NotFound => Err(no_row()),
        Outcome::ConditionFailed => {
            Err(Problem::new(StatusCode::CONFLICT, name(outcome), "the condition is not true of the row"))
        }
        _ => Ok(reply::json(&json!({"outcome": name(outcome)}))),
    }
}

/// If any item failed, so does the request, lest that go unseen. The others are stored all the same.
fn several(faults: Vec<Option<Problem>>, outcomes: &Outcomes) -> axum::response::Response {
    let mut outcomes = outcomes.iter().map(|outcome| outcome.clone().blame("body"));
    let results =
        Vec::from_iter(faults.into_iter().filter_map(|fault| fault.map(Err).or_else(|| outcomes.next())));
    let failed = results.iter().filter(|result| result.is_err()).count();
    let shown = results
        .iter()
        .map(|result| result.as_ref().map_or_else(Problem::to_json, |&outcome| name(outcome).into()));
    let status = if failed > 0 { StatusCode::UNPROCESSABLE_ENTITY } else { StatusCode::OK };
    (status, reply::json(&json!({"failed": failed, "outcomes": Json::from_iter(shown)}))).into_response()
}
