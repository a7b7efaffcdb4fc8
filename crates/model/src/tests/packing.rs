use std::sync::Arc;

use arrow_array::{
    ArrayRef, BinaryArray, Date32Array, Float64Array, Int64Array, TimestampMicrosecondArray, UInt64Array,
};
use fastrand::Rng;
use ninecell_geo::{Kind, Sketch};

use super::{TYPES, array, for_seeds, identical, values};
use crate::{Batch, ColumnId, DataType, Packed, value_at};

/// Arrow compares floats by their bytes, so equal batches agree to the bit.
#[track_caller]
fn check(batch: &Batch) {
    assert_eq!(batch.pack().unpack().as_ref(), Ok(batch));
}

fn alone(array: ArrayRef) -> Batch {
    Batch::new(array.len(), vec![(ColumnId(0), array)])
}

/// Lines of up to 60 vertices within a hundredth of a degree, with seven decimals, and some NULLs.
fn lines(rng: &mut Rng, rows: usize) -> BinaryArray {
    let line = |_| {
        let corner = [rng.i32(..).rem_euclid(1_700_000_000), -rng.i32(0..800_000_000)];
        let mut vertex = || corner.map(|own| f64::from(own + rng.i32(0..100_000)) / 1e7);
        let vertices =
            Vec::from_iter((0..2 + corner[0] % 59).map(|_| vertex()).map(|[x, y]| [x, y, 0.0, 0.0]));
        let line = Sketch::from_parts(Kind::LineString, [false; 2], vec![vec![vertices]]).into_geometry();
        (rng.u8(..10) > 0).then(|| line.unwrap().as_bytes().to_vec())
    };
    BinaryArray::from_iter((0..rows).map(line))
}

fn every_type(rng: &mut Rng, rows: usize) -> Batch {
    let columns =
        (0..).map(ColumnId).zip(TYPES.map(|data_type| array(data_type, &values(rng, data_type, rows))));
    let longest = rng.usize(..40);
    let tails = BinaryArray::from_iter_values((0..rows).map(|_| vec![rng.u8(..); rng.usize(..=longest)]));
    let heads = UInt64Array::from_iter_values((0..rows).map(|_| rng.u64(..)));
    Batch::new(rows, columns.collect())
        .with(ColumnId(100), Arc::new(lines(rng, rows)))
        .with(ColumnId::HEAD, Arc::new(heads))
        .with(ColumnId::TAIL, Arc::new(tails))
}

#[test]
fn values_come_back_to_the_bit() {
    for_seeds(5_000, |rng| {
        let (data_type, rows) = (rng.choice(TYPES).unwrap(), rng.usize(..40));
        let values = values(rng, data_type, rows);
        let unpacked = alone(array(data_type, &values)).pack().unpack().unwrap();
        for (row, expected) in values.iter().enumerate() {
            let found = value_at(unpacked.array(ColumnId(0)), data_type, row);
            assert!(identical(&found, expected), "{found:?} for {expected:?}");
        }
    });
}

#[test]
fn batches_and_their_slices_come_back() {
    check(&Batch::default());
    check(&Batch::new(3, vec![]));
    for_seeds(300, |rng| {
        let rows = rng.choice([0, 1, 7, 64, 65, 500]).unwrap();
        let (batch, start) = (every_type(rng, rows), rng.usize(..=rows));
        check(&batch);
        check(&batch.slice(start..rng.usize(start..=rows)));
    });
}

#[test]
fn shapes_take_under_two_fifths_and_come_back_even_if_they_are_none() {
    for_seeds(200, |rng| {
        let lines = lines(rng, 100);
        let batch = alone(Arc::new(lines.clone()));
        assert!(5 * batch.pack().0.len() < 2 * batch.bytes());
        let spoil = |line: Option<&[u8]>| {
            let mut bytes = line?.to_vec();
            let place = rng.usize(..bytes.len() - 8);
            let odd = rng.choice([-0.0, f64::NAN, 0.1 + 0.2, 1e300]).unwrap();
            bytes[place..place + 8].copy_from_slice(&odd.to_le_bytes());
            bytes.truncate(if rng.u8(..10) == 0 { place / 8 } else { usize::MAX });
            Some(bytes)
        };
        check(&alone(Arc::new(BinaryArray::from_iter(lines.iter().map(spoil)))));
    });
}

