//! What all kinds of query share.

use std::sync::Arc;

use ninecell_geo::Area;
use ninecell_model::expr::Expr;
use ninecell_model::wire::{Goal, Plan};
use ninecell_model::{Column, ColumnId, Cursor, invalid};
use ninecell_query::focus;

use crate::routing::Retry;
use crate::snapshot::Held;
use crate::{Explain, Result, Table};

/// A query that is being put together, by [`Table::nearest`], [`Table::within`] or [`Table::scan`].
/// Mistakes in its parts are reported when it runs.
#[derive(Debug, Clone)]
#[must_use = "a query does nothing until it is run"]
pub struct Query<G> {
    pub(crate) table: Table,
    pub(crate) goal: G,
    pub(crate) explain: Option<Explain>,
    /// Whether a node has counted the query in the table's workload.
    pub(crate) is_counted: bool,
    pub(crate) held: Option<Held>,
    /// How often the query has lost its snapshot.
    pub(crate) attempts: u32,
    /// It runs from the first such loss.
    pub(crate) patience: Option<Retry>,
    pub(crate) cursor: Option<Cursor>,
    pub(crate) filter: Option<String>,
    columns: Option<Vec<String>>,
}

impl<G> Query<G> {
    pub(crate) fn new(table: &Table, goal: G) -> Self {
        Self {
            table: table.clone(),
            goal,
            explain: None,
            is_counted: false,
            held: None,
            attempts: 0,
            patience: None,
            cursor: None,
            filter: None,
            columns: None,
        }
    }

    /// Keeps only rows for which `condition` is true. It is in SQL expression syntax, such as
    /// `kind = 7 AND name LIKE 'St%'`, and runs on the nodes. A later call replaces an earlier one.
    pub fn filter(mut self, condition: impl Into<String>) -> Self {
        self.filter = Some(condition.into());
        self
    }

    /// Fetches only these columns, in this order. The default is all of them.
    pub fn columns(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.columns = Some(names.into_iter().map(Into::into).collect());
        self
    }

    /// Records in `explain` what the query does.
    pub fn explain(mut self, explain: &Explain) -> Self {
        self.explain = Some(explain.clone());
        self
    }

    /// The columns that the query's rows will have.
    pub fn result_columns(&self) -> Result<Vec<Column>> {
        Ok(self.column_ids()?.into_iter().map(|id| self.table.schema().column(id).clone()).collect())
    }

    pub(crate) fn plan(&self, goal: Goal) -> Result<Arc<Plan>> {
        self.prepare(Plan { goal, filter: self.condition()?, columns: self.column_ids()?, zones: None })
    }

    pub(crate) fn condition(&self) -> Result<Option<Expr>> {
        let parse = |text: &String| ninecell_query::parse_filter(text, self.table.schema());
        Ok(self.filter.as_ref().map(parse).transpose()?)
    }

    /// Checks that the table suits the plan's goal, and takes an area from the filter if the goal has none.
    pub(crate) fn prepare(&self, mut plan: Plan) -> Result<Arc<Plan>> {
        let schema = self.table.schema();
        match &mut plan.goal {
            Goal::Rows { area: area @ None, .. }
            | Goal::Count(area @ None)
            | Goal::Reduce { area: area @ None, .. } => *area = focus(&mut plan.filter, schema),
            _ if schema.place_columns().next().is_none() => {
                return Err(invalid!(
                    "table {:?} has no position and no shapes; ask it with SQL",
                    self.table.name()
                )
                .into());
            }
            goal => {
                goal.area().filter(|_| schema.shape().is_some()).map_or(Ok(()), Area::check_for_shapes)?
            }
        }
        self.explain
            .as_ref()
            .inspect(|explain| explain.expect(schema, &ninecell_query::usage(&plan, schema)));
        Ok(Arc::new(plan))
    }

    fn column_ids(&self) -> Result<Vec<ColumnId>> {
        let schema = self.table.schema();
        let Some(names) = &self.columns else { return Ok(schema.column_ids()) };
        let mut ids = Vec::with_capacity(names.len());
        for name in names {
            let id = schema.find(name)?.id;
            if ids.contains(&id) {
                return Err(invalid!("column {name:?} is asked for twice").into());
            }
            ids.push(id);
        }
        Ok(ids)
    }
}
