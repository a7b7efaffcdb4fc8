//! How long writers wait when a leader dies or freezes, and when it comes back.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use fastrand::Rng;
use ninecell_client::{Client, RegionKind};

use super::rig::Rig;
use super::{median, setting, sleep_ms, split_largest};
use crate::harness::{eventually, place_of, row};

const MEDIAN_TARGET: Duration = Duration::from_secs(2);
const WORST_TARGET: Duration = Duration::from_secs(3);
/// A batch of this many rows has some for every region of either kind, so it waits for them all.
const BATCH_ROWS: i64 = 100;

type Action = fn(&Rig, u32);

/// The times are held against their targets only when a number of rounds is asked for, on a quiet machine.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn when_a_leader_is_killed_or_paused_callers_see_a_delay_and_no_error() {
    let (rounds, mut random) = (setting("FAILOVERS"), Rng::with_seed(setting("SEED").unwrap_or(1)));
    let rig = Rig::direct(3, &[]).await;
    rig.cluster.command("placement resume").await;
    let admin = rig.cluster.table("fleet").await;
    admin.put_many((0..10_000).map(|id| row(id, place_of(id), 0))).await.all().unwrap();
    for _ in 1..6 {
        split_largest(&admin, RegionKind::Rows).await;
    }

    // When each batch began and ended.
    let (batches, is_done) = (RefCell::new(Vec::new()), Cell::new(false));
    let write = async {
        // This client has the default timeout.
        let table = Client::connect(rig.cluster.folder()).unwrap().table("fleet").await.unwrap();
        for turn in (1..).take_while(|_| !is_done.get()) {
            let (began, rows) =
                (Instant::now(), (0..BATCH_ROWS).map(|id| row(id, place_of(id + turn), turn)));
            table.put_many(rows).await.all().unwrap();
            batches.borrow_mut().push((began, Instant::now()));
            sleep_ms(5).await;
        }
    };
    let first_after = async |moment: Instant| {
        let ended = || batches.borrow().iter().find(|(began, _)| *began > moment).map(|(_, ended)| *ended);
        eventually("a batch is written", async || ended().is_some()).await;
        ended().unwrap()
    };
    let disturb = async {
        let mut times = Vec::new();
        let faults: [(_, Action, Action); 2] =
            [("kill -9", Rig::kill, Rig::start), ("pause", Rig::pause, Rig::resume)];
        for (name, fail, recover) in faults {
            let (mut outages, mut returns) = (Vec::new(), Vec::new());
            for node in rig.nodes().cycle().take(rounds.unwrap_or(1) as usize) {
                rig.until_settled(&admin).await;
                sleep_ms(random.u64(300..800)).await;
                let failed = Instant::now();
                fail(&rig, node);
                outages.push(first_after(Instant::now()).await - failed);

                batches.borrow_mut().clear();
                recover(&rig, node);
                rig.until_settled(&admin).await;
                first_after(Instant::now()).await;
                returns.extend(batches.borrow().iter().map(|(began, ended)| *ended - *began).max());
            }
            times.push((format!("from a {name} to the next write"), outages));
            times.push((format!("the slowest write while the node returns from a {name}"), returns));
        }
        is_done.set(true);
        times
    };

    let mut is_missed = false;
    for (what, times) in tokio::join!(disturb, write).0 {
        let (median, worst) = (median(times.clone()), *times.iter().max().unwrap());
        println!("{what}: median {median:.2?}, worst {worst:.2?} of {}", times.len());
        is_missed |= median > MEDIAN_TARGET || worst > WORST_TARGET;
    }
    assert!(rounds.is_none() || !is_missed, "the targets are {MEDIAN_TARGET:?} and {WORST_TARGET:?}");
}
