//! Advice as text for people, and as JSON for programs.

mod grid;
mod json;
mod text;

use crate::{Advice, Effect, Query};

impl Advice<'_> {
    fn key_names(&self) -> Vec<&str> {
        self.row_key.parts.iter().map(|&part| self.workload.table.part_name(part)).collect()
    }

    fn filter_names(&self, query: &Query) -> Vec<&str> {
        query.filters.keys().map(|&part| self.workload.table.part_name(part)).collect()
    }

    /// The names of the queries on which the row key has `effect`.
    fn affected(&self, effect: Effect) -> Vec<&str> {
        let queries = self.workload.queries.iter().zip(&self.row_key.effects);
        queries.filter(|(_, other)| **other == effect).map(|(query, _)| query.name.as_str()).collect()
    }

    /// What to know before adopting the row key.
    pub fn warning(&self) -> Option<String> {
        self.row_key.concentrates_writes.then(|| {
            let first = self.key_names()[0];
            format!("rows that arrive in the order of {first} send all writes to one region")
        })
    }
}
