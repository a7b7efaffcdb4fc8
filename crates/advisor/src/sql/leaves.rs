//! The names and subqueries in an expression.

use sqlparser::ast::{
    AccessExpr, Expr, Function, FunctionArg, FunctionArgExpr, FunctionArgumentClause, FunctionArguments,
    Ident, InTarget, Query, Subscript, WindowSpec, WindowType,
};

use crate::error::{Result, invalid};

/// Something whose value depends on a table.
pub(super) enum Leaf<'a> {
    Name(&'a [Ident]),
    Subquery(&'a Query),
    /// A subquery whose results are never looked at.
    Exists(&'a Query),
}

/// The leaves of `root`, not counting those inside subqueries. A constant has none.
///
/// An unknown construct is refused, since passing over it would lose its columns unseen.
pub(super) fn leaves(root: &Expr) -> Result<Vec<Leaf<'_>>> {
    let (mut found, mut pending) = (Vec::new(), vec![root]);
    while let Some(next) = pending.pop() {
        match next {
            Expr::Value(_) | Expr::TypedString(_) | Expr::Prefixed { .. } => {}
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => found.extend(path(next).map(Leaf::Name)),
            Expr::Subquery(query) => found.push(Leaf::Subquery(query)),
            Expr::Exists { subquery, .. } => found.push(Leaf::Exists(subquery)),
            Expr::Nested(expr)
            | Expr::IsNull(expr)
            | Expr::IsNotNull(expr)
            | Expr::IsTrue(expr)
            | Expr::IsNotTrue(expr)
            | Expr::IsFalse(expr)
            | Expr::IsNotFalse(expr)
            | Expr::IsUnknown(expr)
            | Expr::IsNotUnknown(expr)
            | Expr::IsJson { expr, .. }
            | Expr::JsonAccess { value: expr, .. }
            | Expr::UnaryOp { expr, .. }
            | Expr::Cast { expr, .. }
            | Expr::Convert { expr, .. }
            | Expr::Extract { expr, .. }
            | Expr::Ceil { expr, .. }
            | Expr::Floor { expr, .. }
            | Expr::Collate { expr, .. } => pending.push(expr),
            Expr::BinaryOp { left, right, .. }
            | Expr::AnyOp { left, right, .. }
            | Expr::AllOp { left, right, .. }
            | Expr::IsDistinctFrom(left, right)
            | Expr::IsNotDistinctFrom(left, right)
            | Expr::Like { expr: left, pattern: right, .. }
            | Expr::ILike { expr: left, pattern: right, .. }
            | Expr::RLike { expr: left, pattern: right, .. }
            | Expr::SimilarTo { expr: left, pattern: right, .. }
            | Expr::Position { expr: left, r#in: right }
            | Expr::AtTimeZone { timestamp: left, time_zone: right } => pending.extend([&**left, right]),
            Expr::Between { expr, low, high, .. } => pending.extend([&**expr, low, high]),
            Expr::In { expr, target: InTarget::List(items), .. } => {
                pending.extend(items.iter().chain([&**expr]))
            }
            Expr::In { expr, target: InTarget::Subquery(query), .. } => {
                pending.push(expr);
                found.push(Leaf::Subquery(query));
            }
            Expr::Substring { expr, substring_from, substring_for, .. } => {
                pending.push(expr);
                pending.extend(substring_from.as_deref().into_iter().chain(substring_for.as_deref()));
            }
            Expr::Trim { expr, trim_what, trim_characters, .. } => {
                pending.push(expr);
                pending.extend(trim_characters.iter().flatten().chain(trim_what.as_deref()));
            }
            Expr::Case { operand, conditions, else_result, .. } => {
                pending.extend(conditions.iter().flat_map(|case| [&case.condition, &case.result]));
                pending.extend(operand.as_deref().into_iter().chain(else_result.as_deref()));
            }
            Expr::CompoundFieldAccess { root, access_chain } if !is_qualified(root, access_chain) => {
                pending.push(root);
                pending.extend(access_chain.iter().filter_map(|access| match access {
                    AccessExpr::Subscript(Subscript::Index { index }) => Some(index),
                    _ => None,
                }));
            }
            Expr::Interval(interval) => pending.push(&interval.value),
            Expr::Tuple(items) => pending.extend(items),
            Expr::Array(array) => pending.extend(&array.elem),
            Expr::GroupingSets(sets) | Expr::Cube(sets) | Expr::Rollup(sets) => {
                pending.extend(sets.iter().flatten())
            }
            Expr::Function(function) => {
                pending.extend(operands(function));
                if let FunctionArguments::Subquery(query) = &function.args {
                    found.push(Leaf::Subquery(query));
                }
            }
            other => return Err(invalid!("this expression is not supported: {:.80}", other.to_string())),
        }
    }
    Ok(found)
}

/// The parts of the name that `expr` is, if it is nothing more.
pub(super) fn path(expr: &Expr) -> Option<&[Ident]> {
    match expr {
        Expr::Identifier(name) => Some(std::slice::from_ref(name)),
        Expr::CompoundIdentifier(parts) => Some(parts),
        Expr::Nested(inner) => path(inner),
        _ => None,
    }
}

pub(super) fn arguments(list: &[FunctionArg]) -> impl Iterator<Item = &Expr> {
    list.iter().filter_map(|argument| {
        let (FunctionArg::Unnamed(arg) | FunctionArg::Named { arg, .. } | FunctionArg::ExprNamed { arg, .. }) = argument;
        if let FunctionArgExpr::Expr(expr) = arg { Some(expr) } else { None }
    })
}

pub(super) fn window_operands(window: &WindowSpec) -> impl Iterator<Item = &Expr> {
    window.partition_by.iter().chain(window.order_by.iter().map(|order| &order.expr))
}

/// In `a.b[1]`, the first name may be a table and not a column.
fn is_qualified(root: &Expr, chain: &[AccessExpr]) -> bool {
    matches!((root, chain), (Expr::Identifier(_), [AccessExpr::Dot(_), ..]))
}

fn operands(function: &Function) -> Vec<&Expr> {
    let mut operands: Vec<_> = function.within_group.iter().map(|order| &order.expr).collect();
    operands.extend(function.filter.as_deref());
    if let Some(WindowType::WindowSpec(window)) = &function.over {
        operands.extend(window_operands(window));
    }
    if let FunctionArguments::List(list) = &function.args {
        operands.extend(arguments(&list.args));
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::OrderBy(orders) => {
                    operands.extend(orders.iter().map(|order| &order.expr))
                }
                FunctionArgumentClause::Where(condition) => operands.push(condition),
                _ => {}
            }
        }
    }
    operands
}
