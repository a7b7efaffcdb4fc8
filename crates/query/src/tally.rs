//! Counts points by zone or by square. That needs no columns, so a cell that lies in one is counted at a stroke.

use std::sync::Arc;

use arrow_array::{ArrayRef, Int64Array, StringArray};
use foldhash::HashMap;
use ninecell_geo::{Grid, UNMATCHED};
use ninecell_model::expr::{Expr, Function, Op, Spatial};
use ninecell_model::reduction::{Aggregate, Reduction};
use ninecell_model::{Batch, ColumnId, Schema};

use crate::expr::place_of;
use crate::reduce::numbered;

/// Does the work of a reduction that has one key, and only counts rows.
pub(crate) struct Tally {
    /// Without one, the key is the zone.
    pub(crate) grid: Option<Grid>,
    /// How many aggregates the reduction has.
    width: usize,
    counts: HashMap<u64, u64>,
    /// The latest label, and its rows that are not in `counts` yet. Neighbours mostly have the same.
    latest: (u64, u64),
}

impl Tally {
    pub(crate) fn of(reduction: &Reduction, schema: &Schema, has_zones: bool) -> Option<Self> {
        let Reduction::Groups { keys, aggregates } = reduction else { return None };
        let (point, [key]) = (place_of(schema).filter(|_| schema.position().is_some())?, &keys[..]) else {
            return None;
        };
        let grid = match key.ops() {
            [Op::Column(ColumnId::ZONE)] if has_zones => None,
            [place @ .., Op::Call(Function::Spatial(Spatial::Square(grid)))]
                if !has_zones && place == point.ops() =>
            {
                Some(*grid)
            }
            _ => return None,
        };
        let is_never_null = |value: &Expr| match value.ops() {
            [Op::Column(id)] => {
                schema.primary_key().contains(id) || schema.place_columns().any(|own| own == *id)
            }
            other => matches!(other, [Op::Literal(_)]) || other == point.ops(),
        };
        let counts_rows =
            aggregates.iter().all(|(function, value)| *function == Aggregate::Count && is_never_null(value));
        counts_rows.then(|| Self {
            grid,
            width: aggregates.len(),
            counts: HashMap::default(),
            latest: (0, 0),
        })
    }

    #[inline]
    pub(crate) fn add(&mut self, label: u64, rows: u64) {
        if label != self.latest.0 {
            self.settle(label);
        }
        self.latest.1 += rows;
    }

    fn settle(&mut self, next: u64) {
        if let (label, rows @ 1..) = std::mem::replace(&mut self.latest, (next, 0)) {
            *self.counts.entry(label).or_default() += rows;
        }
    }

    /// About the bytes that would be sent now.
    pub(crate) fn bytes(&self) -> usize {
        self.counts.len() * (16 + 8 * self.width)
    }

    pub(crate) fn finish(mut self) -> Batch {
        self.settle(0);
        let labels = self.counts.keys().copied();
        let keys: ArrayRef = match self.grid {
            Some(grid) => Arc::new(StringArray::from_iter_values(labels.map(|label| grid.name(label)))),
            None => zone_column(labels),
        };
        let counts: ArrayRef =
            Arc::new(Int64Array::from_iter_values(self.counts.values().map(|&rows| rows as i64)));
        numbered(counts.len(), [keys].into_iter().chain(std::iter::repeat_n(counts, self.width)))
    }
}

pub(crate) fn zone_column(labels: impl Iterator<Item = u64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(labels.map(|zone| (zone != u64::from(UNMATCHED)).then_some(zone as i64))))
}
