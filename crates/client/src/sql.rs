//! Queries in SQL.

use std::collections::VecDeque;
use std::sync::Arc;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use ninecell_model::reduction::Reduction;
use ninecell_model::wire::{Goal, Plan};
use ninecell_model::{invalid, value_at};
use ninecell_query::{Finisher, Select, Statement};

use crate::coordinator::Piece;
use crate::{Batch, Client, Column, Error, Explain, Query, Result, Value, Within};

/// A query whose pages may come in any order asks this many regions at once.
const REGIONS_AT_ONCE: usize = 16;

/// A query in SQL, from [`Client::sql`]. Mistakes in it are reported when it runs.
#[derive(Clone)]
#[must_use = "a query does nothing until it is run"]
pub struct Sql {
    client: Client,
    text: String,
    explain: Option<Explain>,
}

/// The whole answer to a query in SQL.
#[derive(Debug, Clone)]
pub struct Answer {
    columns: Vec<Column>,
    batches: Vec<Batch>,
}

/// Rows as they arrive. After an error the stream ends, and the rows so far are not the whole answer.
/// Dropping it cancels the query.
pub type Rows = BoxStream<'static, Result<Vec<Value>>>;

impl Client {
    /// A `SELECT` from one table, which is looked up each time that the query runs.
    ///
    /// ```
    /// use ninecell_client::{DataType, Row, Schema, Value};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = ninecell_cluster::Embedded::start().await?;
    /// # let client = ninecell_client::Client::connect(cluster.folder())?;
    /// let schema = Schema::declare([("id", DataType::Int), ("city", DataType::Text)]).id(["id"]).build()?;
    /// let shops = client.create_table("shops", schema).await?;
    /// let cities = [(1, "Oslo"), (2, "Bergen"), (3, "Oslo")];
    /// shops.put_many(cities.map(|(id, city)| Row::with_id(id).set("city", city))).await.all()?;
    ///
    /// let answer = client.sql("SELECT city, count(*) FROM shops GROUP BY 1 ORDER BY 2 DESC").fetch().await?;
    /// assert_eq!(answer.columns()[1].name, "count");
    /// assert_eq!(answer.rows().next(), Some(vec![Value::from("Oslo"), Value::from(2)]));
    /// # Ok(()) }
    /// ```
    pub fn sql(&self, text: impl Into<String>) -> Sql {
        Sql { client: self.clone(), text: text.into(), explain: None }
    }
}

impl Sql {
    /// Records in `explain` what the query does.
    pub fn explain(self, explain: &Explain) -> Self {
        Self { explain: Some(explain.clone()), ..self }
    }

    /// All the rows at once.
    pub async fn fetch(self) -> Result<Answer> {
        let (columns, batches) = self.run().await?;
        Ok(Answer { columns, batches: batches.try_collect().await? })
    }

    /// The columns, and the rows as they arrive. Unless the query groups or sorts, this takes bounded memory.
    pub async fn stream(self) -> Result<(Vec<Column>, Rows)> {
        let (columns, batches) = self.run().await?;
        let own = columns.clone();
        let rows =
            batches.map_ok(move |batch| stream::iter(rows_of(&own, &batch).map(Ok).collect::<Vec<_>>()));
        Ok((columns, rows.try_flatten().boxed()))
    }

