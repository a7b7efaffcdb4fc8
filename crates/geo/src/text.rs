//! Geometries in WKT and in GeoJSON.

use std::borrow::Cow;
use std::fmt::{self, Display, Write};
use std::str::FromStr;

use serde::Deserialize;
use serde_json::Value as Json;
use wkt::Wkt;
use wkt::types::{Coord, Dimension, LineString, Point, Polygon};

use crate::sketch::{Vertex, no_collections};
use crate::{GeoError, Geometry, Kind, Sketch};

impl FromStr for Sketch {
    type Err = GeoError;

    fn from_str(text: &str) -> Result<Self, GeoError> {
        let text = text.trim();
        if !text.starts_with('{') {
            return read_wkt(&text.to_uppercase());
        }
        let json = serde_json::from_str(text)
            .map_err(|error| GeoError(format!("the GeoJSON is malformed: {error}")));
        Self::from_geojson(&json?)
    }
}

fn read_wkt(text: &str) -> Result<Sketch, GeoError> {
    let text = match text.strip_prefix("SRID=").and_then(|rest| rest.split_once(';')) {
        Some((code, rest)) if matches!(code.trim(), "4326" | "4979") => rest.trim(),
        Some((code, _)) => {
            return Err(GeoError(format!(
                "the coordinate system is EPSG:{code:.30}, not WGS 84; reproject it"
            )));
        }
        None => text,
    };
    // The parser recurses without a limit, but only into collections, which therefore never reach it.
    let single = text.trim_start_matches("MULTI");
    if text.starts_with("GEOMETRYCOLLECTION") {
        return Err(no_collections());
    } else if !["POINT", "LINESTRING", "POLYGON"].iter().any(|name| single.starts_with(name)) {
        return Err(GeoError(format!(
            "expected a POINT, a LINESTRING, a POLYGON, one of their MULTI forms or GeoJSON, found {:?}",
            format!("{text:.30}")
        )));
    }
    // The parser ignores whatever follows the first geometry.
    let mut depth = 0;
    let end = text.find(|c| {
        depth += i64::from(c == '(') - i64::from(c == ')');
        c == ')' && depth == 0
    });
    let empty = text.split('(').next().and_then(|head| head.find("EMPTY"));
    let end = empty.map(|start| start + "EMPT".len()).or(end);
    if let Some(rest) = end.map(|end| text[end + 1..].trim()).filter(|rest| !rest.is_empty()) {
        return Err(GeoError(format!(
            "{:?} follows the geometry; write several in one MULTI form",
            format!("{rest:.30}")
        )));
    }
    // Nor can it read a multipoint's empty members, which would be left out anyway.
    let members = text
        .strip_suffix(')')
        .and_then(|text| text.split_once('('))
        .filter(|_| text.starts_with("MULTIPOINT"));
    let text = members.map_or(Cow::from(text), |(name, members)| {
        let kept: Vec<_> = members.split(',').filter(|member| member.trim() != "EMPTY").collect();
        if kept.is_empty() { format!("{name} EMPTY") } else { format!("{name}({})", kept.join(",")) }.into()
    });
    let wkt = Wkt::<f64>::from_str(&text).map_err(|error| {
        GeoError(format!(
            "the WKT is malformed ({error}); the form is POLYGON((LON LAT, LON LAT, LON LAT, ...))"
        ))
    })?;

    let vertex = |own: &Coord| [own.x, own.y, own.z.unwrap_or(0.0), own.m.unwrap_or(0.0)];
    let path = |line: &LineString| Vec::from_iter(line.coords().iter().map(vertex));
    let point = |point: &Point| vec![Vec::from_iter(point.coord().map(vertex))];
    let polygon = |polygon: &Polygon| Vec::from_iter(polygon.rings().iter().map(path));
    let (kind, parts) = match &wkt {
        Wkt::Point(own) => (Kind::Point, vec![point(own)]),
        Wkt::LineString(own) => (Kind::LineString, vec![vec![path(own)]]),
        Wkt::Polygon(own) => (Kind::Polygon, vec![polygon(own)]),
        Wkt::MultiPoint(own) => (Kind::MultiPoint, own.points().iter().map(point).collect()),
        Wkt::MultiLineString(own) => {
            (Kind::MultiLineString, own.line_strings().iter().map(|line| vec![path(line)]).collect())
        }
        Wkt::MultiPolygon(own) => (Kind::MultiPolygon, own.polygons().iter().map(polygon).collect()),
        Wkt::GeometryCollection(_) => return Err(no_collections()),
    };
    let has_extras =
        [Dimension::XYZ, Dimension::XYM].map(|own| [own, Dimension::XYZM].contains(&wkt.dimension()));
    Ok(Sketch { kind, has_extras, parts })
}

