//! Types and single values, and how they are written as text.

mod calendar;

use std::fmt;
use std::str::FromStr;

use chrono::{DateTime, NaiveDate, SecondsFormat};
use ninecell_geo::Geometry;
use serde::{Deserialize, Serialize};

use self::calendar::{parse_date, parse_timestamp};
use crate::{InputError, invalid};

/// The type of a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DataType {
    /// True or false.
    Bool,
    /// A signed 64-bit integer.
    Int,
    /// A finite 64-bit floating-point number.
    Float,
    /// An exact number of up to 38 digits.
    Decimal {
        /// How many of the digits follow the point.
        scale: u8,
    },
    /// UTF-8 text.
    Text,
    /// A calendar day.
    Date,
    /// An instant, to the microsecond.
    Timestamp,
    /// A JSON document, kept as its text.
    Json,
    /// A point, a line, a polygon or several of one of these.
    Geometry,
}

/// An exact number: `units` divided by ten to the power `scale`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Decimal {
    /// The digits, as a whole number.
    pub units: i128,
    /// How many of the digits follow the point.
    pub scale: u8,
}

/// One field of a row.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Value {
    /// No value.
    Null,
    /// True or false.
    Bool(bool),
    /// An integer.
    Int(i64),
    /// A floating-point number.
    Float(f64),
    /// An exact number.
    Decimal(Decimal),
    /// Text.
    Text(String),
    /// Days since 1970-01-01.
    Date(i32),
    /// Microseconds since 1970-01-01 00:00 UTC.
    Timestamp(i64),
    /// The text of a JSON document.
    Json(String),
    /// A shape.
    Geometry(Geometry),
}

impl DataType {
    /// Reads a value of this type as people write it. A timestamp without a zone is UTC.
    ///
    /// ```
    /// use ninecell_model::{DataType, Value};
    ///
    /// assert_eq!(DataType::Date.parse("1970-01-03")?, Value::Date(2));
    /// assert!(DataType::Float.parse("NaN").is_err());
    /// # Ok::<(), ninecell_model::InputError>(())
    /// ```
    #[inline]
    pub fn parse(self, text: &str) -> Result<Value, InputError> {
        let bare = text.trim_ascii();
        let value = match self {
            Self::Bool if bare.eq_ignore_ascii_case("true") => Some(Value::Bool(true)),
            Self::Bool => bare.eq_ignore_ascii_case("false").then_some(Value::Bool(false)),
            Self::Int => bare.parse().ok().map(Value::Int),
            Self::Float => bare.parse().ok().filter(|number: &f64| number.is_finite()).map(Value::Float),
            Self::Decimal { scale } => Decimal::parse_at(bare, scale).map(Value::Decimal),
            Self::Text => Some(Value::Text(text.to_owned())),
            Self::Date => parse_date(bare).map(Value::Date),
            Self::Timestamp => parse_timestamp(bare).map(Value::Timestamp),
            Self::Json => {
                serde_json::from_str::<serde::de::IgnoredAny>(bare).ok().map(|_| Value::Json(bare.into()))
            }
            Self::Geometry => Some(Value::Geometry(bare.parse()?)),
        };
        value.ok_or_else(|| self.mismatch(text))
    }

    /// Whether its values cannot be compared or sorted.
    pub fn is_unordered(self) -> bool {
        matches!(self, Self::Json | Self::Geometry)
    }

    #[cold]
    fn mismatch(self, text: &str) -> InputError {
        let expected = match self {
            Self::Bool => "true or false".into(),
            Self::Int => "a whole number of up to 64 bits".into(),
            Self::Float => "a finite number".into(),
            Self::Decimal { scale } => format!("a number with at most {scale} decimal places"),
            Self::Text => "text".into(),
            Self::Date => "a date such as 2024-12-31".into(),
            Self::Timestamp => {
                "a timestamp such as 2024-12-31T23:59:59Z, with at most six decimal places".into()
            }
            Self::Json => "JSON".into(),
            Self::Geometry => "a geometry".into(),
        };
        let shown: String = text.chars().take(60).collect();
        invalid!("{shown:?} is not {expected}")
    }
}

impl FromStr for DataType {
    type Err = InputError;

