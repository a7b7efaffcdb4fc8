//! The segment files and manifests of one node.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bytes::Bytes;
use ninecell_model::{NodeId, RegionId};
use ninecell_query::{Bitmap, Blocks};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::cache::Cache;
use crate::disk::DRAFT_SUFFIX;
use crate::envelope::{seal, unseal};
use crate::rows::Part;
use crate::segment::{Segment, SegmentFile};
use crate::{Disk, DiskFile, FileId, Result, RowSet, StoreError};

const IDENTITY_NAME: &str = "identity";
const MANIFEST_SUFFIX: &str = ".manifest";
const DROPPED_SUFFIX: &str = ".dropped";
/// A large file is synced as it grows, so that no one sync comes near its deadline.
const UNSYNCED_BYTES_MAX: u64 = 32 << 20;

/// Everything that a replica is at one log position. With its files, it is also a Raft snapshot.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Manifest {
    /// The replica's state apart from its rows, which the store does not read.
    pub state: Bytes,
    /// The size of the files together.
    pub bytes: u64,
    parts: Vec<(FileName, Range<usize>, Arc<Bitmap>)>,
}

/// What a file is called on its node, and what tells its contents on any.
#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub struct FileName {
    /// Its number on its node.
    pub id: FileId,
    fingerprint: u64,
}

/// A file that has been checked in full. It stays for as long as this does.
pub struct Checked(Arc<Segment>);

impl Manifest {
    /// `rows` must all be in files, as a [compaction](crate::Compaction::run) leaves them.
    pub fn new(state: Bytes, rows: &RowSet) -> Self {
        let describe = |part: &Part| {
            let &SegmentFile { id, fingerprint, .. } =
                part.segment.file().expect("the rows are all in files");
            (FileName { id, fingerprint }, part.rows.clone(), part.dead.clone())
        };
        Self {
            state,
            bytes: rows.files().map(|file| file.bytes).sum(),
            parts: rows.parts.iter().map(describe).collect(),
        }
    }

    /// The file of each run of rows. After a merge, two runs can have the same.
    pub fn files(&self) -> impl Iterator<Item = FileName> + '_ {
        self.parts.iter().map(|(file, ..)| *file)
    }

    /// The rows of another node's manifest, given this node's copy of each of its files.
    pub fn rows(&self, copies: Vec<Checked>) -> Result<RowSet> {
        resolve(self, copies.into_iter().map(|copy| copy.0).collect())
    }
}

/// A segment file that is being written. Unless the store adopts it, dropping it removes it.
pub struct Arrival {
    id: FileId,
    disk: Arc<dyn Disk>,
    file: Box<dyn DiskFile>,
    is_adopted: bool,
    length: u64,
}

impl Arrival {
    /// The bytes so far.
    pub fn length(&self) -> u64 {
        self.length
    }

    /// Appends to the file.
    pub fn append(&mut self, bytes: &[u8]) -> Result<()> {
        self.file.write(self.length, bytes)?;
        let before = self.length;
        self.length += bytes.len() as u64;
        if before / UNSYNCED_BYTES_MAX < self.length / UNSYNCED_BYTES_MAX { self.file.sync() } else { Ok(()) }
    }

    /// Makes the finished file durable, which it must be before it is adopted.
    pub(crate) fn sync(&self) -> Result<()> {
        self.file.sync()?;
        self.disk.sync()
    }
}

impl Drop for Arrival {
    fn drop(&mut self) {
        // A file that stays behind is removed at the next start.
        let _ = (!self.is_adopted).then(|| self.disk.remove(&self.id.to_string()));
    }
}

/// Keeps a file for as long as a manifest on disk or a [`RowSet`] in memory refers to it.
pub struct Store {
    disk: Arc<dyn Disk>,
    cache: Arc<Cache>,
    next_file: AtomicU64,
    segments: Mutex<BTreeMap<FileId, Arc<Segment>>>,
    saved: Mutex<HashMap<RegionId, RowSet>>,
    unreadable: Vec<(RegionId, StoreError)>,
    /// The files that no readable manifest referred to at the start.
    orphans: Mutex<Vec<FileId>>,
}

impl Store {
    /// Marks a prepared folder as the data of `node`. Until then it cannot be opened.
    pub fn sign(&self, node: NodeId) -> Result<()> {
        self.note(IDENTITY_NAME, &node)
    }

    /// The node whose data `disk` holds, if it holds any.
    pub fn owner(disk: &Arc<dyn Disk>) -> Result<Option<NodeId>> {
        Self::recall(disk, IDENTITY_NAME)
    }

    /// Saves a small value under a name, durably.
    pub fn note(&self, name: &str, value: &impl Serialize) -> Result<()> {
        self.disk.replace(name, &seal(value))
    }

