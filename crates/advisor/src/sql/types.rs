//! What a column's declaration suggests about its values.

use sqlparser::ast::{ColumnDef, ColumnOption};

use crate::Column;
use crate::limits::WIDTH_BYTES_MAX;

/// The guess for text and other types that state no length.
const UNSIZED_BYTES: u64 = 32;

/// The widths of `int`, `decimal`, `date` and text are the paper's, so that its figures can be reproduced.
pub(super) fn column(definition: &ColumnDef) -> Column {
    let (name, size) = name_and_size(definition);
    let bytes = match name.as_str() {
        "bool" | "boolean" | "tinyint" => 1,
        "smallint" | "int2" | "smallserial" => 2,
        "int" | "integer" | "int4" | "mediumint" | "serial" | "real" | "float4" => 4,
        "decimal" | "numeric" | "dec" | "number" if size > Some(18) => 16,
        "decimal" | "numeric" | "dec" | "number" => 4,
        "bigint" | "int8" | "int64" | "bigserial" | "float" | "float8" | "float64" | "double" | "money" => 8,
        "time" | "timetz" | "timestamp" | "timestamptz" | "datetime" | "interval" => 8,
        "date" => 10,
        "uuid" => 16,
        _ if is_geometry(definition) => 16,
        "char" | "character" if size.is_none() && !definition.data_type.to_string().contains(' ') => 1,
        _ => size.map_or(UNSIZED_BYTES, |size| size.clamp(1, WIDTH_BYTES_MAX)),
    };
    let is_counter = definition.options.iter().any(|option| match &option.option {
        ColumnOption::Identity(_) | ColumnOption::Generated { generation_expr: None, .. } => true,
        ColumnOption::DialectSpecific(words) => {
            words.iter().any(|word| word.to_string().ends_with("INCREMENT"))
        }
        _ => false,
    });
    let rises =
        is_counter || name.ends_with("serial") || name.starts_with("date") || name.starts_with("timestamp");
    Column { name: definition.name.value.clone(), width_bits: 8 * bytes, rises }
}

pub(super) fn is_geometry(definition: &ColumnDef) -> bool {
    matches!(name_and_size(definition).0.as_str(), "geometry" | "geography" | "point")
}

/// The first word of the type and its first argument. Going by the text spares a list of every dialect's types.
fn name_and_size(definition: &ColumnDef) -> (String, Option<u64>) {
    let text = definition.data_type.to_string().to_lowercase();
    let name = text.split([' ', '(']).next().unwrap_or_default();
    (name.into(), text.split(['(', ',', ')']).nth(1).and_then(|size| size.parse().ok()))
}
