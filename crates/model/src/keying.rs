//! Derives keys from rows.
//!
//! A value is written as bytes that sort as it does, and none is a prefix of another, so the bytes of
//! several columns can be joined. Stored keys depend on every detail here, the hash included.

use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, UInt64Array};
use ninecell_geo::Point;

use crate::{Batch, ColumnId, DataType, InputError, KeyPart, Schema, Value, value_at};

impl Schema {
    /// Gives rows the keys that they have in id regions: the id, after a hash of it.
    pub fn with_id_keys(&self, rows: Batch) -> Batch {
        let ids = self.key_columns(self.primary_key(), &rows);
        keyed(rows, |row, bytes| {
            ids.iter().for_each(|(array, data_type)| put_value(bytes, value_at(array, *data_type, row)));
            (xxhash_rust::xxh3::xxh3_64(bytes), 0)
        })
    }

    /// Gives rows that have their id keys the keys that they have in row regions instead: the leading
    /// parts, then the id. Only the [leading columns](Self::leading_columns) need to be present.
    pub fn with_row_keys(&self, rows: Batch) -> Result<Batch, InputError> {
        let geohashes = match self.position() {
            Some((lon, lat)) => {
                let positions = rows.floats(lon).iter().zip(rows.floats(lat));
                positions
                    .map(|(&lon, &lat)| Ok(Point::new(lon, lat)?.geohash()))
                    .collect::<Result<_, InputError>>()?
            }
            None => Vec::new(),
        };
        if let [KeyPart::Geohash { .. }] = self.leading() {
            // The geohash is the whole head, so the tail stays as it is.
            return Ok(rows.with(ColumnId::HEAD, Arc::new(UInt64Array::from(geohashes))));
        }
        let ids = rows.array(ColumnId::TAIL).as_binary::<i32>().clone();
        let columns = self.leading().iter().filter_map(|part| match part {
            KeyPart::Column(id) => Some(*id),
            KeyPart::Geohash { .. } => None,
        });
        let columns = self.key_columns(&columns.collect::<Vec<_>>(), &rows);
        Ok(keyed(rows, |row, bytes| {
            bytes.extend(geohashes.get(row).iter().flat_map(|geohash| geohash.to_be_bytes()));
            columns.iter().for_each(|(array, data_type)| put_value(bytes, value_at(array, *data_type, row)));
            bytes.extend_from_slice(ids.value(row));
            bytes.resize(bytes.len().max(8), 0);
            (u64::from_be_bytes(*bytes.first_chunk().expect("padded to eight")), 8)
        }))
    }

    fn key_columns(&self, ids: &[ColumnId], rows: &Batch) -> Vec<(ArrayRef, DataType)> {
        ids.iter().map(|&id| (rows.array(id).clone(), self.column(id).data_type)).collect()
    }
}

/// `write` puts a row's bytes in the buffer, and returns the head and where the tail begins.
fn keyed(rows: Batch, mut write: impl FnMut(usize, &mut Vec<u8>) -> (u64, usize)) -> Batch {
    let mut tails = BinaryBuilder::with_capacity(rows.len(), rows.len() * 5);
    let mut bytes = Vec::new();
    let heads = UInt64Array::from_iter_values((0..rows.len()).map(|row| {
        bytes.clear();
        let (head, tail_start) = write(row, &mut bytes);
        tails.append_value(&bytes[tail_start..]);
        head
    }));
    rows.with(ColumnId::HEAD, Arc::new(heads)).with(ColumnId::TAIL, Arc::new(tails.finish()))
}

#[inline]
fn put_value(bytes: &mut Vec<u8>, value: Value) {
    match value {
        Value::Null => bytes.push(0),
        Value::Bool(flag) => put_integer(bytes, flag.into()),
        Value::Int(number) | Value::Timestamp(number) => put_integer(bytes, number.into()),
        Value::Date(days) => put_integer(bytes, days.into()),
        Value::Decimal(decimal) => put_integer(bytes, decimal.units),
        // Magnitudes sort as their bits do, and both zeros become one key.
        Value::Float(number) => {
            put_integer(bytes, i128::from(number.abs().to_bits()) * number.signum() as i128)
        }
        // UTF-8 never uses 0xff, so adding one frees zero to end the text.
        Value::Text(text) | Value::Json(text) => {
            bytes.push(1);
            bytes.extend(text.bytes().map(|byte| byte + 1));
            bytes.push(0);
        }
    }
}

/// A byte that gives the sign and the length, then the significant bytes.
#[inline]
fn put_integer(bytes: &mut Vec<u8>, number: i128) {
    let magnitude = if number < 0 { !number } else { number };
    let length = 16 - magnitude.leading_zeros() as u8 / 8;
    bytes.push(if number < 0 { 0x7f - length } else { 0x80 + length });
    bytes.extend((0..length).rev().map(|place| (number >> (8 * place)) as u8));
}
