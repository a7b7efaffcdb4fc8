//! Draws faults from a seed, and inflicts them.
//!
//! Faults come in rounds. Those of one round overlap, and all of them end before the next begins. A
//! schedule numbers the nodes from 1, and each round maps those numbers to nodes that the cluster has then.

use fastrand::Rng;
use futures_util::future::join_all;
use ninecell_client::RegionKind::{self, Ids, Rows};
use ninecell_client::{Error, NodeId, Table};

use super::relay::{Party, Rule};
use super::rig::Rig;
use super::{regions, sleep_ms};

/// Clients have the numbers below this, and a fault of the network strikes some of them.
pub const CLIENT_SITES: u32 = 2;
const ROUND_FAULTS_MAX: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    KillOne,
    /// The others purge their logs meanwhile, so the node needs snapshots.
    KillOneForLong,
    KillMajority,
    KillAll,
    Pause,
    Partition,
    PartitionOneWay,
    CutOneLink,
    CutClients,
    CutClientsOneWay,
    Loss,
    Delay,
    SplitRows,
    SplitIds,
    MergeRows,
    MergeIds,
    Move,
    /// A node joins and the oldest is removed, which goes on through the rounds that follow.
    ReplaceNode,
}

/// Kinds are dealt from this, so that even a short run has them all.
const DECK: [Kind; 28] = {
    use Kind::*;
    [
        KillOneForLong,
        KillOne,
        KillOne,
        KillMajority,
        KillAll,
        Pause,
        Pause,
        Pause,
        Partition,
        Partition,
        PartitionOneWay,
        PartitionOneWay,
        CutOneLink,
        CutClients,
        CutClientsOneWay,
        Loss,
        Delay,
        SplitRows,
        SplitIds,
        SplitIds,
        SplitRows,
        MergeRows,
        MergeRows,
        MergeIds,
        MergeIds,
        Move,
        Move,
        ReplaceNode,
    ]
};

#[derive(Debug, Clone, PartialEq)]
pub struct Fault {
    pub kind: Kind,
    after_ms: u64,
    lasts_ms: u64,
    harm: Harm,
}

