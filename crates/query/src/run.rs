//! What a scan needs of storage, and a reader of one sorted run.

use std::ops::Range;
use std::sync::Arc;

use arrow_array::cast::AsArray;
use arrow_array::new_null_array;
use arrow_array::types::UInt64Type;
use arrow_buffer::ScalarBuffer;
use ninecell_model::{Batch, ColumnId, Key, KeyRef, Schema};
use serde::{Deserialize, Serialize};

use crate::{Bitmap, Meter, Stop};

/// How many loaded families a reader keeps at hand, to spare the shared cache.
const RECENT_MAX: usize = 16;

/// Immutable rows in key order, each key once, in blocks that are loaded one family at a time.
pub trait Blocks {
    /// Where the blocks begin.
    fn index(&self) -> &BlockIndex;

    /// The family that holds `column`, for the rows of one block. There is none if the column is newer.
    fn load(&self, block: usize, column: ColumnId, meter: &Meter) -> Result<Option<Arc<Batch>>, Stop>;

    /// Has the processor begin to fetch what a [`load`](Self::load) of these columns will need.
    fn warm(&self, block: usize, columns: &[ColumnId]);

    /// Drops from `places` some whose head, in the sorted `heads`, no row here has.
    fn sift(&self, heads: &[u64], places: &mut Vec<u32>, meter: &Meter) -> Result<(), Stop>;
}

/// The bounds of a run's blocks.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct BlockIndex {
    ends: Vec<usize>,
    first_heads: Vec<u64>,
    last_heads: Vec<u64>,
}

impl BlockIndex {
    /// Adds a block with these heads, of which there is at least one.
    pub fn push(&mut self, heads: &[u64]) {
        self.ends.push(self.rows() + heads.len());
        self.first_heads.push(heads[0]);
        self.last_heads.push(heads[heads.len() - 1]);
    }

    /// The index of a run of which nothing is known: any key may be in its one block.
    pub fn unknown() -> Self {
        Self { ends: vec![1 << 40], first_heads: vec![0], last_heads: vec![u64::MAX] }
    }

    /// Whether the blocks are in order, each with 1 to `block_rows_max` rows. One that was decoded may not be.
    pub fn is_sound(&self, block_rows_max: usize) -> bool {
        let heads = self.first_heads.iter().zip(&self.last_heads).flat_map(|(first, last)| [first, last]);
        [self.first_heads.len(), self.last_heads.len()] == [self.blocks(); 2]
            && heads.is_sorted()
            && (0..self.blocks()).all(|block| (1..=block_rows_max).contains(&self.rows_of(block).len()))
    }

    /// Whether `rows` are as many as the block has, and their heads, if they have any, are its heads.
    pub fn describes(&self, block: usize, rows: &Batch) -> bool {
        let bounds = [self.first_heads[block], self.last_heads[block]];
        let are_own = |heads: &[u64]| heads.is_sorted() && [heads[0], heads[heads.len() - 1]] == bounds;
        let heads = rows.get(ColumnId::HEAD).map(|heads| heads.as_primitive_opt::<UInt64Type>());
        rows.len() == self.rows_of(block).len()
            && heads.is_none_or(|heads| heads.is_some_and(|heads| are_own(heads.values())))
    }

    /// The number of blocks.
    pub fn blocks(&self) -> usize {
        self.ends.len()
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.ends.last().copied().unwrap_or(0)
    }

    /// The first block whose greatest head is `head` or more. It may be one past the last.
    pub fn block_reaching(&self, head: u64) -> usize {
        self.last_heads.partition_point(|&last| last < head)
    }

    /// The greatest head of a block.
    pub fn last_head(&self, block: usize) -> u64 {
        self.last_heads[block]
    }

    fn block_of(&self, row: usize) -> usize {
        self.ends.partition_point(|&end| end <= row)
    }

    /// The rows of a block.
    pub fn rows_of(&self, block: usize) -> Range<usize> {
        block.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[block]
    }
}

/// A replica's share of some sorted rows.
#[derive(Clone)]
pub struct Run<'a> {
    /// The rows.
    pub blocks: &'a dyn Blocks,
    /// Those that belong to the replica.
    pub rows: Range<usize>,
    /// Those that were replaced or deleted.
    pub dead: &'a Bitmap,
}

impl Run<'_> {
    /// How many of `rows` are alive.
    pub fn live(&self, rows: &Range<usize>) -> usize {
        rows.len() - self.dead.count(rows)
    }
}

/// One block of a run.
#[derive(Debug, Clone, Default)]
pub(crate) struct Block {
    pub(crate) number: usize,
    pub(crate) rows: Range<usize>,
}

