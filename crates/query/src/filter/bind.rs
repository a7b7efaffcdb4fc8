//! A syntax tree to a [`Term`]: which SQL is supported, and what it means.

use ninecell_model::expr::{Arithmetic, Comparison, Op};
use ninecell_model::{DataType, InputError, Schema, Value, codec, invalid};
use sqlparser::ast::{self, BinaryOperator, Expr as Sql, InTarget, TypedString, UnaryOperator};

use super::limits::REPEATED_BYTES_MAX;
use super::literal;
use super::term::{Term, excerpt};

pub(super) struct Binder<'s> {
    schema: &'s Schema,
    repeated_bytes: usize,
}

impl<'s> Binder<'s> {
    pub(super) fn new(schema: &'s Schema) -> Self {
        Self { schema, repeated_bytes: 0 }
    }

    /// Chains lean left and may be long, so first operands are followed in a loop. Only the others
    /// recurse, and the parser has bounded their depth.
    pub(super) fn bind<'a>(&mut self, mut tree: &'a Sql) -> Result<Term<'a>, InputError> {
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

    fn leaf<'a>(&self, tree: &'a Sql) -> Result<Term<'a>, InputError> {
        let value = match tree {
            Sql::Identifier(name) => {
                let column = self.schema.find(&name.value).map_err(|unknown| match name.quote_style {
                    Some('"') => invalid!("{unknown}; text takes single quotes: '{:.60}'", name.value),
                    _ => unknown,
                })?;
                return Ok(Term::new(Op::Column(column.id), column.data_type, tree));
            }
            Sql::Value(value) => match &value.value {
                ast::Value::Null => Value::Null,
                ast::Value::Boolean(flag) => Value::Bool(*flag),
                ast::Value::Number(digits, false) => literal::number(digits)?,
                ast::Value::SingleQuotedString(text) => Value::Text(text.clone()),
                _ => return Err(unsupported(tree)),
            },
            Sql::TypedString(TypedString { data_type, value, .. }) => match (data_type, &value.value) {
                (ast::DataType::Date, ast::Value::SingleQuotedString(text)) => DataType::Date.parse(text)?,
                (ast::DataType::Timestamp(None, _), ast::Value::SingleQuotedString(text)) => {
                    DataType::Timestamp.parse(text)?
                }
                _ => return Err(unsupported(tree)),
            },
            _ => return Err(unsupported(tree)),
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
            Sql::BinaryOp { op, right, .. } => binary(first, op, self.bind(right)?)?,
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
            _ => return Err(unsupported(tree)),
        })
    }

    /// The literals of a list become one lookup, and each other item a comparison.
    fn list<'a>(&mut self, needle: Term<'a>, items: &'a [Sql]) -> Result<Term<'a>, InputError> {
        // A constant needle has no type of its own for the literals to take.
        let is_typed = needle.literal().is_none() && !needle.is_null();
        let (mut literals, mut tests) = (Vec::new(), Vec::new());
        for item in items {
            match self.bind(item)? {
                item if is_typed && item.literal().is_some() => literals.push(item),
                item => tests.push(self.repeat(&needle)?.compare(Comparison::Equal, item)?),
            }
        }
        let lookup = (!literals.is_empty()).then(|| needle.among(literals)).transpose()?;
        let mut tests = lookup.into_iter().chain(tests);
        let first = tests.next().ok_or_else(|| invalid!("IN needs at least one value"))?;
        tests.try_fold(first, Term::or)
    }

    fn repeat<'a>(&mut self, term: &Term<'a>) -> Result<Term<'a>, InputError> {
        self.repeated_bytes += codec::encode(&term.ops).len();
        if self.repeated_bytes > REPEATED_BYTES_MAX {
            return Err(invalid!(
                "BETWEEN and IN repeat too much of the filter; the limit is {REPEATED_BYTES_MAX} bytes"
            ));
        }
        Ok(term.clone())
    }
}

fn first_operand(tree: &Sql) -> Option<&Sql> {
    match tree {
        Sql::Nested(first)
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
        _ => Err(invalid!("a filter cannot use the operator {op}")),
    }
}

fn unsupported(tree: &Sql) -> InputError {
    let what = match tree {
        Sql::Function(function) => format!("the function {:.60}", function.name.to_string()),
        Sql::UnaryOp { op, .. } => format!("the operator {op}"),
        Sql::Case { .. } => "CASE".into(),
        Sql::Cast { .. } => "a cast".into(),
        Sql::Subquery(_) | Sql::Exists { .. } | Sql::In { target: InTarget::Subquery(_), .. } => {
            "a subquery".into()
        }
        Sql::Like { escape_char: Some(_), .. } | Sql::ILike { escape_char: Some(_), .. } => {
            r"ESCAPE; write \% and \_ in the pattern".into()
        }
        Sql::CompoundIdentifier(_) => {
            format!(
                "the qualified name {}; a column with a dot in its name takes double quotes",
                excerpt(tree)
            )
        }
        _ => excerpt(tree),
    };
    invalid!("a filter cannot use {what}")
}
