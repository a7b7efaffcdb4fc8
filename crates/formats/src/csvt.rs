//! The `.csvt` file beside a CSV file, from which GDAL and QGIS take the types of its columns.

use std::path::{Path, PathBuf};

use ninecell_model::{DataType, Decimal};

pub(crate) const LON: &str = "CoordX";
pub(crate) const LAT: &str = "CoordY";

const NAMES: [(&str, DataType); 9] = [
    ("Integer(Boolean)", DataType::Bool),
    ("Integer64", DataType::Int),
    ("Integer", DataType::Int),
    ("Real", DataType::Float),
    ("String(JSON)", DataType::Json),
    ("String", DataType::Text),
    ("DateTime", DataType::Timestamp),
    ("Date", DataType::Date),
    ("WKT", DataType::Geometry),
];

/// Where the types of `file` are, if that is named as CSV.
pub(crate) fn beside(file: &Path) -> Option<PathBuf> {
    file.extension().filter(|own| own.eq_ignore_ascii_case("csv")).map(|_| file.with_extension("csvt"))
}

pub(crate) fn name(data_type: DataType) -> String {
    match data_type {
        DataType::Decimal { scale } => format!("Real({}.{scale})", Decimal::DIGITS_MAX),
        _ => NAMES.iter().find(|(_, own)| *own == data_type).expect("each type has a name").0.into(),
    }
}

/// The type that `name` stands for. Its width matters only in a decimal.
pub(crate) fn data_type(name: &str) -> Option<DataType> {
    let scale = name.strip_circumfix(&format!("Real({}.", Decimal::DIGITS_MAX), ')');
    let decimal = scale.and_then(|scale| format!("decimal({scale})").parse().ok());
    let begins = |own: &str| name.get(..own.len()).is_some_and(|start| start.eq_ignore_ascii_case(own));
    decimal.or_else(|| NAMES.iter().find(|(own, _)| begins(own)).map(|&(_, data_type)| data_type))
}