/// Reads one run.
pub(crate) struct Reader<'a> {
    pub(crate) run: Run<'a>,
    index: &'a BlockIndex,
    /// Gives the types of the columns that the run lacks.
    pub(crate) schema: Option<&'a Schema>,
    /// The columns that are likely to be read where a search for a key ends.
    pub(crate) expected: &'a [ColumnId],
    pub(crate) meter: &'a Meter,
    block: Block,
    /// The heads that were searched last, and their rows.
    heads: Option<(Range<usize>, ScalarBuffer<u64>)>,
    recent: Vec<(usize, Arc<Batch>)>,
}

impl<'a> Reader<'a> {
    pub(crate) fn new(run: Run<'a>, meter: &'a Meter) -> Self {
        Self {
            index: run.blocks.index(),
            run,
            schema: None,
            expected: &[],
            meter,
            block: Block::default(),
            heads: None,
            recent: Vec::new(),
        }
    }

    /// The block that holds `row`.
    #[inline]
    pub(crate) fn block(&mut self, row: usize) -> Block {
        if !self.block.rows.contains(&row) {
            let number = self.index.block_of(row);
            self.block = Block { number, rows: self.index.rows_of(number) };
        }
        self.block.clone()
    }

    /// The first block whose greatest head is `head` or more, if a row of the run can have that head.
    #[inline]
    pub(crate) fn block_reaching(&self, head: u64) -> Option<Block> {
        let number = self.index.block_reaching(head);
        (*self.index.first_heads.get(number)? <= head)
            .then(|| Block { number, rows: self.index.rows_of(number) })
    }

    pub(crate) fn warm(&self, block: &Block, columns: &[ColumnId]) {
        self.run.blocks.warm(block.number, columns);
    }

    /// The family that holds a column of the key, for each of `blocks`, which are in order.
    pub(crate) fn families(&self, blocks: &[Block], column: ColumnId) -> Result<Vec<Arc<Batch>>, Stop> {
        let mut families = Vec::with_capacity(blocks.len());
        for same in blocks.chunk_by(|a, b| a.number == b.number) {
            families.extend(std::iter::repeat_n(self.load(same[0].number, column)?, same.len()));
        }
        Ok(families)
    }

    #[inline]
    fn load(&self, block: usize, column: ColumnId) -> Result<Arc<Batch>, Stop> {
        self.run.blocks.load(block, column, self.meter)?.map_or_else(|| self.nulls(block, column), Ok)
    }

    /// The family that holds `column`, for the rows of one block.
    pub(crate) fn family(&mut self, block: usize, column: ColumnId) -> Result<&Arc<Batch>, Stop> {
        let known =
            self.recent.iter().rposition(|(own, family)| *own == block && family.get(column).is_some());
        if known.is_none() {
            if self.recent.len() == RECENT_MAX {
                self.recent.remove(0);
            }
            self.recent.push((block, self.load(block, column)?));
        }
        Ok(&self.recent[known.unwrap_or(self.recent.len() - 1)].1)
    }

    #[cold]
    fn nulls(&self, block: usize, id: ColumnId) -> Result<Arc<Batch>, Stop> {
        let column = self.schema.and_then(|schema| schema.get(id));
        let column = column.ok_or_else(|| Stop::Storage(format!("a segment has no column {id}")))?;
        let rows = self.index.rows_of(block).len();
        Ok(Arc::new(Batch::new(rows, vec![(id, new_null_array(&column.data_type.arrow(), rows))])))
    }

    /// Some columns of one block.
    pub(crate) fn columns(&mut self, block: &Block, columns: &[ColumnId]) -> Result<Batch, Stop> {
        let mut arrays = Vec::with_capacity(columns.len());
        while let Some(&first) = columns.get(arrays.len()) {
            let (family, rest) = (self.family(block.number, first)?, &columns[arrays.len()..]);
            arrays.extend(rest.iter().map_while(|&id| Some((id, family.get(id)?.clone()))));
        }
        Ok(Batch::new(block.rows.len(), arrays))
    }

    #[inline]
    pub(crate) fn head(&mut self, row: usize) -> Result<u64, Stop> {
        let (first, heads) = self.heads_around(row)?;
        Ok(heads[row - first])
    }

    pub(crate) fn tail(&mut self, row: usize) -> Result<&[u8], Stop> {
        let block = self.block(row);
        let tails = self.family(block.number, ColumnId::TAIL)?.array(ColumnId::TAIL);
        Ok(tails.as_binary::<i32>().value(row - block.rows.start))
    }

