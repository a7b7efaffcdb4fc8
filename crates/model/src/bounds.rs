//! What a filter says about the values of single columns, and so about the keys that it can match.
//!
//! Bounds may admit more than the filter does, and never less. Values are held as the bytes that they have
//! in keys, so one kind of range serves every type.

use std::collections::BTreeMap;
use std::ops::Range;

use ninecell_geo::Area;
use serde::{Deserialize, Serialize};

use crate::expr::{Comparison, Expr, Op, Set};
use crate::keying::{put_integer, put_value, take_value};
use crate::{ColumnId, DataType, Key, Schema, Span, Value};

/// Beyond this many spans, the later parts of a key are left to the filter.
const SPANS_MAX: usize = 4_096;
/// No value begins with this byte, so after a value it lies beyond every key that goes on from there.
const BEYOND: u8 = 0xff;
/// NULL is the only value below this byte.
const NOT_NULL: u8 = 1;

/// In order, and apart.
type Ranges = Vec<Range<Vec<u8>>>;

/// For some columns, the only values that they can have in the rows that pass a filter.
#[derive(Debug, Clone, Default)]
pub struct Bounds(BTreeMap<ColumnId, Ranges>);

/// How tightly a filter holds a column.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Hold {
    /// To ranges of values.
    Range,
    /// To single values.
    Equal,
}

/// What is known of a value on the stack.
enum Known<'a> {
    Column(ColumnId, DataType),
    Constant(&'a Value),
    /// The bounds of the rows in which it is true, and of those in which it is false.
    Condition(Bounds, Bounds),
    Nothing,
}

impl Op {
    /// How many values the step takes off the stack. Every step leaves one.
    pub fn operands(&self) -> usize {
        match self {
            Self::Column(_) | Self::Literal(_) | Self::Null(_) => 0,
            Self::Not | Self::Guard(_) | Self::IsNull | Self::Is(_) | Self::In(..) | Self::Like { .. } => 1,
            Self::Compare(_) | Self::Arithmetic(_) | Self::And | Self::Or => 2,
            Self::Otherwise => 1,
            Self::Choose => 3,
            Self::Call(function) => function.operands(),
        }
    }
}

impl Bounds {
    /// The bounds of a filter, which may be malformed.
    pub fn of(filter: Option<&Expr>, schema: &Schema) -> Self {
        let mut stack = Vec::new();
        for op in filter.iter().flat_map(|filter| filter.ops()) {
            let Some(first) = stack.len().checked_sub(op.operands()) else { return Self::default() };
            let known = step(op, stack.drain(first..), schema);
            stack.push(known);
        }
        stack.pop().map(|known| known.sides().0).unwrap_or_default()
    }

    /// The columns that are bounded.
    pub fn holds(&self) -> impl Iterator<Item = (ColumnId, Hold)> + '_ {
        self.0
            .iter()
            .map(|(&id, ranges)| (id, if ranges.iter().all(is_single) { Hold::Equal } else { Hold::Range }))
    }

    /// The row keys that are within bounds, in order.
    pub fn spans(&self, schema: &Schema) -> Vec<Span> {
        if self.0.values().any(Vec::is_empty) {
            return Vec::new();
        }
        let mut keys = vec![single(Vec::new())];
        for ranges in schema.row_key().map_while(|part| self.0.get(&part.column()?)) {
            if !keys.iter().all(is_single) || keys.len() > 1 && keys.len() * ranges.len() > SPANS_MAX {
                break;
            }
            let after = |key: &Range<Vec<u8>>, rest: &[u8]| [&key.start, rest].concat();
            let longer = keys
                .iter()
                .flat_map(|key| ranges.iter().map(|own| after(key, &own.start)..after(key, &own.end)));
            keys = longer.collect();
        }
        let end = |bytes: Vec<u8>| (bytes != [BEYOND]).then(|| Key::of_bytes(bytes));
        keys.into_iter().map(|key| Span { start: Key::of_bytes(key.start), end: end(key.end) }).collect()
    }

    /// A box around the positions that are within bounds, if the position is bounded at all.
    pub fn area(&self, schema: &Schema) -> Option<Area> {
        let (lon, lat) =
            schema.position().filter(|(lon, lat)| [lon, lat].iter().any(|id| self.0.contains_key(id)))?;
        let ends = |id, limit: f64| {
            let degrees = |bytes: Option<&Vec<u8>>| match take_value(&mut &bytes?[..], DataType::Float)? {
                Value::Float(degrees) => Some(degrees.clamp(-limit, limit)),
                _ => None,
            };
            let ranges = self.0.get(&id).map_or(&[][..], Vec::as_slice);
            let least = degrees(ranges.first().map(|range| &range.start)).unwrap_or(-limit);
            (least, degrees(ranges.last().map(|range| &range.end)).unwrap_or(limit))
        };
        let ((west, east), (south, north)) = (ends(lon, 180.0), ends(lat, 90.0));
        Area::bbox(west, south, east, north).ok()
    }

    fn one(id: ColumnId, ranges: impl IntoIterator<Item = Range<Vec<u8>>>) -> Self {
        Self([(id, united(ranges.into_iter().collect()))].into())
    }

    fn and(mut self, other: Self) -> Self {
        for (id, theirs) in other.0 {
            let shared = self.0.get(&id).map(|own| intersection(own, &theirs));
            self.0.insert(id, shared.unwrap_or(theirs));
        }
        self
    }

    fn or(self, mut other: Self) -> Self {
        let both = self.0.into_iter().filter_map(|(id, mut ranges)| {
            ranges.append(other.0.get_mut(&id)?);
            Some((id, united(ranges)))
        });
        Self(both.collect())
    }
}

