//! The row key: the most filtered one or two parts, and then the primary key.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use crate::{Bound, Filters, KeyPart, Query, Table, Workload};

/// A proposed row key, and what follows from it.
#[derive(Debug, Clone, PartialEq)]
pub struct RowKey {
    /// The whole key, in order.
    pub parts: Vec<KeyPart>,
    /// Whether the table has this key already.
    pub is_present: bool,
    /// Each filtered part with the weight of the queries that filter it, heaviest first.
    pub ranking: Vec<(KeyPart, u64)>,
    /// What the key does to each query of the workload, in order.
    pub effects: Vec<Effect>,
    /// Whether the key begins with a rising column, so that new rows all go to the last region.
    pub concentrates_writes: bool,
}

/// How a query fares under the proposed key, compared with the present one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    /// Its filters bound more of the key.
    Gains,
    /// Its filters bound less of the key.
    Loses,
    /// Its filters bound as much of the key, which may be none.
    Unchanged,
}

impl RowKey {
    pub(crate) fn propose(Workload { table, queries }: &Workload) -> Self {
        let ranking = rank(queries.iter());
        let leading = match ranking.first() {
            Some(&(first, weight)) => [first].into_iter().chain(second(first, weight, queries)).collect(),
            None => table.leading.clone(),
        };
        let (parts, present) = (complete(leading, table), complete(table.leading.clone(), table));
        let effect =
            |Query { filters, .. }: &Query| match reach(&parts, filters).cmp(&reach(&present, filters)) {
                Ordering::Greater => Effect::Gains,
                Ordering::Less => Effect::Loses,
                Ordering::Equal => Effect::Unchanged,
            };
        let effects = queries.iter().map(effect).collect();
        let concentrates_writes =
            matches!(parts.first(), Some(&KeyPart::Column(index)) if table.column(index).rises);
        Self { is_present: parts == present, parts, ranking, effects, concentrates_writes }
    }

    /// The fewest first parts that the primary key completes to the whole.
    pub(crate) fn leading(&self, table: &Table) -> &[KeyPart] {
        let mut prefixes = (0..self.parts.len()).map(|length| &self.parts[..length]);
        prefixes.find(|prefix| complete(prefix.to_vec(), table) == self.parts).unwrap_or(&self.parts)
    }
}

fn rank<'a>(queries: impl Iterator<Item = &'a Query>) -> Vec<(KeyPart, u64)> {
    let mut weights = BTreeMap::new();
    for query in queries {
        query.filters.keys().for_each(|&part| *weights.entry(part).or_default() += query.weight);
    }
    let mut ranking: Vec<_> = weights.into_iter().collect();
    ranking.sort_by_key(|&(_, weight)| Reverse(weight));
    ranking
}

/// A second part narrows only the queries that fix the first. It is taken if it narrows at least half of
/// the weight that the first one serves.
fn second(first: KeyPart, first_weight: u64, queries: &[Query]) -> Option<KeyPart> {
    let fixing = queries.iter().filter(|query| query.filters.get(&first) == Some(&Bound::Equal));
    let (part, weight) =
        rank(fixing).into_iter().find(|&(part, _)| part != first && part != KeyPart::Geohash)?;
    (2 * weight >= first_weight).then_some(part)
}

fn complete(mut parts: Vec<KeyPart>, table: &Table) -> Vec<KeyPart> {
    for part in table.primary_key.iter().copied().map(KeyPart::Column) {
        if !parts.contains(&part) {
            parts.push(part);
        }
    }
    parts
}

/// How many parts of `key` the filters put to use. Fixing them all finds single rows, however long the key.
fn reach(key: &[KeyPart], filters: &Filters) -> usize {
    let fixed = key.iter().take_while(|part| filters.get(part) == Some(&Bound::Equal)).count();
    key.get(fixed).map_or(usize::MAX, |next| fixed + usize::from(filters.contains_key(next)))
}
