//! A syntax tree to a [`Term`]: which SQL is supported, and what it means.

use ninecell_model::expr::{Arithmetic, Comparison, Function, Op};
use ninecell_model::{ColumnId, DataType, InputError, Schema, Value, codec, invalid, same_name};
use sqlparser::ast::{self, BinaryOperator, CastKind, Expr as Sql, InTarget, TypedString, UnaryOperator};

use super::aggregate::Aggregates;
use super::functions::{cast, concat, instant};
use super::limits::REPEATED_BYTES_MAX;
use super::names::Joined;
use super::spatial::distance;
use super::term::{Term, excerpt};
use super::{interval, literal, unsupported};

pub(crate) struct Binder<'s> {
    pub(crate) schema: &'s Schema,
    /// The name that may qualify a column.
    pub(super) table: Option<&'s str>,
    pub(crate) joined: Option<Joined>,
    /// Whether the condition of a join gives each point to one zone only.
    pub(crate) pairs_once: bool,
    /// The columns for which an update brings values, which its condition calls `new.column`.
    pub(super) incoming: Option<&'s [ColumnId]>,
    repeated_bytes: usize,
    /// Where aggregates may not appear, if the binder is in such a place.
    pub(crate) clause: Option<&'static str>,
    pub(crate) aggregates: Aggregates,
}

impl<'s> Binder<'s> {
    pub(crate) fn new(schema: &'s Schema, table: Option<&'s str>) -> Self {
        Self {
            schema,
            table,
            joined: None,
            pairs_once: false,
            incoming: None,
            repeated_bytes: 0,
            clause: Some("a filter"),
            aggregates: Aggregates::default(),
        }
    }

