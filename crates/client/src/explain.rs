//! What a query did.

use std::fmt;
use std::sync::Arc;

use ninecell_geo::Cell;
use ninecell_model::{NodeId, RegionId};
use parking_lot::Mutex;

/// Collects what a query does, when passed to [`Query::explain`](crate::Query::explain).
#[derive(Debug, Clone, Default)]
pub struct Explain(pub(crate) Arc<Mutex<Report>>);

/// The cells that a query searched, and the work of each region.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Report {
    /// The cells, in the steps by which the search widened.
    pub cells: Vec<Vec<Cell>>,
    /// Each region that answered, in the order first heard from.
    pub visits: Vec<Visit>,
}

/// The work of one region on one node.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Visit {
    /// The region.
    pub region: RegionId,
    /// The node that led it.
    pub node: NodeId,
    /// How many rows had their position or their attributes read. Cells wholly inside an area are
    /// counted without that.
    pub examined: u64,
    /// How many rows matched.
    pub matched: u64,
    /// How many rows travelled to the client.
    pub sent: u64,
}

impl Explain {
    /// What has happened so far.
    pub fn report(&self) -> Report {
        self.0.lock().clone()
    }

    pub(crate) fn add(&self, visit: Visit) {
        let visits = &mut self.0.lock().visits;
        match visits.iter_mut().find(|known| (known.region, known.node) == (visit.region, visit.node)) {
            Some(known) => {
                known.examined += visit.examined;
                known.matched += visit.matched;
                known.sent += visit.sent;
            }
            None => visits.push(visit),
        }
    }
}

/// A few lines for a person to read.
impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (step, cells) in self.cells.iter().enumerate() {
            let names: Vec<_> = cells.iter().map(Cell::to_string).collect();
            writeln!(
                f,
                "{} ({}): {}",
                if step == 0 { "cells" } else { "then cells" },
                names.len(),
                names.join(" ")
            )?;
        }
        for Visit { region, node, examined, matched, sent } in &self.visits {
            writeln!(
                f,
                "region {region} on node {node}: {examined} rows examined, {matched} matched, {sent} sent"
            )?;
        }
        let total = |field: fn(&Visit) -> u64| self.visits.iter().map(field).sum::<u64>();
        write!(
            f,
            "total: {} rows examined, {} sent",
            total(|visit| visit.examined),
            total(|visit| visit.sent)
        )
    }
}
