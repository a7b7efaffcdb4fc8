//! Conversions between types.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{ArrayRef, Decimal128Array};
use ninecell_model::expr::Rounding;
use ninecell_model::{ColumnBuilder, DataType, Decimal, InputError, Value, invalid, value_at};

use super::arithmetic::is_number;
use super::calendar::{checked_date, checked_instant};
use super::literal;
use super::operand::{DAY_MICROSECONDS, Operand, decimals, malformed, overflow, scale};
use super::rounding::rescaler;

pub(super) fn castable(from: DataType, to: DataType) -> bool {
    use DataType::{Bool, Date, Int, Text, Timestamp};
    matches!(
        (from, to),
        (Text, _) | (_, Text) | (Date | Timestamp, Date | Timestamp) | (Bool, Int) | (Int, Bool)
    ) || is_number(from) && is_number(to)
}

pub(super) fn cast(values: &Operand, to: DataType, digits: u8) -> Result<ArrayRef, InputError> {
    let (from, array) = (values.data_type()?, &values.array);
    if !castable(from, to) || scale(to).max(digits) > Decimal::DIGITS_MAX {
        return Err(malformed(format_args!("it casts {from} to {to}")));
    }
    let rescaled = || -> Result<Decimal128Array, InputError> {
        values.units(1)?.try_unary(rescaler(scale(from), scale(to) as i8, Rounding::Nearest))
    };
    let results: ArrayRef = match (from, to) {
        _ if from == to => array.clone(),
        (DataType::Int | DataType::Decimal { .. }, DataType::Float) => Arc::new(values.floats()?),
        (DataType::Int | DataType::Decimal { .. }, DataType::Decimal { scale }) => {
            decimals(rescaled()?, scale)
        }
        (DataType::Decimal { .. }, DataType::Int) => Arc::new(
            rescaled()?.try_unary::<_, Int64Type, _>(|whole| whole.try_into().map_err(|_| overflow()))?,
        ),
        (DataType::Date, DataType::Timestamp) => {
            let first_instant = |days| checked_instant(i64::from(days).checked_mul(DAY_MICROSECONDS));
            Arc::new(
                array
                    .as_primitive::<Date32Type>()
                    .try_unary::<_, TimestampMicrosecondType, _>(first_instant)?,
            )
        }
        (DataType::Timestamp, DataType::Date) => {
            let day = |micros: i64| checked_date(micros.div_euclid(DAY_MICROSECONDS));
            Arc::new(array.as_primitive::<TimestampMicrosecondType>().try_unary::<_, Date32Type, _>(day)?)
        }
        _ => {
            let mut builder = ColumnBuilder::new(to, array.len());
            for row in 0..array.len() {
                builder.push(&convert(value_at(array, from, row), to)?)?;
            }
            builder.finish()
        }
    };
    let end = 10u128.pow(digits.into());
    match results.as_primitive_opt::<Decimal128Type>() {
        Some(units) if units.iter().flatten().any(|units| units.unsigned_abs() >= end) => {
            Err(invalid!("arithmetic overflow: a value does not fit decimal({digits}, {})", scale(to)))
        }
        _ => Ok(results),
    }
}

/// The conversions that are rare, or slow in any case.
fn convert(value: Value, to: DataType) -> Result<Value, InputError> {
    Ok(match (value, to) {
        (Value::Null, _) => Value::Null,
        (value, DataType::Text) => Value::Text(value.to_string()),
        (Value::Bool(flag), _) => Value::Int(flag.into()),
        (Value::Int(whole), _) => Value::Bool(whole != 0),
        (Value::Float(number), DataType::Int) => {
            Value::Int((number.round_ties_even() as i128).try_into().map_err(|_| overflow())?)
        }
        // The digits past the fifteenth are noise, which PostgreSQL drops too.
        (Value::Float(number), _) => read_decimal(&format!("{number:.14e}"), scale(to))?,
        (Value::Text(text), DataType::Decimal { scale }) => read_decimal(&text, scale)?,
        (Value::Text(text), DataType::Date) => match DataType::Timestamp.parse(&text) {
            Ok(Value::Timestamp(micros)) => Value::Date(checked_date(micros.div_euclid(DAY_MICROSECONDS))?),
            _ => to.parse(&text)?,
        },
        (value, _) => to.parse(&value.to_string())?,
    })
}

fn read_decimal(text: &str, scale: u8) -> Result<Value, InputError> {
    let exact = match read_number(text)? {
        Value::Int(whole) => Decimal { units: whole.into(), scale: 0 },
        Value::Decimal(decimal) => decimal,
        // It has more places than any decimal, so it is rounded as text.
        Value::Float(tiny) if tiny.abs() < 1.0 => {
            Decimal::parse(&format!("{tiny:.*}", usize::from(scale))).ok_or_else(overflow)?
        }
        _ => return Err(overflow()),
    };
    let units = rescaler(exact.scale, scale as i8, Rounding::Nearest)(exact.units)?;
    Ok(Value::Decimal(Decimal { units, scale }))
}

/// Reads text as a literal with an optional sign.
pub(super) fn read_number(text: &str) -> Result<Value, InputError> {
    DataType::Float.parse(text)?;
    let text = text.trim_ascii();
    let number = literal::number(text.trim_start_matches(['+', '-']))?;
    if text.starts_with('-') { literal::negated(&number).ok_or_else(overflow) } else { Ok(number) }
}
