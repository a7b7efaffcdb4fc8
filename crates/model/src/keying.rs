//! Derives keys from rows.
//!
//! A value is written as bytes that sort as it does, and none is a prefix of another, so the bytes of
//! several columns can be joined. Stored keys depend on every detail here, the hash included.

use std::sync::Arc;

use arrow_array::builder::BinaryBuilder;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, BinaryArray, UInt64Array};
use ninecell_geo::{Cell, Figure, Point};

use crate::{
    Batch, ColumnId, DataType, Decimal, InputError, Key, KeyPart, RegionKind, Schema, Value, value_at,
};

impl Schema {
    /// The bytes of each row's id, which sort as the ids do.
    pub fn ids(&self, rows: &Batch) -> BinaryArray {
        let put_id = self.writer(self.primary_key().iter().copied(), rows);
        let (_, ids) = keys(rows.len(), |row, bytes| {
            put_id(row, bytes);
            (0, 0)
        });
        ids
    }

    /// Gives rows the keys that they have in id regions: the id, after a hash of it. If the id is the whole
    /// row key there is no hash, so that those regions can serve queries too.
    pub fn with_id_keys(&self, rows: Batch) -> Batch {
        let put_id = self.writer(self.primary_key().iter().copied(), &rows);
        keyed(rows, |row, bytes| {
            put_id(row, bytes);
            if self.leading().is_empty() { cut_head(bytes) } else { (xxhash_rust::xxh3::xxh3_64(bytes), 0) }
        })
    }

    /// Gives rows that have their id keys the keys that they have in row regions instead: the leading
    /// parts, then the id. Only the [leading columns](Self::leading_columns) need to be present.
    pub fn with_row_keys(&self, rows: Batch) -> Result<Batch, InputError> {
        let geohashes = match (self.position(), self.shape()) {
            _ if !self.is_spatial() => Vec::new(),
            (Some((lon, lat)), _) => {
                let positions = rows.floats(lon).iter().zip(rows.floats(lat));
                positions
                    .map(|(&lon, &lat)| Ok(Point::new(lon, lat)?.geohash()))
                    .collect::<Result<_, InputError>>()?
            }
            (_, shape) => {
                let shapes = shape.into_iter().flat_map(|shape| rows.array(shape).as_binary::<i32>());
                shapes
                    .map(|bytes| Cell::of_extent(bytes.and_then(|bytes| Figure::new(bytes).bounds())).code())
                    .collect()
            }
        };
        match self.leading() {
            [] => return Ok(rows),
            // The geohash is the whole head, so the tail stays as it is.
            [KeyPart::Geohash] => {
                return Ok(rows.with(ColumnId::HEAD, Arc::new(UInt64Array::from(geohashes))));
            }
            _ => {}
        }
        let ids = rows.array(ColumnId::TAIL).as_binary::<i32>().clone();
        let put_leading = self.writer(self.leading().iter().filter_map(|part| part.column()), &rows);
        Ok(keyed(rows, |row, bytes| {
            bytes.extend(geohashes.get(row).iter().flat_map(|geohash| geohash.to_be_bytes()));
            put_leading(row, bytes);
            bytes.extend_from_slice(ids.value(row));
            cut_head(bytes)
        }))
    }

    /// Rows that have the same row keys and are small, as a box stands in for each shape.
    pub fn outlined(&self, rows: Batch) -> Batch {
        let Some((id, shapes)) = self.shape().and_then(|id| Some((id, rows.get(id)?))) else { return rows };
        let outline = |bytes: Option<&[u8]>| Figure::new(bytes?).bounds()?.to_geometry().ok();
        let outlines: Vec<_> = shapes.as_binary::<i32>().iter().map(outline).collect();
        let outlines = BinaryArray::from_iter(outlines.iter().map(|own| Some(own.as_ref()?.as_bytes())));
        rows.with(id, Arc::new(outlines))
    }

    /// Whether the keys in regions of `kind` begin with the values of columns, and not with a hash or a geohash.
    pub fn has_column_keys(&self, kind: RegionKind) -> bool {
        kind == self.queried_kind() && !self.is_spatial()
    }

    /// The least row key that begins with `values`, which have the types of its first columns.
    pub fn key_of(values: impl IntoIterator<Item = Value>) -> Key {
        let mut bytes = Vec::new();
        values.into_iter().for_each(|value| put_value(&mut bytes, value));
        Key::of_bytes(bytes)
    }

    /// The fewest values of which `key` is [the key](Self::key_of), if the row key is made of columns.
    pub fn values_of(&self, key: &Key) -> Vec<Value> {
        let bytes = [&key.head.to_be_bytes(), &key.tail[..]].concat();
        let mut rest = &bytes[..];
        let next = |part: KeyPart| {
            let data_type = self.column(part.column()?).data_type;
            rest.iter().any(|&byte| byte != 0).then(|| take_value(&mut rest, data_type))?
        };
        self.row_key().map_while(next).collect()
    }

