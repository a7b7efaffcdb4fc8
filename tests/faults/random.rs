//! Faults of every kind, under clients of every kind.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::join_all;

use super::clients::Clients;
use super::nemesis::{Kind, inflict, schedule};
use super::rig::{Rig, SMALL_BUDGET};
use super::{setting, sleep_ms};
use crate::harness::eventually;

/// A longer run takes a new cluster after this many faults, or its regions would multiply without end.
const CLUSTER_FAULTS: usize = 100;

type Tally = BTreeMap<String, usize>;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn no_acknowledged_write_is_lost_and_no_history_is_illegal() {
    let (faults, seed) = (setting("FAULTS").unwrap_or(28) as usize, setting("SEED").unwrap_or(1));
    let (mut tally, mut violations) = (Tally::new(), Vec::new());
    for (seed, first) in (seed..).zip((0..faults).step_by(CLUSTER_FAULTS)) {
        let (nodes, faults) = (3 + seed as u32 % 3, CLUSTER_FAULTS.min(faults - first));
        println!("seed {seed}: {faults} faults on {nodes} nodes");
        violations = run(seed, nodes, faults, &mut tally).await;
        if !violations.is_empty() {
            break;
        }
    }
    tally.iter().for_each(|(what, count)| println!("{count:>10}  {what}"));
    let shown = violations[..violations.len().min(5)].join("\n");
    assert!(violations.is_empty(), "{} violations, among them:\n{shown}", violations.len());
    for what in ["calls: gets", "calls: updates", "calls: listings", "calls: unknown outcomes"] {
        assert!(tally.contains_key(what), "the run had no {what}");
    }
}

async fn run(seed: u64, nodes: u32, faults: usize, tally: &mut Tally) -> Vec<String> {
    let mut count = |what: String, count: usize| *tally.entry(what).or_default() += count;
    let rounds = schedule(seed, nodes, faults);
    let later = rounds.iter().flatten().filter(|fault| fault.kind == Kind::ReplaceNode).count();
    let rig = Rig::growing(nodes, later as u32, SMALL_BUDGET).await;
    rig.cluster.command("placement resume").await;
    let all = [Clients::new(&rig, "by_place", "geohash").await, Clients::new(&rig, "by_id", "id").await];
    let tables = all.each_ref().map(|clients| clients.table.clone());
    let (all, is_done) = (all.map(Arc::new), Arc::new(AtomicBool::new(false)));
    let mut tasks = tokio::task::JoinSet::new();
    for clients in all.clone() {
        let (handles, is_done) = (clients.open(&rig).await, is_done.clone());
        tasks.spawn(async move { clients.run(handles, seed, &is_done).await });
    }

    for (number, round) in rounds.iter().enumerate() {
        let done = inflict(&rig, &tables, number, round).await;
        done.iter().for_each(|kind| count(format!("faults: {kind:?}"), 1));
        count("faults".into(), done.len());
        // Without this, the clients might get nothing done between one outage and the next.
        for count in join_all(tables.iter().map(|table| table.scan().count())).await {
            rig.assert_alive();
            count.unwrap_or_else(|error| panic!("{error}, after {round:?}"));
        }
        rig.leaving().await;
        sleep_ms(600).await;
    }
    eventually("the nodes that were to leave have left", async || rig.leaving().await == 0).await;
    rig.cluster.command("placement pause").await;
    eventually("no replica is moving", async || rig.cluster.client().overview().await.unwrap().moving == 0)
        .await;
    is_done.store(true, Relaxed);
    tasks.join_all().await;
    rig.until_whole().await;

    let mut violations: Vec<_> =
        rig.all_nodes().flat_map(|node| broken_votes(&rig.cluster.log(node))).collect();
    for clients in all {
        count("verdicts: rows compared in both copies".into(), clients.audit().await);
        let check = clients.table.check().await.unwrap();
        violations.extend((!check.is_sound()).then(|| format!("the replicas differ: {check:?}")));
        count("verdicts: regions whose replicas were compared".into(), check.regions.len());
        clients.tally.lock().iter().for_each(|(what, &calls)| count(format!("calls: {what}"), calls));
        let verdicts =
            [("ids", clients.history.check_calls()), ("listings", clients.history.check_listings())];
        for (what, verdicts) in verdicts {
            let illegal: Vec<_> = verdicts.iter().cloned().filter_map(Result::err).collect();
            count(format!("verdicts: {what} legal"), verdicts.len() - illegal.len());
            count(format!("verdicts: {what} illegal"), illegal.len());
            violations.extend(illegal);
        }
        count("verdicts: other violations".into(), clients.violations.lock().len());
        violations.append(&mut clients.violations.lock());
    }
    count("nodes: snapshots installed".into(), rig.logged("installed a snapshot"));
    assert_eq!(rig.logged("panicked"), 0);
    count("nodes: replicas removed".into(), rig.logged(" was removed\n"));
    count("nodes: merges aborted".into(), rig.logged("did not merge"));
    count("nodes: steps of placement".into(), rig.logged("placement took a step"));
    count("nodes: votes given".into(), rig.logged("voted for"));
    violations
}

/// The lines of a node's log in which a replica went back on a vote, as it might after a crash or a split.
fn broken_votes(log: &str) -> Vec<String> {
    let mut last = BTreeMap::new();
    let is_broken = |line: &&str| {
        let words: Vec<_> = line.split(' ').collect();
        let [.., region, "voted", "for", "replica", candidate, "in", "term", term] = words[..] else {
            return false;
        };
        let term: u64 = term.parse().unwrap();
        let before = last.insert(region.to_owned(), (term, candidate.to_owned()));
        before.is_some_and(|(earlier, other)| earlier > term || (earlier == term && other != candidate))
    };
    log.lines().filter(is_broken).map(|line| format!("a vote was not kept: {line}")).collect()
}
