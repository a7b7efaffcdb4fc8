//! GeoJSON, a feature at a time: a collection, whatever the order of its members, or one feature after another.
//!
//! The `geojson` crate is not used because its streaming reader takes the first list that it meets for the
//! features, and passes every number through a float.

use std::borrow::Cow;
use std::fmt;
use std::io::Read;

use ninecell_geo::Sketch;
use ninecell_model::{DataType, InputError, invalid, same_name};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;
use serde_json::value::RawValue;

use super::feature::Features;
use super::input::Input;
use super::json::{Cursor, cause};
use super::{Header, Kind, RECORD_BYTES_MAX, Reader, Remark, too_large};
use crate::{crs, description};

/// What comes before each feature in RFC 8142.
pub(super) const RECORD_SEPARATOR: u8 = 0x1e;

struct GeoJson;

pub(super) fn open(input: &Input, header: &mut Header) -> Result<Box<dyn Reader>, InputError> {
    header.has_geometries = true;
    // An export has its description among its first members. Errors are left for the scan to report.
    let _ = Cursor::new(input.text()?).each(*b"{}", |cursor| {
        match cursor.key()?.as_str() {
            "features" => {
                // An empty table has only its description to name its columns.
                if cursor.skip(b'[')? && cursor.skip(b']')? {
                    let is_place = |name: &String| match header.has_position {
                        Some(true) => ["lon", "lat"].iter().any(|own| same_name(own, name)),
                        _ => header.types.contains(&(name.clone(), DataType::Geometry)),
                    };
                    header.names = header.order.iter().filter(|name| !is_place(name)).cloned().collect();
                }
                return Ok(false);
            }
            description::KEY => header.describe(cursor.value()??),
            _ => drop(cursor.value()??),
        }
        Ok(true)
    });
    Ok(Box::new(GeoJson))
}

impl Reader for GeoJson {
    fn scan(&self, input: &Input, out: &mut Features<'_, '_>) -> Result<(), InputError> {
        let (mut cursor, mut are_lines) = (Cursor::new(input.text()?), false);
        while cursor.peek()?.is_some() {
            let line = cursor.line;
            if !are_lines {
                are_lines = !document(&mut cursor, out)?;
            } else if !cursor.skip(b',')? && !push_at_once(out, &mut cursor)? {
                match cursor.value()? {
                    Ok(json) => push(out, line, json)?,
                    Err(fault) => {
                        let text = cursor.rest_of_line()?;
                        out.push(Some(line), |feature| {
                            feature.quote(&text);
                            Err(fault)
                        })?;
                    }
                }
            }
        }
        Ok(())
    }
}

/// Reads an outermost object, and tells whether it was a collection. Otherwise it was one feature.
fn document(cursor: &mut Cursor<impl Read>, out: &mut Features<'_, '_>) -> Result<bool, InputError> {
    let (line, mut is_collection, mut has_geometry, mut own) = (cursor.line, false, false, String::new());
    cursor.each(*b"{}", |cursor| {
        match cursor.key()?.as_str() {
            "features" => {
                is_collection = true;
                cursor.each(*b"[]", |cursor| {
                    if !push_at_once(out, cursor)? {
                        push(out, cursor.line, cursor.value()??)?;
                    }
                    Ok(true)
                })?;
            }
            "crs" => declare(out, &parse(cursor.value()??)?)?,
            key @ ("type" | "id" | "geometry" | "properties" | "coordinates" | "geometries") => {
                has_geometry |= matches!(key, "geometry" | "coordinates" | "geometries");
                own += &format!(",{key:?}:{}", cursor.value()??);
                (own.len() <= RECORD_BYTES_MAX).ok_or_else(too_large)?;
            }
            _ => drop(cursor.value()??),
        }
        Ok(true)
    })?;
    match (is_collection, has_geometry) {
        (true, _) => Ok(true),
        (_, true) => push(out, line, &format!("{{{}}}", &own[1..])).map(|()| false),
        _ => Err(invalid!("the JSON is not a GeoJSON FeatureCollection: it has no \"features\"")),
    }
}

/// A feature or a geometry. A geometry that stands alone is taken as a feature without properties.
#[derive(Deserialize)]
#[serde(expecting = "a feature or a geometry")]
struct Object<'a> {
    #[serde(borrow, rename = "type")]
    kind: Option<Text<'a>>,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    geometry: Option<Box<Object<'a>>>,
    #[serde(borrow)]
    properties: Option<Properties<'a>>,
    #[serde(borrow)]
    coordinates: Option<&'a RawValue>,
    #[serde(default)]
    crs: Json,
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The members of an object, in order and with any repeats.
#[derive(Default)]
struct Properties<'a>(Vec<(Text<'a>, &'a RawValue)>);

