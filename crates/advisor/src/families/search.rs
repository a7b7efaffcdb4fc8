//! What the algorithms share: the workload indexed by column, prices, and a bound on their work.

use std::cell::Cell;
use std::collections::BTreeMap;

use super::Skipped;
use super::query_set::QuerySet;
use crate::cost::Tariff;
use crate::{Columns, Cost, Model, Table, Workload};

/// The steps that pricing one family for one query counts as. Most of its time goes on three divisions.
pub(super) const PRICING_STEPS: usize = 4;

/// One run of one algorithm. Queries with the same columns count as one, with their weights added.
pub(super) struct Search<'a> {
    pub(super) table: &'a Table,
    pub(super) tariff: Tariff,
    /// The weight of each query.
    pub(super) weights: Vec<u64>,
    /// The queries that use each column.
    users: Vec<QuerySet>,
    steps_left: Cell<u64>,
}

/// A candidate family. Groups sort in canonical order.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Group {
    pub(super) columns: Columns,
    pub(super) width: u64,
    /// The queries that use any of the columns.
    pub(super) readers: QuerySet,
}

impl<'a> Search<'a> {
    pub(super) fn new(Workload { table, queries }: &'a Workload, model: Model, steps_max: u64) -> Self {
        let mut distinct = BTreeMap::new();
        for query in queries.iter().filter(|query| !query.columns.is_empty()) {
            *distinct.entry(&query.columns).or_default() += query.weight;
        }
        let mut users = vec![QuerySet::new(distinct.len()); table.columns.len()];
        for (query, columns) in distinct.keys().enumerate() {
            columns.iter().for_each(|column| users[column.0].insert(query));
        }
        let (tariff, weights) = (Tariff::new(model, table.rows), distinct.into_values().collect());
        Self { table, tariff, weights, users, steps_left: Cell::new(steps_max) }
    }

    /// Accounts for work, and fails once there has been too much.
    pub(super) fn spend(&self, steps: usize) -> Result<(), Skipped> {
        self.steps_left.set(self.steps_left.get().checked_sub(steps as u64).ok_or(Skipped::TooSlow)?);
        Ok(())
    }

    pub(super) fn group(&self, columns: Columns) -> Group {
        let readers = self.any_of(columns.iter().map(|column| &self.users[column.0]));
        Group { width: self.tariff.width(self.table.members(&columns)), readers, columns }
    }

    pub(super) fn groups(&self, families: Vec<Columns>) -> Vec<Group> {
        families.into_iter().map(|columns| self.group(columns)).collect()
    }

    pub(super) fn join<'g>(&self, groups: impl IntoIterator<Item = &'g Group>) -> Group {
        self.group(groups.into_iter().flat_map(|group| &group.columns).copied().collect())
    }

    /// A group for each column, in order.
    pub(super) fn singles(&self) -> Vec<Group> {
        self.table.indexes().map(|column| self.group([column].into())).collect()
    }

    /// The largest groups whose columns are all used by the same queries, in canonical order.
    pub(super) fn primary_partitions(&self) -> Vec<Group> {
        let mut alike = BTreeMap::<_, Columns>::new();
        for column in self.table.indexes() {
            alike.entry(&self.users[column.0]).or_default().insert(column);
        }
        let mut groups = self.groups(alike.into_values().collect());
        groups.sort();
        groups
    }

    pub(super) fn any_of<'s>(&self, sets: impl Iterator<Item = &'s QuerySet>) -> QuerySet {
        sets.fold(QuerySet::new(self.weights.len()), QuerySet::union)
    }

    /// Whether one query uses every column of `group`.
    pub(super) fn is_used_whole(&self, group: &Group) -> bool {
        let users = group.columns.iter().map(|column| &self.users[column.0]);
        !users.fold(group.readers.clone(), QuerySet::intersection).is_empty()
    }

    /// The weight of the queries that read both groups.
    pub(super) fn affinity(&self, a: &Group, b: &Group) -> Result<u64, Skipped> {
        let both = a.readers.clone().intersection(&b.readers);
        self.spend(both.iter().count() + self.weights.len() / 16)?;
        Ok(both.iter().map(|query| self.weights[query]).sum())
    }

    /// The cost of the workload, as if the table had no groups but these.
    pub(super) fn price(&self, groups: &[Group]) -> Result<Cost, Skipped> {
        let mut cost = Cost::ZERO;
        for query in self.any_of(groups.iter().map(|group| &group.readers)).iter() {
            self.spend(groups.len() * PRICING_STEPS)?;
            cost += self.tariff.query(widths_read(groups, query)) * self.weights[query];
        }
        Ok(cost)
    }
}

/// The widths of the groups that `query` reads.
pub(super) fn widths_read(groups: &[Group], query: usize) -> impl Iterator<Item = u64> + Clone {
    groups.iter().filter(move |group| group.readers.contains(query)).map(|group| group.width)
}
