//! Placement on simulated clusters, where every step is done by the next round.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use ninecell_model::admin::{Health, Member, Policy, Profile, Standing};
use ninecell_model::{Key, NodeId, Region, RegionId, Replica, ReplicaId, Span, TableId};

use super::{Action, Cluster, Shard, Site, Step, meta_region, plan};

const MIB: u64 = 1 << 20;

/// `nodes` in `zones`, and `regions` of up to `bytes` each, anywhere on the first `used` nodes.
fn cluster(nodes: u32, zones: u32, used: u32, regions: u64, bytes: u64, random: &mut Rng) -> Cluster {
    let site = |id: u32| {
        let profile = Profile::new(String::new(), (zones > 0).then(|| format!("z{}", id % zones.max(1))));
        Site {
            id: NodeId(id),
            member: Member { profile, standing: Standing::Serving, is_dead: false },
            health: Health::Up,
            is_closed: false,
        }
    };
    let shard = |place: u64| {
        let mut nodes = BTreeSet::new();
        while nodes.len() < used.min(3) as usize {
            nodes.insert(NodeId(random.u32(1..=used)));
        }
        let (id, span) = (RegionId(place + 1), Span::of_heads(place << 40, ((place + 1) << 40) - 1));
        let region =
            Region { id, table: TableId(1 + place / 50), span, ..meta_region(&Vec::from_iter(nodes)) };
        let bytes = random.u64(bytes / 8..=bytes);
        Shard {
            region: Arc::new(region),
            bytes,
            load: 0.0,
            is_ready: true,
            has_divisible_load: true,
            is_cold: false,
        }
    };
    let (sites, shards) = ((1..=nodes).map(site).collect(), (0..regions).map(shard).collect());
    Cluster { sites, shards, policy: Policy::default(), is_load_known: true }
}

/// Takes one round of steps, and returns them.
fn round(cluster: &mut Cluster) -> Vec<Step> {
    let mut steps = plan(cluster);
    steps.sort_by_key(|step| std::cmp::Reverse(step.shard));
    assert!(steps.windows(2).all(|pair| pair[0].shard != pair[1].shard), "a region has two steps");
    for Step { shard: place, action, .. } in &steps {
        let shard = cluster.shards[*place].clone();
        let with = |region: Region| Shard { region: Arc::new(region), ..shard.clone() };
        let (region, before) = (Region::clone(&shard.region), BTreeSet::from_iter(shard.region.nodes()));
        match action {
            Action::Reseat(nodes) => {
                let after = BTreeSet::from_iter(nodes.iter().copied());
                assert!(
                    after.len() == nodes.len()
                        && (&after - &before).len() <= 1
                        && (&before - &after).len() <= 1
                );
                assert!((&after - &before).iter().all(|node| cluster.sites[node.0 as usize - 1].is_open()));
                let replicas = nodes.iter().map(|&node| Replica { id: ReplicaId(0), node }).collect();
                cluster.shards[*place] = with(Region { replicas, ..region });
            }
            Action::Split(_) => {
                let middle = region.span.start.head.midpoint(region.span.end.as_ref().unwrap().head);
                let spans: [Span; 2] = region.span.split(&Key::first_of(middle)).unwrap().into();
                let half = |span: Span| {
                    let id = if span.start == region.span.start { region.id } else { RegionId(middle) };
                    Shard {
                        bytes: shard.bytes / 2,
                        load: shard.load / 2.0,
                        ..with(Region { id, span, ..region.clone() })
                    }
                };
                cluster.shards.splice(*place..=*place, spans.map(half));
            }
            Action::Merge(_) => {
                let right = cluster.shards.remove(place + 1);
                assert!(right.region.is_beside(&region));
                let span = Span { end: right.region.span.end.clone(), ..region.span.clone() };
                cluster.shards[*place] =
                    Shard { bytes: shard.bytes + right.bytes, ..with(Region { span, ..region }) };
            }
        }
    }
    steps
}

/// Runs until no step is left, and returns how many there were.
fn settle(cluster: &mut Cluster) -> usize {
    let counts: Vec<_> = (0..400).map(|_| round(cluster).len()).take_while(|&steps| steps > 0).collect();
    assert!(counts.len() < 400, "it does not settle: {:?}", plan(cluster).first());
    counts.into_iter().sum()
}

/// For each open node, the sum of `amount` over its replicas, given each one's rank.
fn sums(cluster: &Cluster, amount: impl Fn(&Shard, usize) -> f64) -> Vec<f64> {
    let mut sums: BTreeMap<_, _> =
        cluster.sites.iter().filter(|site| site.is_open()).map(|site| (site.id, 0.0)).collect();
    for shard in &cluster.shards {
        for (rank, node) in shard.region.nodes().enumerate() {
            *sums.get_mut(&node).expect("replicas are on open nodes only") += amount(shard, rank);
        }
    }
    let mut sums: Vec<_> = sums.into_values().collect();
    sums.sort_by(f64::total_cmp);
    sums
}

#[track_caller]
fn assert_balanced(cluster: &Cluster) {
    let data = sums(cluster, |shard, _| shard.bytes as f64);
    assert!(data[data.len() - 1] <= 1.2 * data[0], "from {} to {} bytes", data[0], data[data.len() - 1]);
    let zone = |node: NodeId| cluster.sites[node.0 as usize - 1].zone();
    assert!(
        cluster.shards.iter().all(|shard| shard.region.nodes().map(zone).collect::<BTreeSet<_>>().len() == 3)
    );
}

