//! Plans the two kinds of join: of points to the shapes that hold them, and of points to their nearest rows.
//!
//! The query is first planned as if its table had the columns of both, those of the other under their
//! [incoming](ColumnId::incoming) ids. Each condition that concerns one table then goes to that table's nodes,
//! where an outer join allows. A [`Splicer`] makes of the replies the pages that the plan expects.

use ninecell_geo::{Pairing, Relation};
use ninecell_model::expr::{Comparison, Expr, Function, Op, Spatial};
use ninecell_model::reduction::SortKey;
use ninecell_model::wire::{Goal, Plan};
use ninecell_model::{Column, ColumnId, InputError, Schema, Value, invalid, same_name};
use sqlparser::ast::SelectItem;

use super::bind::{self, Bound};
use super::clauses::{Clauses, JoinClause, refuse};
use super::plan::{Source, plan};
use super::{Select, Splicer};
use crate::expr::{Binder, Joined, Output, all_of, conditions, place_of, unsupported};

/// What a join needs beside the plan for its table of points.
pub struct Join {
    /// Whether that is the second table of the query.
    pub is_swapped: bool,
    /// The filter and the columns of the other table.
    pub other: Plan,
    /// How its rows are paired with the points.
    pub method: Method,
    /// Puts the pairs together.
    pub splicer: Splicer,
}

/// How a join finds its pairs.
#[derive(Debug, Clone, Copy)]
pub enum Method {
    /// The other table's shapes travel to the points.
    Zones {
        /// Which of them a point is paired with.
        pairing: Pairing,
        /// Whether a shape without points is kept.
        keeps_empty: bool,
    },
    /// The points travel to the other table.
    Nearest {
        /// How many rows each is paired with.
        k: usize,
        /// None of those is farther than this.
        radius_meters: f64,
        /// Whether a row that has the point's own id is passed over.
        skips_same_id: bool,
        /// Whether a point without any is kept.
        keeps_unmatched: bool,
    },
}

/// Conditions, by where they are tested.
#[derive(Default)]
struct Shares<'a> {
    points: Vec<&'a [Op]>,
    other: Vec<&'a [Op]>,
    pairs: Vec<&'a [Op]>,
}

/// Whether some steps read the points, and whether they read the other table.
pub(super) fn sides(ops: &[Op]) -> (bool, bool) {
    let reads =
        |is_other| ops.iter().any(|op| matches!(op, Op::Column(id) if (*id >= ColumnId::END) == is_other));
    (reads(false), reads(true))
}

/// The id that a column of the other table has there.
pub(super) fn own_id(id: ColumnId) -> ColumnId {
    ColumnId(id.0 - ColumnId::END.0)
}

fn renamed(expr: &Expr, rename: fn(ColumnId) -> ColumnId) -> Expr {
    Expr::new(
        expr.ops()
            .iter()
            .map(|op| if let Op::Column(id) = op { Op::Column(rename(*id)) } else { op.clone() })
            .collect(),
    )
}

fn table(alias: &str, schema: &Schema, is_first: bool, is_inner: bool) -> Joined {
    let place = place_of(schema).map(|place| renamed(&place, ColumnId::incoming));
    Joined {
        alias: alias.into(),
        columns: Output::all(schema, ColumnId::incoming).collect(),
        place,
        is_first,
        is_inner,
    }
}

/// Recognises the functions whose operands are a point and the other table's place.
struct Places([Vec<Op>; 2]);

impl Places {
    fn new(points: &Schema, other: &Schema) -> Option<Self> {
        let (point, other) = (
            place_of(points).filter(|_| points.position().is_some())?,
            renamed(&place_of(other)?, ColumnId::incoming),
        );
        Some(Self([[other.ops(), point.ops()].concat(), [point.ops(), other.ops()].concat()]))
    }

    /// The steps after the two operands, and whether the point is the second.
    fn before<'a>(&self, ops: &'a [Op]) -> Option<(&'a [Op], bool)> {
        self.0
            .iter()
            .zip([true, false])
            .find_map(|(both, is_second)| Some((ops.strip_prefix(&both[..])?, is_second)))
    }
}

