//! Areas and other geometries, written as WKT or GeoJSON, inline or in a file.

use std::fs::File;
use std::io::{self, Read};

use ninecell_client::{Area, Sketch};
use ninecell_model::{InputError, invalid};
use serde_json::Value as Json;

use crate::BYTE_ORDER_MARK;
use crate::crs::{self, Projection};

/// Room for the most vertices that an area may have, written with indentation.
const FILE_BYTES_MAX: u64 = 256 << 20;

/// Reads a polygon or a multipolygon from WKT, from GeoJSON, or from the file of either that `argument`
/// names. A collection of features gives the union of its polygons.
///
/// ```
/// let area = ninecell_formats::read_area("POLYGON((10 59, 11 59, 11 60, 10 59))")?;
/// assert!(area.prepare().contains(ninecell_client::Point::new(10.9, 59.1)?));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn read_area(argument: &str) -> Result<Area, InputError> {
    match read_sketch(argument)? {
        polygons if polygons.kind().has_area() => Ok(polygons.into_area()?),
        other => Err(invalid!("an area is made of polygons, but this is a {:?}", other.kind())),
    }
}

/// The same for any geometry, which is not checked yet.
pub fn read_sketch(argument: &str) -> Result<Sketch, InputError> {
    match File::open(argument).and_then(read_text) {
        Ok(text) => parse(&text).map_err(|error| invalid!("{argument:?}: {error}")),
        Err(_) if is_inline(argument) => parse(argument),
        Err(error) => Err(invalid!("cannot read the geometry file {argument:?}: {error}")),
    }
}

fn read_text(file: File) -> io::Result<String> {
    let mut limited = file.take(FILE_BYTES_MAX);
    let text = io::read_to_string(&mut limited)?;
    match limited.limit() {
        0 => Err(io::Error::other(format!("it is over the limit of {FILE_BYTES_MAX} bytes"))),
        _ => Ok(text),
    }
}

/// Tells a geometry from a name such as `polygon (1).json`.
fn is_inline(argument: &str) -> bool {
    let text = argument.trim().to_uppercase();
    let has_extension =
        text.rsplit_once('.').is_some_and(|(_, end)| end.bytes().all(|byte| byte.is_ascii_alphabetic()));
    text.starts_with(['{', '[']) || text.ends_with(" EMPTY") || (text.contains('(') && !has_extension)
}

fn parse(text: &str) -> Result<Sketch, InputError> {
    let text = text.trim_start_matches(BYTE_ORDER_MARK).trim();
    if !text.starts_with(['{', '[']) {
        return Ok(text.parse()?);
    }
    let json = serde_json::from_str(text).map_err(|error| invalid!("the GeoJSON is malformed: {error}"))?;
    let mut sketches = geometries(&json, None)?.into_iter();
    let first = sketches.next().ok_or_else(|| invalid!("the GeoJSON is empty"))?;
    Ok(sketches.try_fold(first, Sketch::merged)?)
}

/// The JSON parser has bounded the depth of this recursion.
fn geometries(json: &Json, outer: Option<&Projection>) -> Result<Vec<Sketch>, InputError> {
    let own = crs::of_geojson(&json["crs"]).map(|own| Projection::new(&own)).transpose()?;
    let projection = own.as_ref().map_or(outer, Option::as_ref);
    let all = |member: &str| {
        let parts = json[member].as_array().ok_or_else(|| invalid!("the GeoJSON has no list of {member}"))?;
        Ok(parts.iter().map(|part| geometries(part, projection)).collect::<Result<Vec<_>, _>>()?.concat())
    };
    match json["type"].as_str() {
        Some("FeatureCollection") => all("features"),
        Some("GeometryCollection") => all("geometries"),
        Some("Feature") if json["geometry"].is_null() => Ok(Vec::new()),
        Some("Feature") => geometries(&json["geometry"], projection),
        _ => {
            let mut sketch = Sketch::from_geojson(json)?;
            projection.map_or(Ok(()), |projection| projection.shape(&mut sketch))?;
            Ok(vec![sketch])
        }
    }
}

#[cfg(test)]
mod tests {
    use ninecell_client::Point;

    use super::*;

    const WKT: &str = "POLYGON((0 0, 4 0, 4 4.5, 0 0))";
    const GEOMETRY: &str = r#"{"type":"Polygon","coordinates":[[[0,0],[4,0,9],[4,4.5],[0,0]]]}"#;

    #[test]
    fn every_spelling_gives_the_same_area_inline_and_in_a_file() {
        let feature = format!(r#"{{"type":"Feature","properties":null,"geometry":{GEOMETRY}}}"#);
        let collection = format!(r#"{{"bbox":[0,0,4,4],"type":"FeatureCollection","features":[{feature}]}}"#);
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("polygon (1).txt");
        for text in [
            " polygon ((0 0,4 0,4 4.5,0 0))\r\n",
            "srid=4326;MultiPolygon(((0 0, 4 0, 4 4.5, 0 0)))",
            "POLYGON Z((0 0 1, 4 0 1, 4 4.5 1, 0 0 1))",
            GEOMETRY,
            &feature,
            &collection,
        ] {
            std::fs::write(&file, format!("{BYTE_ORDER_MARK}{text}")).unwrap();
            assert_eq!(read_area(text), Ok(read_area(WKT).unwrap()), "{text}");
            assert_eq!(read_area(file.to_str().unwrap()), read_area(WKT), "{text}");
        }
    }

    #[test]
    fn a_collection_is_the_union_of_its_polygons() {
        let other = r#"{"type":"MultiPolygon","coordinates":[[[[10,0],[14,0],[14,4],[10,0]]]]}"#;
        let text = format!(r#"{{"type":"GeometryCollection","geometries":[{GEOMETRY},{other}]}}"#);
        let shape = read_area(&text).unwrap().prepare();
        assert_eq!(
            [3.0, 8.0, 13.0].map(|lon| shape.contains(Point::new(lon, 1.0).unwrap())),
            [true, false, true]
        );
    }

    #[test]
    fn a_refusal_names_its_cause() {
        for (argument, cause) in [
            ("missing.geojson", "cannot read the geometry file"),
            ("polygon (1).wkt", "cannot read the geometry file"),
            ("POINT(1 2)", "made of polygons"),
            ("POLYGON EMPTY", "empty"),
            ("POLYGON((0 0, 4 0, 4", "malformed"),
            ("POLYGON((0 0, 4 0, 4 100, 0 0))", "swapped"),
            (&format!("{WKT} {WKT}"), "follows the geometry"),
            (&format!("SRID=3857;{WKT}"), "EPSG:3857"),
            (&"GEOMETRYCOLLECTION(".repeat(100_000), "collection is not supported"),
            (&format!("MULTIPOLYGON{}", "(".repeat(100_000)), "malformed"),
            (&"[".repeat(100_000), "recursion limit"),
            ("[1, 2]", "not GeoJSON"),
            (r#"{"type":"Point","coordinates":[1,2]}"#, "is a Point"),
            (r#"{"type":"Polygon","coordinates":[[[1]]]}"#, "needs a longitude and a latitude"),
            (r#"{"type":"FeatureCollection","features":[]}"#, "empty"),
            (r#"{"crs":{"properties":{"name":"urn:ogc:def:crs:EPSG::999999"}}}"#, "EPSG:999999"),
        ] {
            let message = read_area(argument).unwrap_err().0;
            assert!(message.contains(cause), "{argument:.40}: {message:.200}");
        }
    }
}
