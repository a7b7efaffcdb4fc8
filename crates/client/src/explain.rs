//! What a query did.

use std::fmt;
use std::sync::Arc;

use ninecell_geo::Cell;
use ninecell_model::wire::{Found, Usage};
use ninecell_model::{ColumnId, NodeId, RegionId, Schema};
use parking_lot::Mutex;

/// Collects what a query does, when passed to [`Query::explain`](crate::Query::explain).
#[derive(Debug, Clone, Default)]
pub struct Explain(pub(crate) Arc<Mutex<Report>>);

/// The cells that a query searched, the work of each region, and what it read.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Report {
    /// The cells, in the steps by which the search widened.
    pub cells: Vec<Vec<Cell>>,
    /// Each region that answered, in the order first heard from.
    pub visits: Vec<Visit>,
    /// The families that hold the query's columns.
    pub families: Vec<FamilyRead>,
    /// What was read of the keys, which are stored apart from the families.
    pub keys: FamilyRead,
    /// The size of the runs that were read in memory, as their rows are in no file and no family yet.
    pub fresh_bytes: u64,
}

/// What a query read of one family, on all nodes.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct FamilyRead {
    /// The family.
    pub name: String,
    /// The size of the chunks that were needed, as they are stored.
    pub bytes: u64,
    /// How much of that was not in the nodes' caches, and was read from their files.
    pub uncached_bytes: u64,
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

    /// Lists the families that the query names, even if it turns out to read no row.
    pub(crate) fn expect(&self, schema: &Schema, usage: &Usage) {
        usage.columns.iter().for_each(|&id| _ = self.0.lock().read_of(schema, id));
    }

    pub(crate) fn add(&self, schema: &Schema, region: RegionId, node: NodeId, found: &Found) {
        let mut report = self.0.lock();
        let known = report.visits.iter().position(|known| (known.region, known.node) == (region, node));
        let place = known.unwrap_or_else(|| {
            report.visits.push(Visit { region, node, examined: 0, matched: 0, sent: 0 });
            report.visits.len() - 1
        });
        let visit = &mut report.visits[place];
        visit.examined += found.examined;
        visit.matched += found.matched;
        visit.sent += found.rows.len() as u64;
        for read in &found.reads {
            match read.column.map(|id| report.read_of(schema, id)) {
                Some(own) => {
                    (own.bytes, own.uncached_bytes) =
                        (own.bytes + read.bytes, own.uncached_bytes + read.uncached_bytes)
                }
                None => report.fresh_bytes += read.bytes,
            }
        }
    }
}

impl Report {
    /// The stored bytes that were read of all families and of the keys.
    pub fn bytes_read(&self) -> u64 {
        self.families.iter().chain([&self.keys]).map(|read| read.bytes).sum()
    }

    fn read_of(&mut self, schema: &Schema, id: ColumnId) -> &mut FamilyRead {
        let Some(family) = schema.family_of(id) else { return &mut self.keys };
        let place = self.families.iter().position(|read| read.name == family.name).unwrap_or_else(|| {
            self.families.push(FamilyRead { name: family.name.clone(), ..FamilyRead::default() });
            self.families.len() - 1
        });
        &mut self.families[place]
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
        let families = self.families.iter().map(|read| (format!("family {}", read.name), read));
        for (name, read) in families.chain((self.keys.bytes > 0).then(|| ("keys".into(), &self.keys))) {
            writeln!(f, "{name}: {} bytes read, {} of them from disk", read.bytes, read.uncached_bytes)?;
        }
        if self.fresh_bytes > 0 {
            writeln!(f, "rows that are in no file yet: {} bytes in memory", self.fresh_bytes)?;
        }
        let total = |field: fn(&Visit) -> u64| self.visits.iter().map(field).sum::<u64>();
        write!(
            f,
            "total: {} rows examined, {} sent, {} bytes read",
            total(|visit| visit.examined),
            total(|visit| visit.sent),
            self.bytes_read()
        )
    }
}
