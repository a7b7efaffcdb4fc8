//! Copies a table into one with another row key.
//!
//! The rows go into a table with a temporary name, which is renamed once it has them all. So a table under
//! the final name is always whole, and what an interrupted copy left is dropped by the next.

use futures_util::TryStreamExt;
use ninecell_client::{Client, Error, RegionId, Result, Schema, Table};

use crate::error::invalid;

const UNFINISHED_SUFFIX: &str = "-unfinished-copy";
const BATCHES_IN_FLIGHT: usize = 3;
/// A new table gets as many regions as the old one has, up to this.
const REGIONS_MAX: usize = 12;

pub(super) async fn copy(
    client: &Client,
    from: &Table,
    name: &str,
    schema: &Schema,
    progress: impl FnMut(u64),
) -> Result<()> {
    if find(client, name).await?.is_some() {
        return Err(Error::TableExists(format!(
            "table {name:?} exists already; use it, drop it, or give the copy another name with --into"
        )));
    }
    let temporary = format!("{name}{UNFINISHED_SUFFIX}");
    if let Some(left) = find(client, &temporary).await? {
        let is_copy = left.name() != from.name() && schema.columns().starts_with(left.schema().columns());
        if !is_copy {
            return Err(invalid!(
                "table {temporary:?} is in the way, and is not a copy of {:?}",
                from.name()
            )
            .into());
        }
        client.drop_table(&temporary).await?;
    }
    let to = client.create_table(&temporary, schema.clone()).await?;
    let copied = async {
        fill(from, &to, progress).await?;
        split(&to, sizes(from).await?.len().min(REGIONS_MAX)).await?;
        to.rename(name).await.map(drop)
    };
    copied.await.map_err(|cause| {
        Error::Failed(format!(
            "the copy stopped: {cause}; {temporary:?} holds part of it, and the same command begins afresh"
        ))
    })
}

async fn find(client: &Client, name: &str) -> Result<Option<Table>> {
    match client.table(name).await {
        Err(Error::NoSuchTable(_)) => Ok(None),
        found => found.map(Some),
    }
}

async fn fill(from: &Table, to: &Table, mut progress: impl FnMut(u64)) -> Result<()> {
    let mut rows = 0;
    let writes = from.scan().batches().map_ok(|batch| async { to.put_batch(batch).await.all() });
    writes
        .try_buffer_unordered(BATCHES_IN_FLIGHT)
        .try_for_each(|outcomes| {
            rows += outcomes.len() as u64;
            progress(rows);
            std::future::ready(Ok(()))
        })
        .await
}

/// Halves the largest region until there are `count`.
async fn split(table: &Table, count: usize) -> Result<()> {
    loop {
        let regions = sizes(table).await?;
        match regions.iter().max() {
            Some(&(2.., largest)) if regions.len() < count => table.split_region(largest).await?,
            _ => return Ok(()),
        };
    }
}

/// The rows in each region that queries read.
async fn sizes(table: &Table) -> Result<Vec<(u64, RegionId)>> {
    let regions = table.regions().await?.into_iter();
    let queried = regions.filter(|info| info.region.kind == table.schema().queried_kind());
    Ok(queried.map(|info| (info.status.map_or(0, |status| status.rows), info.region.id)).collect())
}
