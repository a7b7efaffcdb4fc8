//! Segments: immutable runs of rows in key order, in a file or in memory.
//!
//! ```text
//! file = chunk* footer footer_length:u32
//! ```
//!
//! A chunk is one family of one block, as a packed batch, and is the unit that is read, checked and
//! cached. The heads, the tails and the versions are families of their own. Each group of blocks has a
//! chunk with a Bloom filter of their heads. The chunks lie in stripes of many blocks, family by family.
//! The footer lists the families, the bounds of each block, and the place and checksum of each chunk.
//!
//! A segment remembers the first read that failed, so that every replica that shares it learns of the damage.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::UInt64Type;
use ninecell_model::wire::Read;
use ninecell_model::{Batch, ColumnId, Packed, Schema};
use ninecell_query::{BlockIndex, Blocks, Meter, Pace, Stop};
use quick_cache::Weighter;
use serde::{Deserialize, Deserializer, Serialize};

use crate::envelope::{HEADER_BYTES, check_mark, unseal, verify};
use crate::{DiskFile, Result, StoreError, presence};

pub(crate) const BLOCK_ROWS_MAX: usize = 2_048;
/// A block ends at a megabyte, unless its first row is larger.
pub(crate) const BLOCK_BYTES_MAX: usize = 1 << 20;
const CHUNK_BYTES_MAX: usize = 4 * BLOCK_BYTES_MAX;
/// How many blocks share a Bloom filter.
pub(crate) const GROUP_BLOCKS: usize = 16;

/// Names a segment file on one node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FileId(pub(crate) u64);

impl FileId {
    pub(crate) const SUFFIX: &str = ".segment";
}

impl fmt::Display for FileId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.0, Self::SUFFIX)
    }
}

/// Decoded chunks, by file and offset.
pub(crate) type Cache = quick_cache::sync::Cache<(FileId, u64), Arc<Batch>, DecodedBytes>;

#[derive(Clone)]
pub(crate) struct DecodedBytes;

impl Weighter<(FileId, u64), Arc<Batch>> for DecodedBytes {
    fn weight(&self, _: &(FileId, u64), chunk: &Arc<Batch>) -> u64 {
        (chunk.bytes() + 256 * (1 + chunk.columns().len())) as u64
    }
}

#[derive(Debug, Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Chunk {
    pub(crate) offset: u64,
    pub(crate) length: u32,
    pub(crate) checksum: u32,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Footer {
    /// Each is a batch without rows, which names the columns and their types.
    #[serde(deserialize_with = "without_rows")]
    pub(crate) families: Vec<Batch>,
    pub(crate) index: BlockIndex,
    /// For each block, a chunk for each family.
    pub(crate) chunks: Vec<Chunk>,
    pub(crate) filters: Vec<Chunk>,
}

pub(crate) enum Segment {
    /// One block of one family.
    Memory {
        rows: Arc<Batch>,
        index: BlockIndex,
        bytes: usize,
        /// Built by the first lookup.
        filter: OnceLock<Vec<u64>>,
    },
    File(SegmentFile),
}

pub(crate) struct SegmentFile {
    pub(crate) id: FileId,
    /// The error is why it could not be opened.
    file: Result<Box<dyn DiskFile>>,
    pub(crate) bytes: u64,
    /// A hash of the footer, which has the checksums of all the rest. A copy on another node has the same.
    pub(crate) fingerprint: u64,
    footer: Footer,
    cache: Arc<Cache>,
    pub(crate) damage: OnceLock<StoreError>,
}

impl Segment {
    /// `rows` is in key order, and not empty.
    pub(crate) fn in_memory(rows: Batch) -> Self {
        let mut index = BlockIndex::default();
        index.push(rows.unsigned(ColumnId::HEAD));
        Self::Memory { bytes: rows.bytes(), rows: Arc::new(rows), index, filter: OnceLock::new() }
    }

    pub(crate) fn file(&self) -> Option<&SegmentFile> {
        match self {
            Self::Memory { .. } => None,
            Self::File(file) => Some(file),
        }
    }
}

impl Blocks for Segment {
    fn index(&self) -> &BlockIndex {
        match self {
            Self::Memory { index, .. } => index,
            Self::File(file) => &file.footer.index,
        }
    }

