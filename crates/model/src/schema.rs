//! What a table's rows look like, and how they are keyed and grouped.

use std::collections::{BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use crate::limits::{COLUMNS_MAX, NAME_BYTES_MAX, ROW_BYTES_MAX, SHAPE_BYTES_MAX, STEP_BYTES_MAX};
use crate::{ColumnId, DataType, Decimal, Expiry, InputError, RegionKind, Revision, TableId, invalid};

/// A named table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Its id.
    pub id: TableId,
    /// Its name, as it was spelled.
    pub name: String,
    /// Its columns, keys and families.
    pub schema: Schema,
    /// How often its name or its schema has changed.
    pub revision: Revision,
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
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum KeyPart {
    /// The geohash of the position, or the [code](ninecell_geo::Cell::code) of the shape's cell. It can only be the first part.
    Geohash,
    /// The value of a column.
    Column(ColumnId),
}

/// A table's columns, primary key, row key and families. It is checked when it is made and when it is read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Unchecked")]
pub struct Schema {
    columns: Vec<Column>,
    primary_key: Vec<ColumnId>,
    position: Option<(ColumnId, ColumnId)>,
    leading: Vec<KeyPart>,
    families: Vec<Family>,
    expiry: Option<Expiry>,
}

pub(crate) type Unchecked =
    (Vec<Column>, Vec<ColumnId>, Option<(ColumnId, ColumnId)>, Vec<KeyPart>, Vec<Family>, Option<Expiry>);

/// Whether two names of tables or columns are the same, which they are regardless of case.
pub fn same_name(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        a.eq_ignore_ascii_case(b)
    } else {
        a.to_lowercase() == b.to_lowercase()
    }
}

impl Column {
    /// The one of `columns` that has this name, whatever its case. The error lists them.
    pub fn find<'a>(columns: &'a [Column], name: &str) -> Result<&'a Column, InputError> {
        columns.iter().find(|column| same_name(&column.name, name)).ok_or_else(|| {
            let names: Vec<_> = columns.iter().map(|column| column.name.escape_debug().to_string()).collect();
            invalid!("there is no column {name:?}; the columns are {}", names.join(", "))
        })
    }
}

impl Table {
    /// Checks a name for a new table.
    pub fn check_name(name: &str) -> Result<(), InputError> {
        check_word(name, "a table")
    }
}

fn check_word(name: &str, what: &str) -> Result<(), InputError> {
    let allowed = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
    if (1..=NAME_BYTES_MAX).contains(&name.len()) && name.chars().all(allowed) && !name.starts_with('-') {
        return Ok(());
    }
    Err(invalid!("{name:?} cannot name {what}: use 1 to {NAME_BYTES_MAX} letters, digits, '_' and '-'"))
}

