//! The first pass: finds every bad row, and learns what the table needs to hold the others.

use ninecell_client::{Cell, Point};
use ninecell_model::limits::{COLUMNS_MAX, ID_BYTES_MAX, ROW_BYTES_MAX};
use ninecell_model::{DataType, InputError, Key, KeySample, invalid};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::id_keys::IdKeys;
use super::inference::Guess;
use super::layout::{FileColumn, Layout};
use super::report::BadRows;
use super::{Meter, Phase};
use crate::read::{Kind, NOT_A_POINT, Place, Remark, Row, Source};

/// The types are not known yet, so room is left for the widest in every column.
const VALUES_BYTES_MAX: usize = ROW_BYTES_MAX - COLUMNS_MAX * size_of::<i128>();

#[derive(Default)]
pub(super) struct Survey {
    pub(super) rows: u64,
    pub(super) bad_rows: BadRows,
    /// The numbers of the bad rows, if they are to be set aside.
    pub(super) rejected: Vec<u64>,
    pub(super) columns: Vec<Seen>,
    /// The low half of each row's id key.
    pub(super) id_keys: IdKeys,
    /// The column of the features' own ids, and whether some cannot be the number of a row.
    pub(super) own_id: Option<usize>,
    pub(super) has_real_ids: bool,
    pub(super) positions: KeySample,
    pub(super) first_position: Option<Point>,
    /// A hash of all the rows, if they have no ids.
    pub(super) content_hash: u64,
    /// Each remark with the first row that it is about, and how many there are.
    pub(super) remarks: Vec<(Remark, Place, u64)>,
}

#[derive(Default)]
pub(super) struct Seen {
    pub(super) guess: Guess,
    /// The first value.
    pub(super) example: Option<String>,
    pub(super) differs_from_id: bool,
}

/// What is learnt of a row in finding that it is good.
pub(super) struct Good {
    position: Option<Point>,
    cell: Option<Cell>,
    id_key: Option<u128>,
    is_repaired: bool,
}

#[inline]
pub(super) fn check(layout: &Layout, row: &Row<'_>) -> Result<Good, InputError> {
    row.check()?;
    let (position, (shape, is_repaired)) = (layout.position(row)?, layout.shape(row)?);
    let bounds = shape.and_then(|shape| shape.figure().bounds());
    if row.bytes() > VALUES_BYTES_MAX {
        return Err(invalid!("the values take {} bytes; the limit is {VALUES_BYTES_MAX}", row.bytes()));
    }
    let id_key = (!layout.id.is_empty()).then(|| layout.id_key(row)).transpose()?;
    for (column, FileColumn { spelling, fixed, leads, .. }) in layout.columns.iter().enumerate() {
        match fixed.filter(|_| !layout.is_coordinate(column)) {
            Some(DataType::Text) if *leads && row.field(column).text.len() > ID_BYTES_MAX => {
                return Err(invalid!(
                    "column {spelling:?} is over the limit of {ID_BYTES_MAX} bytes for a row key"
                ));
            }
            None | Some(DataType::Text | DataType::Geometry) => {}
            Some(fixed) => drop(layout.value(row, column, fixed)?),
        }
    }
    Ok(Good { position, cell: layout.shape.as_ref().map(|_| Cell::of_extent(bounds)), id_key, is_repaired })
}

impl Survey {
    /// For a new table it fails with [`NOT_A_POINT`] at the first feature that is not.
    pub(super) fn take(source: &Source, layout: &mut Layout, meter: &Meter) -> Result<Self, InputError> {
        let mut survey = Self::default();
        survey.widen(layout);
        meter.scan(Phase::Checking, source, |number, row| {
            survey.rows += 1;
            if row.names.len() > layout.columns.len() {
                layout.adopt(row.names)?;
                survey.widen(layout);
            }
            match check(layout, row) {
                Ok(good) => survey.observe(layout, row, good)?,
                Err(cause) if cause.0 == NOT_A_POINT && layout.existing.is_none() => return Err(cause),
                Err(cause) => {
                    survey.bad_rows.add(row.place, cause);
                    survey.rejected.extend(layout.options.bad_rows.as_ref().map(|_| number));
                }
            }
            Ok(())
        })?;
        Ok(survey)
    }

