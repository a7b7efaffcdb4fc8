//! The client's share of a query. Rows go through these stages, of which most are optional:
//! merging groups, `HAVING`, `DISTINCT`, sorting, `OFFSET` and `LIMIT`, and computing the outputs.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, new_null_array};
use ninecell_model::limits::QUERY_BYTES_MAX;
use ninecell_model::reduction::Aggregate;
use ninecell_model::{Batch, InputError, invalid};

use super::bind::Bound;
use crate::expr::Program;
use crate::reduce::{Groups, Index, Kind, Sorter, every, numbered};

/// Rows are worked on in pieces that fit the processor's cache.
const PIECE_ROWS_MAX: usize = 2_048;
const PIECE_BYTES_MAX: usize = 1 << 20;

/// The columns of partial groups: so many keys, and then the aggregates. `None` is a value to be counted
/// once for each group.
pub(super) struct Merge {
    pub(super) keys: usize,
    pub(super) aggregates: Vec<Option<Aggregate>>,
}

/// Turns the pages that nodes send into the rows of the answer.
pub struct Finisher {
    /// An empty page.
    sample: Batch,
    is_count: bool,
    groups: Option<Groups>,
    having: Option<Program>,
    seen: Option<Index>,
    sorter: Option<Sorter>,
    offset: u64,
    limit: u64,
    outputs: Program,
}

fn arrays(rows: &Batch) -> Vec<ArrayRef> {
    rows.columns().iter().map(|(_, array)| array.clone()).collect()
}

impl Finisher {
    pub(super) fn new(
        query: &Bound,
        sample: Batch,
        merge: Option<Merge>,
        is_count: bool,
    ) -> Result<Self, InputError> {
        // If any groups will do, only the first that are seen need to be kept.
        let takes_any = query.order.is_empty() && query.having.is_none() && !query.is_distinct;
        let groups_max = query.end().try_into().ok().filter(|_| takes_any).unwrap_or(usize::MAX);
        let groups = || {
            merge
                .as_ref()
                .map(|merge| {
                    let kinds = merge.aggregates.iter().map(|aggregate| match *aggregate {
                        None => Kind::Distinct,
                        Some(Aggregate::Count) => Kind::Total,
                        Some(other) => Kind::Plain(other),
                    });
                    Groups::new(&arrays(&sample), merge.keys, kinds, groups_max)
                })
                .transpose()
        };
        let sorted = groups()?.map_or(Ok(sample.clone()), Groups::finish)?.slice(0..0);
        let sorter =
            (!query.order.is_empty()).then(|| Sorter::new(&query.order, query.end().max(1), &sorted));
        Ok(Self {
            groups: groups()?,
            is_count,
            having: query.having.as_ref().map(|having| Program::new([having])).transpose()?,
            seen: query.is_distinct.then(Index::default),
            sorter: sorter.transpose()?,
            offset: query.offset,
            limit: query.limit,
            outputs: Program::new(query.outputs.iter().map(|output| &output.value))?,
            sample,
        })
    }

    /// Whether rows come out as pages go in, which must then be in key order.
    pub fn streams(&self) -> bool {
        self.groups.is_none() && self.sorter.is_none()
    }

    /// Whether the limit has been reached.
    pub fn is_done(&self) -> bool {
        self.limit == 0
    }

    /// Whether a page has the columns that the plan asks for.
    pub fn expects(&self, page: &Batch) -> bool {
        let shape = |rows: &Batch| {
            rows.columns().iter().map(|(id, array)| (*id, array.data_type().clone())).collect::<Vec<_>>()
        };
        page.is_empty() || shape(page) == shape(&self.sample)
    }

    /// Takes a page that is [expected](Self::expects), for which so many rows `matched`, and gives the
    /// rows of the answer that are ready.
    pub fn push(&mut self, page: Batch, matched: u64) -> Result<Vec<Batch>, InputError> {
        let page = match self.is_count {
            true => numbered(1, [Arc::new(Int64Array::from(vec![matched as i64])) as ArrayRef]),
            false => page,
        };
        let Some(groups) = &mut self.groups else { return self.pass(&page) };
        for piece in page.chunks(PIECE_ROWS_MAX, PIECE_BYTES_MAX) {
            groups.add(&arrays(&piece), &every(piece.len()))?;
        }
        Ok(Vec::new())
    }

    /// Makes groups that have these first keys, even if no row comes for them.
    pub(super) fn seed(&mut self, keys: ArrayRef) -> Result<(), InputError> {
        let nulls =
            self.sample.columns()[1..].iter().map(|(_, array)| new_null_array(array.data_type(), keys.len()));
        self.push(numbered(keys.len(), [keys.clone()].into_iter().chain(nulls)), 0).map(drop)
    }

    /// The rest of the answer, after the last page.
    pub fn finish(mut self) -> Result<Vec<Batch>, InputError> {
        let groups = self.groups.take().map(Groups::finish).transpose()?;
        let ready = self.pass(&groups.unwrap_or_default())?;
        let Some(sorter) = self.sorter.take() else { return Ok(ready) };
        (self.having, self.seen) = (None, None);
        self.pass(&sorter.finish()?)
    }

    /// Sends rows or whole groups through the later stages.
    fn pass(&mut self, rows: &Batch) -> Result<Vec<Batch>, InputError> {
        let mut ready = Vec::new();
        for piece in rows.chunks(PIECE_ROWS_MAX, PIECE_BYTES_MAX) {
            if self.is_done() {
                break;
            }
            let mut chosen = match &self.having {
                Some(having) => having.test(&piece, None)?.set_indices_u32().collect(),
                None => every(piece.len()),
            };
            if let Some(seen) = &mut self.seen {
                (_, chosen) = seen.assign(&self.outputs.run(&piece, Some(&chosen))?, &chosen, usize::MAX);
                if seen.bytes() > QUERY_BYTES_MAX {
                    return Err(invalid!("the distinct rows are over the limit of {QUERY_BYTES_MAX} bytes"));
                }
            }
            if let Some(sorter) = &mut self.sorter {
                sorter.add(&piece, &chosen)?;
                continue;
            }
            let skipped = self.offset.min(chosen.len() as u64);
            let taken = self.limit.min(chosen.len() as u64 - skipped);
            (self.offset, self.limit) = (self.offset - skipped, self.limit - taken);
            if taken > 0 {
                let piece = piece.take(&chosen[skipped as usize..][..taken as usize]);
                ready.push(numbered(piece.len(), self.outputs.run(&piece, None)?));
            }
        }
        Ok(ready)
    }
}
