//! An id as one text. The parts of a composite one are a line of CSV.

use ninecell_client::{Column, Id, Schema, Value};
use ninecell_model::{InputError, invalid};

/// Reads the id of a row in a table of this `schema`, such as `7` or `"Oslo, Norway",2024-01-31`.
pub fn parse_id(schema: &Schema, text: &str) -> Result<Id, InputError> {
    let columns: Vec<_> = schema.primary_key().iter().map(|&id| schema.column(id)).collect();
    let mut fields = csv::StringRecord::from(vec![text]);
    let mut reader = (columns.len() > 1)
        .then(|| csv::ReaderBuilder::new().has_headers(false).from_reader(text.as_bytes()));
    if reader.as_mut().is_some_and(|reader| reader.read_record(&mut fields).is_err())
        || fields.len() != columns.len()
    {
        let names: Vec<_> = columns.iter().map(|column| column.name.as_str()).collect();
        return Err(invalid!("{text:?} is not an id of the table, which takes the form {}", names.join(",")));
    }
    let parse = |(column, text): (&Column, _)| {
        column.data_type.parse(text).map_err(|error| invalid!("column {:?}: {error}", column.name))
    };
    columns.into_iter().zip(&fields).map(parse).collect()
}

/// The id of a GeoJSON feature, which is a number or a text that [`parse_id`] reads.
pub(crate) fn feature_id(id: Id) -> Value {
    let part = |value: &Value| match value.to_string() {
        text if id.values().len() > 1 && text.contains([',', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        text => text,
    };
    match id.values() {
        [only @ Value::Int(_)] => only.clone(),
        parts => Vec::from_iter(parts.iter().map(part)).join(",").into(),
    }
}
