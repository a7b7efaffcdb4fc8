//! Makes the pages of a join from the replies for its points and the rows of its other table.
//!
//! Where the aggregates read only the points, and each key only one table, the nodes group by zone in place of the
//! keys that read the zones. A group then gets its zone's values here, and no point travels. In any other join the
//! nodes send points, which are paired, filtered and grouped here.

use arrow_array::cast::AsArray;
use arrow_array::types::Int64Type;
use ninecell_model::expr::{Expr, Op};
use ninecell_model::limits::filling;
use ninecell_model::reduction::Reduction;
use ninecell_model::wire::{Goal, Plan};
use ninecell_model::{Batch, Column, ColumnId, InputError};

use super::join::{own_id, sides};
use crate::expr::Program;
use crate::reduce::{Reducer, every, no_rows, numbered};

const PIECE_ROWS_MAX: usize = 2_048;
/// A large shape may be repeated for each of its points.
const PIECE_BYTES_MAX: usize = 4 << 20;

/// The places of a point, or a group of points, and of a row of the other table. An outer join leaves one out.
pub type Pair = (Option<u32>, Option<u32>);

/// Takes some pairs at a time, and gives their pages one by one.
pub struct Splicer {
    /// The columns of both tables, and empty batches of those that are read of each.
    columns: Vec<Column>,
    samples: [Batch; 2],
    filter: Option<Program>,
    /// The columns of a page, unless it has groups.
    listed: Vec<ColumnId>,
    reduction: Option<Reduction>,
    /// Gives the keys and the aggregates of a page, if the nodes make groups.
    regrouping: Option<Program>,
    loaded: Loaded,
}

#[derive(Default)]
struct Loaded {
    sides: [Batch; 2],
    pairs: Vec<Pair>,
    done: usize,
    has_groups: bool,
}

impl Splicer {
    /// Changes `plan`, which is for rows that have the `columns` of both tables, into that for the points.
    pub(super) fn new(
        plan: &mut Plan,
        filter: Option<Expr>,
        columns: Vec<Column>,
        has_zones: bool,
    ) -> Result<Self, InputError> {
        let reduction = match std::mem::replace(&mut plan.goal, Goal::Rows { area: None, limit: u64::MAX }) {
            Goal::Reduce { reduction: groups @ Reduction::Groups { .. }, .. } => Some(groups),
            _ => None,
        };
        let listed = std::mem::take(&mut plan.columns);
        let exprs = reduction.iter().flat_map(Reduction::exprs).chain(&filter);
        let mut read: Vec<_> = exprs.flat_map(Expr::columns).chain(listed.iter().copied()).collect();
        read.sort_unstable();
        read.dedup();
        let (own, other) = read.split_at(read.partition_point(|&id| id < ColumnId::END));

        let may_group = has_zones && filter.as_ref().is_none_or(|filter| !sides(filter.ops()).0);
        let by_zone = reduction.as_ref().filter(|_| may_group).and_then(by_zone);
        let regrouping = by_zone.as_ref().map(|(_, page)| Program::new(page)).transpose()?;
        match by_zone {
            Some((reduction, _)) => plan.goal = Goal::Reduce { area: None, reduction },
            None => plan.columns = own.to_vec(),
        }
        let (samples, filter) = (
            [no_rows(&columns, own)?, no_rows(&columns, other)?],
            filter.map(|filter| Program::new([&filter])).transpose()?,
        );
        Ok(Self { columns, samples, filter, listed, reduction, regrouping, loaded: Loaded::default() })
    }

    /// The columns that it reads of the other table.
    pub(super) fn other_columns(&self) -> Vec<ColumnId> {
        self.samples[1].columns().iter().map(|&(id, _)| own_id(id)).collect()
    }

    /// If the nodes make groups, the pairs of a page of those, whose first column has the zones.
    pub fn pairs_of_groups(&self, page: &Batch) -> Option<Vec<Pair>> {
        self.regrouping.as_ref()?;
        let zones = page.columns().first().and_then(|(_, zones)| zones.as_primitive_opt::<Int64Type>());
        Some(
            (0..)
                .zip(zones.into_iter().flatten())
                .map(|(group, zone)| (Some(group), zone.map(|zone| zone as u32)))
                .collect(),
        )
    }

    /// Takes the next pairs, once the pages of the last have been taken. Either batch may be empty.
    pub fn load(&mut self, points: Batch, others: &Batch, pairs: Vec<Pair>) {
        let has_groups = self.regrouping.is_some() && !points.is_empty();
        let points = if points.is_empty() { self.samples[0].clone() } else { points };
        let read = self.samples[1].columns().iter();
        let read = read.map(|(id, empty)| (*id, others.get(own_id(*id)).unwrap_or(empty).clone()));
        self.loaded =
            Loaded { sides: [points, Batch::new(others.len(), read.collect())], pairs, done: 0, has_groups };
    }

    fn page(&self, pairs: &[Pair]) -> Result<Batch, InputError> {
        let [points, others] = &self.loaded.sides;
        let (points, others) = (
            points.take_or_null(pairs.iter().map(|pair| pair.0)),
            others.take_or_null(pairs.iter().map(|pair| pair.1)),
        );
        let mut rows = Batch::new(pairs.len(), [points.columns(), others.columns()].concat());
        if let Some(filter) = &self.filter {
            rows = rows.take(&Vec::from_iter(filter.test(&rows, None)?.set_indices_u32()));
        }
        match (&self.regrouping, &self.reduction) {
            (Some(program), _) if self.loaded.has_groups => {
                Ok(numbered(rows.len(), program.run(&rows, None)?))
            }
            (_, Some(reduction)) => {
                let mut reducer = Reducer::new(reduction, &[], &self.columns)?;
                reducer.add(&rows, &every(rows.len()))?;
                reducer.finish()
            }
            _ => Ok(rows.select(&self.listed)),
        }
    }
}

impl Iterator for Splicer {
    type Item = Result<Batch, InputError>;

    fn next(&mut self) -> Option<Self::Item> {
        let Loaded { sides, pairs, done, .. } = &self.loaded;
        let count = {
            let [own, other] = sides.each_ref().map(Batch::row_sizer);
            let bytes = |&(point, row): &Pair| {
                point.map_or(0, |point| own(point as usize)) + row.map_or(0, |row| other(row as usize))
            };
            filling(pairs[*done..].iter().take(PIECE_ROWS_MAX).map(bytes), PIECE_BYTES_MAX)
        };
        let page = (count > 0).then(|| self.page(&pairs[*done..][..count]));
        self.loaded.done += count;
        page
    }
}

/// The groups that nodes can make in place of `wanted`, and what turns the columns of those into its own.
fn by_zone(wanted: &Reduction) -> Option<(Reduction, Vec<Expr>)> {
    let Reduction::Groups { keys: wanted, aggregates } = wanted else { return None };
    let column = |id: usize| Expr::new(vec![Op::Column(ColumnId(id as u16))]);
    let (mut keys, mut page) = (vec![Expr::new(vec![Op::Column(ColumnId::ZONE)])], Vec::new());
    for key in wanted {
        page.push(match sides(key.ops()) {
            (true, true) => return None,
            (false, _) => key.clone(),
            (true, false) => {
                keys.push(key.clone());
                column(keys.len() - 1)
            }
        });
    }
    page.extend((0..aggregates.len()).map(|place| column(keys.len() + place)));
    let reads_points_only = aggregates.iter().all(|(_, value)| !sides(value.ops()).1);
    reads_points_only.then(|| (Reduction::Groups { keys, aggregates: aggregates.clone() }, page))
}
