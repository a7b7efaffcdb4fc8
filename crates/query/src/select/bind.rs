//! Resolves the names in each clause. The result is in terms of the table's columns and of aggregates.

use ninecell_model::expr::{Expr, Op};
use ninecell_model::limits::COLUMNS_MAX;
use ninecell_model::reduction::SortKey;
use ninecell_model::{ColumnId, DataType, InputError, Value, invalid, same_name};
use sqlparser::ast::{
    self, Expr as Sql, ObjectNamePart, OrderByExpr, OrderByOptions, OrderBySort, SelectItem,
    SelectItemQualifiedWildcardKind, WildcardAdditionalOptions,
};

use super::clauses::Clauses;
use crate::expr::{Aggregates, Binder, Output, excerpt, unsupported};

pub(super) struct Bound {
    pub(super) outputs: Vec<Output>,
    pub(super) is_distinct: bool,
    pub(super) filter: Option<Expr>,
    pub(super) keys: Vec<Expr>,
    pub(super) aggregates: Aggregates,
    pub(super) having: Option<Expr>,
    pub(super) order: Vec<SortKey>,
    pub(super) limit: u64,
    pub(super) offset: u64,
}

pub(super) fn bind(clauses: &Clauses<'_>, mut binder: Binder<'_>) -> Result<Bound, InputError> {
    check_width(clauses.groups.len().max(clauses.order.len()))?;
    binder.clause = Some("WHERE");
    let filter = clauses.filter.map(|filter| binder.bind(filter)?.condition()?.finish()).transpose()?;
    let limit = row_count(&mut binder, clauses.limit, "LIMIT")?.unwrap_or(u64::MAX);
    let offset = row_count(&mut binder, clauses.offset, "OFFSET")?.unwrap_or(0);

    binder.clause = None;
    let mut outputs = Vec::new();
    for item in clauses.items {
        outputs.extend(expand(&mut binder, item)?);
        check_width(outputs.len())?;
    }
    let having = clauses.having.map(|having| binder.bind(having)?.condition()?.finish()).transpose()?;
    let order = clauses
        .order
        .iter()
        .map(|key| sort_key(&mut binder, key, &outputs))
        .collect::<Result<Vec<_>, _>>()?;
    if clauses.is_distinct {
        outputs.iter().try_for_each(|output| comparable(output.clone(), "DISTINCT").map(drop))?;
        if let Some(place) =
            order.iter().position(|key| outputs.iter().all(|output| output.value != key.value))
        {
            return Err(invalid!(
                "with DISTINCT, ORDER BY {} must be selected",
                excerpt(&clauses.order[place].expr)
            ));
        }
    }

    binder.clause = Some("GROUP BY");
    let keys = clauses.groups.iter().map(|key| {
        // Here a column comes before an output of the same name, and in ORDER BY after it.
        let is_column = matches!(key, Sql::Identifier(name) if binder.spelling(&name.value).is_some());
        let key = reference(&mut binder, key, if is_column { &[] } else { &outputs }, "GROUP BY")?;
        match key.value.columns().iter().all(|&id| id >= ColumnId::END || binder.schema.get(id).is_some()) {
            true => comparable(key, "GROUP BY"),
            false => Err(invalid!("the aggregate {:?} cannot be used in GROUP BY", key.name)),
        }
    });
    let keys = keys.collect::<Result<_, _>>()?;
    let (aggregates, is_distinct) = (binder.aggregates, clauses.is_distinct);
    Ok(Bound { outputs, is_distinct, filter, keys, aggregates, having, order, limit, offset })
}

fn check_width(items: usize) -> Result<(), InputError> {
    if items > COLUMNS_MAX {
        return Err(invalid!("a clause of the query has too many items; the limit is {COLUMNS_MAX}"));
    }
    Ok(())
}

fn row_count(
    binder: &mut Binder<'_>,
    tree: Option<&Sql>,
    clause: &'static str,
) -> Result<Option<u64>, InputError> {
    let Some(tree) = tree else { return Ok(None) };
    binder.clause = Some(clause);
    match binder.bind(tree)?.finish()?.ops() {
        [Op::Null(_)] => Ok(None),
        &[Op::Literal(Value::Int(rows @ 0..))] => Ok(Some(rows as u64)),
        _ => Err(invalid!("{clause} needs a whole number that is not negative, not {}", excerpt(tree))),
    }
}

