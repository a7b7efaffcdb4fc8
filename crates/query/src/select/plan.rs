//! Shares the work of a query between the nodes and the client.

use std::collections::{BTreeMap, HashSet};

use ninecell_model::expr::{Expr, Op};
use ninecell_model::reduction::{Aggregate, Reduction, SortKey};
use ninecell_model::wire::{Goal, Plan};
use ninecell_model::{Column, ColumnId, InputError, KeyPart, Schema, invalid};

use super::bind::Bound;
use super::finisher::Merge;
use super::{Finisher, Select};
use crate::expr::{check_steps, spare_columns};
use crate::reduce::{Reducer, no_rows};

/// Beyond this many rows, a page would lose few of its own to a sort on the node.
const TOP_ROWS_MAX: u64 = 100_000;

pub(super) fn plan(mut query: Bound, schema: &Schema) -> Result<Select, InputError> {
    query.exprs().try_fold(0, |steps, expr| check_steps(steps + expr.ops().len()))?;
    let is_grouped = !query.keys.is_empty() || !query.aggregates.is_empty() || query.having.is_some();
    let (goal, columns, sample, merge) = if is_grouped || query.is_distinct {
        if !is_grouped {
            query.keys = query.outputs.iter().map(|output| output.value.clone()).collect();
            query.is_distinct = false;
        }
        let (reduction, merge) = group(&mut query, schema)?;
        let sample = Reducer::new(&reduction, &[], schema)?.finish()?.slice(0..0);
        let goal =
            if counts_rows(&reduction) { Goal::Count(None) } else { Goal::Reduce { area: None, reduction } };
        (goal, Vec::new(), sample, Some(merge))
    } else {
        if is_key_order(&query.order, schema) {
            query.order.clear();
        }
        let mut columns: Vec<_> = query.exprs().flat_map(|expr| expr.columns()).collect();
        columns.sort_unstable();
        columns.dedup();
        let goal = match query.end() {
            limit if query.order.is_empty() => Goal::Rows { area: None, limit },
            rows @ 1..=TOP_ROWS_MAX => {
                Goal::Reduce { area: None, reduction: Reduction::Top { order: query.order.clone(), rows } }
            }
            _ => Goal::Rows { area: None, limit: u64::MAX },
        };
        let sample = no_rows(schema, &columns)?;
        (goal, columns, sample, None)
    };
    let finisher = Finisher::new(&query, sample, merge, matches!(goal, Goal::Count(_)))?;
    Ok(Select {
        columns: named_columns(&query),
        plan: Plan { goal, filter: query.filter, columns },
        finisher,
    })
}

impl Bound {
    /// The expressions that the client evaluates.
    fn exprs(&mut self) -> impl Iterator<Item = &mut Expr> {
        let outputs = self.outputs.iter_mut().map(|output| &mut output.value);
        outputs.chain(&mut self.having).chain(self.order.iter_mut().map(|key| &mut key.value))
    }

    /// How many rows are needed, with those that the offset skips.
    pub(super) fn end(&self) -> u64 {
        self.offset.saturating_add(self.limit)
    }
}

/// The nodes count rows without reading any, unless there is a filter.
fn counts_rows(reduction: &Reduction) -> bool {
    matches!(reduction, Reduction::Groups { keys, aggregates }
        if keys.is_empty() && matches!(&aggregates[..], [(Aggregate::Count, value)] if matches!(value.ops(), [Op::Literal(_)])))
}

/// Whether rows come in this order anyway. In a key, NULL is first.
fn is_key_order(order: &[SortKey], schema: &Schema) -> bool {
    let mut parts = schema.row_key();
    order.iter().all(|key| match (key.value.ops(), parts.next()) {
        (&[Op::Column(id)], Some(KeyPart::Column(part))) => {
            id == part && !key.descending && (key.nulls_first || schema.primary_key().contains(&id))
        }
        _ => false,
    })
}

/// Plans the groups, and restates the query in terms of their columns: the keys, the counts of distinct
/// values, and the other aggregates.
///
/// A count of distinct values cannot be merged, so the nodes group by those values too.
fn group(query: &mut Bound, schema: &Schema) -> Result<(Reduction, Merge), InputError> {
    let column = |id| Expr::new(vec![Op::Column(id)]);
    let mut keys = std::mem::take(&mut query.keys);
    // Each group is then one row, so it has one value of every column.
    if schema.primary_key().iter().all(|&id| keys.contains(&column(id))) {
        let used: HashSet<_> = query.exprs().flat_map(|expr| expr.columns()).collect();
        let others = schema.column_ids().into_iter().filter(|id| used.contains(id)).map(column);
        keys.extend(others.filter(|other| !keys.contains(other)).collect::<Vec<_>>());
    }
    let mut aggregates: Vec<_> = spare_columns(schema).zip(std::mem::take(&mut query.aggregates)).collect();
    aggregates.sort_by_key(|(_, (function, _))| function.is_some());
    let places: BTreeMap<_, _> = aggregates.iter().map(|(id, _)| *id).zip(keys.len()..).collect();
    for expr in query.exprs() {
        *expr = restate(expr, &keys, &places, schema)?;
    }

    let merge = Merge {
        keys: keys.len(),
        aggregates: aggregates.iter().map(|(_, (function, _))| *function).collect(),
    };
    let mut partial = Vec::new();
    for (_, (function, value)) in aggregates {
        match function {
            Some(function) => partial.push((function, value)),
            None => keys.push(value),
        }
    }
    Ok((Reduction::Groups { keys, aggregates: partial }, merge))
}

/// In postfix order, a key's steps can appear in an expression only as a whole subexpression.
fn restate(
    expr: &Expr,
    keys: &[Expr],
    aggregates: &BTreeMap<ColumnId, usize>,
    schema: &Schema,
) -> Result<Expr, InputError> {
    let (mut rest, mut ops) = (expr.ops(), Vec::new());
    while let [first, ..] = rest {
        let matching = keys.iter().map(Expr::ops).enumerate().filter(|(_, key)| rest.starts_with(key));
        let (place, length) = match (matching.max_by_key(|(_, key)| key.len()), first) {
            (Some((place, key)), _) => (Some(place), key.len()),
            (None, Op::Column(id)) => match aggregates.get(id) {
                Some(&place) => (Some(place), 1),
                None => {
                    return Err(invalid!(
                        "column {:?} must be in GROUP BY, or inside an aggregate",
                        schema.column(*id).name
                    ));
                }
            },
            _ => (None, 1),
        };
        ops.push(place.map_or_else(|| first.clone(), |place| Op::Column(ColumnId(place as u16))));
        rest = &rest[length..];
    }
    Ok(Expr::new(ops))
}

/// A name that is taken gets a suffix, as the members of a JSON object must differ.
fn named_columns(query: &Bound) -> Vec<Column> {
    let given: HashSet<_> = query.outputs.iter().map(|output| output.name.to_lowercase()).collect();
    let mut taken = HashSet::new();
    let columns = query.outputs.iter().zip(0..).map(|(output, id)| {
        let suffixed = (2..).map(|number| format!("{}_{number}", output.name));
        let name = [output.name.clone()]
            .into_iter()
            .chain(suffixed.filter(|name| !given.contains(&name.to_lowercase())))
            .find(|name| taken.insert(name.to_lowercase()));
        Column { id: ColumnId(id), name: name.expect("the suffixes never end"), data_type: output.data_type }
    });
    columns.collect()
}
