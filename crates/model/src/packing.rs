//! The encoding of a [`Batch`], on the wire, in the log and in segments.
//!
//! ```text
//! batch    = rows:u32 columns:u16 column*
//! column   = id:u16 type:u8 [scale:u8] has_nulls:u8 [validity:integers] values
//! integers = least:u64 width:u8 (value - least, in `width` bits each)
//! floats   = places:u8 integers       as whole numbers of 10^-places, or as bits if places is 255
//! strings  = lengths:integers compressed:u32 bytes     LZ4, unless `compressed` is 0
//! shapes   = positions:integers rest:strings (longitudes:floats latitudes:floats)*
//! ```
//!
//! Numbers are little-endian. Neighbouring rows have similar keys and positions, and most floats were once
//! short decimals, so a value takes two or three bytes, and decodes in about a nanosecond.

mod shapes;

use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::types::{
    ByteArrayType, Date32Type, Decimal128Type, Float64Type, Int64Type, TimestampMicrosecondType, UInt64Type,
};
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, Date32Array, Decimal128Array, Float64Array, GenericByteArray,
    Int64Array, StringArray, TimestampMicrosecondArray, UInt64Array,
};
use arrow_buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow_schema::DataType as ArrowType;

use crate::codec::Malformed;
use crate::{Batch, ColumnId, Decimal};

/// A constant column takes no bytes, so the input's length does not bound what it decodes to.
pub(crate) const DECODED_BYTES_MAX: usize = 256 << 20;
/// Decoding takes more than [`Batch::bytes`] says, for lengths and for validity, but never this many times as much.
const DECODING_FACTOR: usize = 3;
const LZ4_RATIO_MAX: usize = 256;

const BOOL: u8 = 0;
const INT: u8 = 1;
const UNSIGNED: u8 = 2;
const FLOAT: u8 = 3;
const DECIMAL: u8 = 4;
const TEXT: u8 = 5;
const BINARY: u8 = 6;
const DATE: u8 = 7;
const TIMESTAMP: u8 = 8;
const SHAPES: u8 = 9;

/// A column of strings or shapes with no more bytes than this is written as it is.
const PLAIN_BYTES_MAX: usize = 2048;

const RAW_FLOATS: u8 = u8::MAX;
const POWERS_OF_TEN: [f64; 13] = [1e0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6, 1e7, 1e8, 1e9, 1e10, 1e11, 1e12];

pub(crate) fn pack(batch: &Batch) -> Vec<u8> {
    let mut out = Vec::with_capacity(batch.bytes() / 2 + 24 * batch.columns().len() + 16);
    out.extend((batch.len() as u32).to_le_bytes());
    out.extend((batch.columns().len() as u16).to_le_bytes());
    for (id, array) in batch.columns() {
        out.extend(id.0.to_le_bytes());
        put_column(&mut out, array);
    }
    out
}

