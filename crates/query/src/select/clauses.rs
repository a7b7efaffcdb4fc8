//! Picks the supported clauses out of a syntax tree. The parser knows many dialects, so every field is
//! named here, and none can be ignored unnoticed.

use ninecell_model::InputError;
use sqlparser::ast::{
    Distinct, Expr as Sql, GroupByExpr, JoinConstraint, JoinOperator, LimitClause, OrderBy, OrderByExpr,
    OrderByKind, Query, Select, SelectFlavor, SelectItem, SetExpr, TableAlias, TableFactor, TableWithJoins,
};

use crate::expr::{excerpt, unsupported};

#[derive(Default)]
pub(super) struct Clauses<'a> {
    pub(super) is_distinct: bool,
    pub(super) items: &'a [SelectItem],
    pub(super) alias: Option<&'a str>,
    pub(super) join: Option<JoinClause<'a>>,
    pub(super) filter: Option<&'a Sql>,
    pub(super) groups: &'a [Sql],
    pub(super) having: Option<&'a Sql>,
    pub(super) order: &'a [OrderByExpr],
    pub(super) limit: Option<&'a Sql>,
    pub(super) offset: Option<&'a Sql>,
}

/// The second item of `FROM`.
pub(super) struct JoinClause<'a> {
    pub(super) alias: Option<&'a str>,
    /// It is a table unless it has this.
    pub(super) lateral: Option<&'a Query>,
    pub(super) on: Option<&'a Sql>,
    /// Whether the rows of the first and of the second item are kept if they have no partner.
    pub(super) keeps: [bool; 2],
}

pub(super) fn refuse<const N: usize>(clauses: [(bool, &str); N]) -> Result<(), InputError> {
    clauses.iter().find(|(is_present, _)| *is_present).map_or(Ok(()), |(_, name)| Err(unsupported(name)))
}

impl<'a> Clauses<'a> {
    pub(super) fn of(query: &'a Query) -> Result<Self, InputError> {
        let Query {
            with,
            body,
            order_by,
            limit_clause,
            fetch,
            locks,
            for_clause,
            settings,
            format_clause,
            pipe_operators,
        } = query;
        refuse([
            (with.is_some(), "WITH"),
            (fetch.is_some(), "FETCH in place of LIMIT"),
            (!locks.is_empty(), "FOR UPDATE or FOR SHARE"),
            (for_clause.is_some(), "FOR"),
            (settings.is_some(), "SETTINGS"),
            (format_clause.is_some(), "FORMAT"),
            (!pipe_operators.is_empty(), "the operator |>"),
        ])?;
        let order = match order_by {
            None => &[][..],
            Some(OrderBy { kind: OrderByKind::Expressions(keys), interpolate: None }) => keys,
            Some(other) => return Err(unsupported(excerpt(other))),
        };
        let (limit, offset) = match limit_clause {
            None => (None, None),
            Some(LimitClause::LimitOffset { limit, offset, limit_by }) if limit_by.is_empty() => {
                (limit.as_ref(), offset.as_ref().map(|offset| &offset.value))
            }
            Some(other) => return Err(unsupported(excerpt(other).trim())),
        };
        match &**body {
            SetExpr::Select(select) => Ok(Self { order, limit, offset, ..Self::of_select(select)? }),
            SetExpr::SetOperation { op, .. } => Err(unsupported(op)),
            other => Err(unsupported(excerpt(other))),
        }
    }

