//! Tests the rows of a stretch: whether they are alive, their place and their attributes.

use std::ops::Range;

use arrow_array::cast::AsArray;
use arrow_array::{Array, BinaryArray};
use ninecell_geo::Figure;
use ninecell_model::wire::Plan;
use ninecell_model::{Batch, ColumnId, InputError, Schema, invalid};

use crate::expr::Program;
use crate::run::{Block, Reader};
use crate::{Place, Scan, Stop, Stretch};

/// A run in memory is one large block, which is worked on in slices that fit the processor's cache.
const SLICE_ROWS_MAX: usize = 2_048;

/// The rows of one block that passed.
pub(crate) struct Passed<'a, 'b> {
    run: usize,
    reader: &'a mut Reader<'b>,
    block: &'a Block,
    /// The rows that were tested, counted from the start of the block.
    tested: Range<usize>,
    /// Those that passed, counted from the first that was tested.
    pub(crate) rows: &'a [u32],
}

impl Passed<'_, '_> {
    pub(crate) fn places(&self) -> impl Iterator<Item = Place> {
        let (run, first) = (self.run, self.block.rows.start + self.tested.start);
        self.rows.iter().map(move |&row| Place { run, row: first + row as usize })
    }

    /// Some columns of the rows that were tested.
    pub(crate) fn columns(&mut self, columns: &[ColumnId]) -> Result<Batch, Stop> {
        weighed(self.reader, self.block, columns, &self.tested)
    }
}

/// Reads columns for expressions. The work of those grows with the size of any shapes, which is charged here.
#[inline]
fn weighed(
    reader: &mut Reader<'_>,
    block: &Block,
    columns: &[ColumnId],
    rows: &Range<usize>,
) -> Result<Batch, Stop> {
    let rows = reader.columns(block, columns)?.slice(rows.clone());
    if rows.columns().iter().any(|(_, array)| array.as_binary_opt::<i32>().is_some()) {
        reader.meter.charge(rows.bytes())?;
    }
    Ok(rows)
}

/// The tests of one plan.
pub(crate) struct Sieve {
    position: Option<(ColumnId, ColumnId)>,
    shape: Option<ColumnId>,
    filter: Option<(Program, Vec<ColumnId>)>,
    /// A filter reads few columns and is quick, so it goes before the other tests. But a division by zero in a row
    /// that is dead or outside the area must not fail the query.
    is_filter_first: bool,
    /// The work of testing one row, which grows with the filter.
    row_work: usize,
    /// The rows of the current block that are still in the running, counted from the first tested.
    survivors: Vec<u32>,
    /// How many rows had their position or their attributes read.
    pub(crate) examined: u64,
}

impl Sieve {
    /// Checks that `plan` suits a table of this schema.
    pub(crate) fn new(plan: &Plan, schema: &Schema) -> Result<Self, InputError> {
        let filter = plan
            .filter
            .as_ref()
            .map(|filter| Program::new([filter]).map(|own| (own, filter.columns())))
            .transpose()?;
        let asked = plan.columns.strip_suffix(&ColumnId::KEY).unwrap_or(&plan.columns);
        let mut named = asked.iter().chain(filter.iter().flat_map(|(_, columns)| columns));
        if asked.len() > schema.columns().len() || named.any(|&id| schema.get(id).is_none()) {
            return Err(invalid!("the query names columns that the table does not have"));
        }
        let row_work = 1 + filter.as_ref().map_or(0, |(filter, _)| filter.work());
        let is_filter_first = filter.as_ref().is_some_and(|(filter, _)| !filter.can_fail());
        let (position, shape) = (schema.position(), schema.shape());
        Ok(Self { position, shape, filter, is_filter_first, row_work, survivors: Vec::new(), examined: 0 })
    }

    pub(crate) fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    /// Passes on the live rows of `stretch` that `is_placed` and the filter accept, with the longitudes and
    /// latitudes of those that were tested.
    #[inline]
    pub(crate) fn by_position(
        &mut self,
        scan: &mut Scan<'_>,
        stretch: &Stretch,
        mut is_placed: impl FnMut(f64, f64) -> bool,
        mut accept: impl FnMut(Passed<'_, '_>, &[f64], &[f64]) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let (lon, lat) = self.position.ok_or_else(|| invalid!("the table has no position"))?;
        each_block(scan, stretch, self.row_work, |run, reader, block, tested| {
            self.enter(&tested);
            if self.is_filter_first {
                self.thin(reader, block, &tested)?;
                if self.survivors.is_empty() {
                    return Ok(());
                }
            }
            let (lons, lats) =
                (reader.family(block.number, lon)?.clone(), reader.family(block.number, lat)?.clone());
            let (lons, lats) = (&lons.floats(lon)[tested.clone()], &lats.floats(lat)[tested.clone()]);
            // Every row is written and few are kept, which spares the loop a branch that it would mispredict.
            let (survivors, mut kept) = (&mut self.survivors[..], 0);
            for place in 0..survivors.len() {
                let row = survivors[place];
                survivors[kept] = row;
                kept += usize::from(is_placed(lons[row as usize], lats[row as usize]));
            }
            self.survivors.truncate(kept);
            if !self.is_filter_first {
                self.thin(reader, block, &tested)?;
            }
            self.passed(run, reader, block, tested).map_or(Ok(()), |passed| accept(passed, lons, lats))
        })
    }

