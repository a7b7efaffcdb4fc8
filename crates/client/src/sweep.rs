//! Fetches the pages of a plan in any order, so that no region waits for those before it.
//!
//! The zones of a join travel with the plan. If they are many, or lie in a small part of the world, the keys are
//! shared out by cell, and each share has only the zones that touch its cell. A point is in one share, with all the
//! zones that can hold it, so the nodes decide everything about it.

use std::collections::VecDeque;
use std::sync::Arc;

use ninecell_geo::{Cell, Geometry, Rect, Zones};
use ninecell_model::wire::{Found, Plan};
use ninecell_model::{Span, invalid};

use crate::coordinator::Piece;
use crate::{Query, Result, Within};

const REGIONS_AT_ONCE: usize = 16;
/// Zones of this size are not worth sharing out.
const SHARE_BYTES: usize = 4 << 20;

pub(crate) struct Sweep {
    shares: Vec<(Arc<Plan>, VecDeque<Piece>)>,
    ready: VecDeque<Found>,
}

/// A zone and its bounds.
type Bounded<'a> = (&'a (u32, Geometry), Rect);

impl Sweep {
    /// Takes a snapshot. One that `must_last` is pinned, as its query cannot begin again once rows are passed on.
    pub(crate) async fn begin(query: &mut Query<Within>, plan: &Arc<Plan>, must_last: bool) -> Result<Self> {
        if plan.zones.is_some() && query.table.schema().position().is_none() {
            return Err(invalid!("table {:?} has no points to join", query.table.name()).into());
        }
        query.freeze().await?;
        if must_last {
            query.pin(plan).await?;
        }
        let spans = query.spans(plan);
        let shares = match plan.zones.as_deref().filter(|_| query.table.schema().is_spatial()) {
            Some(zones) => share_out(zones, spans)
                .into_iter()
                .map(|(zones, spans)| {
                    (Arc::new(Plan { zones: Some(Arc::new(zones)), ..Plan::clone(plan) }), spans)
                })
                .collect(),
            None => vec![(plan.clone(), spans)],
        };
        let shares =
            shares.into_iter().map(|(plan, spans)| (plan, spans.into_iter().map(Piece::Open).collect()));
        Ok(Self { shares: shares.collect(), ready: VecDeque::new() })
    }

    pub(crate) async fn next(&mut self, query: &mut Query<Within>) -> Result<Option<Found>> {
        while let Some((plan, open)) = self.shares.last_mut().filter(|_| self.ready.is_empty()) {
            let (asked, mut retry) =
                (open.drain(..open.len().min(REGIONS_AT_ONCE)).collect(), query.table.retry());
            for piece in query.fan_out(plan, asked, &mut retry).await? {
                match piece {
                    Piece::Open(_) => open.push_back(piece),
                    Piece::Done(found) => self.ready.push_back(found),
                }
            }
            self.shares.pop_if(|(_, open)| open.is_empty());
        }
        Ok(self.ready.pop_front())
    }
}

/// Zones, and the parts of `spans` that need just those.
fn share_out(Zones { shapes, pairing }: &Zones, spans: Vec<Span>) -> Vec<(Zones, Vec<Span>)> {
    let bytes =
        |zones: &[Bounded<'_>]| zones.iter().map(|((_, shape), _)| shape.as_bytes().len()).sum::<usize>();
    let all: Vec<Bounded<'_>> =
        shapes.iter().filter_map(|zone| Some((zone, zone.1.figure().bounds()?))).collect();
    let (mut open, mut shares, mut bare) = (vec![(Cell::WORLD, all)], Vec::new(), Vec::new());
    while let Some((cell, zones)) = open.pop() {
        let own: Vec<_> = spans.iter().filter_map(|span| span.intersection(&Span::of_cell(cell))).collect();
        if zones.is_empty() || own.is_empty() {
            bare.extend(own);
            continue;
        }
        let touching = |child: Cell| {
            (child, Vec::from_iter(zones.iter().copied().filter(|(_, own)| own.meets(child.bounds()))))
        };
        let children = cell.children().map(|children| children.map(touching));
        // A zone on an edge goes to both sides, so quartering stops where it would multiply them.
        let (whole, parts) = (bytes(&zones), children.iter().flatten().map(|(_, zones)| bytes(zones)));
        let is_concentrated = parts.clone().filter(|&part| part > 0).count() == 1;
        if is_concentrated || whole > SHARE_BYTES && (1..=whole / 2 * 3).contains(&parts.sum()) {
            open.extend(children.into_iter().flatten());
        } else {
            shares.push((
                Zones {
                    shapes: zones.into_iter().map(|(zone, _)| zone.clone()).collect(),
                    pairing: *pairing,
                },
                own,
            ));
        }
    }
    shares.extend(
        pairing
            .keeps_unmatched
            .then(|| (Zones { shapes: Vec::new(), pairing: *pairing }, Span::united(bare))),
    );
    shares
}
