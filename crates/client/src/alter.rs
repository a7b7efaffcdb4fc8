//! Changing a table while it serves.

use std::sync::Arc;
use std::time::Duration;

use ninecell_model::wire::AlterTable;
use ninecell_model::{Alteration, DataType};

use crate::routing::Routes;
use crate::session::unique;
use crate::{Error, Result, Table};

const REGROUP_POLL: Duration = Duration::from_millis(100);

impl Table {
    /// Makes all of the changes or none, and returns a handle that has the new schema.
    ///
    /// Earlier handles go on working with the columns that they know. A row that they put is NULL in the others.
    pub async fn alter(&self, alterations: impl IntoIterator<Item = Alteration>) -> Result<Table> {
        let alterations = alterations.into_iter().collect();
        let (router, call) = (
            self.routes.router(),
            AlterTable { table: self.routes.table().id, alterations, token: unique() },
        );
        let description = router.ask_meta(&call, &mut self.retry()).await?;
        Ok(Self { routes: Arc::new(Routes::new(router.clone(), description)), ..self.clone() })
    }

    /// [Adds](Self::alter) a column, which is NULL in the rows so far. No row is rewritten.
    pub async fn add_column(&self, name: &str, data_type: DataType) -> Result<Table> {
        self.alter([Alteration::AddColumn(name.into(), data_type)]).await
    }

    /// [Moves](Self::alter) columns into the families named, and leaves the others where they are.
    ///
    /// The nodes then rewrite their files in the background, and take that up again after a crash.
    ///
    /// ```
    /// use ninecell_client::{DataType, Schema};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = ninecell_cluster::Embedded::start().await?;
    /// # let client = ninecell_client::Client::connect(cluster.folder())?;
    /// let schema = Schema::points(("id", DataType::Int), [("seats", DataType::Int), ("menu", DataType::Text)])?;
    /// let cafes = client.create_table("cafes", schema).await?;
    /// let cafes = cafes.regroup([("bulky", ["menu"])]).await?;
    /// cafes.regrouped().await?;
    /// assert_eq!(cafes.schema().families().len(), 3);
    /// # Ok(()) }
    /// ```
    pub async fn regroup(
        &self,
        families: impl IntoIterator<Item = (impl Into<String>, impl IntoIterator<Item: Into<String>>)>,
    ) -> Result<Table> {
        let families = families
            .into_iter()
            .map(|(name, columns)| (name.into(), columns.into_iter().map(Into::into).collect()));
        self.alter([Alteration::Regroup(families.collect())]).await
    }

    /// [Gives](Self::alter) the table another name.
    pub async fn rename(&self, name: &str) -> Result<Table> {
        self.alter([Alteration::Rename(name.into())]).await
    }

    /// How many rows the regions' leaders still have in earlier families. Each copy of a row counts.
    pub async fn rows_to_regroup(&self) -> Result<u64> {
        let regions = self.regions().await?.into_iter();
        regions
            .map(|info| match info.status {
                Some(status) => Ok(status.rows_to_regroup),
                None => Err(Error::Unavailable(format!("region {} has no leader", info.region.id))),
            })
            .sum()
    }

    /// Waits, for as long as it takes, until no rows are [left to regroup](Self::rows_to_regroup).
    pub async fn regrouped(&self) -> Result<()> {
        while self.rows_to_regroup().await? > 0 {
            tokio::time::sleep(REGROUP_POLL).await;
        }
        Ok(())
    }
}
