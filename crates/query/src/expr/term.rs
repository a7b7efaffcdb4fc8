//! Typed parts of an expression, and the rules by which they combine.

use std::collections::BTreeSet;
use std::fmt;

use ninecell_model::expr::{Arithmetic, Comparison, Expr, Function, Op, Set};
use ninecell_model::{DataType, Decimal, InputError, Value, invalid};
use sqlparser::ast::Expr as Sql;

use super::arithmetic::{is_number, result_type};
use super::cast::castable;
use super::compare::{comparable, member};
use super::program::{can_fail, check_steps, fold};
use super::{like, literal};

/// The operands of a constant step are folded already, so a longer one holds a step that failed.
const FOLDED_STEPS_MAX: usize = 8;

/// The steps that compute one value.
#[derive(Clone)]
pub(crate) struct Term<'a> {
    pub(super) ops: Vec<Op>,
    pub(crate) data_type: DataType,
    /// Whether this is a bare literal, whose type is still open.
    pub(super) is_bare: bool,
    /// What the user wrote, for refusals.
    pub(super) source: &'a Sql,
}

impl<'a> Term<'a> {
    pub(super) fn new(op: Op, data_type: DataType, source: &'a Sql) -> Self {
        Self { ops: vec![op], data_type, is_bare: false, source }
    }

    /// NULL is a bool until it meets something else.
    pub(super) fn constant(value: Value, source: &'a Sql) -> Self {
        let data_type = value.data_type().unwrap_or(DataType::Bool);
        Self { is_bare: true, ..Self::typed(value, data_type, source) }
    }

    pub(super) fn typed(value: Value, data_type: DataType, source: &'a Sql) -> Self {
        Self::new(
            if value == Value::Null { Op::Null(data_type) } else { Op::Literal(value) },
            data_type,
            source,
        )
    }

    pub(crate) fn finish(self) -> Result<Expr, InputError> {
        check_steps(self.ops.len())?;
        Ok(Expr::new(self.ops))
    }

    pub(crate) fn literal(&self) -> Option<&Value> {
        if let [Op::Literal(value)] = &self.ops[..] { Some(value) } else { None }
    }

    pub(super) fn is_null(&self) -> bool {
        self.is_bare && matches!(self.ops[..], [Op::Null(_)])
    }

    /// Follows the term and any `others` with a step that takes them all. A step on constants is done
    /// now, unless it fails, as a guard may keep every row from it.
    pub(super) fn then(
        mut self,
        others: impl IntoIterator<Item = Self>,
        op: Op,
        data_type: DataType,
    ) -> Self {
        others.into_iter().for_each(|other| self.ops.extend(other.ops));
        self.ops.push(op);
        let is_constant =
            self.ops.len() <= FOLDED_STEPS_MAX && !self.ops.iter().any(|op| matches!(op, Op::Column(_)));
        match is_constant.then(|| fold(&self.ops, data_type)) {
            Some(Ok(value)) => Self::typed(value, data_type, self.source),
            _ => Self { data_type, is_bare: false, ..self },
        }
    }

    pub(super) fn call(self, function: Function, data_type: DataType) -> Self {
        self.then([], Op::Call(function), data_type)
    }

    /// Follows the term with a step that gives a condition.
    pub(super) fn test(self, op: Op) -> Self {
        self.then([], op, DataType::Bool)
    }

    pub(super) fn not_if(self, negated: bool) -> Self {
        if negated { self.test(Op::Not) } else { self }
    }

    pub(crate) fn condition(self) -> Result<Self, InputError> {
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
        if right.ops.iter().any(can_fail) {
            left.ops.push(Op::Guard(decisive));
        }
        Ok(left.then([right], op, DataType::Bool))
    }

