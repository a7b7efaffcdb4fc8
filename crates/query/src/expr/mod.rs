//! Expressions: SQL text to an [`Expr`], and an [`Expr`] to its value in each row.
//!
//! The client reads the text ([`syntax`]), then resolves names, checks types and folds constants
//! ([`bind`]). A [`Program`] runs the result over columns, and checks it again as it goes.
//!
//! The rules are PostgreSQL's, with these liberties. Text sorts by its bytes. A decimal has a fixed number
//! of places, a quotient too. An int and a float compare exactly. The left side of `AND` or `OR` always
//! guards the right side. JSON and geometries cannot be compared, and `LIKE` sees the text of JSON.

mod aggregate;
mod arithmetic;
mod bind;
mod calendar;
mod cast;
mod choice;
mod compare;
mod conditions;
mod functions;
mod geometry;
mod interval;
mod like;
mod limits;
mod literal;
mod names;
pub(crate) mod operand;
mod program;
mod rounding;
mod spatial;
pub(crate) mod syntax;
mod term;
#[cfg(test)]
pub(crate) mod tests;
mod text;

use arrow_buffer::BooleanBuffer;
use ninecell_model::expr::Expr;
use ninecell_model::{Batch, ColumnId, InputError, Schema, invalid};
use sqlparser::parser::Parser;

pub(crate) use aggregate::{Aggregates, spare_columns};
pub(crate) use bind::Binder;
pub(crate) use conditions::{all_of, conditions};
pub(crate) use names::{Joined, Output, place_of};
pub(crate) use program::{Program, check_steps, compares_geometries};
pub(crate) use term::excerpt;

/// Reads a condition in SQL expression syntax.
pub fn parse_filter(text: &str, schema: &Schema) -> Result<Expr, InputError> {
    let tree = syntax::Tokens::new(text, "filter")?.parse(&[schema], Parser::parse_expr)?;
    Binder::new(schema, None).bind(&tree)?.condition()?.finish()
}

/// Reads the condition of an update that sets the columns `incoming`, whose new values it may call `new.column`.
pub fn parse_condition(text: &str, schema: &Schema, incoming: &[ColumnId]) -> Result<Expr, InputError> {
    let tree = syntax::Tokens::new(text, "condition")?.parse(&[schema], Parser::parse_expr)?;
    let mut binder = Binder::new(schema, None);
    binder.incoming = Some(incoming);
    binder.bind(&tree)?.condition()?.finish()
}

/// The rows for which `filter` is true. `rows` has the columns that it reads.
pub fn evaluate_filter(filter: &Expr, rows: &Batch) -> Result<BooleanBuffer, InputError> {
    Program::new([filter])?.test(rows, None)
}

pub(crate) fn unsupported(what: impl std::fmt::Display) -> InputError {
    invalid!("{what} is not supported")
}
