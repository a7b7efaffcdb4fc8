//! The state of one aggregate, for every group.

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef, BooleanArray, Decimal128Array, Float64Array, Int64Array, StringArray};
use arrow_buffer::NullBuffer;
use ninecell_model::reduction::Aggregate;
use ninecell_model::{DataType, InputError};

use super::Index;
use crate::expr::operand::{DECIMAL_END, Operand, decimals, malformed, overflow};

/// What an accumulator computes.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Kind {
    Plain(Aggregate),
    /// The sum of counts.
    Total,
    /// The number of different values.
    Distinct,
}

pub(super) struct Accumulator {
    kind: Kind,
    input: DataType,
    /// Counting the NULLs costs nothing where there are none.
    nulls: Vec<i64>,
    values: Values,
}

enum Values {
    None,
    Units(Vec<i128>),
    Floats(Vec<f64>),
    /// With their bytes.
    Texts(Vec<Option<String>>, usize),
    /// The pairs of a group and a value, and how many each group has.
    Seen(Index, Vec<i64>),
}

impl Accumulator {
    /// `sample` has the type of the values.
    pub(super) fn new(kind: Kind, sample: &ArrayRef) -> Result<Self, InputError> {
        let input = Operand::column(sample.clone()).data_type()?;
        let values = match (kind, input) {
            (Kind::Plain(Aggregate::Count), _) => Values::None,
            (Kind::Distinct, _) => Values::Seen(Index::default(), Vec::new()),
            (_, DataType::Float) => Values::Floats(Vec::new()),
            (_, DataType::Int | DataType::Decimal { .. }) => Values::Units(Vec::new()),
            (Kind::Plain(Aggregate::Sum) | Kind::Total, _) => {
                return Err(malformed(format_args!("it sums {input}")));
            }
            (_, DataType::Text) => Values::Texts(Vec::new(), 0),
            _ => Values::Units(Vec::new()),
        };
        Ok(Self { kind, input, nulls: Vec::new(), values })
    }

    pub(super) fn bytes(&self) -> usize {
        8 * self.nulls.len()
            + match &self.values {
                Values::None => 0,
                Values::Units(units) => size_of_val(&units[..]),
                Values::Floats(floats) => size_of_val(&floats[..]),
                Values::Texts(texts, bytes) => size_of_val(&texts[..]) + bytes,
                Values::Seen(index, counts) => index.bytes() + size_of_val(&counts[..]),
            }
    }

    pub(super) fn resize(&mut self, groups: usize) {
        let (unit, float) = match self.kind {
            Kind::Plain(Aggregate::Min) => (i128::MAX, f64::MAX),
            Kind::Plain(Aggregate::Max) => (i128::MIN, f64::MIN),
            _ => (0, 0.0),
        };
        self.nulls.resize(groups, 0);
        match &mut self.values {
            Values::None => {}
            Values::Units(units) => units.resize(groups, unit),
            Values::Floats(floats) => floats.resize(groups, float),
            Values::Texts(texts, _) => texts.resize(groups, None),
            Values::Seen(_, counts) => counts.resize(groups, 0),
        }
    }