    /// The value that was [noted](Self::note) under a name, if any was.
    pub fn recall<T: DeserializeOwned>(disk: &Arc<dyn Disk>, name: &str) -> Result<Option<T>> {
        let is_noted = disk.list()?.iter().any(|other| other == name);
        is_noted.then(|| unseal(name, &disk.read(name)?)).transpose()
    }

    /// The state that one replica last saved, without opening the store.
    pub fn saved_state(disk: &Arc<dyn Disk>, region: RegionId) -> Result<Option<Bytes>> {
        Ok(Self::recall(disk, &format!("{region}{MANIFEST_SUFFIX}"))?
            .map(|manifest: Manifest| manifest.state))
    }

    /// Opens the store, and returns it with the state and the rows that each replica last saved.
    /// Damage does not prevent that: see [`RowSet::damage`] and [`unreadable`](Self::unreadable).
    pub fn open(disk: Arc<dyn Disk>, cache_bytes: usize) -> Result<(Self, Vec<(Bytes, RowSet)>)> {
        // A killed process may have left names that a power cut would still undo.
        disk.sync()?;
        let files = disk.numbered(FileId::SUFFIX)?;
        let mut store = Self {
            cache: Arc::new(Cache::new(cache_bytes)),
            next_file: AtomicU64::new(files.last().map_or(1, |last| last + 1)),
            segments: Mutex::default(),
            saved: Mutex::default(),
            unreadable: Vec::new(),
            orphans: Mutex::default(),
            disk,
        };
        store.dropped()?.into_iter().try_for_each(|region| store.remove_manifest(region))?;
        let mut replicas = Vec::new();
        for region in store.disk.numbered(MANIFEST_SUFFIX)? {
            match store.load(region) {
                Ok((state, rows)) => {
                    store.saved.lock().insert(RegionId(region), rows.clone());
                    replicas.push((state, rows));
                }
                Err(error @ StoreError::Damaged(_)) => store.unreadable.push((RegionId(region), error)),
                Err(error) => return Err(error),
            }
        }
        let orphans = files.into_iter().map(FileId).filter(|file| !store.segments.lock().contains_key(file));
        *store.orphans.lock() = orphans.collect();
        for draft in store.disk.list()?.iter().filter(|name| name.ends_with(DRAFT_SUFFIX)) {
            store.disk.remove(draft)?;
        }
        Ok((store, replicas))
    }

    /// The replicas whose manifests were damaged at the start.
    pub fn unreadable(&self) -> &[(RegionId, StoreError)] {
        &self.unreadable
    }

    /// Records a replica's state and rows in one durable step. The rows must all be in files.
    pub fn save(&self, region: RegionId, state: Bytes, rows: &RowSet) -> Result<()> {
        self.disk.replace(&format!("{region}{MANIFEST_SUFFIX}"), &seal(&Manifest::new(state, rows)))?;
        self.saved.lock().insert(region, rows.clone());
        Ok(())
    }

    /// Puts a durable note that a replica was dropped in place of its manifest, so that a log without a
    /// manifest is never mistaken for that. Its files go with the next sweep.
    pub fn mark_dropped(&self, region: RegionId) -> Result<()> {
        // A rename is not used, as a power cut in the middle of one could leave neither name.
        self.disk.create(&format!("{region}{DROPPED_SUFFIX}"))?;
        self.disk.sync()?;
        self.remove_manifest(region)
    }

    fn remove_manifest(&self, region: RegionId) -> Result<()> {
        self.disk.remove(&format!("{region}{MANIFEST_SUFFIX}"))?;
        self.disk.sync()?;
        self.saved.lock().remove(&region);
        Ok(())
    }

    /// The replicas that have such a note.
    pub fn dropped(&self) -> Result<Vec<RegionId>> {
        Ok(self.disk.numbered(DROPPED_SUFFIX)?.into_iter().map(RegionId).collect())
    }

    /// Removes the note, once the replica's log is durably gone.
    pub fn forget(&self, region: RegionId) -> Result<()> {
        self.disk.remove(&format!("{region}{DROPPED_SUFFIX}"))
    }

    /// Removes the files that nothing refers to any more.
    pub fn sweep(&self) -> Result<()> {
        let unused: Vec<_> =
            self.segments.lock().extract_if(.., |_, segment| Arc::strong_count(segment) == 1).collect();
        unused.into_iter().try_for_each(|(file, _)| self.disk.remove(&file.to_string()))
    }

    /// Removes the files that a crash left behind. While a manifest is lost, its files are among them.
    pub fn remove_orphans(&self) -> Result<()> {
        let orphans = std::mem::take(&mut *self.orphans.lock());
        orphans.into_iter().try_for_each(|file| self.disk.remove(&file.to_string()))
    }