    /// Chains lean left and may be long, so first operands are followed in a loop. Only the others
    /// recurse, and the parser has bounded their depth.
    pub(crate) fn bind<'a>(&mut self, mut tree: &'a Sql) -> Result<Term<'a>, InputError> {
        let mut parents = Vec::new();
        while let Some(first) = first_operand(tree) {
            parents.push(tree);
            tree = first;
        }
        let mut term = self.leaf(tree)?;
        for parent in parents.into_iter().rev() {
            term = self.apply(parent, term)?;
            term.source = parent;
        }
        Ok(term)
    }

    fn leaf<'a>(&mut self, tree: &'a Sql) -> Result<Term<'a>, InputError> {
        let value = match tree {
            Sql::Identifier(name) => return self.column(None, name, tree),
            Sql::CompoundIdentifier(names)
                if let (Some(incoming), [row, name]) = (self.incoming, &names[..])
                    && same_name(&row.value, "new") =>
            {
                let column = self.schema.find(&name.value)?;
                if !incoming.contains(&column.id) {
                    return Err(invalid!(
                        "the condition reads new.{}, which the update does not set",
                        column.name
                    ));
                }
                return Ok(Term::new(Op::Column(column.id.incoming()), column.data_type, tree));
            }
            Sql::CompoundIdentifier(names) if names.len() == 2 && self.table.is_some() => {
                return self.column(Some(&names[0]), &names[1], tree);
            }
            Sql::Value(value) => match &value.value {
                ast::Value::Null => Value::Null,
                ast::Value::Boolean(flag) => Value::Bool(*flag),
                ast::Value::Number(digits, false) => literal::number(digits)?,
                ast::Value::SingleQuotedString(text) => Value::Text(text.clone()),
                _ => return Err(refusal(tree)),
            },
            Sql::TypedString(TypedString { data_type, value, .. }) => match &value.value {
                ast::Value::SingleQuotedString(text) if !matches!(data_type, ast::DataType::Time(..)) => {
                    return cast(Term::constant(text.as_str().into(), tree), data_type);
                }
                _ => return Err(refusal(tree)),
            },
            _ => return Ok(Term { source: tree, ..self.function(tree)? }),
        };
        Ok(Term::constant(value, tree))
    }

    /// Binds `tree`, whose first operand is bound already.
    fn apply<'a>(&mut self, tree: &'a Sql, first: Term<'a>) -> Result<Term<'a>, InputError> {
        let is = |first: Term<'a>, value| Ok::<_, InputError>(first.condition()?.test(Op::Is(value)));
        Ok(match tree {
            Sql::Nested(_) => first,
            Sql::UnaryOp { op: UnaryOperator::Not, .. } => first.condition()?.test(Op::Not),
            Sql::UnaryOp { op: UnaryOperator::Minus, .. } => first.negate()?,
            Sql::UnaryOp { op: UnaryOperator::Plus, .. } => first.number()?,
            Sql::IsNull(_) => first.test(Op::IsNull),
            Sql::IsNotNull(_) => first.test(Op::IsNull).test(Op::Not),
            Sql::IsTrue(_) => is(first, true)?,
            Sql::IsNotTrue(_) => is(first, true)?.test(Op::Not),
            Sql::IsFalse(_) => is(first, false)?,
            Sql::IsNotFalse(_) => is(first, false)?.test(Op::Not),
            Sql::IsDistinctFrom(_, other) => self.same(first, other)?.test(Op::Not),
            Sql::IsNotDistinctFrom(_, other) => self.same(first, other)?,
            Sql::Cast { kind: CastKind::Cast | CastKind::DoubleColon, data_type, format: None, .. } => {
                cast(first, data_type)?
            }
            Sql::BinaryOp { left, op, right } => match (as_interval(left), op, as_interval(right)) {
                (Some(length), BinaryOperator::Plus, _)
                | (_, BinaryOperator::Plus | BinaryOperator::Minus, Some(length)) => {
                    let length = interval::read(length, *op == BinaryOperator::Minus)?;
                    instant(first, "INTERVAL")?.call(Function::Shift(length), DataType::Timestamp)
                }
                _ => binary(first, op, self.bind(right)?)?,
            },
            Sql::Between { negated, low, high, .. } => {
                let above = self.repeat(&first)?.compare(Comparison::GreaterOrEqual, self.bind(low)?)?;
                above.and(first.compare(Comparison::LessOrEqual, self.bind(high)?)?)?.not_if(*negated)
            }
            Sql::In { target: InTarget::List(items), negated, .. } => {
                self.list(first, items)?.not_if(*negated)
            }
            Sql::Like { negated, any: false, pattern, escape_char: None, .. }
            | Sql::ILike { negated, any: false, pattern, escape_char: None, .. } => {
                first.like(self.bind(pattern)?, matches!(tree, Sql::ILike { .. }))?.not_if(*negated)
            }
            _ => return Err(refusal(tree)),
        })
    }

    /// The literals of a list become one lookup, and each other item a comparison.
    fn list<'a>(&mut self, needle: Term<'a>, items: &'a [Sql]) -> Result<Term<'a>, InputError> {
        // A constant needle has no type of its own for the literals to take.
        let is_typed = needle.literal().is_none() && !needle.is_null();
        let (mut literals, mut tests) = (Vec::new(), Vec::new());
        for item in items {
            match self.bind(item)? {
                // A float that was computed is not rounded to the needle's type: the needle is converted.
                item if is_typed
                    && item.literal().is_some()
                    && (item.is_bare || item.data_type != DataType::Float) =>
                {
                    literals.push(item)
                }
                item => tests.push(self.repeat(&needle)?.compare(Comparison::Equal, item)?),
            }
        }
        let lookup = (!literals.is_empty()).then(|| needle.among(literals)).transpose()?;
        let mut tests = lookup.into_iter().chain(tests);
        let first = tests.next().ok_or_else(|| invalid!("IN needs at least one value"))?;
        tests.try_fold(first, Term::or)
    }

    /// `IS NOT DISTINCT FROM`.
    fn same<'a>(&mut self, left: Term<'a>, right: &'a Sql) -> Result<Term<'a>, InputError> {
        let right = self.bind(right)?;
        let both_null = self.repeat(&left)?.test(Op::IsNull).and(self.repeat(&right)?.test(Op::IsNull))?;
        left.compare(Comparison::Equal, right)?.test(Op::Is(true)).or(both_null)
    }

    pub(super) fn repeat<'a>(&mut self, term: &Term<'a>) -> Result<Term<'a>, InputError> {
        self.repeated_bytes += codec::encode(&term.ops).len();
        if self.repeated_bytes > REPEATED_BYTES_MAX {
            return Err(invalid!(
                "BETWEEN, IN, CASE and the like repeat too much of their operands; the limit is {REPEATED_BYTES_MAX} bytes"
            ));
        }
        Ok(term.clone())
    }
}

