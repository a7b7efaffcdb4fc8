//! Filters: SQL expression text to an [`Expr`], and an [`Expr`] to the rows that pass.
//!
//! The client reads the text ([`syntax`]), then resolves names and checks types ([`bind`]). A node runs
//! the result over columns ([`evaluate`]), and checks it again as it goes.
//!
//! The rules are PostgreSQL's, with these liberties. Text sorts by its bytes. Division that involves a
//! decimal gives a float. An int and a float compare exactly. The left side of `AND` or `OR` always guards
//! the right side. JSON takes only `IS NULL` and `LIKE`, which sees its text.

mod arithmetic;
mod bind;
mod compare;
mod evaluate;
mod like;
mod limits;
mod literal;
mod operand;
mod syntax;
mod term;
#[cfg(test)]
mod tests;

use arrow_buffer::BooleanBuffer;
use ninecell_model::expr::Expr;
use ninecell_model::{Batch, InputError, Schema};

/// Reads a condition in SQL expression syntax.
pub fn parse_filter(text: &str, schema: &Schema) -> Result<Expr, InputError> {
    let tree = syntax::parse(text, schema)?;
    bind::Binder::new(schema).bind(&tree)?.condition()?.finish()
}

/// The rows for which `filter` is true. `rows` has the columns that it reads.
pub fn evaluate_filter(filter: &Expr, rows: &Batch) -> Result<BooleanBuffer, InputError> {
    let answers = evaluate::evaluate(filter, rows)?;
    Ok(operand::rows_with(operand::as_condition(&answers)?, true))
}
