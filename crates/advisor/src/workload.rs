//! What the advisor knows of a table and its queries, wherever that came from.

use std::collections::{BTreeMap, BTreeSet};

use crate::error::{Result, invalid};
use crate::limits::{COLUMNS_MAX, TABLE_BYTES_MAX, WEIGHT_MAX, WIDTHS_BYTES, check_name, check_range};

/// A column's place in its table, from zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ColumnIndex(pub usize);

/// A set of columns, such as a family. The order of these sets is the *canonical order* that breaks ties.
pub type Columns = BTreeSet<ColumnIndex>;

/// The key parts that a query compares with constants.
pub type Filters = BTreeMap<KeyPart, Bound>;

/// A table, and the queries that read it.
#[derive(Debug, Clone, PartialEq)]
pub struct Workload {
    /// The table.
    pub table: Table,
    /// The queries.
    pub queries: Vec<Query>,
}

/// The shape and size of a table.
#[derive(Debug, Clone, PartialEq)]
pub struct Table {
    /// Its name.
    pub name: String,
    /// Its columns, in order.
    pub columns: Vec<Column>,
    /// The columns of its id.
    pub primary_key: Vec<ColumnIndex>,
    /// The parts that come before the id in its present row key, against which queries gain or lose.
    pub leading: Vec<KeyPart>,
    /// Its present families in canonical order, if it exists in a cluster.
    pub families: Option<Vec<Columns>>,
    /// How many rows it has.
    pub rows: u64,
}

/// A column of a table.
#[derive(Debug, Clone, PartialEq)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// The mean size of a value. Packed columns often take less than a byte.
    pub width_bits: u64,
    /// Whether new rows tend to have the highest values, as with a time or a counter.
    pub rises: bool,
}

/// What one query asks of the table.
#[derive(Debug, Clone, PartialEq)]
pub struct Query {
    /// What reports call it.
    pub name: String,
    /// How often it runs, relative to the others.
    pub weight: u64,
    /// The columns that it needs, for any purpose.
    pub columns: Columns,
    /// The conditions that a row key could serve.
    pub filters: Filters,
}

/// Something that rows can be ordered by.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum KeyPart {
    /// The geohash of the position. It can only be the first part of a key.
    Geohash,
    /// The value of a column.
    Column(ColumnIndex),
}

/// How tightly a filter holds a key part. The tighter is the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Bound {
    /// To spans of values.
    Range,
    /// To single values, so that the next part of the key can narrow the search further.
    Equal,
}

impl Column {
    /// The width of values that take `bytes` on average: the nearest whole number of bits, and at least one.
    pub(crate) fn bits(bytes: f64) -> u64 {
        ((8.0 * bytes).round() as u64).max(1)
    }

    /// The mean size of a value, in bytes.
    pub fn width_bytes(&self) -> f64 {
        self.width_bits as f64 / 8.0
    }
}

impl Table {
    /// The column at `index`.
    pub fn column(&self, index: ColumnIndex) -> &Column {
        &self.columns[index.0]
    }

    /// The names of `columns`.
    pub fn names(&self, columns: &Columns) -> Vec<&str> {
        columns.iter().map(|&index| self.column(index).name.as_str()).collect()
    }

    pub(crate) fn part_name(&self, part: KeyPart) -> &str {
        match part {
            KeyPart::Geohash => "geohash",
            KeyPart::Column(index) => &self.column(index).name,
        }
    }

    pub(crate) fn indexes(&self) -> impl Iterator<Item = ColumnIndex> + use<> {
        (0..self.columns.len()).map(ColumnIndex)
    }

    pub(crate) fn members<'a>(&'a self, columns: &'a Columns) -> impl Iterator<Item = &'a Column> {
        columns.iter().map(|&index| self.column(index))
    }

    pub(crate) fn width_bits(&self, columns: &Columns) -> u64 {
        self.members(columns).map(|column| column.width_bits).sum()
    }

    pub(crate) fn row_bits(&self) -> u64 {
        self.columns.iter().map(|column| column.width_bits).sum()
    }

    pub(crate) fn check(&self) -> Result<()> {
        check_name(&self.name)?;
        check_range("the number of columns", self.columns.len(), 1..=COLUMNS_MAX)?;
        for column @ Column { name, .. } in &self.columns {
            check_name(name)?;
            check_range(format_args!("the width of {name:?} in bytes"), column.width_bytes(), WIDTHS_BYTES)?;
        }
        if let Some(families) = &self.families {
            let mut grouped: Vec<_> = families.iter().flatten().copied().collect();
            grouped.sort_unstable();
            if !grouped.into_iter().eq(self.indexes()) {
                return Err(invalid!("each column must be in exactly one of the present families"));
            }
        }
        self.check_parts(self.primary_key.iter().copied().map(KeyPart::Column).chain(self.leading.clone()))?;
        check_range("the number of rows", self.rows, 1..=8 * TABLE_BYTES_MAX / self.row_bits())
    }

    fn check_parts(&self, mut parts: impl Iterator<Item = KeyPart>) -> Result<()> {
        parts.try_for_each(|part| match part {
            KeyPart::Column(ColumnIndex(index)) if index >= self.columns.len() => {
                Err(invalid!("the table has no column at index {index}"))
            }
            _ => Ok(()),
        })
    }
}

impl Workload {
    pub(crate) fn check(&self) -> Result<()> {
        self.table.check()?;
        let mut total = 0;
        for Query { name, weight, columns, filters } in &self.queries {
            check_name(name)?;
            let parts = columns.iter().copied().map(KeyPart::Column).chain(filters.keys().copied());
            self.table.check_parts(parts).map_err(|error| error.at(name))?;
            check_range(format_args!("the weight of {name}"), *weight, 1..=WEIGHT_MAX)?;
            total += weight;
            check_range("the sum of the weights", total, 1..=WEIGHT_MAX)?;
        }
        Ok(())
    }
}
