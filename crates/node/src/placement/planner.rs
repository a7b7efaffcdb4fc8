//! The next steps for a cluster.
//!
//! The goals come in a fixed order: enough replicas, zones, size, merges, load, data, and leaders. A region takes
//! one step at a time, and no step for a later goal undoes one for an earlier. Each step towards balance leaves
//! its two nodes closer than they were by a good margin, so those steps come to an end, and noise starts none.

use std::collections::{BTreeMap, BTreeSet};

use ninecell_model::admin::{Health, REPLICAS, Standing};
use ninecell_model::{NodeId, Size};

use super::{Action, Cluster, Shard, Site, Step, Zone};
use crate::protocol::Middle;

/// A replica weighs this much more than its rows, so that empty ones are spread too.
const REPLICA_BYTES: u64 = 16 << 10;
/// Nodes may differ in data by this share of the mean.
const DATA_TOLERANCE: f64 = 0.12;
/// A node may have this many times its share of the load.
const LOAD_TOLERANCE: f64 = 1.25;
/// A smaller region is never split for the sake of balance.
const BALANCE_SPLIT_BYTES_MIN: u64 = 1 << 20;
/// How many replicas may be on their way to one node.
const COPIES_MAX: usize = 4;
/// How many leaders one node gives up in a round.
const TRANSFERS_MAX: usize = 8;
/// How many of the lightest nodes of each zone are tried as a heavy node's partner.
const PARTNERS_MAX: usize = 4;

/// What a node has, once the moves under way and the steps so far have ended.
struct Tally<'a> {
    site: &'a Site,
    weight: u64,
    load: f64,
    leads: usize,
    copies: usize,
    /// The shards that it had when the round began.
    shards: Vec<usize>,
}

struct Planner<'a> {
    cluster: &'a Cluster,
    nodes: BTreeMap<NodeId, Tally<'a>>,
    /// The nodes that can take another replica now, the lightest first.
    takers: BTreeSet<(u64, NodeId)>,
    /// For each shard, whether no step may be planned for it.
    is_taken: Vec<bool>,
    steps: Vec<Step>,
    /// How many replicas a region should have.
    wanted: usize,
    open_nodes: usize,
    open_zones: usize,
    mean_weight: f64,
}

pub(crate) fn plan(cluster: &Cluster) -> Vec<Step> {
    let mut planner = Planner::new(cluster);
    let shards = 0..cluster.shards.len();
    shards.clone().for_each(|shard| planner.repair(shard));
    shards.clone().for_each(|shard| planner.spread_zones(shard));
    shards.for_each(|shard| planner.split_large(shard));
    planner.merge_cold();
    if cluster.is_load_known {
        planner.spread_load();
    }
    planner.balance_data();
    planner.balance_leaders();
    planner.steps
}

impl Shard {
    fn weight(&self) -> u64 {
        self.bytes + REPLICA_BYTES
    }

    fn nodes(&self) -> Vec<NodeId> {
        self.region.lasting().map(|replica| replica.node).collect()
    }

    fn leader(&self) -> NodeId {
        self.region.replicas[0].node
    }

    /// Its nodes, with `to` in the place of `from`.
    fn replacing(&self, from: NodeId, to: NodeId) -> Vec<NodeId> {
        self.nodes().into_iter().map(|node| if node == from { to } else { node }).collect()
    }

    /// Its nodes, with `to` as the leader, in place of the present one if it has no replica.
    fn led_by(&self, to: NodeId) -> Vec<NodeId> {
        let mut nodes =
            if self.nodes().contains(&to) { self.nodes() } else { self.replacing(self.leader(), to) };
        nodes.sort_by_key(|&node| node != to);
        nodes
    }
}

