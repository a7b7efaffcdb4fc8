//! Prices the neighbours of a layout without pricing each from nothing.
//!
//! The model sees only the widths that a query reads, and a table has few distinct widths. So a query is
//! kept as a count of each, and sums are made once for a width in place of once for a group.

use super::Skipped;
use super::search::{Group, PRICING_STEPS, Search};
use crate::cost::Tariff;
use crate::{Columns, Cost};

/// A layout in canonical order, and what each query reads of it.
pub(super) struct Priced<'a> {
    search: &'a Search<'a>,
    groups: &'a [Group],
    scans: Vec<Scan>,
    cost: Cost,
}

/// Two groups by their places, the lower first, and how merging them would change the cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Merge {
    pub(super) change: Cost,
    pub(super) first: usize,
    pub(super) second: usize,
}

/// What one query reads.
struct Scan {
    /// The places of the groups, rising.
    places: Vec<usize>,
    /// Their distinct widths, rising, and how many have each.
    widths: Vec<(u64, u64)>,
    total_width: u64,
    cost: Cost,
}

impl Scan {
    fn new(places: Vec<usize>, groups: &[Group], tariff: &Tariff) -> Self {
        let mut all: Vec<_> = places.iter().map(|&place| groups[place].width).collect();
        all.sort_unstable();
        let widths = all.chunk_by(u64::eq).map(|run| (run[0], run.len() as u64)).collect();
        Self { places, widths, total_width: all.iter().sum(), cost: tariff.query(all.into_iter()) }
    }

    /// How the cost of these groups would change if they shared the buffer with `total_width` in all.
    fn change_at(&self, total_width: u64, tariff: &Tariff) -> Cost {
        let costs = self.widths.iter().map(|&(width, count)| tariff.family(width, total_width) * count);
        costs.sum::<Cost>() - self.cost
    }
}

impl<'a> Priced<'a> {
    pub(super) fn new(search: &'a Search<'a>, groups: &'a [Group]) -> Result<Self, Skipped> {
        debug_assert!(groups.is_sorted());
        let mut places = vec![Vec::new(); search.weights.len()];
        for (place, group) in groups.iter().enumerate() {
            group.readers.iter().for_each(|query| places[query].push(place));
        }
        search.spend(places.iter().map(Vec::len).sum::<usize>() * 2 * PRICING_STEPS)?;
        let scans: Vec<_> = places.into_iter().map(|read| Scan::new(read, groups, &search.tariff)).collect();
        let cost = scans.iter().zip(&search.weights).map(|(scan, &weight)| scan.cost * weight).sum();
        Ok(Self { search, groups, scans, cost })
    }

    /// The cost of another layout, also in canonical order. It is quick if most groups are the same.
    pub(super) fn price(&self, other: &[Columns]) -> Result<Cost, Skipped> {
        let Self { search, groups, .. } = *self;
        let tariff = &search.tariff;
        let (mut removed, mut added, mut ours) = (Vec::new(), Vec::new(), groups.iter().peekable());
        for columns in other {
            removed.extend(std::iter::from_fn(|| ours.next_if(|group| group.columns < *columns)));
            if ours.next_if(|group| group.columns == *columns).is_none() {
                added.push(search.group(columns.clone()));
            }
        }
        removed.extend(ours);

        let mut cost = self.cost;
        for query in search.any_of(added.iter().map(|group| &group.readers)).iter() {
            let scan = &self.scans[query];
            let width = |group: &Group| group.readers.contains(query).then_some(group.width);
            let (lost, won) = (removed.iter().copied().filter_map(width), added.iter().filter_map(width));
            let total = scan.total_width + won.clone().sum::<u64>() - lost.clone().sum::<u64>();
            let price = |width| tariff.family(width, total);
            let mut change = won.map(price).sum::<Cost>() - lost.map(price).sum();
            search.spend((added.len() + removed.len()) * PRICING_STEPS)?;
            if total != scan.total_width {
                search.spend(scan.widths.len() * PRICING_STEPS)?;
                change += scan.change_at(total, tariff);
            }
            cost += change * search.weights[query];
        }
        Ok(cost)
    }

    /// Every merge of two groups.
    ///
    /// A query that reads just one of the two only feels the other's width. So each query is first charged
    /// as if it never read both, which takes a sum for each group and width. Then the pairs that it does
    /// read are put right.
    pub(super) fn merges(&self) -> Result<impl Iterator<Item = Merge> + use<>, Skipped> {
        let Self { search, groups, .. } = *self;
        let (tariff, count) = (&search.tariff, groups.len());
        let mut widths: Vec<_> = groups.iter().map(|group| group.width).collect();
        widths.sort_unstable();
        widths.dedup();
        let class_of = |width| widths.partition_point(|&other| other < width);
        let classes: Vec<_> = groups.iter().map(|group| class_of(group.width)).collect();

        let square = |rows, columns| vec![vec![Cost::ZERO; columns]; rows];
        let (mut widenings, mut corrections) = (square(count, widths.len()), square(count, count));
        // These two are one query's share of the two above, by the classes of both groups.
        let (mut widening, mut correction) =
            (square(widths.len(), widths.len()), square(widths.len(), widths.len()));
        search.spend(count * count * PRICING_STEPS)?;
        for (scan, &weight) in self.scans.iter().zip(&search.weights) {
            let (read, kinds) = (scan.places.len(), scan.widths.len());
            search.spend(4 * kinds * widths.len() * PRICING_STEPS + read * (widths.len() + read / 2))?;
            let own: Vec<_> = scan.widths.iter().map(|&(width, _)| (width, class_of(width))).collect();
            for (other, &extra) in widths.iter().enumerate() {
                let total = scan.total_width + extra;
                let squeeze = scan.change_at(total, tariff);
                for &(width, class) in &own {
                    let growth = tariff.family(width + extra, total) - tariff.family(width, total);
                    widening[class][other] = (squeeze + growth) * weight;
                }
            }
            let price = |width| tariff.family(width, scan.total_width) * weight;
            for (place, &(a_width, a)) in own.iter().enumerate() {
                for &(b_width, b) in &own[place..] {
                    let change = price(a_width + b_width) - price(a_width) - price(b_width);
                    correction[a][b] = change - widening[a][b] - widening[b][a];
                    correction[b][a] = correction[a][b];
                }
            }
            for (place, &first) in scan.places.iter().enumerate() {
                let class = classes[first];
                widenings[first].iter_mut().zip(&widening[class]).for_each(|(sum, &share)| *sum += share);
                let (sums, shares) = (&mut corrections[first], &correction[class]);
                scan.places[place + 1..].iter().for_each(|&second| sums[second] += shares[classes[second]]);
            }
        }
        Ok(pairs(count).map(move |(first, second)| {
            let apart = widenings[first][classes[second]] + widenings[second][classes[first]];
            Merge { change: apart + corrections[first][second], first, second }
        }))
    }
}

impl Merge {
    /// Puts the merged group in place of the first, which keeps a layout in canonical order.
    pub(super) fn apply(self, search: &Search, groups: &mut Vec<Group>) {
        let second = groups.remove(self.second);
        groups[self.first] = search.join([&groups[self.first], &second]);
    }
}

/// The pairs of different numbers below `count`, the lower first, in order.
pub(super) fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(move |first| (first + 1..count).map(move |second| (first, second)))
}
