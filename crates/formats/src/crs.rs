//! The `crs` member of GeoJSON from before RFC 7946, which GDAL still writes.

use ninecell_model::{InputError, invalid};
use serde_json::Value as Json;

/// Refuses every coordinate system but WGS 84, by name.
pub(crate) fn check(crs: &Json) -> Result<(), InputError> {
    let name = match (&crs["properties"]["name"], &crs["properties"]["code"], crs) {
        (_, _, Json::Null) => return Ok(()),
        (Json::String(name), _, _) | (_, _, Json::String(name)) => name.clone(),
        (_, Json::Number(code), _) => format!("EPSG:{code}"),
        _ => crs.to_string(),
    };
    match name.to_uppercase().rsplit([':', '/', '#']).next() {
        Some("CRS84" | "CRS84H" | "WGS84" | "4326" | "4979") => Ok(()),
        _ => Err(invalid!(
            "the coordinate system is {name:?}, not WGS 84; reproject the file, for example with \
             `ogr2ogr -t_srs EPSG:4326`"
        )),
    }
}
