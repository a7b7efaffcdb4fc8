//! Geometries in WKT and in GeoJSON.

use std::fmt::{self, Display, Write};
use std::str::FromStr;

use serde::de::{Error, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::Value as Json;
use wkt::Wkt;

use crate::sketch::{Vertex, no_collections};
use crate::{GeoError, Geometry, Kind, Sketch};

impl FromStr for Sketch {
    type Err = GeoError;

    fn from_str(text: &str) -> Result<Self, GeoError> {
        let text = text.trim();
        if !text.starts_with('{') {
            return read_wkt(&text.to_ascii_uppercase());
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
    let mut depth = 0i64;
    let end = memchr::memchr2_iter(b'(', b')', text.as_bytes()).find(|&place| {
        let is_closing = text.as_bytes()[place] == b')';
        depth += if is_closing { -1 } else { 1 };
        is_closing && depth == 0
    });
    let empty = text.split('(').next().and_then(|head| head.find("EMPTY"));
    let end = empty.map(|start| start + "EMPT".len()).or(end);
    if let Some(rest) = end.map(|end| text[end + 1..].trim()).filter(|rest| !rest.is_empty()) {
        return Err(GeoError(format!(
            "{:?} follows the geometry; write several in one MULTI form",
            format!("{rest:.30}")
        )));
    }
    let wkt = Wkt::<f64>::from_str(text).map_err(|error| {
        GeoError(format!(
            "the WKT is malformed ({error}); the form is POLYGON((LON LAT, LON LAT, LON LAT, ...))"
        ))
    })?;

    Sketch::from_traits(&wkt)
}

/// A position of GeoJSON. The numbers that it lacks are NaN, which JSON cannot have.
struct Position(Vertex);

impl<'de> Deserialize<'de> for Position {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(Self([f64::NAN; 4]))
    }
}

impl<'de> Visitor<'de> for Position {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a position")
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut numbers: A) -> Result<Self, A::Error> {
        let mut length = 0;
        while let Some(number) = numbers.next_element()? {
            *self.0.get_mut(length).ok_or_else(|| A::Error::custom(ODD_POSITION))? = number;
            length += 1;
        }
        if length == 1 { Err(A::Error::custom(ODD_POSITION)) } else { Ok(self) }
    }
}

const ODD_POSITION: &str = "a position needs a longitude and a latitude, and at most two numbers more";

impl Sketch {
    /// Reads a GeoJSON geometry. If only some of its positions have an altitude, the others get 0.
    pub fn from_geojson(json: &Json) -> Result<Self, GeoError> {
        let name = json["type"].as_str();
        let name = name
            .ok_or_else(|| GeoError("the JSON is not GeoJSON: expected an object with a \"type\"".into()));
        Self::from_coordinates(name?, &json["coordinates"]).map(|(sketch, _)| sketch)
    }

    /// The same, from the members `type` and `coordinates`. It also tells whether any position got such a 0.
    pub fn from_coordinates<'de>(
        name: &str,
        given: impl Deserializer<'de>,
    ) -> Result<(Self, bool), GeoError> {
        const NAMES: [&str; 6] =
            ["Point", "LineString", "Polygon", "MultiPoint", "MultiLineString", "MultiPolygon"];
        let kind = match NAMES.iter().position(|known| known.eq_ignore_ascii_case(name)) {
            Some(place) => Kind::ALL[place],
            None if name == "GeometryCollection" => return Err(no_collections()),
            None => {
                return Err(GeoError(format!(
                    "{:?} is not a type of GeoJSON geometry",
                    format!("{name:.30}")
                )));
            }
        };
        let parts: Result<Vec<Vec<Vec<Position>>>, _> = match kind {
            Kind::Point => Position::deserialize(given)
                .map(|only| if only.0[0].is_nan() { Vec::new() } else { vec![vec![vec![only]]] }),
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
        let malformed = |cause: &str| {
            // A parser's line is within the coordinates, and would be taken for one of the file.
            let cause = cause.rsplit_once(" at line ").map_or(cause, |(cause, _)| cause);
            GeoError(format!("the GeoJSON's coordinates are malformed: {cause:.100}"))
        };
        let parts = parts.map_err(|error| malformed(&error.to_string()))?;
        let positions = || parts.iter().flatten().flatten().map(|position| position.0);
        if positions().any(|[lon, ..]| lon.is_nan()) {
            return Err(malformed(ODD_POSITION));
        }
        let has_extras = [2, 3].map(|extra| positions().any(|vertex| !vertex[extra].is_nan()));
        let has_gaps =
            (0..2).any(|extra| has_extras[extra] && positions().any(|vertex| vertex[2 + extra].is_nan()));
        let vertex = |Position(own)| own.map(|number| if number.is_nan() { 0.0 } else { number });
        let path = |path: Vec<Position>| path.into_iter().map(vertex).collect();
        let parts = parts.into_iter().map(|paths| paths.into_iter().map(path).collect()).collect();
        Ok((Self { kind, has_extras, parts }, has_gaps))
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
            false => path(f, paths.first().map_or(&[], Vec::as_slice)),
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
        self.sketch().fmt(f)
    }
}

/// WKT, as for a [`Geometry`].
impl Display for Sketch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BRACKETS: [char; 2] = ['(', ')'];
        let extras =
            ["", " Z ", " M ", " ZM "][usize::from(self.has_extras[0]) + 2 * usize::from(self.has_extras[1])];
        let kind = if self.parts.len() > 1 { self.kind.multiple() } else { self.kind };
        let name = format!("{kind:?}{extras}").to_uppercase();
        if self.parts.iter().flatten().all(Vec::is_empty) {
            return write!(f, "{} EMPTY", name.trim_end());
        }
        f.write_str(&name)?;
        self.write(f, BRACKETS, |f, path| {
            list(f, BRACKETS, path, |f, vertex| self.write_vertex(f, vertex, ' '))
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