fn first_operand(tree: &Sql) -> Option<&Sql> {
    match tree {
        Sql::BinaryOp { left, op: BinaryOperator::Plus, right } if as_interval(left).is_some() => Some(right),
        Sql::Nested(first)
        | Sql::IsDistinctFrom(first, _)
        | Sql::IsNotDistinctFrom(first, _)
        | Sql::Cast { expr: first, .. }
        | Sql::IsNull(first)
        | Sql::IsNotNull(first)
        | Sql::IsTrue(first)
        | Sql::IsNotTrue(first)
        | Sql::IsFalse(first)
        | Sql::IsNotFalse(first)
        | Sql::UnaryOp { expr: first, .. }
        | Sql::BinaryOp { left: first, .. }
        | Sql::Between { expr: first, .. }
        | Sql::In { expr: first, .. }
        | Sql::Like { expr: first, .. }
        | Sql::ILike { expr: first, .. } => Some(first),
        _ => None,
    }
}

fn binary<'a>(left: Term<'a>, op: &BinaryOperator, right: Term<'a>) -> Result<Term<'a>, InputError> {
    match op {
        BinaryOperator::And => left.and(right),
        BinaryOperator::Or => left.or(right),
        BinaryOperator::Eq => left.compare(Comparison::Equal, right),
        BinaryOperator::NotEq => left.compare(Comparison::NotEqual, right),
        BinaryOperator::Lt => left.compare(Comparison::Less, right),
        BinaryOperator::LtEq => left.compare(Comparison::LessOrEqual, right),
        BinaryOperator::Gt => left.compare(Comparison::Greater, right),
        BinaryOperator::GtEq => left.compare(Comparison::GreaterOrEqual, right),
        BinaryOperator::Plus => left.calculate(Arithmetic::Add, right),
        BinaryOperator::Minus => left.calculate(Arithmetic::Subtract, right),
        BinaryOperator::Multiply => left.calculate(Arithmetic::Multiply, right),
        BinaryOperator::Divide => left.calculate(Arithmetic::Divide, right),
        BinaryOperator::Modulo => left.calculate(Arithmetic::Remainder, right),
        BinaryOperator::LtDashGt => distance(left, right),
        BinaryOperator::StringConcat => concat(left, right),
        _ => Err(unsupported(format_args!("the operator {op}"))),
    }
}

fn as_interval(tree: &Sql) -> Option<&ast::Interval> {
    match tree {
        Sql::Interval(length) => Some(length),
        Sql::Nested(inner) => as_interval(inner),
        _ => None,
    }
}

pub(super) fn refusal(tree: &Sql) -> InputError {
    let hinted = |what: &str, hint: &str| invalid!("{}; {hint}", unsupported(what));
    match tree {
        Sql::UnaryOp { op, .. } => unsupported(format_args!("the operator {op}")),
        Sql::Subquery(_) | Sql::Exists { .. } | Sql::In { target: InTarget::Subquery(_), .. } => {
            unsupported("a subquery")
        }
        Sql::Like { escape_char: Some(_), .. } | Sql::ILike { escape_char: Some(_), .. } => {
            hinted("ESCAPE", r"write \% and \_ in the pattern")
        }
        Sql::Interval(_) => {
            hinted("an INTERVAL by itself", "add it to a date or a timestamp, or subtract it")
        }
        Sql::CompoundIdentifier(_) => hinted(
            &format!("the qualified name {}", excerpt(tree)),
            "a column with a dot in its name takes double quotes",
        ),
        _ => unsupported(excerpt(tree)),
    }
}
