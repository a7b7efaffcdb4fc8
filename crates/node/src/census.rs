//! What the meta group's leader has heard from the nodes. It is only in memory, and a new leader begins afresh.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ninecell_model::admin::{Health, NodeOverview, Overview, Policy, REPLICAS, Standing, Trouble};
use ninecell_model::{NodeId, Region, RegionId};

use crate::catalog::Catalog;
use crate::placement::{Cluster, Shard, Site};
use crate::protocol::Vitals;
use crate::registry::Registry;

/// A node or a region that has not reported for this long is not counted on.
pub(crate) const FRESH_TIME: Duration = Duration::from_secs(3);
/// A region's load is the mean of so many reports.
const LOAD_SAMPLES: usize = 3;

pub(crate) struct Census {
    term: u64,
    /// The meta group's own region.
    meta: Option<Arc<Region>>,
    since: Instant,
    used_at: Instant,
    /// When each last reported, and whether it was closed.
    nodes: HashMap<NodeId, (Instant, bool)>,
    regions: HashMap<RegionId, Reading>,
    /// The regions that have not reported, each with when that was noticed.
    unheard: HashMap<RegionId, Instant>,
}

struct Reading {
    vitals: Vitals,
    leader: NodeId,
    at: Instant,
    loads: VecDeque<f64>,
    /// When it was last busy, or split.
    warm_at: Instant,
}

impl Default for Census {
    fn default() -> Self {
        let now = Instant::now();
        Self {
            term: 0,
            meta: None,
            since: now,
            used_at: now,
            nodes: HashMap::new(),
            regions: HashMap::new(),
            unheard: HashMap::new(),
        }
    }
}

impl Census {
    /// The census of the leader of `term`. After a gap it begins again, as the silence was then this node's own.
    pub(crate) fn as_of(&mut self, term: u64, meta: &Region) -> &mut Self {
        if self.term != term || self.used_at.elapsed() > FRESH_TIME {
            *self = Self { term, ..Self::default() };
        }
        self.used_at = Instant::now();
        if self.meta.as_deref() != Some(meta) {
            self.meta = Some(Arc::new(meta.clone()));
        }
        self
    }

    pub(crate) fn hear(&mut self, node: NodeId, is_closed: bool, led: Vec<Vitals>, policy: &Policy) {
        let now = Instant::now();
        self.nodes.insert(node, (now, is_closed));
        for vitals in led {
            let before = self.regions.remove(&vitals.region.id);
            let before = before.filter(|before| vitals.region.span.covers(&before.vitals.region.span));
            let (mut loads, warm_at) = before.map_or((VecDeque::new(), now), |own| (own.loads, own.warm_at));
            loads.truncate(LOAD_SAMPLES - 1);
            loads.push_front(vitals.load);
            let warm_at = if vitals.load > f64::from(policy.hot_requests) / 20.0 { now } else { warm_at };
            self.regions.insert(vitals.region.id, Reading { vitals, leader: node, at: now, loads, warm_at });
        }
    }

    /// Whether every node that is up has had the time to report.
    pub(crate) fn is_complete(&self) -> bool {
        self.since.elapsed() > FRESH_TIME
    }

    /// The node that most likely leads `region`.
    pub(crate) fn leader(&self, region: &Region) -> NodeId {
        self.regions.get(&region.id).map_or(region.replicas[0].node, |reading| reading.leader)
    }

    pub(crate) fn health(&self, node: NodeId, registry: &Registry) -> Health {
        match self.nodes.get(&node).map(|(heard, _)| heard.elapsed()) {
            Some(silence) if silence < FRESH_TIME => Health::Up,
            _ if registry.nodes.get(&node).is_some_and(|member| member.is_dead) => Health::Dead,
            silence if silence.unwrap_or(self.since.elapsed()) < registry.policy.dead_after => Health::Silent,
            _ => Health::Dead,
        }
    }

    pub(crate) fn sites(&self, registry: &Registry) -> Vec<Site> {
        let site = |(&id, member): (&NodeId, &ninecell_model::admin::Member)| Site {
            id,
            member: member.clone(),
            health: self.health(id, registry),
            is_closed: self.nodes.get(&id).is_some_and(|&(_, is_closed)| is_closed),
        };
        registry.nodes.iter().map(site).collect()
    }

