//! A layer of a GeoPackage, which is a table in an SQLite database.

use std::path::Path;

use ninecell_geo::Sketch;
use ninecell_model::{DataType, InputError, invalid, same_name};
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};

use super::feature::Features;
use super::input::Input;
use super::{Header, Kind, Reader, choose_layer};

/// Each layer, with its column of geometries and their system.
const LAYERS: &str = "
    SELECT table_name, column_name, CASE
        WHEN system.srs_id <= 0 THEN NULL
        WHEN upper(organization) = 'EPSG' THEN 'EPSG:' || organization_coordsys_id
        WHEN srs_name = 'Undefined SRS' THEN NULL
        ELSE definition END
    FROM gpkg_contents LEFT JOIN gpkg_geometry_columns AS own USING (table_name)
    LEFT JOIN gpkg_spatial_ref_sys AS system ON system.srs_id = own.srs_id
    WHERE data_type IN ('features', 'attributes') ORDER BY table_name";

struct GeoPackage {
    query: String,
    rows: u64,
    columns: Vec<Role>,
}

enum Role {
    /// One of the header's columns.
    Attribute(usize),
    /// A primary key that is named `id`. Under any other name it is the number of the row, and an attribute.
    Id,
    Geometry,
}

#[cold]
fn unreadable(error: rusqlite::Error) -> InputError {
    invalid!("cannot read the file as a GeoPackage: {:.200}", error.to_string())
}

/// A view is a program of the file's author, which could run for ever.
fn connect(path: &Path) -> rusqlite::Result<Connection> {
    // A relative name that began with `file:` would be taken for a URI.
    let connection = Connection::open_with_flags(
        Path::new(".").join(path),
        OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX,
    )?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_TRUSTED_SCHEMA, false)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_VIEW, false)?;
    Ok(connection)
}

fn rows<T: for<'a> TryFrom<&'a rusqlite::Row<'a>, Error = rusqlite::Error>>(
    connection: &Connection,
    query: &str,
    parameters: impl rusqlite::Params,
) -> Result<Vec<T>, InputError> {
    let rows =
        || connection.prepare(query)?.query_map(parameters, |row| row.try_into())?.collect::<Result<_, _>>();
    rows().map_err(unreadable)
}

pub(super) fn open(
    input: &mut Input,
    layer: Option<&str>,
    header: &mut Header,
) -> Result<Box<dyn Reader>, InputError> {
    input.watch(input.path.clone())?;
    let connection = connect(&input.path).map_err(unreadable)?;
    let mut layers: Vec<(String, Option<String>, Option<String>)> = rows(&connection, LAYERS, [])?;
    // QGIS keeps its styles in a table beside the features.
    if layer.is_none() && layers.iter().any(|(_, geometry, _)| geometry.is_some()) {
        layers.retain(|(_, geometry, _)| geometry.is_some());
    }
    let chosen = choose_layer(&Vec::from_iter(layers.iter().map(|(name, ..)| name.as_str())), layer)?;
    let (table, geometry, crs) = layers.swap_remove(chosen);
    let views: Vec<(String,)> = rows(&connection, "SELECT name FROM sqlite_schema WHERE type = 'view'", [])?;
    if views.iter().any(|(view,)| same_name(view, &table)) {
        return Err(invalid!("layer {table:?} is a view, which could run for ever; save it as a table"));
    }
    header.notes.push(format!("the rows are those of layer {table:?}"));
    (header.has_geometries, header.crs) = (geometry.is_some(), crs);

    let declared: Vec<(String, String, bool)> = rows(
        &connection,
        "SELECT name, upper(type), pk FROM pragma_table_xinfo(?) WHERE hidden <> 1",
        [&table],
    )?;
    let role = |(name, kind, is_key): &(String, String, bool)| {
        if geometry.as_ref().is_some_and(|geometry| same_name(geometry, name)) {
            return Role::Geometry;
        } else if *is_key && same_name(name, "id") {
            return Role::Id;
        }
        let data_type = match kind.split('(').next().unwrap_or_default() {
            "BOOLEAN" => Some(DataType::Bool),
            "TINYINT" | "SMALLINT" | "MEDIUMINT" | "INT" | "INTEGER" => Some(DataType::Int),
            "FLOAT" | "DOUBLE" | "REAL" => Some(DataType::Float),
            "TEXT" | "BLOB" => Some(DataType::Text),
            "DATE" => Some(DataType::Date),
            "DATETIME" => Some(DataType::Timestamp),
            _ => None,
        };
        header.push(name, data_type);
        Role::Attribute(header.names.len() - 1)
    };
    let columns = declared.iter().map(role).collect();
    let quoted = |name: &String| format!("\"{}\"", name.replace('"', "\"\""));
    let names = Vec::from_iter(declared.iter().map(|(name, ..)| quoted(name))).join(", ");
    let count: Vec<(i64,)> = rows(&connection, &format!("SELECT count(*) FROM {}", quoted(&table)), [])?;
    let query = format!("SELECT {names} FROM {} NOT INDEXED", quoted(&table));
    Ok(Box::new(GeoPackage { query, rows: count[0].0 as u64, columns }))
}

impl Reader for GeoPackage {
    fn scan(&self, input: &Input, out: &mut Features<'_, '_>) -> Result<(), InputError> {
        let connection = connect(&input.path).map_err(unreadable)?;
        let mut statement = connection.prepare(&self.query).map_err(unreadable)?;
        let (mut rows, mut done) = (statement.query([]).map_err(unreadable)?, 0);
        while let Some(row) = rows.next().map_err(unreadable)? {
            done += 1;
            input.reached(done, self.rows);
            out.push(None, |feature| self.fill(feature, row))?;
        }
        // Writes that are still in the database's log change neither its size nor its time.
        (done == self.rows).ok_or_else(|| invalid!("the file changed during the import"))
    }
}

impl GeoPackage {
    fn fill(&self, feature: &mut Features<'_, '_>, row: &rusqlite::Row<'_>) -> Result<(), InputError> {
        let mut geometry = ValueRef::Null;
        for (place, role) in self.columns.iter().enumerate() {
            let value = row.get_ref(place).map_err(unreadable)?;
            let column = match *role {
                Role::Attribute(column) => column,
                Role::Id => feature.id_column()?,
                Role::Geometry => {
                    geometry = value;
                    continue;
                }
            };
            match value {
                ValueRef::Null => {}
                ValueRef::Integer(number) => feature.set_int(column, number),
                ValueRef::Real(number) => feature.set_float(column, number),
                ValueRef::Blob(bytes) => feature.set_bytes(column, bytes),
                ValueRef::Text(text) => {
                    let text = str::from_utf8(text)
                        .map_err(|_| invalid!("a text is not UTF-8, as a GeoPackage's must be"))?;
                    feature.set(column, Kind::Untyped, text);
                }
            }
        }
        let wkb = match geometry {
            ValueRef::Null => return feature.set_geometry(None),
            // After the version, the flags and the system come as many bounds as the flags say.
            ValueRef::Blob([b'G', b'P', _, flags, _, _, _, _, rest @ ..]) => {
                [0, 32, 48, 48, 64].get(usize::from(flags >> 1 & 7)).and_then(|&bounds| rest.get(bounds..))
            }
            _ => None,
        };
        feature.set_geometry(Some(Sketch::from_wkb(wkb.ok_or_else(|| invalid!("the geometry is damaged"))?)?))
    }
}
