//! Rows held column by column: the one form in which they travel, are logged and are stored.

use std::hint::black_box;
use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, Int64Type, UInt64Type};
use arrow_array::{Array, ArrayRef, BinaryArray, UInt32Array, new_null_array};
use arrow_schema::DataType as ArrowType;
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::codec::Malformed;
use crate::limits::WRITE_BYTES_MAX;
use crate::{ColumnId, KeyRef, Span, packing};

/// Arrays of one length, each named by its column's id. Cloning and slicing copy no rows.
///
/// Asking for a column that is absent, or of another type, is a broken invariant and panics. Batches from
/// outside are [checked](crate::Schema::check_types) first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Batch {
    rows: usize,
    columns: Vec<(ColumnId, ArrayRef)>,
}

/// The keys of a batch.
#[derive(Debug, Clone, Copy)]
pub struct Keys<'a> {
    /// The head of each key.
    pub heads: &'a [u64],
    tails: &'a BinaryArray,
}

/// An encoded [`Batch`], which can be passed on without being read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Packed(pub Bytes);

impl Batch {
    /// Joins arrays that each have `rows` values.
    pub fn new(rows: usize, columns: Vec<(ColumnId, ArrayRef)>) -> Self {
        assert!(columns.iter().all(|(_, array)| array.len() == rows), "columns differ in length");
        Self { rows, columns }
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.rows
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.rows == 0
    }

    /// The columns, in order.
    pub fn columns(&self) -> &[(ColumnId, ArrayRef)] {
        &self.columns
    }

    /// One column, if it is present.
    pub fn get(&self, id: ColumnId) -> Option<&ArrayRef> {
        self.columns.iter().find(|(own, _)| *own == id).map(|(_, array)| array)
    }

    /// One column.
    pub fn array(&self, id: ColumnId) -> &ArrayRef {
        self.get(id).unwrap_or_else(|| panic!("column {id} is absent"))
    }

    /// The values of a float column.
    pub fn floats(&self, id: ColumnId) -> &[f64] {
        self.array(id).as_primitive::<Float64Type>().values()
    }

    /// The values of the head or the version column.
    pub fn unsigned(&self, id: ColumnId) -> &[u64] {
        self.array(id).as_primitive::<UInt64Type>().values()
    }

    /// The keys.
    pub fn keys(&self) -> Keys<'_> {
        Keys { heads: self.unsigned(ColumnId::HEAD), tails: self.array(ColumnId::TAIL).as_binary() }
    }

    /// Adds a column, or replaces it where it stands.
    #[must_use]
    pub fn with(mut self, id: ColumnId, array: ArrayRef) -> Self {
        assert_eq!(array.len(), self.rows, "columns differ in length");
        match self.columns.iter_mut().find(|(own, _)| *own == id) {
            Some((_, slot)) => *slot = array,
            None => self.columns.push((id, array)),
        }
        self
    }

    /// Only these columns, in this order.
    #[must_use]
    pub fn select(&self, ids: &[ColumnId]) -> Self {
        Self { rows: self.rows, columns: ids.iter().map(|&id| (id, self.array(id).clone())).collect() }
    }

    /// Only these rows.
    #[must_use]
    pub fn slice(&self, rows: Range<usize>) -> Self {
        if rows == (0..self.rows) {
            return self.clone();
        }
        self.map(rows.len(), |_, array| array.slice(rows.start, rows.len()))
    }

    /// Only these rows, in this order.
    #[must_use]
    pub fn take(&self, rows: &[u32]) -> Self {
        if rows.iter().copied().eq(0..self.rows as u32) {
            return self.clone();
        }
        let indices = UInt32Array::from(rows.to_vec());
        self.map(rows.len(), |_, array| {
            arrow_select::take::take(array, &indices, None).expect("rows are in range")
        })
    }

    /// The same, with NULL in every column where no row is named.
    #[must_use]
    pub fn take_or_null(&self, rows: impl Iterator<Item = Option<u32>>) -> Self {
        let indices = UInt32Array::from_iter(rows);
        self.map(indices.len(), |_, array| match self.is_empty() {
            true => new_null_array(array.data_type(), indices.len()),
            false => arrow_select::take::take(array, &indices, None).expect("rows are in range"),
        })
    }

    /// Picks (batch, row) pairs from batches that have the columns of the first.
    pub fn interleave(batches: &[&Batch], picks: &[(usize, usize)]) -> Self {
        Self::combine(batches, picks.len(), |arrays| arrow_select::interleave::interleave(arrays, picks))
    }

    /// Joins batches that have the columns of the first, end to end.
    pub fn concat(batches: &[&Batch]) -> Self {
        Self::combine(batches, batches.iter().map(|batch| batch.rows).sum(), arrow_select::concat::concat)
    }

    /// The same, and a lone batch is not copied.
    pub fn joined(mut batches: Vec<Batch>) -> Self {
        if batches.len() == 1 { batches.remove(0) } else { Self::concat(&Vec::from_iter(&batches)) }
    }

    fn combine(
        batches: &[&Batch],
        rows: usize,
        kernel: impl Fn(&[&dyn Array]) -> Result<ArrayRef, arrow_schema::ArrowError>,
    ) -> Self {
        let Some(first) = batches.first() else { return Self::default() };
        first.map(rows, |place, _| {
            let id = first.columns[place].0;
            let arrays: Vec<_> = batches
                .iter()
                .map(|batch| match batch.columns.get(place) {
                    Some((own, array)) if *own == id => array.as_ref(),
                    _ => batch.array(id).as_ref(),
                })
                .collect();
            kernel(&arrays).expect("the columns have one type, and a bounded size")
        })
    }

    fn map(&self, rows: usize, f: impl Fn(usize, &ArrayRef) -> ArrayRef) -> Self {
        let columns = self.columns.iter().enumerate().map(|(place, (id, array))| (*id, f(place, array)));
        Self { rows, columns: columns.collect() }
    }

    /// Has the processor begin to fetch the numbers of one row, for all columns at once.
    pub fn warm(&self, row: usize) {
        for (_, array) in &self.columns {
            match array.data_type() {
                ArrowType::Int64 => _ = black_box(array.as_primitive::<Int64Type>().value(row)),
                ArrowType::Float64 => _ = black_box(array.as_primitive::<Float64Type>().value(row)),
                _ => _ = black_box(offsets(array).map(|offsets| offsets[row])),
            }
        }
    }

    /// The decoded size of the rows.
    pub fn bytes(&self) -> usize {
        let variable = |array| offsets(array).map_or(0, |offsets| (offsets[self.rows] - offsets[0]) as usize);
        self.columns.iter().map(|(_, array)| self.rows * width(array) + variable(array)).sum()
    }

    /// A function that gives the decoded size of one row.
    pub fn row_sizer(&self) -> impl Fn(usize) -> usize {
        let fixed: usize = self.columns.iter().map(|(_, array)| width(array)).sum();
        let variable: Vec<_> = self.columns.iter().filter_map(|(_, array)| offsets(array)).collect();
        move |row| {
            fixed + variable.iter().map(|offsets| (offsets[row + 1] - offsets[row]) as usize).sum::<usize>()
        }
    }

    /// How many of the first rows fit in `bytes_max`. The first row always does.
    fn rows_within(&self, bytes_max: usize) -> usize {
        let (size, mut bytes) = (self.row_sizer(), 0);
        let overflows = |row: &usize| {
            bytes += size(*row);
            bytes > bytes_max && *row > 0
        };
        (0..self.rows).find(overflows).unwrap_or(self.rows)
    }

    /// Cuts the rows into slices of at most `rows_max` rows and about `bytes_max` bytes.
    pub fn chunks(&self, rows_max: usize, bytes_max: usize) -> impl Iterator<Item = Batch> + '_ {
        let mut start = 0;
        std::iter::from_fn(move || {
            let mut chunk =
                Some(self.slice(start..self.rows.min(start + rows_max))).filter(|chunk| !chunk.is_empty())?;
            if chunk.bytes() > bytes_max {
                chunk = chunk.slice(0..chunk.rows_within(bytes_max));
            }
            start += chunk.len();
            Some(chunk)
        })
    }

    /// Encodes the rows.
    pub fn pack(&self) -> Packed {
        Packed(packing::pack(self).into())
    }
}

