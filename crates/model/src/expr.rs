//! Expressions over a row.
//!
//! An expression is a flat list of operations on a stack, in postfix order. The wire encoding has no
//! limit on depth, so a tree would let one message overflow a node's call stack.

use std::collections::BTreeSet;

use ninecell_geo::{Grid, Relation};
use serde::{Deserialize, Serialize};

use crate::{ColumnId, DataType, Value};

/// An expression whose names are resolved. Any list can arrive on the wire, so evaluation checks it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Expr(Vec<Op>);

/// One step. It takes its operands off the stack, the last one topmost, and pushes its result.
/// A NULL operand gives NULL, unless the variant says otherwise.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Op {
    /// A column's value.
    Column(ColumnId),
    /// A constant other than NULL.
    Literal(Value),
    /// The NULL of a type.
    Null(DataType),
    /// Compares two values of one type, two numbers, or a date and a timestamp.
    Compare(Comparison),
    /// Combines two numbers, moves a date by days, or counts the days between two. Overflow and
    /// division by zero are errors.
    Arithmetic(Arithmetic),
    /// True if both conditions are, and false if either is, even beside NULL.
    And,
    /// False if both conditions are, and true if either is, even beside NULL.
    Or,
    /// The opposite of a condition.
    Not,
    /// Leaves a condition on the stack. While it is there, no step fails in the rows in which it has
    /// this value, so that the left side of `And` or `Or` keeps the right side from failing.
    Guard(bool),
    /// Whether a value is NULL. Never NULL itself.
    IsNull,
    /// Whether a condition has this value. Never NULL.
    Is(bool),
    /// Whether a value of this type is in the set.
    In(DataType, Set),
    /// Whether text matches a pattern.
    Like {
        /// `%` stands for any text, `_` for one character, and `\` makes the next character plain.
        pattern: String,
        /// Whether a letter matches its other case too.
        ignore_case: bool,
    },
    /// Leaves a value on the stack. While it is there, the guard beneath it has the opposite value.
    /// `CASE WHEN c THEN a ELSE b END` is `c Is(true) Guard(false) a Otherwise b Choose`.
    Otherwise,
    /// Of a condition and two values of one type, the first value if it is true, and else the second.
    Choose,
    /// Applies a function.
    Call(Function),
}

/// A function of values in one row.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Function {
    /// Converts a value, rounding it if need be.
    Cast {
        /// The new type.
        to: DataType,
        /// A decimal with more digits than this is an error.
        digits: u8,
    },
    /// Rounds a number to this many places, or before the point if that is negative.
    Round(Rounding, i8),
    /// A field of a timestamp, as a decimal.
    Extract(Field),
    /// The start of the year, hour or other period in which a timestamp lies.
    Truncate(Field),
    /// Moves a timestamp.
    Shift(Interval),
    /// Text in lower case.
    Lower,
    /// Text in upper case.
    Upper,
    /// The number of characters in text.
    Length,
    /// Of text, a position that counts from 1 and a length, those characters.
    Substring,
    /// Joins two texts.
    Concat,
    /// A function of places.
    Spatial(Spatial),
}

/// A function that takes or gives geometries.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Spatial {
    /// The point at a longitude and a latitude.
    Point,
    /// A point's longitude.
    Longitude,
    /// A point's latitude.
    Latitude,
    /// Whether one geometry has this relation to another.
    Relates(Relation),
    /// The metres between two geometries, or NULL if one is empty.
    Distance,
    /// Whether two geometries are within so many metres of each other.
    IsNear,
    /// The name of the square that holds the middle of a geometry's bounds.
    Square(Grid),
    /// A geometry as the text of GeoJSON.
    GeoJson,
    /// Whether two geometries meet in this way.
    Meets(ninecell_geo::Meeting),
    /// Whether two geometries have the same points.
    Equals,
}

/// Where a number goes when it loses digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Rounding {
    /// To the nearest. A half goes away from zero, except that a float's goes to an even whole number.
    Nearest,
    /// Down.
    Floor,
    /// Up.
    Ceiling,
}

/// A part of a timestamp in UTC.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Field {
    /// The year.
    Year,
    /// 1 to 4.
    Quarter,
    /// 1 to 12.
    Month,
    /// The ISO week, which begins on Monday.
    Week,
    /// The day of the month.
    Day,
    /// 0 to 23.
    Hour,
    /// 0 to 59.
    Minute,
    /// The second, with its fraction.
    Second,
    /// 0 for Sunday to 6.
    DayOfWeek,
    /// 1 for Monday to 7.
    IsoDayOfWeek,
    /// 1 to 366.
    DayOfYear,
    /// Seconds since 1970.
    Epoch,
}

/// A length of time. The months are added first, and stop at the last day of a shorter month.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Interval {
    /// Whole months.
    pub months: i32,
    /// The rest. Every day has 24 hours in UTC.
    pub microseconds: i64,
}

impl Function {
    /// How many values it takes.
    pub fn operands(self) -> usize {
        match self {
            Self::Substring | Self::Spatial(Spatial::IsNear) => 3,
            Self::Concat
            | Self::Spatial(
                Spatial::Point
                | Spatial::Relates(_)
                | Spatial::Meets(_)
                | Spatial::Equals
                | Spatial::Distance,
            ) => 2,
            _ => 1,
        }
    }
}

/// How two values are to be ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Comparison {
    /// `=`
    Equal,
    /// `<>`
    NotEqual,
    /// `<`
    Less,
    /// `<=`
    LessOrEqual,
    /// `>`
    Greater,
    /// `>=`
    GreaterOrEqual,
}

/// How two numbers are combined.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Arithmetic {
    /// `+`
    Add,
    /// `-`
    Subtract,
    /// `*`
    Multiply,
    /// `/`, which truncates if both are ints.
    Divide,
    /// `%`, which has the sign of the first.
    Remainder,
}

/// Constants of one type. Decoding puts them in order, so a lookup need not trust the sender.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Set {
    /// Bools, ints, dates, timestamps, the units of decimals, or the bits of floats with zero unsigned.
    Numbers(BTreeSet<i128>),
    /// Texts.
    Texts(BTreeSet<String>),
}

impl Expr {
    /// The expression that these steps compute. They should leave one value on the stack.
    pub fn new(ops: Vec<Op>) -> Self {
        Self(ops)
    }

    /// The steps, in order.
    pub fn ops(&self) -> &[Op] {
        &self.0
    }

    /// The columns that the expression reads, each once.
    pub fn columns(&self) -> Vec<ColumnId> {
        let read = self.0.iter().filter_map(|op| if let Op::Column(id) = op { Some(*id) } else { None });
        let mut ids: Vec<_> = read.collect();
        ids.sort_unstable();
        ids.dedup();
        ids
    }
}
