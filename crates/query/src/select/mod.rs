//! `SELECT` from one table, or from a spatial [`Join`] of two.
//!
//! A [`Statement`] names its table. Bound to that table's schema, it is a [`Select`]: a plan for the nodes,
//! and a [`Finisher`] that turns their pages into the answer. The plan has one of three shapes.
//!
//! | Query | The nodes send | The client |
//! |---|---|---|
//! | Groups, aggregates or `DISTINCT` | Partial aggregates | Merges them, applies `HAVING`, and sorts |
//! | `ORDER BY` with a modest `LIMIT` | The first rows of each page | Keeps the first of those |
//! | Any other | Rows in key order | Streams them, or sorts them if that is not their order |

mod bind;
mod clauses;
mod finisher;
mod join;
mod plan;
mod splicer;
mod statement;
#[cfg(test)]
mod tests;

use ninecell_model::Column;
use ninecell_model::wire::Plan;

pub use finisher::Finisher;
pub use join::{Join, Method};
pub use splicer::{Pair, Splicer};
pub use statement::{By, Statement};

/// A query that is ready to run.
pub struct Select {
    /// The columns of the answer. Their names differ, and their ids count from 0.
    pub columns: Vec<Column>,
    /// What the nodes do.
    pub plan: Plan,
    /// What the client does.
    pub finisher: Finisher,
    /// A nearest search that gives the same rows sooner, unless it finds too few because some have no place.
    pub shortcut: Option<Plan>,
}
