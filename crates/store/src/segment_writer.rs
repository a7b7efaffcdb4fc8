//! Writes a segment file. Its layout is described beside the reader.

use std::sync::Arc;

use arrow_array::UInt64Array;
use ninecell_model::{Batch, ColumnId};

use crate::envelope::seal;
use crate::segment::{BLOCK_BYTES_MAX, BLOCK_ROWS_MAX, Chunk, Footer, GROUP_BLOCKS};
use crate::{Arrival, Result, presence};

/// The system reads ahead by hundreds of kilobytes, so a family's chunks must lie together for longer than that.
const STRIPE_BYTES: usize = 16 << 20;

pub(crate) struct SegmentWriter<'a> {
    file: &'a mut Arrival,
    families: Vec<Vec<ColumnId>>,
    footer: Footer,
    /// The unwritten chunks of each family, and then the filters. Their offsets are from the start of these.
    stripe: Vec<Vec<u8>>,
    /// How many chunks and filters are in the file.
    written: (usize, usize),
    /// The heads of the blocks that have no filter yet.
    heads: Vec<u64>,
}

impl<'a> SegmentWriter<'a> {
    pub(crate) fn new(file: &'a mut Arrival, families: Vec<Vec<ColumnId>>) -> Self {
        let stripe = vec![Vec::new(); families.len() + 1];
        Self { file, families, footer: Footer::default(), stripe, written: (0, 0), heads: Vec::new() }
    }

    /// Appends rows whose keys come after all earlier ones.
    pub(crate) fn append(&mut self, rows: &Batch) -> Result<()> {
        let even_share = rows.len().div_ceil(rows.len().div_ceil(BLOCK_ROWS_MAX).max(1));
        for block in rows.chunks(even_share, BLOCK_BYTES_MAX) {
            if self.footer.families.is_empty() {
                self.footer.families =
                    self.families.iter().map(|ids| block.select(ids).slice(0..0)).collect();
            }
            for (ids, bytes) in self.families.iter().zip(&mut self.stripe) {
                self.footer.chunks.push(put(bytes, &block.select(ids)));
            }
            self.footer.index.push(block.unsigned(ColumnId::HEAD));
            self.heads.extend_from_slice(block.unsigned(ColumnId::HEAD));
            if self.footer.index.blocks().is_multiple_of(GROUP_BLOCKS) {
                self.end_group();
            }
            if self.stripe.iter().map(Vec::len).sum::<usize>() >= STRIPE_BYTES {
                self.end_stripe()?;
            }
        }
        Ok(())
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        if !self.heads.is_empty() {
            self.end_group();
        }
        self.end_stripe()?;
        let mut footer = seal(&self.footer);
        footer.extend((footer.len() as u32).to_le_bytes());
        self.file.append(&footer)?;
        self.file.sync()
    }

    fn end_group(&mut self) {
        let words = UInt64Array::from(presence::build(&self.heads));
        let filter = Batch::new(words.len(), vec![(ColumnId::HEAD, Arc::new(words))]);
        self.footer.filters.push(put(&mut self.stripe[self.families.len()], &filter));
        self.heads.clear();
    }

    fn end_stripe(&mut self) -> Result<()> {
        let Footer { chunks, filters, .. } = &mut self.footer;
        let mut starts = Vec::new();
        for bytes in &mut self.stripe {
            starts.push(self.file.length());
            self.file.append(&std::mem::take(bytes))?;
        }
        let (families, filter) = starts.split_at(self.families.len());
        let chunk_starts = chunks[self.written.0..].iter_mut().zip(families.iter().cycle());
        let filter_starts = filters[self.written.1..].iter_mut().zip(filter.iter().cycle());
        chunk_starts.chain(filter_starts).for_each(|(chunk, start)| chunk.offset += start);
        self.written = (chunks.len(), filters.len());
        Ok(())
    }
}

fn put(stripe: &mut Vec<u8>, rows: &Batch) -> Chunk {
    let bytes = rows.pack().0;
    let (offset, length) = (stripe.len() as u64, bytes.len() as u32);
    stripe.extend_from_slice(&bytes);
    Chunk { offset, length, checksum: crc32fast::hash(&bytes) }
}
