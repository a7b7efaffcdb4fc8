//! A workload from SQL: one file declares the tables, and another holds the queries.
//!
//! Nothing is run or checked for types. A query is only searched for the columns of one table that it needs,
//! and for the conditions that a key could serve.

mod file;
mod filters;
mod leaves;
mod resolve;
mod schema;
mod scope;
mod statements;
mod types;

use std::str::FromStr;

use sqlparser::ast::{ObjectType, Statement};

pub use self::file::SqlFile;
use self::resolve::Resolver;
use self::schema::Schema;
use self::statements::Piece;
use crate::error::{Result, invalid};
use crate::{Columns, InputError, Query, Table, Workload};

/// What SQL files leave unsaid.
#[derive(Debug, Clone, PartialEq)]
pub struct SqlOptions {
    /// The table to advise on. It may be left out if the schema has just one.
    pub table: Option<String>,
    /// How many rows that table has.
    pub rows: u64,
    /// Widths to use in place of those that the columns' types suggest.
    pub widths: Vec<WidthOverride>,
}

impl Default for SqlOptions {
    fn default() -> Self {
        Self { table: None, rows: 1_000_000, widths: Vec::new() }
    }
}

/// The mean size of a column's values, written `COL=BYTES`.
#[derive(Debug, Clone, PartialEq)]
pub struct WidthOverride {
    column: String,
    bytes: f64,
}

impl FromStr for WidthOverride {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self> {
        let parts = text.rsplit_once('=');
        parts
            .and_then(|(column, bytes)| {
                Some(Self { column: column.into(), bytes: bytes.parse().ok().filter(|&bytes| bytes > 0.0)? })
            })
            .ok_or_else(|| invalid!("expected COL=BYTES, with a size above zero, such as comment=27.5"))
    }
}

/// Describes one table of `schema`, and the `queries` that read it. The notes say what was left out.
pub fn read_sql(
    schema: &SqlFile,
    queries: &SqlFile,
    options: &SqlOptions,
) -> Result<(Workload, Vec<String>)> {
    read_queries(&Schema::read(schema, options)?, queries)
}

/// As [`read_sql`], for a table that is described already. `position` has its coordinates, if any.
pub(crate) fn read_sql_on(
    table: Table,
    position: Columns,
    queries: &SqlFile,
) -> Result<(Workload, Vec<String>)> {
    read_queries(&Schema::of(table, position), queries)
}

fn read_queries(declared: &Schema, queries: &SqlFile) -> Result<(Workload, Vec<String>)> {
    let mut resolver = Resolver::new(declared);
    for (place, view) in &declared.views {
        resolver.create_view(view).map_err(|error| error.at(place))?;
    }
    let mut workload = Workload { table: declared.table.clone(), queries: Vec::new() };
    let (mut unrelated, mut ignored, mut number) = (Vec::new(), Vec::new(), 0);
    for piece in statements::split(queries)? {
        let Piece { line, weight, .. } = piece;
        number += usize::from(piece.is_query());
        let name = piece.name.clone().or_else(|| piece.is_query().then(|| format!("Q{number}")));
        let place =
            queries.place(line) + &name.as_ref().map(|name| format!(", query {name}")).unwrap_or_default();
        let locate = |error: InputError| error.at(&place);
        match (piece.parse().map_err(locate)?, name) {
            (Statement::Query(query), Some(name)) => match resolver.usage(&query).map_err(locate)? {
                Some((columns, filters)) => workload.queries.push(Query { name, weight, columns, filters }),
                None => unrelated.push(name),
            },
            (Statement::CreateView(view), _) => resolver.create_view(&view).map_err(locate)?,
            (Statement::Drop { object_type: ObjectType::View, names, .. }, _) => {
                names.iter().for_each(|name| resolver.drop_view(name));
            }
            _ => ignored.push(line.to_string()),
        }
    }
    let table = &workload.table.name;
    if workload.queries.is_empty() {
        return Err(invalid!("no query reads the table {table:?}").at(&queries.name));
    }
    workload.check().map_err(|error| error.at(&queries.name))?;
    let undeclared = resolver.undeclared.iter().map(ToString::to_string).collect();
    let notes = [
        (format!("Left out, as they do not read {table}"), unrelated),
        ("Left out, as they are not queries, are the statements on these lines".into(), ignored),
        ("Not in the schema, and taken to have any column that is unknown".into(), undeclared),
    ];
    let notes = notes.into_iter().filter(|(_, items)| !items.is_empty());
    Ok((workload, notes.map(|(remark, items)| format!("{remark}: {}.", items.join(", "))).collect()))
}
