//! Typed parts of an expression, and the rules by which they combine.

use std::collections::BTreeSet;
use std::fmt;

use ninecell_model::expr::{Arithmetic, Comparison, Expr, Op, Set};
use ninecell_model::{DataType, InputError, Value, invalid};
use sqlparser::ast::Expr as Sql;

use super::arithmetic::{is_number, result_type};
use super::compare::{comparable, member};
use super::evaluate::check_length;
use super::{like, literal};

/// The steps that compute one value.
#[derive(Clone)]
pub(super) struct Term<'a> {
    pub(super) ops: Vec<Op>,
    data_type: DataType,
    /// What the user wrote, for refusals.
    pub(super) source: &'a Sql,
}

impl<'a> Term<'a> {
    pub(super) fn new(op: Op, data_type: DataType, source: &'a Sql) -> Self {
        Self { ops: vec![op], data_type, source }
    }

    /// NULL is a bool until it meets something else.
    pub(super) fn constant(value: Value, source: &'a Sql) -> Self {
        match value.data_type() {
            Some(data_type) => Self::new(Op::Literal(value), data_type, source),
            None => Self::new(Op::Null(DataType::Bool), DataType::Bool, source),
        }
    }

    pub(super) fn finish(self) -> Result<Expr, InputError> {
        check_length(&self.ops)?;
        Ok(Expr::new(self.ops))
    }

    pub(super) fn literal(&self) -> Option<&Value> {
        if let [Op::Literal(value)] = &self.ops[..] { Some(value) } else { None }
    }

    pub(super) fn is_null(&self) -> bool {
        matches!(self.ops[..], [Op::Null(_)])
    }

    /// Follows the term with a step that gives a condition.
    pub(super) fn test(mut self, op: Op) -> Self {
        self.ops.push(op);
        Self { data_type: DataType::Bool, ..self }
    }

    pub(super) fn not_if(self, negated: bool) -> Self {
        if negated { self.test(Op::Not) } else { self }
    }

    pub(super) fn condition(self) -> Result<Self, InputError> {
        match self.data_type {
            DataType::Bool => Ok(self),
            _ => Err(invalid!("expected a condition, found {self}; compare it with something")),
        }
    }

    pub(super) fn and(self, other: Self) -> Result<Self, InputError> {
        self.connect(Op::And, false, other)
    }

    pub(super) fn or(self, other: Self) -> Result<Self, InputError> {
        self.connect(Op::Or, true, other)
    }

    fn connect(self, op: Op, decisive: bool, other: Self) -> Result<Self, InputError> {
        let (mut left, right) = (self.condition()?, other.condition()?);
        if right.ops.iter().any(|op| matches!(op, Op::Arithmetic(_))) {
            left.ops.push(Op::Guard(decisive));
        }
        left.ops.extend(right.ops);
        Ok(left.test(op))
    }

    pub(super) fn compare(self, comparison: Comparison, other: Self) -> Result<Self, InputError> {
        let right = other.beside(&self)?;
        let mut left = self.beside(&right)?;
        left.check_comparable(&right)?;
        left.ops.extend(right.ops);
        Ok(left.test(Op::Compare(comparison)))
    }

    /// Whether the term equals one of `constants`, which are all literals.
    pub(super) fn among(self, constants: Vec<Self>) -> Result<Self, InputError> {
        let (mut numbers, mut texts) = (BTreeSet::new(), BTreeSet::new());
        for constant in constants {
            let constant = constant.beside(&self)?;
            self.check_comparable(&constant)?;
            // One that did not take the term's type equals no value of that type.
            match constant.literal().filter(|_| constant.data_type == self.data_type) {
                Some(Value::Text(text)) => texts.extend([text.clone()]),
                other => numbers.extend(other.and_then(member)),
            }
        }
        let data_type = self.data_type;
        let set = if data_type == DataType::Text { Set::Texts(texts) } else { Set::Numbers(numbers) };
        Ok(self.test(Op::In(data_type, set)))
    }

