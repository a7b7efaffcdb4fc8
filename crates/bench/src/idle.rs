//! What servers use of the machine, and whether they are idle, so that one's background work is not charged
//! to another.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Servers are idle below this share of one core, which leaves room for heartbeats.
pub const IDLE_CORES: f64 = 0.12;
/// Where heartbeats cost more than that, a use that is low and stays flat counts as idle too.
const FLAT_CORES_MAX: f64 = 0.3;
const FLAT_CORES_CHANGE: f64 = 0.03;
const WINDOW: Duration = Duration::from_millis(500);
/// Ninecell compacts a region that has had no write for two seconds.
const QUIET: Duration = Duration::from_secs(2);
const WAIT_MAX: Duration = Duration::from_secs(180);
/// The unit of `/proc`, whatever the kernel's own clock rate.
const TICKS_PER_SECOND: f64 = 100.0;

/// Measures the processor time of some processes and their children.
pub struct Meter<'a> {
    pids: &'a [u32],
    ticks: u64,
    start: Instant,
}

impl<'a> Meter<'a> {
    pub fn start(pids: &'a [u32]) -> Result<Self> {
        Ok(Self { pids, ticks: ticks(pids)?, start: Instant::now() })
    }

    /// How many cores they have kept busy since the start, on average.
    pub fn cores(&self) -> Result<f64> {
        let seconds = ticks(self.pids)?.saturating_sub(self.ticks) as f64 / TICKS_PER_SECOND;
        Ok(seconds / self.start.elapsed().as_secs_f64())
    }
}

/// Waits until the processes are idle together.
pub async fn settle(pids: &[u32]) -> Result<()> {
    let start = Instant::now();
    let mut previous = f64::INFINITY;
    loop {
        let meter = Meter::start(pids)?;
        tokio::time::sleep(WINDOW).await;
        let cores = meter.cores()?;
        if cores < IDLE_CORES || (cores < FLAT_CORES_MAX && (cores - previous).abs() < FLAT_CORES_CHANGE) {
            return Ok(());
        }
        previous = cores;
        ensure!(start.elapsed() < WAIT_MAX, "the servers still use {cores:.2} cores after {WAIT_MAX:?}");
    }
}

/// Waits until they have also done the work that they put off until they are quiet.
pub async fn rest(pids: &[u32]) -> Result<()> {
    settle(pids).await?;
    tokio::time::sleep(QUIET).await;
    settle(pids).await
}

/// The memory of some processes and their children. It is the greater of what they hold now, with shared pages
/// counted once, and of the most that each parent has ever held.
pub fn memory_bytes(pids: &[u32]) -> Result<u64> {
    let now = family(pids)?.filter_map(|(folder, _)| kib(folder.join("smaps_rollup"), "Pss"));
    let peaks = pids.iter().filter_map(|pid| peak_kib(*pid));
    Ok(1024 * now.sum::<u64>().max(peaks.sum()))
}

/// The value of the first line in a file of `/proc` that has the form `name: value`.
pub fn proc_field(file: impl AsRef<Path>, name: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|(own, _)| own.trim() == name)?;
    Some(value.trim().into())
}

fn ticks(pids: &[u32]) -> Result<u64> {
    Ok(family(pids)?.map(|(_, ticks)| ticks).sum())
}

/// The folder and the time of each of `pids` and of their children.
fn family(pids: &[u32]) -> Result<impl Iterator<Item = (PathBuf, u64)>> {
    // Entries that are not processes have no such file, and a process may end at any moment.
    let own = |folder: PathBuf| {
        Some((folder.clone(), own_ticks(&fs::read_to_string(folder.join("stat")).ok()?, pids)?))
    };
    Ok(fs::read_dir("/proc")?.flatten().filter_map(move |entry| own(entry.path())))
}

/// The user and system time of one of `pids` or of a child, with that of the children it has reaped.
fn own_ticks(stat: &str, pids: &[u32]) -> Option<u64> {
    // The name, in parentheses after the id, may itself hold spaces and parentheses.
    let (pid, _) = stat.split_once(' ')?;
    let fields: Vec<_> = stat.rsplit_once(')')?.1.split_whitespace().collect();
    let (parent, times) = (*fields.get(1)?, fields.get(11..15)?);
    let is_ours = [pid, parent].iter().flat_map(|id| id.parse()).any(|id| pids.contains(&id));
    is_ours.then(|| times.iter().flat_map(|ticks| ticks.parse::<u64>()).sum())
}

/// The most memory that a process has held.
pub fn peak_kib(pid: u32) -> Option<u64> {
    kib(format!("/proc/{pid}/status"), "VmHWM")
}

fn kib(file: impl AsRef<Path>, name: &str) -> Option<u64> {
    proc_field(file, name)?.strip_suffix(" kB")?.parse().ok()
}
