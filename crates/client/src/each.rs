//! Searches around many points at once.
//!
//! The points are sorted by geohash and cut into groups that one region owns. That region answers for its whole
//! group in one request. Each point's k-th distance then says which other regions could have something nearer, and
//! those are asked about the few points that concern them. A group has one snapshot.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use ninecell_geo::Point;
use ninecell_model::limits::EACH_POINTS_MAX;
use ninecell_model::wire::{Goal, Link, Plan};
use ninecell_model::{Span, invalid};

use crate::coordinator::Piece;
use crate::nearest::check_search;
use crate::row::{Parcel, stray};
use crate::{Error, Query, Record, Result, Table};

const GROUPS_AT_ONCE: usize = 8;
/// A group has fewer points if they would find more rows than this.
const GROUP_ROWS: usize = 16_384;

/// The goal of a [`Table::nearest_each`] or [`Table::containing_each`] query.
#[derive(Debug, Clone)]
pub struct Each {
    pub(crate) points: Vec<Point>,
    k: Option<usize>,
    radius_meters: f64,
}

impl Table {
    /// For each of `points`, the `k` [nearest](Self::nearest) rows. This is far faster than one by one.
    ///
    /// ```
    /// use ninecell_client::{DataType, Point, Row, Schema};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = ninecell_cluster::Embedded::start().await?;
    /// # let client = ninecell_client::Client::connect(cluster.folder())?;
    /// let depots = client.create_table("depots", Schema::points(("id", DataType::Text), [])?).await?;
    /// depots.put(Row::new("Oslo", Point::new(10.75, 59.91)?)).await?;
    /// depots.put(Row::new("Bergen", Point::new(5.32, 60.39)?)).await?;
    ///
    /// let orders = [Point::new(5.7, 58.9)?, Point::new(11.1, 60.8)?];
    /// let found = depots.nearest_each(orders, 1).fetch().await?;
    /// assert_eq!([found[0][0].get::<String>("id")?, found[1][0].get("id")?], ["Bergen", "Oslo"]);
    /// # Ok(()) }
    /// ```
    pub fn nearest_each(&self, points: impl IntoIterator<Item = Point>, k: usize) -> Query<Each> {
        Query::new(
            self,
            Each { points: points.into_iter().collect(), k: Some(k), radius_meters: f64::INFINITY },
        )
    }

    /// For each of `points`, the shapes that [hold](Self::containing) it, in the order of their ids.
    pub fn containing_each(&self, points: impl IntoIterator<Item = Point>) -> Query<Each> {
        Query::new(self, Each { points: points.into_iter().collect(), k: None, radius_meters: 0.0 })
    }
}

impl Query<Each> {
    /// Leaves out rows that are farther than this.
    pub fn max_distance(mut self, meters: f64) -> Self {
        self.goal.radius_meters = self.goal.k.map_or(0.0, |_| meters);
        self
    }

    /// The rows for each point, in the order given. Each point sees the table at one moment.
    pub async fn fetch(self) -> Result<Vec<Vec<Record>>> {
        if self.cursor.is_some() {
            return Err(invalid!("a batched query takes no cursor").into());
        }
        let plan = self.plan(Goal::Each { points: Vec::new(), k: self.goal.k })?;
        self.run(&plan, usize::MAX).await
    }

    /// Takes the filter and the columns from `plan`. If the query has a snapshot, all groups share it.
    pub(crate) async fn run(mut self, plan: &Plan, bytes_max: usize) -> Result<Vec<Vec<Record>>> {
        let (points, k) = (std::mem::take(&mut self.goal.points), self.goal.k.unwrap_or(1));
        self.goal.radius_meters = check_search(k, self.goal.radius_meters)?;
        if self.goal.k.is_none() && self.table.schema().shape().is_none() {
            return Err(invalid!("table {:?} has no shapes to hold the points", self.table.name()).into());
        }
        let mut order: Vec<_> = points.into_iter().enumerate().collect();
        order.sort_by_cached_key(|(_, point)| point.geohash());
        let (mut groups, mut rest) = (Vec::new(), &order[..]);
        while let [(_, first), ..] = rest {
            let end = self.table.schema().is_spatial().then(|| self.home(*first).end).flatten();
            let owned =
                rest.partition_point(|(_, point)| end.as_ref().is_none_or(|end| point.geohash() < end.head));
            let group;
            (group, rest) = rest.split_at(owned.min(EACH_POINTS_MAX).min(GROUP_ROWS / k).max(1));
            groups.push(self.clone().group(plan, group));
            self.is_counted = true;
        }
        let (mut found, mut bytes) = (vec![Vec::new(); order.len()], 0);
        let mut answers = stream::iter(groups).buffer_unordered(GROUPS_AT_ONCE);
        while let Some(group) = answers.try_next().await? {
            bytes += Record::bytes_with(group.iter().flat_map(|(_, records)| records));
            if bytes > bytes_max {
                return Err(invalid!(
                    "the nearest rows take over the limit of {bytes_max} bytes; ask for fewer rows or columns"
                )
                .into());
            }
            group.into_iter().for_each(|(place, records)| found[place] = records);
        }
        Ok(found)
    }