pub(super) fn bind(
    clauses: &Clauses<'_>,
    names: [&str; 2],
    schemas: [&Schema; 2],
) -> Result<(Select, Join), InputError> {
    let clause = clauses.join.as_ref().ok_or_else(|| unsupported("this form of JOIN"))?;
    let aliases = [clauses.alias.unwrap_or(names[0]), clause.alias.unwrap_or(names[1])];
    if same_name(aliases[0], aliases[1]) {
        return Err(invalid!(
            "both sides of the JOIN are called {:?}; give one another name with AS",
            aliases[0]
        ));
    }
    let is_swapped = clause.lateral.is_none() && schemas[0].position().is_none();
    let [own, theirs] = [usize::from(is_swapped), usize::from(!is_swapped)];
    let (points, other) = (schemas[own], schemas[theirs]);
    let places = Places::new(points, other).filter(|_| clause.lateral.is_some() || other.shape().is_some());
    let places = places.ok_or_else(|| {
        invalid!("a JOIN pairs a table of points with a table of shapes or, by LATERAL, with the rows nearest to each")
    })?;
    let binder = |joined| Binder::new(points, Some(aliases[own])).with(joined);

    let (query, pairs, method, filter) = match clause.lateral {
        Some(subquery) => {
            let inner = Clauses::of(subquery)?;
            let search =
                bind::bind(&inner, binder(table(inner.alias.unwrap_or(names[1]), other, false, true)))?;
            let (columns, method, filter) = nearest(clause, &inner, search, &places, [points, other])?;
            let has_all = inner
                .items
                .iter()
                .any(|item| matches!(item, SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)));
            let place = table(aliases[1], other, false, false).place.filter(|_| has_all);
            let joined =
                Joined { alias: aliases[1].into(), columns, place, is_first: false, is_inner: false };
            let mut query = bind::bind(clauses, binder(joined))?;
            let (written, mut shares) = (query.filter.take(), Shares::default());
            (shares.pairs, shares.points) = written.iter().flat_map(conditions).partition(|ops| sides(ops).1);
            query.filter = all_of(shares.points);
            (query, all_of(shares.pairs), method, filter)
        }
        None => {
            let joined = || table(aliases[theirs], other, is_swapped, false);
            let mut on_binder = binder(joined());
            on_binder.clause = Some("ON");
            let on = clause.on.map(|on| on_binder.bind(on)?.condition()?.finish()).transpose()?;
            let mut query = bind::bind(clauses, binder(joined()))?;
            let (written, keeps) = (query.filter.take(), [clause.keeps[own], clause.keeps[theirs]]);
            let (pairing, shares) =
                zones(on.as_ref(), written.as_ref(), &places, keeps, on_binder.pairs_once)?;
            query.filter = all_of(shares.points);
            (
                query,
                all_of(shares.pairs),
                Method::Zones { pairing, keeps_empty: keeps[1] },
                all_of(shares.other),
            )
        }
    };

    let joined = other.columns().iter().map(|column| Column { id: column.id.incoming(), ..column.clone() });
    let columns: Vec<_> = points.columns().iter().cloned().chain(joined).collect();
    let mut select = plan(query, &Source { schema: points, other: Some(other), columns: &columns })?;
    let splicer = Splicer::new(&mut select.plan, pairs, columns, matches!(method, Method::Zones { .. }))?;
    let mut read = splicer.other_columns();
    match method {
        Method::Zones { .. } => read.extend(other.place_columns().chain(other.primary_key().iter().copied())),
        Method::Nearest { skips_same_id, .. } => {
            let id = points.primary_key().iter().copied().filter(|_| skips_same_id);
            select.plan.columns.extend(points.place_columns().chain(id));
        }
    }
    for columns in [&mut read, &mut select.plan.columns] {
        columns.sort_unstable();
        columns.dedup();
    }
    let other = Plan {
        goal: Goal::Rows { area: None, limit: u64::MAX },
        filter: filter.map(|filter| renamed(&filter, own_id)),
        columns: read,
        zones: None,
    };
    Ok((select, Join { is_swapped, other, method, splicer }))
}

/// Finds the condition that pairs points with shapes, and shares out the others. `keeps` is for the points
/// and the shapes.
fn zones<'a>(
    on: Option<&'a Expr>,
    filter: Option<&'a Expr>,
    places: &Places,
    [keeps_points, keeps_shapes]: [bool; 2],
    is_once: bool,
) -> Result<(Pairing, Shares<'a>), InputError> {
    let is_inner = !keeps_points && !keeps_shapes;
    let (mut relation, mut shares) = (None, Shares::default());
    for (clause, is_on) in [(on, true), (filter, false)] {
        for ops in clause.into_iter().flat_map(conditions) {
            if let Some((&[Op::Call(Function::Spatial(Spatial::Relates(own)))], is_point_second)) =
                places.before(ops)
                && relation.is_none()
                && (is_on || is_inner && !is_once)
                && (is_point_second || own == Relation::Intersects)
            {
                relation = Some(own);
                continue;
            }
            // A condition of ON leaves rows without a partner, and one of WHERE removes pairs once they are made.
            let (goes_to_points, goes_to_shapes) = if is_on {
                (!keeps_points, !keeps_shapes)
            } else {
                (!keeps_shapes, !keeps_points && !is_once)
            };
            match sides(ops) {
                (_, false) if goes_to_points => shares.points.push(ops),
                (false, _) if goes_to_shapes => shares.other.push(ops),
                _ if !is_on || is_inner && !is_once => shares.pairs.push(ops),
                _ => {
                    return Err(invalid!(
                        "beside its spatial condition, this JOIN's ON can only test one table, whose rows are not kept; move the rest to WHERE"
                    ));
                }
            }
        }
    }
    let relation = relation.ok_or_else(|| {
        invalid!("a JOIN needs a condition that pairs shapes with points: ST_Intersects, ST_Contains, ST_Covers or ST_CoversFirst of their geom")
    })?;
    Ok((
        Pairing { excludes_boundary: relation == Relation::Contains, is_once, keeps_unmatched: keeps_points },
        shares,
    ))
}

