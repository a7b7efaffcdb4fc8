//! Runs a plan beside the data, so that only results travel.

use std::cell::OnceCell;

use ninecell_geo::{Area, Shape};
use ninecell_model::wire::{Found, Goal, Plan, Usage};
use ninecell_model::{Bounds, ColumnId, Hold, KeyPart, Schema, Span};

use crate::nearest::nearest;
use crate::reduce::Reducer;
use crate::sieve::Sieve;
use crate::within::{Wanted, within};
use crate::{Scan, Stop};

/// A plan that is ready to run on any number of regions of one table.
pub struct Coprocessor<'a> {
    plan: &'a Plan,
    shape: Option<Shape>,
    /// The row keys that the filter can match, in a table that is not ordered by position.
    keys: OnceCell<Vec<Span>>,
}

impl<'a> Coprocessor<'a> {
    /// Prepares the plan's area, once for all regions.
    pub fn new(plan: &'a Plan) -> Self {
        Self { plan, shape: plan.goal.area().map(Area::prepare), keys: OnceCell::new() }
    }

    /// Runs the plan on the rows that `scan` has in `span`.
    pub fn run<'b>(&'b self, scan: &mut Scan<'b>, schema: &Schema, span: &Span) -> Result<Found, Stop> {
        let sieve = Sieve::new(self.plan, schema)?;
        let columns = &self.plan.columns;
        if matches!(self.plan.goal, Goal::Nearest { .. } | Goal::Rows { .. }) {
            scan.readers.iter_mut().for_each(|reader| reader.expected = columns);
        }
        let keys = (!schema.is_spatial()).then(|| {
            &self.keys.get_or_init(|| Bounds::of(self.plan.filter.as_ref(), schema).spans(schema))[..]
        });
        let wanted = match self.plan.goal {
            Goal::Nearest { point, k, radius_meters, ref from } => {
                return nearest(scan, sieve, schema, span, (point, k, radius_meters, from.as_ref()), columns);
            }
            Goal::Rows { limit, .. } => Wanted::Rows { columns, limit },
            Goal::Count(_) => Wanted::Count,
            Goal::Reduce { ref reduction, .. } => {
                Wanted::Reduced(Box::new(Reducer::new(reduction, columns, schema)?))
            }
        };
        within(scan, sieve, span, self.shape.as_ref(), keys, wanted)
    }
}

/// What `plan` needs of its table, for the record of the workload.
pub fn usage(plan: &Plan, schema: &Schema) -> Usage {
    let is_spatial = plan.goal.area().is_some() || matches!(plan.goal, Goal::Nearest { .. });
    let mut columns = if matches!(plan.goal, Goal::Count(_)) { Vec::new() } else { plan.columns.clone() };
    columns.extend(plan.filter.iter().flat_map(|filter| filter.columns()));
    if let Goal::Reduce { reduction, .. } = &plan.goal {
        columns.extend(reduction.exprs().flat_map(|expr| expr.columns()));
    }
    columns.extend(schema.position().filter(|_| is_spatial).into_iter().flat_map(<[_; 2]>::from));
    columns.retain(|&id| id < ColumnId::END);
    columns.sort_unstable();
    columns.dedup();
    let bounds = Bounds::of(plan.filter.as_ref(), schema);
    let is_coordinate = |id| schema.position().is_some_and(|(lon, lat)| id == lon || id == lat);
    let (coordinates, others): (Vec<_>, Vec<_>) = bounds.holds().partition(|&(id, _)| is_coordinate(id));
    let geohash = (is_spatial || !coordinates.is_empty()).then_some((KeyPart::Geohash, Hold::Range));
    let others = others.into_iter().map(|(id, hold)| (KeyPart::Column(id), hold));
    Usage { columns, filters: geohash.into_iter().chain(others).collect() }
}
