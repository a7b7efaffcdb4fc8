//! Arithmetic on numbers and dates, which is an error wherever its result cannot be stored.

use std::sync::Arc;

use arrow_arith::numeric;
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Float64Type, Int64Type};
use arrow_array::{Array, ArrayRef, Decimal128Array};
use arrow_buffer::{NullBuffer, i256};
use arrow_schema::ArrowError;
use ninecell_model::expr::{Arithmetic, Rounding};
use ninecell_model::{DataType, Decimal, InputError, invalid};

use super::calendar::checked_date;
use super::operand::{Operand, decimals, factor, failed, malformed, overflow, scale};
use super::rounding::{divide, narrow, power_of_ten};

/// A quotient of decimals has this many places, unless an operand has more. Two such quotients can be
/// multiplied and still have 14 digits before the point.
const QUOTIENT_PLACES_MIN: u8 = 12;

pub(super) fn is_number(data_type: DataType) -> bool {
    matches!(data_type, DataType::Int | DataType::Float | DataType::Decimal { .. })
}

pub(super) fn result_type(
    arithmetic: Arithmetic,
    left: DataType,
    right: DataType,
) -> Result<DataType, InputError> {
    let places = match (arithmetic, left, right) {
        (Arithmetic::Subtract, DataType::Date, DataType::Date) => return Ok(DataType::Int),
        (Arithmetic::Add | Arithmetic::Subtract, DataType::Date, DataType::Int)
        | (Arithmetic::Add, DataType::Int, DataType::Date) => return Ok(DataType::Date),
        _ if !is_number(left) || !is_number(right) => {
            return Err(malformed(format_args!("it does arithmetic on {left} and {right}")));
        }
        (_, DataType::Int, DataType::Int) => return Ok(DataType::Int),
        (_, DataType::Float, _) | (_, _, DataType::Float) => return Ok(DataType::Float),
        (Arithmetic::Multiply, ..) => scale(left) + scale(right),
        (Arithmetic::Divide, ..) => scale(left).max(scale(right)).max(QUOTIENT_PLACES_MIN),
        _ => scale(left).max(scale(right)),
    };
    if places > Decimal::DIGITS_MAX {
        return Err(invalid!("a product has {places} decimal places; the limit is {}", Decimal::DIGITS_MAX));
    }
    Ok(DataType::Decimal { scale: places })
}

/// A row in which either side is NULL gives NULL and never fails. At most one side is a constant.
pub(super) fn calculate(
    arithmetic: Arithmetic,
    left: &Operand,
    right: &Operand,
) -> Result<ArrayRef, InputError> {
    let kernel = match arithmetic {
        Arithmetic::Add => numeric::add,
        Arithmetic::Subtract => numeric::sub,
        Arithmetic::Multiply => numeric::mul,
        Arithmetic::Divide => numeric::div,
        Arithmetic::Remainder => numeric::rem,
    };
    match result_type(arithmetic, left.data_type()?, right.data_type()?)? {
        DataType::Decimal { scale } => Ok(decimals(exact(arithmetic, left, right, scale)?, scale)),
        DataType::Float => {
            let (left, right) = (left.with(left.floats()?), right.with(right.floats()?));
            kernel(&left, &right).and_then(|results| check_floats(results, &right)).map_err(failed)
        }
        whole => {
            let results = kernel(&days_as_ints(left), &days_as_ints(right)).map_err(failed)?;
            if whole == DataType::Int {
                return Ok(results);
            }
            Ok(Arc::new(results.as_primitive::<Int64Type>().try_unary::<_, Date32Type, _>(checked_date)?))
        }
    }
}

fn days_as_ints(values: &Operand) -> Operand {
    match values.array.as_primitive_opt::<Date32Type>() {
        Some(days) => values.with(days.unary::<_, Int64Type>(i64::from)),
        None => values.clone(),
    }
}

/// Arrow lets a float become infinite or NaN.
fn check_floats(results: ArrayRef, right: &Operand) -> Result<ArrayRef, ArrowError> {
    let numbers = results.as_primitive::<Float64Type>();
    let Some(row) = (0..numbers.len()).find(|&row| !numbers.value(row).is_finite() && numbers.is_valid(row))
    else {
        return Ok(results);
    };
    let divisor = right.array.as_primitive::<Float64Type>().value(if right.is_scalar { 0 } else { row });
    Err(if divisor == 0.0 { ArrowError::DivideByZero } else { ArrowError::ArithmeticOverflow(String::new()) })
}