fn put_column(out: &mut Vec<u8>, array: &ArrayRef) {
    let mut header = |tag: &[u8]| {
        let nulls = array.nulls().filter(|nulls| nulls.null_count() > 0);
        out.extend(tag);
        out.push(nulls.is_some().into());
        nulls.into_iter().for_each(|nulls| put_bits(out, nulls.inner()));
    };
    match array.data_type() {
        ArrowType::Boolean => {
            header(&[BOOL]);
            put_bits(out, array.as_boolean().values());
        }
        ArrowType::Int64 => {
            header(&[INT]);
            put_integers(out, array.as_primitive::<Int64Type>().values(), biased);
        }
        ArrowType::UInt64 => {
            header(&[UNSIGNED]);
            put_integers(out, array.as_primitive::<UInt64Type>().values(), |number| number);
        }
        ArrowType::Float64 => {
            header(&[FLOAT]);
            put_floats(out, array.as_primitive::<Float64Type>().values());
        }
        ArrowType::Decimal128(_, scale) => {
            header(&[DECIMAL, *scale as u8]);
            let units = array.as_primitive::<Decimal128Type>().values();
            put_integers(out, units, |units| biased((units >> 64) as i64));
            put_integers(out, units, |units| biased(units as i64));
        }
        ArrowType::Utf8 => {
            header(&[TEXT]);
            put_strings(out, array.as_string::<i32>(), true);
        }
        ArrowType::Binary if let Some(positions) = shapes::positions(array.as_binary()) => {
            header(&[SHAPES]);
            shapes::put(out, array.as_binary(), &positions);
        }
        ArrowType::Binary => {
            header(&[BINARY]);
            let tails = array.as_binary::<i32>();
            // The keys of integer ids are dense already.
            let offsets = tails.value_offsets();
            put_strings(out, tails, (offsets[tails.len()] - offsets[0]) as usize > 9 * tails.len());
        }
        ArrowType::Date32 => {
            header(&[DATE]);
            put_integers(out, array.as_primitive::<Date32Type>().values(), |days| biased(days.into()));
        }
        ArrowType::Timestamp(..) => {
            header(&[TIMESTAMP]);
            put_integers(out, array.as_primitive::<TimestampMicrosecondType>().values(), biased);
        }
        other => unreachable!("no column is of type {other}"),
    }
}

/// Maps signed numbers to unsigned ones in the same order.
fn biased(number: i64) -> u64 {
    number as u64 ^ 1 << 63
}

fn unbiased(number: u64) -> i64 {
    (number ^ 1 << 63) as i64
}

fn put_integers<T: Copy>(out: &mut Vec<u8>, values: &[T], number: impl Fn(T) -> u64) {
    let numbers = || values.iter().map(|&value| number(value));
    let (least, greatest) = numbers().fold((u64::MAX, 0), |(low, high), n| (low.min(n), high.max(n)));
    // Up to 56 bits, a value lies within one unaligned word, wherever it starts.
    let width = match 64 - greatest.saturating_sub(least).leading_zeros() {
        bits @ ..=56 => bits,
        _ => 64,
    };
    out.extend(least.to_le_bytes());
    out.push(width as u8);
    if width == 0 {
        return;
    }
    let start = out.len();
    let end = start + (values.len() * width as usize).div_ceil(8);
    out.resize(end + 8, 0);
    let (mut at, mut word, mut filled) = (start, 0u64, 0);
    for offset in numbers().map(|number| number - least) {
        word |= offset << filled;
        filled += width;
        out[at..at + 8].copy_from_slice(&word.to_le_bytes());
        at += filled as usize / 8;
        word = word.unbounded_shr(filled & !7);
        filled &= 7;
    }
    out.truncate(end);
}

fn put_bits(out: &mut Vec<u8>, bits: &BooleanBuffer) {
    put_integers(out, &bits.iter().collect::<Vec<_>>(), u64::from);
}

fn put_floats(out: &mut Vec<u8>, values: &[f64]) {
    // Adding this rounds a number of up to 51 bits to a whole one, which is then in the low bits of the sum.
    const ROUNDER: f64 = (3u64 << 51) as f64;
    let whole =
        |value: f64, power: f64| (value * power + ROUNDER).to_bits().wrapping_sub(ROUNDER.to_bits()) as i64;
    let survives = |value: f64, power: f64| {
        let scaled = value * power;
        (scaled.abs() < ROUNDER / 4.0) & (((scaled + ROUNDER - ROUNDER) / power).to_bits() == value.to_bits())
    };
    // Values are tested a few at a time without a branch, which lets the compiler use vector instructions.
    let failure = |power: f64| {
        let all_survive = |few: &&[f64]| few.iter().fold(true, |all, &value| all & survives(value, power));
        values.chunks(32).find(|few| !all_survive(few))?.iter().find(|&&value| !survives(value, power))
    };
    // Each power is tried on the value that failed the one before, so there are few passes.
    let mut hardest = values.first().copied().unwrap_or(0.0);
    let places = POWERS_OF_TEN.iter().position(|&power| {
        survives(hardest, power) && failure(power).map(|&value| hardest = value).is_none()
    });
    out.push(places.map_or(RAW_FLOATS, |places| places as u8));
    match places {
        Some(places) => put_integers(out, values, |value| biased(whole(value, POWERS_OF_TEN[places]))),
        None => put_integers(out, values, f64::to_bits),
    }
}

