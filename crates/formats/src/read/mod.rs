//! Turns a file into rows of fields, as often as it is asked.
//!
//! A format says only what is written where, and what it declares. Types, ids and names are decided once for all
//! formats, by [`import`](mod@crate::import).

mod archive;
mod arrow;
mod dbf;
mod delimited;
mod feature;
mod flatgeobuf;
mod geojson;
mod geopackage;
mod gpx;
mod input;
mod json;
mod parquet;
mod records;
mod row;
mod shapefile;
mod source;

use std::io;

use ninecell_model::{DataType, InputError, invalid, same_name};

pub(crate) use self::feature::{Geometries, HAS_A_GEOMETRY, NOT_A_POINT, geometry_kind};
pub use self::input::Encoding;
pub use self::row::Place;
pub(crate) use self::row::{Field, Kind, Remark, Row, Visit};
pub(crate) use self::source::Source;
use crate::description::Description;
use crate::listed;

/// A reader gives up on a row of this size, so that a missing quote or bracket cannot fill memory.
const RECORD_BYTES_MAX: usize = 16 << 20;

/// What a file says before its rows.
#[derive(Default)]
pub(crate) struct Header {
    /// Some formats add to them as they go.
    pub(crate) names: Vec<String>,
    /// Whether the format has geometries of its own, apart from its columns.
    pub(crate) has_geometries: bool,
    crs: Option<String>,
    /// The types that it declares, by name. The first for a name counts.
    pub(crate) types: Vec<(String, DataType)>,
    /// Whether `lon` and `lat` are a position, if it says.
    pub(crate) has_position: Option<bool>,
    /// The id and the order of the columns, in the table that it was exported from.
    pub(crate) id: Vec<String>,
    pub(crate) order: Vec<String>,
    pub(crate) notes: Vec<String>,
}

/// A format other than delimited text.
trait Reader: Send + Sync {
    /// Gives every feature to `out`, from the start.
    fn scan(&self, input: &input::Input, out: &mut feature::Features<'_, '_>) -> Result<(), InputError>;
}

impl Header {
    fn push(&mut self, name: impl Into<String>, data_type: Option<DataType>) {
        let name = self.names.push_mut(name.into());
        self.types.extend(data_type.map(|data_type| (name.clone(), data_type)));
    }

    /// Takes in a [`Description`]. Other programs' metadata says nothing.
    fn describe(&mut self, json: &str) {
        let Ok(Description { columns, id, has_position }) = serde_json::from_str(json) else { return };
        let types =
            columns.iter().filter_map(|(name, data_type)| Some((name.clone(), data_type.parse().ok()?)));
        self.types.splice(..0, types);
        self.order = columns.into_iter().map(|(name, _)| name).collect();
        (self.id, self.has_position) = (id, Some(has_position));
    }
}

/// The place of the layer that the user wants, or of the only one.
fn choose_layer(names: &[&str], wanted: Option<&str>) -> Result<usize, InputError> {
    let shown = listed(names.iter().take(50));
    match (wanted, names) {
        (_, []) => Err(invalid!("the file has no layer that import reads")),
        (None, [_]) => Ok(0),
        (None, _) => Err(invalid!("the file has several layers; choose one with --layer: {shown}")),
        (Some(wanted), _) => (names.iter().position(|name| *name == wanted))
            .or_else(|| names.iter().position(|name| same_name(name, wanted)))
            .ok_or_else(|| invalid!("the file has no layer {wanted:?}; its layers are {shown}")),
    }
}

#[cold]
fn unreadable(error: io::Error) -> InputError {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => invalid!("the file is cut short"),
        _ => invalid!("cannot read the file: {error}"),
    }
}

#[cold]
fn not_utf8(what: impl std::fmt::Display) -> InputError {
    invalid!("{what} is not UTF-8 text; name the file's encoding, as in --encoding windows-1252")
}

#[cold]
fn too_large() -> InputError {
    invalid!("a feature is over the limit of {RECORD_BYTES_MAX} bytes, or the file is damaged")
}
