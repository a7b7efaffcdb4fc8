//! Runs a plan beside the data, so that only results travel.

use ninecell_geo::Shape;
use ninecell_model::wire::{Found, Goal, Plan};
use ninecell_model::{Schema, Span};

use crate::nearest::nearest;
use crate::sieve::Sieve;
use crate::within::{Wanted, within};
use crate::{Scan, Stop};

/// A plan that is ready to run on any number of regions.
pub struct Coprocessor<'a> {
    plan: &'a Plan,
    shape: Option<Shape>,
}

impl<'a> Coprocessor<'a> {
    /// Prepares the plan's area, once for all regions.
    pub fn new(plan: &'a Plan) -> Self {
        let shape = match &plan.goal {
            Goal::Nearest { .. } => None,
            Goal::Rows { area, .. } | Goal::Count(area) => Some(area.prepare()),
        };
        Self { plan, shape }
    }

    /// Runs the plan on the rows that `scan` has in `span`.
    pub fn run(&self, scan: &mut Scan<'_>, schema: &Schema, span: &Span) -> Result<Found, Stop> {
        let sieve = Sieve::new(self.plan, schema)?;
        let columns = &self.plan.columns;
        let shape = || self.shape.as_ref().expect("a goal with an area has a shape");
        match self.plan.goal {
            Goal::Nearest { point, k, radius_meters } => {
                nearest(scan, sieve, span, (point, k, radius_meters), columns)
            }
            Goal::Rows { limit, .. } => within(scan, sieve, span, shape(), Wanted::Rows { columns, limit }),
            Goal::Count(_) => within(scan, sieve, span, shape(), Wanted::Count),
        }
    }
}