    fn from_str(name: &str) -> Result<Self, InputError> {
        let lower = name.trim().to_ascii_lowercase();
        let scale = lower.strip_prefix("decimal(").and_then(|rest| rest.strip_suffix(')')?.parse().ok());
        let plain = [
            Self::Bool,
            Self::Int,
            Self::Float,
            Self::Text,
            Self::Date,
            Self::Timestamp,
            Self::Json,
            Self::Geometry,
        ];
        scale
            .filter(|&scale| scale <= Decimal::DIGITS_MAX)
            .map(|scale| Self::Decimal { scale })
            .or_else(|| plain.into_iter().find(|known| known.to_string() == lower))
            .ok_or_else(|| {
                invalid!("{name:?} is not a type; the types are bool, int, float, decimal(PLACES), text, date, timestamp, json and geometry")
            })
    }
}

impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::Int => "int",
            Self::Float => "float",
            Self::Decimal { scale } => return write!(f, "decimal({scale})"),
            Self::Text => "text",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::Json => "json",
            Self::Geometry => "geometry",
        })
    }
}

impl Decimal {
    /// The most digits that a decimal has.
    pub const DIGITS_MAX: u8 = 38;

    /// Reads digits with an optional sign and point, keeping as many places as are written.
    pub fn parse(text: &str) -> Option<Self> {
        let places = text.split_once('.').map_or(0, |(_, fraction)| fraction.len());
        Self::parse_at(text, places.try_into().ok()?)
    }

    /// Reads a number as having `scale` places. Zeros beyond them do not count towards its digits.
    #[inline]
    fn parse_at(text: &str, scale: u8) -> Option<Self> {
        const ROOM_FOR_A_DIGIT: i128 = 10i128.pow(Decimal::DIGITS_MAX as u32 - 1);
        let append =
            |units: i128, digit: u8| (units < ROOM_FOR_A_DIGIT).then(|| units * 10 + i128::from(digit));
        let (mut units, mut has_digits, mut places_left) = (0, false, None);
        for byte in text.strip_prefix(['-', '+']).unwrap_or(text).bytes() {
            match (byte, places_left) {
                (b'.', None) => places_left = Some(scale),
                (b'0', Some(0)) => {}
                (b'0'..=b'9', None | Some(1..)) => {
                    units = append(units, byte - b'0')?;
                    places_left = places_left.map(|left| left - 1);
                }
                _ => return None,
            }
            has_digits |= byte != b'.';
        }
        units = (0..places_left.unwrap_or(scale)).try_fold(units, |units, _| append(units, 0))?;
        let units = if text.starts_with('-') { -units } else { units };
        (has_digits && scale <= Self::DIGITS_MAX).then_some(Self { units, scale })
    }

    /// The same number with `scale` places, or `None` if a digit would be lost.
    pub fn rescale(self, scale: u8) -> Option<Self> {
        let factor = 10i128.checked_pow(self.scale.abs_diff(scale).into())?;
        let units = if scale >= self.scale {
            self.units.checked_mul(factor)?
        } else {
            (self.units % factor == 0).then_some(self.units / factor)?
        };
        let fits = scale <= Self::DIGITS_MAX && units.unsigned_abs() < 10u128.pow(Self::DIGITS_MAX.into());
        fits.then_some(Self { units, scale })
    }
}

impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let scale = usize::from(self.scale);
        let digits = format!("{:0>width$}", self.units.unsigned_abs(), width = scale + 1);
        let (whole, fraction) = digits.split_at(digits.len() - scale);
        let (sign, point) = (if self.units < 0 { "-" } else { "" }, if scale > 0 { "." } else { "" });
        write!(f, "{sign}{whole}{point}{fraction}")
    }
}

impl Value {
    /// The value's type. NULL has none.
    pub fn data_type(&self) -> Option<DataType> {
        Some(match self {
            Self::Null => return None,
            Self::Bool(_) => DataType::Bool,
            Self::Int(_) => DataType::Int,
            Self::Float(_) => DataType::Float,
            Self::Decimal(decimal) => DataType::Decimal { scale: decimal.scale },
            Self::Text(_) => DataType::Text,
            Self::Date(_) => DataType::Date,
            Self::Timestamp(_) => DataType::Timestamp,
            Self::Json(_) => DataType::Json,
            Self::Geometry(_) => DataType::Geometry,
        })
    }

    /// About the memory that it holds beside itself.
    pub fn heap_bytes(&self) -> usize {
        match self {
            Self::Text(text) | Self::Json(text) => text.len(),
            Self::Geometry(geometry) => geometry.as_bytes().len(),
            _ => 0,
        }
    }

