//! Finds the rows of many keys.
//!
//! The way from a key to its row is a chain of about ten reads that miss the processor's caches, each of
//! which waits for the one before. The processor can wait for dozens at once, though, if they are near each
//! other in the program. So a wave of keys takes each step together, in a short loop of its own.

use arrow_array::cast::AsArray;
use ninecell_model::{ColumnId, Keys};
use smallvec::SmallVec;

use crate::run::{Block, Reader, Search};
use crate::scan::SEEK_WORK;
use crate::{Place, Scan, Stop};

const WAVE_KEYS: usize = 64;
/// Fewer keys than this leave the processor room for more probes of each, and so for fewer steps.
const CROWD_KEYS: usize = 8;

type Wave<T> = SmallVec<T, WAVE_KEYS>;

impl Scan<'_> {
    /// The live row of each of the sorted `keys`, where there is one.
    pub fn find(&mut self, keys: Keys<'_>) -> Result<Vec<Option<Place>>, Stop> {
        let mut found = vec![None; keys.heads.len()];
        let (mut missing, mut sought) = (Vec::from_iter(0..found.len() as u32), Vec::new());
        for (run, reader) in self.readers.iter_mut().enumerate().rev() {
            sought.clone_from(&missing);
            self.meter.charge(2 * sought.len())?;
            reader.run.blocks.sift(keys.heads, &mut sought, self.meter)?;
            self.meter.charge(SEEK_WORK * sought.len())?;
            for wave in sought.chunks(WAVE_KEYS) {
                find_wave(reader, keys, wave, |place, row| found[place] = Some(Place { run, row }))?;
            }
            if !sought.is_empty() {
                missing.retain(|&place| found[place as usize].is_none());
            }
        }
        Ok(found)
    }
}

/// Tells `note` the row of each key at `places` that is alive in the run.
fn find_wave(
    reader: &mut Reader<'_>,
    keys: Keys<'_>,
    places: &[u32],
    mut note: impl FnMut(usize, usize),
) -> Result<(), Stop> {
    let reaching = |&place: &u32| Some((place as usize, reader.block_reaching(keys.heads[place as usize])?));
    let (places, blocks): (Wave<_>, Wave<_>) = places.iter().filter_map(reaching).unzip();
    let chunks = reader.families(&blocks, ColumnId::HEAD)?;
    let heads: Wave<_> = chunks.iter().map(|chunk| chunk.unsigned(ColumnId::HEAD)).collect();
    let mut searches: Wave<_> =
        heads.iter().zip(&places).map(|(heads, &place)| Search::new(heads, keys.heads[place])).collect();
    let step = if searches.len() < CROWD_KEYS { step_all::<16> } else { step_all::<2> };
    while step(&mut searches) {}

    // Each is a key, and the first row that has its head, by its block and its place in that.
    let (mut met, mut met_blocks) = (Wave::new(), Wave::<Block>::new());
    for (((place, block), heads), search) in places.into_iter().zip(blocks).zip(&heads).zip(&searches) {
        let row = search.below();
        if heads.get(row) == Some(&keys.heads[place]) {
            met.push((place, row));
            met_blocks.push(block);
        }
    }
    let chunks = reader.families(&met_blocks, ColumnId::TAIL)?;
    let arrays: Wave<_> = chunks.iter().map(|chunk| chunk.array(ColumnId::TAIL).as_binary::<i32>()).collect();
    let tails: Wave<_> = arrays.iter().zip(&met).map(|(tails, &(_, row))| tails.value(row)).collect();
    let is_same: Wave<_> =
        tails.iter().zip(&met).map(|(&tail, &(place, _))| tail == keys.get(place).tail).collect();

    let own = reader.run.rows.clone();
    for ((&(place, row), block), is_same) in met.iter().zip(&met_blocks).zip(is_same) {
        let (key, mut row) = (keys.get(place), block.rows.start + row);
        if !is_same {
            // Several rows have this head, or another key alone has it.
            row = reader.seek_tail(key, row.clamp(own.start, own.end)..own.end)?;
            if row == own.end || reader.head(row)? != key.head || reader.tail(row)? != key.tail {
                continue;
            }
        }
        if own.contains(&row) && !reader.run.dead.contains(row) {
            note(place, row);
        }
    }
    Ok(())
}

/// Returns whether any search took a step.
fn step_all<const WAYS: usize>(searches: &mut [Search<'_>]) -> bool {
    searches.iter_mut().fold(false, |stepped, search| search.step::<WAYS>() | stepped)
}
