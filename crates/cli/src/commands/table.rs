//! `table create`, `list`, `show`, `alter` and `drop`.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use ninecell_client::{Alteration, Column, DataType, KeyPart, Schema, Table};

use crate::options::{Options, integer, lifetime};
use crate::terminal::{counted, note};

type Grouping = (String, Vec<String>);

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create an empty table: by default one of points, with an id, `lon`, `lat` and the columns given
    ///
    /// The types are bool, int, float, decimal(PLACES), text, date, timestamp, json and geometry.
    Create(Create),
    /// List the tables and their columns
    List,
    /// Show the columns of a table, with their types, their places in the row key and their families
    Show {
        /// The table
        table: String,
    },
    /// Add columns, regroup families, set expiry or rename a table, while reads and writes go on
    Alter(Alter),
    /// Remove a table and all its rows, for good
    Drop {
        /// The table
        table: String,
    },
}

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ninecell table create cafes --id id:int --column name:text --column seats:int
  ninecell table create zones --shapes --column name:text
  ninecell table create sales --no-position --id shop:int,ticket:int --row-key day \\
      --column day:date 'total:decimal(2)' remark:text --family remarks=remark")]
pub struct Create {
    /// The table's name: letters, digits, '_' and '-'
    table: String,
    /// The columns of the id, which is the primary key; one without a type is one of those of --column
    #[arg(long, value_name = "NAME[:TYPE],...", default_value = "id:text", value_delimiter = ',')]
    id: Vec<String>,
    /// Another column, which may hold NULL; repeat it for each one
    #[arg(long = "column", value_name = "NAME:TYPE", value_parser = typed_name, num_args = 1..)]
    columns: Vec<(String, DataType)>,
    /// Leave out `lon` and `lat`
    #[arg(long)]
    no_position: bool,
    /// Make a table of lines or polygons, with the column `geom` in place of `lon` and `lat`
    #[arg(long)]
    shapes: bool,
    /// The columns that order the rows before the id does [default: geohash, if there is a position or a shape]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    row_key: Option<Vec<String>>,
    /// Columns that are stored and read together; repeat it for each family
    #[arg(long = "family", value_name = "NAME=A,B", value_parser = grouping)]
    families: Vec<Grouping>,
    /// Let rows expire, by default this long after they were last put or moved; with 0, only by their own --ttl
    #[arg(long, value_name = "SECONDS", value_parser = lifetime, allow_negative_numbers = true)]
    ttl: Option<Duration>,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("change").required(true).multiple(true)))]
#[command(after_help = "Examples:
  ninecell table alter cafes --add-column rating:float
  ninecell table alter cafes --family hot=seats,rating --family cold=name")]
pub struct Alter {
    /// The table
    table: String,
    /// A new column, which is NULL in the rows so far; repeat it for each one
    #[arg(long = "add-column", value_name = "NAME:TYPE", value_parser = typed_name, num_args = 1.., group = "change")]
    columns: Vec<(String, DataType)>,
    /// Move columns into this family, and leave the others where they are; repeat it for each family
    #[arg(long = "family", value_name = "NAME=A,B", value_parser = grouping, group = "change")]
    families: Vec<Grouping>,
    /// Let rows expire, or change their default lifetime, from their next put or move; 0 is none
    #[arg(long, value_name = "SECONDS", value_parser = lifetime, allow_negative_numbers = true, group = "change")]
    ttl: Option<Duration>,
    /// The table's new name
    #[arg(long, value_name = "NAME", group = "change")]
    rename: Option<String>,
    /// Return at once, while the nodes rewrite their files in the new families
    #[arg(long)]
    no_wait: bool,
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Create(create) => {
                let table = options.client()?.create_table(&create.table, create.schema()?).await?;
                note(format_args!("Created table {}: {}.", table.name(), column_names(table.schema())));
            }
            Self::List => {
                let tables = options.client()?.tables().await?;
                let rows =
                    tables.into_iter().map(|(name, schema)| [name.into(), column_names(&schema).into()]);
                options.print_rows(["table", "columns"], rows)?;
            }
            Self::Show { table } => show(options, &options.table(&table).await?).await?,
            Self::Alter(alter) => alter.run(options).await?,
            Self::Drop { table } => {
                options.client()?.drop_table(&table).await?;
                note(format_args!("Dropped table {table}."));
            }
        }
        Ok(())
    }
}