#[test]
fn a_thousand_nodes_settle_in_balance_through_growth_deaths_and_drains_and_then_ignore_noise() {
    let mut random = Rng::with_seed(1);
    let mut cluster = cluster(1_000, 5, 700, 8_000, 300 * MIB, &mut random);
    let steps = settle(&mut cluster);
    assert!(steps < 2 * 3 * cluster.shards.len(), "{steps} steps");
    assert_balanced(&cluster);
    assert!(cluster.shards.iter().all(|shard| shard.bytes <= 256 * MIB));
    let leads = sums(&cluster, |_, rank| f64::from(rank == 0));
    assert!(leads[999] - leads[0] <= 4.0, "from {} to {} leaders", leads[0], leads[999]);

    for site in cluster.sites.iter_mut().step_by(19) {
        match site.id.0 % 2 {
            0 => site.health = Health::Dead,
            _ => site.member.standing = Standing::Leaving,
        }
    }
    settle(&mut cluster);
    assert_balanced(&cluster);

    // Sizes are estimates, and loads come and go. No replica may return to a node that it has left.
    let truth: BTreeMap<_, _> =
        cluster.shards.iter().map(|shard| (shard.region.id, shard.bytes.min(240 * MIB))).collect();
    let (mut left, mut counts) = (BTreeSet::new(), Vec::new());
    for _ in 0..30 {
        for shard in &mut cluster.shards {
            let bytes = truth.get(&shard.region.id).copied().unwrap_or(shard.bytes);
            (shard.bytes, shard.load) =
                ((bytes as f64 * (0.98 + 0.04 * random.f64())) as u64, 20.0 * random.f64());
        }
        let before = cluster.shards.clone();
        let steps = round(&mut cluster);
        for Step { shard, action, .. } in &steps {
            let (region, Action::Reseat(nodes)) = (&before[*shard].region, action) else { continue };
            assert!(
                nodes.iter().all(|&node| !left.contains(&(region.id, node))),
                "region {} came back",
                region.id
            );
            left.extend(region.nodes().filter(|node| !nodes.contains(node)).map(|node| (region.id, node)));
        }
        counts.push(steps.len());
    }
    assert!(counts[20..].iter().sum::<usize>() <= 30, "{counts:?}");
}

#[test]
fn small_clusters_of_any_shape_settle_with_every_goal_met() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (nodes, zones) = [(4, 0), (5, 0), (6, 3), (9, 3), (8, 4), (12, 0)][seed as usize % 6];
        let (used, regions) = (random.u32(1..=nodes), random.u64(1..40));
        let mut cluster = cluster(nodes, zones, used, regions, 600 * MIB, &mut random);
        for shard in &mut cluster.shards {
            shard.is_cold = random.bool();
            shard.load = if shard.is_cold { 0.0 } else { 5_000.0 * random.f64().powi(8) };
        }
        settle(&mut cluster);
        assert_balanced(&cluster);
    }
}

#[test]
fn a_hot_spot_is_split_until_its_leaders_can_be_spread_and_merged_again_once_cold() {
    for nodes in [3, 5, 20] {
        let mut cluster = cluster(nodes, 0, nodes, 6, 1 << 10, &mut Rng::with_seed(2));
        cluster.shards[2].load = 60_000.0;
        Arc::make_mut(&mut cluster.shards[4].region).is_kept = true;
        settle(&mut cluster);
        let loads = sums(&cluster, |shard, rank| if rank == 0 { shard.load } else { 0.0 });
        assert!(loads[loads.len() - 1] <= 1.6 * 60_000.0 / f64::from(nodes), "{loads:?}");
        assert!(cluster.shards.len() <= 6 + 2 * nodes as usize, "{} regions", cluster.shards.len());

        cluster.shards.iter_mut().for_each(|shard| (shard.load, shard.is_cold) = (0.0, true));
        settle(&mut cluster);
        assert_eq!(cluster.shards.iter().map(|shard| shard.region.id.0).collect::<Vec<_>>(), [1, 5]);
    }
}

#[test]
fn a_short_outage_moves_nothing_and_a_dead_node_keeps_replicas_that_have_nowhere_to_go() {
    for (nodes, health) in [(5, Health::Silent), (3, Health::Dead)] {
        let mut cluster = cluster(nodes, 0, nodes, 60, 100 * MIB, &mut Rng::with_seed(3));
        settle(&mut cluster);
        cluster.sites[1].health = health;
        assert_eq!(plan(&cluster), []);
    }
}

#[test]
fn one_key_that_is_hot_and_a_region_that_is_not_ready_are_left_alone() {
    let mut cluster = cluster(3, 0, 3, 2, 1 << 10, &mut Rng::with_seed(4));
    settle(&mut cluster);
    (cluster.shards[0].load, cluster.shards[0].has_divisible_load) = (1e6, false);
    (cluster.shards[1].bytes, cluster.shards[1].is_ready) = (1 << 40, false);
    assert_eq!(plan(&cluster), []);
}

#[test]
fn full_nodes_give_their_data_to_a_new_one_and_are_given_none() {
    let mut cluster = cluster(4, 0, 3, 40, 100 * MIB, &mut Rng::with_seed(5));
    cluster.sites[..2].iter_mut().for_each(|site| site.is_closed = true);
    settle(&mut cluster);
    cluster.sites.iter_mut().for_each(|site| site.is_closed = false);
    assert_balanced(&cluster);
}
