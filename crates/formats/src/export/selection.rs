//! The rows to export, and which of their columns are the id and the place.

use std::io;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use ninecell_client::{
    Answer, Batch, Column, ColumnBuilder, ColumnId, DataType, Geometry, Id, Point, Query, Record, Result,
    Schema, Sql, Table, Value, Within,
};
use ninecell_model::{same_name, value_at};

use crate::description::Description;

/// The rows of a table or of a query, for [`export`](crate::export).
pub struct Selection {
    pub(super) columns: Columns,
    pub(super) batches: BoxStream<'static, Result<Batch>>,
}

impl Selection {
    /// The rows of a query of the table that has this `schema`, as of one moment.
    pub fn of_query(query: Query<Within>, schema: &Schema) -> Result<Self> {
        Ok(Self { columns: Columns::of_table(query.result_columns()?, schema), batches: query.batches() })
    }

    /// Rows of the table that has this `schema`, with these of its `columns`, and then perhaps their distance.
    pub fn of_records(
        mut columns: Vec<Column>,
        schema: &Schema,
        records: &[Record],
        with_distance: bool,
    ) -> Self {
        let distance = || Column {
            id: ColumnId::DISTANCE,
            name: Schema::DISTANCE_NAME.into(),
            data_type: DataType::Float,
        };
        columns.extend(with_distance.then(distance));
        let ids = Vec::from_iter(columns.iter().map(|column| column.id));
        let rows = (!records.is_empty()).then(|| Ok(Record::batch(records, &ids)));
        Self { columns: Columns::of_table(columns, schema), batches: stream::iter(rows).boxed() }
    }

    /// Any rows, each of which has a value for each column.
    pub fn of_rows(columns: Vec<Column>, rows: impl Iterator<Item = Vec<Value>>) -> Result<Self> {
        let builder = |column: &Column| ColumnBuilder::new(column.data_type, rows.size_hint().0);
        let (mut builders, mut count) = (Vec::from_iter(columns.iter().map(builder)), 0);
        for row in rows {
            builders.iter_mut().zip(row).try_for_each(|(builder, value)| builder.push(&value))?;
            count += 1;
        }
        let arrays = columns.iter().zip(&mut builders).map(|(column, builder)| (column.id, builder.finish()));
        let batches = stream::iter([Ok(Batch::new(count, arrays.collect()))]).boxed();
        Ok(Self { batches, columns: Columns::new(columns, &[], true) })
    }

    /// The rows that these ids have, in their order. They are read as they are wanted, a few at a time.
    pub fn of_ids(table: &Table, ids: Vec<Id>) -> Self {
        let (table, columns) =
            (table.clone(), Columns::of_table(table.schema().columns().into(), table.schema()));
        let chunks = stream::iter(ids).chunks(table.schema().step_rows_max());
        let batches = chunks.then(move |ids| {
            let table = table.clone();
            async move {
                let records = Vec::from_iter(table.get_many(ids).await?.into_iter().flatten());
                Result::<_>::Ok(
                    Self::of_records(table.schema().columns().into(), table.schema(), &records, false)
                        .batches,
                )
            }
        });
        Self { columns, batches: batches.try_flatten().boxed() }
    }

    /// Aggregates.
    pub fn of_answer(answer: Answer) -> Self {
        let (columns, batches) = answer.into_batches();
        Self { columns: Columns::new(columns, &[], true), batches: stream::iter(batches).map(Ok).boxed() }
    }

    /// The answer to a query in SQL. Its place is its first geometry, or else the floats `lon` and `lat`.
    pub async fn of_sql(query: Sql) -> Result<Self> {
        let (columns, batches) = query.batches().await?;
        Ok(Self { columns: Columns::new(columns, &[], true), batches })
    }
}

pub(crate) struct Columns {
    pub(super) all: Vec<Column>,
    /// It is empty unless all of the id is there.
    pub(super) id: Vec<usize>,
    pub(super) position: Option<[usize; 2]>,
    pub(super) shape: Option<usize>,
}

impl Columns {
    pub(crate) fn of_table(all: Vec<Column>, schema: &Schema) -> Self {
        let id: Vec<_> = schema.primary_key().iter().map(|&id| schema.column(id).name.as_str()).collect();
        Self::new(all, &id, schema.position().is_some())
    }

    fn new(all: Vec<Column>, id: &[&str], may_have_position: bool) -> Self {
        let place = |name: &str| all.iter().position(|column| same_name(&column.name, name));
        let axis = |name| place(name).filter(|&column| all[column].data_type == DataType::Float);
        let shape = all.iter().position(|column| column.data_type == DataType::Geometry);
        let position =
            axis("lon").zip(axis("lat")).filter(|_| may_have_position && shape.is_none()).map(Into::into);
        Self {
            id: id.iter().map(|name| place(name)).collect::<Option<_>>().unwrap_or_default(),
            position,
            shape,
            all,
        }
    }

    pub(super) fn has_place(&self) -> bool {
        self.position.is_some() || self.shape.is_some()
    }

    /// The columns that are no part of a feature's geometry.
    pub(super) fn properties(&self) -> impl Iterator<Item = usize> {
        (0..self.all.len())
            .filter(|column| self.position.iter().flatten().chain(&self.shape).all(|own| own != column))
    }

    pub(super) fn value(&self, rows: &Batch, column: usize, row: usize) -> Value {
        value_at(&rows.columns()[column].1, self.all[column].data_type, row)
    }

    pub(super) fn point(&self, rows: &Batch, row: usize) -> io::Result<Option<Point>> {
        match self.position.map(|axes| axes.map(|column| self.value(rows, column, row))) {
            Some([Value::Float(lon), Value::Float(lat)]) => {
                Point::new(lon, lat).map(Some).map_err(io::Error::other)
            }
            None | Some([Value::Null, Value::Null]) => Ok(None),
            Some(_) => Err(io::Error::other("a row has only one of lon and lat")),
        }
    }

    pub(super) fn geometry(&self, rows: &Batch, row: usize) -> io::Result<Option<Geometry>> {
        match self.shape {
            Some(column) => Ok(self.value(rows, column, row).try_into().ok()),
            None => Ok(self.point(rows, row)?.map(Into::into)),
        }
    }

    /// A table has one column of geometries at most, so nothing is said of any others.
    pub(super) fn description(&self) -> String {
        let is_known = |&(place, column): &(usize, &Column)| {
            column.data_type != DataType::Geometry || self.shape == Some(place)
        };
        let known = self.all.iter().enumerate().filter(is_known);
        let description = Description {
            columns: known.map(|(_, column)| (column.name.clone(), column.data_type.to_string())).collect(),
            id: self.id.iter().map(|&column| self.all[column].name.clone()).collect(),
            has_position: self.position.is_some(),
        };
        serde_json::to_string(&description).expect("it has only strings and lists")
    }
}