impl Known<'_> {
    fn sides(self) -> (Bounds, Bounds) {
        match self {
            Self::Condition(when_true, when_false) => (when_true, when_false),
            Self::Column(id, DataType::Bool) => {
                [true, false].map(|flag| Bounds::one(id, [single(bytes_of(Value::Bool(flag)))])).into()
            }
            _ => Default::default(),
        }
    }

    fn only_when_true(id: ColumnId, ranges: impl IntoIterator<Item = Range<Vec<u8>>>) -> Self {
        Self::Condition(Bounds::one(id, ranges), Bounds::default())
    }

    fn opposite(self) -> Self {
        let (when_true, when_false) = self.sides();
        Self::Condition(when_false, when_true)
    }
}

fn step<'a>(op: &'a Op, mut operands: impl Iterator<Item = Known<'a>>, schema: &Schema) -> Known<'a> {
    match (op, operands.next(), operands.next()) {
        (Op::Column(id), ..) => {
            schema.get(*id).map_or(Known::Nothing, |column| Known::Column(*id, column.data_type))
        }
        (Op::Literal(value), ..) => Known::Constant(value),
        (Op::Guard(_), Some(condition), _) => condition,
        (Op::Not, Some(condition), _) => condition.opposite(),
        (Op::And | Op::Or, Some(left), Some(right)) => {
            let (left, right) = (left.sides(), right.sides());
            match op {
                Op::And => Known::Condition(left.0.and(right.0), left.1.or(right.1)),
                _ => Known::Condition(left.0.or(right.0), left.1.and(right.1)),
            }
        }
        (Op::Compare(comparison), Some(Known::Column(id, own)), Some(Known::Constant(value))) => {
            compare(id, own, *comparison, value, false)
        }
        (Op::Compare(comparison), Some(Known::Constant(value)), Some(Known::Column(id, own))) => {
            compare(id, own, *comparison, value, true)
        }
        (Op::IsNull, Some(Known::Column(id, _)), _) => {
            Known::only_when_true(id, [single(bytes_of(Value::Null))])
        }
        (Op::In(data_type, set), Some(Known::Column(id, own)), _) if own == *data_type => {
            Known::only_when_true(id, members(set, own).into_iter().map(single))
        }
        (Op::Like { pattern, ignore_case: false }, Some(Known::Column(id, DataType::Text)), _)
            if !pattern.starts_with(['%', '_', '\\']) =>
        {
            let mut start = bytes_of(pattern.split(['%', '_', '\\']).next().unwrap_or_default().into());
            start.pop();
            // No text has this byte either, and the range must not pass for a single value.
            let end = [&start[..], &[BEYOND - 1]].concat();
            Known::only_when_true(id, [start..end])
        }
        _ => Known::Nothing,
    }
}

fn compare(
    id: ColumnId,
    own: DataType,
    comparison: Comparison,
    value: &Value,
    is_mirrored: bool,
) -> Known<'static> {
    if value.data_type() != Some(own) {
        return Known::Nothing;
    }
    let equal = single(bytes_of(value.clone()));
    let below = |cut| {
        Known::Condition(
            Bounds::one(id, [vec![NOT_NULL]..Vec::clone(&cut)]),
            Bounds::one(id, [cut..vec![BEYOND]]),
        )
    };
    match (comparison, is_mirrored) {
        (Comparison::Equal, _) => Known::only_when_true(id, [equal]),
        (Comparison::NotEqual, _) => Known::only_when_true(id, [equal]).opposite(),
        (Comparison::Less, false) | (Comparison::Greater, true) => below(equal.start),
        (Comparison::LessOrEqual, false) | (Comparison::GreaterOrEqual, true) => below(equal.end),
        (Comparison::Greater, false) | (Comparison::Less, true) => below(equal.end).opposite(),
        (Comparison::GreaterOrEqual, false) | (Comparison::LessOrEqual, true) => {
            below(equal.start).opposite()
        }
    }
}

fn members(set: &Set, data_type: DataType) -> Vec<Vec<u8>> {
    let of_number = |&number: &i128| {
        let mut bytes = Vec::new();
        match data_type {
            DataType::Float => put_value(&mut bytes, Value::Float(f64::from_bits(number as u64))),
            _ => put_integer(&mut bytes, number),
        }
        bytes
    };
    match set {
        Set::Numbers(numbers) => numbers.iter().map(of_number).collect(),
        Set::Texts(texts) => texts.iter().map(|text| bytes_of(text.as_str().into())).collect(),
    }
}

fn bytes_of(value: Value) -> Vec<u8> {
    let mut bytes = Vec::new();
    put_value(&mut bytes, value);
    bytes
}

/// One value, and every key that begins with it.
fn single(start: Vec<u8>) -> Range<Vec<u8>> {
    let end = [&start[..], &[BEYOND]].concat();
    start..end
}

fn is_single(range: &Range<Vec<u8>>) -> bool {
    range.end.split_last() == Some((&BEYOND, &range.start))
}

fn united(mut ranges: Ranges) -> Ranges {
    ranges.sort_by(|a, b| a.start.cmp(&b.start));
    ranges.dedup_by(|later, earlier| {
        let joins = later.start <= earlier.end;
        if joins && later.end > earlier.end {
            std::mem::swap(&mut later.end, &mut earlier.end);
        }
        joins
    });
    ranges
}

fn intersection(mut a: &[Range<Vec<u8>>], mut b: &[Range<Vec<u8>>]) -> Ranges {
    let mut shared = Vec::new();
    while let (Some(own), Some(theirs)) = (a.first(), b.first()) {
        let (start, end) = ((&own.start).max(&theirs.start), (&own.end).min(&theirs.end));
        shared.extend((start < end).then(|| start.clone()..end.clone()));
        if own.end < theirs.end { a = &a[1..] } else { b = &b[1..] }
    }
    shared
}
