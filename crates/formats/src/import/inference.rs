//! The narrowest type that loses nothing of any value in a column.

use ninecell_model::DataType;

use super::dates::{DateOrder, Evidence};
use super::notation::{DecimalMark, Numeral};
use crate::read::{Field, Kind, Place};

/// A float holds every integer up to this one.
const FLOAT_WHOLE_MAX: u64 = 1 << 53;
/// So many numbers in a row show that a column's first value was the odd one.
const NUMBERS_AFTER_SPOILER: u8 = 3;

/// What has been seen of a column.
#[derive(Debug, Clone, Default)]
pub(super) struct Guess {
    /// The type that holds the values so far.
    data_type: Option<DataType>,
    /// The type that the file declares, while the values keep to it.
    declared: Option<DataType>,
    pub(super) dates: Evidence,
    has_fraction: bool,
    has_large_integer: bool,
    /// The value that made text of a column that the user may expect to be something else.
    pub(super) spoiler: Option<(Place, String)>,
    /// A first value that is text, while only numbers have followed it, and how many have.
    suspect: Option<((Place, String), u8)>,
}

impl Guess {
    pub(super) fn new(declared: Option<DataType>) -> Self {
        let has_fraction = declared == Some(DataType::Float);
        // Integers are inferred anyway, to learn whether a float would hold them.
        Self {
            data_type: declared,
            declared: declared.filter(|&own| own != DataType::Int),
            has_fraction,
            ..Self::default()
        }
    }

    #[inline]
    pub(super) fn observe(
        &mut self,
        place: Place,
        field: Field<'_>,
        mark: DecimalMark,
        asked: Option<DateOrder>,
    ) {
        use DataType::{Date, Float, Int, Json, Text, Timestamp};
        let own = match (field.kind, self.declared, self.data_type) {
            (Kind::Null, ..) | (_, Some(Text), _) => return,
            (_, Some(declared), _) if mark.parse(field, declared).is_ok() => return,
            (_, Some(declared), _) if !matches!(declared, Date | Timestamp) => *self.declared.insert(Text),
            (Kind::Nested, None, _) => Json,
            (.., Some(Text | Json)) => return self.follow_suspect(field, mark),
            _ => self
                .type_of(field, mark.of(field))
                .or_else(|| self.dates.observe(place, field.text, asked))
                .unwrap_or(Text),
        };
        let wider = match (self.data_type.unwrap_or(own), own) {
            (_, Json) => Json,
            (Float, Int | Float) | (Int, Float) if self.has_large_integer => Text,
            (Int, Float) | (Float, Int) => Float,
            (Date, Timestamp) | (Timestamp, Date) => Timestamp,
            (known, own) if known == own => known,
            _ => Text,
        };
        let had_a_type = self.data_type.replace(wider).is_some();
        if wider == Text {
            let value = (place, format!("{:.60}", field.text));
            if had_a_type || is_formatted_figure(field.text) || begins_as_instant(field.text) {
                self.spoiler = Some(value);
            } else {
                self.suspect = Some((value, 0));
            }
        }
    }

    /// A column of numbers may begin with `NA`, or with its unit.
    #[inline]
    fn follow_suspect(&mut self, field: Field<'_>, mark: DecimalMark) {
        let Some((value, numbers)) = self.suspect.take_if(|((_, text), _)| text != field.text) else {
            return;
        };
        match (field.kind != Kind::String && mark.of(field).numeral(field.text).is_some())
            .then_some(numbers + 1)
        {
            Some(NUMBERS_AFTER_SPOILER) => self.spoiler = Some(value),
            numbers => self.suspect = numbers.map(|numbers| (value, numbers)),
        }
    }

    /// The column's type, unless it has no values.
    pub(super) fn data_type(&self) -> Option<DataType> {
        match self.data_type {
            Some(DataType::Float) if !self.has_fraction => Some(DataType::Text),
            other => other,
        }
    }

    #[inline]
    fn type_of(&mut self, Field { text, kind }: Field<'_>, mark: DecimalMark) -> Option<DataType> {
        // JSON has numbers and booleans of its own, so a string that looks like one is meant as text.
        if kind != Kind::String {
            match mark.numeral(text) {
                Some(Numeral::Whole(number)) => {
                    self.has_large_integer |= number.unsigned_abs() > FLOAT_WHOLE_MAX;
                    return Some(DataType::Int);
                }
                Some(numeral) => {
                    self.has_fraction |= numeral == Numeral::Fraction || kind == Kind::Scalar;
                    return Some(DataType::Float);
                }
                None if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => {
                    return Some(DataType::Bool);
                }
                None => {}
            }
        }
        // The parsers also take `1234-5-6`, which is more likely a code.
        match text.as_bytes() {
            [_, _, _, _, b'-', _, _, b'-', _, _] if DataType::Date.parse(text).is_ok() => {
                Some(DataType::Date)
            }
            [_, _, _, _, b'-', _, _, b'-', ..] if DataType::Timestamp.parse(text).is_ok() => {
                Some(DataType::Timestamp)
            }
            _ => None,
        }
    }
}

/// One with nanoseconds does, for example, which no timestamp holds.
fn begins_as_instant(text: &str) -> bool {
    text.get(.."2024-01-31T12:00:00".len()).is_some_and(|start| DataType::Timestamp.parse(start).is_ok())
}

/// Whether `text` is like `1,250.75`, whose meaning depends on the country.
fn is_formatted_figure(text: &str) -> bool {
    let separators = [',', '.', '/', '\'', ' ', '\u{a0}', '\u{202f}'];
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    text.contains(separators) && text.trim_start_matches('-').split(separators).all(is_digits)
}
