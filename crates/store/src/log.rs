//! One log for all of a node's Raft groups.
//!
//! A change shows in memory at once, and one thread writes whatever changes have gathered, with one sync.
//! Entries stay in memory until they are purged, so the files are read only at a start. Each file begins
//! with every group's vote and purge mark, and can be removed once all its entries are purged.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use bytes::Bytes;
use ninecell_model::limits::filling;
use ninecell_model::{RegionId, ReplicaId};
use parking_lot::{Condvar, Mutex};
use serde::{Deserialize, Serialize};

use crate::log_file::LogFiles;
use crate::{Disk, Result, StoreError};

/// What an entry takes beyond its payload, in memory.
const ENTRY_OVERHEAD_BYTES: usize = 96;
const RECORD_OVERHEAD_BYTES: usize = 32;
const FULL_DISK_PAUSE: Duration = Duration::from_millis(100);

/// The place of an entry in a group's log.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    /// The term of the leader that made it.
    pub term: u64,
    /// Its index.
    pub index: u64,
}

/// A replica's vote.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Vote {
    /// The term.
    pub term: u64,
    /// Whom it is for.
    pub candidate: ReplicaId,
    /// Whether a majority is known to have voted so.
    pub is_won: bool,
}

/// An entry of a group's log.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Its place.
    pub position: Position,
    /// What it says, which the log does not read.
    pub payload: Bytes,
}

/// Called once a change is on disk. After a failure it is dropped without being called.
pub type Durable = Box<dyn FnOnce() + Send>;

/// What one group's log holds.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LogUse {
    /// The last entry that was purged.
    pub purged: Option<Position>,
    /// The last entry, purged or not.
    pub last: Option<Position>,
    /// The memory of its entries.
    pub bytes: usize,
    /// How many full files lie between its first entry and the end of the log.
    pub files_behind: u64,
}

#[derive(Serialize, Deserialize)]
enum Record {
    Append(Entry),
    /// Removes the entries from this index on.
    Truncate(u64),
    Purge(Position),
    Vote(Vote),
    /// Removes the whole group.
    Forget,
}

type Frame = Vec<(RegionId, Record)>;

#[derive(Default)]
struct Group {
    vote: Option<Vote>,
    purged: Option<Position>,
    /// Consecutive entries, each with the number of its file.
    entries: VecDeque<(Entry, u64)>,
    bytes: usize,
}

impl Group {
    fn apply(&mut self, record: &Record, file: u64) {
        match record {
            Record::Append(entry) => {
                let index = entry.position.index;
                self.remove(self.place(index)..self.entries.len());
                // A gap is where a file was removed, so a later record purges whatever lies before it.
                if self.entries.back().is_some_and(|(last, _)| last.position.index.saturating_add(1) < index)
                {
                    self.remove(0..self.entries.len());
                }
                self.bytes += weight(entry);
                self.entries.push_back((entry.clone(), file));
            }
            Record::Truncate(index) => self.remove(self.place(*index)..self.entries.len()),
            Record::Purge(position) => {
                self.remove(0..self.place(position.index.saturating_add(1)));
                self.purged = self.purged.max(Some(*position));
            }
            Record::Vote(vote) => self.vote = Some(*vote),
            Record::Forget => *self = Self::default(),
        }
    }

    fn place(&self, index: u64) -> usize {
        let first = self.entries.front().map_or(0, |(entry, _)| entry.position.index);
        index.saturating_sub(first).min(self.entries.len() as u64) as usize
    }

    fn remove(&mut self, places: Range<usize>) {
        self.bytes -= self.entries.drain(places).map(|(entry, _)| weight(&entry)).sum::<usize>();
    }

    fn first_file(&self) -> Option<u64> {
        self.entries.front().map(|(_, file)| *file)
    }
}

fn weight(entry: &Entry) -> usize {
    entry.payload.len() + ENTRY_OVERHEAD_BYTES
}