    pub(super) fn compare(self, comparison: Comparison, other: Self) -> Result<Self, InputError> {
        let right = other.beside(&self)?;
        let left = self.beside(&right)?;
        left.check_comparable(&right)?;
        Ok(left.then([right], Op::Compare(comparison), DataType::Bool))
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
            _ if matches!(pattern.ops[..], [Op::Null(_)]) => {
                Ok(Self::typed(Value::Null, DataType::Bool, text.source))
            }
            _ => Err(invalid!("LIKE needs a pattern in single quotes, not {pattern}")),
        }
    }

    pub(super) fn calculate(self, arithmetic: Arithmetic, other: Self) -> Result<Self, InputError> {
        let (left, right) = match (arithmetic, self.data_type, other.data_type) {
            (Arithmetic::Subtract, DataType::Date, DataType::Text) if other.is_bare => {
                (self, other.cast(DataType::Date)?)
            }
            (Arithmetic::Subtract, DataType::Date, DataType::Date) => (self, other),
            (Arithmetic::Add | Arithmetic::Subtract, DataType::Date, _) => {
                (self, other.expect(DataType::Int, "moving a date without INTERVAL")?)
            }
            (Arithmetic::Add, DataType::Int, DataType::Date) => (self, other),
            (Arithmetic::Subtract, DataType::Timestamp | DataType::Text, DataType::Timestamp) => {
                return Err(invalid!(
                    "subtracting timestamps is not supported; subtract their extract(epoch FROM ...)"
                ));
            }
            _ => (self.number()?, other.number()?),
        };
        let data_type = result_type(arithmetic, left.data_type, right.data_type)?;
        Ok(left.then([right], Op::Arithmetic(arithmetic), data_type))
    }

    pub(super) fn negate(self) -> Result<Self, InputError> {
        match self.literal().and_then(literal::negated) {
            Some(value) => Ok(Self { ops: vec![Op::Literal(value)], ..self }),
            None => Self::constant(Value::Int(-1), self.source).calculate(Arithmetic::Multiply, self),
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

    /// Checks the type of an operand of `user`.
    pub(super) fn expect(self, data_type: DataType, user: &str) -> Result<Self, InputError> {
        let term = self.null_as(data_type);
        if term.data_type == data_type {
            Ok(term)
        } else {
            Err(invalid!("{user} needs {data_type}, not {term}"))
        }
    }

    pub(super) fn cast(self, to: DataType) -> Result<Self, InputError> {
        self.cast_within(to, Decimal::DIGITS_MAX)
    }

    /// Converts to `to`, which may have only so many `digits` if it is a decimal.
    pub(super) fn cast_within(self, to: DataType, digits: u8) -> Result<Self, InputError> {
        let term = self.null_as(to);
        if term.data_type == to && digits == Decimal::DIGITS_MAX {
            return Ok(Self { is_bare: false, ..term });
        }
        if !castable(term.data_type, to) {
            return Err(invalid!("cannot cast {term} to {to}"));
        }
        let is_text = term.is_bare && term.data_type == DataType::Text;
        let term = term.call(Function::Cast { to, digits }, to);
        // Text that spells no such value is a mistake, whether or not any row would meet it.
        if is_text && term.literal().is_none() {
            fold(&term.ops, to)?;
        }
        Ok(term)
    }

    pub(super) fn null_as(self, data_type: DataType) -> Self {
        if self.is_null() { Self::new(Op::Null(data_type), data_type, self.source) } else { self }
    }

    /// A constant takes the type of what it is compared with, where it can.
    fn beside(self, peer: &Self) -> Result<Self, InputError> {
        match self.literal() {
            Some(Value::Float(_) | Value::Text(_)) if !self.is_bare => Ok(self),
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
            (DataType::Geometry, _) => "; use ST_Intersects, or compare their ST_AsText".into(),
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
        let kind = if matches!(self.source, Sql::Identifier(_)) { "column " } else { "" };
        write!(f, "{kind}{} ({})", excerpt(self.source), self.data_type)
    }
}

/// Enough of `source` to recognise it by.
pub(crate) fn excerpt(source: &impl fmt::Display) -> String {
    let text = source.to_string();
    if text.chars().count() > 60 { format!("{text:.60}...") } else { text }
}
