//! A disk in memory that can lose its power, fill up, fail and hang.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::{Disk, DiskFile, Result, Space, StoreError};

/// It is small, as the reserve is a share of it.
const TOTAL_BYTES: u64 = 1 << 20;
const SECTOR_BYTES: usize = 64;

#[derive(Default)]
struct Contents {
    written: Arc<Vec<u8>>,
    synced: Arc<Vec<u8>>,
}

type Names = BTreeMap<String, Arc<Mutex<Contents>>>;
type Hook = Arc<dyn Fn(&FragileDisk, Step<'_>) -> Result<()> + Send + Sync>;

#[derive(Default)]
struct State {
    names: Names,
    synced_names: Names,
    capacity: Option<u64>,
    hook: Option<Hook>,
}

/// A change that is about to be made.
#[derive(Debug, Clone, Copy)]
pub struct Step<'a> {
    /// The file, as it was named when it was opened. It is empty for a sync of the folder.
    pub name: &'a str,
    /// Whether the change is a sync.
    pub is_sync: bool,
}

/// A disk that knows what has been synced. Clones are the same disk.
#[derive(Clone, Default)]
pub struct FragileDisk(Arc<Mutex<State>>);

struct FragileFile {
    disk: FragileDisk,
    name: String,
    contents: Arc<Mutex<Contents>>,
}

impl FragileDisk {
    /// The disk, as its users take it.
    pub fn shared(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    /// Calls `hook` before every change. It may block, and its error is the change's.
    pub fn before_each_step(&self, hook: impl Fn(&Self, Step<'_>) -> Result<()> + Send + Sync + 'static) {
        self.0.lock().hook = Some(Arc::new(hook));
    }

    /// Every change fails after so many more.
    pub fn fail_after(&self, changes: usize) {
        let left = Mutex::new(changes);
        self.before_each_step(move |_, _| {
            let mut left = left.lock();
            left.checked_sub(1).map(|fewer| *left = fewer).ok_or(StoreError::Failed("no power".into()))
        });
    }

    /// Leaves only so much space free, or no end of it.
    pub fn leave_free(&self, bytes: Option<u64>) {
        let mut state = self.0.lock();
        state.capacity = bytes.map(|free| state.used() + free);
    }

    /// What is there when the power returns. Each change of a name that was not synced has arrived or not.
    /// Of the bytes that were not synced, a random part has arrived, with holes.
    pub fn after_cut(&self, random: &mut Rng) -> Self {
        let state = self.0.lock();
        let survive = |name: &String| {
            let names = if random.bool() { &state.names } else { &state.synced_names };
            let Contents { written, synced } = &*names.get(name)?.lock();
            let unsynced = written.get(synced.len()..).unwrap_or_default();
            let mut arrived = unsynced[..random.usize(0..=unsynced.len())].to_vec();
            arrived.chunks_mut(SECTOR_BYTES).filter(|_| random.u8(0..4) == 0).for_each(|lost| lost.fill(0));
            let bytes = if arrived.is_empty() {
                synced.clone()
            } else {
                Arc::new([synced.as_slice(), &arrived].concat())
            };
            Some((name.clone(), Arc::new(Mutex::new(Contents { written: bytes.clone(), synced: bytes }))))
        };
        let all: BTreeSet<_> = state.names.keys().chain(state.synced_names.keys()).collect();
        let names: Names = all.into_iter().filter_map(survive).collect();
        Self(Arc::new(Mutex::new(State { synced_names: names.clone(), names, ..State::default() })))
    }

    fn step<T>(&self, name: &str, is_sync: bool, change: impl FnOnce(&mut State) -> Result<T>) -> Result<T> {
        let hook = self.0.lock().hook.clone();
        hook.map_or(Ok(()), |hook| hook(self, Step { name, is_sync }))?;
        change(&mut self.0.lock())
    }
}

impl State {
    fn used(&self) -> u64 {
        self.names.values().map(|contents| contents.lock().written.len() as u64).sum()
    }

    fn free(&self) -> u64 {
        self.capacity.map_or(1 << 40, |capacity| capacity.saturating_sub(self.used()))
    }
}

fn missing(name: &str) -> StoreError {
    StoreError::Damaged(format!("there is no file {name}"))
}

impl Disk for FragileDisk {
    fn list(&self) -> Result<Vec<String>> {
        Ok(self.0.lock().names.keys().cloned().collect())
    }

    fn space(&self) -> Result<Space> {
        Ok(Space { free_bytes: self.0.lock().free(), total_bytes: TOTAL_BYTES })
    }

    fn create(&self, name: &str) -> Result<Box<dyn DiskFile>> {
        self.step(name, false, |state| Ok(state.names.insert(name.into(), Arc::default())))?;
        self.open(name)
    }

    fn open(&self, name: &str) -> Result<Box<dyn DiskFile>> {
        let contents = self.0.lock().names.get(name).cloned().ok_or_else(|| missing(name))?;
        Ok(Box::new(FragileFile { disk: self.clone(), name: name.into(), contents }))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.step(from, false, |state| {
            let contents = state.names.remove(from).ok_or_else(|| missing(from))?;
            state.names.insert(to.into(), contents);
            Ok(())
        })
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.step(name, false, |state| Ok(state.names.remove(name))).map(drop)
    }

    fn sync(&self) -> Result<()> {
        self.step("", true, |state| {
            state.synced_names = state.names.clone();
            Ok(())
        })
    }
}

impl DiskFile for FragileFile {
    fn size(&self) -> Result<u64> {
        Ok(self.contents.lock().written.len() as u64)
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let written = &self.contents.lock().written;
        let bytes = written.get(offset as usize..).and_then(|rest| rest.get(..length));
        bytes.map(<[u8]>::to_vec).ok_or_else(|| StoreError::damaged(&self.name, "it ends early"))
    }

    /// As on a real disk, a write that finds too little room leaves its beginning.
    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.disk.step(&self.name, false, |state| {
            let (free, mut contents) = (state.free() as usize, self.contents.lock());
            let (written, start) = (Arc::make_mut(&mut contents.written), offset as usize);
            let fitting = bytes.len().min((written.len() + free).saturating_sub(start));
            written.resize(written.len().max(start + fitting), 0);
            written[start..][..fitting].copy_from_slice(&bytes[..fitting]);
            (fitting == bytes.len()).then_some(()).ok_or(StoreError::Full("no space is left".into()))
        })
    }

    fn allocate(&self, length: u64) -> Result<()> {
        let size = self.size()?;
        self.write(size, &vec![0; length.saturating_sub(size) as usize])
    }

    fn truncate(&self, length: u64) -> Result<()> {
        self.disk.step(&self.name, false, |_| {
            Arc::make_mut(&mut self.contents.lock().written).truncate(length as usize);
            Ok(())
        })
    }

    fn sync(&self) -> Result<()> {
        self.disk.step(&self.name, true, |_| {
            let contents = &mut *self.contents.lock();
            contents.synced = contents.written.clone();
            Ok(())
        })
    }
}
