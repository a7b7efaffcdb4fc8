//! `put`, `get` and `delete`.

use anyhow::{Context, Result, bail};
use clap::Args;
use ninecell_client::{Column, Error, Id, Outcome, Point, Row, Table, Value};

use crate::options::{Options, integer};
use crate::terminal::{counted, note, quoted};

#[derive(Debug, Args)]
#[command(after_help = "Example:\n  ninecell put cafes 7 --lon -73.97 --lat 40.76 name='Le Pain' seats=24")]
pub struct Put {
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
    /// The other columns; one that is left out, or given no value, is NULL
    #[arg(value_name = "COL=VALUE", value_parser = assignment)]
    fields: Vec<(String, String)>,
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
        let position = self.lon.zip(self.lat).map(|(lon, lat)| Point::new(lon, lat)).transpose()?;
        let table = match options.client()?.table(&self.table).await {
            Err(Error::NoSuchTable(cause)) => bail!("{cause}\nTo create it: {}", self.create_command()),
            table => table?,
        };
        let id = parse_id(&table, &self.id)?;
        let mut row = match position {
            Some(position) => Row::new(id.clone(), position),
            None if table.schema().position().is_some() => {
                bail!("table {} needs --lon and --lat", table.name())
            }
            None => Row::with_id(id.clone()),
        };
        for (name, text) in self.fields {
            let column = table.schema().find(&name)?;
            row = row.set(name, if text.is_empty() { Value::Null } else { parse(column, &text)? });
        }
        let outcome = if table.put(row).await? == Outcome::Inserted { "inserted" } else { "replaced" };
        let field = if let [only] = id.values() { only.clone() } else { self.id.into() };
        options
            .print_summary(format!("Row {id} was {outcome}."), [("id", field), ("outcome", outcome.into())])
    }

    fn create_command(&self) -> String {
        let columns =
            self.fields.iter().map(|(name, _)| format!(" --column {}", quoted(format!("{name}:text"))));
        let position = if self.lon.is_some() { "" } else { " --no-position" };
        format!("ninecell table create {}{position}{}", quoted(&self.table), columns.collect::<String>())
    }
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
        let ids = self.ids.iter().map(|id| parse_id(&table, id)).collect::<Result<_>>()?;
        Ok((table, ids))
    }
}

fn parse_id(table: &Table, text: &str) -> Result<Id> {
    let columns: Vec<_> = table.schema().primary_key().iter().map(|&id| table.schema().column(id)).collect();
    if let [only] = columns[..] {
        return Ok(parse(only, text)?.into());
    }
    let mut fields = csv::StringRecord::new();
    csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()).read_record(&mut fields)?;
    if fields.len() != columns.len() {
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        bail!("{text:?} is not an id of table {}, which takes the form {}", table.name(), names.join(","));
    }
    columns.into_iter().zip(&fields).map(|(column, field)| parse(column, field)).collect()
}

pub(super) fn parse(column: &Column, text: &str) -> Result<Value> {
    column.data_type.parse(text).with_context(|| format!("column {:?}", column.name))
}

fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text.split_once('=').context("expected COL=VALUE, such as seats=24")?;
    Ok((name.into(), value.into()))
}
