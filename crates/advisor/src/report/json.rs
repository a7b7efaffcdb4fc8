//! Advice as one JSON object.

use serde_json::{Value, json};

use crate::{Advice, Effect, Layout};

impl Advice<'_> {
    /// Everything in the report, for programs. `docs/advisor.md` lists the members.
    pub fn to_json(&self) -> Value {
        let table = &self.workload.table;
        let ranking = self.row_key.ranking.iter();
        let filters = ranking.map(|&(part, weight)| json!({"on": table.part_name(part), "weight": weight}));
        let skipped = self.skipped.iter().map(
            |(algorithm, reason)| json!({"algorithm": algorithm.to_string(), "reason": reason.to_string()}),
        );
        let queries = self.workload.queries.iter().map(|query| {
            let (columns, filters) = (table.names(&query.columns), self.filter_names(query));
            json!({"name": query.name, "weight": query.weight, "columns": columns, "filters": filters})
        });
        json!({
            "table": table.name,
            "rows": table.rows,
            "queries": Value::from_iter(queries),
            "row_key": self.key_names(),
            "filters": Value::from_iter(filters),
            "gains": self.affected(Effect::Gains),
            "loses": self.affected(Effect::Loses),
            "warnings": Value::from_iter(self.warning()),
            "recommended": self.recommended().algorithm.to_string(),
            "layouts": Value::from_iter(self.layouts.iter().map(|layout| self.layout_json(layout))),
            "skipped": Value::from_iter(skipped),
        })
    }

    fn layout_json(&self, layout: &Layout) -> Value {
        let queries = self.workload.queries.iter().zip(&layout.readings).map(|(query, reading)| {
            json!({"name": query.name, "families": reading.families, "bytes": reading.bytes})
        });
        json!({
            "algorithm": layout.algorithm.to_string(),
            "families": Value::from_iter(layout.families.iter().map(|family| self.workload.table.names(family))),
            "cost": layout.cost.seconds(),
            "queries": Value::from_iter(queries),
        })
    }
}