    pub(super) fn like(self, pattern: Self, ignore_case: bool) -> Result<Self, InputError> {
        let text = self.null_as(DataType::Text);
        if !matches!(text.data_type, DataType::Text | DataType::Json) {
            return Err(invalid!("LIKE needs text, not {text}"));
        }
        match pattern.literal() {
            Some(Value::Text(pattern)) => {
                like::check_pattern(pattern)?;
                Ok(text.test(Op::Like { pattern: pattern.clone(), ignore_case }))
            }
            _ if pattern.is_null() => Ok(pattern),
            _ => Err(invalid!("LIKE needs a pattern in single quotes, not {pattern}")),
        }
    }

    pub(super) fn calculate(self, arithmetic: Arithmetic, other: Self) -> Result<Self, InputError> {
        let (mut left, right) = (self.number()?, other.number()?);
        let data_type = result_type(arithmetic, left.data_type, right.data_type)?;
        left.ops.extend(right.ops);
        left.ops.push(Op::Arithmetic(arithmetic));
        Ok(Self { data_type, ..left })
    }

    pub(super) fn negate(self) -> Result<Self, InputError> {
        match self.literal().and_then(literal::negated) {
            Some(value) => Ok(Self::constant(value, self.source)),
            None => Self::constant(Value::Int(0), self.source).calculate(Arithmetic::Subtract, self),
        }
    }

    pub(super) fn number(self) -> Result<Self, InputError> {
        let term = self.null_as(DataType::Int);
        if is_number(term.data_type) {
            Ok(term)
        } else {
            Err(invalid!("arithmetic needs numbers, not {term}"))
        }
    }

    fn null_as(self, data_type: DataType) -> Self {
        if self.is_null() { Self::new(Op::Null(data_type), data_type, self.source) } else { self }
    }

    /// A constant takes the type of what it is compared with, where it can.
    fn beside(self, peer: &Self) -> Result<Self, InputError> {
        match self.literal() {
            Some(value) if self.data_type != peer.data_type => {
                match literal::fit(value.clone(), peer.data_type) {
                    Ok(fitted) => Ok(Self::constant(fitted, self.source)),
                    Err(cause) => Err(invalid!("cannot compare {peer} with {self}: {cause}")),
                }
            }
            _ => Ok(self.null_as(peer.data_type)),
        }
    }

    fn check_comparable(&self, other: &Self) -> Result<(), InputError> {
        if comparable(self.data_type, other.data_type) {
            return Ok(());
        }
        let hint = self.hint(other).or_else(|| other.hint(self)).unwrap_or_default();
        Err(invalid!("cannot compare {self} with {other}{hint}"))
    }

    /// What to do about comparing this term with `other`, if the mistake is a common one.
    fn hint(&self, other: &Self) -> Option<String> {
        Some(match (self.data_type, other.literal()) {
            (DataType::Json, _) => "; JSON takes only IS NULL and LIKE".into(),
            (DataType::Bool, Some(_)) => "; write TRUE or FALSE".into(),
            (DataType::Text, Some(_)) if is_number(other.data_type) => {
                format!("; quote it: '{}'", excerpt(other.source))
            }
            (DataType::Date | DataType::Timestamp, _) if is_number(other.data_type) => {
                "; a date takes single quotes: '2024-12-31'".into()
            }
            (own, Some(Value::Text(text))) if is_number(own) && DataType::Float.parse(text).is_ok() => {
                "; remove the quotes".into()
            }
            _ => return None,
        })
    }
}

impl fmt::Display for Term<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if matches!(self.ops[..], [Op::Column(_)]) { "column " } else { "" };
        write!(f, "{kind}{} ({})", excerpt(self.source), self.data_type)
    }
}

/// Enough of `source` to recognise it by.
pub(super) fn excerpt(source: &Sql) -> String {
    let text = source.to_string();
    if text.chars().count() > 60 { format!("{text:.60}...") } else { text }
}
