//! What the user says about a file.

use std::path::PathBuf;
use std::str::FromStr;

use ninecell_model::{DataType, InputError, invalid};

use crate::{DateOrder, Encoding};

/// Choices that an import otherwise makes from the file. Names match regardless of case.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ImportOptions {
    /// The columns that hold the id, in order.
    pub id: Vec<String>,
    /// Whether ids derive from the content, even if a column is named `id`.
    pub no_id: bool,
    /// Whether the rows have no position, so that no columns are taken as coordinates.
    pub no_position: bool,
    /// The column that holds the longitude.
    pub lon: Option<String>,
    /// The column that holds the latitude.
    pub lat: Option<String>,
    /// Columns whose type is not to be inferred.
    pub types: Vec<TypeOverride>,
    /// Whether an invalid polygon is [repaired](ninecell_client::Sketch::repaired), and not refused.
    pub repair: bool,
    /// The names of the columns, in delimited text that has no header.
    pub columns: Vec<String>,
    /// The encoding of text, if it is not UTF-8 or the one that a Shapefile names.
    pub encoding: Option<Encoding>,
    /// The layer of a GeoPackage or of GPX, or the file in a zip archive.
    pub layer: Option<String>,
    /// The coordinate system, as a code such as `EPSG:27700`, WKT or a PROJ string, in place of the file's own.
    pub crs: Option<String>,
    /// How dates such as `01/02/2024` are to be read.
    pub dates: Option<DateOrder>,
    /// The CSV file that takes the bad rows, with their causes, so that the others can be stored.
    pub bad_rows: Option<PathBuf>,
}

/// The type of one column, written as `COL=TYPE`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct TypeOverride {
    /// The column's name.
    pub column: String,
    /// Its type.
    pub data_type: DataType,
}

impl FromStr for TypeOverride {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let (column, data_type) = text
            .rsplit_once('=')
            .ok_or_else(|| invalid!("expected COL=TYPE, such as zip=text, found {text:?}"))?;
        Ok(Self { column: column.trim().into(), data_type: data_type.parse()? })
    }
}
