//! Turns cells and filters into key spans, and fans a plan out to the nodes that own them.

use std::sync::Arc;

use futures_util::future::join_all;
use ninecell_geo::{Area, Cell, Overlap};
use ninecell_model::wire::{Found, Plan, Search};
use ninecell_model::{Bounds, NodeId, Region, Span, TableMap};

use crate::routing::Retry;
use crate::{Error, Query, Result};

/// A cell is refined only while it straddles regions, since the nodes refine the rest themselves.
const COVER_CELLS_MAX: usize = 64;

/// A span of a query, before or after its region has answered.
pub(crate) enum Piece {
    Open(Span),
    Done(Found),
}

impl Piece {
    /// The answer of a search that never stops at a full page.
    pub(crate) fn whole(self) -> Result<Found> {
        match self {
            Self::Done(found) => Ok(found),
            Self::Open(_) => Err(Error::Failed("a node searched only part of its region".into())),
        }
    }

    fn span(&self) -> &Span {
        match self {
            Self::Open(span) | Self::Done(Found { covered: span, .. }) => span,
        }
    }
}

/// Keys that hold every row that `area` can select, in order, and the cells that they are of. They touch few
/// regions that the area does not.
pub(crate) fn cover(area: &Area, map: &TableMap) -> (Vec<Span>, Vec<Cell>) {
    let straddles = |span: &Span| map.rows.overlapping(span).len() > 1;
    if map.table.schema.shape().is_none() {
        let cells = area.prepare().cover(COVER_CELLS_MAX, |cell| straddles(&Span::of_cell(cell)));
        return (cells.iter().copied().map(Span::of_cell).collect(), cells);
    }
    let (mut open, mut found) = (vec![Cell::WORLD], (Vec::new(), Vec::new()));
    while let Some(cell) = open.pop() {
        let all = Span::of_heads(cell.code(), cell.last_key());
        match (area.overlap_with_shapes(cell), cell.shape_children()) {
            (Overlap::Outside, _) => {}
            (Overlap::Partly(()), Some(children)) if straddles(&all) => {
                found.0.push(Span::of_heads(cell.code(), cell.code()));
                open.extend(children.into_iter().rev());
            }
            _ => found.extend([(all, cell)]),
        }
    }
    found
}

impl<G> Query<G> {
    /// One span for each region that can have rows of `plan`, from the first such key in it to the last.
    pub(crate) fn spans(&self, plan: &Plan) -> Vec<Span> {
        let (spans, cells) = self.cover(plan);
        self.explain
            .as_ref()
            .zip(cells)
            .into_iter()
            .for_each(|(explain, cells)| explain.0.lock().cells = vec![cells]);
        spans
    }

    /// The same, with the cells from which they come, if they do.
    pub(crate) fn cover(&self, plan: &Plan) -> (Vec<Span>, Option<Vec<Cell>>) {
        let (schema, map) = (self.table.schema(), self.table.routes.map());
        let (keys, cells) =
            match plan.goal.area().filter(|_| schema.is_spatial()).map(|area| cover(area, &map)) {
                Some((keys, cells)) => (keys, Some(cells)),
                None => (Bounds::of(plan.filter.as_ref(), schema).spans(schema), None),
            };
        let mut spans: Vec<(Span, &Arc<Region>)> = Vec::new();
        for (span, region) in keys.iter().flat_map(|span| map.queried().cut(span)) {
            match spans.last_mut() {
                Some((last, owner)) if Arc::ptr_eq(owner, region) => last.end = span.end,
                _ => spans.push((span, region)),
            }
        }
        (spans.into_iter().map(|(span, _)| span).collect(), cells)
    }

    /// Runs `plan` on the open pieces, with one request for each node, until each owner has answered once.
    ///
    /// The pieces that come back are in key order and tile those given. One is open where an answer stopped
    /// at a full page.
    pub(crate) async fn fan_out(
        &mut self,
        plan: &Arc<Plan>,
        given: Vec<Piece>,
        retry: &mut Retry,
    ) -> Result<Vec<Piece>> {
        self.keep(plan).await?;
        let (routes, router) = (&self.table.routes, self.table.routes.router());
        let (open, mut pieces): (Vec<_>, Vec<_>) =
            given.into_iter().partition(|piece| matches!(piece, Piece::Open(_)));
        let mut spans: Vec<_> = open.iter().map(|piece| piece.span().clone()).collect();
        loop {
            let map = routes.map();
            let mut requests: Vec<(NodeId, Search, Vec<&Arc<Region>>)> = Vec::new();
            for (span, region) in spans.iter().flat_map(|span| map.queried().cut(span)) {
                let detour = self.held.as_ref().and_then(|held| held.detours.get(&region.id));
                let node = match detour {
                    Some(&replica) => region.nodes().nth(replica).ok_or(Error::Outdated)?,
                    None => router.leader(region),
                };
                let place = requests.iter().position(|(other, ..)| *other == node).unwrap_or_else(|| {
                    let search = Search {
                        plan: plan.clone(),
                        revision: self.table.revision(),
                        snapshot: self.held.as_ref().map(|held| held.snapshot.clone()),
                        is_first: !self.is_counted && requests.is_empty(),
                        is_traced: self.explain.is_some(),
                        targets: Vec::new(),
                    };
                    requests.push((node, search, Vec::new()));
                    requests.len() - 1
                });
                requests[place].1.targets.push((region.id, span));
                requests[place].2.push(region);
            }
            let calls: Vec<_> = requests.iter().map(|(node, search, _)| router.ask(*node, search)).collect();
            let replies = retry.attempt(join_all(calls)).await?;

            let mut refused = Vec::new();
            for ((node, search, regions), reply) in requests.into_iter().zip(replies) {
                let results = reply.unwrap_or_else(|refusal| vec![Err(refusal); regions.len()]);
                if results.len() != regions.len() {
                    return Err(Error::Failed(format!(
                        "node {node} answered for other spans than it was asked"
                    )));
                }
                self.is_counted |= search.is_first && results[0].is_ok();
                for (((_, span), region), result) in search.targets.into_iter().zip(regions).zip(results) {
                    match result {
                        Ok(found) => {
                            self.explain
                                .as_ref()
                                .inspect(|own| own.add(self.table.schema(), region.id, node, &found));
                            pieces.extend(rest(&span, &found.covered, node)?.map(Piece::Open));
                            pieces.push(Piece::Done(found));
                        }
                        Err(refusal)
                            if self.held.as_mut().is_some_and(|held| held.divert(region, &refusal)) =>
                        {
                            refused.push(span)
                        }
                        Err(refusal) => {
                            let refusal = retry.attempt(routes.heed(region, &span, node, refusal)).await?;
                            retry.note(refusal)?;
                            refused.push(span);
                        }
                    }
                }
            }
            if refused.is_empty() {
                pieces.sort_by(|a, b| a.span().start.cmp(&b.span().start));
                return Ok(pieces);
            }
            retry.pause().await?;
            spans = refused;
        }
    }
}

/// What is left of `asked` after `covered`, which must be all of it or its beginning.
fn rest(asked: &Span, covered: &Span, node: NodeId) -> Result<Option<Span>> {
    if asked == covered {
        return Ok(None);
    }
    match covered.end.as_ref().and_then(|end| asked.split(end)) {
        Some((first, rest)) if first == *covered => Ok(Some(rest)),
        _ => Err(Error::Failed(format!("node {node} answered for other keys than it was asked"))),
    }
}
