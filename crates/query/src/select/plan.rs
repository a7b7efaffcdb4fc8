//! Shares the work of a query between the nodes and the client.

use std::collections::{BTreeMap, HashSet};

use ninecell_model::expr::{Expr, Function, Op, Spatial};
use ninecell_model::limits::NEAREST_MAX;
use ninecell_model::reduction::{Aggregate, Reduction, SortKey};
use ninecell_model::wire::{Goal, Plan};
use ninecell_model::{Column, ColumnId, InputError, KeyPart, Schema, invalid};

use super::bind::Bound;
use super::finisher::Merge;
use super::{Finisher, Select};
use crate::expr::{check_steps, place_of, spare_columns};
use crate::focus::{constant_beside, focus};
use crate::reduce::{Reducer, column_of, no_rows};

/// Beyond this many rows, a page would lose few of its own to a sort on the node.
const TOP_ROWS_MAX: u64 = 100_000;

/// What the rows of a query are made of.
pub(super) struct Source<'a> {
    pub(super) schema: &'a Schema,
    /// The table whose columns have their [incoming](ColumnId::incoming) ids, in a join.
    pub(super) other: Option<&'a Schema>,
    /// The columns of both, in order.
    pub(super) columns: &'a [Column],
}

pub(super) fn plan(mut query: Bound, source: &Source<'_>) -> Result<Select, InputError> {
    query.exprs().try_fold(0, |steps, expr| check_steps(steps + expr.ops().len()))?;
    let is_grouped = !query.keys.is_empty() || !query.aggregates.is_empty() || query.having.is_some();
    let (is_alone, mut nearest) = (source.other.is_none(), None);
    let (goal, columns, sample, merge) = if is_grouped || query.is_distinct {
        if !is_grouped {
            query.keys = query.outputs.iter().map(|output| output.value.clone()).collect();
            query.is_distinct = false;
        }
        let (reduction, merge) = group(&mut query, source)?;
        let sample = Reducer::new(&reduction, &[], source.columns)?.finish()?.slice(0..0);
        let goal = if is_alone && counts_rows(&reduction) {
            Goal::Count(None)
        } else {
            Goal::Reduce { area: None, reduction }
        };
        (goal, Vec::new(), sample, Some(merge))
    } else {
        if is_alone && is_key_order(&query.order, source.schema) {
            query.order.clear();
        } else if is_alone {
            nearest = nearest_goal(&mut query, source.schema);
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
        let sample = no_rows(source.columns, &columns)?;
        (goal, columns, sample, None)
    };
    let finisher = Finisher::new(&query, sample, merge, matches!(goal, Goal::Count(_)))?;
    let (named, plan) = (named_columns(&query), Plan { goal, filter: query.filter, columns, zones: None });
    let shortcut = nearest.map(|goal| Plan { goal, ..plan.clone() });
    Ok(Select { columns: named, plan, finisher, shortcut })
}

/// The search for the rows of a query that wants the first few by their distance from a point. Ties then go
/// to the lower id. A filter with any area but a circle around that point is better served by a scan of it.
fn nearest_goal(query: &mut Bound, schema: &Schema) -> Option<Goal> {
    let (SortKey { value, descending: false, nulls_first: false }, ties) = query.order.split_first()? else {
        return None;
    };
    let operands = value.ops().strip_suffix(&[Op::Call(Function::Spatial(Spatial::Distance))])?;
    let point = constant_beside(operands, place_of(schema)?.ops())?.0.figure().point()?;
    let by_id =
        |&id| SortKey { value: Expr::new(vec![Op::Column(id)]), descending: false, nulls_first: false };
    let by_id: Vec<_> = schema.primary_key().iter().map(by_id).collect();
    let k = usize::try_from(query.end())
        .ok()
        .filter(|k| (1..=NEAREST_MAX).contains(k) && by_id.starts_with(ties))?;
    query.order.splice(1.., by_id);
    let radius_meters = focus(&mut query.filter.clone(), schema)
        .map_or(Some(f64::INFINITY), |area| area.radius_around(point))?;
    Some(Goal::Nearest { point, k, radius_meters, from: None })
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
fn group(query: &mut Bound, source: &Source<'_>) -> Result<(Reduction, Merge), InputError> {
    let mut keys = std::mem::take(&mut query.keys);
    let used: HashSet<_> = query.exprs().flat_map(|expr| expr.columns()).collect();
    for (schema, offset) in [(source.schema, 0)].into_iter().chain(source.other.zip(Some(ColumnId::END.0))) {
        let column = |id: ColumnId| Expr::new(vec![Op::Column(ColumnId(id.0 + offset))]);
        // Each group then has one row of the table, and so one value of each of its columns.
        if schema.primary_key().iter().all(|&id| keys.contains(&column(id))) {
            let others = schema
                .column_ids()
                .into_iter()
                .filter(|id| used.contains(&ColumnId(id.0 + offset)))
                .map(column);
            keys.extend(others.filter(|other| !keys.contains(other)).collect::<Vec<_>>());
        }
    }
    let mut aggregates: Vec<_> =
        spare_columns(source.schema).zip(std::mem::take(&mut query.aggregates)).collect();
    aggregates.sort_by_key(|(_, (function, _))| function.is_some());
    let places: BTreeMap<_, _> = aggregates.iter().map(|(id, _)| *id).zip(keys.len()..).collect();
    for expr in query.exprs() {
        *expr = restate(expr, &keys, &places, source.columns)?;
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
    columns: &[Column],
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
                        column_of(columns, *id).map_or("", |column| &column.name)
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