#[derive(Default)]
struct State {
    groups: HashMap<RegionId, Group>,
    /// The frames that are not written yet, each with the number of its file.
    frames: Vec<(u64, Frame)>,
    waiting: Vec<Durable>,
    file: u64,
    /// The memory of all groups' entries.
    bytes: usize,
    file_bytes: usize,
    file_bytes_max: usize,
    may_free_files: bool,
    is_closed: bool,
}

impl State {
    fn apply(&mut self, region: RegionId, record: &Record, file: u64) {
        let group = self.groups.entry(region).or_default();
        self.bytes -= group.bytes;
        group.apply(record, file);
        self.bytes += group.bytes;
        if let Record::Forget = record {
            self.groups.remove(&region);
        }
    }

    fn begin_file(&mut self) {
        let marks = self.groups.iter().flat_map(|(&region, group)| {
            let records = group.vote.map(Record::Vote).into_iter().chain(group.purged.map(Record::Purge));
            records.map(move |record| (region, record))
        });
        self.frames.push((self.file + 1, marks.collect()));
        (self.file, self.file_bytes, self.may_free_files) = (self.file + 1, 0, true);
    }

    fn record(&mut self, region: RegionId, record: Record) {
        if self.file_bytes >= self.file_bytes_max {
            self.begin_file();
        }
        self.file_bytes += RECORD_OVERHEAD_BYTES;
        match &record {
            Record::Append(entry) => self.file_bytes += entry.payload.len(),
            _ => self.may_free_files = true,
        }
        self.apply(region, &record, self.file);
        match self.frames.last_mut() {
            Some((_, frame)) => frame.push((region, record)),
            None => self.frames.push((self.file, vec![(region, record)])),
        }
    }
}

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    wake: Condvar,
}

/// The log. Dropping it waits for what has gathered to be written.
pub struct Log {
    shared: Arc<Shared>,
    writer: Option<JoinHandle<()>>,
}

impl Log {
    /// Replays the files, and begins a new one after every `file_bytes`.
    ///
    /// A write that finds no room waits for it. Any other write or sync that fails is final: `on_failure` is
    /// called, and nothing becomes durable again.
    pub fn open(
        disk: Arc<dyn Disk>,
        file_bytes: usize,
        on_failure: impl FnOnce(StoreError) + Send + 'static,
    ) -> Result<Self> {
        let mut state = State { file_bytes_max: file_bytes, ..State::default() };
        let files = LogFiles::recover(disk, |file, frame: Frame| {
            frame.iter().for_each(|(region, record)| state.apply(*region, record, file));
        })?;
        state.file = files.newest();
        state.begin_file();
        let shared = Arc::new(Shared { state: Mutex::new(state), wake: Condvar::new() });
        let own = shared.clone();
        let write = move || {
            if let Err(error) = write_until_closed(&own, files) {
                on_failure(error);
                let mut state = own.state.lock();
                (state.is_closed, state.waiting) = (true, Vec::new());
            }
        };
        let writer = std::thread::Builder::new().name("log".into()).spawn(write);
        let writer =
            writer.map_err(|error| StoreError::Failed(format!("cannot start the log's thread: {error}")))?;
        Ok(Self { shared, writer: Some(writer) })
    }

    /// Appends entries that follow the group's last. They can be read at once, but may not be written before a
    /// call of [`write`](Self::write), so that other groups' entries can share the sync. Returns whether they are
    /// the first to wait for that.
    #[must_use]
    pub fn append(
        &self,
        region: RegionId,
        entries: impl IntoIterator<Item = Entry>,
        durable: Durable,
    ) -> bool {
        self.queue(region, entries.into_iter().map(Record::Append), durable)
    }

    /// Has whatever has gathered written.
    pub fn write(&self) {
        self.shared.wake.notify_one();
    }

    /// Removes a group's entries from `index` on.
    pub fn truncate(&self, region: RegionId, index: u64, durable: Durable) {
        self.submit(region, [Record::Truncate(index)], durable);
    }

    /// Removes a group's entries up to and including `position`, whose effects are in a manifest.
    pub fn purge(&self, region: RegionId, position: Position) {
        self.submit(region, [Record::Purge(position)], Box::new(|| ()));
    }

