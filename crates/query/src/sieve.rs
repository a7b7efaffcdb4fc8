//! Tests the rows of a stretch: first whether they are alive, then their position, then their attributes.

use std::ops::Range;

use ninecell_model::expr::Expr;
use ninecell_model::wire::Plan;
use ninecell_model::{Batch, ColumnId, InputError, Schema, invalid};

use crate::run::{Block, Reader};
use crate::{Place, Scan, Stop, Stretch, evaluate_filter};

/// The tests of one plan.
pub(crate) struct Sieve<'a> {
    position: Option<(ColumnId, ColumnId)>,
    filter: Option<(&'a Expr, Vec<ColumnId>)>,
    /// The work of testing one row, which grows with the filter.
    row_work: usize,
    /// The rows of the current block that are still in the running.
    survivors: Vec<u32>,
    /// How many rows had their position or their attributes read.
    pub(crate) examined: u64,
}

impl<'a> Sieve<'a> {
    /// Checks that `plan` suits a table of this schema.
    pub(crate) fn new(plan: &'a Plan, schema: &Schema) -> Result<Self, InputError> {
        let filter = plan.filter.as_ref().map(|filter| (filter, filter.columns()));
        let mut named = plan.columns.iter().chain(filter.iter().flat_map(|(_, columns)| columns));
        if plan.columns.len() > schema.columns().len() || named.any(|&id| schema.get(id).is_none()) {
            return Err(invalid!("the query names columns that the table does not have"));
        }
        let row_work = 1 + plan.filter.as_ref().map_or(0, |filter| filter.ops().len() / 2);
        Ok(Self { position: schema.position(), filter, row_work, survivors: Vec::new(), examined: 0 })
    }

    pub(crate) fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// Passes on each live row of `stretch` that `is_placed` and the filter accept, with its position.
    #[inline]
    pub(crate) fn by_position(
        &mut self,
        scan: &mut Scan<'_>,
        stretch: &Stretch,
        mut is_placed: impl FnMut(f64, f64) -> bool,
        mut accept: impl FnMut(Place, f64, f64),
    ) -> Result<(), Stop> {
        let (lon, lat) = self.position.ok_or_else(|| invalid!("the table has no position"))?;
        each_block(scan, stretch, self.row_work, |run, reader, block, rows| {
            let (lons, lats) =
                (reader.family(block.number, lon)?.clone(), reader.family(block.number, lat)?.clone());
            let (lons, lats) = (lons.floats(lon), lats.floats(lat));
            // Every row is written and few are kept, which spares the loop a branch that it would mispredict.
            self.survivors.resize(rows.len(), 0);
            let mut kept = 0;
            for (row, (&lon, &lat)) in rows.clone().zip(lons[rows.clone()].iter().zip(&lats[rows.clone()])) {
                self.survivors[kept] = row as u32;
                kept += usize::from(is_placed(lon, lat));
            }
            self.survivors.truncate(kept);
            self.finish(reader, block, rows)?;
            for row in self.survivors.iter().map(|&row| row as usize) {
                accept(Place { run, row: block.rows.start + row }, lons[row], lats[row]);
            }
            Ok(())
        })
    }

    /// Passes on each live row of `stretch` that the filter accepts.
    pub(crate) fn anywhere(
        &mut self,
        scan: &mut Scan<'_>,
        stretch: &Stretch,
        mut accept: impl FnMut(Place),
    ) -> Result<(), Stop> {
        each_block(scan, stretch, self.row_work, |run, reader, block, rows| {
            self.survivors.clear();
            self.survivors.extend(rows.start as u32..rows.end as u32);
            self.finish(reader, block, rows)?;
            self.survivors
                .iter()
                .for_each(|&row| accept(Place { run, row: block.rows.start + row as usize }));
            Ok(())
        })
    }

    /// Drops the survivors that are dead or that the filter rejects. All of them lie in `rows`.
    fn finish(&mut self, reader: &mut Reader<'_>, block: &Block, rows: Range<usize>) -> Result<(), Stop> {
        let first = block.rows.start;
        let live = reader.run.live(&(first + rows.start..first + rows.end));
        self.examined += live as u64;
        if live < rows.len() {
            self.survivors.retain(|&row| !reader.run.dead.contains(first + row as usize));
        }
        let Some((filter, columns)) = self.filter.as_ref().filter(|_| !self.survivors.is_empty()) else {
            return Ok(());
        };
        let columns: Batch = reader.columns(block, columns)?;
        match evaluate_filter(filter, &columns.slice(rows.clone())) {
            Ok(passed) => self.survivors.retain(|&row| passed.value(row as usize - rows.start)),
            // A division by zero in a row that is dead or outside the area must not fail the query.
            Err(_) => {
                let passed = evaluate_filter(filter, &columns.take(&self.survivors))?;
                let mut passed = passed.iter();
                self.survivors.retain(|_| passed.next() == Some(true));
            }
        }
        Ok(())
    }
}

/// Visits `stretch` block by block. The rows are counted from the start of the block.
#[inline]
fn each_block(
    scan: &mut Scan<'_>,
    stretch: &Stretch,
    row_work: usize,
    mut visit: impl FnMut(usize, &mut Reader<'_>, &Block, Range<usize>) -> Result<(), Stop>,
) -> Result<(), Stop> {
    scan.meter.charge(stretch.len() * row_work)?;
    for (run, (reader, rows)) in scan.readers.iter_mut().zip(&stretch.0).enumerate() {
        let mut row = rows.start;
        while row < rows.end {
            let block = reader.block(row);
            let end = block.rows.end.min(rows.end);
            visit(run, reader, &block, row - block.rows.start..end - block.rows.start)?;
            row = end;
        }
    }
    Ok(())
}
