//! Queries in SQL.

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use ninecell_model::wire::{Goal, Plan};
use ninecell_query::{Select, Statement};

use crate::answer::rows_of;
use crate::{Answer, Batch, Client, Column, Explain, Query, Record, Result, Rows, Within, sql_join};

/// The rows of an answer as they arrive.
pub(crate) type Batches = BoxStream<'static, Result<Batch>>;

/// A query in SQL, from [`Client::sql`]. Mistakes in it are reported when it runs.
#[derive(Clone)]
#[must_use = "a query does nothing until it is run"]
pub struct Sql {
    client: Client,
    text: String,
    explain: Option<Explain>,
}

impl Client {
    /// A `SELECT` from one table, or from a spatial join of two. They are looked up each time that it runs.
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
        let (columns, batches) = self.batches().await?;
        Ok(Answer { columns, batches: batches.try_collect().await? })
    }

    /// The columns, and the rows as they arrive. Unless the query groups or sorts, this takes bounded memory.
    pub async fn stream(self) -> Result<(Vec<Column>, Rows)> {
        let (columns, batches) = self.batches().await?;
        let own = columns.clone();
        let rows =
            batches.map_ok(move |batch| stream::iter(rows_of(&own, &batch).map(Ok).collect::<Vec<_>>()));
        Ok((columns, rows.try_flatten().boxed()))
    }

    /// The same in batches, each of which begins with an array for each of the columns.
    pub async fn batches(self) -> Result<(Vec<Column>, BoxStream<'static, Result<Batch>>)> {
        let statement = Statement::new(&self.text)?;
        let table = self.client.table(statement.table()).await?;
        if let Some(other) = statement.other() {
            let tables = [table, self.client.table(other).await?];
            return sql_join::run(&statement, &tables, self.explain).await;
        }
        let Select { columns, plan, mut finisher, shortcut } = statement.bind(table.schema())?;
        let mut query = table.scan();
        query.explain = self.explain;
        if let Some(rows) = nearest(&query, shortcut).await? {
            finisher.push(rows, 0)?;
            return Ok((columns, stream::iter(finisher.finish()?).map(Ok).boxed()));
        }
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
                let fresh = || Ok(Statement::new(&self.text)?.bind(table.schema())?.finisher);
                stream::iter(query.reduce(&plan, finisher, fresh).await?).map(Ok).boxed()
            }
        };
        Ok((columns, batches))
    }
}

/// The rows of a [shortcut](Select::shortcut), if there is one and no row without a shape belongs among them.
async fn nearest(query: &Query<Within>, shortcut: Option<Plan>) -> Result<Option<Batch>> {
    let Some(plan @ Plan { goal: Goal::Nearest { point, k, radius_meters, .. }, .. }) = shortcut else {
        return Ok(None);
    };
    let mut search = query.table.nearest(point, k).max_distance(radius_meters);
    search.explain.clone_from(&query.explain);
    let plan = search.prepare(Plan { goal: search.search()?, ..plan })?;
    let records = search.run(plan.clone()).await?;
    let is_whole = records.len() == k || radius_meters.is_finite() || query.table.schema().shape().is_none();
    Ok(is_whole.then(|| Record::batch(&records, &plan.columns)))
}

fn until_error(batches: Batches) -> Batches {
    let next = |mut batches: Batches| async { Ok(batches.try_next().await?.map(|batch| (batch, batches))) };
    stream::try_unfold(batches, next).boxed()
}