    fn widen(&mut self, layout: &Layout) {
        let seen = |column: &FileColumn| Seen { guess: Guess::new(column.declared), ..Seen::default() };
        self.columns.extend(layout.columns[self.columns.len()..].iter().map(seen));
    }

    #[inline]
    fn observe(&mut self, layout: &Layout, row: &Row<'_>, good: Good) -> Result<(), InputError> {
        let Good { position, cell, id_key, is_repaired } = good;
        self.positions.offer(|| position.map(Point::geohash).or(cell.map(Cell::code)).map(Key::first_of));
        self.first_position = self.first_position.or(position);
        match id_key {
            Some(key) => self.id_keys.push(key as u64).map_err(cannot_keep_ids)?,
            None => {
                self.content_hash = xxh3_64_with_seed(&layout.row_hash(row).to_le_bytes(), self.content_hash)
            }
        }
        self.has_real_ids |= id_key.is_some_and(|key| u32::try_from(key).is_err());
        self.own_id = row.own_id;
        for &remark in row.remarks.iter().chain(is_repaired.then_some(&Remark::Repaired)) {
            match self.remarks.iter_mut().find(|(own, ..)| *own == remark) {
                Some((.., count)) => *count += 1,
                None => self.remarks.push((remark, row.place, 1)),
            }
        }
        for (column, (seen, own)) in self.columns.iter_mut().zip(&layout.columns).enumerate() {
            let field = row.field(column);
            if seen.example.is_none() && field.kind != Kind::Null {
                seen.example = Some(format!("{:.60}", field.text));
            }
            seen.differs_from_id = seen.differs_from_id
                || !matches!(&layout.id[..], [id] if row.field(id.column).text == field.text);
            match own.fixed {
                None => seen.guess.observe(row.place, field, layout.mark, own.date_order),
                Some(DataType::Date | DataType::Timestamp)
                    if !matches!(field.text.as_bytes(), [_, _, _, _, b'-', ..]) =>
                {
                    seen.guess.dates.observe(row.place, field.text, own.date_order);
                }
                Some(_) => {}
            }
        }
        Ok(())
    }

    /// The column's type in a new table.
    pub(super) fn type_of(&self, layout: &Layout, column: usize) -> DataType {
        let guess = &self.columns[column].guess;
        // Ids such as 1.1 and 1.10 must stay apart, so only types with one spelling of a value are inferred for them.
        let has_one_spelling = |own| own == DataType::Int || (own == DataType::Date && !guess.dates.is_seen);
        let inferred = guess.data_type().filter(|&own| !layout.is_id(column) || has_one_spelling(own));
        layout.columns[column].fixed.or(inferred).unwrap_or(DataType::Text)
    }

    /// Gives each column of dates their order, or asks for it. It tells whether that bears on the ids.
    pub(super) fn settle_dates(&self, layout: &mut Layout) -> Result<bool, InputError> {
        let mut changes_ids = false;
        for (column, Seen { guess, .. }) in self.columns.iter().enumerate() {
            let is_dated = matches!(self.type_of(layout, column), DataType::Date | DataType::Timestamp);
            changes_ids |=
                is_dated && guess.dates.is_seen && layout.is_id(column) && layout.options.dates.is_none();
            let FileColumn { spelling, fixed, date_order, .. } = &mut layout.columns[column];
            if is_dated && guess.dates.is_seen && date_order.is_none() {
                *date_order = Some(guess.dates.order().map_err(|(place, text)| {
                    invalid!(
                        "column {spelling:?} has dates such as {text:?} on {place}, which can be read in more than one \
                         way. Nothing was stored. Give --dates dmy, mdy or ymd{}",
                        if fixed.is_none() { format!(", or --type {:?}", format!("{spelling}=text")) } else { String::new() }
                    )
                })?);
            }
        }
        Ok(changes_ids)
    }
}

#[cold]
pub(super) fn cannot_keep_ids(error: std::io::Error) -> InputError {
    invalid!("cannot keep the ids in {:?} to find their repeats: {error}", std::env::temp_dir())
}
