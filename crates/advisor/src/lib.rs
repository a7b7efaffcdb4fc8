//! Proposes a row key and column families for a table, from the queries that read it.
//!
//! [`advise`] works on a plain description, the [`Workload`], and does no I/O. [`read_sql`] makes one from
//! `CREATE TABLE` statements and queries, and [`live`] from a table in a cluster, to which it can also apply
//! the advice. `docs/advisor.md` gives the rules as users see them.
//!
//! ```
//! use ninecell_advisor::{Settings, SqlFile, SqlOptions, advise, read_sql};
//!
//! let schema = SqlFile::new("schema.sql", "create table trips (id int primary key, day date, fare real)");
//! let queries = SqlFile::new("queries.sql", "select sum(fare) from trips where day > date '2024-05-01'");
//! let (workload, _notes) = read_sql(&schema, &queries, &SqlOptions::default())?;
//! let advice = advise(&workload, &Settings::default())?;
//! assert_eq!(advice.to_json()["row_key"], serde_json::json!(["day", "id"]));
//! # Ok::<(), ninecell_advisor::InputError>(())
//! ```

// The tests share a file with the example, which knows this crate by its name.
#[cfg(test)]
extern crate self as ninecell_advisor;

mod advice;
mod cost;
mod error;
mod families;
mod limits;
pub mod live;
mod report;
mod row_key;
mod sql;
#[cfg(test)]
mod tests;
mod workload;

pub use advice::{Advice, Layout, Reading, Settings, advise};
pub use cost::{Cost, Disk, Model, Store};
pub use error::InputError;
pub use families::{Algorithm, Mode, Skipped};
pub use row_key::{Effect, RowKey};
pub use sql::{SqlFile, SqlOptions, WidthOverride, read_sql};
pub use workload::{Bound, Column, ColumnIndex, Columns, Filters, KeyPart, Query, Table, Workload};
