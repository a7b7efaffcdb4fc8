//! Reduces rows to groups, or to those that sort first. A node does so for each page, and the client
//! merges the pages with the same [`Groups`] and [`Sorter`].
//!
//! Rows come as columns together with the numbers of those that count, so that a block of which most
//! rows pass is never copied.

mod accumulator;
mod groups;
mod index;
mod sorter;

use std::borrow::Cow;

use arrow_array::{ArrayRef, new_empty_array};
use ninecell_model::limits::{COLUMNS_MAX, ROW_BYTES_MAX, SHAPE_BYTES_MAX, STEP_BYTES_MAX};
use ninecell_model::reduction::Reduction;
use ninecell_model::{Batch, Column, ColumnId, DataType, InputError, Schema, invalid};

pub(crate) use accumulator::Kind;
pub(crate) use groups::Groups;
pub(crate) use index::Index;
pub(crate) use sorter::Sorter;

use crate::expr::Program;

/// The work of adding a row to a group, or of testing it against the last row of a sort.
const ROW_WORK: usize = 4;

/// Runs a [`Reduction`] on the rows of one page.
pub(crate) struct Reducer {
    reads: Vec<ColumnId>,
    state: State,
    /// Whether it may keep shapes, of which a few can fill a reply.
    keeps_shapes: bool,
}

enum State {
    /// The program gives the keys, and then the value for each aggregate.
    Groups(Program, Groups),
    Top(Sorter, Vec<ColumnId>),
}

impl Reducer {
    /// Checks that `reduction` suits rows that have the `known` columns. A sort sends `columns`.
    pub(crate) fn new(
        reduction: &Reduction,
        columns: &[ColumnId],
        known: &[Column],
    ) -> Result<Self, InputError> {
        let width = reduction.exprs().count();
        if width > COLUMNS_MAX {
            return Err(invalid!("the query has {width} keys and aggregates; the limit is {COLUMNS_MAX}"));
        }
        let mut reads: Vec<_> =
            reduction.exprs().flat_map(|expr| expr.columns()).chain(columns.iter().copied()).collect();
        reads.sort_unstable();
        reads.dedup();
        let sample = no_rows(known, &reads)?;
        let state = match reduction {
            Reduction::Groups { keys, aggregates } => {
                let program = Program::new(reduction.exprs())?;
                let kinds = aggregates.iter().map(|&(aggregate, _)| Kind::Plain(aggregate));
                let groups = Groups::new(&program.run(&sample, None)?, keys.len(), kinds, usize::MAX)?;
                State::Groups(program, groups)
            }
            Reduction::Top { order, rows } => {
                State::Top(Sorter::new(order, *rows, &sample)?, columns.to_vec())
            }
        };
        let is_shape = |array: &ArrayRef| *array.data_type() == DataType::Geometry.arrow();
        let keeps_shapes = sample.columns().iter().any(|(_, array)| is_shape(array))
            && match &state {
                State::Groups(program, _) => program.run(&sample, None)?.iter().any(is_shape),
                State::Top(_, columns) => columns.iter().any(|&id| is_shape(sample.array(id))),
            };
        Ok(Self { reads, state, keeps_shapes })
    }

    /// The most rows to add at once. The first step is short, as the size of the rows is not known yet.
    pub(crate) fn step_rows(&self, examined: usize) -> usize {
        if self.keeps_shapes {
            STEP_BYTES_MAX / SHAPE_BYTES_MAX
        } else {
            STEP_BYTES_MAX / ROW_BYTES_MAX + 64 * examined
        }
    }

    /// The columns that [`add`](Self::add) needs.
    pub(crate) fn reads(&self) -> &[ColumnId] {
        &self.reads
    }

    /// About the work of one row.
    pub(crate) fn work(&self) -> usize {
        ROW_WORK
            + match &self.state {
                State::Groups(program, _) => program.work() + program.width() / 2,
                State::Top(sorter, _) => sorter.work() + self.reads.len(),
            }
    }

    /// Takes in the `chosen` of `rows`, which are in order.
    pub(crate) fn add(&mut self, rows: &Batch, chosen: &[u32]) -> Result<(), InputError> {
        match &mut self.state {
            State::Groups(program, groups) if 2 * chosen.len() < rows.len() => {
                groups.add(&program.run(&rows.take(chosen), None)?, &every(chosen.len()))
            }
            State::Groups(program, groups) => groups.add(&program.run(rows, Some(chosen))?, chosen),
            State::Top(sorter, _) => sorter.add(rows, chosen),
        }
    }

    /// About the bytes that would be sent now.
    pub(crate) fn bytes(&self) -> usize {
        match &self.state {
            State::Groups(_, groups) => groups.bytes(),
            State::Top(sorter, _) => sorter.bytes(),
        }
    }

    pub(crate) fn finish(self) -> Result<Batch, InputError> {
        match self.state {
            State::Groups(_, groups) => groups.finish(),
            State::Top(sorter, columns) => Ok(sorter.finish()?.select(&columns)),
        }
    }
}

/// The columns that a reduction of a table's rows can read.
pub(crate) fn columns_with_zone(schema: &Schema, has_zones: bool) -> Cow<'_, [Column]> {
    let mut columns = Cow::from(schema.columns());
    if has_zones {
        columns.to_mut().push(Column { id: ColumnId::ZONE, name: "zone".into(), data_type: DataType::Int });
    }
    columns
}

/// One of some columns that are in the order of their ids.
pub(crate) fn column_of(known: &[Column], id: ColumnId) -> Option<&Column> {
    known.binary_search_by_key(&id, |column| column.id).ok().map(|place| &known[place])
}

/// An empty batch with some of the `known` columns.
pub(crate) fn no_rows(known: &[Column], columns: &[ColumnId]) -> Result<Batch, InputError> {
    let arrays =
        columns.iter().map(|&id| Some((id, new_empty_array(&column_of(known, id)?.data_type.arrow()))));
    let arrays = arrays
        .collect::<Option<_>>()
        .ok_or_else(|| invalid!("the query names columns that the table does not have"))?;
    Ok(Batch::new(0, arrays))
}

/// The numbers of so many rows.
pub(crate) fn every(rows: usize) -> Vec<u32> {
    (0..rows as u32).collect()
}

/// A batch whose columns are numbered from 0.
pub(crate) fn numbered(rows: usize, arrays: impl IntoIterator<Item = ArrayRef>) -> Batch {
    Batch::new(rows, (0..).map(ColumnId).zip(arrays).collect())
}