/// The columns of a lateral subquery, the search that it asks for, and that search's filter.
fn nearest(
    join: &JoinClause<'_>,
    clauses: &Clauses<'_>,
    mut search: Bound,
    places: &Places,
    [points, other]: [&Schema; 2],
) -> Result<(Vec<Output>, Method, Option<Expr>), InputError> {
    refuse([
        (join.keeps[1], "a RIGHT or FULL JOIN LATERAL"),
        (
            join.on.is_some_and(|on| !on.to_string().eq_ignore_ascii_case("true")),
            "JOIN LATERAL with any condition but ON TRUE",
        ),
        (clauses.join.is_some(), "a JOIN of more than two tables"),
        (
            search.is_distinct || search.offset > 0 || search.having.is_some(),
            "DISTINCT, OFFSET or HAVING in a subquery",
        ),
        (!search.keys.is_empty() || !search.aggregates.is_empty(), "an aggregate or GROUP BY in a subquery"),
    ])?;
    let is_distance = |key: &SortKey| {
        let steps = places.before(key.value.ops()).map(|(steps, _)| steps);
        !key.descending
            && !key.nulls_first
            && steps == Some(&[Op::Call(Function::Spatial(Spatial::Distance))])
    };
    let only_id = |schema: &Schema| <[_; 1]>::try_from(schema.primary_key()).ok().map(|[id]| id);
    let (own_id, other_id) =
        (only_id(points).map(Op::Column), only_id(other).map(|id| Op::Column(id.incoming())));
    // Ties go to the lower id in any case.
    search.order.pop_if(|key| !key.descending && key.value.ops() == other_id.as_slice());
    let differs = |ops: &[Op]| {
        let are_ids = |a, b| (Some(a), Some(b)) == (own_id.as_ref(), other_id.as_ref());
        matches!(ops, [a, b, Op::Compare(Comparison::NotEqual)] if are_ids(a, b) || are_ids(b, a))
    };
    let (Some(k), true) = (
        usize::try_from(search.limit).ok().filter(|_| clauses.limit.is_some()),
        matches!(&search.order[..], [key] if is_distance(key)),
    ) else {
        return Err(invalid!(
            "a LATERAL subquery must end in ORDER BY, the distance between the geom of both tables, and LIMIT"
        ));
    };
    let (mut radius_meters, mut skips_same_id, mut own) = (f64::INFINITY, false, Vec::new());
    for ops in search.filter.iter().flat_map(conditions) {
        match places.before(ops) {
            Some((&[Op::Literal(Value::Float(meters)), Op::Call(Function::Spatial(Spatial::IsNear))], _)) => {
                radius_meters = radius_meters.min(meters);
            }
            _ if !sides(ops).0 => own.push(ops),
            _ if differs(ops) => skips_same_id = true,
            _ => {
                return Err(invalid!(
                    "a LATERAL subquery's WHERE can read the outer table only in ST_DWithin, and in <> between the two ids"
                ));
            }
        }
    }
    // For a point without a partner, even what the subquery computes from constants is NULL.
    for Output { value, data_type, .. } in search.outputs.iter_mut().filter(|_| join.keeps[0]) {
        let is_paired =
            [Op::Column(other.primary_key()[0].incoming()), Op::IsNull, Op::Is(false), Op::Guard(false)];
        if !matches!(value.ops(), [Op::Column(id)] if *id >= ColumnId::END) {
            *value = Expr::new(
                [&is_paired, value.ops(), &[Op::Otherwise, Op::Null(*data_type), Op::Choose]].concat(),
            );
        }
    }
    Ok((
        search.outputs,
        Method::Nearest { k, radius_meters, skips_same_id, keeps_unmatched: join.keeps[0] },
        all_of(own),
    ))
}
