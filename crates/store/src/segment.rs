//! Segments: immutable runs of rows in key order, in a file or in memory.
//!
//! ```text
//! file = chunk* footer footer_length:u32
//! ```
//!
//! A chunk is one family of one block, as a packed batch, and is the unit that is read, checked and
//! cached. The heads, the tails and the versions are families of their own. After each group of blocks
//! comes a chunk with a Bloom filter of their heads. The footer lists the families, the bounds of each
//! block, and the place and checksum of each chunk.

use std::collections::HashSet;
use std::fmt;
use std::sync::{Arc, OnceLock};

use ninecell_model::wire::Read;
use ninecell_model::{Batch, ColumnId, Packed, Schema};
use ninecell_query::{BlockIndex, Blocks, Meter, Pace, Stop};
use quick_cache::Weighter;
use serde::{Deserialize, Serialize};

use crate::envelope::{unseal, verify};
use crate::{DiskFile, Result, StoreError, presence};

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
    pub(crate) families: Vec<Vec<ColumnId>>,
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
    pub(crate) file: Box<dyn DiskFile>,
    footer: Footer,
    cache: Arc<Cache>,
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
        let family = families.iter().position(|family| family.contains(&column));
        family.map(|family| file.fetch(chunks[block * families.len() + family], column, meter)).transpose()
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
            let filter = file.fetch(file.footer.filters[group], ColumnId::HEAD, meter)?;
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
        let name = id.to_string();
        let too_short = || StoreError::damaged(&name, "it is too short");
        let end = file.size()?.checked_sub(4).ok_or_else(too_short)?;
        let length = u32::from_le_bytes(file.read(end, 4)?.try_into().map_err(|_| too_short())?);
        let start = end.checked_sub(length.into()).ok_or_else(too_short)?;
        let footer = unseal(&name, &file.read(start, length as usize)?)?;
        Ok(Self { id, file, footer, cache })
    }

    /// Reads every chunk and checks its checksum.
    pub(crate) fn verify(&self) -> Result<()> {
        self.chunks().try_for_each(|chunk| self.read(chunk).map(drop))
    }

    fn chunks(&self) -> impl Iterator<Item = Chunk> {
        self.footer.chunks.iter().chain(&self.footer.filters).copied()
    }

    /// Whether the file groups its columns as `schema` does. Columns that it lacks are no reason to differ.
    pub(crate) fn is_grouped_as(&self, schema: &Schema) -> bool {
        let stored: HashSet<_> = self.footer.families.iter().map(Vec::as_slice).collect();
        let last = stored.iter().copied().flatten().filter(|&&id| schema.get(id).is_some()).max();
        schema.families().iter().all(|family| {
            let present = &family.columns[..family.columns.partition_point(|id| Some(id) <= last)];
            present.is_empty() || stored.contains(present)
        })
    }

    /// The chunk that holds `column`.
    fn fetch(&self, chunk: Chunk, column: ColumnId, meter: &Meter) -> Result<Arc<Batch>, Stop> {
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
        let decoded = Packed(self.read(chunk)?.into()).unpack();
        let decoded = Arc::new(decoded.map_err(|error| StoreError::damaged(&self.id.to_string(), error))?);
        if meter.pace() == Pace::Patient {
            self.cache.insert(key, decoded.clone());
        }
        Ok(decoded)
    }

    fn read(&self, chunk: Chunk) -> Result<Vec<u8>> {
        let bytes = self.file.read(chunk.offset, chunk.length as usize)?;
        verify(&self.id.to_string(), &bytes, chunk.checksum)?;
        Ok(bytes)
    }
}

impl Drop for SegmentFile {
    fn drop(&mut self) {
        for chunk in self.chunks() {
            self.cache.remove(&(self.id, chunk.offset));
        }
    }
}
