//! Areas written as WKT or GeoJSON, inline or in a file.

use std::fs::File;
use std::io::{self, Read};

use geo::{Geometry, LineString, MultiPolygon, Polygon};
use ninecell_client::Area;
use ninecell_model::{InputError, invalid};
use serde::Deserialize;
use serde_json::Value as Json;
use wkt::TryFromWkt;

use crate::{BYTE_ORDER_MARK, crs};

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
    match File::open(argument).and_then(read_text) {
        Ok(text) => parse(&text).map_err(|error| invalid!("{argument:?}: {error}")),
        Err(_) if is_inline(argument) => parse(argument),
        Err(error) => Err(invalid!("cannot read the area file {argument:?}: {error}")),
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

fn parse(text: &str) -> Result<Area, InputError> {
    let text = text.trim_start_matches(BYTE_ORDER_MARK).trim();
    let polygons = if text.starts_with(['{', '[']) {
        let json =
            serde_json::from_str(text).map_err(|error| invalid!("the GeoJSON is malformed: {error}"))?;
        geojson_polygons(&json)?
    } else {
        wkt_polygons(&text.to_uppercase())?
    };
    Ok(Area::polygon(MultiPolygon(polygons))?)
}

fn wkt_polygons(text: &str) -> Result<Vec<Polygon>, InputError> {
    let text = match text.strip_prefix("SRID=").and_then(|rest| rest.split_once(';')) {
        Some((code, rest)) => crs::check(&format!("EPSG:{}", code.trim()).into()).map(|()| rest.trim())?,
        None => text,
    };
    // The parser recurses without a limit, but only into collections, which therefore never reach it.
    if !text.trim_start_matches("MULTI").starts_with("POLYGON") {
        return Err(invalid!("expected a POLYGON, a MULTIPOLYGON or GeoJSON, found {:?}", beginning(text)));
    }
    // The parser ignores whatever follows the first geometry.
    let mut depth = 0;
    let end = text.find(|c| {
        depth += i64::from(c == '(') - i64::from(c == ')');
        c == ')' && depth == 0
    });
    if let Some(rest) = end.map(|end| text[end + 1..].trim()).filter(|rest| !rest.is_empty()) {
        return Err(invalid!("{:?} follows the polygon; write several as one MULTIPOLYGON", beginning(rest)));
    }
    match Geometry::try_from_wkt_str(text) {
        Ok(Geometry::Polygon(polygon)) => Ok(vec![polygon]),
        Ok(Geometry::MultiPolygon(polygons)) => Ok(polygons.0),
        Ok(_) => Err(invalid!("the WKT is not a polygon")),
        Err(error) => Err(invalid!(
            "the WKT is malformed ({error}); the form is POLYGON((LON LAT, LON LAT, LON LAT, ...))"
        )),
    }
}

fn beginning(text: &str) -> String {
    format!("{text:.30}")
}

/// The JSON parser has bounded the depth of this recursion.
fn geojson_polygons(json: &Json) -> Result<Vec<Polygon>, InputError> {
    crs::check(&json["crs"])?;
    let union = |member: &str| {
        let parts = json[member].as_array().ok_or_else(|| invalid!("the GeoJSON has no list of {member}"))?;
        Ok(parts.iter().map(geojson_polygons).collect::<Result<Vec<_>, _>>()?.concat())
    };
    let malformed = |error| invalid!("the GeoJSON's coordinates are malformed: {error}");
    let polygons = match json["type"].as_str() {
        Some("FeatureCollection") => return union("features"),
        Some("GeometryCollection") => return union("geometries"),
        Some("Feature") if json["geometry"].is_null() => return Ok(Vec::new()),
        Some("Feature") => return geojson_polygons(&json["geometry"]),
        Some("Polygon") => vec![Vec::deserialize(&json["coordinates"]).map_err(malformed)?],
        Some("MultiPolygon") => Vec::deserialize(&json["coordinates"]).map_err(malformed)?,
        Some(other) => return Err(invalid!("an area is made of polygons, but the GeoJSON has a {other:?}")),
        None => return Err(invalid!("the JSON is not GeoJSON: expected an object with a \"type\"")),
    };
    polygons.into_iter().map(polygon).collect()
}

fn polygon(rings: Vec<Vec<Vec<f64>>>) -> Result<Polygon, InputError> {
    let vertex = |position: &Vec<f64>| match position[..] {
        [lon, lat, ..] => Ok((lon, lat)),
        _ => Err(invalid!("a GeoJSON position needs a longitude and a latitude")),
    };
    let mut rings = rings.iter().map(|ring| ring.iter().map(vertex).collect::<Result<LineString, _>>());
    let outer = rings.next().transpose()?.unwrap_or_else(LineString::empty);
    Ok(Polygon::new(outer, rings.collect::<Result<_, _>>()?))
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
            ("missing.geojson", "cannot read the area file"),
            ("polygon (1).wkt", "cannot read the area file"),
            ("POINT(1 2)", "expected a POLYGON"),
            ("POLYGON EMPTY", "empty"),
            ("POLYGON((0 0, 4 0, 4", "malformed"),
            ("POLYGON((0 0, 4 0, 4 100, 0 0))", "swapped"),
            (&format!("{WKT} {WKT}"), "follows the polygon"),
            (&format!("SRID=3857;{WKT}"), "EPSG:3857"),
            (&"GEOMETRYCOLLECTION(".repeat(100_000), "expected a POLYGON"),
            (&format!("MULTIPOLYGON{}", "(".repeat(100_000)), "malformed"),
            (&"[".repeat(100_000), "recursion limit"),
            ("[1, 2]", "not GeoJSON"),
            (r#"{"type":"Point","coordinates":[1,2]}"#, "has a \"Point\""),
            (r#"{"type":"Polygon","coordinates":[[[1]]]}"#, "needs a longitude and a latitude"),
            (r#"{"type":"FeatureCollection","features":[]}"#, "empty"),
            (r#"{"crs":{"properties":{"name":"urn:ogc:def:crs:EPSG::2263"}}}"#, "EPSG::2263"),
        ] {
            let message = read_area(argument).unwrap_err().0;
            assert!(message.contains(cause), "{argument:.40}: {message:.200}");
        }
    }
}
