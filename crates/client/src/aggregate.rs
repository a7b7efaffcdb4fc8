//! Aggregates of an area, whole or by square.

use std::sync::Arc;

use ninecell_geo::{Grid, Zones};
use ninecell_model::invalid;
use ninecell_model::wire::{Goal, Plan};
use ninecell_query::{By, Finisher, Select};

use crate::sweep::Sweep;
use crate::{Answer, Batch, Error, Query, Result, Within};

impl Query<Within> {
    /// Computes aggregates of the rows on the nodes. `items` is the list that follows `SELECT` in SQL, and the
    /// answer has one row.
    ///
    /// ```
    /// use ninecell_client::{Area, DataType, Point, Row, Schema, Value};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = ninecell_cluster::Embedded::start().await?;
    /// # let client = ninecell_client::Client::connect(cluster.folder())?;
    /// let schema = Schema::points(("id", DataType::Int), [("fare", DataType::Float)])?;
    /// let rides = client.create_table("rides", schema).await?;
    /// for (id, lon, fare) in [(1, 10.0, 2.5), (2, 11.0, 4.0), (3, 11.0, 90.0), (4, 30.0, 8.0)] {
    ///     rides.put(Row::new(id, Point::new(lon, 50.0)?).set("fare", fare)).await?;
    /// }
    ///
    /// let short = rides.within(Area::bbox(5.0, 45.0, 15.0, 55.0)?).filter("fare < 50");
    /// let answer = short.clone().aggregate("count(*), sum(fare)").await?;
    /// assert_eq!(answer.rows().next(), Some(vec![Value::from(2), Value::from(6.5)]));
    /// assert!(short.aggregate("fare").await.is_err());
    /// # Ok(()) }
    /// ```
    pub async fn aggregate(self, items: &str) -> Result<Answer> {
        self.aggregate_in(items, By::Nothing, None).await
    }

    /// The same for each geohash cell or map tile that has rows, which makes a heat map. The answer begins with
    /// the column `cell`, and is in its order. A shape counts where the middle of its bounds is.
    ///
    /// ```
    /// use ninecell_client::{DataType, Grid, Point, Row, Schema, Value};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = ninecell_cluster::Embedded::start().await?;
    /// # let client = ninecell_client::Client::connect(cluster.folder())?;
    /// let rides = client.create_table("rides", Schema::points(("id", DataType::Int), [])?).await?;
    /// for (id, lon) in [(1, 10.75), (2, 10.76), (3, 5.32)] {
    ///     rides.put(Row::new(id, Point::new(lon, 59.91)?)).await?;
    /// }
    ///
    /// let answer = rides.scan().aggregate_by(Grid::geohash(3)?, "count(*)").await?;
    /// assert_eq!(answer.rows().last(), Some(vec![Value::from("u4x"), Value::from(2)]));
    /// # Ok(()) }
    /// ```
    pub async fn aggregate_by(self, grid: Grid, items: &str) -> Result<Answer> {
        self.aggregate_in(items, By::Squares(grid), None).await
    }

    pub(crate) async fn aggregate_in(self, items: &str, by: By, zones: Option<Arc<Zones>>) -> Result<Answer> {
        self.check_whole("aggregates")?;
        let table = self.table.clone();
        let bind = || Select::aggregates(items, table.schema(), by);
        let Select { columns, mut plan, finisher, .. } = bind()?;
        if let Goal::Count(area) | Goal::Reduce { area, .. } = &mut plan.goal {
            area.clone_from(&self.goal.area);
        }
        let plan = self.prepare(Plan { filter: self.condition()?, zones, ..plan })?;
        Ok(Answer { columns, batches: self.reduce(&plan, finisher, || Ok(bind()?.finisher)).await? })
    }

    pub(crate) fn check_whole(&self, what: &str) -> Result<()> {
        if self.goal.limit != u64::MAX || self.cursor.is_some() {
            return Err(invalid!("{what} are of all the rows, so they take no limit and no cursor").into());
        }
        Ok(())
    }

    /// Gives `finisher` every page of `plan`. If the snapshot is lost, it begins again with a `fresh` one.
    pub(crate) async fn reduce(
        mut self,
        plan: &Arc<Plan>,
        mut finisher: Finisher,
        fresh: impl Fn() -> Result<Finisher>,
    ) -> Result<Vec<Batch>> {
        loop {
            match self.feed(plan, finisher).await {
                Ok(batches) => return Ok(batches),
                Err(error) => self.begin_again(error).await?,
            }
            finisher = fresh()?;
        }
    }

    async fn feed(&mut self, plan: &Arc<Plan>, mut finisher: Finisher) -> Result<Vec<Batch>> {
        let mut sweep = Sweep::begin(self, plan, false).await?;
        while let Some(found) = sweep.next(self).await? {
            if !finisher.expects(&found.rows) {
                return Err(Error::Failed("a node sent other columns than were asked for".into()));
            }
            finisher.push(found.rows, found.matched)?;
        }
        Ok(finisher.finish()?)
    }
}
