//! Between single values and Arrow arrays, which are the decoded form of a column.

use std::sync::Arc;

use arrow_array::builder::{
    BinaryBuilder, BooleanBuilder, Date32Builder, Decimal128Builder, Float64Builder, Int64Builder,
    StringBuilder, TimestampMicrosecondBuilder,
};
use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef};
use arrow_schema::{DataType as ArrowType, TimeUnit};
use ninecell_geo::Geometry;

use crate::{DataType, Decimal, InputError, Value};

impl DataType {
    /// The type of the arrays that hold such a column.
    pub fn arrow(self) -> ArrowType {
        match self {
            Self::Bool => ArrowType::Boolean,
            Self::Int => ArrowType::Int64,
            Self::Float => ArrowType::Float64,
            Self::Decimal { scale } => ArrowType::Decimal128(Decimal::DIGITS_MAX, scale as i8),
            Self::Text | Self::Json => ArrowType::Utf8,
            Self::Date => ArrowType::Date32,
            Self::Timestamp => ArrowType::Timestamp(TimeUnit::Microsecond, None),
            Self::Geometry => ArrowType::Binary,
        }
    }
}

/// One value of `array`, which must hold a column of `data_type`.
#[inline]
pub fn value_at(array: &dyn Array, data_type: DataType, row: usize) -> Value {
    if array.is_null(row) {
        return Value::Null;
    }
    match data_type {
        DataType::Bool => Value::Bool(array.as_boolean().value(row)),
        DataType::Int => Value::Int(array.as_primitive::<Int64Type>().value(row)),
        DataType::Float => Value::Float(array.as_primitive::<Float64Type>().value(row)),
        DataType::Decimal { scale } => {
            Value::Decimal(Decimal { units: array.as_primitive::<Decimal128Type>().value(row), scale })
        }
        DataType::Text => Value::Text(array.as_string::<i32>().value(row).to_owned()),
        DataType::Date => Value::Date(array.as_primitive::<Date32Type>().value(row)),
        DataType::Timestamp => Value::Timestamp(array.as_primitive::<TimestampMicrosecondType>().value(row)),
        DataType::Json => Value::Json(array.as_string::<i32>().value(row).to_owned()),
        DataType::Geometry => Value::Geometry(Geometry::from_checked(array.as_binary::<i32>().value(row))),
    }
}

/// Collects the values of one column into an array.
#[derive(Debug)]
pub struct ColumnBuilder {
    data_type: DataType,
    values: Values,
}

#[derive(Debug)]
enum Values {
    Bool(BooleanBuilder),
    Int(Int64Builder),
    Float(Float64Builder),
    Decimal(Decimal128Builder),
    Text(StringBuilder),
    Date(Date32Builder),
    Timestamp(TimestampMicrosecondBuilder),
    Geometry(BinaryBuilder),
}

macro_rules! each_builder {
    ($values:expr, $builder:ident => $body:expr) => {
        match $values {
            Values::Bool($builder) => $body,
            Values::Int($builder) => $body,
            Values::Float($builder) => $body,
            Values::Decimal($builder) => $body,
            Values::Text($builder) => $body,
            Values::Date($builder) => $body,
            Values::Timestamp($builder) => $body,
            Values::Geometry($builder) => $body,
        }
    };
}

impl ColumnBuilder {
    /// An empty column with room for `rows`.
    pub fn new(data_type: DataType, rows: usize) -> Self {
        let values = match data_type {
            DataType::Bool => Values::Bool(BooleanBuilder::with_capacity(rows)),
            DataType::Int => Values::Int(Int64Builder::with_capacity(rows)),
            DataType::Float => Values::Float(Float64Builder::with_capacity(rows)),
            DataType::Decimal { .. } => {
                Values::Decimal(Decimal128Builder::with_capacity(rows).with_data_type(data_type.arrow()))
            }
            DataType::Text | DataType::Json => Values::Text(StringBuilder::with_capacity(rows, rows * 8)),
            DataType::Date => Values::Date(Date32Builder::with_capacity(rows)),
            DataType::Timestamp => Values::Timestamp(TimestampMicrosecondBuilder::with_capacity(rows)),
            DataType::Geometry => Values::Geometry(BinaryBuilder::with_capacity(rows, 0)),
        };
        Self { data_type, values }
    }

    /// Appends `value`, [converted](Value::convert) if need be. An error appends nothing.
    #[inline]
    pub fn push(&mut self, value: &Value) -> Result<(), InputError> {
        let converted;
        let value = if value.data_type() == Some(self.data_type) && self.data_type != DataType::Json {
            value
        } else {
            converted = value.convert(self.data_type)?;
            &converted
        };
        match (&mut self.values, value) {
            (Values::Bool(column), Value::Bool(flag)) => column.append_value(*flag),
            (Values::Int(column), Value::Int(whole)) => column.append_value(*whole),
            (Values::Float(column), Value::Float(number)) => column.append_value(*number),
            (Values::Decimal(column), Value::Decimal(decimal)) => column.append_value(decimal.units),
            (Values::Text(column), Value::Text(text) | Value::Json(text)) => column.append_value(text),
            (Values::Date(column), Value::Date(days)) => column.append_value(*days),
            (Values::Timestamp(column), Value::Timestamp(micros)) => column.append_value(*micros),
            (Values::Geometry(column), Value::Geometry(shape)) => column.append_value(shape.as_bytes()),
            (values, Value::Null) => each_builder!(values, column => column.append_null()),
            (_, other) => unreachable!("{other:?} was converted to {}", self.data_type),
        }
        Ok(())
    }

    /// Appends the value that `text` [spells](DataType::parse). An error appends nothing.
    #[inline]
    pub fn push_text(&mut self, text: &str) -> Result<(), InputError> {
        match (&mut self.values, self.data_type) {
            (Values::Text(column), DataType::Text) => {
                column.append_value(text);
                Ok(())
            }
            _ => self.push(&self.data_type.parse(text)?),
        }
    }

    /// Takes the values so far, and leaves the builder empty.
    pub fn finish(&mut self) -> ArrayRef {
        each_builder!(&mut self.values, column => Arc::new(column.finish()))
    }
}
