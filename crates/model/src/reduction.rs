//! How a node reduces the rows that match to fewer, which the client then merges.

use serde::{Deserialize, Serialize};

use crate::expr::Expr;

/// What a node makes of the rows of one page. Any value can arrive on the wire, so the node checks it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Reduction {
    /// A row for each group: its keys and then its aggregates, in columns that are numbered from 0.
    Groups {
        /// Rows that agree in all of these are a group. NULL agrees with NULL.
        keys: Vec<Expr>,
        /// What to compute for each group.
        aggregates: Vec<(Aggregate, Expr)>,
    },
    /// The plan's columns, for the rows that come first.
    Top {
        /// The order of the rows.
        order: Vec<SortKey>,
        /// How many are wanted.
        rows: u64,
    },
}

/// A function of the values in a group that are not NULL. Only a count of none is not NULL itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Aggregate {
    /// How many there are.
    Count,
    /// Their sum, which for ints is a decimal.
    Sum,
    /// The least.
    Min,
    /// The greatest.
    Max,
}

/// One item of `ORDER BY`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SortKey {
    /// What is compared.
    pub value: Expr,
    /// Whether the greatest comes first.
    pub descending: bool,
    /// Whether NULL comes before every value.
    pub nulls_first: bool,
}

impl Reduction {
    /// Its expressions, in order.
    pub fn exprs(&self) -> impl Iterator<Item = &Expr> {
        let (keys, aggregates, order) = match self {
            Self::Groups { keys, aggregates } => (&keys[..], &aggregates[..], &[][..]),
            Self::Top { order, .. } => (&[][..], &[][..], &order[..]),
        };
        keys.iter().chain(aggregates.iter().map(|(_, value)| value)).chain(order.iter().map(|key| &key.value))
    }
}