/// The units of two operands. A constant has a single value.
struct Pair {
    left: Decimal128Array,
    right: Decimal128Array,
    rows: usize,
    nulls: Option<NullBuffer>,
}

/// The units of a result with `places` places.
fn exact(
    arithmetic: Arithmetic,
    left: &Operand,
    right: &Operand,
    places: u8,
) -> Result<Decimal128Array, InputError> {
    let (own, peer) = (left.data_type()?, right.data_type()?);
    let rows = if left.is_scalar { right.array.len() } else { left.array.len() };
    let nulls = |side: &Operand| match side.is_scalar {
        true => side.array.is_null(0).then(|| NullBuffer::new_null(rows)),
        false => side.array.nulls().cloned(),
    };
    let nulls = NullBuffer::union(nulls(left).as_ref(), nulls(right).as_ref());
    let pair = Pair { left: left.units(1)?, right: right.units(1)?, rows, nulls };
    let (x, y) = (factor(own, peer), factor(peer, own));
    let product = |a: i64, b: i64| i128::from(a) * i128::from(b);
    let quick = match (arithmetic, i64::try_from(x), i64::try_from(y)) {
        (Arithmetic::Multiply, ..) => pair.quickly(product),
        (Arithmetic::Add, Ok(x), Ok(y)) => pair.quickly(|a, b| product(a, x) + product(b, y)),
        (Arithmetic::Subtract, Ok(x), Ok(y)) => pair.quickly(|a, b| product(a, x) - product(b, y)),
        _ => None,
    };
    if let Some(results) = quick {
        return Ok(results);
    }
    let (x, y) = (i256::from_i128(x), i256::from_i128(y));
    let lift = power_of_ten((places + scale(peer) - scale(own)).into());
    pair.carefully(|a, b| match arithmetic {
        Arithmetic::Add => Ok(a * x + b * y),
        Arithmetic::Subtract => Ok(a * x - b * y),
        Arithmetic::Multiply => Ok(a * b),
        _ if b == i256::ZERO => Err(failed(ArrowError::DivideByZero)),
        Arithmetic::Remainder => Ok((a * x) % (b * y)),
        Arithmetic::Divide => Ok(divide(a.checked_mul(lift).ok_or_else(overflow)?, b, Rounding::Nearest)),
    })
}

impl Pair {
    /// The results if all units fit 64 bits, as they nearly always do. No result can then overflow.
    fn quickly(&self, combine: impl Fn(i64, i64) -> i128) -> Option<Decimal128Array> {
        let fits = |units: &[i128]| {
            units.iter().fold(0, |excess, &n| excess | ((n >> 64) as i64 ^ (n as i64 >> 63))) == 0
        };
        let (left, right) = (&self.left.values()[..], &self.right.values()[..]);
        (fits(left) && fits(right)).then(|| {
            let results: Vec<_> = match (left, right) {
                (&[a], _) => right.iter().map(|&b| combine(a as i64, b as i64)).collect(),
                (_, &[b]) => left.iter().map(|&a| combine(a as i64, b as i64)).collect(),
                _ => left.iter().zip(right).map(|(&a, &b)| combine(a as i64, b as i64)).collect(),
            };
            Decimal128Array::new(results.into(), self.nulls.clone())
        })
    }

    fn carefully(
        &self,
        combine: impl Fn(i256, i256) -> Result<i256, InputError>,
    ) -> Result<Decimal128Array, InputError> {
        let at = |side: &Decimal128Array, row: usize| i256::from_i128(side.value(row.min(side.len() - 1)));
        let results = (0..self.rows).map(|row| match &self.nulls {
            Some(nulls) if nulls.is_null(row) => Ok(0),
            _ => narrow(combine(at(&self.left, row), at(&self.right, row))?),
        });
        Ok(Decimal128Array::new(results.collect::<Result<Vec<_>, _>>()?.into(), self.nulls.clone()))
    }
}
