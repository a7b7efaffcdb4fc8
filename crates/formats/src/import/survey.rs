//! The first pass: finds every bad row, and learns what the table needs to hold the others.

use ninecell_model::limits::{COLUMNS_MAX, ROW_BYTES_MAX};
use ninecell_model::{DataType, InputError, invalid};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::inference::Guess;
use super::layout::Layout;
use super::report::BadRows;
use super::{Meter, Phase};
use crate::read::{Place, Row, Source};

/// The types are not known yet, so room is left for the widest in every column.
const VALUES_BYTES_MAX: usize = ROW_BYTES_MAX - COLUMNS_MAX * size_of::<i128>();

#[derive(Default)]
pub(super) struct Survey {
    pub(super) rows: u64,
    pub(super) bad_rows: BadRows,
    pub(super) columns: Vec<Seen>,
    /// The low half of each row's id key.
    pub(super) id_keys: Vec<u64>,
    /// A hash of all the rows, if they have no ids.
    pub(super) content_hash: u64,
    /// The first of the rows in which quotes join lines, and how many there are.
    pub(super) joined: Option<(Place, u64)>,
}

#[derive(Clone, Default)]
pub(super) struct Seen {
    pub(super) guess: Guess,
    pub(super) has_values: bool,
    pub(super) differs_from_id: bool,
}

impl Survey {
    pub(super) fn take(source: &Source, layout: &mut Layout, meter: &Meter) -> Result<Self, InputError> {
        let mut survey = Self { columns: vec![Seen::default(); layout.columns.len()], ..Self::default() };
        meter.scan(Phase::Checking, source, |place, row| {
            survey.rows += 1;
            if let Ok(row) = &row
                && row.names.len() > layout.columns.len()
            {
                layout.adopt(row.names)?;
                survey.columns.resize_with(row.names.len(), Seen::default);
            }
            if let Err(cause) = row.and_then(|row| survey.observe(layout, place, &row)) {
                survey.bad_rows.add(place, cause);
            }
            Ok(())
        })?;
        Ok(survey)
    }

    #[inline]
    fn observe(&mut self, layout: &Layout, place: Place, row: &Row<'_>) -> Result<(), InputError> {
        layout.position(row)?;
        if row.bytes() > VALUES_BYTES_MAX {
            return Err(invalid!("the values take {} bytes; the limit is {VALUES_BYTES_MAX}", row.bytes()));
        }
        match layout.id {
            Some(id) => self.id_keys.push(layout.id_key(row, id)? as u64),
            None => {
                self.content_hash = xxh3_64_with_seed(&layout.row_hash(row).to_le_bytes(), self.content_hash)
            }
        }
        if row.joins_lines {
            self.joined.get_or_insert((place, 0)).1 += 1;
        }
        for (column, seen) in
            self.columns.iter_mut().enumerate().filter(|&(column, _)| !layout.is_coordinate(column))
        {
            let field = row.field(column);
            seen.has_values |= !field.text.is_empty();
            seen.differs_from_id =
                seen.differs_from_id || layout.id.is_none_or(|id| row.field(id).text != field.text);
            match layout.columns[column].fixed {
                None => seen.guess.observe(place, field, layout.mark),
                Some(DataType::Text) => {}
                Some(fixed) => drop(layout.value(row, column, fixed)?),
            }
        }
        Ok(())
    }
}
