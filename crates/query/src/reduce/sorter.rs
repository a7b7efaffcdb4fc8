//! Sorts rows, and keeps those that come first.

use std::sync::Arc;

use arrow_array::ArrayRef;
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_ord::ord::make_comparator;
use arrow_ord::sort::{SortColumn, SortOptions, lexsort_to_indices};
use ninecell_model::limits::QUERY_BYTES_MAX;
use ninecell_model::reduction::SortKey;
use ninecell_model::{Batch, InputError, invalid};

use super::numbered;
use crate::expr::Program;
use crate::expr::operand::{failed, malformed};

pub(crate) struct Sorter {
    program: Program,
    options: Vec<SortOptions>,
    wanted: usize,
    /// Rows, each piece with its keys. There is always a piece, to give the types.
    pieces: Vec<(Batch, Batch)>,
    rows: usize,
    bytes: usize,
    /// The first key of the last row that is wanted so far. Most later rows are dropped by this alone.
    bound: Option<ArrayRef>,
}

impl Sorter {
    /// `sample` has no rows, and the columns of those to come.
    pub(crate) fn new(order: &[SortKey], wanted: u64, sample: &Batch) -> Result<Self, InputError> {
        if order.is_empty() || wanted == 0 {
            return Err(malformed("a sort needs a key, and a row to keep"));
        }
        let program = Program::new(order.iter().map(|key| &key.value))?;
        let pieces = vec![(sample.clone(), numbered(0, program.run(sample, None)?))];
        let options = order.iter().map(|key| SortOptions::new(key.descending, key.nulls_first)).collect();
        let wanted = wanted.try_into().unwrap_or(usize::MAX);
        Ok(Self { program, options, wanted, pieces, rows: 0, bytes: 0, bound: None })
    }

    pub(crate) fn work(&self) -> usize {
        self.program.work()
    }

    /// Takes in the `chosen` of `rows`.
    pub(crate) fn add(&mut self, rows: &Batch, chosen: &[u32]) -> Result<(), InputError> {
        let keys = self.program.run(rows, Some(chosen))?.into_iter().map(without_negative_zero);
        let (keys, mut chosen) = (numbered(rows.len(), keys), chosen.to_vec());
        if let Some(bound) = &self.bound {
            let compare = make_comparator(&keys.columns()[0].1, bound, self.options[0]).map_err(failed)?;
            let is_only_key = self.options.len() == 1;
            chosen.retain(|&row| {
                let order = compare(row as usize, 0);
                order.is_lt() || order.is_eq() && !is_only_key
            });
        }
        if !chosen.is_empty() {
            self.keep(rows.take(&chosen), keys.take(&chosen));
        }
        if self.rows / 2 >= self.wanted {
            let (rows, keys, order) = self.sort()?;
            self.bound = Some(keys.columns()[0].1.slice(order[self.wanted - 1] as usize, 1));
            self.keep(rows.take(&order), keys.take(&order));
        }
        if self.bytes > QUERY_BYTES_MAX {
            return Err(invalid!(
                "the rows to sort are over the limit of {QUERY_BYTES_MAX} bytes; add a LIMIT"
            ));
        }
        Ok(())
    }

    fn keep(&mut self, rows: Batch, keys: Batch) {
        self.rows += rows.len();
        self.bytes += rows.bytes() + keys.bytes();
        self.pieces.push((rows, keys));
    }

    /// Takes all the rows and their keys, and gives the order of those that are wanted.
    fn sort(&mut self) -> Result<(Batch, Batch, Vec<u32>), InputError> {
        let pieces = std::mem::take(&mut self.pieces);
        (self.rows, self.bytes) = (0, 0);
        let (rows, keys): (Vec<_>, Vec<_>) = pieces.iter().map(|(rows, keys)| (rows, keys)).unzip();
        let (rows, keys) = (Batch::concat(&rows), Batch::concat(&keys));
        drop(pieces);
        let columns = keys.columns().iter().zip(&self.options);
        let columns: Vec<_> = columns
            .map(|((_, key), &options)| SortColumn { values: key.clone(), options: Some(options) })
            .collect();
        let order = lexsort_to_indices(&columns, Some(self.wanted.min(rows.len()))).map_err(failed)?;
        Ok((rows, keys, order.values().to_vec()))
    }

    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(crate) fn finish(mut self) -> Result<Batch, InputError> {
        let (rows, _, order) = self.sort()?;
        Ok(rows.take(&order))
    }
}

/// Arrow holds -0.0 to be less than 0.0.
fn without_negative_zero(key: ArrayRef) -> ArrayRef {
    match key.as_primitive_opt::<Float64Type>() {
        Some(floats) => Arc::new(floats.unary::<_, Float64Type>(|number| number + 0.0)),
        None => key,
    }
}
