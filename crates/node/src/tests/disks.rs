//! Whatever befalls its disk, and at whichever step, a node keeps what it has acknowledged.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use fastrand::Rng;
use futures_util::{StreamExt, stream};
use ninecell_client::{DataType, Error, Schema};
use ninecell_model::RegionKind;
use ninecell_model::wire::Refusal;
use ninecell_store::StoreError;
use ninecell_store::testing::{FragileDisk, Step};
use parking_lot::Mutex;
use tokio::time::timeout;

use super::trial::{PATIENCE, Promise, Trial, founded, row};

/// A trial mostly waits.
const TRIALS_AT_ONCE: usize = 16;

async fn in_parallel<T, F>(cases: impl IntoIterator<Item = T>, trial: impl Fn(T) -> F)
where
    F: Future<Output = ()> + Send + 'static,
{
    let tasks = stream::iter(cases).map(|case| tokio::spawn(trial(case)));
    tasks.buffer_unordered(TRIALS_AT_ONCE).for_each(async |ended| ended.unwrap()).await;
}

async fn recover(disk: FragileDisk, promise: Promise, when: String) {
    let trial = Trial::start(&disk).await.unwrap_or_else(|error| panic!("{when}: {error}"));
    trial.verify(&promise, &when).await;
    trial.node.stop().await;
}