impl<'a> Planner<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let tally = |site| Tally { site, weight: 0, load: 0.0, leads: 0, copies: 0, shards: Vec::new() };
        let mut nodes: BTreeMap<_, _> = cluster.sites.iter().map(|site| (site.id, tally(site))).collect();
        for (place, shard) in cluster.shards.iter().enumerate() {
            for (rank, node) in shard.nodes().into_iter().enumerate() {
                let Some(tally) = nodes.get_mut(&node) else { continue };
                tally.weight += shard.weight();
                tally.copies +=
                    usize::from(shard.region.moving.is_some_and(|moving| moving.to == Some(node)));
                tally.shards.push(place);
                if rank == 0 {
                    (tally.load, tally.leads) = (tally.load + shard.load, tally.leads + 1);
                }
            }
        }
        let open = || nodes.values().filter(|tally| tally.site.is_open());
        let serving = cluster.sites.iter().filter(|site| site.member.standing == Standing::Serving);
        Self {
            cluster,
            takers: open()
                .filter(|own| own.copies < COPIES_MAX)
                .map(|own| (own.weight, own.site.id))
                .collect(),
            is_taken: cluster.shards.iter().map(|shard| !shard.is_ready).collect(),
            steps: Vec::new(),
            wanted: serving.count().min(REPLICAS),
            open_nodes: open().count(),
            open_zones: open().map(|tally| tally.site.zone()).collect::<BTreeSet<_>>().len(),
            mean_weight: open().map(|tally| tally.weight).sum::<u64>() as f64 / open().count().max(1) as f64,
            nodes,
        }
    }

    /// Replaces a replica on a node that is dead or going, or adds one that is lacking.
    fn repair(&mut self, place: usize) {
        let Some(shard) = self.free(place) else { return };
        let mut kept = shard.nodes();
        let lost = kept.iter().filter_map(|&node| Some((self.is_up(node), node, self.fault(node)?))).min();
        let Some((_, from, fault)) = lost else {
            if let Some(to) = (kept.len() < self.wanted).then(|| self.taker(&kept, shard)).flatten() {
                let why = format!("it had {} of {} replicas", kept.len(), self.wanted);
                self.reseat(place, [kept, vec![to]].concat(), why);
            }
            return;
        };
        kept.retain(|&node| node != from);
        let why = format!("node {from} {fault}");
        if kept.len() >= self.wanted && kept.iter().all(|&node| self.is_up(node)) {
            self.reseat(place, kept, why);
        } else if let Some(to) = self.taker(&kept, shard) {
            self.reseat(place, shard.replacing(from, to), why);
        }
    }

    fn spread_zones(&mut self, place: usize) {
        let Some(shard) = self.movable(place) else { return };
        let nodes = shard.nodes();
        if self.zones(&nodes) >= nodes.len().min(self.open_zones) {
            return;
        }
        let others = |node: NodeId| nodes.iter().copied().filter(|&other| other != node).collect::<Vec<_>>();
        let doubled = nodes.iter().copied().filter(|&node| self.zones(&others(node)) == self.zones(&nodes));
        let from = doubled.max_by_key(|node| self.nodes[node].weight).expect("two replicas share a zone");
        if let Some(to) = self.taker(&others(from), shard) {
            self.reseat(place, shard.replacing(from, to), "two of its replicas were in one zone".into());
        }
    }

    fn split_large(&mut self, place: usize) {
        let limit = self.cluster.policy.split_bytes;
        if let Some(shard) = self.free(place).filter(|shard| shard.bytes > limit) {
            let why = format!("it had {}, over the limit of {}", Size(shard.bytes).rounded(), Size(limit));
            self.take(place, Action::Split(Middle::OfRows), why);
        }
    }

    fn merge_cold(&mut self) {
        let (cluster, mut place, mut merging) = (self.cluster, 0, BTreeSet::new());
        // The result must stay well below any size at which it would be split, for balance too.
        let balanced = ((self.mean_weight * DATA_TOLERANCE / 3.0) as u64).max(BALANCE_SPLIT_BYTES_MIN / 4);
        let limit = (cluster.policy.split_bytes / 4).min(if self.nodes.len() > REPLICAS {
            balanced
        } else {
            u64::MAX
        });
        while let [left, right, ..] = &cluster.shards[place..] {
            let (ours, theirs) = (&left.region, &right.region);
            let is_pair = (ours.table, ours.kind) == (theirs.table, theirs.kind)
                && ours.span.end.as_ref() == Some(&theirs.span.start)
                && !theirs.is_kept
                && left.is_cold
                && right.is_cold
                && left.bytes + right.bytes <= limit;
            if is_pair && self.movable(place).and(self.movable(place + 1)).is_some() {
                if !ours.is_beside(theirs) {
                    self.bring_beside(place + 1, left);
                } else if merging.insert(ours.table) {
                    // A merge halts its table's writes for a moment, so a table has one at a time.
                    let why = format!(
                        "both were cold, and had {} together",
                        Size(left.bytes + right.bytes).rounded()
                    );
                    self.take(place, Action::Merge(theirs.route()), why);
                }
            }
            let passed = if is_pair { 2 } else { 1 };
            self.is_taken[place..place + passed].iter_mut().for_each(|is_taken| *is_taken |= is_pair);
            place += passed;
        }
    }

    fn bring_beside(&mut self, place: usize, left: &Shard) {
        let (shard, goal) = (&self.cluster.shards[place], left.nodes());
        let own = shard.nodes();
        let pairs = own
            .iter()
            .filter(|from| !goal.contains(from))
            .flat_map(|&from| goal.iter().map(move |&to| (from, to)));
        let mut choices =
            pairs.filter(|&(_, to)| self.can_take(shard, to)).map(|(from, to)| shard.replacing(from, to));
        if let Some(nodes) = choices.find(|nodes| self.zones(nodes) >= self.zones(&own)) {
            self.reseat(place, nodes, format!("it is to be merged into region {}", left.region.id));
        }
    }

    /// Splits the regions that have more than any node should, and moves leaders off the nodes that have that.
    fn spread_load(&mut self) {
        let (cluster, first) = (self.cluster, self.steps.len());
        let fair = cluster.shards.iter().map(|shard| shard.load).sum::<f64>() / self.open_nodes.max(1) as f64;
        let limit = (fair * LOAD_TOLERANCE).max(cluster.policy.hot_requests.into());
        let mut warm: Vec<_> =
            (0..cluster.shards.len()).filter(|&place| self.is_warm(&cluster.shards[place])).collect();
        warm.sort_by(|&a, &b| cluster.shards[b].load.total_cmp(&cluster.shards[a].load));
        for place in warm {
            let Some(shard) = self.movable(place) else { continue };
            let (from, load) = (shard.leader(), self.nodes[&shard.leader()].load);
            if shard.load > limit && shard.has_divisible_load {
                let why =
                    format!("it had {:.0} requests a second, and a node's share is {fair:.0}", shard.load);
                self.take(place, Action::Split(Middle::OfRequests), why);
            } else if load > limit {
                let coolest = |nodes: &mut dyn Iterator<Item = NodeId>| {
                    let coolest = nodes.min_by(|a, b| self.nodes[a].load.total_cmp(&self.nodes[b].load))?;
                    (self.nodes[&coolest].load + shard.load < 0.8 * load).then_some(coolest)
                };
                let takers = self.takers.iter().map(|&(_, node)| node);
                let to = coolest(&mut self.open_among(shard))
                    .or_else(|| coolest(&mut takers.filter(|&to| self.keeps_zones(shard, from, to))));
                if let Some(to) = to {
                    let why = format!(
                        "node {from} had {load:.0} requests a second, and node {to} {:.0}",
                        self.nodes[&to].load
                    );
                    self.reseat(place, shard.led_by(to), why);
                }
            }
        }
        self.steps[first..].iter_mut().for_each(|step| step.is_for_load = true);
    }

    fn balance_data(&mut self) {
        for from in self.working_by(|tally| tally.weight) {
            if self.nodes[&from].weight as f64 > self.mean_weight {
                self.lighten(from);
            }
        }
    }

    /// Moves one replica from a node to a much lighter one. If all are too large for that, it splits one.
    fn lighten(&mut self, from: NodeId) {
        let (cluster, own) = (self.cluster, &self.nodes[&from]);
        let (mut tried, mut oversized) = (BTreeMap::new(), None);
        for &(weight, to) in &self.takers {
            let gap = own.weight.saturating_sub(weight);
            if gap as f64 <= self.mean_weight * DATA_TOLERANCE {
                break;
            }
            let turns = tried.entry(self.zone(to).ok()).or_insert(0);
            *turns += 1;
            if *turns > PARTNERS_MAX {
                continue;
            }
            let is_eligible = |shard: &Shard| {
                self.keeps_zones(shard, from, to) && !(self.is_warm(shard) && shard.leader() == from)
            };
            let eligible =
                own.shards.iter().copied().filter(|&place| self.movable(place).is_some_and(is_eligible));
            let (fitting, larger): (Vec<_>, Vec<_>) =
                eligible.partition(|&place| 4 * cluster.shards[place].weight() <= 3 * gap);
            let why = format!(
                "node {from} had {}, and node {to} {}",
                Size(own.weight).rounded(),
                Size(weight).rounded()
            );
            if let Some(place) =
                fitting.into_iter().min_by_key(|&place| cluster.shards[place].weight().abs_diff(gap / 2))
            {
                return self.reseat(place, cluster.shards[place].replacing(from, to), why);
            }
            let largest = larger.into_iter().max_by_key(|&place| cluster.shards[place].bytes);
            oversized = oversized.or(largest.map(|place| (place, why)));
        }
        // A smaller region may only be busy for the moment.
        let is_sure = own.shards.iter().all(|&place| cluster.shards[place].is_ready);
        if let Some((place, why)) = oversized
            && is_sure
            && cluster.shards[place].bytes >= BALANCE_SPLIT_BYTES_MIN
        {
            self.take(
                place,
                Action::Split(Middle::OfRows),
                format!("{why}, and no region was small enough to move"),
            );
        }
    }

    fn balance_leaders(&mut self) {
        for from in self.working_by(|tally| tally.leads as u64) {
            let steps_max = self.steps.len() + TRANSFERS_MAX;
            for place in self.nodes[&from].shards.clone() {
                let is_own = |shard: &&Shard| shard.leader() == from && !self.is_warm(shard);
                let Some(shard) = self.movable(place).filter(is_own) else { continue };
                let to = self.open_among(shard).min_by_key(|node| self.nodes[node].leads).unwrap_or(from);
                let [most, least] = [from, to].map(|node| self.nodes[&node].leads);
                if most >= least + 2 && self.steps.len() < steps_max {
                    self.reseat(
                        place,
                        shard.led_by(to),
                        format!("node {from} led {most} regions, and node {to} {least}"),
                    );
                }
            }
        }
    }

    /// The lightest node that can hold `shard` beside those that are `kept`, in a new zone if there is any.
    fn taker(&self, kept: &[NodeId], shard: &Shard) -> Option<NodeId> {
        let is_free = |zone| kept.iter().all(|&node| self.zone(node) != zone);
        let needs_zone = self.zones(kept) < self.open_zones;
        let mut takers = self.takers.iter().map(|&(_, node)| node);
        takers.find(|&to| shard.region.replica_on(to).is_none() && (!needs_zone || is_free(self.zone(to))))
    }

    fn can_take(&self, shard: &Shard, to: NodeId) -> bool {
        shard.region.replica_on(to).is_none() && self.takers.contains(&(self.nodes[&to].weight, to))
    }

    fn keeps_zones(&self, shard: &Shard, from: NodeId, to: NodeId) -> bool {
        shard.region.replica_on(to).is_none()
            && self.zones(&shard.replacing(from, to)) >= self.zones(&shard.nodes())
    }

    /// Why a node should have no replicas, if it should not.
    fn fault(&self, node: NodeId) -> Option<&'static str> {
        match self.nodes.get(&node).map(|tally| (tally.site.health, tally.site.member.standing)) {
            None => Some("was removed"),
            Some((Health::Dead, _)) => Some("is dead"),
            Some((_, Standing::Serving)) => None,
            Some(_) => Some("is being drained"),
        }
    }

    /// Those of a movable shard's nodes that could lead it.
    fn open_among(&self, shard: &Shard) -> impl Iterator<Item = NodeId> {
        shard.nodes().into_iter().filter(|node| self.nodes[node].site.is_open())
    }

    fn is_up(&self, node: NodeId) -> bool {
        self.nodes.get(&node).is_some_and(|tally| tally.site.health == Health::Up)
    }

    /// Whether its leader is placed by load, and not by number.
    fn is_warm(&self, shard: &Shard) -> bool {
        shard.load > f64::from(self.cluster.policy.hot_requests) / 10.0
    }

    fn zone(&self, node: NodeId) -> Zone<'a> {
        self.nodes.get(&node).map_or(Err(node), |tally| tally.site.zone())
    }

    fn zones(&self, nodes: &[NodeId]) -> usize {
        let is_first =
            |&place: &usize| nodes[..place].iter().all(|&node| self.zone(node) != self.zone(nodes[place]));
        (0..nodes.len()).filter(is_first).count()
    }

    /// The nodes that are up and serving, the one with the most first.
    fn working_by(&self, amount: impl Fn(&Tally) -> u64) -> Vec<NodeId> {
        let mut working: Vec<_> = self.nodes.values().filter(|tally| tally.site.is_working()).collect();
        working.sort_by_key(|tally| std::cmp::Reverse(amount(tally)));
        working.into_iter().map(|tally| tally.site.id).collect()
    }

    fn free(&self, place: usize) -> Option<&'a Shard> {
        (!self.is_taken[place]).then(|| &self.cluster.shards[place])
    }

    /// Only a repair changes the replicas of a region that has one on a node that is down or going.
    fn movable(&self, place: usize) -> Option<&'a Shard> {
        let is_working = |node| self.nodes.get(&node).is_some_and(|tally: &Tally| tally.site.is_working());
        self.free(place).filter(|shard| shard.region.nodes().all(is_working))
    }

    fn reseat(&mut self, place: usize, nodes: Vec<NodeId>, why: String) {
        let shard = &self.cluster.shards[place];
        let before = shard.nodes();
        for &node in BTreeSet::from_iter(before.iter().chain(&nodes)) {
            let Some(tally) = self.nodes.get_mut(&node) else { continue };
            self.takers.remove(&(tally.weight, node));
            let [had, has] = [&before, &nodes].map(|nodes| u64::from(nodes.contains(&node)));
            let [led, leads] = [&before, &nodes].map(|nodes| u8::from(nodes[0] == node));
            tally.weight = tally.weight + has * shard.weight() - had * shard.weight();
            tally.copies += usize::from(has > had);
            tally.leads = tally.leads + usize::from(leads) - usize::from(led);
            tally.load += (f64::from(leads) - f64::from(led)) * shard.load;
            if tally.site.is_open() && tally.copies < COPIES_MAX {
                self.takers.insert((tally.weight, node));
            }
        }
        self.take(place, Action::Reseat(nodes), why);
    }

    fn take(&mut self, shard: usize, action: Action, why: String) {
        self.is_taken[shard] = true;
        self.steps.push(Step { shard, action, why, is_for_load: false });
    }
}
