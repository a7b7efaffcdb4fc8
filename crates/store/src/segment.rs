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
use serde::{Deserialize, Deserializer, Serialize};

use crate::cache::{Cache, Slots};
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
    /// Each column, in order, with the number of its family.
    homes: Vec<(ColumnId, usize)>,
    /// For the chunks, and then the filters.
    slots: Slots,
    pub(crate) damage: OnceLock<StoreError>,
}

impl Segment {
    /// `rows` is in key order, and not empty.
    pub(crate) fn in_memory(rows: Batch) -> Self {
        let mut index = BlockIndex::default();
        index.push(rows.unsigned(ColumnId::HEAD));
        Self::Memory { bytes: rows.bytes(), rows: Arc::new(rows), index, filter: OnceLock::new() }
    }

    /// Caches the families that were mostly cached in the segments that this one replaces, as far as there is
    /// room. Otherwise the requests that follow a compaction would all wait for the disk.
    pub(crate) fn succeed<'a>(&self, inputs: impl Iterator<Item = &'a Segment> + Clone) {
        let (Some(file), meter) = (self.file(), Meter::new(Pace::Patient)) else { return };
        for &(column, _) in file.footer.families.iter().filter_map(|family| family.columns().first()) {
            let cached = inputs.clone().filter_map(Segment::file).map(|input| input.cached_rows(column));
            if 2 * cached.sum::<usize>() >= self.index().rows() {
                let mut blocks = (0..self.index().blocks()).take_while(|_| file.slots.has_room());
                // A read that fails marks the segment as damaged, and the rebuild sees to that.
                let _ = blocks.try_for_each(|block| self.load(block, column, &meter).map(drop));
            }
        }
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
                meter.note(|| ((0, Arc::as_ptr(rows) as u64), read));
                return Ok(rows.get(column).map(|_| rows.clone()));
            }
            Self::File(file) => file,
        };
        let Some(family) = file.home(column) else { return file.handle().map(|_| None).map_err(Stop::from) };
        let Footer { families, index, .. } = &file.footer;
        let fits = |rows: &Batch| is_like(rows, &families[family]) && index.describes(block, rows);
        file.fetch(block * families.len() + family, column, fits, meter).map(Some)
    }

    fn warm(&self, block: usize, columns: &[ColumnId]) {
        let Some(file) = self.file() else { return };
        let mut last = None;
        for family in columns.iter().filter_map(|&column| file.home(column)) {
            if last.replace(family) != Some(family) {
                file.slots.warm(block * file.footer.families.len() + family);
            }
        }
    }

    fn sift(&self, heads: &[u64], places: &mut Vec<u32>, meter: &Meter) -> Result<(), Stop> {
        let file = match self {
            Self::File(file) => file,
            Self::Memory { rows, filter, .. } => {
                let words = filter.get_or_init(|| presence::build(rows.unsigned(ColumnId::HEAD)));
                let all = 0..places.len();
                let kept = presence::sift(words, heads, places, all, 0);
                places.truncate(kept);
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
            let filter = file.fetch(file.footer.chunks.len() + group, ColumnId::HEAD, is_filter, meter)?;
            let end = next + places[next..].partition_point(|&place| heads[place as usize] <= last_head);
            kept = presence::sift(filter.unsigned(ColumnId::HEAD), heads, places, next..end, kept);
            next = end;
        }
        places.truncate(kept);
        Ok(())
    }
}

impl SegmentFile {
    pub(crate) fn open(id: FileId, file: Box<dyn DiskFile>, cache: Arc<Cache>) -> Result<Self> {
        let (bytes, (footer, fingerprint)) = (file.size()?, Footer::read(&id.to_string(), file.as_ref())?);
        let families = footer.families.iter().enumerate();
        let mut homes: Vec<_> = families
            .flat_map(|(number, family)| family.columns().iter().map(move |&(id, _)| (id, number)))
            .collect();
        homes.sort_unstable();
        let slots = Slots::new(cache, footer.chunks.len() + footer.filters.len());
        Ok(Self { id, file: Ok(file), bytes, fingerprint, footer, homes, slots, damage: OnceLock::new() })
    }

    /// Stands in for a file that could not be opened. Every read of it fails with `error`.
    pub(crate) fn lost(id: FileId, error: StoreError, cache: Arc<Cache>) -> Self {
        let footer = Footer { index: BlockIndex::unknown(), ..Footer::default() };
        let (file, homes, slots) = (Err(error.clone()), Vec::new(), Slots::new(cache, 0));
        Self { id, file, bytes: 0, fingerprint: 0, footer, homes, slots, damage: error.into() }
    }

    /// The number of the family that holds `column`.
    #[inline]
    fn home(&self, column: ColumnId) -> Option<usize> {
        self.homes.binary_search_by_key(&column, |&(id, _)| id).ok().map(|place| self.homes[place].1)
    }

    /// The rows for which `column` is cached.
    fn cached_rows(&self, column: ColumnId) -> usize {
        let (Some(family), Footer { families, index, .. }) = (self.home(column), &self.footer) else {
            return 0;
        };
        let cached = (0..index.blocks()).filter(|block| self.slots.has(block * families.len() + family));
        cached.map(|block| index.rows_of(block).len()).sum()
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

    /// The chunk of this number, which holds `column`. It is damaged unless it `fits` the footer.
    #[inline]
    fn fetch(
        &self,
        number: usize,
        column: ColumnId,
        fits: impl Fn(&Batch) -> bool,
        meter: &Meter,
    ) -> Result<Arc<Batch>, Stop> {
        let cached = self.slots.get(number);
        meter.note(|| {
            let Chunk { offset, length, .. } = self.footer.chunk(number);
            let (bytes, uncached_bytes) = (length.into(), if cached.is_some() { 0 } else { length.into() });
            ((self.id.0, offset), Read { column: Some(column), bytes, uncached_bytes })
        });
        cached.map_or_else(|| self.decode(number, &fits, meter), Ok)
    }

    #[cold]
    fn decode(
        &self,
        number: usize,
        fits: &dyn Fn(&Batch) -> bool,
        meter: &Meter,
    ) -> Result<Arc<Batch>, Stop> {
        if meter.pace() == Pace::Brief {
            return Err(Stop::WouldBlock);
        }
        let decoded = match Packed(self.read(self.footer.chunk(number))?.into())
            .unpack_within(CHUNK_BYTES_MAX)
        {
            Ok(decoded) if fits(&decoded) => Arc::new(decoded),
            _ => {
                let error = StoreError::damaged(&self.id.to_string(), "a chunk is not what the footer says");
                return Err(self.blame(error).into());
            }
        };
        if meter.pace() == Pace::Patient {
            self.slots.fill(number, decoded.clone());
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

    /// The filters are numbered after the other chunks.
    fn chunk(&self, number: usize) -> Chunk {
        number.checked_sub(self.chunks.len()).map_or_else(|| self.chunks[number], |group| self.filters[group])
    }

    fn all_chunks(&self) -> impl Iterator<Item = Chunk> {
        self.chunks.iter().chain(&self.filters).copied()
    }
}