    async fn group(mut self, plan: &Plan, whole: &[(usize, Point)]) -> Result<Vec<(usize, Vec<Record>)>> {
        let (mut open, mut found, is_shared) = (vec![whole], Vec::new(), self.held.is_some());
        while let Some(group) = open.pop() {
            match self.attempt(plan, Vec::from_iter(group.iter().map(|&(_, point)| point))).await {
                Ok(records) => found.extend(group.iter().map(|&(place, _)| place).zip(records)),
                // What passes a limit for many points may not for fewer.
                Err(Error::Invalid(_)) if group.len() > 1 => {
                    open.extend(group.chunks(group.len().div_ceil(2)))
                }
                Err(error) if is_shared => return Err(error),
                Err(error) => self.begin_again(error).await.map(|()| open.push(group))?,
            }
        }
        Ok(found)
    }

    async fn attempt(&mut self, plan: &Plan, points: Vec<Point>) -> Result<Vec<Vec<Record>>> {
        let (Each { k, radius_meters, .. }, is_spatial) =
            (self.goal.clone(), self.table.schema().is_spatial());
        self.freeze().await?;
        let mut found = vec![Vec::new(); points.len()];
        let first = if is_spatial { vec![self.home(points[0])] } else { self.spans(plan) };
        let all: Vec<_> =
            points.iter().enumerate().map(|(place, &point)| (place, (point, radius_meters))).collect();
        self.ask(plan, &all, first.clone(), &mut found).await?;

        let (mut unsettled, mut spans) = (Vec::new(), Vec::new());
        for (place, &point) in points.iter().enumerate().filter(|_| is_spatial && first != [Span::default()])
        {
            let bound = k.and_then(|k| found[place].get(k - 1)?.meters).unwrap_or(radius_meters);
            let beyond = self.unsearched(point, bound, &first)?;
            unsettled.extend((!beyond.is_empty()).then_some((place, (point, bound))));
            spans.extend(beyond);
        }
        self.ask(plan, &unsettled, Span::united(spans), &mut found).await?;
        found.iter_mut().flatten().filter(|_| k.is_none()).for_each(|record| record.meters = None);
        Ok(found)
    }

    /// Adds what `spans` have for the points at some places to the best rows so far.
    async fn ask(
        &mut self,
        plan: &Plan,
        asked: &[(usize, (Point, f64))],
        spans: Vec<Span>,
        found: &mut [Vec<Record>],
    ) -> Result<()> {
        let (k, mut retry) = (self.goal.k, self.table.retry());
        let goal = Goal::Each { points: asked.iter().map(|&(_, point)| point).collect(), k };
        let plan = Arc::new(Plan { goal, ..plan.clone() });
        for piece in self.fan_out(&plan, spans.into_iter().map(Piece::Open).collect(), &mut retry).await? {
            let reply = piece.whole()?;
            let page = Parcel::new(self.table.routes.table(), &plan.columns, reply.rows)?;
            for (Link { row, to }, meters) in reply.links.into_iter().zip(reply.distances) {
                let mut record = page.record(row)?;
                record.meters = Some(meters);
                found[asked.get(to as usize).ok_or_else(stray)?.0].push(record);
            }
        }
        for &(place, _) in asked {
            found[place].sort_by(|a, b| a.key().cmp(&b.key()));
            found[place].truncate(k.unwrap_or(usize::MAX));
        }
        Ok(())
    }
}
