//! The options that say how to read a file.

use clap::Args;
use ninecell_formats::{DateOrder, Encoding, ImportOptions};

#[derive(Debug, Args)]
pub struct FileOptions {
    /// The column or columns that hold the id [default: those of the table's id, a column named id, the
    /// feature's id, or else a derived one]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    id: Vec<String>,
    /// Derive the ids from the file's content, even if a column is named id
    #[arg(long, conflicts_with = "id")]
    no_id: bool,
    /// The encoding of its text, such as windows-1252 or utf-16 [default: UTF-8, or the one that a Shapefile names]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Encoding>,
    /// The layer of a GeoPackage or of GPX, or the file in a zip archive
    #[arg(long, value_name = "NAME")]
    layer: Option<String>,
    /// Its coordinate system, such as EPSG:27700 [default: the one that it names, or else WGS 84]
    #[arg(long, value_name = "SYSTEM")]
    crs: Option<String>,
    /// The order in dates such as 01/02/2024: dmy, mdy or ymd [default: the only one that suits the column]
    #[arg(long, value_name = "ORDER")]
    dates: Option<DateOrder>,
}

impl FileOptions {
    pub fn choices(&self) -> ImportOptions {
        let Self { id, no_id, encoding, layer, crs, dates } = self;
        ImportOptions {
            id: id.clone(),
            no_id: *no_id,
            encoding: *encoding,
            layer: layer.clone(),
            crs: crs.clone(),
            dates: *dates,
            ..ImportOptions::default()
        }
    }
}
