//! Arithmetic on ints, floats and decimals, which is an error wherever its result cannot be stored.

use arrow_arith::numeric;
use arrow_array::cast::AsArray;
use arrow_array::types::{Decimal128Type, Float64Type};
use arrow_array::{Array, ArrayRef};
use arrow_schema::ArrowError;
use ninecell_model::expr::Arithmetic;
use ninecell_model::{DataType, Decimal, InputError, invalid};

use super::operand::{DECIMAL_END, Operand, factor, failed, malformed, scale};

pub(super) fn is_number(data_type: DataType) -> bool {
    matches!(data_type, DataType::Int | DataType::Float | DataType::Decimal { .. })
}

pub(super) fn result_type(
    arithmetic: Arithmetic,
    left: DataType,
    right: DataType,
) -> Result<DataType, InputError> {
    let places = match (arithmetic, left, right) {
        _ if !is_number(left) || !is_number(right) => {
            return Err(malformed(format_args!("it does arithmetic on {left} and {right}")));
        }
        (_, DataType::Int, DataType::Int) => return Ok(DataType::Int),
        // No fixed number of places suits every quotient.
        (Arithmetic::Divide, ..) | (_, DataType::Float, _) | (_, _, DataType::Float) => {
            return Ok(DataType::Float);
        }
        (Arithmetic::Multiply, ..) => scale(left) + scale(right),
        _ => scale(left).max(scale(right)),
    };
    if places > Decimal::DIGITS_MAX {
        return Err(invalid!("a product has {places} decimal places; the limit is {}", Decimal::DIGITS_MAX));
    }
    Ok(DataType::Decimal { scale: places })
}

/// A row in which either side is NULL gives NULL and never fails.
pub(super) fn calculate(
    arithmetic: Arithmetic,
    left: ArrayRef,
    right: Operand,
) -> Result<ArrayRef, InputError> {
    let kernel = match arithmetic {
        Arithmetic::Add => numeric::add,
        Arithmetic::Subtract => numeric::sub,
        Arithmetic::Multiply => numeric::mul,
        Arithmetic::Divide => numeric::div,
        Arithmetic::Remainder => numeric::rem,
    };
    let left = Operand::column(left);
    let (own, peer) = (left.data_type()?, right.data_type()?);
    match result_type(arithmetic, own, peer)? {
        DataType::Int => kernel(&left, &right),
        DataType::Float => {
            let (left, right) = (as_floats(&left, own, peer)?, as_floats(&right, peer, own)?);
            kernel(&left, &right).and_then(|results| check_floats(results, &right))
        }
        _ => kernel(&as_decimals(&left, own)?, &as_decimals(&right, peer)?).and_then(check_decimals),
    }
    .map_err(failed)
}

fn as_floats(values: &Operand, own: DataType, peer: DataType) -> Result<Operand, InputError> {
    if own == DataType::Float || peer == DataType::Float {
        return Ok(values.with(values.floats()?));
    }
    // This is a division of exact numbers. Dividing their units rounds once, so that 0.3 / 3 is 0.1.
    let factor = factor(own, peer) as f64;
    Ok(values.with(values.units(1)?.unary::<_, Float64Type>(|units| units as f64 * factor)))
}

fn as_decimals(values: &Operand, own: DataType) -> Result<Operand, InputError> {
    Ok(values.with(values.units(1)?.with_data_type(DataType::Decimal { scale: scale(own) }.arrow())))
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

/// Arrow lets a decimal use all of its 128 bits, which is more than its digits.
fn check_decimals(results: ArrayRef) -> Result<ArrayRef, ArrowError> {
    let fits = |units: i128| units.unsigned_abs() < DECIMAL_END.unsigned_abs();
    let all_fit = results.as_primitive::<Decimal128Type>().iter().flatten().all(fits);
    if all_fit { Ok(results) } else { Err(ArrowError::ArithmeticOverflow(String::new())) }
}