fn output(binder: &mut Binder<'_>, tree: &Sql, name: String) -> Result<Output, InputError> {
    let term = binder.bind(tree)?;
    Ok(Output { name, data_type: term.data_type, value: term.finish()? })
}

fn expand(binder: &mut Binder<'_>, item: &SelectItem) -> Result<Vec<Output>, InputError> {
    let (table, options) = match item {
        SelectItem::UnnamedExpr(tree) => {
            let name = name_of(tree, binder);
            return Ok(vec![output(binder, tree, name)?]);
        }
        SelectItem::ExprWithAlias { expr, alias } => {
            return Ok(vec![output(binder, expr, alias.value.clone())?]);
        }
        SelectItem::Wildcard(options) => (None, options),
        SelectItem::QualifiedWildcard(SelectItemQualifiedWildcardKind::ObjectName(name), options)
            if let [ObjectNamePart::Identifier(table)] = &name.0[..] =>
        {
            (Some(table), options)
        }
        _ => return Err(unsupported(excerpt(item))),
    };
    if *options != WildcardAdditionalOptions::default() {
        return Err(unsupported(excerpt(item)));
    }
    binder.everything(table)
}

/// A column keeps its name, a function gives its own, and anything else is named by its text.
fn name_of(tree: &Sql, binder: &Binder<'_>) -> String {
    let mut inner = tree;
    while let Sql::Nested(operand) | Sql::Cast { expr: operand, .. } = inner {
        inner = operand;
    }
    let name = match inner {
        Sql::Identifier(name) => Some(name),
        Sql::CompoundIdentifier(names) => names.last(),
        Sql::Function(call) => return call.name.to_string().to_lowercase(),
        _ => None,
    };
    name.map_or_else(|| excerpt(tree), |name| binder.spelling(&name.value).unwrap_or(&name.value).into())
}

/// Binds an expression, or the name or the position of one of `outputs`.
fn reference(
    binder: &mut Binder<'_>,
    tree: &Sql,
    outputs: &[Output],
    clause: &str,
) -> Result<Output, InputError> {
    match tree {
        Sql::Value(constant) => {
            let position =
                if let ast::Value::Number(digits, _) = &constant.value { digits.parse().ok() } else { None };
            position.and_then(|position: usize| outputs.get(position.checked_sub(1)?)).cloned().ok_or_else(
                || {
                    invalid!(
                        "{clause} {} is not a position in the select list, which has {}",
                        excerpt(tree),
                        outputs.len()
                    )
                },
            )
        }
        Sql::Identifier(name) => {
            let mut named = outputs.iter().filter(|output| same_name(&output.name, &name.value));
            match named.next() {
                None => output(binder, tree, name.value.clone()),
                Some(first) if named.all(|other| other.value == first.value) => Ok(first.clone()),
                Some(_) => Err(invalid!(
                    "{clause} {} is ambiguous, as several outputs have that name",
                    excerpt(tree)
                )),
            }
        }
        Sql::Nested(inner) => reference(binder, inner, outputs, clause),
        _ => output(binder, tree, excerpt(tree)),
    }
}

fn comparable(output: Output, clause: &str) -> Result<Expr, InputError> {
    match output.data_type {
        DataType::Json => {
            Err(invalid!("{clause} cannot compare the JSON in {:?}; cast it to text", output.name))
        }
        DataType::Geometry if clause == "ORDER BY" => Err(invalid!(
            "the geometry {:?} has no order; sort by a distance, as in geom <-> ST_Point(LON, LAT)",
            output.name
        )),
        _ => Ok(output.value),
    }
}

fn sort_key(binder: &mut Binder<'_>, key: &OrderByExpr, outputs: &[Output]) -> Result<SortKey, InputError> {
    let OrderByExpr {
        expr,
        options:
            OrderByOptions { sort: sort @ (None | Some(OrderBySort::Asc | OrderBySort::Desc)), nulls_first },
        with_fill: None,
    } = key
    else {
        return Err(unsupported(format_args!("ORDER BY {}", excerpt(key))));
    };
    let value = comparable(reference(binder, expr, outputs, "ORDER BY")?, "ORDER BY")?;
    let descending = *sort == Some(OrderBySort::Desc);
    Ok(SortKey { value, descending, nulls_first: nulls_first.unwrap_or(descending) })
}
