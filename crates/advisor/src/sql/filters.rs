//! The conditions that a row key could serve: those that hold a bare column to constants, or the position
//! to an area.

use sqlparser::ast::{BinaryOperator as Operator, Expr, InTarget, UnaryOperator, Value};

use super::leaves::{Leaf, leaves, path};
use super::scope::{Name, Scope, Source};
use crate::{Bound, Columns, Filters, KeyPart};

/// The functions that are true only of shapes near each other.
const SPATIAL_PREDICATES: [&str; 10] = [
    "st_contains",
    "st_containsproperly",
    "st_coveredby",
    "st_covers",
    "st_crosses",
    "st_dwithin",
    "st_equals",
    "st_intersects",
    "st_touches",
    "st_within",
];

/// Reads conditions whose names have been checked already.
pub(super) struct Conditions<'a> {
    pub(super) scope: &'a Scope<'a>,
    pub(super) position: &'a Columns,
}

/// Adds filters that hold as well.
pub(super) fn tighten(filters: &mut Filters, more: &Filters) {
    for (&part, &bound) in more {
        filters.entry(part).and_modify(|held| *held = bound.max(*held)).or_insert(bound);
    }
}

/// What holds of a row that passes either: the parts that both bound, as loosely as either does.
fn either(a: Filters, b: Filters) -> Filters {
    a.into_iter().filter_map(|(part, bound)| Some((part, bound.min(*b.get(&part)?)))).collect()
}

impl Conditions<'_> {
    pub(super) fn filters(&self, condition: &Expr) -> Filters {
        let mut filters = self.bounds(condition);
        // Bounds on both coordinates are a box, which the geohash serves better than either of them.
        let coordinates = || self.position.iter().copied().map(KeyPart::Column);
        if self.position.len() == 2 && coordinates().all(|part| filters.contains_key(&part)) {
            filters.retain(|part, _| coordinates().all(|other| other != *part));
            filters.insert(KeyPart::Geohash, Bound::Range);
        }
        filters
    }

    /// Whether `expr` measures how far the position is from something.
    pub(super) fn is_distance(&self, expr: &Expr) -> bool {
        let measures = match expr {
            Expr::Nested(inner) => return self.is_distance(inner),
            Expr::BinaryOp { op, .. } => *op == Operator::LtDashGt,
            Expr::Function(function) => {
                Name::spelling(&function.name).to_lowercase().starts_with("st_distance")
            }
            _ => false,
        };
        measures && self.uses_position(expr)
    }

    fn bounds(&self, condition: &Expr) -> Filters {
        match condition {
            Expr::Nested(inner) => self.bounds(inner),
            Expr::BinaryOp { op: Operator::And, .. } => {
                let mut filters = Filters::new();
                chain(condition, &Operator::And).for_each(|term| tighten(&mut filters, &self.bounds(term)));
                filters
            }
            Expr::BinaryOp { op: Operator::Or, .. } => chain(condition, &Operator::Or)
                .map(|term| self.bounds(term))
                .reduce(either)
                .unwrap_or_default(),
            _ if self.is_spatial(condition) => [(KeyPart::Geohash, Bound::Range)].into(),
            _ => self.comparison(condition).into_iter().collect(),
        }
    }

    fn comparison(&self, condition: &Expr) -> Option<(KeyPart, Bound)> {
        let (subject, bound) = match condition {
            Expr::BinaryOp { left, op, right } => {
                let bound = match op {
                    Operator::Eq => Bound::Equal,
                    Operator::Lt | Operator::LtEq | Operator::Gt | Operator::GtEq => Bound::Range,
                    _ => return None,
                };
                let (subject, _) =
                    [(left, right), (right, left)].into_iter().find(|(_, other)| is_constant(other))?;
                (&**subject, bound)
            }
            Expr::Between { expr, negated: false, low, high } if is_constant(low) || is_constant(high) => {
                (&**expr, Bound::Range)
            }
            Expr::In { expr, target: InTarget::List(items), negated: false, .. }
                if items.iter().all(is_constant) =>
            {
                (&**expr, Bound::Equal)
            }
            Expr::AnyOp { left, compare_op: Operator::Eq, right, .. } if is_constant(right) => {
                (&**left, Bound::Equal)
            }
            Expr::Like { expr, pattern, negated: false, .. } if has_prefix(pattern) => {
                (&**expr, Bound::Range)
            }
            Expr::IsNull(expr) | Expr::IsTrue(expr) | Expr::IsFalse(expr) => (&**expr, Bound::Equal),
            Expr::UnaryOp { op: UnaryOperator::Not, expr } => (&**expr, Bound::Equal),
            flag => (flag, Bound::Equal),
        };
        match self.scope.find(path(subject)?).ok()?? {
            Source::Column(index) => Some((KeyPart::Column(index), bound)),
            Source::Position => Some((KeyPart::Geohash, Bound::Range)),
        }
    }

    fn is_spatial(&self, condition: &Expr) -> bool {
        match condition {
            Expr::Function(function) => {
                let name = Name::spelling(&function.name).to_lowercase();
                SPATIAL_PREDICATES.contains(&name.as_str()) && self.uses_position(condition)
            }
            Expr::BinaryOp { op: Operator::PGOverlap, .. } => self.uses_position(condition),
            Expr::BinaryOp { left: near, op: Operator::Lt | Operator::LtEq, right: limit }
            | Expr::BinaryOp { left: limit, op: Operator::Gt | Operator::GtEq, right: near } => {
                self.is_distance(near) && is_constant(limit)
            }
            _ => false,
        }
    }

    fn uses_position(&self, expr: &Expr) -> bool {
        let source = |leaf| if let Leaf::Name(path) = leaf { self.scope.find(path).ok()? } else { None };
        let sources: Vec<_> = leaves(expr).into_iter().flatten().filter_map(source).collect();
        let has_all = self.position.iter().all(|&index| sources.contains(&Source::Column(index)));
        sources.contains(&Source::Position) || has_all && !self.position.is_empty()
    }
}

/// The terms of `a AND b AND c`. A long chain is too deep to follow by recursion.
fn chain<'a>(mut rest: &'a Expr, operator: &Operator) -> impl Iterator<Item = &'a Expr> + use<'a> {
    let mut terms = Vec::new();
    while let Expr::BinaryOp { left, op, right } = rest
        && op == operator
    {
        terms.push(&**right);
        rest = left;
    }
    terms.into_iter().chain([rest])
}

fn is_constant(expr: &Expr) -> bool {
    leaves(expr).is_ok_and(|leaves| leaves.is_empty())
}

fn has_prefix(pattern: &Expr) -> bool {
    let Expr::Value(literal) = pattern else { return false };
    matches!(&literal.value, Value::SingleQuotedString(text) if !text.starts_with(['%', '_']))
}