#[derive(Debug, Clone, PartialEq)]
enum Harm {
    Kill(Vec<u32>),
    Pause(u32),
    Network(Vec<Rule>),
    /// Of a region of this kind. The number seeds the choice of it.
    Reshape(Reshape, RegionKind, u64),
    ReplaceNode,
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum Reshape {
    Split,
    Merge,
    Move,
}

/// Rounds with `faults` faults in all, for a cluster of `nodes`.
pub fn schedule(seed: u64, nodes: u32, faults: usize) -> Vec<Vec<Fault>> {
    let mut random = Rng::with_seed(seed);
    let mut kinds: Vec<_> = DECK.into_iter().cycle().take(faults).collect();
    random.shuffle(&mut kinds);
    let mut rounds = Vec::new();
    while !kinds.is_empty() {
        // A process suffers one fault at a time, so a kind that finds too few of them waits for a later round.
        let mut spared: Vec<_> = (1..=nodes).collect();
        random.shuffle(&mut spared);
        let (size, mut round) = (random.usize(1..=ROUND_FAULTS_MAX), Vec::new());
        kinds.retain(|&kind| {
            let is_second = kind == Kind::ReplaceNode && round.iter().any(|other: &Fault| other.kind == kind);
            let fault = (round.len() < size && !is_second)
                .then(|| draw(kind, nodes, &mut spared, &mut random))
                .flatten();
            fault.map(|fault| round.push(fault)).is_none()
        });
        rounds.push(round);
    }
    rounds
}

fn draw(kind: Kind, nodes: u32, spared: &mut Vec<u32>, random: &mut Rng) -> Option<Fault> {
    let mut victims = |count: u32| Some(spared.split_off(spared.len().checked_sub(count as usize)?));
    let mut everyone: Vec<_> = (1..=nodes).map(Party::Node).collect();
    random.shuffle(&mut everyone);
    let (few, rest) = everyone.split_at(random.usize(1..=everyone.len() / 2));
    let clients = [Party::Client(random.u32(0..CLIENT_SITES))];
    let others = [rest, &clients].concat();
    let either_way = |rule: Rule, random: &mut Rng| vec![rule.both_ways().remove(random.usize(0..2))];
    let harm = match kind {
        Kind::KillOne | Kind::KillOneForLong => Harm::Kill(victims(1)?),
        Kind::KillMajority => Harm::Kill(victims(nodes / 2 + 1)?),
        Kind::KillAll => Harm::Kill(victims(nodes)?),
        Kind::Pause => Harm::Pause(victims(1)?[0]),
        Kind::Partition => Harm::Network(Rule::cut(few, rest).both_ways()),
        Kind::PartitionOneWay => Harm::Network(either_way(Rule::cut(few, rest), random)),
        Kind::CutOneLink => Harm::Network(Rule::cut(&few[..1], &rest[..1]).both_ways()),
        Kind::CutClients => Harm::Network(Rule::cut(&clients, few).both_ways()),
        Kind::CutClientsOneWay => Harm::Network(either_way(Rule::cut(&clients, rest), random)),
        Kind::Loss => {
            Harm::Network(Rule { loss_percent: random.u8(5..=40), ..Rule::cut(few, &others) }.both_ways())
        }
        Kind::Delay => {
            let delay_ms = random.u64(20..=400);
            Harm::Network(Rule { loss_percent: 0, delay_ms, ..Rule::cut(few, &others) }.both_ways())
        }
        Kind::SplitRows => Harm::Reshape(Reshape::Split, Rows, random.u64(..)),
        Kind::SplitIds => Harm::Reshape(Reshape::Split, Ids, random.u64(..)),
        Kind::MergeRows => Harm::Reshape(Reshape::Merge, Rows, random.u64(..)),
        Kind::MergeIds => Harm::Reshape(Reshape::Merge, Ids, random.u64(..)),
        Kind::Move => Harm::Reshape(Reshape::Move, [Rows, Ids][random.usize(0..2)], random.u64(..)),
        Kind::ReplaceNode => Harm::ReplaceNode,
    };
    // An election begins after about 1.3 s of silence, and a connection is given up after 1.5 s. Most faults
    // outlast both.
    let lasts_ms = match random.u8(0..4) {
        _ if kind == Kind::KillOneForLong => 6_000,
        0 => random.u64(50..1_300),
        _ => random.u64(1_300..2_400),
    };
    Some(Fault { kind, after_ms: random.u64(0..700), lasts_ms, harm })
}

/// Returns once all the faults of the round with this `number` have ended, with those that took effect.
pub async fn inflict(rig: &Rig, tables: &[Table], number: usize, round: &[Fault]) -> Vec<Kind> {
    let members: Vec<_> = rig.nodes().collect();
    let node = |place: &u32| members[(*place as usize + number) % members.len()];
    let parties = |parties: &[Party]| -> Vec<_> {
        parties
            .iter()
            .map(|party| if let Party::Node(place) = party { Party::Node(node(place)) } else { *party })
            .collect()
    };
    let done = round.iter().map(async |fault| {
        sleep_ms(fault.after_ms).await;
        match &fault.harm {
            Harm::Kill(places) => {
                places.iter().for_each(|place| rig.kill(node(place)));
                sleep_ms(fault.lasts_ms).await;
                places.iter().for_each(|place| rig.start(node(place)));
            }
            Harm::Pause(place) => {
                rig.pause(node(place));
                sleep_ms(fault.lasts_ms).await;
                rig.resume(node(place));
            }
            Harm::Network(rules) => {
                let own =
                    |rule: &Rule| Rule { from: parties(&rule.from), to: parties(&rule.to), ..rule.clone() };
                let rules: Vec<_> = rules.iter().map(own).collect();
                rig.relay.impose(&rules);
                sleep_ms(fault.lasts_ms).await;
                rig.relay.lift(&rules);
            }
            &Harm::Reshape(how, kind, seed) => {
                match reshape(rig, tables, how, kind, Rng::with_seed(seed)).await {
                    // There was no such change to make, or another one got there first.
                    None | Some(Err(Error::Invalid(_) | Error::Unavailable(_))) => return None,
                    Some(done) => done.unwrap(),
                }
            }
            Harm::ReplaceNode => {
                rig.add().await;
                rig.retire_oldest().await;
            }
        }
        Some(fault.kind)
    });
    join_all(done).await.into_iter().flatten().collect()
}

async fn reshape(
    rig: &Rig,
    tables: &[Table],
    how: Reshape,
    kind: RegionKind,
    mut random: Rng,
) -> Option<Result<(), Error>> {
    let mut choices = Vec::new();
    for table in tables {
        choices.extend(regions(table, kind).await.into_iter().map(|info| (table, info)));
    }
    choices.retain(|(_, info)| match how {
        Reshape::Split => info.status.as_ref().is_some_and(|status| status.median.is_some()),
        Reshape::Merge => info.region.span.end.is_some(),
        Reshape::Move => true,
    });
    let (table, region) = random.choice(choices).map(|(table, info)| (table, info.region))?;
    Some(match how {
        Reshape::Split => table.split_region(region.id).await.map(drop),
        Reshape::Merge => table.merge_region(region.id).await.map(drop),
        Reshape::Move => {
            let to = rig.nodes().map(NodeId).rfind(|&node| region.replica_on(node).is_none())?;
            table.move_region(region.id, random.choice(&region.replicas)?.node, to).await.map(drop)
        }
    })
}

#[test]
fn a_seed_fixes_the_schedule() {
    assert_eq!(schedule(1, 3, 100), schedule(1, 3, 100));
    assert_ne!(schedule(1, 3, 100), schedule(2, 3, 100));
    assert_eq!(schedule(1, 5, 100).concat().len(), 100);
}