    async fn run(self) -> Result<(Vec<Column>, BoxStream<'static, Result<Batch>>)> {
        let statement = Statement::new(&self.text)?;
        let table = self.client.table(statement.table()).await?;
        let Select { columns, plan, mut finisher } = statement.bind(table.schema())?;
        let mut query = table.scan();
        query.explain = self.explain;
        let plan = query.prepare(plan)?;
        let batches = match plan.goal {
            _ if finisher.is_done() => stream::empty().boxed(),
            Goal::Rows { limit, .. } if finisher.streams() => {
                let ready = query
                    .limit(limit)
                    .planned(plan)
                    .map(move |page| Result::<_>::Ok(stream::iter(finisher.push(page?, 0)?).map(Ok)));
                until_error(ready.try_flatten().boxed())
            }
            _ => {
                let batches = reduce(query, &plan, &self.text, finisher).await?;
                stream::iter(batches).map(Ok).boxed()
            }
        };
        Ok((columns, batches))
    }
}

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
        if self.goal.limit != u64::MAX || self.cursor.is_some() {
            return Err(
                invalid!("aggregates are of all the rows, so they take no limit and no cursor").into()
            );
        }
        let text = format!("SELECT {items} FROM \"{}\"", self.table.name());
        let Select { columns, mut plan, finisher } = Statement::new(&text)?.bind(self.table.schema())?;
        match (&mut plan.goal, &plan.filter) {
            (Goal::Count(area) | Goal::Reduce { area, reduction: Reduction::Groups { .. } }, None) => {
                area.clone_from(&self.goal.area);
            }
            _ => return Err(invalid!("expected a list of aggregates, such as count(*), sum(fare)").into()),
        }
        let plan = self.prepare(Plan { filter: self.condition()?, ..plan })?;
        Ok(Answer { columns, batches: reduce(self, &plan, &text, finisher).await? })
    }
}

fn until_error(batches: BoxStream<'static, Result<Batch>>) -> BoxStream<'static, Result<Batch>> {
    let next = |mut batches: BoxStream<'static, _>| async {
        Ok(batches.try_next().await?.map(|batch| (batch, batches)))
    };
    stream::try_unfold(batches, next).boxed()
}

/// Runs the query that `text` was planned as, and begins again if it loses its snapshot.
async fn reduce(
    mut query: Query<Within>,
    plan: &Arc<Plan>,
    text: &str,
    mut finisher: Finisher,
) -> Result<Vec<Batch>> {
    loop {
        match feed(&mut query, plan, finisher).await {
            Ok(batches) => return Ok(batches),
            Err(error) => query.begin_again(error).await?,
        }
        finisher = Statement::new(text)?.bind(query.table.schema())?.finisher;
    }
}

/// Gives `finisher` every page as it comes, so that no region waits for those before it.
async fn feed(query: &mut Query<Within>, plan: &Arc<Plan>, mut finisher: Finisher) -> Result<Vec<Batch>> {
    query.freeze().await?;
    let mut open: VecDeque<_> = query.spans(plan).into_iter().map(Piece::Open).collect();
    while !open.is_empty() {
        let asked = open.drain(..open.len().min(REGIONS_AT_ONCE)).collect();
        let mut retry = query.table.retry();
        for piece in query.fan_out(plan, asked, &mut retry).await? {
            match piece {
                Piece::Open(_) => open.push_back(piece),
                Piece::Done(found) if finisher.expects(&found.rows) => {
                    _ = finisher.push(found.rows, found.matched)?
                }
                Piece::Done(_) => {
                    return Err(Error::Failed("a node sent other columns than were asked for".into()));
                }
            }
        }
    }
    Ok(finisher.finish()?)
}

fn rows_of<'a>(columns: &'a [Column], batch: &'a Batch) -> impl Iterator<Item = Vec<Value>> + 'a {
    (0..batch.len()).map(move |row| {
        columns
            .iter()
            .zip(batch.columns())
            .map(|(column, (_, array))| value_at(array, column.data_type, row))
            .collect()
    })
}

impl Answer {
    /// The columns, in order. No two have the same name.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The rows in order, each with a value for each column.
    pub fn rows(&self) -> impl Iterator<Item = Vec<Value>> + '_ {
        self.batches.iter().flat_map(|batch| rows_of(&self.columns, batch))
    }

    /// The number of rows.
    pub fn len(&self) -> usize {
        self.batches.iter().map(Batch::len).sum()
    }

    /// Whether there are no rows.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}