    fn load(&self, block: usize, column: ColumnId, meter: &Meter) -> Result<Option<Arc<Batch>>, Stop> {
        let file = match self {
            Self::Memory { rows, bytes, .. } => {
                let read = Read { column: None, bytes: *bytes as u64, uncached_bytes: 0 };
                meter.note((0, Arc::as_ptr(rows) as u64), read);
                return Ok(rows.get(column).map(|_| rows.clone()));
            }
            Self::File(file) => file,
        };
        let Footer { families, chunks, .. } = &file.footer;
        file.handle()?;
        let fetch = |family: usize| {
            let fits =
                |rows: &Batch| is_like(rows, &families[family]) && file.footer.index.describes(block, rows);
            file.fetch(chunks[block * families.len() + family], column, fits, meter)
        };
        families.iter().position(|family| family.get(column).is_some()).map(fetch).transpose()
    }

    fn sift(&self, heads: &[u64], places: &mut Vec<u32>, meter: &Meter) -> Result<(), Stop> {
        let file = match self {
            Self::File(file) => file,
            Self::Memory { rows, filter, .. } => {
                let words = filter.get_or_init(|| presence::build(rows.unsigned(ColumnId::HEAD)));
                places.retain(|&place| presence::may_hold(words, heads[place as usize]));
                return Ok(());
            }
        };
        file.handle()?;
        let index = &file.footer.index;
        let (mut next, mut kept) = (0, 0);
        while let Some(&first) = places.get(next) {
            // If any row has a head, then one in the first block that reaches it does.
            let block = index.block_reaching(heads[first as usize]);
            if block == index.blocks() {
                break;
            }
            let group = block / GROUP_BLOCKS;
            let last_head = index.last_head(index.blocks().min((group + 1) * GROUP_BLOCKS) - 1);
            let filter = file.fetch(file.footer.filters[group], ColumnId::HEAD, is_filter, meter)?;
            let words = filter.unsigned(ColumnId::HEAD);
            while let Some(&place) = places.get(next).filter(|&&place| heads[place as usize] <= last_head) {
                places[kept] = place;
                kept += usize::from(presence::may_hold(words, heads[place as usize]));
                next += 1;
            }
        }
        places.truncate(kept);
        Ok(())
    }
}

impl SegmentFile {
    pub(crate) fn open(id: FileId, file: Box<dyn DiskFile>, cache: Arc<Cache>) -> Result<Self> {
        let (bytes, (footer, fingerprint)) = (file.size()?, Footer::read(&id.to_string(), file.as_ref())?);
        Ok(Self { id, file: Ok(file), bytes, fingerprint, footer, cache, damage: OnceLock::new() })
    }

    /// Stands in for a file that could not be opened. Every read of it fails with `error`.
    pub(crate) fn lost(id: FileId, error: StoreError, cache: Arc<Cache>) -> Self {
        let footer = Footer { index: BlockIndex::unknown(), ..Footer::default() };
        Self { id, file: Err(error.clone()), bytes: 0, fingerprint: 0, footer, cache, damage: error.into() }
    }

    /// Reads the footer and every chunk from the disk, and checks their checksums.
    pub(crate) fn verify(&self) -> Result<()> {
        Footer::read(&self.id.to_string(), self.handle()?).map_err(|error| self.blame(error))?;
        self.footer.all_chunks().try_for_each(|chunk| self.read(chunk).map(drop))
    }

    /// Whether the file groups its columns as `schema` does. Columns that it lacks are no reason to differ.
    pub(crate) fn is_grouped_as(&self, schema: &Schema) -> bool {
        let ids = |family: &Batch| family.columns().iter().map(|(id, _)| *id).collect();
        let stored: HashSet<Vec<_>> = self.footer.families.iter().map(ids).collect();
        let last = stored.iter().flatten().filter(|&&id| schema.get(id).is_some()).max();
        schema.families().iter().all(|family| {
            let present = &family.columns[..family.columns.partition_point(|id| Some(id) <= last)];
            present.is_empty() || stored.contains(present)
        })
    }

