//! Rows and ids in the body of a request. Numbers keep their text until their column's type is known.

use std::collections::BTreeMap;

use ninecell_client::{Column, DataType, Geometry, Id, Kind, Point, Row, Schema, Update, Value};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::problem::{Blame, Problem, Result};

type Members<'a> = BTreeMap<String, &'a RawValue>;

pub(crate) fn parse<'a, T: Deserialize<'a>>(json: &'a [u8]) -> Result<T> {
    serde_json::from_slice(json.strip_prefix("\u{feff}".as_bytes()).unwrap_or(json)).map_err(|error| {
        Problem::invalid("body", format!("the JSON is not as expected: {:.200}", error.to_string()))
    })
}

/// The items of a list, or the features of a collection.
pub(crate) fn items(body: &[u8]) -> Result<Vec<&RawValue>> {
    let whole: &RawValue = parse(body)?;
    let features = || parse::<Members<'_>>(whole.get().as_bytes()).ok()?.remove("features");
    parse(whole.get().starts_with('{').then(features).flatten().unwrap_or(whole).get().as_bytes())
}

/// An id is a value, or a list of one for each of its columns.
pub(crate) fn id(schema: &Schema, json: &RawValue) -> Result<Id> {
    let parts = if json.get().starts_with('[') { parse(json.get().as_bytes())? } else { vec![json] };
    let columns = schema.primary_key().iter().map(|&id| schema.column(id));
    (parts.len() == columns.len())
        .ok_or_else(|| Problem::invalid("id", format!("an id has {} parts", columns.len())))?;
    columns.zip(parts).map(|(column, json)| value(column, json)).collect()
}

fn value(column: &Column, json: &RawValue) -> Result<Value> {
    let text = json.get();
    match (text.as_bytes()[0], column.data_type) {
        (b'n', _) => Ok(Value::Null),
        (_, DataType::Json) => Ok(Value::Json(text.into())),
        (b'"', data_type) => data_type.parse(&parse::<String>(text.as_bytes())?).blame(&column.name),
        (_, DataType::Text) => {
            Err(Problem::invalid(&column.name, format!("expected a string, found {text:.60}")))
        }
        // Some languages have only floats.
        (_, DataType::Int) => {
            DataType::Int.parse(text.strip_suffix(".0").unwrap_or(text)).blame(&column.name)
        }
        (_, data_type) => data_type.parse(text).blame(&column.name),
    }
}

/// A row as the body has it: an object with a member for each column, or a GeoJSON feature.
pub(crate) struct Object {
    id: Id,
    position: Option<Point>,
    fields: Vec<(String, Value)>,
}

