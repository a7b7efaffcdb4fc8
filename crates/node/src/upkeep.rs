//! What a node does without being asked: it saves and compacts its replicas, purges their logs, and sees
//! to the duties of those that lead.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ninecell_model::{Epoch, RegionId};
use ninecell_store::{Effort, LogUse, Position, Room};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::host::{FULL_DISK_PAUSE, Host};
use crate::pace::blocking;
use crate::replica::{Replica, SUCCESSOR_LAG_MAX};
use crate::state::Role;
use crate::{NodeError, expiry, history, merge, meta, moves, write};

const TICK: Duration = Duration::from_millis(100);
const DUTY_PAUSE: Duration = Duration::from_millis(300);
const SWEEP_PAUSE: Duration = Duration::from_secs(1);
const FAILED_MERGE_PAUSE: Duration = Duration::from_secs(10);
const SAVES_AT_ONCE: usize = 2;

/// A replica that has applied nothing for this long is compacted thoroughly.
const QUIET: Duration = Duration::from_secs(2);
/// These bound the fresh rows of one replica, and what a restart has to replay.
const FRESH_BYTES_MAX: usize = 48 << 20;
const UNSAVED_ENTRIES_MAX: u64 = 20_000;
const LOG_FILES_BEHIND_MAX: u64 = 8;
/// A replica that is never quiet is saved this often, unless it has logged little. Otherwise steady updates to a
/// few rows would fill the whole budget with log entries and dead rows, and queries would slow meanwhile.
const SAVE_PAUSE: Duration = Duration::from_secs(10);
const LITTLE_LOG_BYTES: usize = 256 << 10;

/// What the upkeep remembers of one replica.
struct Record {
    applied: Option<Position>,
    changed_at: Instant,
    saved: Option<Position>,
    /// When that last changed, or last had all that was applied.
    saved_at: Instant,
    /// It was compacted thoroughly, and has applied nothing since.
    is_settled: bool,
    is_saving: bool,
    /// After a save that found no room, when the next flush and the next merge may be tried.
    flush_at: Instant,
    merge_at: Instant,
    /// When its duties are next due. They are under way if this is `None`.
    duties_at: Option<Instant>,
    reported: Option<Epoch>,
}

#[derive(Default)]
struct Upkeep {
    records: HashMap<RegionId, Record>,
    /// Each ends with whether it found room.
    saves: JoinSet<(RegionId, bool)>,
    duties: JoinSet<(RegionId, Option<Epoch>)>,
}

pub(crate) async fn run(host: Arc<Host>) {
    let mut upkeep = Upkeep::default();
    let mut sweep_at = Instant::now();
    loop {
        upkeep.tick(&host).await;
        if sweep_at <= Instant::now() {
            let own = host.clone();
            let _ = blocking(move || tidy(&own)).await.map_err(|error| host.failure.raise_unless_full(error));
            upkeep.records.retain(|&region, _| host.replica(region).is_ok());
            sweep_at = Instant::now() + SWEEP_PAUSE;
        }
        tokio::select! {
            () = sleep(TICK) => {}
            () = host.budget.exhausted.notified() => {}
            Some(Ok((region, had_room))) = upkeep.saves.join_next() => {
                let (record, now) = (upkeep.record(region), Instant::now());
                record.is_saving = false;
                if !had_room {
                    (record.flush_at, record.merge_at) = (now + FULL_DISK_PAUSE, now + FAILED_MERGE_PAUSE);
                    record.is_settled = false;
                }
            }
        }
    }
}

fn tidy(host: &Host) -> Result<(), NodeError> {
    host.store.sweep()?;
    if host.rebuilds.lost.lock().is_empty() {
        host.store.remove_orphans()?;
    }
    if host.room() == Room::Ample {
        host.workload.save();
    }
    Ok(())
}

impl Upkeep {
    fn record(&mut self, region: RegionId) -> &mut Record {
        self.records.entry(region).or_insert_with(|| Record {
            applied: None,
            changed_at: Instant::now(),
            saved: None,
            saved_at: Instant::now(),
            is_settled: false,
            is_saving: false,
            flush_at: Instant::now(),
            merge_at: Instant::now(),
            duties_at: Some(Instant::now()),
            reported: None,
        })
    }

