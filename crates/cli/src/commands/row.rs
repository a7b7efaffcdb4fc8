//! `put`, `update`, `get` and `delete`.

use std::fmt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use clap::Args;
use ninecell_client::{Column, Error, Expiry, Id, Outcome, Point, Row, Table, Update, Value};
use ninecell_formats::{parse_id, read_sketch};

use crate::options::{Options, integer, lifetime};
use crate::terminal::{counted, note, quoted};

#[derive(Debug, Args)]
#[command(after_help = "Example:\n  ninecell put cafes 7 --lon -73.97 --lat 40.76 name='Le Pain' seats=24")]
pub struct Put {
    #[command(flatten)]
    row: Fields,
}

#[derive(Debug, Args)]
#[command(after_help = "The exit status is 3 if the condition failed or the id has no row.

Examples:
  ninecell update couriers 7 status=busy --if \"status = 'free'\"
  ninecell update couriers 7 --lon 13.41 --lat 52.52 seen=2026-05-01T12:00 --if 'new.seen > seen' --or-insert status=free")]
pub struct Change {
    #[command(flatten)]
    row: Fields,
    /// Change nothing unless this SQL expression is true of the row; `new.COL` is the value being set
    #[arg(long = "if", value_name = "EXPR", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Make a row if the id has none, with these values for the columns that are not being set
    #[arg(long, value_name = "COL=VALUE", value_parser = assignment, num_args = 0..)]
    or_insert: Option<Vec<(String, String)>>,
}

#[derive(Debug, Args)]
struct Fields {
    /// The table
    table: String,
    /// The row's id; if it has several columns, their values with commas between them, as in CSV
    #[arg(allow_negative_numbers = true)]
    id: String,
    /// Longitude in degrees, from -180 to 180, if the table has a position
    #[arg(long, value_name = "X", allow_hyphen_values = true, requires = "lat")]
    lon: Option<f64>,
    /// Latitude in degrees, from -90 to 90
    #[arg(long, value_name = "Y", allow_hyphen_values = true, requires = "lon")]
    lat: Option<f64>,
    /// The shape in WKT or GeoJSON, or a file that holds it, if the table has shapes
    #[arg(long, value_name = "WKT_OR_FILE", conflicts_with = "lon")]
    shape: Option<String>,
    /// Repair the shape if it is an invalid polygon, and do not refuse it
    #[arg(long, requires = "shape")]
    repair: bool,
    /// The other columns; one that is given no value is NULL
    #[arg(value_name = "COL=VALUE", value_parser = assignment)]
    fields: Vec<(String, String)>,
    /// The row's own lifetime, in a table with expiry; 0 is for ever
    #[arg(long, value_name = "SECONDS", value_parser = lifetime, allow_negative_numbers = true)]
    ttl: Option<Duration>,
}

/// An update that was in order, and changed nothing.
#[derive(Debug)]
pub struct Unchanged;

impl fmt::Display for Unchanged {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("nothing was changed")
    }
}

#[derive(Debug, Args)]
pub struct Ids {
    /// The table
    table: String,
    /// The ids, each with commas between its values if it has several; if one begins with '-' and is not a number, put `--` before them
    #[arg(value_name = "ID", required = true, allow_negative_numbers = true)]
    ids: Vec<String>,
}

impl Put {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (given, position) = (&self.row, self.row.position()?);
        let table = match options.client()?.table(&given.table).await {
            Err(Error::NoSuchTable(cause)) => bail!("{cause}\nTo create it: {}", given.create_command()),
            table => table?,
        };
        let id = parse_id(table.schema(), &given.id)?;
        let mut row = match position {
            Some(position) => Row::new(id.clone(), position),
            None if table.schema().position().is_some() => {
                bail!("table {} needs --lon and --lat", table.name())
            }
            None => Row::with_id(id.clone()),
        };
        for (name, value) in given.values(&table)? {
            row = row.set(name, value);
        }
        let outcome = if table.put(row).await? == Outcome::Inserted { "inserted" } else { "replaced" };
        given.report(options, &id, format!("Row {id} was {outcome}."), outcome)
    }
}

impl Change {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (given, position) = (&self.row, self.row.position()?);
        let has_place = position.is_some() || given.shape.is_some();
        if !has_place && given.fields.is_empty() && given.ttl.is_none() && self.or_insert.is_none() {
            bail!("there is nothing to change; give COL=VALUE, --lon and --lat, --shape or --ttl");
        }
        let table = options.table(&given.table).await?;
        let id = parse_id(table.schema(), &given.id)?;
        let mut update = position.into_iter().fold(Update::new(id.clone()), Update::position);
        for (name, value) in given.values(&table)? {
            update = update.set(name, value);
        }
        update = self.condition.into_iter().fold(update, Update::condition);
        if let Some(fields) = &self.or_insert {
            update = update.or_insert(values(&table, fields)?);
        }
        let (outcome, sentence, is_changed) = match table.update(update).await? {
            Outcome::Inserted => ("inserted", "it had no row, and one was made", true),
            Outcome::ConditionFailed => ("condition failed", "nothing was changed", false),
            Outcome::NotFound => ("not found", "nothing was changed", false),
            _ => ("applied", "the row was changed", true),
        };
        given.report(options, &id, format!("Id {id}: {outcome}; {sentence}."), outcome)?;
        if is_changed { Ok(()) } else { Err(anyhow!(Unchanged)) }
    }
}

