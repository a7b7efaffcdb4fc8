//! Runs a plan beside the data, so that only results travel.

use std::cell::OnceCell;

use ninecell_geo::{Labels, Stencil};
use ninecell_model::wire::{Found, Goal, Plan, Usage};
use ninecell_model::{Bounds, ColumnId, Hold, KeyPart, Schema, Span, invalid};

use crate::Pace;
use crate::each::each;
use crate::expr::compares_geometries;
use crate::nearest::{Sought, nearest};
use crate::page::{Page, Wanted};
use crate::reduce::{Reducer, columns_with_zone};
use crate::sieve::Sieve;
use crate::tally::Tally;
use crate::within::{Places, within};
use crate::{Scan, Stop};

/// A plan that is ready to run on any number of regions of one table.
pub struct Coprocessor<'a> {
    plan: &'a Plan,
    stencil: OnceCell<Stencil>,
    zones: Option<Labels>,
    /// The row keys that the filter can match, in a table that is not ordered by position.
    keys: OnceCell<Vec<Span>>,
}

impl<'a> Coprocessor<'a> {
    /// The plan's area and zones are prepared once for all regions.
    pub fn new(plan: &'a Plan) -> Self {
        let zones = plan.zones.as_deref().map(Labels::of_zones);
        Self { plan, stencil: OnceCell::new(), zones, keys: OnceCell::new() }
    }

    /// Runs the plan on the rows that `scan` has in `span`.
    pub fn run<'b>(&'b self, scan: &mut Scan<'b>, schema: &Schema, span: &Span) -> Result<Found, Stop> {
        let (sieve, columns) = (Sieve::new(self.plan, schema)?, &self.plan.columns);
        if self.zones.is_some() && schema.position().is_none() {
            return Err(invalid!("only points can be joined to zones").into());
        }
        if scan.meter.pace() == Pace::Brief && self.compares_shapes(schema) {
            return Err(Stop::WouldBlock);
        }
        if matches!(self.plan.goal, Goal::Nearest { .. } | Goal::Rows { .. }) && schema.shape().is_none() {
            scan.readers.iter_mut().for_each(|reader| reader.expected = columns);
        }
        let wanted = match self.plan.goal {
            Goal::Nearest { point, k, radius_meters, ref from } => {
                let sought = Sought { point, k: Some(k), radius_meters, from: from.as_ref() };
                return nearest(scan, sieve, schema, span, sought, columns);
            }
            Goal::Each { ref points, k } => return each(scan, sieve, schema, span, (points, k), columns),
            Goal::Rows { limit, .. } => Wanted::Rows { columns, limit },
            Goal::Count(_) => Wanted::Count,
            Goal::Reduce { ref reduction, .. } => {
                let reducer =
                    Reducer::new(reduction, columns, &columns_with_zone(schema, self.zones.is_some()))?;
                let tally = Tally::of(reduction, schema, self.zones.is_some());
                tally.map_or_else(|| Wanted::Reduced(Box::new(reducer)), Wanted::Tally)
            }
        };
        let keys = (!schema.is_spatial()).then(|| {
            &self.keys.get_or_init(|| Bounds::of(self.plan.filter.as_ref(), schema).spans(schema))[..]
        });
        let places = match self.plan.goal.area() {
            None => Places::All,
            Some(area) if schema.shape().is_some() => Places::Shapes(area),
            Some(area) => Places::Points(self.stencil.get_or_init(|| area.prepare())),
        };
        let squares = if let Wanted::Tally(tally) = &wanted { tally.grid.map(Labels::of_grid) } else { None };
        within(
            scan,
            sieve,
            (span, keys),
            (
                places,
                squares.as_ref().or(self.zones.as_ref()),
                self.plan.zones.as_ref().map_or(0, |zones| zones.shapes.len()),
            ),
            Page::new(wanted),
        )
    }

    /// Whether one row can take long, which a meter would learn too late.
    fn compares_shapes(&self, schema: &Schema) -> bool {
        let reduction =
            if let Goal::Reduce { reduction, .. } = &self.plan.goal { Some(reduction) } else { None };
        let exprs =
            self.plan.filter.iter().chain(reduction.into_iter().flat_map(|reduction| reduction.exprs()));
        exprs.flat_map(|expr| expr.ops()).any(compares_geometries)
            || schema.shape().is_some() && self.plan.goal.area().is_some_and(|area| area.is_intricate())
    }
}

/// What `plan` needs of its table, for the record of the workload.
pub fn usage(plan: &Plan, schema: &Schema) -> Usage {
    let is_spatial = plan.goal.area().is_some()
        || plan.zones.is_some()
        || matches!(plan.goal, Goal::Nearest { .. } | Goal::Each { .. });
    let mut columns = if matches!(plan.goal, Goal::Count(_)) { Vec::new() } else { plan.columns.clone() };
    columns.extend(plan.filter.iter().flat_map(|filter| filter.columns()));
    if let Goal::Reduce { reduction, .. } = &plan.goal {
        columns.extend(reduction.exprs().flat_map(|expr| expr.columns()));
    }
    columns.extend(schema.place_columns().filter(|_| is_spatial));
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
