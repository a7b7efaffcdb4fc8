//! How a file writes numbers, and the values that its fields spell.

use ninecell_model::{DataType, Decimal, InputError, Value, invalid};

use crate::read::{Field, Kind};

/// The character before a number's fraction. A file is taken to use one throughout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum DecimalMark {
    Point,
    Comma,
}

/// What a field that looks like a number says of its column.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Numeral {
    /// An integer, written in the one way in which it is printed.
    Whole(i64),
    /// A number that is not a code: `2.5` or `1e-5`.
    Fraction,
    /// A number that could as well be a code: `1E4` or `+4722334455`.
    Doubtful,
}

impl DecimalMark {
    /// The mark in `text`, if that is a number which can be read in only one way.
    pub(super) fn shown_by(text: &str) -> Option<Self> {
        let (mark, other) =
            if text.contains(',') { (Self::Comma, Self::Point) } else { (Self::Point, Self::Comma) };
        let is_fraction = text.contains([',', '.']) && mark.numeral(text) == Some(Numeral::Fraction);
        (is_fraction && !other.may_group_thousands(text)).then_some(mark)
    }

    /// The mark in `field`. A number that a format has typed is written with a point.
    #[inline]
    pub(super) fn of(self, field: Field<'_>) -> Self {
        if field.kind == Kind::Scalar { Self::Point } else { self }
    }

    /// Reads `field` as a value of a type that is already decided.
    #[inline]
    pub(super) fn parse(self, field: Field<'_>, data_type: DataType) -> Result<Value, InputError> {
        match (field.kind, data_type) {
            (Kind::Null, _) => Ok(Value::Null),
            (Kind::String, DataType::Json) => {
                Ok(Value::Json(serde_json::Value::from(field.text).to_string()))
            }
            _ if field.text.is_empty() && data_type != DataType::Text => Ok(Value::Null),
            // SQLite and GDAL write booleans so, and a column of integers with gaps in it often became one of floats.
            (_, DataType::Bool) if matches!(field.text, "0" | "1") => Ok(Value::Bool(field.text == "1")),
            (_, DataType::Int) if let Some(whole) = field.text.strip_suffix(".0") => data_type.parse(whole),
            (_, DataType::Float | DataType::Decimal { .. })
                if self.of(field).may_group_thousands(field.text) =>
            {
                Err(invalid!("{:?} could have a thousands separator or a decimal mark", field.text))
            }
            (_, DataType::Float | DataType::Decimal { .. }) => with_point(field.text, |text| {
                data_type.parse(text).ok().or_else(|| scientific(text, data_type))
            })
            .map_or_else(|| data_type.parse(field.text), Ok),
            _ => data_type.parse(field.text),
        }
    }

    /// Classifies `text` if a number would keep all that it says, which is not so of `00501`.
    #[inline]
    pub(super) fn numeral(self, text: &str) -> Option<Numeral> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (whole, rest) = split_digits(unsigned);
        if whole.len() > 1 && whole.starts_with('0') {
            return None;
        }
        let after_mark = match rest.as_bytes().first() {
            None if text.starts_with('+') || text == "-0" => {
                return (1..=15).contains(&whole.len()).then_some(Numeral::Doubtful);
            }
            None => return text.parse().ok().map(Numeral::Whole),
            Some(b'.') if self == Self::Point || !self.may_group_thousands(text) => Some(&rest[1..]),
            Some(b',') if self == Self::Comma => Some(&rest[1..]),
            Some(_) => None,
        };
        let (fraction, exponent) = after_mark.map_or(("", rest), split_digits);
        let is_lost =
            |number: f64| number == 0.0 && whole.bytes().chain(fraction.bytes()).any(|digit| digit != b'0');
        if exponent.is_empty() {
            (!fraction.is_empty() && whole.len() <= 16).then_some(Numeral::Fraction)
        } else if float(text).is_none_or(is_lost) || !exponent.starts_with(['e', 'E']) {
            None
        } else if after_mark.is_some() || exponent.contains(['-', '+']) {
            Some(Numeral::Fraction)
        } else {
            Some(Numeral::Doubtful)
        }
    }

    /// Whether `text` is like `1,234`, with the mark that this file does not use for fractions.
    fn may_group_thousands(self, text: &str) -> bool {
        let other = if self == Self::Point { ',' } else { '.' };
        let (whole, rest) = split_digits(text.trim_ascii().trim_start_matches(['-', '+']));
        let is_group = |rest: &str| rest.len() == 3 && split_digits(rest).1.is_empty();
        (1..=3).contains(&whole.len())
            && !whole.starts_with('0')
            && rest.strip_prefix(other).is_some_and(is_group)
    }
}

/// Reads a finite number with either mark. That suits coordinates, which never reach a thousand.
#[inline]
pub(super) fn float(text: &str) -> Option<f64> {
    with_point(text.trim_ascii(), |text| text.parse().ok()).filter(|number: &f64| number.is_finite())
}

/// Reads a decimal such as `1.5E-03`, as spreadsheets write small and large ones, if no digit is lost.
#[cold]
fn scientific(text: &str, data_type: DataType) -> Option<Value> {
    let DataType::Decimal { scale } = data_type else { return None };
    let (digits, exponent) = text.split_once(['e', 'E'])?;
    let digits = Decimal::parse(digits)?;
    let places = i32::from(digits.scale) - i32::from(exponent.parse::<i8>().ok()?);
    let units = digits.units.checked_mul(10i128.checked_pow(places.min(0).unsigned_abs())?)?;
    Decimal { units, scale: places.max(0) as u8 }.rescale(scale).map(Value::Decimal)
}

/// Gives `text` to `parse` as it is, and then with its comma made a point.
#[inline]
fn with_point<T>(text: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
    parse(text).or_else(|| {
        let mut buffer = [0; 64];
        let copy = buffer.get_mut(..text.len())?;
        copy.copy_from_slice(text.as_bytes());
        *copy.iter_mut().find(|byte| **byte == b',')? = b'.';
        parse(str::from_utf8(copy).ok()?)
    })
}

#[inline]
fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}