fn put_strings<T: ByteArrayType<Offset = i32>>(
    out: &mut Vec<u8>,
    array: &GenericByteArray<T>,
    compress: bool,
) {
    let offsets = array.value_offsets();
    put_integers(out, &array.offsets().lengths().collect::<Vec<_>>(), |length| length as u64);
    let plain = &array.value_data()[offsets[0] as usize..offsets[array.len()] as usize];
    let compressed = (compress && plain.len() > PLAIN_BYTES_MAX).then(|| lz4_flex::block::compress(plain));
    let compressed = compressed.filter(|compressed| compressed.len() < plain.len());
    out.extend((compressed.as_ref().map_or(0, Vec::len) as u32).to_le_bytes());
    out.extend_from_slice(compressed.as_deref().unwrap_or(plain));
}

pub(crate) fn unpack(bytes: &[u8], decoded_bytes_max: usize) -> Result<Batch, Malformed> {
    let mut input = Input {
        bytes,
        rows: 0,
        allowance: DECODED_BYTES_MAX.min(decoded_bytes_max.saturating_mul(DECODING_FACTOR)),
    };
    input.rows = u32::from_le_bytes(input.fixed()?) as usize;
    let count = u16::from_le_bytes(input.fixed()?);
    let columns = (0..count).map(|_| Ok((ColumnId(u16::from_le_bytes(input.fixed()?)), input.column()?)));
    let columns = columns.collect::<Result<_, Malformed>>()?;
    if !input.bytes.is_empty() {
        return Err(malformed("bytes follow the last column"));
    }
    Ok(Batch::new(input.rows, columns))
}

fn malformed(what: impl ToString) -> Malformed {
    Malformed(what.to_string())
}

struct Input<'a> {
    bytes: &'a [u8],
    rows: usize,
    allowance: usize,
}