impl Create {
    fn schema(&self) -> Result<Schema> {
        let is_listed =
            |name: &str| self.columns.iter().any(|(own, _)| own.to_lowercase() == name.to_lowercase());
        let (mut id, mut columns) = (Vec::new(), Vec::new());
        for text in self.id.iter().map(|text| text.trim()) {
            let (name, data_type) = if is_listed(text) {
                (text.into(), None)
            } else {
                let (name, data_type) = typed_name(text).with_context(|| format!("--id {text}"))?;
                (name, Some(data_type))
            };
            columns.extend(data_type.map(|data_type| (name.clone(), data_type)));
            id.push(name);
        }
        let has_shape = self.columns.iter().any(|(_, data_type)| *data_type == DataType::Geometry);
        let has_position = !(self.no_position || self.shapes || has_shape);
        let shape = (self.shapes && !has_shape).then(|| (Schema::GEOMETRY_NAME.into(), DataType::Geometry));
        let coordinates = ["lon", "lat"].into_iter().filter(|name| has_position && !is_listed(name));
        columns.extend(coordinates.map(|name| (name.into(), DataType::Float)));

        let mut declaration =
            Schema::declare(columns.into_iter().chain(self.columns.clone()).chain(shape)).id(id);
        if has_position {
            declaration = declaration.position();
        }
        if let Some(ttl) = self.ttl {
            declaration = declaration.expiry(default_lifetime(ttl));
        }
        if let Some(parts) = &self.row_key {
            declaration = declaration.row_key(parts.iter().map(|part| part.trim()));
        }
        let families = self.families.iter();
        Ok(families
            .fold(declaration, |declaration, (name, columns)| declaration.family(name, columns))
            .build()?)
    }
}

impl Alter {
    async fn run(self, options: &Options) -> Result<()> {
        let must_wait = !self.families.is_empty() && !self.no_wait;
        let added = self.columns.into_iter().map(|(name, data_type)| Alteration::AddColumn(name, data_type));
        let expiry = self.ttl.map(default_lifetime).map(Alteration::Expiry);
        let alterations = added
            .chain(expiry)
            .chain([Alteration::Regroup(self.families)])
            .chain(self.rename.map(Alteration::Rename));
        let table = options.table(&self.table).await?.alter(alterations).await?;
        note(format_args!("Altered table {}: {}.", table.name(), families(table.schema())));
        if must_wait && table.rows_to_regroup().await? > 0 {
            note("The nodes are rewriting their files. They go on if this command is interrupted.");
            table.regrouped().await?;
            note("All rows are in the new families.");
        }
        Ok(())
    }
}

async fn show(options: &Options, table: &Table) -> Result<()> {
    let schema = table.schema();
    let row = |Column { id, name, data_type }: &Column| {
        let is_position = schema.place_columns().any(|own| own == *id);
        let place = is_position.then_some(if schema.shape().is_some() { "shape" } else { "position" });
        let role = schema.primary_key().contains(id).then_some("id").or(place);
        let is_own = |part: KeyPart| part.column().map_or(is_position, |own| own == *id);
        let place = schema.row_key().position(is_own).map(|place| integer(place + 1));
        let family = schema.family_of(*id).map(|family| family.name.as_str());
        [name.as_str().into(), data_type.to_string().into(), role.into(), place.into(), family.into()]
    };
    options.print_rows(["column", "type", "role", "row_key", "family"], schema.columns().iter().map(row))?;
    if let Some(default) = schema.expiry().and_then(|expiry| expiry.default) {
        note(format_args!(
            "By default a row expires {} s after it was last put or moved.",
            default.as_secs_f64()
        ));
    }
    // The schema is worth showing even while a region is down.
    if let Ok(rows @ 1..) = table.with_timeout(options.listing_timeout()).rows_to_regroup().await {
        note(format_args!(
            "The nodes have yet to rewrite {} in these families.",
            counted(rows, "stored row")
        ));
    }
    Ok(())
}

fn default_lifetime(ttl: Duration) -> Option<Duration> {
    Some(ttl).filter(|ttl| !ttl.is_zero())
}

fn column_names(schema: &Schema) -> String {
    schema.columns().iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ")
}

fn families(schema: &Schema) -> String {
    let families = schema.families().iter().map(|family| {
        let names: Vec<_> = family.columns.iter().map(|&id| schema.column(id).name.as_str()).collect();
        format!("{} ({})", family.name, names.join(", "))
    });
    families.collect::<Vec<_>>().join(", ")
}

fn typed_name(text: &str) -> Result<(String, DataType)> {
    let (name, data_type) = text.rsplit_once(':').context("expected NAME:TYPE, such as seats:int")?;
    Ok((name.trim().into(), data_type.parse()?))
}

fn grouping(text: &str) -> Result<Grouping> {
    let Some((name, columns)) = text.split_once('=') else {
        bail!("expected NAME=A,B, such as prices=net,tax")
    };
    Ok((name.trim().into(), columns.split(',').map(|column| column.trim().into()).collect()))
}
