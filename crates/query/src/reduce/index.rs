//! Numbers keys in the order in which they are first seen.
//!
//! Most keys are a few small numbers or short codes. Those are packed into 128 bits, a column at a time.
//! The others are written out as bytes, and have a table of their own.

use arrow_array::cast::AsArray;
use arrow_array::types::{Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType};
use arrow_array::{Array, ArrayRef};
use arrow_schema::DataType as ArrowType;
use foldhash::HashMap;

/// What an entry of a table takes beside the bytes of a long key, with the room that is kept spare.
const ENTRY_BYTES: usize = 48;
/// The code of a value that has none.
const LONG: u64 = u64::MAX;

#[derive(Default)]
pub(crate) struct Index {
    short: HashMap<(u64, u64), u32>,
    long: HashMap<Box<[u8]>, u32>,
    long_bytes: usize,
}

impl Index {
    /// The number of a key that is new when no more are admitted.
    pub(crate) const REFUSED: u32 = u32::MAX;

    pub(crate) fn len(&self) -> usize {
        self.short.len() + self.long.len()
    }

    pub(crate) fn bytes(&self) -> usize {
        self.len() * ENTRY_BYTES + self.long_bytes
    }

    /// The number of the key in each of `rows`, and those of the rows whose keys are new. No more than
    /// `keys_max` are ever admitted.
    pub(crate) fn assign(
        &mut self,
        keys: &[ArrayRef],
        rows: &[u32],
        keys_max: usize,
    ) -> (Vec<u32>, Vec<u32>) {
        let bits = (128 / keys.len().max(1)).min(64) as u32;
        let end = LONG.unbounded_shr(64 - bits);
        let mut packed = vec![0u128; rows.len()];
        for key in keys {
            // No code is all ones, so a row that is stays so, and marks a long key.
            for (packed, code) in packed.iter_mut().zip(codes(key, rows)) {
                *packed = if code >= end || *packed == u128::MAX {
                    u128::MAX
                } else {
                    *packed << bits | u128::from(code)
                };
            }
        }
        let (mut firsts, mut bytes) = (Vec::new(), Vec::new());
        let numbers = rows.iter().zip(packed).map(|(&row, packed)| {
            let short = (packed != u128::MAX).then_some(((packed >> 64) as u64, packed as u64));
            let known = match short {
                Some(short) => self.short.get(&short),
                None => {
                    bytes.clear();
                    keys.iter().for_each(|key| spell(key, row as usize, &mut bytes));
                    self.long.get(&bytes[..])
                }
            };
            match (known, self.len()) {
                (Some(&number), _) => number,
                (None, count) if count >= keys_max => Self::REFUSED,
                (None, count) => {
                    firsts.push(row);
                    self.admit(short, &bytes, count as u32)
                }
            }
        });
        (numbers.collect(), firsts)
    }

    fn admit(&mut self, short: Option<(u64, u64)>, bytes: &[u8], number: u32) -> u32 {
        match short {
            Some(short) => self.short.insert(short, number),
            None => {
                self.long_bytes += bytes.len();
                self.long.insert(bytes.into(), number)
            }
        };
        number
    }
}

/// Codes that are equal only for equal values, unless they are [`LONG`]. That of NULL is 0.
fn codes(key: &ArrayRef, rows: &[u32]) -> Vec<u64> {
    fn each<T: Copy>(values: &[T], rows: &[u32], code: impl Fn(T) -> u64) -> Vec<u64> {
        rows.iter().map(|&row| code(values[row as usize])).collect()
    }
    let signed = |number: i64| ((number << 1 ^ number >> 63) as u64).saturating_add(1);
    let mut codes = match key.data_type() {
        ArrowType::Boolean => {
            rows.iter().map(|&row| 1 + u64::from(key.as_boolean().value(row as usize))).collect()
        }
        ArrowType::Int64 => each(key.as_primitive::<Int64Type>().values(), rows, signed),
        ArrowType::Timestamp(..) => {
            each(key.as_primitive::<TimestampMicrosecondType>().values(), rows, signed)
        }
        ArrowType::Date32 => {
            each(key.as_primitive::<Date32Type>().values(), rows, |days| signed(days.into()))
        }
        ArrowType::Float64 => each(key.as_primitive::<Float64Type>().values(), rows, |number| {
            (number + 0.0).to_bits().saturating_add(1)
        }),
        ArrowType::Decimal128(..) => each(key.as_primitive::<Decimal128Type>().values(), rows, |units| {
            units.try_into().map_or(LONG, signed)
        }),
        ArrowType::Binary => vec![LONG; rows.len()],
        _ => {
            let texts = key.as_string::<i32>();
            let (offsets, bytes) = (texts.value_offsets(), texts.value_data());
            let code = |row: usize| match &bytes[offsets[row] as usize..offsets[row + 1] as usize] {
                [only] => 1 << 8 | u64::from(*only),
                text if text.len() < 8 => text.iter().fold(1, |code, &byte| code << 8 | u64::from(byte)),
                _ => LONG,
            };
            rows.iter().map(|&row| code(row as usize)).collect()
        }
    };
    if let Some(nulls) = key.nulls() {
        codes.iter_mut().zip(rows).for_each(|(code, &row)| *code *= u64::from(nulls.is_valid(row as usize)));
    }
    codes
}

/// Appends bytes that no other value of the column has, or begins with.
fn spell(key: &ArrayRef, row: usize, bytes: &mut Vec<u8>) {
    bytes.push(key.is_valid(row).into());
    match key.data_type() {
        _ if key.is_null(row) => {}
        ArrowType::Boolean => bytes.push(key.as_boolean().value(row).into()),
        ArrowType::Int64 => bytes.extend(key.as_primitive::<Int64Type>().value(row).to_le_bytes()),
        ArrowType::Timestamp(..) => {
            bytes.extend(key.as_primitive::<TimestampMicrosecondType>().value(row).to_le_bytes())
        }
        ArrowType::Date32 => bytes.extend(key.as_primitive::<Date32Type>().value(row).to_le_bytes()),
        ArrowType::Float64 => {
            bytes.extend((key.as_primitive::<Float64Type>().value(row) + 0.0).to_le_bytes())
        }
        ArrowType::Decimal128(..) => {
            bytes.extend(key.as_primitive::<Decimal128Type>().value(row).to_le_bytes())
        }
        // A geometry begins with its own size.
        ArrowType::Binary => bytes.extend_from_slice(key.as_binary::<i32>().value(row)),
        _ => {
            bytes.extend_from_slice(key.as_string::<i32>().value(row).as_bytes());
            // UTF-8 never has this byte.
            bytes.push(0xff);
        }
    }
}