    fn of_select(select: &'a Select) -> Result<Self, InputError> {
        // Hints are comments, and the other fields that are left out say only how a clause was spelled.
        let Select {
            select_token: _,
            optimizer_hints: _,
            top_before_distinct: _,
            window_before_qualify: _,
            distinct,
            select_modifiers,
            top,
            projection,
            exclude,
            into,
            from,
            lateral_views,
            prewhere,
            selection,
            connect_by,
            group_by,
            cluster_by,
            distribute_by,
            sort_by,
            having,
            named_window,
            qualify,
            value_table_mode,
            flavor,
        } = select;
        refuse([
            (matches!(distinct, Some(Distinct::On(_))), "DISTINCT ON"),
            (select_modifiers.is_some(), "a modifier of SELECT"),
            (top.is_some(), "TOP in place of LIMIT"),
            (exclude.is_some(), "EXCLUDE"),
            (into.is_some(), "INTO"),
            (!lateral_views.is_empty(), "LATERAL VIEW"),
            (prewhere.is_some(), "PREWHERE"),
            (!connect_by.is_empty(), "CONNECT BY"),
            (!cluster_by.is_empty(), "CLUSTER BY"),
            (!distribute_by.is_empty(), "DISTRIBUTE BY"),
            (!sort_by.is_empty(), "SORT BY"),
            (!named_window.is_empty(), "WINDOW"),
            (qualify.is_some(), "QUALIFY"),
            (value_table_mode.is_some(), "SELECT AS"),
            (*flavor != SelectFlavor::Standard, "FROM before SELECT"),
        ])?;
        let groups = match group_by {
            GroupByExpr::Expressions(keys, modifiers) if modifiers.is_empty() => keys,
            other => return Err(unsupported(excerpt(other))),
        };
        let (first, join) = items(from)?;
        Ok(Self {
            is_distinct: *distinct == Some(Distinct::Distinct),
            items: projection,
            alias: alias(first)?,
            join,
            filter: selection.as_ref(),
            groups,
            having: having.as_ref(),
            order: &[],
            limit: None,
            offset: None,
        })
    }
}

fn items(from: &[TableWithJoins]) -> Result<(&TableFactor, Option<JoinClause<'_>>), InputError> {
    const PLAIN: &JoinOperator = &JoinOperator::CrossJoin(JoinConstraint::None);
    let listed = from.iter().flat_map(|item| {
        [(&item.relation, PLAIN)]
            .into_iter()
            .chain(item.joins.iter().map(|join| (&join.relation, &join.join_operator)))
    });
    let (first, second, operator) = match listed.collect::<Vec<_>>()[..] {
        [(only, _)] => return Ok((only, None)),
        [(first, _), (second, operator)] => (first, second, operator),
        _ => return Err(unsupported("a JOIN of more than two tables")),
    };
    let (constraint, keeps) = match operator {
        JoinOperator::Join(on) | JoinOperator::Inner(on) | JoinOperator::CrossJoin(on) => {
            (on, [false, false])
        }
        JoinOperator::Left(on) | JoinOperator::LeftOuter(on) => (on, [true, false]),
        JoinOperator::Right(on) | JoinOperator::RightOuter(on) => (on, [false, true]),
        JoinOperator::FullOuter(on) => (on, [true, true]),
        _ => return Err(unsupported("this kind of JOIN")),
    };
    let on = match constraint {
        JoinConstraint::On(on) => Some(on),
        JoinConstraint::None if keeps == [false; 2] => None,
        _ => return Err(unsupported("a JOIN without ON")),
    };
    let (alias, lateral) = match second {
        TableFactor::Derived { lateral: true, subquery, alias, sample: None } => {
            (plain(alias)?, Some(&**subquery))
        }
        table => (alias(table)?, None),
    };
    Ok((first, Some(JoinClause { alias, lateral, on, keeps })))
}

fn plain(alias: &Option<TableAlias>) -> Result<Option<&str>, InputError> {
    match alias {
        None => Ok(None),
        Some(TableAlias { explicit: _, name, columns, at: None }) if columns.is_empty() => {
            Ok(Some(&name.value))
        }
        Some(other) => Err(unsupported(format_args!("the alias {}", excerpt(other)))),
    }
}

fn alias(table: &TableFactor) -> Result<Option<&str>, InputError> {
    match table {
        TableFactor::Table {
            name: _,
            alias,
            args: None,
            with_hints,
            version: None,
            with_ordinality: false,
            partitions,
            json_path: None,
            sample: None,
            index_directives,
            inheritance: None,
        } if with_hints.is_empty() && partitions.is_empty() && index_directives.is_empty() => plain(alias),
        _ => Err(unsupported(format_args!("FROM {}", excerpt(table)))),
    }
}