fn width(array: &ArrayRef) -> usize {
    array.data_type().primitive_width().unwrap_or(4)
}

fn offsets(array: &ArrayRef) -> Option<&[i32]> {
    match array.data_type() {
        ArrowType::Utf8 => Some(array.as_string::<i32>().value_offsets()),
        ArrowType::Binary => Some(array.as_binary::<i32>().value_offsets()),
        _ => None,
    }
}

impl<'a> Keys<'a> {
    /// One row's key.
    #[inline]
    pub fn get(&self, row: usize) -> KeyRef<'a> {
        KeyRef { head: self.heads[row], tail: self.tails.value(row) }
    }

    /// The rows in key order. Rows with one key keep the order that they have.
    pub fn order(&self) -> Vec<u32> {
        let mut order: Vec<_> = self.heads.iter().copied().zip(0u32..).collect();
        order.sort_unstable_by_key(|&(head, _)| head);
        for tied in order.chunk_by_mut(|a, b| a.0 == b.0).filter(|tied| tied.len() > 1) {
            tied.sort_unstable_by_key(|&(_, row)| (self.tails.value(row as usize), row));
        }
        order.into_iter().map(|(_, row)| row).collect()
    }

    /// The rows that lie in `span`, if the keys are sorted.
    pub fn within(&self, span: &Span) -> Range<usize> {
        let seek = |key: KeyRef<'_>| {
            let (mut low, mut high) = (0, self.heads.len());
            while low < high {
                let middle = low.midpoint(high);
                if self.get(middle) < key { low = middle + 1 } else { high = middle }
            }
            low
        };
        seek(span.start.as_ref())..span.end.as_ref().map_or(self.heads.len(), |end| seek(end.as_ref()))
    }
}

impl Packed {
    /// Decodes the rows.
    pub fn unpack(&self) -> Result<Batch, Malformed> {
        self.unpack_within(packing::DECODED_BYTES_MAX)
    }

    /// Decodes rows that should take at most `bytes_max`. Any that take several times more are refused undecoded.
    pub fn unpack_within(&self, bytes_max: usize) -> Result<Batch, Malformed> {
        packing::unpack(&self.0, bytes_max)
    }
}

/// Deserializes the rows of a request, which may take no more than those of a write.
pub(crate) fn of_request<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Batch, D::Error> {
    Packed::deserialize(deserializer)?.unpack_within(WRITE_BYTES_MAX).map_err(serde::de::Error::custom)
}

impl Serialize for Batch {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.pack().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Batch {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Packed::deserialize(deserializer)?.unpack().map_err(serde::de::Error::custom)
    }
}
