//! Removes rows in such a way that they can be put back.

use std::collections::HashSet;
use std::sync::Arc;

use ninecell_model::{ColumnId, Keys, Schema};
use ninecell_query::{Meter, Place, Scan, Stop};

use crate::RowSet;
use crate::rows::Part;
use crate::segment::Segment;

/// Rows that were removed. Those in files are only referred to, and those in memory are copied, so that
/// their runs can be freed.
#[derive(Default)]
pub struct Removed(Vec<(Arc<Segment>, Vec<usize>)>);

impl Removed {
    /// The memory that this holds.
    pub fn bytes(&self) -> usize {
        let own = |(segment, rows): &(Arc<Segment>, Vec<usize>)| {
            size_of_val(&rows[..]) + Part::whole(segment.clone()).memory().map_or(0, |(_, bytes)| bytes)
        };
        self.0.iter().map(own).sum()
    }
}

fn stored_columns(schema: &Schema) -> Vec<ColumnId> {
    [&schema.column_ids()[..], &ColumnId::KEY, &[ColumnId::VERSION]].concat()
}

impl RowSet {
    /// [Removes](Self::remove) rows, and returns them.
    pub fn take(&mut self, keys: Keys<'_>, schema: &Schema, meter: &Meter) -> Result<Removed, Stop> {
        let mut scan = self.scan(meter).of(schema);
        let places: Vec<_> = scan.find(keys)?.into_iter().flatten().collect();
        let (mut fresh, mut filed): (Vec<Place>, Vec<Place>) =
            places.iter().partition(|place| self.parts[place.run].segment.file().is_none());
        filed.sort_by_key(|place| place.run);
        let mut removed = Removed::default();
        for own in filed.chunk_by(|a, b| a.run == b.run) {
            removed
                .0
                .push((self.parts[own[0].run].segment.clone(), own.iter().map(|place| place.row).collect()));
        }
        while !fresh.is_empty() {
            let copies = scan.gather_some(&fresh, &stored_columns(schema))?;
            fresh.drain(..copies.len());
            let rows = (0..copies.len()).collect();
            removed.0.push((Arc::new(Segment::in_memory(copies)), rows));
        }
        self.kill(places);
        Ok(removed)
    }

    /// Puts back rows whose keys no live row has.
    pub fn restore(&mut self, removed: &Removed, schema: &Schema, meter: &Meter) -> Result<(), Stop> {
        for (segment, rows) in &removed.0 {
            meter.charge(rows.len())?;
            let mut places = Vec::new();
            for &row in rows {
                match self.parts.iter_mut().find(|part| part.holds(segment, &(row..row + 1))) {
                    Some(part) => Arc::make_mut(&mut part.dead).remove(row),
                    None => places.push(Place { run: 0, row }),
                }
            }
            let source = Part::whole(segment.clone());
            let mut scan = Scan::new([source.run()], meter).of(schema);
            while !places.is_empty() {
                let copies = scan.gather_some(&places, &stored_columns(schema))?;
                places.drain(..copies.len());
                self.insert(copies, schema, meter)?;
            }
        }
        Ok(())
    }

    /// A copy for a reader to change, in which an insert merges none of the runs that are there now.
    #[must_use]
    pub fn sealed(&self) -> Self {
        Self { parts: self.parts.iter().map(|part| Part { is_sealed: true, ..part.clone() }).collect() }
    }
}

/// Counts the runs in memory that several sets of rows share, each once. The sets must outlive it.
#[derive(Default)]
pub struct MemoryTally(HashSet<*const Segment>);

impl MemoryTally {
    /// The memory of the runs of `rows` that have not been counted.
    pub fn beyond(&self, rows: &RowSet) -> usize {
        let new = rows.parts.iter().filter(|part| !self.0.contains(&Arc::as_ptr(&part.segment)));
        new.filter_map(Part::memory).map(|(_, bytes)| bytes).sum()
    }

    /// The same, and counts them.
    pub fn count(&mut self, rows: &RowSet) -> usize {
        let bytes = self.beyond(rows);
        self.0.extend(rows.parts.iter().map(|part| Arc::as_ptr(&part.segment)));
        bytes
    }
}
