//! `table create`, `list` and `show`.

use anyhow::{Context, Result};
use clap::Subcommand;
use ninecell_client::{Column, DataType, Schema};

use crate::options::Options;
use crate::terminal::note;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Create an empty table of points, with an id, `lon`, `lat` and the columns given
    ///
    /// The types are bool, int, float, decimal(PLACES), text, date, timestamp and json.
    #[command(
        after_help = "Example:\n  ninecell table create cafes --id id:int --column name:text --column seats:int"
    )]
    Create {
        /// The table's name: letters, digits, '_' and '-'
        table: String,
        /// The name and the type of the id
        #[arg(long, value_name = "NAME:TYPE", default_value = "id:text", value_parser = typed_name)]
        id: (String, DataType),
        /// Another column, which may hold NULL; repeat it for each one
        #[arg(long = "column", value_name = "NAME:TYPE", value_parser = typed_name, num_args = 1..)]
        columns: Vec<(String, DataType)>,
    },
    /// List the tables and their columns
    List,
    /// Show the columns of a table, with their types
    Show {
        /// The table
        table: String,
    },
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Create { table, id, columns } => {
                let columns = columns.iter().map(|(name, data_type)| (name.as_str(), *data_type));
                let schema = Schema::points((&id.0, id.1), columns)?;
                let table = options.client()?.create_table(&table, schema).await?;
                note(format_args!("Created table {}: {}.", table.name(), column_names(table.schema())));
                Ok(())
            }
            Self::List => {
                let tables = options.client()?.tables().await?;
                let rows =
                    tables.into_iter().map(|(name, schema)| [name.into(), column_names(&schema).into()]);
                options.print_rows(["table", "columns"], rows)
            }
            Self::Show { table } => show(options, options.table(&table).await?.schema()),
        }
    }
}

fn show(options: &Options, schema: &Schema) -> Result<()> {
    let row = |Column { id, name, data_type }: &Column| {
        let is_position = schema.position().is_some_and(|(lon, lat)| [lon, lat].contains(id));
        let role = schema.primary_key().contains(id).then_some("id").or(is_position.then_some("position"));
        let family = schema.families().iter().find(|family| family.columns.contains(id));
        let family = family.map(|family| family.name.as_str());
        [name.as_str().into(), data_type.to_string().into(), role.into(), family.into()]
    };
    options.print_rows(["column", "type", "role", "family"], schema.columns().iter().map(row))
}

fn column_names(schema: &Schema) -> String {
    schema.columns().iter().map(|column| column.name.as_str()).collect::<Vec<_>>().join(", ")
}

fn typed_name(text: &str) -> Result<(String, DataType)> {
    let (name, data_type) = text.rsplit_once(':').context("expected NAME:TYPE, such as seats:int")?;
    Ok((name.trim().into(), data_type.parse()?))
}
