//! `CASE`, and the functions that are short for one.

use ninecell_model::expr::{Comparison, Op};
use ninecell_model::{DataType, InputError, Value, invalid};
use sqlparser::ast::{CaseWhen, Expr as Sql};

use super::arithmetic::is_number;
use super::bind::Binder;
use super::operand::scale;
use super::term::Term;

impl Binder<'_> {
    pub(super) fn case<'a>(
        &mut self,
        tree: &'a Sql,
        subject: Option<&'a Sql>,
        whens: &'a [CaseWhen],
        otherwise: Option<&'a Sql>,
    ) -> Result<Term<'a>, InputError> {
        let subject = subject.map(|subject| self.bind(subject)).transpose()?;
        let mut branches = Vec::new();
        for CaseWhen { condition, result } in whens {
            let condition = match &subject {
                Some(subject) => self.repeat(subject)?.compare(Comparison::Equal, self.bind(condition)?)?,
                None => self.bind(condition)?.condition()?,
            };
            branches.push((condition, self.bind(result)?));
        }
        let otherwise =
            otherwise.map_or(Ok(Term::constant(Value::Null, tree)), |otherwise| self.bind(otherwise))?;
        choose(branches, otherwise)
    }

    pub(super) fn coalesce<'a>(
        &mut self,
        first: Vec<Term<'a>>,
        last: Term<'a>,
    ) -> Result<Term<'a>, InputError> {
        let branches =
            first.into_iter().map(|value| Ok((self.repeat(&value)?.test(Op::IsNull).test(Op::Not), value)));
        choose(branches.collect::<Result<_, InputError>>()?, last)
    }

    pub(super) fn null_if<'a>(&mut self, value: Term<'a>, other: Term<'a>) -> Result<Term<'a>, InputError> {
        // As in PostgreSQL, the result has the type in which two numbers are compared.
        let data_type = match (value.data_type, other.data_type) {
            _ if value.is_null() => other.data_type,
            (own, DataType::Float) if is_number(own) => DataType::Float,
            (DataType::Int, DataType::Decimal { .. }) => DataType::Decimal { scale: 0 },
            (own, _) => own,
        };
        let null = Term::typed(Value::Null, data_type, value.source);
        choose(vec![(self.repeat(&value)?.compare(Comparison::Equal, other)?, null)], value)
    }

    pub(super) fn absolute<'a>(&mut self, value: Term<'a>) -> Result<Term<'a>, InputError> {
        let (value, zero) = (self.repeat(&value)?.number()?, Term::constant(Value::Int(0), value.source));
        let is_negative = self.repeat(&value)?.compare(Comparison::Less, zero)?;
        choose(vec![(is_negative, value.clone().negate()?)], value)
    }
}

/// The value of the first branch whose condition is true. No other branch can fail in that row.
pub(super) fn choose<'a>(
    branches: Vec<(Term<'a>, Term<'a>)>,
    otherwise: Term<'a>,
) -> Result<Term<'a>, InputError> {
    let data_type = common_type(branches.iter().map(|(_, value)| value).chain([&otherwise]))?;
    let mut ops = Vec::new();
    let count = branches.len();
    for (condition, value) in branches {
        ops.extend(condition.test(Op::Is(true)).ops.into_iter().chain([Op::Guard(false)]));
        ops.extend(value.cast(data_type)?.ops.into_iter().chain([Op::Otherwise]));
    }
    let otherwise = otherwise.cast(data_type)?;
    if count == 0 {
        return Ok(otherwise);
    }
    ops.extend(otherwise.ops.into_iter().chain(vec![Op::Choose; count - 1]));
    Ok(Term { ops, ..otherwise }.then([], Op::Choose, data_type))
}

/// The type that holds all of `values`. Bare text takes the type of the others.
fn common_type<'a, 'b: 'a>(values: impl Iterator<Item = &'a Term<'b>>) -> Result<DataType, InputError> {
    let mut typed =
        values.filter(|value| !(value.is_null() || value.is_bare && value.data_type == DataType::Text));
    let Some(first) = typed.next() else { return Ok(DataType::Text) };
    typed.try_fold(first.data_type, |common, value| match (common, value.data_type) {
        (a, b) if a == b => Ok(a),
        (DataType::Date | DataType::Timestamp, DataType::Date | DataType::Timestamp) => {
            Ok(DataType::Timestamp)
        }
        (a, b) if !is_number(a) || !is_number(b) => {
            Err(invalid!("{first} and {value} have no type in common"))
        }
        (DataType::Float, _) | (_, DataType::Float) => Ok(DataType::Float),
        (a, b) => Ok(DataType::Decimal { scale: scale(a).max(scale(b)) }),
    })
}
