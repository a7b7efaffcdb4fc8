//! The values that steps take and give, and the conversions that bring two of them to one type.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{
    Array, ArrayRef, BooleanArray, Datum, Decimal128Array, Float64Array, Int64Array, UInt32Array,
};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{ArrowError, DataType as ArrowType, TimeUnit};
use ninecell_model::{ColumnBuilder, DataType, Decimal, InputError, Value, invalid};

use super::limits::HELD_BYTES_MAX;

pub(super) const DAY_MICROSECONDS: i64 = 86_400_000_000;
/// The units of every decimal are smaller than this.
pub(crate) const DECIMAL_END: i128 = 10i128.pow(Decimal::DIGITS_MAX as u32);

/// A value for each row, or one for them all.
#[derive(Clone)]
pub(crate) struct Operand {
    pub(super) array: ArrayRef,
    pub(super) is_scalar: bool,
}

impl Datum for Operand {
    fn get(&self) -> (&dyn Array, bool) {
        (self.array.as_ref(), self.is_scalar)
    }
}

impl Operand {
    pub(crate) fn column(array: ArrayRef) -> Self {
        Self { array, is_scalar: false }
    }

    pub(super) fn constant(value: &Value, data_type: DataType) -> Result<Self, InputError> {
        let array: ArrayRef = match (value, data_type) {
            // This is the commonest constant, and a builder would allocate more.
            (&Value::Int(whole), _) => Arc::new(Int64Array::from(vec![whole])),
            (Value::Float(number), _) if !number.is_finite() => {
                return Err(malformed("a number is not finite"));
            }
            (_, DataType::Decimal { scale }) if scale > Decimal::DIGITS_MAX => {
                return Err(malformed("a decimal has too many places"));
            }
            _ => {
                let mut builder = ColumnBuilder::new(data_type, 1);
                builder.push(value)?;
                builder.finish()
            }
        };
        Ok(Self { array, is_scalar: true })
    }

    /// JSON counts as text, since arrays do not tell them apart.
    pub(crate) fn data_type(&self) -> Result<DataType, InputError> {
        Ok(match *self.array.data_type() {
            ArrowType::Boolean => DataType::Bool,
            ArrowType::Int64 => DataType::Int,
            ArrowType::Float64 => DataType::Float,
            ArrowType::Decimal128(_, scale @ 0..=38) => DataType::Decimal { scale: scale as u8 },
            ArrowType::Utf8 => DataType::Text,
            ArrowType::Date32 => DataType::Date,
            ArrowType::Timestamp(TimeUnit::Microsecond, None) => DataType::Timestamp,
            ArrowType::Binary => DataType::Geometry,
            _ => return Err(malformed("it reads a system column")),
        })
    }

    /// Values that derive from these, one for one.
    pub(super) fn with(&self, array: impl Array + 'static) -> Self {
        Self { array: Arc::new(array), is_scalar: self.is_scalar }
    }

    /// The bytes of text or of geometries in `rows` rows.
    pub(super) fn text_bytes(&self, rows: usize) -> usize {
        let offsets = match self.array.data_type() {
            ArrowType::Utf8 => self.array.as_string::<i32>().value_offsets(),
            ArrowType::Binary => self.array.as_binary::<i32>().value_offsets(),
            _ => return 0,
        };
        (offsets[self.array.len()] - offsets[0]) as usize * if self.is_scalar { rows } else { 1 }
    }

    /// One value for each row.
    pub(super) fn spread(&self, rows: usize) -> Result<ArrayRef, InputError> {
        if !self.is_scalar {
            return Ok(self.array.clone());
        }
        // `count(*)` counts this constant.
        if self.array.as_boolean_opt().is_some_and(|flag| flag.true_count() == 1) {
            return Ok(Arc::new(BooleanArray::from(BooleanBuffer::new_set(rows))));
        }
        check_held(self.text_bytes(rows))?;
        arrow_select::take::take(&self.array, &UInt32Array::from(vec![0; rows]), None).map_err(failed)
    }

