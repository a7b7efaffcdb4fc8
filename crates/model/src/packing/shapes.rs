//! Geometries, whose positions are taken out of their bytes and packed as floats, a shape at a time.
//!
//! The vertices of one shape lie close together, so one takes four to eight bytes in place of sixteen. LZ4 finds
//! next to nothing in them. Any bytes come back as they were, whether or not they are a geometry.

use arrow_array::{Array, BinaryArray};
use arrow_buffer::{Buffer, OffsetBuffer};
use ninecell_geo::Figure;

use super::{Input, PLAIN_BYTES_MAX, malformed, put_floats, put_integers, put_strings};
use crate::codec::Malformed;

const POSITION_BYTES: usize = 16;
/// Fewer do not pay for the headers of their floats.
const POSITIONS_MIN: usize = 4;

fn values(array: &BinaryArray) -> impl Iterator<Item = &[u8]> {
    (0..array.len()).map(|row| array.value(row))
}

/// How many positions to take out of each value, if that is worth doing.
pub(super) fn positions(array: &BinaryArray) -> Option<Vec<usize>> {
    let bytes = (array.value_offsets()[array.len()] - array.value_offsets()[0]) as usize;
    let own = |value| Figure::positions_in(value).filter(|&count| count >= POSITIONS_MIN).unwrap_or(0);
    (bytes > PLAIN_BYTES_MAX.max(2 * POSITION_BYTES * array.len()))
        .then(|| Vec::from_iter(values(array).map(own)))
        .filter(|positions| positions.iter().any(|&count| count > 0))
}

pub(super) fn put(out: &mut Vec<u8>, array: &BinaryArray, positions: &[usize]) {
    let pieces = || {
        values(array).zip(positions).map(|(value, &count)| {
            let (header, own) = value.split_at(Figure::HEADER_BYTES.min(value.len()));
            (header, own.split_at(POSITION_BYTES * count))
        })
    };
    let rest = BinaryArray::from_iter_values(pieces().map(|(header, (_, end))| [header, end].concat()));
    put_integers(out, positions, |count| count as u64);
    put_strings(out, &rest, true);
    let mut floats = Vec::new();
    for (_, (own, _)) in pieces().filter(|(_, (own, _))| !own.is_empty()) {
        for axis in [0, 1] {
            floats.clear();
            floats.extend(
                own.as_chunks().0.as_chunks::<2>().0.iter().map(|pair| f64::from_le_bytes(pair[axis])),
            );
            put_floats(out, &floats);
        }
    }
}

impl Input<'_> {
    pub(super) fn shapes(&mut self) -> Result<(OffsetBuffer<i32>, Buffer), Malformed> {
        let (positions, (ends, rest)) = (self.integers(|count| count as u32 as usize)?, self.strings()?);
        let added = positions.iter().sum::<usize>().saturating_mul(POSITION_BYTES);
        self.allow(added)?;
        let (mut bytes, mut floats) = (Vec::with_capacity(rest.len() + added), Vec::new());
        for (span, &count) in ends.windows(2).zip(&positions) {
            let value = &rest[span[0] as usize..span[1] as usize];
            let header = if count > 0 { Figure::HEADER_BYTES } else { 0 };
            let (header, end) =
                value.split_at_checked(header).ok_or_else(|| malformed("a shape ends early"))?;
            bytes.extend_from_slice(header);
            if count > 0 {
                floats.clear();
                self.some_floats(count, &mut floats).and_then(|()| self.some_floats(count, &mut floats))?;
                let (lons, lats) = floats.split_at(count);
                let pair =
                    |(lon, lat): (&f64, &f64)| u128::from(lat.to_bits()) << 64 | u128::from(lon.to_bits());
                bytes.extend(lons.iter().zip(lats).flat_map(|own| pair(own).to_le_bytes()));
            }
            bytes.extend_from_slice(end);
        }
        let lengths = ends.lengths().zip(positions).map(|(length, count)| length + POSITION_BYTES * count);
        Ok((OffsetBuffer::from_lengths(lengths), Buffer::from_vec(bytes)))
    }
}