    /// The same for shapes. A row without one never passes.
    pub(crate) fn by_shape(
        &mut self,
        scan: &mut Scan<'_>,
        stretch: &Stretch,
        mut is_placed: impl FnMut(Figure<'_>) -> Result<bool, Stop>,
        mut accept: impl FnMut(Passed<'_, '_>, &BinaryArray) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        let shape = self.shape.ok_or_else(|| invalid!("the table has no shapes"))?;
        each_block(scan, stretch, self.row_work, |run, reader, block, tested| {
            self.enter(&tested);
            if self.is_filter_first {
                self.thin(reader, block, &tested)?;
            }
            let family = reader.family(block.number, shape)?.clone();
            let (shapes, mut kept) = (family.array(shape).as_binary::<i32>(), 0);
            for place in 0..self.survivors.len() {
                let row = tested.start + self.survivors[place] as usize;
                self.survivors[kept] = self.survivors[place];
                let is_live = shapes.is_valid(row) && !reader.run.dead.contains(block.rows.start + row);
                kept += usize::from(is_live && is_placed(Figure::new(shapes.value(row)))?);
            }
            self.survivors.truncate(kept);
            if !self.is_filter_first {
                self.thin(reader, block, &tested)?;
            }
            let first = tested.start;
            let passed = self.passed(run, reader, block, tested);
            passed.map_or(Ok(()), |passed| accept(passed, &shapes.slice(first, shapes.len() - first)))
        })
    }

    /// Passes on the live rows of `stretch` that the filter accepts.
    pub(crate) fn anywhere(
        &mut self,
        scan: &mut Scan<'_>,
        stretch: &Stretch,
        mut accept: impl FnMut(Passed<'_, '_>) -> Result<(), Stop>,
    ) -> Result<(), Stop> {
        each_block(scan, stretch, self.row_work, |run, reader, block, tested| {
            self.enter(&tested);
            self.thin(reader, block, &tested)?;
            self.passed(run, reader, block, tested).map_or(Ok(()), &mut accept)
        })
    }

    fn enter(&mut self, tested: &Range<usize>) {
        self.survivors.clear();
        self.survivors.extend(0..tested.len() as u32);
    }

    /// Drops the survivors that are dead or that the filter rejects.
    fn thin(&mut self, reader: &mut Reader<'_>, block: &Block, tested: &Range<usize>) -> Result<(), Stop> {
        let (first, survivors) = (block.rows.start + tested.start, &mut self.survivors);
        let live = reader.run.live(&(first..first + tested.len()));
        self.examined += live as u64;
        let has_dead = live < tested.len();
        let is_live = |reader: &Reader<'_>, row: u32| !reader.run.dead.contains(first + row as usize);
        if has_dead && !self.is_filter_first {
            survivors.retain(|&row| is_live(reader, row));
        }
        if let Some((filter, columns)) = self.filter.as_ref().filter(|_| live > 0 && !survivors.is_empty()) {
            let passed = filter.test(&weighed(reader, block, columns, tested)?, Some(survivors))?;
            if survivors.len() < tested.len() {
                survivors.retain(|&row| passed.value(row as usize));
            } else if passed.count_set_bits() < tested.len() {
                survivors.clear();
                survivors.extend(passed.set_indices_u32());
            }
        }
        if has_dead && self.is_filter_first {
            survivors.retain(|&row| is_live(reader, row));
        }
        Ok(())
    }

    /// The survivors, if there are any.
    fn passed<'a, 'b>(
        &'a self,
        run: usize,
        reader: &'a mut Reader<'b>,
        block: &'a Block,
        tested: Range<usize>,
    ) -> Option<Passed<'a, 'b>> {
        (!self.survivors.is_empty()).then_some(Passed { run, reader, block, tested, rows: &self.survivors })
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
            let end = block.rows.end.min(rows.end).min(row + SLICE_ROWS_MAX);
            visit(run, reader, &block, row - block.rows.start..end - block.rows.start)?;
            row = end;
        }
    }
    Ok(())
}