    /// The same, where those that have not had the time to report count as up.
    fn hopeful_sites(&self, registry: &Registry) -> Vec<Site> {
        let hope = |site: Site| {
            if self.is_complete() || site.member.is_dead { site } else { Site { health: Health::Up, ..site } }
        };
        self.sites(registry).into_iter().map(hope).collect()
    }

    /// The meta group's region, and then those of the tables.
    pub(crate) fn regions<'a>(&'a self, catalog: &'a Catalog) -> impl Iterator<Item = &'a Arc<Region>> {
        self.meta.iter().chain(catalog.regions())
    }

    /// Whether the replica that `node` has of `known` is no longer part of its region, or the region is no more.
    /// Only a description that is committed, and later than the replica's own, can show that.
    pub(crate) fn is_obsolete(&self, catalog: &Catalog, node: NodeId, known: &Region) -> bool {
        let current = match catalog.by_id(known.table) {
            Ok(map) => Some(&map.directory(known.kind).locate(known.span.start.as_ref()).1),
            Err(_) => self.meta.as_ref().filter(|_| known.id == RegionId::META),
        };
        current.is_some_and(|current| {
            current.epoch > known.epoch
                && (current.id, current.replica_on(node)) != (known.id, known.replica_on(node))
        })
    }

    pub(crate) fn cluster(&mut self, catalog: &Catalog, is_load_known: bool) -> Cluster {
        let policy = catalog.registry.policy;
        let known: HashSet<_> = self.regions(catalog).map(|region| region.id).collect();
        self.regions.retain(|id, reading| known.contains(id) || reading.at.elapsed() < FRESH_TIME);
        let unheard = known.into_iter().filter(|id| !self.regions.contains_key(id));
        self.unheard =
            unheard.map(|id| (id, self.unheard.get(&id).copied().unwrap_or_else(Instant::now))).collect();
        let shard = |region: &Arc<Region>| {
            let reading = self.regions.get(&region.id);
            let fresh = reading.filter(|own| own.at.elapsed() < FRESH_TIME);
            let is_still = |own: &Reading| own.vitals.region == **region && !own.vitals.is_merging;
            Shard {
                region: region.clone(),
                bytes: reading.map_or(0, |own| own.vitals.bytes),
                load: fresh.map_or(0.0, |own| own.loads.iter().sum::<f64>() / own.loads.len() as f64),
                is_ready: fresh.is_some_and(is_still) && region.moving.is_none(),
                has_divisible_load: fresh.is_some_and(|own| own.vitals.has_divisible_load),
                is_cold: fresh.is_some_and(|own| own.warm_at.elapsed() >= policy.merge_after),
            }
        };
        let shards = self.regions(catalog).map(shard).collect();
        Cluster { sites: self.sites(&catalog.registry), shards, policy, is_load_known }
    }

    pub(crate) fn overview(&self, catalog: &Catalog, with_grants: bool) -> Overview {
        let registry = &catalog.registry;
        let node =
            |site: Site| (site.id, NodeOverview { member: site.member, health: site.health, replicas: 0 });
        let mut nodes: BTreeMap<_, _> = self.hopeful_sites(registry).into_iter().map(node).collect();
        let wanted =
            nodes.values().filter(|node| node.member.standing == Standing::Serving).count().min(REPLICAS);
        let (mut regions, mut moving, mut troubles) = (0, 0, Vec::new());
        for region in self.regions(catalog) {
            (regions, moving) = (regions + 1, moving + usize::from(region.moving.is_some()));
            region.nodes().for_each(|node| _ = nodes.entry(node).and_modify(|node| node.replicas += 1));
            let arriving = region.moving.and_then(|moving| moving.to);
            let is_up = |node: &NodeId| nodes.get(node).is_some_and(|own| own.health == Health::Up);
            let replicas = region.nodes().filter(|node| is_up(node) && Some(*node) != arriving).count();
            let heard =
                self.regions.get(&region.id).map(|reading| &reading.at).or(self.unheard.get(&region.id));
            let has_leader = heard.is_none_or(|at| at.elapsed() < FRESH_TIME);
            if replicas < wanted || !has_leader {
                let table = catalog.by_id(region.table).ok().map(|map| map.table.name.clone());
                troubles.push(Trouble { region: region.id, table, has_leader, replicas, wanted });
            }
        }
        let grants = if with_grants { registry.grants.clone() } else { BTreeMap::new() };
        Overview {
            nodes,
            regions,
            moving,
            troubles,
            policy: registry.policy,
            format: registry.format,
            grants,
        }
    }
}
