//! A disk in memory whose power can be cut.

use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;

use crate::{Disk, DiskFile, Result, StoreError};

#[derive(Default)]
struct Contents {
    written: Vec<u8>,
    synced: Vec<u8>,
}

type Names = BTreeMap<String, Arc<Mutex<Contents>>>;

#[derive(Default)]
struct State {
    names: Names,
    synced_names: Names,
    /// How many more changes succeed.
    fuse: Option<usize>,
}

#[derive(Clone, Default)]
pub(super) struct FragileDisk(Arc<Mutex<State>>);

struct FragileFile(FragileDisk, Arc<Mutex<Contents>>);

impl FragileDisk {
    pub(super) fn shared(&self) -> Arc<dyn Disk> {
        Arc::new(self.clone())
    }

    /// Every change fails after so many more.
    pub(super) fn fail_after(&self, changes: usize) {
        self.0.lock().fuse = Some(changes);
    }

    /// What is there when the power returns. Of what was not synced, a random part has arrived, with holes.
    pub(super) fn after_cut(&self, random: &mut Rng) -> Self {
        let state = self.0.lock();
        let names = if random.bool() { &state.names } else { &state.synced_names };
        let survive = |(name, contents): (&String, &Arc<Mutex<Contents>>)| {
            let Contents { written, synced } = &*contents.lock();
            let unsynced = written.get(synced.len()..).unwrap_or_default();
            let mut arrived = unsynced[..random.usize(0..=unsynced.len())].to_vec();
            arrived.chunks_mut(64).filter(|_| random.u8(0..4) == 0).for_each(|sector| sector.fill(0));
            let bytes = [synced.as_slice(), &arrived].concat();
            (name.clone(), Arc::new(Mutex::new(Contents { written: bytes.clone(), synced: bytes })))
        };
        let names: Names = names.iter().map(survive).collect();
        Self(Arc::new(Mutex::new(State { synced_names: names.clone(), names, fuse: None })))
    }

    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> Result<T> {
        let mut state = self.0.lock();
        state.fuse =
            state.fuse.map(|left| left.checked_sub(1).ok_or(StoreError("no power".into()))).transpose()?;
        Ok(change(&mut state))
    }
}

impl Disk for FragileDisk {
    fn list(&self) -> Result<Vec<String>> {
        Ok(self.0.lock().names.keys().cloned().collect())
    }

    fn create(&self, name: &str) -> Result<Box<dyn DiskFile>> {
        self.change(|state| state.names.insert(name.into(), Arc::default()))?;
        self.open(name)
    }

    fn open(&self, name: &str) -> Result<Box<dyn DiskFile>> {
        let contents = self.0.lock().names.get(name).cloned().ok_or(StoreError(format!("no file {name}")))?;
        Ok(Box::new(FragileFile(self.clone(), contents)))
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        self.change(|state| {
            let contents = state.names.remove(from).unwrap();
            state.names.insert(to.into(), contents);
        })
    }

    fn remove(&self, name: &str) -> Result<()> {
        self.change(|state| drop(state.names.remove(name).unwrap()))
    }

    fn sync(&self) -> Result<()> {
        self.change(|state| state.synced_names = state.names.clone())
    }
}

impl DiskFile for FragileFile {
    fn size(&self) -> Result<u64> {
        Ok(self.1.lock().written.len() as u64)
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        Ok(self.1.lock().written[offset as usize..][..length].to_vec())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        self.0.change(|_| {
            let (written, end) = (&mut self.1.lock().written, offset as usize + bytes.len());
            written.resize(written.len().max(end), 0);
            written[offset as usize..end].copy_from_slice(bytes);
        })
    }

    fn truncate(&self, length: u64) -> Result<()> {
        self.0.change(|_| self.1.lock().written.truncate(length as usize))
    }

    fn sync(&self) -> Result<()> {
        self.0.change(|_| {
            let contents = &mut *self.1.lock();
            contents.synced = contents.written.clone();
        })
    }
}
