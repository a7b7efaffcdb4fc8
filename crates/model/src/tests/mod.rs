//! Round trips and orderings, over seeded values that crowd the extremes of each type.

mod directory;
mod keys;
mod packing;
mod values;

use arrow_array::ArrayRef;
use fastrand::Rng;

use crate::{ColumnBuilder, DataType, Decimal, Value};

const TYPES: [DataType; 10] = [
    DataType::Bool,
    DataType::Int,
    DataType::Float,
    DataType::Decimal { scale: 0 },
    DataType::Decimal { scale: 2 },
    DataType::Decimal { scale: 38 },
    DataType::Text,
    DataType::Date,
    DataType::Timestamp,
    DataType::Json,
];

/// Runs `case` once for each seed.
fn for_seeds(count: u64, mut case: impl FnMut(&mut Rng)) {
    (0..count).for_each(|seed| case(&mut Rng::with_seed(seed)));
}

/// A signed number of up to `bits` bits, which is often beside a power of two.
fn whole(rng: &mut Rng, bits: u32) -> i128 {
    let magnitude = if rng.bool() { rng.i128(0..) } else { i128::MAX };
    let magnitude = magnitude >> (127 - rng.u32(..=bits));
    if rng.bool() { magnitude } else { !magnitude }
}

/// A value that can be stored. The lower `spread`, from 0 to 63, the more alike the values are.
fn value(rng: &mut Rng, data_type: DataType, spread: u32) -> Value {
    let number = whole(rng, spread) as i64;
    match data_type {
        DataType::Bool => Value::Bool(number > 0),
        DataType::Int => Value::Int(number),
        DataType::Float if spread < 56 => Value::Float(number as f64 / 10f64.powi(spread as i32 % 14)),
        DataType::Float => {
            let any = Some(f64::from_bits(rng.u64(..))).filter(|any| any.is_finite()).unwrap_or(0.1);
            let magnitude =
                rng.choice([0.0, 5e-324, f64::MAX, number as f64, rng.clone().f64(), any]).unwrap();
            Value::Float(if rng.bool() { magnitude } else { -magnitude })
        }
        DataType::Decimal { scale } => {
            let greatest = 10i128.pow(38) - 1;
            Value::Decimal(Decimal { units: whole(rng, 2 * spread + 1).clamp(-greatest, greatest), scale })
        }
        DataType::Text => {
            let letters = ['\0', '\u{1}', 'a', 'b', ' ', '\u{7f}', 'é', char::MAX];
            Value::Text((0..rng.u32(..=spread)).map(|_| rng.choice(letters).unwrap()).collect())
        }
        // These are the years 0000 to 9999.
        DataType::Date => Value::Date(number.clamp(-719_528, 2_932_896) as i32),
        DataType::Timestamp => {
            Value::Timestamp(number.clamp(-62_167_219_200_000_000, 253_402_300_799_999_999))
        }
        DataType::Geometry => data_type.parse(&format!("LINESTRING(0 0, 1 {})", number % 90)).unwrap(),
        DataType::Json => Value::Json(format!("{{\"n\": [{number}]}}")),
    }
}

/// The values of one column: without NULLs, with some, or with nothing else.
fn values(rng: &mut Rng, data_type: DataType, rows: usize) -> Vec<Value> {
    let (spread, null_share) = (rng.u32(..72).min(63), rng.choice([0.0, 0.0, 0.0, 0.3, 0.3, 1.0]).unwrap());
    (0..rows)
        .map(|_| if rng.f64() < null_share { Value::Null } else { value(rng, data_type, spread) })
        .collect()
}

fn array(data_type: DataType, values: &[Value]) -> ArrayRef {
    let mut builder = ColumnBuilder::new(data_type, values.len());
    values.iter().for_each(|value| builder.push(value).unwrap());
    builder.finish()
}

/// Unlike `==`, this tells the two zeros apart.
fn identical(a: &Value, b: &Value) -> bool {
    if let (Value::Float(a), Value::Float(b)) = (a, b) { a.to_bits() == b.to_bits() } else { a == b }
}