    /// The whole numbers in which the values are kept, times `factor`. A product that overflows stops at a
    /// bound that lies beyond every decimal, so it keeps its order among them.
    pub(crate) fn units(&self, factor: i128) -> Result<Decimal128Array, InputError> {
        let (array, scaled) = (&self.array, |units: i128| units.saturating_mul(factor));
        Ok(match self.data_type()? {
            DataType::Int => array.as_primitive::<Int64Type>().unary(|whole| scaled(whole.into())),
            DataType::Decimal { .. } if factor == 1 => array.as_primitive().clone(),
            DataType::Decimal { .. } => array.as_primitive::<Decimal128Type>().unary(scaled),
            DataType::Date => array.as_primitive::<Date32Type>().unary(|days| scaled(days.into())),
            DataType::Timestamp => {
                array.as_primitive::<TimestampMicrosecondType>().unary(|micros| scaled(micros.into()))
            }
            other => return Err(malformed(format_args!("{other} is not an exact number"))),
        })
    }

    /// The nearest floats. Zero loses its sign, as Arrow holds -0.0 to be less than 0.0.
    pub(crate) fn floats(&self) -> Result<Float64Array, InputError> {
        let array = &self.array;
        Ok(match self.data_type()? {
            DataType::Int => array.as_primitive::<Int64Type>().unary(|whole| whole as f64),
            DataType::Float => array.as_primitive::<Float64Type>().unary(|number| number + 0.0),
            DataType::Decimal { scale } => {
                array.as_primitive::<Decimal128Type>().unary(|units| nearest_float(Decimal { units, scale }))
            }
            other => return Err(malformed(format_args!("{other} is not a number"))),
        })
    }
}

/// How many digits follow the point in an int or a decimal.
pub(super) fn scale(data_type: DataType) -> u8 {
    if let DataType::Decimal { scale } = data_type { scale } else { 0 }
}

/// What the units of an int or a decimal are multiplied by to have at least the places of `peer`.
pub(super) fn factor(own: DataType, peer: DataType) -> i128 {
    10i128.pow(scale(peer).saturating_sub(scale(own)).into())
}

pub(super) fn nearest_float(decimal: Decimal) -> f64 {
    // Within these bounds both sides of the division are exact, so it rounds once.
    if decimal.units.unsigned_abs() < 1 << 53 && decimal.scale <= 18 {
        decimal.units as i64 as f64 / 10i64.pow(decimal.scale.into()) as f64
    } else {
        decimal.to_string().parse().expect("a decimal is written as a number")
    }
}

pub(crate) fn as_condition(array: &ArrayRef) -> Result<&BooleanArray, InputError> {
    array.as_boolean_opt().ok_or_else(|| malformed("a value is used as a condition"))
}

/// The rows in which `condition` is `value`, and so is not NULL.
pub(crate) fn rows_with(condition: &BooleanArray, value: bool) -> BooleanBuffer {
    let rows = if value { condition.values().clone() } else { !condition.values() };
    match condition.nulls() {
        Some(valid) => &rows & valid.inner(),
        None => rows,
    }
}

/// A fault that no parsed expression has.
pub(crate) fn malformed(fault: impl std::fmt::Display) -> InputError {
    invalid!("the expression is malformed: {fault}")
}

pub(crate) fn failed(error: ArrowError) -> InputError {
    match error {
        ArrowError::DivideByZero => invalid!("division by zero"),
        ArrowError::ArithmeticOverflow(_) => overflow(),
        other => malformed(other),
    }
}

pub(crate) fn overflow() -> InputError {
    invalid!("arithmetic overflow")
}

pub(super) fn check_held(bytes: usize) -> Result<(), InputError> {
    if bytes > HELD_BYTES_MAX {
        return Err(invalid!(
            "the expressions make too much data at once; the limit is {HELD_BYTES_MAX} bytes"
        ));
    }
    Ok(())
}

/// Labels units as decimals with `scale` places.
pub(crate) fn decimals(units: Decimal128Array, scale: u8) -> ArrayRef {
    Arc::new(units.with_data_type(DataType::Decimal { scale }.arrow()))
}
