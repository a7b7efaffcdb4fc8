//! Runs every algorithm on a workload, and gathers what they propose.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use crate::cost::Tariff;
use crate::error::{Result, invalid};
use crate::{Algorithm, ColumnIndex, Columns, Cost, Mode, Model, RowKey, Skipped, Workload};

/// The choices that shape advice.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Settings {
    /// Which form of the algorithms to run.
    pub mode: Mode,
    /// The most families that a proposed layout may have.
    pub families_max: Option<NonZeroUsize>,
    /// How layouts are priced.
    pub model: Model,
}

/// A row key and layouts for a workload. It displays as a report for people.
#[derive(Debug, Clone, PartialEq)]
pub struct Advice<'a> {
    /// What was advised on.
    pub workload: &'a Workload,
    /// The choices that were made.
    pub settings: Settings,
    /// The proposed row key.
    pub row_key: RowKey,
    /// A layout for each algorithm that finished, in the order of [`Algorithm::ALL`].
    pub layouts: Vec<Layout>,
    /// The other algorithms.
    pub skipped: Vec<(Algorithm, Skipped)>,
}

/// One way to divide the columns into families.
#[derive(Debug, Clone, PartialEq)]
pub struct Layout {
    /// What proposed it.
    pub algorithm: Algorithm,
    /// The families, ordered by their first columns.
    pub families: Vec<Columns>,
    /// The time to run each query as often as its weight says.
    pub cost: Cost,
    /// What each query of the workload reads, in order.
    pub readings: Vec<Reading>,
}

/// What one run of a query reads, if it scans the whole table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reading {
    /// How many families.
    pub families: usize,
    /// Their size.
    pub bytes: u64,
}

/// Proposes a row key and families. The same input always gives the same advice.
pub fn advise<'a>(workload: &'a Workload, settings: &Settings) -> Result<Advice<'a>> {
    workload.check()?;
    settings.model.check()?;
    let (mut layouts, mut skipped) = (Vec::new(), Vec::new());
    let applies =
        |algorithm: &Algorithm| *algorithm != Algorithm::Present || workload.table.families.is_some();
    for algorithm in Algorithm::ALL.into_iter().filter(applies) {
        match algorithm.run(workload, settings) {
            Ok(families) => layouts.push(Layout::new(algorithm, families, workload, settings)),
            Err(reason) => skipped.push((algorithm, reason)),
        }
    }
    Ok(Advice { workload, settings: *settings, row_key: RowKey::propose(workload), layouts, skipped })
}

impl Advice<'_> {
    /// The cheapest layout within the cap on families. Of equals, it is the present one, or else the one with
    /// the fewest.
    pub fn recommended(&self) -> &Layout {
        let cap = self.settings.families_max.map_or(usize::MAX, NonZeroUsize::get);
        let allowed = self.layouts.iter().filter(|layout| layout.families.len() <= cap);
        allowed
            .min_by_key(|layout| (layout.cost, layout.algorithm != Algorithm::Present, layout.families.len()))
            .expect("the row layout fits any cap")
    }

    /// What `algorithm` proposes. The error says why it proposed nothing.
    pub fn layout(&self, algorithm: Algorithm) -> Result<&Layout> {
        self.layouts.iter().find(|layout| layout.algorithm == algorithm).ok_or_else(|| {
            match self.skipped.iter().find(|(skipped, _)| *skipped == algorithm) {
                Some((_, reason)) => invalid!("{algorithm} was skipped: {reason}"),
                None => invalid!("only a table in a cluster has a present layout"),
            }
        })
    }
}

impl Layout {
    fn new(algorithm: Algorithm, families: Vec<Columns>, workload: &Workload, settings: &Settings) -> Self {
        let Workload { table, queries } = workload;
        let tariff = Tariff::new(settings.model, table.rows);
        let mut layout = Self { algorithm, families, cost: Cost::ZERO, readings: Vec::new() };
        let homes: Vec<_> = table.indexes().map(|column| layout.family_of(column)).collect();
        let prices: Vec<_> =
            layout.families.iter().map(|family| tariff.width(table.members(family))).collect();
        let sizes: Vec<_> = layout.families.iter().map(|family| table.width_bits(family)).collect();
        let families_read = |columns: &Columns, free: &[ColumnIndex]| -> BTreeSet<_> {
            columns.iter().filter(|column| !free.contains(column)).map(|column| homes[column.0]).collect()
        };
        // The published counts take the primary key from the row key, though the published costs do not.
        let free = if settings.mode == Mode::Published { &table.primary_key[..] } else { &[] };
        for query in queries {
            let priced = families_read(&query.columns, &[]);
            layout.cost += tariff.query(priced.iter().map(|&family| prices[family])) * query.weight;
            let read = families_read(&query.columns, free);
            let bits = read.iter().map(|&family| sizes[family]).sum::<u64>() * table.rows;
            layout.readings.push(Reading { families: read.len(), bytes: bits.div_ceil(8) });
        }
        layout
    }

    /// The place in `families` of the one that holds `column`.
    pub(crate) fn family_of(&self, column: ColumnIndex) -> usize {
        self.families.iter().position(|family| family.contains(&column)).expect("a layout has every column")
    }
}
