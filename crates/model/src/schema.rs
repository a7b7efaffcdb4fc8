//! What a table's rows look like, and how they are keyed and grouped.

use std::collections::{BTreeSet, HashSet};

use arrow_array::Array;
use arrow_array::cast::AsArray;
use arrow_array::types::Decimal128Type;
use ninecell_geo::Point;
use serde::{Deserialize, Serialize};

use crate::limits::{COLUMNS_MAX, ID_BYTES_MAX, NAME_BYTES_MAX, ROW_BYTES_MAX};
use crate::{Batch, ColumnId, DataType, Decimal, InputError, TableId, invalid};

/// A named table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Its id.
    pub id: TableId,
    /// Its name, as it was spelled.
    pub name: String,
    /// Its columns, keys and families.
    pub schema: Schema,
}

/// A typed column. It may hold NULL unless it is part of the id or the position.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Its id.
    pub id: ColumnId,
    /// Its name, as it was spelled.
    pub name: String,
    /// Its type.
    pub data_type: DataType,
}

/// Columns that are stored, read and cached together.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Family {
    /// Its name.
    pub name: String,
    /// Its columns.
    pub columns: Vec<ColumnId>,
}

/// A part of the row key that comes before the id.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum KeyPart {
    /// The geohash of a position. It can only be the first part.
    Geohash {
        /// The longitude column.
        lon: ColumnId,
        /// The latitude column.
        lat: ColumnId,
    },
    /// The value of a column.
    Column(ColumnId),
}

/// A table's columns, primary key, row key and families. It is checked when it is made and when it is read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Schema {
    columns: Vec<Column>,
    primary_key: Vec<ColumnId>,
    leading: Vec<KeyPart>,
    families: Vec<Family>,
}

type Unchecked = (Vec<Column>, Vec<ColumnId>, Vec<KeyPart>, Vec<Family>);

/// Whether two names of tables or columns are the same, which they are regardless of case.
pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        a.eq_ignore_ascii_case(b)
    } else {
        a.to_lowercase() == b.to_lowercase()
    }
}

impl Table {
    /// Checks a name for a new table.
    pub fn check_name(name: &str) -> Result<(), InputError> {
        let allowed = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
        if (1..=NAME_BYTES_MAX).contains(&name.len()) && name.chars().all(allowed) && !name.starts_with('-') {
            return Ok(());
        }
        Err(invalid!("{name:?} cannot name a table: use 1 to {NAME_BYTES_MAX} letters, digits, '_' and '-'"))
    }
}

impl Schema {
    /// The name under which a nearest query reports the distance. No column may have it.
    pub const DISTANCE_NAME: &str = "distance_m";

    /// A schema of any shape.
    pub fn new(
        columns: Vec<Column>,
        primary_key: Vec<ColumnId>,
        leading: Vec<KeyPart>,
        families: Vec<Family>,
    ) -> Result<Self, InputError> {
        let schema = Self { columns, primary_key, leading, families };
        schema.check_columns()?;
        schema.check_structure()?;
        Ok(schema)
    }

