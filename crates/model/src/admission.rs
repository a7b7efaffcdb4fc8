//! Which rows a table takes.

use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use arrow_array::{Array, new_null_array};
use ninecell_geo::{Figure, Point};

use crate::limits::{ID_BYTES_MAX, ROW_BYTES_MAX, SHAPE_BYTES_MAX};
use crate::{Batch, Column, ColumnId, DataType, Decimal, InputError, KeyPart, Schema, invalid};

impl Schema {
    /// `rows` with NULL in the columns that they lack, as those were added after the rows were made.
    pub fn completed(&self, rows: Batch) -> Batch {
        // Columns are only ever added at the end.
        let lacking = self.columns().iter().rev().take_while(|column| rows.get(column.id).is_none()).count();
        self.columns()[self.columns().len() - lacking..].iter().fold(rows, |rows, column| {
            let nulls = new_null_array(&column.data_type.arrow(), rows.len());
            rows.with(column.id, nulls)
        })
    }

    /// Checks that `rows` has exactly the columns `ids`, in order, with the types that they have here.
    pub fn check_types(&self, rows: &Batch, ids: &[ColumnId]) -> Result<(), InputError> {
        if !rows.columns().iter().map(|(id, _)| id).eq(ids) {
            return Err(invalid!("the rows do not have the table's columns"));
        }
        rows.columns().iter().try_for_each(|(id, array)| {
            let Column { name, data_type, .. } = self.column(*id);
            let matches = *array.data_type() == data_type.arrow();
            matches.then_some(()).ok_or_else(|| invalid!("column {name:?} must be of type {data_type}"))
        })
    }

    /// Checks that `rows` has exactly the columns `ids`, and that each value may be stored.
    pub fn check_rows(&self, rows: &Batch, ids: &[ColumnId]) -> Result<(), InputError> {
        self.check_types(rows, ids)?;
        let position = self.position().filter(|(lon, lat)| ids.contains(lon) || ids.contains(lat));
        if position.is_some_and(|(lon, lat)| !ids.contains(&lon) || !ids.contains(&lat)) {
            return Err(invalid!("lon and lat must be given together"));
        }
        for (id, array) in rows.columns() {
            let Column { name, data_type, .. } = self.column(*id);
            let is_id = self.primary_key().contains(id);
            let required = is_id || position.is_some_and(|(lon, lat)| [lon, lat].contains(id));
            let refuse_any = |is_bad: &dyn Fn(usize) -> bool, fault: &str| {
                if (0..rows.len()).any(is_bad) { Err(invalid!("column {name:?} {fault}")) } else { Ok(()) }
            };
            if required && array.null_count() > 0 {
                refuse_any(&|row| array.is_null(row), "needs a value")?;
            }
            let is_key = is_id || self.leading().contains(&KeyPart::Column(*id));
            if is_key && let Some(texts) = array.as_string_opt::<i32>() {
                refuse_any(&|row| is_id && texts.value(row).is_empty(), "needs a value")?;
                refuse_any(
                    &|row| texts.value(row).len() > ID_BYTES_MAX,
                    &format!("is over the limit of {ID_BYTES_MAX} bytes for an id or a row key"),
                )?;
            }
            if *data_type == DataType::Json {
                let is_json = |text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
                refuse_any(
                    &|row| array.is_valid(row) && !is_json(array.as_string::<i32>().value(row)),
                    "must be JSON",
                )?;
            }
            if self.expiry().is_some_and(|expiry| expiry.lifetime == *id) {
                refuse_any(
                    &|row| array.is_valid(row) && rows.floats(*id)[row] < 0.0,
                    "must be zero or more",
                )?;
            }
            if let Some(units) = array.as_primitive_opt::<Decimal128Type>() {
                let fits = |row| Decimal { units: units.value(row), scale: 0 }.rescale(0).is_some();
                refuse_any(&|row| array.is_valid(row) && !fits(row), "has over 38 digits")?;
            }
            if *data_type == DataType::Float && !rows.floats(*id).iter().all(|number| number.is_finite()) {
                refuse_any(
                    &|row| array.is_valid(row) && !rows.floats(*id)[row].is_finite(),
                    "must be a finite number",
                )?;
            }
        }
        if let Some((lon, lat)) = position {
            for (&lon, &lat) in rows.floats(lon).iter().zip(rows.floats(lat)) {
                Point::new(lon, lat)?;
            }
        }
        Self::check_shapes(rows)?;
        let others: Vec<_> = ids.iter().copied().filter(|&id| Some(id) != self.shape()).collect();
        match (0..rows.len()).map(rows.select(&others).row_sizer()).find(|&bytes| bytes > ROW_BYTES_MAX) {
            Some(bytes) => Err(invalid!("the row takes {bytes} bytes; the limit is {ROW_BYTES_MAX}")),
            None => Ok(()),
        }
    }

    /// Checks every geometry of `rows`, which have no keys. Whatever reads one later relies on this.
    pub fn check_shapes(rows: &Batch) -> Result<(), InputError> {
        let mut shapes =
            rows.columns().iter().filter_map(|(_, array)| array.as_binary_opt::<i32>()).flatten().flatten();
        shapes.try_for_each(|bytes| {
            Figure::checked(bytes)?;
            Self::check_shape_size(bytes)
        })
    }

    /// Checks that the bytes of a shape are few enough to be stored.
    pub fn check_shape_size(shape: &[u8]) -> Result<(), InputError> {
        match shape.len() {
            ..=SHAPE_BYTES_MAX => Ok(()),
            bytes => Err(invalid!(
                "the shape has {} vertices and takes {bytes} bytes; the limit is {SHAPE_BYTES_MAX} bytes",
                Figure::new(shape).len()
            )),
        }
    }
}
