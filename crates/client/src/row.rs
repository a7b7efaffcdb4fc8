//! Rows on their way in and on their way out.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use arrow_array::cast::AsArray;
use ninecell_geo::{Geometry, Point};
use ninecell_model::{
    Batch, Column, ColumnBuilder, ColumnId, Expiry, Id, InputError, KeyRef, Schema, Table, Value, invalid,
    value_at,
};

use crate::Result;

/// A whole row to be stored. Columns that are not set are NULL.
#[derive(Debug, Clone, PartialEq)]
pub struct Row {
    pub(crate) id: Id,
    position: Option<Point>,
    fields: Vec<(Cow<'static, str>, Value)>,
}

impl Row {
    /// The row of `id`, at `position`. An id of several columns is a tuple.
    pub fn new(id: impl Into<Id>, position: Point) -> Self {
        Self { position: Some(position), ..Self::with_id(id) }
    }

    /// The row of `id` in a table that has no position. A shape is [set](Self::set) like any other column.
    pub fn with_id(id: impl Into<Id>) -> Self {
        Self { id: id.into(), position: None, fields: Vec::new() }
    }

    /// Sets a column. The value is converted to the column's type where nothing is lost.
    #[must_use]
    pub fn set(mut self, column: impl Into<Cow<'static, str>>, value: impl Into<Value>) -> Self {
        self.fields.push((column.into(), value.into()));
        self
    }

    /// Gives the row a lifetime of its own, in a table with expiry. Zero is for ever.
    #[must_use]
    pub fn ttl(self, lifetime: Duration) -> Self {
        self.set(Expiry::LIFETIME.0, lifetime.as_secs_f64())
    }

    /// Fills `values` with a value of the right type for each of the schema's columns.
    pub(crate) fn arrange(self, schema: &Schema, values: &mut Vec<Option<Value>>) -> Result<(), InputError> {
        values.clear();
        values.resize(schema.columns().len(), None);
        let mut set = |column: &Column, value: Value| {
            let place = schema.columns().partition_point(|other| other.id < column.id);
            let previous = values[place].replace(typed(column, value)?);
            previous.map_or(Ok(()), |_| Err(invalid!("column {:?} is given twice", column.name)))
        };
        id_fields(schema, self.id)?.try_for_each(|(column, value)| set(column, value))?;
        if let Some(position) = self.position {
            let (lon, lat) = schema.position().ok_or_else(|| invalid!("the table has no position"))?;
            set(schema.column(lon), position.lon().into())?;
            set(schema.column(lat), position.lat().into())?;
        }
        self.fields.into_iter().try_for_each(|(name, value)| set(settable(schema, &name)?, value))
    }
}

/// The column of this name. A lifetime for a table without expiry gets an error of its own.
pub(crate) fn settable<'a>(schema: &'a Schema, name: &str) -> Result<&'a Column, InputError> {
    schema.find(name).map_err(|unknown| match name == Expiry::LIFETIME.0 {
        true => {
            invalid!("the table has no expiry; give it one, as `ninecell table alter TABLE --ttl 0` does")
        }
        false => unknown,
    })
}

/// Each column of the primary key, with its value in `id`.
fn id_fields(schema: &Schema, id: Id) -> Result<impl Iterator<Item = (&Column, Value)>, InputError> {
    let columns = schema.primary_key().iter().map(|&id| schema.column(id));
    if id.values().len() != columns.len() {
        let names: Vec<_> = columns.map(|column| column.name.as_str()).collect();
        return Err(invalid!("an id needs one value for each of these columns: {}", names.join(", ")));
    }
    Ok(columns.zip(id))
}

/// Appends `id` to a builder for each column of the primary key, or fails and appends to none.
pub(crate) fn push_id(schema: &Schema, id: Id, builders: &mut [ColumnBuilder]) -> Result<(), InputError> {
    let id: Id =
        id_fields(schema, id)?.map(|(column, value)| typed(column, value)).collect::<Result<_, _>>()?;
    builders.iter_mut().zip(id).try_for_each(|(builder, value)| builder.push(&value))
}

/// `value` in the type of `column`.
pub(crate) fn typed(column: &Column, value: Value) -> Result<Value, InputError> {
    if value.data_type() == Some(column.data_type) && !matches!(value, Value::Json(_)) {
        return Ok(value);
    }
    value.convert(column.data_type).map_err(|error| invalid!("column {:?}: {error}", column.name))
}

pub(crate) fn stray() -> crate::Error {
    crate::Error::Failed("a node sent a stray row".into())
}

/// A row that was read. It shares memory with the rows that arrived with it.
#[derive(Clone)]
pub struct Record {
    page: Arc<Parcel>,
    row: u32,
    /// The points of a batched query share their rows, so a distance from one of them is no column.
    pub(crate) meters: Option<f64>,
}

/// Rows that arrived together, whose first `width` columns were asked for.
pub(crate) struct Parcel {
    table: Arc<Table>,
    rows: Batch,
    width: usize,
}

impl Parcel {
    /// Checks that `rows` begins with `columns`.
    pub(crate) fn new(table: &Arc<Table>, columns: &[ColumnId], rows: Batch) -> Result<Arc<Self>> {
        let columns = columns.strip_suffix(&ColumnId::KEY).unwrap_or(columns);
        let expected = columns.iter().map(|&id| (id, table.schema.column(id).data_type.arrow()));
        let found = rows.columns().iter().map(|(id, array)| (*id, array.data_type().clone()));
        if !rows.is_empty() && !found.take(columns.len()).eq(expected) {
            return Err(crate::Error::Failed("a node sent other columns than were asked for".into()));
        }
        Ok(Arc::new(Self { table: table.clone(), rows, width: columns.len() }))
    }

