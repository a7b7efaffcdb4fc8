//! Rounding. Exact numbers go through 256 bits, so that only a result can overflow.

use std::sync::Arc;

use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, Decimal128Array};
use arrow_buffer::i256;
use ninecell_model::expr::Rounding;
use ninecell_model::{DataType, Decimal, InputError};

use super::operand::{DECIMAL_END, Operand, decimals, malformed, overflow, scale};

/// The exponent is at most 76.
pub(super) fn power_of_ten(exponent: u32) -> i256 {
    i256::from_i128(10).wrapping_pow(exponent)
}

/// The units of a decimal, if there are few enough digits.
pub(super) fn narrow(units: i256) -> Result<i128, InputError> {
    units.to_i128().filter(|units| units.unsigned_abs() < DECIMAL_END.unsigned_abs()).ok_or_else(overflow)
}

/// The divisor is not zero.
pub(super) fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> i256 {
    let quotient = dividend.wrapping_div(divisor);
    let rest = (dividend - quotient * divisor).wrapping_abs();
    let is_negative = dividend.is_negative() != divisor.is_negative();
    let moves_outward = match rounding {
        Rounding::Nearest => rest + rest >= divisor.wrapping_abs(),
        Rounding::Floor => is_negative && rest != i256::ZERO,
        Rounding::Ceiling => !is_negative && rest != i256::ZERO,
    };
    match (moves_outward, is_negative) {
        (false, _) => quotient,
        (true, false) => quotient + i256::ONE,
        (true, true) => quotient - i256::ONE,
    }
}

/// A function that rounds units with `from` places to `to` places. The result has no fewer than none.
pub(super) fn rescaler(from: u8, to: i8, rounding: Rounding) -> impl Fn(i128) -> Result<i128, InputError> {
    let dropped = (i32::from(from) - i32::from(to)).max(0);
    let added = i32::from(to.max(0)) - (i32::from(from) - dropped);
    let (divisor, factor) = (power_of_ten(dropped as u32), power_of_ten(added as u32));
    move |units| {
        let units = i256::from_i128(units);
        narrow(if dropped == 0 { units } else { divide(units, divisor, rounding) } * factor)
    }
}

pub(super) fn round(values: &Operand, rounding: Rounding, places: i8) -> Result<ArrayRef, InputError> {
    match values.data_type()? {
        _ if places.unsigned_abs() > Decimal::DIGITS_MAX => Err(malformed("it rounds to too many places")),
        DataType::Float => {
            let power = 10f64.powi(places.abs().into());
            Ok(Arc::new(values.floats()?.unary::<_, Float64Type>(|number| {
                let scaled = if places < 0 { number / power } else { number * power };
                let whole = match rounding {
                    // Such a number has no digits to lose, and scaling it back might change it.
                    _ if scaled.abs() >= (1u64 << 52) as f64 => return number,
                    Rounding::Nearest if places == 0 => scaled.round_ties_even(),
                    Rounding::Nearest => scaled.round(),
                    Rounding::Floor => scaled.floor(),
                    Rounding::Ceiling => scaled.ceil(),
                };
                0.0 + if places < 0 { whole * power } else { whole / power }
            })))
        }
        own @ (DataType::Int | DataType::Decimal { .. }) => {
            let units: Decimal128Array =
                values.units(1)?.try_unary(rescaler(scale(own), places, rounding))?;
            Ok(decimals(units, places.max(0) as u8))
        }
        other => Err(malformed(format_args!("it rounds {other}"))),
    }
}
