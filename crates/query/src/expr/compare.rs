//! Comparisons and lookups. Values of two types are first mapped to one type in the same order.

use std::collections::BTreeSet;

use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{BooleanArray, Decimal128Array};
use arrow_ord::cmp;
use ninecell_model::expr::{Comparison, Set};
use ninecell_model::{DataType, InputError, Value};

use super::arithmetic::is_number;
use super::operand::{DAY_MICROSECONDS, Operand, factor, failed, malformed};

pub(super) fn comparable(left: DataType, right: DataType) -> bool {
    match (left, right) {
        _ if left.is_unordered() => false,
        (DataType::Date | DataType::Timestamp, DataType::Date | DataType::Timestamp) => true,
        _ => left == right || is_number(left) && is_number(right),
    }
}

pub(super) fn compare(
    comparison: Comparison,
    left: &Operand,
    right: &Operand,
) -> Result<BooleanArray, InputError> {
    let kernel = match comparison {
        Comparison::Equal => cmp::eq,
        Comparison::NotEqual => cmp::neq,
        Comparison::Less => cmp::lt,
        Comparison::LessOrEqual => cmp::lt_eq,
        Comparison::Greater => cmp::gt,
        Comparison::GreaterOrEqual => cmp::gt_eq,
    };
    let (own, peer) = (left.data_type()?, right.data_type()?);
    if !comparable(own, peer) {
        return Err(malformed(format_args!("it compares {own} with {peer}")));
    }
    // The sign of zero matters only if both sides can be zero.
    let is_ready = own == peer && (own != DataType::Float || is_nonzero(left) || is_nonzero(right));
    let answers = if is_ready {
        kernel(left, right)
    } else {
        kernel(&align(left, own, peer)?, &align(right, peer, own)?)
    };
    answers.map_err(failed)
}

fn is_nonzero(floats: &Operand) -> bool {
    floats.is_scalar && floats.array.as_primitive::<Float64Type>().value(0) != 0.0
}

/// Maps values of type `own` to the type in which they meet those of `peer`.
fn align(values: &Operand, own: DataType, peer: DataType) -> Result<Operand, InputError> {
    let units: Decimal128Array = match (own, peer) {
        // Ints become the even numbers, and a fraction the odd number between its neighbours.
        (DataType::Int, DataType::Float) => values.units(2)?,
        (DataType::Float, DataType::Int) => {
            values.floats()?.unary(|number| (number.floor() as i128).saturating_add(number.ceil() as i128))
        }
        (DataType::Float, _) | (_, DataType::Float) => return Ok(values.with(values.floats()?)),
        (DataType::Date, _) => values.units(DAY_MICROSECONDS.into())?,
        _ => values.units(factor(own, peer))?,
    };
    Ok(values.with(units.with_data_type(DataType::Decimal { scale: 0 }.arrow())))
}

/// The number that stands for `value` in a [`Set::Numbers`].
pub(super) fn member(value: &Value) -> Option<i128> {
    match *value {
        Value::Bool(flag) => Some(flag.into()),
        Value::Int(whole) | Value::Timestamp(whole) => Some(whole.into()),
        Value::Float(number) => Some(float_member(number)),
        Value::Decimal(decimal) => Some(decimal.units),
        Value::Date(days) => Some(days.into()),
        Value::Null | Value::Text(_) | Value::Json(_) | Value::Geometry(_) => None,
    }
}

fn float_member(number: f64) -> i128 {
    (number + 0.0).to_bits().into()
}

pub(super) fn look_up(values: &Operand, data_type: DataType, set: &Set) -> Result<BooleanArray, InputError> {
    let own = values.data_type()?;
    let answers = match (set, own) {
        _ if own != data_type => {
            return Err(malformed(format_args!("it seeks {own} in a list of {data_type}")));
        }
        (Set::Texts(texts), DataType::Text) => {
            BooleanArray::from_unary(values.array.as_string::<i32>(), |text| texts.contains(text))
        }
        (Set::Texts(_), _) => return Err(malformed(format_args!("it seeks {own} in a list of text"))),
        (Set::Numbers(numbers), _) => look_up_numbers(values, own, numbers)?,
    };
    Ok(answers)
}

fn look_up_numbers(
    values: &Operand,
    own: DataType,
    set: &BTreeSet<i128>,
) -> Result<BooleanArray, InputError> {
    Ok(match own {
        DataType::Bool => {
            BooleanArray::from_unary(values.array.as_boolean(), |flag| set.contains(&flag.into()))
        }
        DataType::Float => {
            BooleanArray::from_unary(&values.floats()?, |number| set.contains(&float_member(number)))
        }
        _ => BooleanArray::from_unary(&values.units(1)?, |units| set.contains(&units)),
    })
}