fn push(out: &mut Features<'_, '_>, line: u64, json: &str) -> Result<(), InputError> {
    // serde would also fill a struct from a list.
    let is_object = json.starts_with('{').ok_or_else(|| invalid!("expected a feature, found {json:.30}"));
    push_parsed(out, line, json, is_object.and_then(|()| parse(json)))
}

/// Passes the next feature without first looking for its end, unless it is at fault or not all in memory.
fn push_at_once(out: &mut Features<'_, '_>, cursor: &mut Cursor<impl Read>) -> Result<bool, InputError> {
    let is_object = cursor.peek()? == Some(b'{');
    let mut objects = serde_json::Deserializer::from_slice(cursor.ahead()).into_iter::<Object<'_>>();
    let Some(Ok(object)) = is_object.then(|| objects.next()).flatten() else { return Ok(false) };
    let Ok(json) = str::from_utf8(&cursor.ahead()[..objects.byte_offset()]) else { return Ok(false) };
    push_parsed(out, cursor.line, json, Ok(object))?;
    cursor.pass(json.len());
    Ok(true)
}

fn push_parsed(
    out: &mut Features<'_, '_>,
    line: u64,
    json: &str,
    object: Result<Object<'_>, InputError>,
) -> Result<(), InputError> {
    out.push(Some(line), |feature| {
        object.and_then(|object| fill(feature, json, object)).inspect_err(|_| feature.quote(json))
    })
}

fn fill(feature: &mut Features<'_, '_>, json: &str, mut object: Object<'_>) -> Result<(), InputError> {
    for (Text(name), value) in object.properties.take().unwrap_or_default().0 {
        let column = feature.column(&name)?;
        (!feature.is_set(column)).ok_or_else(|| invalid!("property {name:?} is given twice"))?;
        set(feature, column, value)?;
    }
    if let Some(id) = object.id {
        let column = feature.id_column()?;
        set(feature, column, id)?;
    }
    let is_feature = match &object.kind {
        Some(Text(kind)) if kind == "FeatureCollection" => {
            return Err(invalid!("a FeatureCollection cannot follow a feature, or be one of them"));
        }
        Some(Text(kind)) => kind.eq_ignore_ascii_case("Feature"),
        // A member that is null counts too.
        None if object.geometry.is_some()
            || ["\"geometry\"", "\"properties\""].iter().any(|key| json.contains(key)) =>
        {
            true
        }
        None => {
            return Err(invalid!("expected a feature, but the object has no type, geometry or properties"));
        }
    };
    let Some(geometry) = object.geometry.as_deref().or((!is_feature).then_some(&object)) else {
        return feature.set_geometry(None);
    };
    [&object.crs, &geometry.crs].into_iter().try_for_each(|crs| declare(feature, crs))?;
    let Text(kind) = geometry.kind.as_ref().ok_or_else(|| {
        invalid!("the geometry has no type; if this is Esri's JSON, convert it with `ogr2ogr`")
    })?;
    let coordinates = geometry.coordinates.map_or("null", RawValue::get);
    let (shape, has_gaps) =
        Sketch::from_coordinates(kind, &mut serde_json::Deserializer::from_str(coordinates))?;
    if has_gaps {
        feature.remark(Remark::Gaps);
    }
    feature.set_geometry(Some(shape))
}

fn declare(feature: &Features<'_, '_>, crs: &Json) -> Result<(), InputError> {
    crs::of_geojson(crs).map_or(Ok(()), |crs| feature.declare_crs(crs))
}

fn set(feature: &mut Features<'_, '_>, column: usize, value: &RawValue) -> Result<(), InputError> {
    let json = value.get();
    match json.as_bytes()[0] {
        b'n' => {}
        b'"' if !json.contains('\\') => feature.set(column, Kind::String, &json[1..json.len() - 1]),
        b'"' => feature.set(column, Kind::String, &parse::<Text<'_>>(json)?.0),
        b'[' | b'{' => feature.write(column, Kind::Nested, |out| out.extend(without_spacing(json))),
        _ => feature.set(column, Kind::Scalar, json),
    }
    Ok(())
}

/// Drops the white space between tokens, so that a file's indentation is not stored.
fn without_spacing(json: &str) -> impl Iterator<Item = char> {
    let (mut in_string, mut escaped) = (false, false);
    json.chars().filter(move |&c| {
        in_string ^= c == '"' && !escaped;
        escaped = c == '\\' && !escaped;
        in_string || !c.is_ascii_whitespace()
    })
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, InputError> {
    serde_json::from_str(json).map_err(|error| InputError(cause(&error)))
}

impl<'de: 'a, 'a> Deserialize<'de> for Properties<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de: 'a, 'a> Visitor<'de> for Properties<'a> {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object of properties")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }

    /// PHP writes an empty object as an empty list. The parser refuses any items that are left unread.
    fn visit_seq<A: serde::de::SeqAccess<'de>>(self, _: A) -> Result<Self, A::Error> {
        Ok(self)
    }
}