    async fn tick(&mut self, host: &Arc<Host>) {
        let now = Instant::now();
        while let Some(Ok((region, reported))) = self.duties.try_join_next() {
            let record = self.record(region);
            (record.duties_at, record.reported) = (Some(now + DUTY_PAUSE), reported);
        }
        let survey = |replica: Arc<Replica>| {
            (replica.state.view().rows.fresh_bytes(), host.log.usage(replica.region), replica)
        };
        let mut replicas: Vec<_> = host.replicas().into_iter().map(survey).collect();
        replicas.sort_by_key(|(fresh_bytes, log, _)| std::cmp::Reverse(fresh_bytes + log.bytes));
        let states: Vec<_> = replicas.iter().map(|(.., replica)| replica.state.clone()).collect();
        history::trim(&states, host.budget.history_bytes());
        let log_is_full = host.log.bytes() > host.budget.log_bytes();

        for (fresh_bytes, log, replica) in replicas {
            if let Err(fault) = replica.metrics(|metrics| metrics.running_state.clone())
                && !replica.state.is_retired()
            {
                host.failure.raise(NodeError::Failed(format!("region {} stopped: {fault}", replica.region)));
            }
            replica.state.holds.trim();
            let must_purge = log_is_full || log.files_behind > LOG_FILES_BEHIND_MAX;
            // A thorough compaction can take long, so it leaves room for a flush.
            let (has_slot, has_spare) =
                (self.saves.len() < SAVES_AT_ONCE, self.saves.len() + 1 < SAVES_AT_ONCE);
            let (applied, saved) = (replica.applied(), replica.state.checkpoint.read().applied);
            let record = self.record(replica.region);
            if record.applied != applied {
                (record.applied, record.changed_at, record.is_settled) = (applied, now, false);
            }
            let is_idle = now - record.changed_at >= DUTY_PAUSE;
            let is_quiet = now - record.changed_at >= QUIET;

            let unsaved = index(applied).saturating_sub(index(saved));
            if unsaved == 0 || record.saved != saved {
                (record.saved, record.saved_at) = (saved, now);
            }
            let view = replica.state.view();
            let is_overdue =
                now - record.saved_at >= SAVE_PAUSE && (log.bytes > LITTLE_LOG_BYTES || log.files_behind > 0);
            let is_pressed = (fresh_bytes > 0 && host.budget.wants_flush())
                || fresh_bytes > FRESH_BYTES_MAX
                || unsaved > UNSAVED_ENTRIES_MAX
                || is_overdue
                // The other side of a merge stays until this one has saved it.
                || (replica.state.checkpoint.read().merging.is_some() && view.merging.is_none())
                || (unsaved > 0 && must_purge && log.purged >= saved);
            let is_misgrouped = || view.schema().is_ok_and(|schema| view.rows.to_regroup(schema) > 0);
            // A flush reads no file, and lets the log go, so it is what a damaged or cramped replica does.
            let can_merge = |effort| {
                record.merge_at <= now
                    && !replica.state.is_damaged()
                    && view.rows.compaction_bytes(effort) < host.disk.level().spare_bytes
            };
            let or_flush = |effort| if can_merge(effort) { effort } else { Effort::Flush };
            let effort = if has_spare && is_misgrouped() && can_merge(Effort::Regroup) {
                Some(Effort::Regroup)
            } else if is_quiet && has_spare && !record.is_settled {
                Some(or_flush(Effort::Thorough))
            } else {
                is_pressed.then(|| or_flush(Effort::Steady))
            };
            // A merge of regions waits for any compaction, and holds up writes meanwhile.
            let effort = if view.merging.is_some() { is_pressed.then_some(Effort::Flush) } else { effort };
            let effort = effort.filter(|_| has_slot && !record.is_saving && record.flush_at <= now);
            record.is_settled |= effort == Some(Effort::Thorough);
            let effort = effort.filter(|&effort| unsaved > 0 || view.rows.needs_compaction(effort));
            record.is_saving |= effort.is_some();

            let reported = record.reported;
            if replica.raft.is_leader() && record.duties_at.take_if(|due| *due <= now).is_some() {
                let replica = replica.clone();
                self.duties.spawn(async move { (replica.region, lead(&replica, reported, is_idle).await) });
            }
            if !host.rebuilds.is_under_way(replica.region) {
                purge(&replica, log, must_purge).await;
            }
            if let Some(effort) = effort {
                self.saves.spawn(async move { (replica.region, save(&replica, effort).await) });
            }
        }
    }
}

/// Returns whether there was room. Damage that it meets is left to the rebuild.
async fn save(replica: &Replica, effort: Effort) -> bool {
    let state = &replica.state;
    match replica.save(effort).await {
        Ok(()) => {}
        Err(NodeError::Full(_)) => return false,
        Err(_) if state.is_damaged() || state.is_retired() => {}
        Err(error) => drop(state.host.failure.raise(error)),
    }
    true
}

fn index(position: Option<Position>) -> u64 {
    position.map_or(0, |position| position.index)
}

/// Purges the entries that are saved. A leader keeps those that a follower lacks, until it `must` not.
async fn purge(replica: &Replica, log: LogUse, must: bool) {
    let (saved, everywhere) = replica.metrics(|metrics| {
        let matched = metrics.replication.iter().flat_map(|followers| followers.values());
        (metrics.snapshot.map_or(0, |id| id.index), matched.map(|id| id.map_or(0, |id| id.index)).min())
    });
    let purged = index(log.purged);
    let through = everywhere
        .filter(|&everywhere| everywhere > purged || !must)
        .map_or(saved, |everywhere| saved.min(everywhere));
    if through > purged {
        let _ = replica.raft.trigger().purge_log(through).await;
    }
}

/// The duties of a leader. Any that fails is tried again soon. Returns the epoch that the meta group knows.
async fn lead(replica: &Replica, mut reported: Option<Epoch>, is_idle: bool) -> Option<Epoch> {
    let (host, view) = (&replica.state.host, replica.state.view());
    let lag_max = if is_idle { 0 } else { SUCCESSOR_LAG_MAX };
    if !replica.is_fit() && replica.hand_over(view.region.lasting(), lag_max).await {
        return reported;
    }
    if view.merging.is_some() {
        let _ = merge::clear(replica).await;
    }
    if view.region.moving.is_some() {
        let _ = moves::advance(replica).await;
    }

    let region = replica.state.view().region.clone();
    if region.id == RegionId::META {
        let _ = meta::seed_unborn(host).await;
    } else if reported != Some(region.epoch) && meta::report(host, vec![region.clone()]).await.is_ok() {
        reported = Some(region.epoch);
    }
    if view.merging.is_some() {
        return reported;
    }

    let _ = replica.revise().await;
    let _ = expiry::reap(replica).await;

    // Changes that an earlier leader left, or whose delivery no later write has logged, and deleted rows
    // that are due to be forgotten.
    if is_idle
        && matches!(&replica.state.book.lock().await.role, Role::Ids(ledger) if ledger.wants_entry(expiry::now()))
    {
        let _ = write::pause(replica).await;
    }

    if region.moving.is_none() {
        replica.hand_over([region.replicas[0]], lag_max).await;
    }
    reported
}