impl Schema {
    /// The name under which a nearest query reports the distance. No column may have it.
    pub const DISTANCE_NAME: &str = "distance_m";
    /// The name of the position's part in a row key.
    pub const GEOHASH_NAME: &str = "geohash";
    /// What SQL calls the position or the shape, unless a column has this name.
    pub const GEOMETRY_NAME: &str = "geom";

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
            KeyPart::Geohash => self.place_columns().collect(),
            KeyPart::Column(id) => vec![id],
        };
        self.leading.iter().flat_map(sources).collect()
    }

    /// The whole row key: the leading parts, and then the columns of the id.
    pub fn row_key(&self) -> impl Iterator<Item = KeyPart> + '_ {
        self.leading.iter().copied().chain(self.primary_key.iter().copied().map(KeyPart::Column))
    }

    /// What a part of the row key is called.
    pub fn part_name(&self, part: KeyPart) -> &str {
        match part {
            KeyPart::Geohash => Self::GEOHASH_NAME,
            KeyPart::Column(id) => &self.column(id).name,
        }
    }

    /// Whether the row key begins with the geohash, so that rows that are near each other lie together.
    pub fn is_spatial(&self) -> bool {
        self.leading.first() == Some(&KeyPart::Geohash)
    }

    /// The kind of region that queries read. A table that is keyed by its id alone needs no second copy.
    pub fn queried_kind(&self) -> RegionKind {
        if self.leading.is_empty() { RegionKind::Ids } else { RegionKind::Rows }
    }

    /// The families. Each column is in exactly one.
    pub fn families(&self) -> &[Family] {
        &self.families
    }

    /// The family that holds a column of this schema.
    pub fn family_of(&self, id: ColumnId) -> Option<&Family> {
        self.families.iter().find(|family| family.columns.contains(&id))
    }

    /// The longitude and latitude columns, if the table has a position.
    pub fn position(&self) -> Option<(ColumnId, ColumnId)> {
        self.position
    }

    /// The column of geometries, if the table has one. It then has no position.
    pub fn shape(&self) -> Option<ColumnId> {
        let is_shape = |column: &&Column| column.data_type == DataType::Geometry;
        self.position.is_none().then(|| self.columns.iter().find(is_shape))?.map(|column| column.id)
    }

    /// The columns that say where a row is: the position, the shape, or none.
    pub fn place_columns(&self) -> impl Iterator<Item = ColumnId> + use<> {
        self.position.into_iter().flat_map(<[_; 2]>::from).chain(self.shape())
    }

    /// The most decoded bytes that a row can have.
    pub fn row_bytes_max(&self) -> usize {
        ROW_BYTES_MAX + self.shape().map_or(0, |_| SHAPE_BYTES_MAX)
    }

    /// How many whole rows may be read in one step.
    pub fn step_rows_max(&self) -> usize {
        STEP_BYTES_MAX / self.row_bytes_max()
    }

    /// How the rows expire, if they can.
    pub fn expiry(&self) -> Option<&Expiry> {
        self.expiry.as_ref()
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
        Column::find(&self.columns, name)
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
        if !ids.is_sorted_by(|a, b| a < b) || ids.last() >= Some(&ColumnId::END) {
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
        let is_float = |id| self.get(id).is_some_and(|column| column.data_type == DataType::Float);
        if self.position.is_some_and(|(lon, lat)| lon == lat || !is_float(lon) || !is_float(lat)) {
            return Err(invalid!("a position must be two columns of type float"));
        }
        for (id, (name, data_type)) in self
            .expiry
            .iter()
            .flat_map(|own| [(own.lifetime, Expiry::LIFETIME), (own.deadline, Expiry::DEADLINE)])
        {
            if self.get(id).is_none_or(|column| column.data_type != data_type)
                || self.primary_key.contains(&id)
            {
                return Err(invalid!(
                    "in a table with expiry, {name} must be of type {data_type}, and no part of the id"
                ));
            }
        }
        if self
            .position
            .is_some_and(|(lon, lat)| self.primary_key.contains(&lon) != self.primary_key.contains(&lat))
        {
            return Err(invalid!("the id must have both of lon and lat, or neither"));
        }
        let shapes = self.columns.iter().filter(|column| column.data_type == DataType::Geometry);
        if shapes.count() + usize::from(self.position.is_some()) > 1 {
            return Err(invalid!("a table can have a position or one column of type geometry, and no more"));
        }
        if self.shape().is_some_and(|shape| self.row_key().any(|part| part == KeyPart::Column(shape))) {
            return Err(invalid!(
                "a geometry cannot be part of an id, and is in a row key only as its geohash"
            ));
        }
        let mut geohashes = self.leading.iter().enumerate().filter(|(_, part)| **part == KeyPart::Geohash);
        if geohashes.any(|(place, _)| place > 0 || self.place_columns().next().is_none()) {
            return Err(invalid!(
                "the geohash can only come first in the row key of a table with a position or a shape"
            ));
        }
        Ok(())
    }

    fn check_families(&self) -> Result<(), InputError> {
        let mut names = HashSet::new();
        for Family { name, columns } in &self.families {
            check_word(name, "a family")?;
            if columns.is_empty() || !columns.is_sorted() || !names.insert(name.to_lowercase()) {
                return Err(invalid!("family {name:?} must be named once, and have columns, in order"));
            }
        }
        Ok(())
    }
}

impl TryFrom<Unchecked> for Schema {
    type Error = InputError;

    fn try_from(
        (columns, primary_key, position, leading, families, expiry): Unchecked,
    ) -> Result<Self, InputError> {
        let schema = Self { columns, primary_key, position, leading, families, expiry };
        schema.check_columns()?;
        schema.check_structure()?;
        schema.check_families()?;
        Ok(schema)
    }
}