    /// Records a group's vote.
    pub fn save_vote(&self, region: RegionId, vote: Vote, durable: Durable) {
        self.submit(region, [Record::Vote(vote)], durable);
    }

    /// Removes a group's entries and its vote, once its replica is gone.
    pub fn forget(&self, region: RegionId, durable: Durable) {
        self.submit(region, [Record::Forget], durable);
    }

    /// The groups that have entries or a vote.
    pub fn groups(&self) -> Vec<RegionId> {
        self.shared.state.lock().groups.keys().copied().collect()
    }

    /// A group's last vote.
    pub fn vote(&self, region: RegionId) -> Option<Vote> {
        self.shared.state.lock().groups.get(&region)?.vote
    }

    /// A group's entries among `indexes`. It stops early after `bytes_max`.
    pub fn read(&self, region: RegionId, indexes: Range<u64>, bytes_max: usize) -> Vec<Entry> {
        let state = self.shared.state.lock();
        let Some(group) = state.groups.get(&region).filter(|_| !indexes.is_empty()) else {
            return Vec::new();
        };
        let places = group.place(indexes.start)..group.place(indexes.end);
        let entries = group.entries.range(places).map(|(entry, _)| entry);
        entries.clone().take(filling(entries.map(weight), bytes_max)).cloned().collect()
    }

    /// The memory of all entries.
    pub fn bytes(&self) -> usize {
        self.shared.state.lock().bytes
    }

    /// What a group's log holds.
    pub fn usage(&self, region: RegionId) -> LogUse {
        let state = self.shared.state.lock();
        state.groups.get(&region).map_or_else(LogUse::default, |group| LogUse {
            purged: group.purged,
            last: group.entries.back().map(|(entry, _)| entry.position).or(group.purged),
            bytes: group.bytes,
            files_behind: group.first_file().map_or(0, |first| state.file - first),
        })
    }

    fn submit(&self, region: RegionId, records: impl IntoIterator<Item = Record>, durable: Durable) {
        self.queue(region, records, durable);
        self.write();
    }

    /// Returns whether nothing else is waiting.
    fn queue(&self, region: RegionId, records: impl IntoIterator<Item = Record>, durable: Durable) -> bool {
        let mut state = self.shared.state.lock();
        records.into_iter().for_each(|record| state.record(region, record));
        if !state.is_closed {
            state.waiting.push(durable);
        }
        state.waiting.len() == 1
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        self.shared.state.lock().is_closed = true;
        self.shared.wake.notify_one();
        let _ = self.writer.take().map(JoinHandle::join);
    }
}

/// Repeats `step` until there is room for it, or the log is closed.
fn patiently(shared: &Shared, mut step: impl FnMut() -> Result<()>) -> Result<()> {
    loop {
        match step() {
            Err(StoreError::Full(_)) if !shared.state.lock().is_closed => std::thread::sleep(FULL_DISK_PAUSE),
            done => return done,
        }
    }
}

fn write_until_closed(shared: &Shared, mut files: LogFiles) -> Result<()> {
    loop {
        let mut state = shared.state.lock();
        shared.wake.wait_while(&mut state, |state| {
            state.frames.is_empty() && state.waiting.is_empty() && !state.is_closed
        });
        let (frames, waiting) = (std::mem::take(&mut state.frames), std::mem::take(&mut state.waiting));
        // This holds once the frames just taken are on disk.
        let first_needed = std::mem::take(&mut state.may_free_files)
            .then(|| state.groups.values().filter_map(Group::first_file).fold(state.file, u64::min));
        let is_closed = state.is_closed;
        drop(state);

        for (file, frame) in frames {
            if file > files.newest() {
                patiently(shared, || files.begin_file())?;
            }
            patiently(shared, || files.append(&frame))?;
        }
        waiting.into_iter().for_each(|durable| durable());
        first_needed.map_or(Ok(()), |file| patiently(shared, || files.remove_before(file)))?;
        if is_closed {
            return Ok(());
        }
    }
}