    /// A table of points: the id, `lon`, `lat`, then the attributes. The position is a family of its own.
    ///
    /// ```
    /// use ninecell_model::{DataType, Schema};
    ///
    /// let schema = Schema::points(("id", DataType::Int), [("Name", DataType::Text)])?;
    /// assert_eq!(schema.find("name")?.name, "Name");
    /// # Ok::<(), ninecell_model::InputError>(())
    /// ```
    pub fn points<'a>(
        id: (&'a str, DataType),
        attributes: impl IntoIterator<Item = (&'a str, DataType)>,
    ) -> Result<Self, InputError> {
        let all = [id, ("lon", DataType::Float), ("lat", DataType::Float)].into_iter().chain(attributes);
        let columns: Vec<_> = all
            .enumerate()
            .map(|(place, (name, data_type))| Column {
                id: ColumnId(place as u16),
                name: name.into(),
                data_type,
            })
            .collect();
        let [id, lon, lat] = [0, 1, 2].map(ColumnId);
        let others = columns.iter().map(|column| column.id).filter(|&other| other != lon && other != lat);
        let families = vec![
            Family { name: "position".into(), columns: vec![lon, lat] },
            Family { name: "attributes".into(), columns: others.collect() },
        ];
        Self::new(columns, vec![id], vec![KeyPart::Geohash { lon, lat }], families)
    }

    /// The columns, in order.
    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    /// The ids of the columns, in order.
    pub fn column_ids(&self) -> Vec<ColumnId> {
        self.columns.iter().map(|column| column.id).collect()
    }

    /// The columns of the id.
    pub fn primary_key(&self) -> &[ColumnId] {
        &self.primary_key
    }

    /// The parts of the row key that come before the id.
    pub fn leading(&self) -> &[KeyPart] {
        &self.leading
    }

    /// The columns from which the leading parts derive.
    pub fn leading_columns(&self) -> Vec<ColumnId> {
        let sources = |part: &KeyPart| match *part {
            KeyPart::Geohash { lon, lat } => vec![lon, lat],
            KeyPart::Column(id) => vec![id],
        };
        self.leading.iter().flat_map(sources).collect()
    }

    /// The families. Each column is in exactly one.
    pub fn families(&self) -> &[Family] {
        &self.families
    }

    /// The longitude and latitude columns, if the table is ordered by position.
    pub fn position(&self) -> Option<(ColumnId, ColumnId)> {
        match self.leading.first() {
            Some(&KeyPart::Geohash { lon, lat }) => Some((lon, lat)),
            _ => None,
        }
    }

    /// The column with this id, if there is one.
    pub fn get(&self, id: ColumnId) -> Option<&Column> {
        self.columns.binary_search_by_key(&id, |column| column.id).ok().map(|place| &self.columns[place])
    }

    /// The column with this id, which must have come from this schema.
    pub fn column(&self, id: ColumnId) -> &Column {
        self.get(id).expect("the id came from this schema")
    }

    /// The column of this name, whatever its case. The error lists the columns.
    pub fn find(&self, name: &str) -> Result<&Column, InputError> {
        self.columns.iter().find(|column| same_name(&column.name, name)).ok_or_else(|| {
            let names: Vec<_> =
                self.columns.iter().map(|column| column.name.escape_debug().to_string()).collect();
            invalid!("there is no column {name:?}; the columns are {}", names.join(", "))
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
        let position = self.position().filter(|(lon, _)| ids.contains(lon));
        for (id, array) in rows.columns() {
            let Column { name, data_type, .. } = self.column(*id);
            let is_id = self.primary_key.contains(id);
            let required = is_id || position.is_some_and(|(lon, lat)| [lon, lat].contains(id));
            let refuse_any = |is_bad: &dyn Fn(usize) -> bool, fault: &str| {
                if (0..rows.len()).any(is_bad) { Err(invalid!("column {name:?} {fault}")) } else { Ok(()) }
            };
            if required && array.null_count() > 0 {
                refuse_any(&|row| array.is_null(row), "needs a value")?;
            }
            if is_id && let Some(texts) = array.as_string_opt::<i32>() {
                refuse_any(&|row| texts.value(row).is_empty(), "needs a value")?;
                refuse_any(
                    &|row| texts.value(row).len() > ID_BYTES_MAX,
                    &format!("is over the limit of {ID_BYTES_MAX} bytes for an id"),
                )?;
            }
            if *data_type == DataType::Json {
                let is_json = |text| serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok();
                refuse_any(
                    &|row| array.is_valid(row) && !is_json(array.as_string::<i32>().value(row)),
                    "must be JSON",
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
        match (0..rows.len()).map(rows.row_sizer()).find(|&bytes| bytes > ROW_BYTES_MAX) {
            Some(bytes) => Err(invalid!("the row takes {bytes} bytes; the limit is {ROW_BYTES_MAX}")),
            None => Ok(()),
        }
    }

    fn check_columns(&self) -> Result<(), InputError> {
        if self.columns.len() > COLUMNS_MAX {
            return Err(invalid!("the table has {} columns; the limit is {COLUMNS_MAX}", self.columns.len()));
        }
        let mut names = HashSet::new();
        for Column { name, data_type, .. } in &self.columns {
            if name.trim().is_empty() || name.len() > NAME_BYTES_MAX {
                return Err(invalid!("{name:?} cannot name a column: use 1 to {NAME_BYTES_MAX} bytes"));
            }
            if same_name(name, Self::DISTANCE_NAME) {
                return Err(invalid!(
                    "{name:?} cannot name a column: nearest queries report the distance under it"
                ));
            }
            if !names.insert(name.to_lowercase()) {
                return Err(invalid!("two columns are named {name:?}"));
            }
            if matches!(data_type, DataType::Decimal { scale } if *scale > Decimal::DIGITS_MAX) {
                return Err(invalid!("column {name:?} has over {} decimal places", Decimal::DIGITS_MAX));
            }
        }
        Ok(())
    }

    fn check_structure(&self) -> Result<(), InputError> {
        let ids = self.column_ids();
        if !ids.is_sorted_by(|a, b| a < b) || ids.last() >= Some(&ColumnId::DISTANCE) {
            return Err(invalid!("column ids must rise"));
        }
        let mut grouped: Vec<_> = self.families.iter().flat_map(|family| family.columns.clone()).collect();
        grouped.sort_unstable();
        if grouped != ids {
            return Err(invalid!("each column must be in exactly one family"));
        }
        let distinct_and_known = |key: &[ColumnId]| {
            key.iter().filter(|id| ids.contains(id)).collect::<BTreeSet<_>>().len() == key.len()
        };
        let keys_are_sound =
            distinct_and_known(&self.primary_key) && distinct_and_known(&self.leading_columns());
        if self.primary_key.is_empty() || !keys_are_sound {
            return Err(invalid!("a key must be made of the table's columns, each once"));
        }
        let is_float = |id| self.column(id).data_type == DataType::Float;
        let misplaced = |(place, part): (usize, &KeyPart)| match *part {
            KeyPart::Geohash { lon, lat } => place > 0 || !is_float(lon) || !is_float(lat),
            KeyPart::Column(_) => false,
        };
        if self.leading.iter().enumerate().any(misplaced) {
            return Err(invalid!("a geohash must come first in the row key, and derive from two floats"));
        }
        Ok(())
    }
}

impl TryFrom<Unchecked> for Schema {
    type Error = InputError;

    fn try_from((columns, primary_key, leading, families): Unchecked) -> Result<Self, InputError> {
        Self::new(columns, primary_key, leading, families)
    }
}
