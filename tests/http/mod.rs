//! The HTTP gateway, against the client and against other programs.

pub mod caller;
mod guard;
mod ogc;
mod rows;
mod tiles;

use ninecell_client::Table;

use crate::harness::{Cluster, place_of, quarter, row};

/// A table `t` of points all over the world, in four regions.
async fn scattered(cluster: &Cluster, rows: i64) -> Table {
    let table = cluster.table("t").await;
    table.put_many((0..rows).map(|id| row(id, place_of(id), id % 7))).await.all().unwrap();
    quarter(&table).await;
    table
}
