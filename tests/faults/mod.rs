//! The promises hold on machines that fail.
//!
//! A [`rig::Rig`] runs real nodes with a relay on every link. The tests are short as they stand, and the
//! scripts `faults` and `soak` lengthen them through [`setting`].

mod clients;
mod failover;
mod fleet;
mod hazards;
mod history;
mod nemesis;
#[cfg(target_os = "linux")]
mod overload;
mod random;
mod relay;
mod reshaping;
mod rig;
mod snapshots;
#[cfg(target_os = "linux")]
mod soak;

use std::time::Duration;

use ninecell_client::{RegionInfo, RegionKind, Table};

use crate::harness::noise;

/// The number in the environment variable `NINECELL_TEST_{name}`.
fn setting(name: &str) -> Option<u64> {
    let name = format!("NINECELL_TEST_{name}");
    let text = std::env::var(&name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}

async fn sleep_ms(milliseconds: u64) {
    tokio::time::sleep(Duration::from_millis(milliseconds)).await;
}

fn median<T: Ord + Copy>(values: impl IntoIterator<Item = T>) -> T {
    let values = crate::harness::sorted(values.into_iter().collect());
    values[values.len() / 2]
}

async fn regions(table: &Table, kind: RegionKind) -> Vec<RegionInfo> {
    table.regions().await.unwrap().into_iter().filter(|info| info.region.kind == kind).collect()
}

fn leader(info: &RegionInfo) -> u32 {
    info.status.as_ref().expect("the region has a leader").leader.0
}

/// Splits the region of `kind` that has the most rows.
async fn split_largest(table: &Table, kind: RegionKind) {
    let regions = regions(table, kind).await;
    let largest = regions.iter().max_by_key(|info| info.status.as_ref().map(|status| status.rows)).unwrap();
    table.split_region(largest.region.id).await.unwrap();
}

/// Merges the first two regions of `kind`.
async fn merge_first(table: &Table, kind: RegionKind) {
    table.merge_region(regions(table, kind).await[0].region.id).await.unwrap();
}
