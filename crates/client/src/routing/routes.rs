//! The cached directory of one table.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use ninecell_model::wire::{Call, Describe, Description, Refusal};
use ninecell_model::{NodeId, Region, RegionKind, Span, Table, TableMap};
use parking_lot::RwLock;

use super::{Retry, Router};
use crate::{Error, Result};

/// The nodes teach a stale client too, so it does not wait long for the meta group.
const REFRESH_TIMEOUT: Duration = Duration::from_millis(500);

/// Sends requests to the regions of one table, and learns from their refusals.
pub struct Routes {
    router: Arc<Router>,
    table: Arc<Table>,
    map: RwLock<Arc<TableMap>>,
    is_refreshing: AtomicBool,
}

impl Routes {
    /// Routes that start from `description`.
    pub fn new(router: Arc<Router>, description: Description) -> Self {
        let map = router.absorb(description);
        Self {
            router,
            table: map.table.clone(),
            map: RwLock::new(Arc::new(map)),
            is_refreshing: false.into(),
        }
    }

    /// The connections.
    pub fn router(&self) -> &Arc<Router> {
        &self.router
    }

    /// The table, as it was first described.
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// The regions, as last known.
    pub fn map(&self) -> Arc<TableMap> {
        self.map.read().clone()
    }

    /// Takes in whatever of `regions` is news.
    pub fn learn<'a>(&self, regions: impl IntoIterator<Item = &'a Region>) {
        let mut map = self.map.write();
        for region in regions {
            Arc::make_mut(&mut map).learn(region);
        }
    }

    /// Takes in what the meta group knows.
    pub async fn refresh(&self, retry: &mut Retry) -> Result<()> {
        let description = self.router.ask_meta(&Describe::Again(self.table.id), retry).await?;
        self.learn(self.router.absorb(description).regions().map(Arc::as_ref));
        Ok(())
    }

    /// Learns from `node` refusing a request for `span` of `region`, so that the next attempt goes better.
    /// Returns the refusal, or the truer one that the table is gone.
    pub async fn heed(
        self: &Arc<Self>,
        region: &Region,
        span: &Span,
        node: NodeId,
        refusal: Refusal,
    ) -> Refusal {
        self.router.revise(region, node, &refusal);
        let is_stale = match &refusal {
            Refusal::Moved(regions) => {
                self.learn(regions);
                self.map()
                    .directory(region.kind)
                    .overlapping(span)
                    .iter()
                    .any(|(_, known)| known.epoch <= region.epoch)
            }
            // All its nodes may be gone, and only the meta group can say so. That may be electing a leader too.
            Refusal::Unreachable(_) if !self.is_refreshing.swap(true, Ordering::Relaxed) => {
                let routes = self.clone();
                tokio::spawn(async move {
                    let _ = routes.refresh(&mut Retry::new(4 * REFRESH_TIMEOUT)).await;
                    tokio::time::sleep(REFRESH_TIMEOUT).await;
                    routes.is_refreshing.store(false, Ordering::Relaxed);
                });
                false
            }
            other => matches!(other, Refusal::NoReplica | Refusal::Failed(_)),
        };
        if is_stale && let Err(Error::NoSuchTable(_)) = self.refresh(&mut Retry::new(REFRESH_TIMEOUT)).await {
            return Refusal::NoSuchTable(format!("table {:?} has been dropped", self.table.name));
        }
        // The node may have failed on what it still has of a region that has left it.
        let has_left =
            || self.map().directory(region.kind).locate(span.start.as_ref()).1.replica_on(node).is_none();
        if matches!(refusal, Refusal::Failed(_)) && has_left() {
            self.router.revise(region, node, &Refusal::NoReplica);
            return Refusal::NoReplica;
        }
        refusal
    }

    /// Like [`scatter`](Self::scatter), for answers that are about whole regions. If the regions turn out
    /// to have changed, all are asked again, as answers from either side of a merge do not fit together.
    pub async fn ask_each<C: Call>(
        self: &Arc<Self>,
        kind: RegionKind,
        whole: Span,
        mut retry: Retry,
        request: impl Fn(&Region) -> C,
    ) -> Vec<(Span, Result<(Arc<Region>, C::Reply)>)> {
        loop {
            let before = self.map();
            let replies =
                self.scatter(kind, whole.clone(), retry.clone(), |region, _| Some(request(region))).await;
            let was_known = |span: &Span, region: &Region| {
                let (_, known) = before.directory(kind).locate(span.start.as_ref());
                (known.id, &known.span) == (region.id, &region.span)
                    && known.span.intersection(&whole).as_ref() == Some(span)
            };
            if replies.iter().all(|(span, reply)| reply.iter().all(|(region, _)| was_known(span, region))) {
                return replies;
            }
            if let Err(error) = retry.pause().await {
                return vec![(whole, Err(error))];
            }
        }
    }

    /// Sends a request to each region of `kind` that `request` has one for, all at once.
    ///
    /// A span that is refused is cut again by the directory and retried. The spans that come back, in key
    /// order, tile all those for which there was a request.
    pub async fn scatter<C: Call>(
        self: &Arc<Self>,
        kind: RegionKind,
        whole: Span,
        mut retry: Retry,
        request: impl Fn(&Region, &Span) -> Option<C>,
    ) -> Vec<(Span, Result<(Arc<Region>, C::Reply)>)> {
        let mut done = Vec::new();
        let mut open = vec![whole];
        while !open.is_empty() {
            let map = self.map();
            let pieces = open.iter().flat_map(|span| map.directory(kind).cut(span));
            let calls: Vec<_> =
                pieces.filter_map(|(span, region)| Some((request(region, &span)?, span, region))).collect();
            let attempts = calls.into_iter().map(|(call, span, region)| {
                let retry = &retry;
                async move {
                    let attempt = async {
                        let node = self.router.leader(region);
                        match self.router.ask(node, &call).await {
                            Ok(reply) => Ok((region.clone(), reply)),
                            Err(refusal) => Err(self.heed(region, &span, node, refusal).await),
                        }
                    };
                    (retry.attempt(attempt).await, span)
                }
            });
            let replies = join_all(attempts.collect::<Vec<_>>()).await;
            open.clear();
            for (reply, span) in replies {
                match reply {
                    Ok(Ok(reply)) => done.push((span, Ok(reply))),
                    Ok(Err(refusal)) => match retry.note(refusal) {
                        Ok(()) => open.push(span),
                        Err(error) => done.push((span, Err(error))),
                    },
                    Err(error) => done.push((span, Err(error))),
                }
            }
            if !open.is_empty()
                && let Err(error) = retry.pause().await
            {
                done.extend(open.drain(..).map(|span| (span, Err(error.clone()))));
            }
        }
        done.sort_by(|(a, _), (b, _)| a.start.cmp(&b.start));
        done
    }
}