#[test]
fn every_width_and_extreme_comes_back() {
    for width in 0..=64 {
        let greatest = u64::MAX.unbounded_shr(64 - width);
        check(&alone(Arc::new(UInt64Array::from([greatest, 0, greatest / 3].repeat(11)))));
    }
    check(&alone(Arc::new(Int64Array::from(vec![i64::MIN, i64::MAX]))));
    check(&alone(Arc::new(Date32Array::from(vec![i32::MIN, i32::MAX]))));
    check(&alone(Arc::new(TimestampMicrosecondArray::from(vec![i64::MIN, i64::MAX]))));
    for odd in [-0.0, 5e-324, f64::MAX, f64::MIN, 2f64.powi(63), -2f64.powi(63), f64::INFINITY, f64::NAN] {
        check(&alone(Arc::new(Float64Array::from(vec![1.5, odd]))));
    }
    for (bits, offset) in (48..56).flat_map(|bits| [-1.0, -0.5, 0.0, 1.0].map(|offset| (bits, offset))) {
        let large = 2f64.powi(bits) + offset;
        check(&alone(Arc::new(Float64Array::from([vec![1.0; 40], vec![large, -large]].concat()))));
    }
}

#[test]
fn the_format_is_pinned() {
    let prices = array(DataType::Float, &[1.5.into(), None::<f64>.into(), 0.7.into()]);
    let expected: [&[u8]; 4] = [
        &[3, 0, 0, 0, 1, 0],
        &[0, 0, 3, 1],
        &[0, 0, 0, 0, 0, 0, 0, 0, 1, 0b101],
        &[1, 0, 0, 0, 0, 0, 0, 0, 0x80, 4, 0x0f, 0x07],
    ];
    assert_eq!(alone(prices).pack().0, expected.concat());
}

#[test]
fn truncated_bytes_are_refused() {
    for_seeds(10, |rng| {
        let Packed(bytes) = every_type(rng, 9).pack();
        assert!((0..bytes.len()).all(|length| Packed(bytes.slice(..length)).unpack().is_err()));
        assert!(Packed([&bytes[..], &[0]].concat().into()).unpack().is_err());
    });
}

#[test]
fn mutated_bytes_are_refused_or_give_sound_arrays() {
    let (mut refused, mut accepted) = (0, 0);
    for_seeds(60, |rng| {
        let rows = rng.choice([0, 3, 300]).unwrap();
        let batch = every_type(rng, rows);
        for id in batch.columns().iter().map(|(id, _)| *id) {
            let Packed(bytes) = batch.select(&[id]).pack();
            for _ in 0..40 {
                let mut mutated = bytes.to_vec();
                let place = rng.usize(..rng.clone().choice([bytes.len(), bytes.len().min(32)]).unwrap());
                mutated[place] = rng.choice([0, 0xff, rng.clone().u8(..), bytes[place] ^ 1]).unwrap();
                // A constant column may claim millions of rows, which is sound but slow to check.
                mutated[2..4].fill(0);
                let Ok(found) = Packed(mutated.into()).unpack() else {
                    refused += 1;
                    continue;
                };
                found.columns().iter().for_each(|(_, array)| array.to_data().validate_full().unwrap());
                accepted += 1;
            }
        }
    });
    assert!(refused > 5_000 && accepted > 5_000, "{refused} refused, {accepted} accepted");
}

#[test]
fn a_few_bytes_cannot_claim_a_huge_column() {
    let mut bytes = alone(Arc::new(Int64Array::from(vec![7]))).pack().0.to_vec();
    bytes[..4].fill(0xff);
    assert!(Packed(bytes.into()).unpack().unwrap_err().0.contains("too large"));
}

#[test]
fn a_decimal_with_an_impossible_scale_is_refused() {
    let mut bytes = alone(array(DataType::Decimal { scale: 2 }, &[7.into()])).pack().0.to_vec();
    for scale in [39, 0xff] {
        bytes[9] = scale;
        assert!(Packed(bytes.clone().into()).unpack().is_err(), "{scale}");
    }
}