    pub(crate) fn key(&mut self, row: usize) -> Result<Key, Stop> {
        Ok(Key { head: self.head(row)?, tail: self.tail(row)?.to_vec() })
    }

    /// The first of `rows` whose head is `head` or more, or their end.
    pub(crate) fn seek(&mut self, head: u64, rows: &Range<usize>) -> Result<usize, Stop> {
        if rows.is_empty() {
            return Ok(rows.start);
        }
        let at_hand = self.heads.as_ref().filter(|(own, heads)| {
            (own.start <= rows.start || heads[0] < head)
                && (rows.end <= own.end || head <= heads[heads.len() - 1])
        });
        let block_start = match at_hand {
            Some((own, _)) => own.start,
            None => {
                let block = self.index.block_reaching(head);
                if block == self.index.blocks() {
                    return Ok(rows.end);
                }
                let own = self.index.rows_of(block);
                if head <= self.index.first_heads[block] || own.start >= rows.end || own.end <= rows.start {
                    return Ok(own.start.clamp(rows.start, rows.end));
                }
                self.block = Block { number: block, rows: own.clone() };
                self.warm(&self.block, self.expected);
                own.start
            }
        };
        let (first, heads) = self.heads_around(block_start)?;
        let [from, to] = [rows.start, rows.end].map(|row| row.clamp(first, first + heads.len()));
        let mut search = Search::new(&heads[from - first..to - first], head);
        while search.step::<16>() {}
        Ok((from + search.below()).clamp(rows.start, rows.end))
    }

    /// The first of `rows` whose key is `key` or more, or their end.
    pub(crate) fn seek_key(&mut self, key: KeyRef<'_>, rows: &Range<usize>) -> Result<usize, Stop> {
        let first = self.seek(key.head, rows)?;
        self.seek_tail(key, first..rows.end)
    }

    /// The same, where no head of `rows` is less than the key's.
    pub(crate) fn seek_tail(&mut self, key: KeyRef<'_>, rows: Range<usize>) -> Result<usize, Stop> {
        if key.tail.is_empty() {
            return Ok(rows.start);
        }
        let mut is_before =
            |row: usize| Ok::<_, Stop>(self.head(row)? == key.head && self.tail(row)? < key.tail);
        let (mut low, mut step) = (rows.start, 1);
        while low + step <= rows.end && is_before(low + step - 1)? {
            (low, step) = (low + step, step * 2);
        }
        let mut high = rows.end.min(low + step - 1);
        while low < high {
            let middle = low.midpoint(high);
            if is_before(middle)? { low = middle + 1 } else { high = middle }
        }
        Ok(low)
    }

    /// The first row of the block that holds `row`, and the block's heads.
    #[inline]
    fn heads_around(&mut self, row: usize) -> Result<(usize, &[u64]), Stop> {
        if !self.heads.as_ref().is_some_and(|(rows, _)| rows.contains(&row)) {
            let block = self.block(row);
            let heads = self.family(block.number, ColumnId::HEAD)?.array(ColumnId::HEAD);
            let heads = heads.as_primitive::<UInt64Type>().values().clone();
            self.heads = Some((block.rows, heads));
        }
        let (rows, heads) = self.heads.as_ref().expect("they were just loaded");
        Ok((rows.start, heads))
    }
}

/// Counts the sorted heads that are less than one head.
///
/// Heads are seldom in the processor's cache. A binary search waits for memory at every step, whereas the
/// probes of a wider step do not depend on each other, and are fetched together.
pub(crate) struct Search<'a> {
    head: u64,
    /// The heads that are still in question.
    rest: &'a [u64],
    /// How many come before those.
    passed: usize,
}

impl<'a> Search<'a> {
    pub(crate) fn new(heads: &'a [u64], head: u64) -> Self {
        Self { head, rest: heads, passed: 0 }
    }

    /// Keeps one of so many shares of the heads, or returns false if few are left. No branch depends on a head.
    #[inline]
    pub(crate) fn step<const WAYS: usize>(&mut self) -> bool {
        if self.rest.len() < 2 * WAYS.max(4) {
            return false;
        }
        let share = self.rest.len() / WAYS;
        let passed =
            share * (1..WAYS).map(|way| usize::from(self.rest[way * share] < self.head)).sum::<usize>();
        self.rest = &self.rest[passed..][..self.rest.len() - (WAYS - 1) * share];
        self.passed += passed;
        true
    }

    /// The result.
    #[inline]
    pub(crate) fn below(&self) -> usize {
        self.passed + self.rest.iter().filter(|&&own| own < self.head).count()
    }
}
