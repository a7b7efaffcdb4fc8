//! Merges a replica's newest runs into one segment file, without their dead rows.
//!
//! A compaction always takes every run in memory, so it is also the flush. It works on the rows as they
//! were when it began, while writes and splits go on, though not merges, and then catches up with them:
//!
//! ```text
//! begin ---- run (writes the file) ---- finish (clips it to the span, repeats the deletes)
//! ```

use ninecell_model::{ColumnId, Schema, Span};
use ninecell_query::{Blocks, Meter, Pace, Place, Scan};

use crate::rows::Part;
use crate::segment_writer::SegmentWriter;
use crate::{Result, RowSet, Store};

/// The rows of each run that are merged at a time.
const STEP_ROWS: usize = 8_192;
/// A file this small costs less to merge at once than to search.
const TINY_FILE_ROWS: usize = 8_192;

/// How much a compaction may rewrite for the sake of fewer runs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// Write only the rows in memory.
    Flush,
    /// Writes are arriving, so rewrite each row seldom: about once for each fourfold growth.
    Steady,
    /// The replica is quiet, so favour reads.
    Thorough,
    /// Rewrite every row, as the table's families have changed.
    Regroup,
}

/// A merge of some runs.
pub struct Compaction {
    /// The rows when the compaction began.
    before: RowSet,
    first_input: usize,
    output: Option<Part>,
}

/// The oldest of some runs that `is_due`, given its size and the size of all newer ones.
pub(crate) fn due_from(sizes: &[usize], is_due: impl Fn(usize, usize) -> bool) -> Option<usize> {
    let mut newer: usize = sizes.iter().sum();
    sizes.iter().position(|&size| {
        newer -= size;
        newer > 0 && is_due(size, newer)
    })
}

impl RowSet {
    /// Whether a compaction would change anything.
    pub fn needs_compaction(&self, effort: Effort) -> bool {
        self.first_input(effort) < self.parts.len()
    }

    /// About how large a file a compaction would write.
    pub fn compaction_bytes(&self, effort: Effort) -> u64 {
        let inputs = self.parts[self.first_input(effort)..].iter();
        self.fresh_bytes() as u64 + inputs.filter_map(Part::file_bytes).sum::<u64>()
    }

    fn first_input(&self, effort: Effort) -> usize {
        let files = self.parts.iter().take_while(|part| part.segment.file().is_some()).count();
        let sizes: Vec<_> = self.parts.iter().map(Part::live).collect();
        // Rows that are dead, or that a split gave away, make a file worth rewriting by itself.
        let wasteful = |tenths_live: usize| {
            self.parts
                .iter()
                .zip(&sizes)
                .position(|(part, live)| 10 * live < tenths_live * part.segment.index().rows())
        };
        let due = match effort {
            Effort::Flush => [None, None],
            Effort::Regroup => [Some(0), None],
            Effort::Steady => {
                [due_from(&sizes, |size, newer| size <= TINY_FILE_ROWS || 3 * size <= newer), wasteful(4)]
            }
            Effort::Thorough => {
                [due_from(&sizes, |size, newer| size <= TINY_FILE_ROWS || size <= 32 * newer), wasteful(8)]
            }
        };
        due.into_iter().flatten().fold(files, usize::min)
    }
}

impl Compaction {
    /// Chooses the runs. Only one compaction of a replica may be under way.
    pub fn begin(rows: &mut RowSet, effort: Effort) -> Self {
        let first_input = rows.first_input(effort);
        for (place, part) in rows.parts.iter_mut().enumerate() {
            part.is_sealed = place >= first_input;
        }
        Self { before: rows.clone(), first_input, output: None }
    }

    /// Writes the file, and returns the rows as they were at the beginning, all of them now in files.
    pub fn run(&mut self, store: &Store, schema: Option<&Schema>) -> Result<RowSet> {
        let (kept, inputs) = self.before.parts.split_at(self.first_input);
        let meter = Meter::new(Pace::Sweeping);
        let scan = Scan::new(inputs.iter().map(Part::run), &meter);
        let mut rest = scan.everything();
        if let Some(schema) = schema.filter(|_| scan.live(&rest) > 0) {
            let mut scan = scan.of(schema);
            let system = [ColumnId::HEAD, ColumnId::TAIL, ColumnId::VERSION].map(|id| vec![id]);
            let declared = schema.families().iter().map(|family| family.columns.clone());
            let families: Vec<_> = system.into_iter().chain(declared).collect();
            let columns = families.concat();
            let mut file = store.receive()?;
            let mut writer = SegmentWriter::new(&mut file, families);
            let mut places = Vec::new();
            while !rest.is_empty() || !places.is_empty() {
                while !rest.is_empty() && places.len() < STEP_ROWS {
                    let step = scan.take_first(&mut rest, STEP_ROWS)?;
                    scan.list(&step, &mut places)?;
                }
                let rows = scan.gather_some(&places, &columns)?;
                writer.append(&rows)?;
                places.drain(..rows.len());
            }
            writer.finish()?;
            let output = store.adopt(file)?;
            output.succeed(inputs.iter().map(|part| part.segment.as_ref()));
            self.output = Some(Part::whole(output));
        }
        Ok(RowSet { parts: kept.iter().chain(&self.output).cloned().collect() })
    }

    /// The rows as they are `now`, when the replica's keys are `span`, with the file in place of its inputs.
    pub fn finish(self, now: &RowSet, span: &Span) -> Result<RowSet> {
        let meter = Meter::new(Pace::Patient);
        let mut output = RowSet { parts: self.output.into_iter().collect() }.clipped(span, &meter)?;
        let input_of = |part: &Part| {
            self.before.parts[self.first_input..].iter().find(|input| input.holds(&part.segment, &part.rows))
        };
        for (part, input) in now.parts.iter().filter_map(|part| Some((part, input_of(part)?))) {
            let mut died: Vec<_> = part.dead.since(&input.dead).map(|row| Place { run: 0, row }).collect();
            let mut scan = Scan::new([input.run()], &meter);
            while !died.is_empty() {
                let keys = scan.gather_some(&died, &[ColumnId::HEAD, ColumnId::TAIL])?;
                output.remove(keys.keys(), &meter)?;
                died.drain(..keys.len());
            }
        }
        let (files, fresh): (Vec<_>, Vec<_>) = now
            .parts
            .iter()
            .filter(|part| input_of(part).is_none())
            .cloned()
            .partition(|part| part.segment.file().is_some());
        Ok(RowSet { parts: [files, output.parts, fresh].concat() })
    }
}