    /// The same value in another type, where nothing is lost: a number as another kind of number, a date
    /// as a timestamp, or text as a date, a timestamp, a decimal, JSON or a geometry.
    pub fn convert(&self, to: DataType) -> Result<Value, InputError> {
        let Some(from) = self.data_type() else { return Ok(Value::Null) };
        let converted = match (self, to) {
            (Self::Text(text) | Self::Json(text), DataType::Json) => return to.parse(text),
            _ if from == to => Some(self.clone()),
            (&Self::Int(whole), DataType::Float) => {
                (whole as f64 as i128 == i128::from(whole)).then_some(Self::Float(whole as f64))
            }
            // The text of a large float is rounded to the fewest digits that identify it.
            (&Self::Float(number), DataType::Int) => {
                i64::try_from(number as i128).ok().filter(|_| number.fract() == 0.0).map(Self::Int)
            }
            (Self::Float(number), DataType::Decimal { .. }) => return to.parse(&number.to_string()),
            (Self::Decimal(_), DataType::Float) => {
                to.parse(&self.to_string()).ok().filter(|float| float.convert(from).as_ref() == Ok(self))
            }
            (Self::Decimal(decimal), DataType::Int) => {
                decimal.rescale(0).and_then(|whole| whole.units.try_into().ok()).map(Self::Int)
            }
            (Self::Int(_) | Self::Decimal(_), DataType::Decimal { .. })
            | (Self::Date(_), DataType::Timestamp)
            | (
                Self::Text(_),
                DataType::Date | DataType::Timestamp | DataType::Decimal { .. } | DataType::Geometry,
            ) => {
                return to.parse(&self.to_string());
            }
            _ => None,
        };
        converted.ok_or_else(|| invalid!("expected {to}, found the {from} {:.60}", self.to_string()))
    }
}

/// The text that [`DataType::parse`] reads back as the same value. NULL is empty.
impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Null => Ok(()),
            Self::Bool(flag) => flag.fmt(f),
            Self::Int(whole) => whole.fmt(f),
            Self::Float(number) if *number == 0.0 || (1e-9..1e19).contains(&number.abs()) => number.fmt(f),
            Self::Float(number) => write!(f, "{number:e}"),
            Self::Decimal(decimal) => decimal.fmt(f),
            Self::Text(text) | Self::Json(text) => text.fmt(f),
            Self::Geometry(geometry) => geometry.fmt(f),
            Self::Date(days) => match NaiveDate::from_epoch_days(*days) {
                Some(date) => date.fmt(f),
                None => write!(f, "{days} days after 1970"),
            },
            Self::Timestamp(micros) => match DateTime::from_timestamp_micros(*micros) {
                Some(instant) => f.write_str(&instant.to_rfc3339_opts(SecondsFormat::AutoSi, true)),
                None => write!(f, "{micros} microseconds after 1970"),
            },
        }
    }
}

macro_rules! value_from {
    ($($source:ty => $variant:ident),*) => {$(
        impl From<$source> for Value {
            fn from(value: $source) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}
value_from!(bool => Bool, i32 => Int, u32 => Int, i64 => Int, f64 => Float, Decimal => Decimal, &str => Text, String => Text, Geometry => Geometry);

impl<T: Into<Value>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Into::into)
    }
}

macro_rules! value_into {
    ($($variant:ident => $target:ty as $name:literal),*) => {$(
        impl TryFrom<Value> for $target {
            type Error = InputError;

            fn try_from(value: Value) -> Result<Self, InputError> {
                Option::try_from(value)?.ok_or_else(|| invalid!("expected {}, found NULL", $name))
            }
        }

        impl TryFrom<Value> for Option<$target> {
            type Error = InputError;

            fn try_from(value: Value) -> Result<Self, InputError> {
                match (value.data_type(), value) {
                    (None, _) => Ok(None),
                    (_, Value::$variant(inner)) => Ok(Some(inner)),
                    (Some(found), _) => Err(invalid!("expected {}, found {found}", $name)),
                }
            }
        }
    )*};
}
value_into!(Bool => bool as "bool", Int => i64 as "int", Float => f64 as "float", Decimal => Decimal as "decimal", Text => String as "text", Geometry => Geometry as "geometry");