    /// The chunk that holds `column`. It is damaged unless it `fits` the footer.
    fn fetch(
        &self,
        chunk: Chunk,
        column: ColumnId,
        fits: impl Fn(&Batch) -> bool,
        meter: &Meter,
    ) -> Result<Arc<Batch>, Stop> {
        let key = (self.id, chunk.offset);
        let (cached, bytes) = (self.cache.get(&key), chunk.length.into());
        let uncached_bytes = if cached.is_some() { 0 } else { bytes };
        meter.note((self.id.0, chunk.offset), Read { column: Some(column), bytes, uncached_bytes });
        if let Some(cached) = cached {
            return Ok(cached);
        }
        if meter.pace() == Pace::Brief {
            return Err(Stop::WouldBlock);
        }
        let decoded = match Packed(self.read(chunk)?.into()).unpack_within(CHUNK_BYTES_MAX) {
            Ok(decoded) if fits(&decoded) => Arc::new(decoded),
            _ => {
                let error = StoreError::damaged(&self.id.to_string(), "a chunk is not what the footer says");
                return Err(self.blame(error).into());
            }
        };
        if meter.pace() == Pace::Patient {
            self.cache.insert(key, decoded.clone());
        }
        Ok(decoded)
    }

    fn read(&self, chunk: Chunk) -> Result<Vec<u8>> {
        let bytes = self.read_bytes(chunk.offset, chunk.length as usize)?;
        verify(&self.id.to_string(), &bytes, chunk.checksum).map_err(|error| self.blame(error))?;
        Ok(bytes)
    }

    /// Some bytes of the file, unchecked.
    pub(crate) fn read_bytes(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        self.handle()?.read(offset, length).map_err(|error| self.blame(error))
    }

    fn handle(&self) -> Result<&dyn DiskFile> {
        self.file.as_deref().map_err(StoreError::clone)
    }

    /// Marks the segment as damaged, and returns the first error that did so.
    fn blame(&self, error: StoreError) -> StoreError {
        self.damage.get_or_init(|| StoreError::Damaged(error.to_string())).clone()
    }
}

fn without_rows<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Batch>, D::Error> {
    let unpack = |family: Packed| family.unpack_within(0).map_err(serde::de::Error::custom);
    Vec::deserialize(deserializer)?.into_iter().map(unpack).collect()
}

fn is_like(rows: &Batch, family: &Batch) -> bool {
    let [own, expected] =
        [rows, family].map(|batch| batch.columns().iter().map(|(id, array)| (id, array.data_type())));
    own.eq(expected)
}

fn is_filter(words: &Batch) -> bool {
    let numbers = words.get(ColumnId::HEAD).and_then(|array| array.as_primitive_opt::<UInt64Type>());
    numbers.is_some_and(|numbers| !numbers.is_empty())
}

impl Footer {
    /// The footer, and its hash.
    fn read(name: &str, file: &dyn DiskFile) -> Result<(Self, u64)> {
        let too_short = || StoreError::damaged(name, "it is too short");
        let end = file.size()?.checked_sub(4).ok_or_else(too_short)?;
        let length = u32::from_le_bytes(file.read(end, 4)?.try_into().map_err(|_| too_short())?);
        let start = end.checked_sub(length.into()).ok_or_else(too_short)?;
        // A wrong length could otherwise have most of a large file read into memory.
        check_mark(name, &file.read(start, HEADER_BYTES.min(length as usize))?)?;
        let bytes = file.read(start, length as usize)?;
        let footer: Self = unseal(name, &bytes)?;
        let blocks = footer.index.blocks();
        let is_sound = footer.index.is_sound(BLOCK_ROWS_MAX)
            && footer.chunks.len() == blocks * footer.families.len()
            && footer.filters.len() == blocks.div_ceil(GROUP_BLOCKS)
            && footer.all_chunks().all(|chunk| chunk.offset.saturating_add(chunk.length.into()) <= start);
        is_sound
            .then(|| (footer, xxhash_rust::xxh3::xxh3_64(&bytes)))
            .ok_or_else(|| StoreError::damaged(name, "its footer contradicts itself"))
    }

    fn all_chunks(&self) -> impl Iterator<Item = Chunk> {
        self.chunks.iter().chain(&self.filters).copied()
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        for chunk in self.footer.all_chunks() {
            self.cache.remove(&(self.id, chunk.offset));
        }
    }
}