impl Fields {
    fn position(&self) -> Result<Option<Point>> {
        Ok(self.lon.zip(self.lat).map(|(lon, lat)| Point::new(lon, lat)).transpose()?)
    }

    fn values(&self, table: &Table) -> Result<Vec<(String, Value)>> {
        let ttl = self.ttl.map(|ttl| (Expiry::LIFETIME.0.into(), ttl.as_secs_f64().into()));
        if ttl.is_some() && table.schema().expiry().is_none() {
            bail!("table {} has no expiry\nTo give it one: ninecell table alter {0} --ttl 0", table.name());
        }
        let shape = self.shape.as_ref().map(|text| self.shape(table, text)).transpose()?;
        Ok(values(table, &self.fields)?.into_iter().chain(ttl).chain(shape).collect())
    }

    fn shape(&self, table: &Table, text: &str) -> Result<(String, Value)> {
        let column =
            table.schema().shape().with_context(|| format!("table {} has no shapes", table.name()))?;
        let sketch = read_sketch(text)?;
        let shape = if self.repair { sketch.repaired() } else { sketch.into_geometry() }?;
        Ok((table.schema().column(column).name.clone(), shape.into()))
    }

    fn report(&self, options: &Options, id: &Id, sentence: String, outcome: &str) -> Result<()> {
        let id = if let [only] = id.values() { only.clone() } else { self.id.as_str().into() };
        options.print_summary(sentence, [("id", id), ("outcome", outcome.into())])
    }

    fn create_command(&self) -> String {
        let columns =
            self.fields.iter().map(|(name, _)| format!(" --column {}", quoted(format!("{name}:text"))));
        let position = match (self.lon, &self.shape) {
            (Some(_), _) => "",
            (_, Some(_)) => " --shapes",
            _ => " --no-position",
        };
        let expiry = if self.ttl.is_some() { " --ttl 0" } else { "" };
        format!(
            "ninecell table create {}{position}{expiry}{}",
            quoted(&self.table),
            columns.collect::<String>()
        )
    }
}

fn values(table: &Table, fields: &[(String, String)]) -> Result<Vec<(String, Value)>> {
    let value = |(name, text): &(String, String)| {
        let column = table.schema().find(name)?;
        Ok((name.clone(), if text.is_empty() { Value::Null } else { parse(column, text)? }))
    };
    fields.iter().map(value).collect()
}

impl Ids {
    pub async fn get(self, options: &Options) -> Result<()> {
        let (table, ids) = self.resolve(options).await?;
        let records = table.get_many(ids).await?;
        let absent = self.ids.iter().zip(&records).filter(|(_, record)| record.is_none());
        let absent: Vec<_> = absent.map(|(id, _)| format!("{id:?}")).collect();
        if absent.len() < records.len() {
            let mut writer = options.record_writer(table.schema().columns(), false);
            records.iter().flatten().try_for_each(|record| writer.write_record(record))?;
            writer.finish()?;
        }
        if !absent.is_empty() {
            bail!("not found in table {}: {}", table.name(), absent.join(", "));
        }
        Ok(())
    }

    pub async fn delete(self, options: &Options) -> Result<()> {
        let (table, ids) = self.resolve(options).await?;
        let (mut deleted, mut failed) = (0, 0);
        for (id, outcome) in self.ids.iter().zip(table.delete_many(ids).await.iter()) {
            match outcome {
                Ok(Outcome::Deleted) => deleted += 1,
                Ok(_) => note(format_args!("not found in table {}: {id:?}", table.name())),
                Err(error) => {
                    note(format_args!("id {id:?}: {error}"));
                    failed += 1;
                }
            }
        }
        if failed > 0 {
            bail!("{} failed, and {deleted} succeeded", counted(failed, "deletion"));
        }
        options
            .print_summary(format!("Deleted {}.", counted(deleted, "row")), [("deleted", integer(deleted))])
    }

    async fn resolve(&self, options: &Options) -> Result<(Table, Vec<Id>)> {
        let table = options.table(&self.table).await?;
        let ids = self.ids.iter().map(|id| parse_id(table.schema(), id)).collect::<Result<_, _>>()?;
        Ok((table, ids))
    }
}

pub(super) fn parse(column: &Column, text: &str) -> Result<Value> {
    column.data_type.parse(text).with_context(|| format!("column {:?}", column.name))
}

fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected COL=VALUE, such as seats=24")?;
    Ok((name.into(), value.into()))
}
