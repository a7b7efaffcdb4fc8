//! Writes a segment file. Its layout is described beside the reader.

use std::sync::Arc;

use arrow_array::UInt64Array;
use ninecell_model::{Batch, ColumnId};

use crate::envelope::seal;
use crate::segment::{BLOCK_BYTES_MAX, BLOCK_ROWS_MAX, Chunk, Footer, GROUP_BLOCKS};
use crate::{Arrival, Result, presence};

const BUFFER_BYTES: usize = 1 << 20;

pub(crate) struct SegmentWriter<'a> {
    file: &'a mut Arrival,
    buffer: Vec<u8>,
    offset: u64,
    families: Vec<Vec<ColumnId>>,
    footer: Footer,
    /// The heads of the blocks that have no filter yet.
    heads: Vec<u64>,
}

impl<'a> SegmentWriter<'a> {
    pub(crate) fn new(file: &'a mut Arrival, families: Vec<Vec<ColumnId>>) -> Self {
        Self { file, buffer: Vec::new(), offset: 0, families, footer: Footer::default(), heads: Vec::new() }
    }

    /// Appends rows whose keys come after all earlier ones.
    pub(crate) fn append(&mut self, rows: &Batch) -> Result<()> {
        let even_share = rows.len().div_ceil(rows.len().div_ceil(BLOCK_ROWS_MAX).max(1));
        for block in rows.chunks(even_share, BLOCK_BYTES_MAX) {
            if self.footer.families.is_empty() {
                self.footer.families =
                    self.families.iter().map(|ids| block.select(ids).slice(0..0)).collect();
            }
            for family in 0..self.families.len() {
                let chunk = self.put(&block.select(&self.families[family]));
                self.footer.chunks.push(chunk);
            }
            self.footer.index.push(block.unsigned(ColumnId::HEAD));
            self.heads.extend_from_slice(block.unsigned(ColumnId::HEAD));
            if self.footer.index.blocks().is_multiple_of(GROUP_BLOCKS) {
                self.end_group();
            }
            if self.buffer.len() >= BUFFER_BYTES {
                self.file.append(&self.buffer)?;
                self.buffer.clear();
            }
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        if !self.heads.is_empty() {
            self.end_group();
        }
        let footer = seal(&self.footer);
        self.buffer.extend_from_slice(&footer);
        self.buffer.extend((footer.len() as u32).to_le_bytes());
        self.file.append(&self.buffer)?;
        self.file.sync()
    }

    fn end_group(&mut self) {
        let words = UInt64Array::from(presence::build(&self.heads));
        let chunk = self.put(&Batch::new(words.len(), vec![(ColumnId::HEAD, Arc::new(words))]));
        self.footer.filters.push(chunk);
        self.heads.clear();
    }

    fn put(&mut self, rows: &Batch) -> Chunk {
        let bytes = rows.pack().0;
        let chunk =
            Chunk { offset: self.offset, length: bytes.len() as u32, checksum: crc32fast::hash(&bytes) };
        self.buffer.extend_from_slice(&bytes);
        self.offset += bytes.len() as u64;
        chunk
    }
}
