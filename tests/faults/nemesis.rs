//! Draws faults from a seed, and inflicts them.
//!
//! Faults come in rounds. Those of one round overlap, and all of them end before the next begins.

use fastrand::Rng;
use futures_util::future::join_all;
use ninecell_client::{RegionKind, Table};

use super::relay::{Party, Rule};
use super::rig::Rig;
use super::{sleep_ms, split_largest};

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
}

/// Kinds are dealt from this, so that even a short run has them all.
const DECK: [Kind; 20] = {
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
    /// Of the tables that have regions of this kind, the one at this place, going round.
    Split(RegionKind, usize),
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
            let fault = (round.len() < size).then(|| draw(kind, nodes, &mut spared, &mut random)).flatten();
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
        Kind::SplitRows => Harm::Split(RegionKind::Rows, random.usize(..)),
        Kind::SplitIds => Harm::Split(RegionKind::Ids, random.usize(..)),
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

/// Returns once all the faults of `round` have ended.
pub async fn inflict(rig: &Rig, tables: &[Table], round: &[Fault]) {
    join_all(round.iter().map(|fault| async move {
        sleep_ms(fault.after_ms).await;
        match &fault.harm {
            Harm::Kill(nodes) => {
                nodes.iter().for_each(|&node| rig.kill(node));
                sleep_ms(fault.lasts_ms).await;
                nodes.iter().for_each(|&node| rig.start(node));
            }
            Harm::Pause(node) => {
                rig.pause(*node);
                sleep_ms(fault.lasts_ms).await;
                rig.resume(*node);
            }
            Harm::Network(rules) => {
                rig.relay.impose(rules);
                sleep_ms(fault.lasts_ms).await;
                rig.relay.lift(rules);
            }
            Harm::Split(kind, place) => {
                let has_kind =
                    |table: &&Table| [RegionKind::Ids, table.schema().queried_kind()].contains(kind);
                let tables: Vec<_> = tables.iter().filter(has_kind).collect();
                split_largest(tables[place % tables.len()], *kind).await;
            }
        }
    }))
    .await;
}

#[test]
fn a_seed_fixes_the_schedule() {
    assert_eq!(schedule(1, 3, 100), schedule(1, 3, 100));
    assert_ne!(schedule(1, 3, 100), schedule(2, 3, 100));
    assert_eq!(schedule(1, 5, 100).concat().len(), 100);
}
