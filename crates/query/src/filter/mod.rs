//! Filters: SQL expression text to an [`Expr`], and an [`Expr`] to the rows that pass.

use arrow_buffer::BooleanBuffer;
use ninecell_model::expr::Expr;
use ninecell_model::{Batch, InputError, Schema, invalid};

/// Reads a condition in SQL expression syntax.
pub fn parse_filter(_text: &str, _schema: &Schema) -> Result<Expr, InputError> {
    Err(invalid!("filters are not ready"))
}

/// The rows for which `filter` is true. `rows` has the columns that it reads.
pub fn evaluate_filter(_filter: &Expr, _rows: &Batch) -> Result<BooleanBuffer, InputError> {
    Err(invalid!("filters are not ready"))
}
