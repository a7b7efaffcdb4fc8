//! Navathe (Navathe, Ceri, Wiederhold and Dou, 1984), in the form that tries every set of cuts.

use super::bond_energy::Order;
use super::search::{Group, Search};
use super::{Mode, Skipped};

const COLUMNS_MAX: usize = 20;

pub(super) fn run(search: &Search, mode: Mode) -> Result<Vec<Group>, Skipped> {
    Skipped::if_wider(search.table.columns.len(), COLUMNS_MAX)?;
    let order = Order::new(search, mode)?;
    // The first gap is the highest bit. Counting down makes ties go to the earlier cuts.
    let layout = |cuts: u32| search.groups(order.cut(|gap| cuts >> (order.gaps() - 1 - gap) & 1 == 1));
    let every_cut = (1 << order.gaps()) - 1;
    let mut best = (search.price(&layout(every_cut))?, every_cut);
    for cuts in (0..every_cut).rev() {
        let cost = search.price(&layout(cuts))?;
        if cost < best.0 {
            best = (cost, cuts);
        }
    }
    Ok(layout(best.1))
}