impl Object {
    /// The path may have `named` its id.
    pub(crate) fn read(schema: &Schema, json: &RawValue, named: Option<Id>) -> Result<Self> {
        let mut members: Members<'_> = parse(json.get().as_bytes())?;
        let (mut fields, mut own_id) = (Vec::<(&Column, Value)>::new(), None);
        let is_feature = members.get("type").is_some_and(|kind| kind.get() == r#""Feature""#)
            && (members.contains_key("properties")
                || schema.find("type").and(schema.find("geometry")).is_err());
        if let Some(geometry) = members.get("geometry").filter(|_| is_feature) {
            fields = place(schema, geometry).blame("geometry")?;
            own_id = members.remove("id").filter(|id| id.get() != "null");
            let properties = members.get("properties").map_or("null", |own| own.get());
            members = parse::<Option<_>>(properties.as_bytes())?.unwrap_or_default();
        }
        for (name, json) in members {
            let column = schema.find(&name).blame(&name)?;
            let is_new = fields.iter().all(|(other, _)| other.id != column.id);
            is_new.ok_or_else(|| Problem::invalid(&name, "it is given twice"))?;
            fields.push((column, value(column, json)?));
        }
        let mut take =
            |id| fields.iter().position(|(column, _)| column.id == id).map(|place| fields.remove(place).1);

        let text =
            |json: &RawValue| serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned());
        let parts: Vec<_> = schema.primary_key().iter().map(|&id| take(id)).collect();
        // Beside the columns of the id, a feature's own may be only the number of its row.
        let own_id = own_id
            .filter(|_| parts.contains(&None))
            .map(|json| ninecell_formats::parse_id(schema, &text(json)));
        let known = match (own_id.transpose().blame("id")?, named) {
            (Some(own), Some(named)) if own != named => {
                return Err(Problem::invalid("id", "it differs from the row's id"));
            }
            (own, named) => own.or(named),
        };
        let part = |(place, part): (usize, Option<Value>)| {
            let name = &schema.column(schema.primary_key()[place]).name;
            match (part, known.as_ref().map(|id| &id.values()[place])) {
                (Some(own), Some(known)) if own != *known => {
                    Err(Problem::invalid(name, "it differs from the row's id"))
                }
                (own, known) => own
                    .or(known.cloned())
                    .ok_or_else(|| Problem::invalid(name, "it is missing, and is the id")),
            }
        };
        let id: Id = parts.into_iter().enumerate().map(part).collect::<Result<_>>()?;

        // A position may be a part of the id.
        let of_id =
            |column| Some(id.values()[schema.primary_key().iter().position(|&own| own == column)?].clone());
        let position = match schema
            .position()
            .map(|(lon, lat)| [lon, lat].map(|own| take(own).or_else(|| of_id(own))))
        {
            None | Some([None, None]) => None,
            Some([Some(Value::Float(lon)), Some(Value::Float(lat))]) => {
                Some(Point::new(lon, lat).blame(if lat.abs() <= 90.0 { "lon" } else { "lat" })?)
            }
            Some([Some(Value::Float(_)), _]) => {
                return Err(Problem::invalid("lat", "a position needs it too"));
            }
            Some(_) => return Err(Problem::invalid("lon", "a position needs it too")),
        };
        let is_in_id = schema.position().is_some_and(|(lon, _)| schema.primary_key().contains(&lon));
        let fields = fields.into_iter().map(|(column, value)| (column.name.clone(), value)).collect();
        Ok(Self { id, position: position.filter(|_| !is_in_id), fields })
    }

    pub(crate) fn into_row(self, schema: &Schema) -> Result<Row> {
        let is_needed = schema.position().is_some_and(|(lon, _)| !schema.primary_key().contains(&lon));
        let row = match self.position {
            Some(position) => Row::new(self.id, position),
            None if is_needed => {
                return Err(Problem::invalid("lon", "it is missing, and each row has a position"));
            }
            None => Row::with_id(self.id),
        };
        Ok(self.fields.into_iter().fold(row, |row, (name, value)| row.set(name, value)))
    }

    pub(crate) fn into_update(self) -> Update {
        let update = self.position.into_iter().fold(Update::new(self.id), Update::position);
        self.fields.into_iter().fold(update, |update, (name, value)| update.set(name, value))
    }
}

/// The columns that a feature's geometry fills. A point's altitude and measure go where an import puts them.
fn place<'a>(schema: &'a Schema, json: &RawValue) -> Result<Vec<(&'a Column, Value)>> {
    let geometry = (json.get() != "null").then(|| json.get().parse::<Geometry>()).transpose()?;
    match (schema.shape(), geometry) {
        (Some(shape), geometry) => Ok(vec![(schema.column(shape), geometry.into())]),
        (None, None) => Ok(Vec::new()),
        (None, Some(point))
            if schema.position().is_some() && point.kind() == Kind::Point && !point.is_empty() =>
        {
            let sketch = point.sketch();
            let has = [[true; 2], sketch.has_extras()].concat();
            let axes = ["lon", "lat", "z", "m"]
                .into_iter()
                .zip(sketch.parts()[0][0][0])
                .zip(has)
                .filter(|(_, has)| *has);
            axes.map(|((name, number), _)| Ok((schema.find(name)?, number.into()))).collect()
        }
        _ => Err(Problem::invalid("geometry", "the table takes only points, or has no place")),
    }
}
