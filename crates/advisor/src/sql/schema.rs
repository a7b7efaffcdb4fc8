//! The schema file: the table to advise on, and the names in the others.

use std::collections::BTreeMap;
use std::rc::Rc;

use sqlparser::ast::{
    AlterTableOperation, ColumnOption, CreateTable, CreateView, Expr, Statement, TableConstraint,
};

use super::scope::{Name, Output, Shape, Source};
use super::{SqlFile, SqlOptions, WidthOverride, statements, types};
use crate::error::{Result, invalid};
use crate::{Column, ColumnIndex, Columns, Table};

/// The names by which a pair of columns is known as a position.
const COORDINATES: [[&str; 2]; 4] =
    [["lon", "lat"], ["lng", "lat"], ["long", "lat"], ["longitude", "latitude"]];

pub(super) struct Schema {
    pub(super) table: Table,
    /// The columns that the geohash derives from: a geometry, a longitude and a latitude, or none.
    pub(super) position: Columns,
    /// Every table, the advised one included.
    pub(super) shapes: BTreeMap<Name, Rc<Shape>>,
    /// The views, each with its place in the file.
    pub(super) views: Vec<(String, CreateView)>,
}

impl Schema {
    pub(super) fn read(file: &SqlFile, options: &SqlOptions) -> Result<Self> {
        let (mut tables, mut views) = (BTreeMap::new(), Vec::new());
        for piece in statements::split(file)? {
            let place = file.place(piece.line);
            match piece.parse().map_err(|error| error.at(&place))? {
                Statement::CreateTable(table) => {
                    if let Some(first) = tables.insert(Name::last(&table.name), table) {
                        return Err(
                            invalid!("the table {} is declared twice", Name::last(&first.name)).at(place)
                        );
                    }
                }
                Statement::CreateView(view) => views.push((place, view)),
                Statement::AlterTable(change) => {
                    let Some(table) = tables.get_mut(&Name::last(&change.name)) else { continue };
                    change.operations.into_iter().for_each(|operation| alter(table, operation));
                }
                _ => {}
            }
        }
        let chosen = choose(&tables, options).map_err(|error| error.at(&file.name))?;
        let table = describe(chosen, options)
            .map_err(|error| error.at(format_args!("{}, table {}", file.name, Name::last(&chosen.name))))?;
        let position = position(chosen, &table);
        let mut schema = Self { views, ..Self::of(table, position) };
        for (name, other) in tables {
            let names = other.columns.iter().map(|column| column.name.value.as_str());
            schema.shapes.entry(name).or_insert_with(|| Rc::new(shape(names, |_| None)));
        }
        Ok(schema)
    }

    /// A schema of this table alone.
    pub(super) fn of(table: Table, position: Columns) -> Self {
        let names = table.columns.iter().map(|column| column.name.as_str());
        let mut own = shape(names, |index| Some(Source::Column(index)));
        own.usage.reads_table = true;
        if position.len() == 2 && find(&table, "geom").is_err() {
            own.outputs.push(Output { name: Some(Name::new("geom")), source: Some(Source::Position) });
        }
        let shapes = [(Name::new(&table.name), Rc::new(own))].into();
        Self { table, position, shapes, views: Vec::new() }
    }
}

/// Dumps declare their keys after their tables.
fn alter(table: &mut CreateTable, operation: AlterTableOperation) {
    match operation {
        AlterTableOperation::AddConstraint { constraint, .. } => table.constraints.push(constraint),
        AlterTableOperation::AddColumn { column_def, .. } => table.columns.push(column_def),
        _ => {}
    }
}

fn choose<'a>(tables: &'a BTreeMap<Name, CreateTable>, options: &SqlOptions) -> Result<&'a CreateTable> {
    let names = || tables.keys().map(Name::to_string).collect::<Vec<_>>().join(", ");
    match (&options.table, tables.values().next()) {
        (_, None) => Err(invalid!("there is no CREATE TABLE statement")),
        (None, Some(only)) if tables.len() == 1 => Ok(only),
        (None, _) => Err(invalid!("choose one of the tables with --table: {}", names())),
        (Some(name), _) => tables
            .get(&Name::new(name))
            .ok_or_else(|| invalid!("there is no table {name:?}; the tables are {}", names())),
    }
}

fn describe(definition: &CreateTable, options: &SqlOptions) -> Result<Table> {
    let mut table = Table {
        name: Name::spelling(&definition.name).into(),
        columns: definition.columns.iter().map(types::column).collect(),
        primary_key: Vec::new(),
        leading: Vec::new(),
        families: None,
        rows: options.rows,
    };
    table.check()?;
    for index in table.indexes() {
        let name = &table.column(index).name;
        if find(&table, name)? != index {
            return Err(invalid!("two columns are named {name:?}"));
        }
    }
    for WidthOverride { column, bytes } in &options.widths {
        let index = find(&table, column).map_err(|error| error.at("--width"))?;
        table.columns[index.0].width_bits = Column::bits(*bytes);
    }
    table.primary_key = primary_key(definition, &table)?;
    table.check()?;
    Ok(table)
}

fn primary_key(definition: &CreateTable, table: &Table) -> Result<Vec<ColumnIndex>> {
    for constraint in &definition.constraints {
        if let TableConstraint::PrimaryKey(key) = constraint {
            let parts = key.columns.iter().map(|part| match &part.column.expr {
                Expr::Identifier(name) => find(table, &name.value),
                _ => Err(invalid!("it must be made of columns")),
            });
            return parts.collect::<Result<_>>().map_err(|error| error.at("the primary key"));
        }
    }
    let marked = definition.columns.iter().position(|column| {
        column.options.iter().any(|option| matches!(option.option, ColumnOption::PrimaryKey(_)))
    });
    let id = marked.map(ColumnIndex).or_else(|| find(table, "id").ok());
    Ok(vec![id.ok_or_else(|| invalid!("it needs a PRIMARY KEY, or a column named id"))?])
}

fn position(definition: &CreateTable, table: &Table) -> Columns {
    let geometry =
        definition.columns.iter().position(types::is_geometry).map(|index| [ColumnIndex(index)].into());
    let pair = |names: &[&str; 2]| names.iter().map(|name| find(table, name).ok()).collect();
    geometry.or_else(|| COORDINATES.iter().find_map(pair)).unwrap_or_default()
}

fn shape<'a>(names: impl Iterator<Item = &'a str>, source: impl Fn(ColumnIndex) -> Option<Source>) -> Shape {
    let output = |(index, name)| Output { name: Some(Name::new(name)), source: source(ColumnIndex(index)) };
    let outputs: Vec<_> = names.enumerate().map(output).collect();
    Shape { is_open: outputs.is_empty(), outputs, ..Shape::default() }
}

fn find(table: &Table, name: &str) -> Result<ColumnIndex> {
    let (wanted, names) = (Name::new(name), table.columns.iter().map(|column| Name::new(&column.name)));
    names.clone().position(|other| other == wanted).map(ColumnIndex).ok_or_else(|| wanted.unknown(names))
}
