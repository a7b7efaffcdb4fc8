//! Constants: how they are read, and how they take the type of what they are compared with.

use ninecell_model::{DataType, Decimal, InputError, Value, invalid};

use super::operand::{DAY_MICROSECONDS, DECIMAL_END, nearest_float};

/// Reads an unsigned number as an int, else as a decimal. It is a float only if no decimal holds it.
pub(super) fn number(text: &str) -> Result<Value, InputError> {
    if let Ok(whole) = text.parse() {
        return Ok(Value::Int(whole));
    }
    if let Some(as_written) = Decimal::parse(text) {
        return Ok(Value::Decimal(as_written));
    }
    let out_of_range = || invalid!("the number {text:.60} is out of range");
    let (mantissa, exponent) = text.split_once(['e', 'E']).unwrap_or((text, "0"));
    let exponent: i32 = exponent.parse().map_err(|_| out_of_range())?;
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = format!("{whole}{fraction}");
    let significant = digits.trim_matches('0');
    if significant.is_empty() {
        return Ok(Value::Decimal(Decimal { units: 0, scale: 0 }));
    }
    if significant.len() > Decimal::DIGITS_MAX.into() {
        return Err(invalid!(
            "the number {text:.60} has too many digits; the limit is {}",
            Decimal::DIGITS_MAX
        ));
    }
    let power = i64::from(exponent) + whole.len() as i64 - digits.trim_end_matches('0').len() as i64;
    let exact = || {
        let factor = 10i128.checked_pow(power.max(0).try_into().ok()?)?;
        let units = significant.parse::<i128>().ok()?.checked_mul(factor)?;
        let scale = (-power).max(0).try_into().ok()?;
        Decimal { units, scale }.rescale(scale).map(Value::Decimal)
    };
    let rounded = || text.parse().ok().filter(|&number: &f64| number.is_finite() && number != 0.0);
    exact().or_else(|| rounded().map(Value::Float)).ok_or_else(out_of_range)
}

/// The negative of a constant, if it is a number.
pub(super) fn negated(value: &Value) -> Option<Value> {
    match *value {
        Value::Int(whole) => whole.checked_neg().map(Value::Int),
        Value::Float(number) => Some(Value::Float(-number)),
        Value::Decimal(Decimal { units, scale }) => Some(Value::Decimal(Decimal { units: -units, scale })),
        _ => None,
    }
}

/// The constant that stands for `value` beside something of type `peer`.
///
/// It has that type if any value of the type equals it. Beside a float, a number is rounded as it would
/// be on import, so that `0.1` finds the rows that were written as `0.1`.
pub(super) fn fit(value: Value, peer: DataType) -> Result<Value, InputError> {
    let exact = match value {
        Value::Int(whole) => Some(Decimal { units: whole.into(), scale: 0 }),
        Value::Decimal(decimal) => Some(decimal),
        _ => None,
    };
    let fitted = match (&value, peer) {
        (_, DataType::Int) => exact.and_then(|exact| exact.rescale(0)?.units.try_into().ok()).map(Value::Int),
        (_, DataType::Float) => exact.map(|exact| Value::Float(nearest_float(exact))),
        // A decimal would be rounded to meet a float, so the first number past every decimal stands in.
        (&Value::Float(number), DataType::Decimal { .. }) if number.abs() > 1.0 => {
            let units = DECIMAL_END * number.signum() as i128;
            Some(Value::Decimal(Decimal { units, scale: 0 }))
        }
        (Value::Float(_), DataType::Decimal { .. }) => {
            return Err(invalid!(
                "{value} has too many decimal places; the limit is {}",
                Decimal::DIGITS_MAX
            ));
        }
        (_, DataType::Decimal { scale }) => exact.and_then(|exact| exact.rescale(scale)).map(Value::Decimal),
        (Value::Text(text), DataType::Date | DataType::Timestamp) => {
            return fit(DataType::Timestamp.parse(text).or_else(|_| peer.parse(text))?, peer);
        }
        (&Value::Date(days), DataType::Timestamp) => {
            i64::from(days).checked_mul(DAY_MICROSECONDS).map(Value::Timestamp)
        }
        (&Value::Timestamp(micros), DataType::Date) => {
            (micros % DAY_MICROSECONDS == 0).then_some(Value::Date((micros / DAY_MICROSECONDS) as i32))
        }
        _ => None,
    };
    Ok(fitted.unwrap_or(value))
}