    /// Up to `length` bytes of a file, for another node. There are none past its end.
    pub fn read_file(&self, id: FileId, offset: u64, length: usize) -> Result<Vec<u8>> {
        let segment = self.segments.lock().get(&id).cloned();
        let file = segment
            .as_deref()
            .and_then(Segment::file)
            .ok_or_else(|| StoreError::Failed(format!("the file {id} is gone")))?;
        file.read_bytes(offset, file.bytes.saturating_sub(offset).min(length as u64) as usize)
    }

    /// Checks a file in full, if it is still here. Damage shows in the rows that refer to it.
    pub fn verify(&self, id: FileId) -> Result<()> {
        let segment = self.segments.lock().get(&id).cloned();
        segment.as_deref().and_then(Segment::file).map_or(Ok(()), SegmentFile::verify)
    }

    /// Begins a new segment file.
    pub fn receive(&self) -> Result<Arrival> {
        let id = FileId(self.next_file.fetch_add(1, Ordering::Relaxed));
        Ok(Arrival {
            id,
            file: self.disk.create(&id.to_string())?,
            is_adopted: false,
            disk: self.disk.clone(),
            length: 0,
        })
    }

    /// A sound file with the same contents as one of another node, if there is one here already.
    pub fn find_copy(&self, name: FileName) -> Option<Checked> {
        let is_same =
            |file: &SegmentFile| file.fingerprint == name.fingerprint && file.damage.get().is_none();
        let found =
            self.segments.lock().values().find(|segment| segment.file().is_some_and(is_same)).cloned();
        found.and_then(|segment| check(segment).ok())
    }

    /// Takes in a finished copy of another node's file.
    pub fn adopt_copy(&self, copy: Arrival) -> Result<Checked> {
        copy.sync()?;
        check(self.adopt(copy)?)
    }

    /// Opens a file that is finished and synced.
    pub(crate) fn adopt(&self, mut arrival: Arrival) -> Result<Arc<Segment>> {
        let segment = self.register(arrival.id)?;
        arrival.is_adopted = true;
        Ok(segment)
    }

    fn load(&self, region: u64) -> Result<(Bytes, RowSet)> {
        let name = format!("{region}{MANIFEST_SUFFIX}");
        let manifest: Manifest = unseal(&name, &self.disk.read(&name)?)?;
        let open = |FileName { id, .. }| {
            let known = self.segments.lock().get(&id).cloned();
            match known.map_or_else(|| self.register(id), Ok) {
                Err(error @ StoreError::Damaged(_)) => {
                    // No new file may take the name of one that is missing.
                    self.next_file.fetch_max(id.0.saturating_add(1), Ordering::Relaxed);
                    Ok(self.keep(SegmentFile::lost(id, error, self.cache.clone())))
                }
                opened => opened,
            }
        };
        let rows = resolve(&manifest, manifest.files().map(open).collect::<Result<_>>()?)?;
        Ok((manifest.state, rows))
    }

    fn register(&self, id: FileId) -> Result<Arc<Segment>> {
        let file = self.disk.open(&id.to_string())?;
        Ok(self.keep(SegmentFile::open(id, file, self.cache.clone())?))
    }

    fn keep(&self, file: SegmentFile) -> Arc<Segment> {
        let (id, segment) = (file.id, Arc::new(Segment::File(file)));
        self.segments.lock().insert(id, segment.clone());
        segment
    }
}

impl RowSet {
    /// What was wrong with each of the files that a read has found to be damaged.
    pub fn damage(&self) -> impl Iterator<Item = &StoreError> {
        self.files().filter_map(|file| file.damage.get())
    }

    /// Reads the files in full, past the cache, and checks their checksums.
    pub fn verify(&self) -> Result<()> {
        self.files().try_for_each(SegmentFile::verify)
    }

    fn files(&self) -> impl Iterator<Item = &SegmentFile> {
        self.parts.iter().filter_map(|part| part.segment.file())
    }
}

fn check(segment: Arc<Segment>) -> Result<Checked> {
    segment.file().map_or(Ok(()), SegmentFile::verify).map(|()| Checked(segment))
}

/// The rows of `manifest`, given the segment of each of its files.
fn resolve(manifest: &Manifest, segments: Vec<Arc<Segment>>) -> Result<RowSet> {
    assert_eq!(manifest.parts.len(), segments.len(), "each part needs its file");
    let parts = manifest.parts.iter().zip(segments).map(|((file, rows, dead), segment)| {
        if rows.start > rows.end || rows.end > segment.index().rows() || !dead.is_sound() {
            return Err(StoreError::damaged(&file.id.to_string(), "it does not fit a manifest"));
        }
        Ok(Part { segment, rows: rows.clone(), dead: dead.clone(), is_sealed: false })
    });
    Ok(RowSet { parts: parts.collect::<Result<_>>()? })
}
