//! Compares the replicas of each region, and a table's ids with its rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use ninecell_model::check::{Digest, Hold, TakeDigest};
use ninecell_model::wire::Refusal;
use ninecell_model::{NodeId, Region, RegionId, RegionKind, Snapshot, Span, Version};
use tokio::time::{Instant, sleep};

use crate::{Error, Result, Table};

const ROUND_PAUSE: Duration = Duration::from_millis(500);

/// What a check found in one table.
#[derive(Debug, Clone)]
pub struct Check {
    /// The row regions and then the id regions, each in key order.
    pub regions: Vec<RegionCheck>,
    /// The damage that it met on the way, which starts a rebuild.
    pub damage: BTreeMap<(RegionId, NodeId), String>,
}

/// What a check found in one region.
#[derive(Debug, Clone)]
pub struct RegionCheck {
    /// The region.
    pub region: Region,
    /// What each replica had at one position of the log, or why that is not known.
    pub replicas: Vec<(NodeId, Result<Digest, String>)>,
    /// Whether another round may learn more, as a replica is catching up or being rebuilt.
    is_unsettled: bool,
}

impl RegionCheck {
    /// What the replicas that answered have, if it is the same.
    pub fn agreed(&self) -> Option<Digest> {
        let mut digests = self.replicas.iter().filter_map(|(_, digest)| digest.as_ref().ok());
        digests.next().filter(|first| digests.all(|other| other == *first)).copied()
    }

    /// What is wrong, unless every replica answered and all agree.
    pub fn fault(&self) -> Option<String> {
        let differ = self.agreed().is_none() && self.replicas.iter().any(|(_, digest)| digest.is_ok());
        let faults = self.replicas.iter().filter_map(|(node, digest)| match digest {
            Ok(Digest { rows, checksum, .. }) => {
                differ.then(|| format!("node {node} has {rows} rows with checksum {checksum:016x}"))
            }
            Err(cause) => Some(format!("node {node}: {cause}")),
        });
        let (faults, verdict) = (faults.collect::<Vec<_>>(), if differ { "differs" } else { "unchecked" });
        (!faults.is_empty()).then(|| format!("{verdict}: {}", faults.join("; ")))
    }
}

impl Check {
    /// Whether nothing is wrong with any region, and the two kinds hold the same rows.
    pub fn is_sound(&self) -> bool {
        self.regions.iter().all(|region| region.fault().is_none()) && self.mismatch().is_none()
    }

    /// How the id regions and the row regions differ, if the table has both and the replicas of each agree.
    pub fn mismatch(&self) -> Option<String> {
        let total = |kind| {
            let mut regions = self.regions.iter().filter(|own| own.region.kind == kind).peekable();
            regions.peek()?;
            regions.map(RegionCheck::agreed).sum::<Option<Digest>>()
        };
        let (ids, rows) = (total(RegionKind::Ids)?, total(RegionKind::Rows)?);
        if ids.rows != rows.rows {
            return Some(format!("the id regions have {} rows, and the row regions {}", ids.rows, rows.rows));
        }
        (ids.values != rows.values).then(|| "the id regions and the row regions have different values".into())
    }
}

impl Table {
    /// Reads every replica in full and compares them, while reads and writes go on.
    ///
    /// The reading takes as long as it needs. If a replica is catching up or has to be rebuilt, the check is
    /// repeated until the timeout has passed.
    ///
    /// ```
    /// use ninecell_client::{DataType, Schema};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = ninecell_cluster::Embedded::start().await?;
    /// # let client = ninecell_client::Client::connect(cluster.folder())?;
    /// let taxis = client.create_table("taxis", Schema::points(("id", DataType::Int), [])?).await?;
    /// assert!(taxis.check().await?.is_sound());
    /// # Ok(()) }
    /// ```
    pub async fn check(&self) -> Result<Check> {
        let (mut check, mut first_ended) = (Check { regions: Vec::new(), damage: BTreeMap::new() }, None);
        loop {
            self.check_once(&mut check).await?;
            let is_late = first_ended.get_or_insert_with(Instant::now).elapsed() > self.timeout;
            if is_late || !check.regions.iter().any(|region| region.is_unsettled) {
                return Ok(check);
            }
            sleep(ROUND_PAUSE).await;
        }
    }

    async fn check_once(&self, check: &mut Check) -> Result<()> {
        self.routes.refresh(&mut self.retry()).await?;
        let ids = self.hold(RegionKind::Ids, None).await?;
        let snapshot = ids.iter().try_fold(Snapshot::default(), |mut snapshot, (region, held)| {
            snapshot.versions.set(&region.span.start, held.as_ref().ok()?.1);
            Some(snapshot)
        });
        let rows = self.hold(RegionKind::Rows, snapshot.map(Arc::new)).await?;

        let ask = async |(region, held): Held| {
            let replies = region.nodes().map(async |node| match &held {
                Ok((index, _)) => (
                    node,
                    self.routes.router().ask(node, &TakeDigest { region: region.id, index: *index }).await,
                ),
                Err(error) => (node, Err(Refusal::Failed(error.to_string()))),
            });
            (join_all(replies.collect::<Vec<_>>()).await, Region::clone(&region))
        };
        check.regions.clear();
        for (mut replies, region) in join_all(rows.into_iter().chain(ids).map(ask)).await {
            replies.sort_by_key(|(node, _)| *node);
            let is_unsettled = replies
                .iter()
                .any(|(_, reply)| matches!(reply, Ok(Err(_)) | Err(Refusal::Busy(_) | Refusal::NoReplica)));
            for (node, reply) in &replies {
                if let Ok(Err(cause)) = reply {
                    check.damage.insert((region.id, *node), cause.clone());
                }
            }
            let replicas = replies
                .into_iter()
                .map(|(node, reply)| (node, reply.unwrap_or_else(|why| Err(why.to_string()))));
            check.regions.push(RegionCheck { region, replicas: replicas.collect(), is_unsettled });
        }
        Ok(())
    }

    async fn hold(&self, kind: RegionKind, snapshot: Option<Arc<Snapshot>>) -> Result<Vec<Held>> {
        let hold = |region: &Region| Hold { route: region.route(), snapshot: snapshot.clone() };
        let mut all = Vec::new();
        for (span, reply) in self.routes.ask_each(kind, Span::default(), self.retry(), hold).await {
            all.push(match reply {
                Ok((region, held)) => (region, Ok(held)),
                Err(error @ Error::NoSuchTable(_)) => return Err(error),
                Err(error) => {
                    (self.routes.map().directory(kind).locate(span.start.as_ref()).1.clone(), Err(error))
                }
            });
        }
        Ok(all)
    }
}

/// A region, with the index at which it holds its rows and its version there.
type Held = (Arc<Region>, Result<(u64, Version)>);