/// Runs the workload on a sound disk, and returns how many of its steps `count`.
async fn steps(counts: fn(Step<'_>) -> bool) -> usize {
    let (disk, steps) = (founded(), Arc::new(AtomicUsize::new(0)));
    let own = steps.clone();
    disk.before_each_step(move |_, step| {
        own.fetch_add(counts(step).into(), SeqCst);
        Ok(())
    });
    let trial = Trial::start(&disk).await.unwrap();
    trial.work(&Arc::default(), || ()).await.unwrap();
    trial.node.stop().await;
    steps.load(SeqCst)
}

fn kind_of(name: &str) -> String {
    name.trim_start_matches(|c: char| c.is_ascii_digit()).into()
}

#[tokio::test(flavor = "multi_thread")]
async fn a_power_cut_at_any_step_of_a_nodes_work_loses_nothing_that_was_acknowledged() {
    let (disk, promise) = (founded(), Arc::<Mutex<Promise>>::default());
    let cuts = Arc::new(Mutex::new(Vec::new()));
    let cut = {
        let (cuts, promise) = (cuts.clone(), promise.clone());
        move |disk: &FragileDisk, when: String| {
            let (promise, mut cuts) = (promise.lock(), cuts.lock());
            let seed = cuts.len() as u64;
            cuts.push((disk.after_cut(&mut Rng::with_seed(seed)), promise.clone(), when));
        }
    };
    let own = cut.clone();
    disk.before_each_step(move |disk, step| {
        own(disk, format!("before {} of {:?}", if step.is_sync { "a sync" } else { "a change" }, step.name));
        Ok(())
    });
    let trial = Trial::start(&disk).await.unwrap();
    trial.work(&promise, || cut(&disk, "after a reply".into())).await.unwrap();
    trial.node.stop().await;
    disk.before_each_step(|_, _| Ok(()));

    let cuts = std::mem::take(&mut *cuts.lock());
    for file in ["\"2.log", ".segment", ".manifest.draft", ".dropped"] {
        assert!(cuts.iter().any(|(.., when)| when.contains(file)), "the workload never reached {file}");
    }
    println!("{} cuts", cuts.len());
    in_parallel(cuts, |(disk, promise, when)| recover(disk, promise, when)).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn any_failed_sync_stops_the_node_though_the_next_would_succeed() {
    let kinds = Arc::new(Mutex::new(BTreeSet::new()));
    let fail = |(nth, kind): (usize, Option<&'static str>)| {
        let (disk, promise, kinds) = (founded(), Arc::<Mutex<Promise>>::default(), kinds.clone());
        let (syncs, has_failed) = (AtomicUsize::new(0), Arc::new(AtomicBool::new(false)));
        let own = has_failed.clone();
        disk.before_each_step(move |_, step| {
            let counts = step.is_sync && kind.is_none_or(|kind| kind == kind_of(step.name));
            if !counts || syncs.fetch_add(1, SeqCst) != nth {
                return Ok(());
            }
            kinds.lock().insert(kind_of(step.name));
            own.store(true, SeqCst);
            // Some file systems find out only now that they have no room, and the pages are lost all the same.
            Err([StoreError::Failed, StoreError::Full][nth % 2]("the sync went wrong".into()))
        });
        async move {
            let fault = match Trial::start(&disk).await {
                Err(fault) => fault,
                Ok(trial) => {
                    let fault = tokio::select! {
                        fault = trial.node.failed() => fault,
                        worked = trial.work(&promise, || ()) => {
                            // Syncs are shared, so a run may have fewer than were counted.
                            if worked.is_ok() && !has_failed.load(SeqCst) {
                                return trial.node.stop().await;
                            }
                            timeout(PATIENCE, trial.node.failed()).await.unwrap()
                        }
                    };
                    let schema = Schema::points(("id", DataType::Int), []).unwrap();
                    let hasty = trial.client.with_timeout(Duration::from_millis(200));
                    assert!(hasty.create_table("late", schema).await.is_err(), "sync {nth}");
                    trial.node.stop().await;
                    fault
                }
            };
            assert!(fault.to_string().contains("the sync went wrong"), "sync {nth}: {fault}");
            let promise = promise.lock().clone();
            recover(disk.after_cut(&mut Rng::with_seed(nth as u64)), promise, format!("sync {nth}")).await;
        }
    };
    // The place of that sync among the others differs from run to run.
    let places = (0..steps(|step| step.is_sync).await).map(|nth| (nth, None));
    in_parallel(places.chain([(0, Some("tombstones.draft"))]), fail).await;
    assert!(
        kinds.lock().iter().eq(["", ".log", ".manifest.draft", ".segment", "tombstones.draft"]),
        "{kinds:?}"
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_sync_that_hangs_stops_the_node_and_is_never_acknowledged() {
    let (disk, deadline) = (founded(), Duration::from_secs(2));
    let trial = Trial::start_within(&disk, deadline).await.unwrap();
    let schema = Schema::points(("id", DataType::Int), [("kind", DataType::Int)]).unwrap();
    let table = trial.client.create_table("fleet", schema).await.unwrap();
    let stall = |pause: Duration| {
        let has_stalled = AtomicBool::new(false);
        disk.before_each_step(move |_, step| {
            if step.is_sync && step.name.ends_with(".log") && !has_stalled.swap(true, SeqCst) {
                std::thread::sleep(pause);
            }
            Ok(())
        });
    };
    stall(deadline / 4);
    table.put(row(1, 1)).await.unwrap();

    stall(2 * deadline);
    let (began, hasty) = (Instant::now(), table.with_timeout(3 * deadline));
    let (put, (fault, waited)) = tokio::join!(hasty.put(row(2, 2)), async {
        (timeout(PATIENCE, trial.node.failed()).await, began.elapsed())
    });
    assert!(fault.unwrap().to_string().contains("the disk hangs: a call on 1.log"));
    assert!((deadline..2 * deadline).contains(&waited), "{waited:?}");
    assert!(matches!(put, Err(Error::OutcomeUnknown(_))), "{put:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_disk_that_is_full_at_any_step_even_of_its_reserve_only_delays_the_work() {
    fn needs_room(step: Step<'_>) -> bool {
        !step.is_sync && step.name != "reserve"
    }
    let kinds = Arc::new(Mutex::new(BTreeSet::new()));
    let fill = |nth: usize| {
        let (disk, promise, kinds) = (founded(), Arc::<Mutex<Promise>>::default(), kinds.clone());
        let (changes, filled_at) = (AtomicUsize::new(0), OnceLock::new());
        disk.before_each_step(move |_, step| {
            if needs_room(step) && changes.fetch_add(1, SeqCst) == nth {
                kinds.lock().insert(kind_of(step.name));
                filled_at.get_or_init(Instant::now);
            }
            let is_full = filled_at.get().is_some_and(|at| at.elapsed() < Duration::from_millis(300));
            if is_full && needs_room(step) {
                Err(StoreError::Full("no space is left".into()))
            } else {
                Ok(())
            }
        });
        async move {
            let (trial, when) = (Trial::start(&disk).await.unwrap(), format!("change {nth}"));
            tokio::select! {
                fault = trial.node.failed() => panic!("{when}: {fault}"),
                worked = trial.work(&promise, || ()) => worked.unwrap_or_else(|error| panic!("{when}: {error}")),
            }
            let (promise, cut) = (promise.lock().clone(), disk.after_cut(&mut Rng::with_seed(nth as u64)));
            trial.node.stop().await;
            recover(cut, promise, when).await;
        }
    };
    in_parallel(0..steps(needs_room).await, fill).await;
    assert!(kinds.lock().is_superset(&[".log", ".manifest.draft", ".segment"].map(String::from).into()));
}

#[tokio::test(flavor = "multi_thread")]
async fn deletes_end_before_the_reserve_does_so_that_a_restart_and_a_drop_still_work() {
    let disk = founded();
    let trial = Trial::start(&disk).await.unwrap();
    let schema = Schema::points(("id", DataType::Int), [("kind", DataType::Int)]).unwrap();
    let table = trial.client.create_table("fleet", schema).await.unwrap();
    table.put_many((0..100).map(|id| row(id, 1))).await.all().unwrap();
    disk.leave_free(Some(0));

    let (mut random, mut deletes) = (Rng::with_seed(0), 0);
    let refusal = loop {
        match table.delete_many((0..300).map(|_| random.i64(100..))).await.all() {
            Ok(_) => deletes += 1,
            Err(refusal) => break refusal,
        }
    };
    let cause = "the disk of node 1 is full and its reserve is used up";
    assert!(deletes > 10 && refusal == Error::DiskFull(cause.into()), "{deletes}: {refusal}");
    trial.node.stop().await;

    let trial = Trial::start(&disk).await.unwrap();
    assert!(trial.client.table("fleet").await.unwrap().get(7).await.unwrap().is_some());
    trial.client.drop_table("fleet").await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_retry_of_a_write_that_was_applied_is_answered_on_a_full_disk() {
    let disk = founded();
    let trial = Trial::start(&disk).await.unwrap();
    trial.client.create_table("fleet", Schema::points(("id", DataType::Int), []).unwrap()).await.unwrap();
    let host = &trial.node.host;
    let mut views = host.replicas().into_iter().map(|replica| replica.state.view());
    let view = views.find(|view| view.region.kind == RegionKind::Ids).unwrap();
    let [first, second] = [1, 2].map(|id| super::writes::write(&view, id as u64, id, Some(1)));
    let reply = host.router.ask(host.id, &first).await.unwrap();

    disk.leave_free(Some(0));
    host.disk.survey().unwrap();
    assert_eq!(host.router.ask(host.id, &first).await, Ok(reply));
    assert_eq!(
        host.router.ask(host.id, &second).await,
        Err(Refusal::Full("the disk of node 1 is full".into()))
    );
}
