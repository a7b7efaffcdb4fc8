//! Nearest queries.
//!
//! The region that owns the point answers first, exactly for its own keys. Its k-th distance then fixes
//! the nine cells that could hold anything nearer, and their other owners are asked. Most often there are
//! none. While fewer than k rows are known, the circle grows until it reaches another region.
//!
//! As soon as a second region is needed, the first is read again with it, under a snapshot.
//!
//! If the table is not ordered by position, every region that the filter allows is asked at once.

use std::sync::Arc;

use ninecell_geo::{Area, EARTH_RADIUS_METERS, Neighbourhood, Point};
use ninecell_model::limits::NEAREST_MAX;
use ninecell_model::wire::{Goal, Plan};
use ninecell_model::{KeyRef, Span, invalid};

use crate::coordinator::{Piece, cover};
use crate::page::{Page, check_size};
use crate::row::Parcel;
use crate::{Query, Record, Result, Table};

const FIRST_WIDENING_METERS: f64 = 1_000.0;
const WHOLE_EARTH_METERS: f64 = 4.0 * EARTH_RADIUS_METERS;

/// The goal of a [`Table::nearest`] query.
#[derive(Debug, Clone)]
pub struct Nearest {
    point: Point,
    k: usize,
    radius_meters: f64,
}

impl Table {
    /// The `k` rows nearest to `point` by the great circle, nearest first. Ties go to the lower id.
    /// The distance to a shape is that to its nearest point, and zero within it.
    pub fn nearest(&self, point: Point, k: usize) -> Query<Nearest> {
        Query::new(self, Nearest { point, k, radius_meters: f64::INFINITY })
    }
}

impl Query<Nearest> {
    /// Leaves out rows that are farther than this.
    pub fn max_distance(mut self, meters: f64) -> Self {
        self.goal.radius_meters = meters;
        self
    }

    /// Runs the query. Each row has its [distance](Record::distance_meters).
    pub async fn fetch(mut self) -> Result<Vec<Record>> {
        let plan = self.plan(self.search()?)?;
        self.run(plan).await
    }

    /// Runs the query, and also says where the next `k` rows begin.
    pub async fn page(mut self) -> Result<Page> {
        let rows = check_size(self.goal.k as u64)?;
        self.goal.k += 1;
        let plan = self.plan(self.search()?)?;
        let records = self.run(plan).await?;
        Ok(self.paged(&self.goal.point, records, rows))
    }

    pub(crate) fn search(&self) -> Result<Goal> {
        let Nearest { point, k, radius_meters } = self.goal;
        Ok(Goal::Nearest {
            point,
            k,
            radius_meters: check_search(k, radius_meters)?,
            from: self.start(&point)?,
        })
    }

    /// Runs a plan whose goal is this query's [search](Self::search).
    pub(crate) async fn run(&mut self, plan: Arc<Plan>) -> Result<Vec<Record>> {
        loop {
            match self.attempt(plan.clone()).await {
                Ok(records) => return Ok(records),
                Err(error) => self.begin_again(error).await?,
            }
        }
    }

    async fn attempt(&mut self, mut plan: Arc<Plan>) -> Result<Vec<Record>> {
        let Nearest { point, k, radius_meters } = self.goal;
        let whole = radius_meters.min(WHOLE_EARTH_METERS);
        let (mut retry, mut bound) = (self.table.retry(), whole);
        let mut best: Vec<Record> = Vec::new();
        let mut searched: Vec<Span> = Vec::new();

        let is_spatial = self.table.schema().is_spatial();
        let mut spans = if is_spatial { vec![self.home(point)] } else { self.spans(&plan) };
        if !is_spatial {
            self.freeze().await?;
        }
        let mut radius = FIRST_WIDENING_METERS;
        loop {
            let open = spans.iter().cloned().map(Piece::Open).collect();
            let pieces = self.fan_out(&plan, open, &mut retry).await?;
            if pieces.len() > 1 && !self.is_frozen() {
                self.freeze().await?;
                continue;
            }
            let needs_merge = !best.is_empty() || pieces.len() > 1;
            for piece in pieces {
                let found = piece.whole()?;
                if let Some((explain, level)) =
                    self.explain.as_ref().zip(found.level).filter(|_| searched.is_empty())
                {
                    explain.0.lock().cells = vec![Neighbourhood::around(point, level).cells().to_vec()];
                }
                best.extend(Parcel::new(self.table.routes.table(), &plan.columns, found.rows)?.records());
            }
            if needs_merge {
                best.sort_by(|a, b| a.key().cmp(&b.key()));
                best.truncate(k);
            }
            if !is_spatial {
                return Ok(best);
            }
            searched.append(&mut spans);
            if let Some(farthest) = best.get(k - 1).and_then(Record::distance_meters) {
                (bound, radius) = (farthest, farthest);
            }

            while spans.is_empty() {
                spans = self.unsearched(point, radius.min(bound), &searched)?;
                if spans.is_empty() && radius >= bound {
                    return Ok(best);
                }
                radius = (radius * 4.0).max(1.0);
            }
            if !self.is_frozen() {
                // The first read does not fit with later ones. All that stays of it is where to look.
                self.freeze().await?;
                spans.append(&mut searched);
                (best, bound) = (Vec::new(), whole);
            }
            if let Goal::Nearest { radius_meters, .. } = &mut Arc::make_mut(&mut plan).goal {
                *radius_meters = bound;
            }
        }
    }
}

/// Checks the bounds of a search, and returns a radius that is finite.
pub(crate) fn check_search(k: usize, radius_meters: f64) -> Result<f64> {
    Area::circle(Point::new(0.0, 0.0)?, radius_meters)?;
    if !(1..=NEAREST_MAX).contains(&k) {
        return Err(invalid!("k must be between 1 and {NEAREST_MAX}, not {k}").into());
    }
    Ok(radius_meters.min(WHOLE_EARTH_METERS))
}

impl<G> Query<G> {
    /// The keys of the row region that owns `point`.
    pub(crate) fn home(&self, point: Point) -> Span {
        self.table.routes.map().rows.locate(KeyRef { head: point.geohash(), tail: &[] }).0.clone()
    }

    /// The keys outside `searched` of each region that has a cell within `radius_meters`.
    pub(crate) fn unsearched(
        &self,
        point: Point,
        radius_meters: f64,
        searched: &[Span],
    ) -> Result<Vec<Span>> {
        let map = self.table.routes.map();
        let (keys, cells) = cover(&Area::circle(point, radius_meters)?, &map);
        let beyond = keys.into_iter().filter(|span| !searched.iter().any(|done| done.covers(span)));
        let mut spans: Vec<Span> =
            beyond.flat_map(|span| map.rows.overlapping(&span)).map(|(span, _)| span.clone()).collect();
        spans.dedup();
        for done in searched {
            spans = spans.iter().flat_map(|span| span.without(done)).collect();
        }
        if let Some(explain) = self.explain.as_ref().filter(|_| !spans.is_empty()) {
            explain.0.lock().cells.push(cells);
        }
        Ok(spans)
    }
}
