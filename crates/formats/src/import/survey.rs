//! The first pass: finds every bad row, and learns what the table needs to hold the others.

use ninecell_client::{Cell, Point};
use ninecell_model::limits::{COLUMNS_MAX, ID_BYTES_MAX, ROW_BYTES_MAX};
use ninecell_model::{DataType, InputError, Key, KeySample, invalid};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::inference::Guess;
use super::layout::{FileColumn, Layout};
use super::report::BadRows;
use super::{Meter, Phase};
use crate::read::{NOT_A_POINT, Place, Row, Source};

/// The types are not known yet, so room is left for the widest in every column.
const VALUES_BYTES_MAX: usize = ROW_BYTES_MAX - COLUMNS_MAX * size_of::<i128>();

#[derive(Default)]
pub(super) struct Survey {
    pub(super) rows: u64,
    shape_column: Option<usize>,
    pub(super) bad_rows: BadRows,
    pub(super) columns: Vec<Seen>,
    /// The low half of each row's id key.
    pub(super) id_keys: Vec<u64>,
    pub(super) positions: KeySample,
    /// A hash of all the rows, if they have no ids.
    pub(super) content_hash: u64,
    /// The first of the rows in which quotes join lines, and how many there are.
    pub(super) joined: Option<(Place, u64)>,
    /// The same for the shapes that are repaired.
    pub(super) repaired: Option<(Place, u64)>,
}

#[derive(Clone, Default)]
pub(super) struct Seen {
    pub(super) guess: Guess,
    pub(super) has_values: bool,
    pub(super) differs_from_id: bool,
}

impl Survey {
    /// For a new table it fails with [`NOT_A_POINT`] at the first feature that is not.
    pub(super) fn take(source: &Source, layout: &mut Layout, meter: &Meter) -> Result<Self, InputError> {
        let shape_column = layout.columns.iter().position(|column| column.fixed == Some(DataType::Geometry));
        let mut survey =
            Self { columns: vec![Seen::default(); layout.columns.len()], shape_column, ..Self::default() };
        meter.scan(Phase::Checking, source, |place, row| {
            survey.rows += 1;
            if let Ok(row) = &row
                && row.names.len() > layout.columns.len()
            {
                layout.adopt(row.names)?;
                survey.columns.resize_with(row.names.len(), Seen::default);
            }
            match row.and_then(|row| survey.observe(layout, place, &row)) {
                Err(cause) if cause.0 == NOT_A_POINT && layout.existing.is_none() => return Err(cause),
                Err(cause) => survey.bad_rows.add(place, cause),
                Ok(()) => {}
            }
            Ok(())
        })?;
        Ok(survey)
    }

    #[inline]
    fn observe(&mut self, layout: &Layout, place: Place, row: &Row<'_>) -> Result<(), InputError> {
        let position = layout.position(row)?;
        let (mut cell, mut bytes) = (None, row.bytes());
        if let Some(column) = self.shape_column {
            let (shape, is_repaired) = layout.shape(row, column)?;
            cell = Some(Cell::of_extent(shape.and_then(|shape| shape.figure().bounds())));
            bytes -= row.field(column).text.len();
            if is_repaired {
                self.repaired.get_or_insert((place, 0)).1 += 1;
            }
        }
        self.positions.offer(|| position.map(Point::geohash).or(cell.map(Cell::code)).map(Key::first_of));
        if bytes > VALUES_BYTES_MAX {
            return Err(invalid!("the values take {bytes} bytes; the limit is {VALUES_BYTES_MAX}"));
        }
        if layout.id.is_empty() {
            self.content_hash = xxh3_64_with_seed(&layout.row_hash(row).to_le_bytes(), self.content_hash);
        } else {
            self.id_keys.push(layout.id_key(row)? as u64);
        }
        if row.joins_lines {
            self.joined.get_or_insert((place, 0)).1 += 1;
        }
        for (column, seen) in
            self.columns.iter_mut().enumerate().filter(|&(column, _)| !layout.is_coordinate(column))
        {
            let field = row.field(column);
            seen.has_values |= !field.text.is_empty();
            seen.differs_from_id = seen.differs_from_id
                || !matches!(&layout.id[..], [id] if row.field(id.column).text == field.text);
            let FileColumn { spelling, fixed, leads, .. } = &layout.columns[column];
            match *fixed {
                None => seen.guess.observe(place, field, layout.mark),
                Some(DataType::Text) if *leads && field.text.len() > ID_BYTES_MAX => {
                    return Err(invalid!(
                        "column {spelling:?} is over the limit of {ID_BYTES_MAX} bytes for a row key"
                    ));
                }
                Some(DataType::Text | DataType::Geometry) => {}
                Some(fixed) => drop(layout.value(row, column, fixed)?),
            }
        }
        Ok(())
    }
}