impl Sketch {
    /// Reads a GeoJSON geometry. If only some of its positions have an altitude, the others get 0.
    pub fn from_geojson(json: &Json) -> Result<Self, GeoError> {
        type Paths = Vec<Vec<Vec<f64>>>;
        let kind = match json["type"].as_str() {
            Some("GeometryCollection") => return Err(no_collections()),
            Some(name) => {
                Kind::ALL.into_iter().find(|kind| format!("{kind:?}").eq_ignore_ascii_case(name)).ok_or_else(
                    || GeoError(format!("{:?} is not a type of GeoJSON geometry", format!("{name:.30}"))),
                )?
            }
            None => {
                return Err(GeoError("the JSON is not GeoJSON: expected an object with a \"type\"".into()));
            }
        };
        let given = &json["coordinates"];
        let parts: Result<Vec<Paths>, _> = match kind {
            _ if given.as_array().is_some_and(Vec::is_empty) => Ok(Vec::new()),
            Kind::Point => Vec::deserialize(given).map(|position| vec![vec![vec![position]]]),
            Kind::LineString => Vec::deserialize(given).map(|line| vec![vec![line]]),
            Kind::Polygon => Vec::deserialize(given).map(|rings| vec![rings]),
            Kind::MultiPoint => {
                Vec::deserialize(given).map(|all| all.into_iter().map(|one| vec![vec![one]]).collect())
            }
            Kind::MultiLineString => {
                Vec::deserialize(given).map(|all| all.into_iter().map(|one| vec![one]).collect())
            }
            Kind::MultiPolygon => Vec::deserialize(given),
        };
        let parts = parts.map_err(|error| {
            GeoError(format!("the GeoJSON's coordinates are malformed: {:.100}", error.to_string()))
        })?;
        let lengths = || parts.iter().flatten().flatten().map(Vec::len);
        if lengths().any(|length| !(2..=4).contains(&length)) {
            return Err(GeoError(
                "a GeoJSON position needs a longitude and a latitude, and at most two numbers more".into(),
            ));
        }
        let has_extras = [3, 4].map(|length| lengths().max() >= Some(length));
        let vertex =
            |position: &Vec<f64>| std::array::from_fn(|place| position.get(place).copied().unwrap_or(0.0));
        let part = |paths: &Paths| paths.iter().map(|path| path.iter().map(vertex).collect()).collect();
        Ok(Self { kind, has_extras, parts: parts.iter().map(part).collect() })
    }

    /// Writes the nested lists of vertices.
    fn write(
        &self,
        f: &mut fmt::Formatter<'_>,
        brackets: [char; 2],
        path: impl Fn(&mut fmt::Formatter<'_>, &[Vertex]) -> fmt::Result,
    ) -> fmt::Result {
        let part = |f: &mut fmt::Formatter<'_>, paths: &Vec<Vec<Vertex>>| match self.kind.has_area() {
            true => list(f, brackets, paths, |f, ring| path(f, ring)),
            false => path(f, &paths[0]),
        };
        match &self.parts[..] {
            [only] if self.kind == self.kind.single() => part(f, only),
            parts => list(f, brackets, parts, part),
        }
    }

    fn write_vertex(&self, f: &mut fmt::Formatter<'_>, vertex: &Vertex, separator: char) -> fmt::Result {
        // Without an exponent, a number can have over 300 digits.
        let write = |f: &mut fmt::Formatter<'_>, number: f64| match number == 0.0
            || (1e-7..1e17).contains(&number.abs())
        {
            true => write!(f, "{number}"),
            false => write!(f, "{number:e}"),
        };
        write(f, vertex[0])?;
        [vertex[1]]
            .into_iter()
            .chain(self.extras_of(vertex))
            .try_for_each(|number| f.write_char(separator).and_then(|()| write(f, number)))
    }
}

fn list<T>(
    f: &mut fmt::Formatter<'_>,
    [open, close]: [char; 2],
    items: &[T],
    write: impl Fn(&mut fmt::Formatter<'_>, &T) -> fmt::Result,
) -> fmt::Result {
    f.write_char(open)?;
    for (place, item) in items.iter().enumerate() {
        f.write_str(if place > 0 { "," } else { "" }).and_then(|()| write(f, item))?;
    }
    f.write_char(close)
}

/// WKT, with the fewest digits that read back as the same numbers.
impl Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BRACKETS: [char; 2] = ['(', ')'];
        let sketch = self.figure().sketch();
        let extras = ["", " Z ", " M ", " ZM "]
            [usize::from(sketch.has_extras[0]) + 2 * usize::from(sketch.has_extras[1])];
        let name = format!("{:?}{extras}", sketch.kind).to_uppercase();
        if self.is_empty() {
            return write!(f, "{} EMPTY", name.trim_end());
        }
        f.write_str(&name)?;
        sketch.write(f, BRACKETS, |f, path| {
            list(f, BRACKETS, path, |f, vertex| sketch.write_vertex(f, vertex, ' '))
        })
    }
}

impl Geometry {
    /// The geometry in GeoJSON, on one line. That has no place for measures without altitudes.
    pub fn geojson(&self) -> impl Display + use<> {
        const BRACKETS: [char; 2] = ['[', ']'];
        let mut sketch = self.figure().sketch();
        sketch.has_extras[1] &= sketch.has_extras[0];
        fmt::from_fn(move |f| {
            let position = |f: &mut fmt::Formatter<'_>, vertex: &Vertex| {
                list(f, BRACKETS, &[vertex], |f, vertex| sketch.write_vertex(f, vertex, ','))
            };
            write!(f, r#"{{"type":"{:?}","coordinates":"#, sketch.kind)?;
            sketch.write(f, BRACKETS, |f, path| match sketch.kind.single() {
                Kind::Point => position(f, &path[0]),
                _ => list(f, BRACKETS, path, position),
            })?;
            f.write_char('}')
        })
    }
}