    /// A short key after `previous` and no later than `key`, at which to split a region of `kind`.
    pub fn separator(&self, kind: RegionKind, previous: &Key, key: &Key) -> Key {
        let prefixes: Vec<_> = if self.has_column_keys(kind) {
            let values = self.values_of(key);
            (1..=values.len()).map(|count| Self::key_of(values[..count].iter().cloned())).collect()
        } else {
            let heads = (1..=12).map(|characters| key.head & u64::MAX << (64 - 5 * characters));
            heads.chain([key.head]).map(Key::first_of).collect()
        };
        prefixes.into_iter().find(|prefix| prefix > previous).unwrap_or_else(|| key.clone())
    }

    /// A function that appends the values that a row has in the columns `ids`.
    fn writer<I: Iterator<Item = ColumnId>>(
        &self,
        ids: I,
        rows: &Batch,
    ) -> impl Fn(usize, &mut Vec<u8>) + use<I> {
        let columns: Vec<(ArrayRef, _)> =
            ids.map(|id| (rows.array(id).clone(), self.column(id).data_type)).collect();
        move |row, bytes| {
            columns.iter().for_each(|(array, data_type)| put_value(bytes, value_at(array, *data_type, row)));
        }
    }
}

impl KeyPart {
    /// The column, unless the part is the geohash.
    pub fn column(self) -> Option<ColumnId> {
        if let Self::Column(id) = self { Some(id) } else { None }
    }
}

impl Key {
    pub(crate) fn of_bytes(mut bytes: Vec<u8>) -> Self {
        let (head, tail_start) = cut_head(&mut bytes);
        Self { head, tail: bytes.split_off(tail_start) }
    }
}

/// The head of a key that has these bytes, and where its tail begins.
fn cut_head(bytes: &mut Vec<u8>) -> (u64, usize) {
    bytes.resize(bytes.len().max(8), 0);
    (u64::from_be_bytes(*bytes.first_chunk().expect("padded to eight")), 8)
}

fn keyed(rows: Batch, write: impl FnMut(usize, &mut Vec<u8>) -> (u64, usize)) -> Batch {
    let (heads, tails) = keys(rows.len(), write);
    rows.with(ColumnId::HEAD, Arc::new(heads)).with(ColumnId::TAIL, Arc::new(tails))
}

/// `write` puts a row's bytes in the buffer, and returns the head and where the tail begins.
fn keys(
    rows: usize,
    mut write: impl FnMut(usize, &mut Vec<u8>) -> (u64, usize),
) -> (UInt64Array, BinaryArray) {
    let mut tails = BinaryBuilder::with_capacity(rows, rows * 5);
    let mut bytes = Vec::new();
    let heads = UInt64Array::from_iter_values((0..rows).map(|row| {
        bytes.clear();
        let (head, tail_start) = write(row, &mut bytes);
        tails.append_value(&bytes[tail_start..]);
        head
    }));
    (heads, tails.finish())
}

#[inline]
pub(crate) fn put_value(bytes: &mut Vec<u8>, value: Value) {
    match value {
        // No key has a geometry in it.
        Value::Null | Value::Geometry(_) => bytes.push(0),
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
pub(crate) fn put_integer(bytes: &mut Vec<u8>, number: i128) {
    let magnitude = if number < 0 { !number } else { number };
    let length = 16 - magnitude.leading_zeros() as u8 / 8;
    bytes.push(if number < 0 { 0x7f - length } else { 0x80 + length });
    bytes.extend((0..length).rev().map(|place| (number >> (8 * place)) as u8));
}

/// Reads what [`put_value`] wrote.
pub(crate) fn take_value(bytes: &mut &[u8], data_type: DataType) -> Option<Value> {
    let mark = *bytes.split_off_first()?;
    if mark == 0 {
        return Some(Value::Null);
    }
    if matches!(data_type, DataType::Text | DataType::Json) {
        let shifted = bytes.split_off(..=bytes.iter().position(|&byte| byte == 0)?)?;
        let text = shifted.iter().map_while(|byte| byte.checked_sub(1)).collect();
        return String::from_utf8(text).ok().map(Value::Text);
    }
    let (length, sign) = if mark < 0x80 { (0x7f - mark, -1) } else { (mark - 0x80, 0) };
    let number =
        bytes.split_off(..length.into())?.iter().fold(sign, |number, &byte| number << 8 | i128::from(byte));
    Some(match data_type {
        DataType::Bool => Value::Bool(number != 0),
        DataType::Float => {
            Value::Float(f64::from_bits(number.unsigned_abs() as u64) * number.signum() as f64)
        }
        DataType::Decimal { scale } => Value::Decimal(Decimal { units: number, scale }),
        DataType::Date => Value::Date(number.try_into().ok()?),
        DataType::Timestamp => Value::Timestamp(number.try_into().ok()?),
        _ => Value::Int(number.try_into().ok()?),
    })
}