    pub(crate) fn batch(&self) -> Batch {
        self.rows.clone()
    }

    pub(crate) fn records(self: Arc<Self>) -> impl Iterator<Item = Record> {
        (0..self.rows.len() as u32).map(move |row| Record { page: self.clone(), row, meters: None })
    }

    /// The row that a node has linked to something.
    pub(crate) fn record(self: &Arc<Self>, row: u32) -> Result<Record> {
        let record =
            ((row as usize) < self.rows.len()).then(|| Record { page: self.clone(), row, meters: None });
        record.ok_or_else(stray)
    }
}

impl Record {
    /// The value of a column as a Rust type: `bool`, `i64`, `f64`, `String`, [`Decimal`](crate::Decimal),
    /// [`Geometry`],
    /// or an `Option` of one of them where it may be NULL.
    pub fn get<T: TryFrom<Value, Error = InputError>>(&self, column: &str) -> Result<T> {
        T::try_from(self.value(column)?).map_err(|error| invalid!("column {column:?}: {error}").into())
    }

    /// The value of a column of any type.
    pub fn value(&self, column: &str) -> Result<Value> {
        let column = self.page.table.schema.find(column)?;
        Ok(self.by_id(column.id).ok_or_else(|| invalid!("the query left out column {:?}", column.name))?)
    }

    /// The columns that were asked for, in order, with their values.
    pub fn fields(&self) -> impl Iterator<Item = (&Column, Value)> {
        self.page.rows.columns()[..self.page.width].iter().map(|(id, array)| {
            let column = self.page.table.schema.column(*id);
            (column, value_at(array, column.data_type, self.row as usize))
        })
    }

    /// The values of those columns, and then the distance if there is one.
    pub fn values(&self) -> impl Iterator<Item = Value> {
        self.fields().map(|(_, value)| value).chain(self.distance_meters().map(Value::Float))
    }

    /// The id, unless the query left any of it out.
    pub fn id(&self) -> Option<Id> {
        self.page.table.schema.primary_key().iter().map(|&id| self.by_id(id)).collect()
    }

    /// The position, unless the query left out `lon` or `lat`.
    pub fn position(&self) -> Option<Point> {
        let (lon, lat) = self.page.table.schema.position()?;
        Point::new(self.float(lon)?, self.float(lat)?).ok()
    }

    /// The shape, or the position as a point, unless the query left it out or the row has none.
    pub fn geometry(&self) -> Option<Geometry> {
        let shape = || self.by_id(self.page.table.schema.shape()?)?.try_into().ok();
        self.position().map(Into::into).or_else(shape)
    }

    /// The distance from the point of a nearest query. Other queries have none.
    pub fn distance_meters(&self) -> Option<f64> {
        self.meters.or_else(|| self.float(ColumnId::DISTANCE))
    }

    /// The size of the rows that arrived with any of `records`.
    pub(crate) fn bytes_with<'a>(records: impl Iterator<Item = &'a Self>) -> usize {
        let pages: HashMap<_, _> =
            HashMap::from_iter(records.map(|Self { page, .. }| (Arc::as_ptr(page), page)));
        pages.values().map(|page| page.rows.bytes()).sum()
    }

    /// These columns of `records`, which one call has returned. Without records it has no columns.
    #[doc(hidden)]
    pub fn batch(records: &[Self], columns: &[ColumnId]) -> Batch {
        let (rows, places) = Self::together(records.iter());
        if places.is_empty() { rows } else { rows.select(columns).take(&places) }
    }

    /// The rows that arrived with any of `records`, each once, and the place of each record among them.
    pub(crate) fn together<'a>(records: impl Iterator<Item = &'a Self>) -> (Batch, Vec<u32>) {
        let (mut starts, mut pages, mut rows) = (BTreeMap::new(), Vec::new(), 0);
        let places = records.map(|Self { page, row, .. }| {
            let start = starts.entry(Arc::as_ptr(page)).or_insert_with(|| {
                pages.push(page.batch());
                rows += page.rows.len() as u32;
                rows - page.rows.len() as u32
            });
            *start + row
        });
        let places = places.collect();
        (Batch::joined(pages), places)
    }

    /// The row's place in the order of its query, which must have asked for that. In a nearest query it is the
    /// distance, whose bits sort as it does, and the id.
    pub(crate) fn key(&self) -> KeyRef<'_> {
        let rows = &self.page.rows;
        let head = self
            .distance_meters()
            .map_or_else(|| rows.unsigned(ColumnId::HEAD)[self.row as usize], f64::to_bits);
        KeyRef { head, tail: rows.array(ColumnId::TAIL).as_binary::<i32>().value(self.row as usize) }
    }

    fn float(&self, id: ColumnId) -> Option<f64> {
        self.page.rows.get(id).map(|_| self.page.rows.floats(id)[self.row as usize])
    }

    fn by_id(&self, id: ColumnId) -> Option<Value> {
        let data_type = self.page.table.schema.column(id).data_type;
        self.page.rows.get(id).map(|array| value_at(array, data_type, self.row as usize))
    }
}

impl fmt::Debug for Record {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let distance = self.distance_meters().map(|meters| (Schema::DISTANCE_NAME, Value::Float(meters)));
        let fields = self.fields().map(|(column, value)| (column.name.as_str(), value));
        f.debug_map().entries(fields.chain(distance)).finish()
    }
}
