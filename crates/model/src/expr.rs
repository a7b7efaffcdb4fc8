//! Expressions over a row.

use serde::{Deserialize, Serialize};

use crate::ColumnId;

/// An expression whose names are resolved and whose types are checked.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Expr(Vec<ColumnId>);

impl Expr {
    /// The columns that the expression reads, each once.
    pub fn columns(&self) -> Vec<ColumnId> {
        self.0.clone()
    }
}