impl<'a> Input<'a> {
    fn take(&mut self, count: usize) -> Result<&'a [u8], Malformed> {
        self.bytes.split_off(..count).ok_or_else(|| malformed("the rows end early"))
    }

    fn fixed<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        Ok(self.take(N)?.try_into().expect("N bytes were taken"))
    }

    fn allow(&mut self, bytes: usize) -> Result<(), Malformed> {
        self.allowance =
            self.allowance.checked_sub(bytes).ok_or_else(|| malformed("the rows are too large"))?;
        Ok(())
    }

    fn column(&mut self) -> Result<ArrayRef, Malformed> {
        let [tag] = self.fixed()?;
        let [scale] = if tag == DECIMAL { self.fixed()? } else { [0] };
        let nulls = if self.fixed()? == [0] { None } else { Some(NullBuffer::new(self.bits()?)) };
        Ok(match tag {
            BOOL => Arc::new(BooleanArray::new(self.bits()?, nulls)),
            INT => Arc::new(Int64Array::new(self.integers(unbiased)?.into(), nulls)),
            UNSIGNED => Arc::new(UInt64Array::new(self.integers(|number| number)?.into(), nulls)),
            FLOAT => Arc::new(Float64Array::new(self.floats()?.into(), nulls)),
            DECIMAL if scale > Decimal::DIGITS_MAX => {
                return Err(malformed(format!("decimals of {scale} places")));
            }
            DECIMAL => {
                let halves = self.integers(unbiased)?.into_iter().zip(self.integers(unbiased)?);
                let units = halves.map(|(high, low)| i128::from(high) << 64 | i128::from(low as u64));
                let array = Decimal128Array::new(units.collect(), nulls);
                Arc::new(array.with_precision_and_scale(Decimal::DIGITS_MAX, scale as i8).map_err(malformed)?)
            }
            TEXT => {
                let (offsets, bytes) = self.strings()?;
                Arc::new(StringArray::try_new(offsets, bytes, nulls).map_err(malformed)?)
            }
            BINARY | SHAPES => {
                let (offsets, bytes) = if tag == SHAPES { self.shapes() } else { self.strings() }?;
                Arc::new(BinaryArray::try_new(offsets, bytes, nulls).map_err(malformed)?)
            }
            DATE => Arc::new(Date32Array::new(self.integers(|days| unbiased(days) as i32)?.into(), nulls)),
            TIMESTAMP => Arc::new(TimestampMicrosecondArray::new(self.integers(unbiased)?.into(), nulls)),
            _ => return Err(malformed(format!("unknown column type {tag}"))),
        })
    }

    fn integers<T>(&mut self, value: impl Fn(u64) -> T) -> Result<Vec<T>, Malformed> {
        self.allow(self.rows * size_of::<T>())?;
        Ok(self.some_integers(self.rows)?.map(value).collect())
    }

    #[inline]
    fn some_integers(&mut self, count: usize) -> Result<impl Iterator<Item = u64> + use<'a>, Malformed> {
        let least = u64::from_le_bytes(self.fixed()?);
        let [width] = self.fixed()?;
        if width > 56 && width != 64 {
            return Err(malformed(format!("integers of {width} bits")));
        }
        let (mask, width) = (u64::MAX.unbounded_shr(64 - u32::from(width)), usize::from(width));
        // What follows the values is masked off, and spares the last of them the slow path.
        let with_rest = self.bytes;
        self.take((count * width).div_ceil(8))?;
        let word_at = move |at: usize| match with_rest[at..].first_chunk() {
            Some(word) => u64::from_le_bytes(*word),
            None => with_rest[at..].iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
        };
        let bits = (0..count).map(move |place| place * width);
        Ok(bits.map(move |bit| least.wrapping_add(word_at(bit / 8) >> (bit % 8) & mask)))
    }

    fn bits(&mut self) -> Result<BooleanBuffer, Malformed> {
        Ok(self.integers(|bit| bit != 0)?.into())
    }

    fn floats(&mut self) -> Result<Vec<f64>, Malformed> {
        self.allow(self.rows * size_of::<f64>())?;
        let mut floats = Vec::new();
        self.some_floats(self.rows, &mut floats).map(|()| floats)
    }

    /// Appends so many to `out`.
    fn some_floats(&mut self, count: usize, out: &mut Vec<f64>) -> Result<(), Malformed> {
        let ([places], numbers) = (self.fixed()?, self.some_integers(count)?);
        match POWERS_OF_TEN.get(usize::from(places)) {
            Some(power) => out.extend(numbers.map(|whole| unbiased(whole) as f64 / power)),
            None if places == RAW_FLOATS => out.extend(numbers.map(f64::from_bits)),
            None => return Err(malformed(format!("floats of {places} places"))),
        }
        Ok(())
    }

    fn strings(&mut self) -> Result<(OffsetBuffer<i32>, Buffer), Malformed> {
        let lengths = self.integers(|length| length as u32 as usize)?;
        let total = lengths.iter().sum();
        self.allow(total)?;
        let bytes = match u32::from_le_bytes(self.fixed()?) as usize {
            0 => self.take(total)?.to_vec(),
            compressed if compressed * LZ4_RATIO_MAX < total => return Err(malformed("the text ends early")),
            compressed => lz4_flex::block::decompress(self.take(compressed)?, total).map_err(malformed)?,
        };
        (bytes.len() == total).ok_or_else(|| malformed("the text ends early"))?;
        Ok((OffsetBuffer::from_lengths(lengths), Buffer::from_vec(bytes)))
    }
}
