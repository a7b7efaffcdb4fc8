//! O2P (Jindal and Dittrich, 2011): add the best cut until all are made, and keep the best layout seen.
//!
//! The published form looks again only at the two halves of the segment that it last cut. Other segments
//! compete with the costs that they had when they were new, which later cuts have made stale.

use std::ops::Range;

use super::bond_energy::Order;
use super::priced::Priced;
use super::search::{Group, Search};
use super::{Mode, Skipped};
use crate::Cost;

/// The steps that laying out one column counts as, since it allocates.
const COLUMN_STEPS: usize = 32;

/// The best cut among some gaps.
struct Offer {
    cost: Cost,
    gap: usize,
    segment: Range<usize>,
}

pub(super) fn run(search: &Search, mode: Mode) -> Result<Vec<Group>, Skipped> {
    let order = Order::new(search, mode)?;
    let whole = 0..order.gaps();
    let mut is_cut = vec![false; order.gaps()];
    let (mut fresh, mut stale) = (vec![whole.clone()], Vec::new());
    let mut best = None;
    loop {
        let groups = search.groups(order.cut(|gap| is_cut[gap]));
        let priced = Priced::new(search, &groups)?;
        let with_cut = |extra| order.cut(|gap| is_cut[gap] || gap == extra);
        let mut offers = Vec::new();
        for segment in fresh {
            search.spend(segment.len() * order.gaps() * COLUMN_STEPS)?;
            let open = segment.clone().filter(|&gap| !is_cut[gap]);
            let costs = open.map(|gap| Ok((priced.price(&with_cut(gap))?, gap)));
            if let Some((cost, gap)) = costs.collect::<Result<Vec<_>, _>>()?.into_iter().min() {
                if best.as_ref().is_none_or(|&(lowest, _)| cost < lowest) {
                    best = Some((cost, with_cut(gap)));
                }
                offers.push(Offer { cost, gap, segment });
            }
        }
        offers.append(&mut stale);
        let Some(chosen) = (0..offers.len()).min_by_key(|&place| offers[place].cost) else { break };
        let Offer { gap, segment, .. } = offers.remove(chosen);
        is_cut[gap] = true;
        offers.sort_by_key(|offer| offer.gap);
        (fresh, stale) = match mode {
            Mode::Corrected => (vec![whole.clone()], Vec::new()),
            Mode::Published => (vec![segment.start..gap, gap + 1..segment.end], offers),
        };
    }
    let row = search.groups(order.cut(|_| false));
    Ok(match best {
        Some((cost, families)) if mode == Mode::Published || cost <= search.price(&row)? => {
            search.groups(families)
        }
        _ => row,
    })
}