    /// Adds the value in each of `rows` to the group beside it.
    pub(super) fn add(&mut self, array: &ArrayRef, rows: &[u32], groups: &[u32]) -> Result<(), InputError> {
        let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) else {
            return self.add_valid(array, rows, groups);
        };
        let valid = rows.iter().zip(groups).filter(|&(&row, &group)| {
            let is_valid = nulls.is_valid(row as usize);
            self.nulls[group as usize] += i64::from(!is_valid);
            is_valid
        });
        let (rows, groups): (Vec<u32>, Vec<u32>) = valid.unzip();
        self.add_valid(array, &rows, &groups)
    }

    fn add_valid(&mut self, array: &ArrayRef, rows: &[u32], groups: &[u32]) -> Result<(), InputError> {
        let pairs = rows.iter().zip(groups).map(|(&row, &group)| (row as usize, group as usize));
        let is_min = self.kind == Kind::Plain(Aggregate::Min);
        let is_sum = matches!(self.kind, Kind::Plain(Aggregate::Sum) | Kind::Total);
        match &mut self.values {
            Values::None => {}
            Values::Units(held) => {
                let units = match array.as_boolean_opt() {
                    Some(flags) => Decimal128Array::from_unary(flags, i128::from),
                    None => Operand::column(array.clone()).units(1)?,
                };
                let (units, held) = (&units.values()[..], &mut held[..]);
                for (row, group) in pairs {
                    let (new, old) = (units[row], &mut held[group]);
                    *old = match (is_sum, is_min) {
                        (true, _) => old.checked_add(new).ok_or_else(overflow)?,
                        (_, true) => new.min(*old),
                        _ => new.max(*old),
                    };
                }
            }
            Values::Floats(held) => {
                let floats = &array.as_primitive::<Float64Type>().values()[..];
                for (row, group) in pairs {
                    let (new, old) = (floats[row], &mut held[group]);
                    *old = match (is_sum, is_min) {
                        (true, _) => new + *old,
                        (_, true) => new.min(*old),
                        _ => new.max(*old),
                    };
                }
            }
            Values::Texts(held, bytes) => {
                let texts = array.as_string::<i32>();
                for (row, group) in pairs {
                    let (new, old) = (texts.value(row), &mut held[group]);
                    if old.as_deref().is_none_or(|old| if is_min { new < old } else { new > old }) {
                        *bytes += new.len();
                        *bytes -= old.replace(new.into()).map_or(0, |old| old.len());
                    }
                }
            }
            Values::Seen(index, counts) => {
                let mut group_of = vec![0; array.len()];
                pairs.for_each(|(row, group)| group_of[row] = group as i64);
                let group_of = Arc::new(Int64Array::from(group_of));
                let (_, firsts) = index.assign(&[group_of.clone(), array.clone()], rows, usize::MAX);
                firsts.into_iter().for_each(|row| counts[group_of.value(row as usize) as usize] += 1);
            }
        }
        Ok(())
    }

    /// The result for each group, given how many rows each has.
    pub(super) fn finish(self, rows: &[i64]) -> Result<ArrayRef, InputError> {
        let counts = rows.iter().zip(&self.nulls).map(|(rows, nulls)| rows - nulls);
        let nulls = Some(NullBuffer::from_iter(counts.clone().map(|count| count > 0)));
        Ok(match self.values {
            Values::None => Arc::new(Int64Array::from_iter_values(counts)),
            Values::Seen(_, counts) => Arc::new(Int64Array::from(counts)),
            Values::Texts(texts, _) => Arc::new(StringArray::from(texts)),
            Values::Floats(floats) if floats.iter().any(|number| !number.is_finite()) => {
                return Err(overflow());
            }
            Values::Floats(floats) => Arc::new(Float64Array::new(floats.into(), nulls)),
            Values::Units(units) if self.kind == Kind::Total => {
                Arc::new(Int64Array::from_iter_values(units.into_iter().map(|total| total as i64)))
            }
            Values::Units(units) => {
                let units = Decimal128Array::new(units.into(), nulls);
                match self.input {
                    _ if units
                        .iter()
                        .flatten()
                        .any(|units| units.unsigned_abs() >= DECIMAL_END.unsigned_abs()) =>
                    {
                        return Err(overflow());
                    }
                    DataType::Decimal { scale } => decimals(units, scale),
                    _ if self.kind == Kind::Plain(Aggregate::Sum) => decimals(units, 0),
                    DataType::Bool => Arc::new(BooleanArray::from_unary(&units, |flag| flag == 1)),
                    DataType::Date => Arc::new(units.unary::<_, Date32Type>(|days| days as i32)),
                    DataType::Timestamp => {
                        Arc::new(units.unary::<_, TimestampMicrosecondType>(|micros| micros as i64))
                    }
                    _ => Arc::new(units.unary::<_, Int64Type>(|whole| whole as i64)),
                }
            }
        })
    }
}
