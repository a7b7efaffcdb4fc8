//! A dispatcher's queries, first while the fleet stands still and then while it moves. No peer does this.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use ninecell_client::{Outcome, Table, Update};
use tokio::time::{interval, sleep};

use crate::cluster::Cluster;
use crate::dataset::{Dataset, Id, seeded};
use crate::driver::quantiles;
use crate::fleet::{Fleet, Lane};
use crate::options::Options;
use crate::report::{duration, grouped, rounded, times};
use crate::systems::{Ninecell, System};
use crate::workloads::NEAREST_OF_KIND;
use crate::{check, idle};

pub const NAME: &str = "dispatch";

const OBJECTS: Id = 200_000;
const LIFETIME: Duration = Duration::from_secs(600);
const UPDATES_PER_SECOND: u32 = 50_000;
const BATCH_ROWS: u32 = 1_000;
const WRITERS: i32 = 4;
/// The dispatcher pauses between queries, so that it adds little load of its own.
const QUERY_PAUSE: Duration = Duration::from_millis(1);
/// Each phase is so many rounds long, which spans a flush. The first phase of updates is a warm-up.
const ROUNDS: u32 = 4;
const SLOWING_MAX: f64 = 5.0;

/// Runs it on a cluster of its own, and says how it went.
pub async fn run(options: &Options, folder: &Path) -> Result<String> {
    eprintln!("Dispatch");
    let dataset = Arc::new(Dataset::generate(&options.data, OBJECTS)?);
    let cluster = Cluster::start(&options.places.ninecell, options.nodes, folder)?;
    let mut system = Ninecell::new(cluster, Some(LIFETIME)).await?;
    system.load(&dataset, &dataset.csv(&options.places.scratch)?).await?;
    idle::rest(&system.pids()).await?;

    let (fleet, length) = (Arc::new(Fleet::new(dataset)), ROUNDS * options.round);
    query(&system, &fleet, options.round, "dispatch warm-up").await?;
    let still = query(&system, &fleet, length, "dispatch still").await?;
    let start = Instant::now();
    let writer = |index| {
        tokio::spawn(update(system.table.clone(), fleet.clone(), Lane { index, count: WRITERS }, 2 * length))
    };
    let writers = try_join_all((0..WRITERS).map(writer));
    query(&system, &fleet, length, "dispatch setting off").await?;
    let moving = query(&system, &fleet, length, "dispatch moving").await?;
    let updates = writers.await?.into_iter().sum::<Result<u32>>()?;
    let rate = f64::from(updates) / start.elapsed().as_secs_f64();
    check::positions(&system, &fleet).await?;
    system.cluster.remove()?;

    let slowing = moving[1] / still[1];
    let is_met = rate >= 0.99 * f64::from(UPDATES_PER_SECOND) && slowing < SLOWING_MAX;
    let [still, moving] =
        [still, moving].map(|[p50, p99]| format!("p50 {}, p99 {}", duration(p50), duration(p99)));
    Ok(format!(
        "Dispatch: {} expiring objects took {} updates/s of the {} offered. Filtered nearest had {still} before, and \
         {moving} meanwhile, which is {} at p99. Target: that rate, and under {SLOWING_MAX}x. Met: {}.",
        grouped(OBJECTS),
        rounded(rate),
        grouped(UPDATES_PER_SECOND),
        times(slowing),
        if is_met { "yes" } else { "no" },
    ))
}

/// The median and the 99th percentile of the queries of `length`.
async fn query(system: &Ninecell, fleet: &Fleet, length: Duration, seed: &str) -> Result<[f64; 2]> {
    let (mut session, mut rng, end) = (system.connect().await?, seeded(seed), Instant::now() + length);
    let mut seconds = Vec::new();
    while Instant::now() < end {
        sleep(QUERY_PAUSE).await;
        let (request, sent) = (NEAREST_OF_KIND.next(fleet, Lane::ONLY, &mut rng)?, Instant::now());
        ensure!(session.send(&request).await?.rows() == 10, "a query found too few objects");
        seconds.push(sent.elapsed().as_secs_f64());
    }
    Ok(quantiles(seconds, [0.5, 0.99]))
}

/// Sends one lane's share of the batches on time, or as soon after as it can. Returns how many rows they had.
async fn update(table: Table, fleet: Arc<Fleet>, lane: Lane, length: Duration) -> Result<u32> {
    let (end, gap) = (Instant::now() + length, Duration::from_secs(1) * BATCH_ROWS / UPDATES_PER_SECOND);
    sleep(gap * lane.index as u32).await;
    let (mut due, mut rng, mut rows) =
        (interval(gap * lane.count as u32), seeded(lane.index.to_le_bytes()), 0);
    while due.tick().await.into_std() < end && Instant::now() < end {
        let moves = fleet.moves(BATCH_ROWS as usize, lane, &mut rng);
        let updates = moves.into_iter().map(|object| Update::new(object.id).position(object.point));
        let outcomes = table.update_many(updates).await.all()?;
        ensure!(outcomes.iter().all(|&outcome| outcome == Outcome::Updated), "an object is gone");
        rows += BATCH_ROWS;
    }
    Ok(rows)
}
