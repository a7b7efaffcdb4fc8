//! One GeoJSON feature as a row.
//!
//! The position or the shape comes first, and the other columns follow as they first appear: a feature's properties,
//! then its own `id` and a point's further coordinates. Values keep their text, so large integers stay exact.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;
use std::ops::Range;

use ninecell_model::limits::COLUMNS_MAX;
use ninecell_model::{InputError, invalid};
use serde::de::{MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::{Geometries, Kind, Row};

/// Why a feature is no row of points.
pub(crate) const NOT_A_POINT: &str = "the geometry is not a point, and the table is one of points";
/// The columns for a feature's id, and for its third and fourth coordinates.
const OWN_NAMES: [&str; 3] = ["id", "z", "m"];

#[derive(Deserialize)]
#[serde(expecting = "a feature")]
struct Feature<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow)]
    geometry: Option<&'a RawValue>,
    #[serde(borrow)]
    properties: Option<Properties<'a>>,
}

#[derive(Deserialize)]
#[serde(expecting = "a geometry")]
struct Geometry<'a> {
    #[serde(borrow, rename = "type")]
    kind: Text<'a>,
    #[serde(borrow, default)]
    coordinates: Vec<&'a RawValue>,
}

/// A string that is copied only if it has escapes.
#[derive(Deserialize)]
struct Text<'a>(#[serde(borrow)] Cow<'a, str>);

/// The members of an object, in order and with any repeats.
#[derive(Default)]
struct Properties<'a>(Vec<(Text<'a>, &'a RawValue)>);

/// The columns so far, and the fields of the latest feature.
#[derive(Default)]
pub(super) struct Buffer {
    has_shapes: bool,
    names: Vec<String>,
    property_columns: HashMap<String, usize>,
    own_columns: [Option<usize>; OWN_NAMES.len()],
    text: String,
    spans: Vec<(Range<usize>, Kind)>,
}

impl Buffer {
    pub(super) fn new(geometries: Geometries) -> Self {
        Self { has_shapes: geometries == Geometries::Shapes, names: geometries.names(), ..Self::default() }
    }

    pub(super) fn read(&mut self, json: &str, bytes_read: u64) -> Result<Row<'_>, InputError> {
        let Feature { id, geometry, properties } = parse(json)?;
        self.text.clear();
        self.spans.clear();
        let mut coordinates = Vec::new();
        if self.has_shapes {
            geometry.map_or(Ok(()), |shape| self.set(0, shape))?;
        } else {
            let Geometry { kind: Text(kind), coordinates: own } =
                parse(geometry.ok_or_else(|| invalid!("the feature has no geometry"))?.get())?;
            if !kind.eq_ignore_ascii_case("Point") {
                return Err(invalid!("{NOT_A_POINT}"));
            }
            if !(2..=4).contains(&own.len()) {
                return Err(invalid!("a point has 2 to 4 coordinates, not {}", own.len()));
            }
            self.set(0, own[0])?;
            self.set(1, own[1])?;
            coordinates = own;
        }
        for (Text(name), value) in properties.unwrap_or_default().0 {
            let column = match self.property_columns.get(&*name) {
                Some(&column) => column,
                None => {
                    let column = self.add_column(&name)?;
                    *self.property_columns.entry(name.into_owned()).or_insert(column)
                }
            };
            self.set(column, value)?;
        }
        for (own, value) in
            [id, coordinates.get(2).copied(), coordinates.get(3).copied()].into_iter().enumerate()
        {
            let Some(value) = value else { continue };
            let column = self.own_columns[own].map_or_else(|| self.add_column(OWN_NAMES[own]), Ok)?;
            self.own_columns[own] = Some(column);
            self.set(column, value)?;
        }
        Ok(Row { names: &self.names, bytes_read, joins_lines: false, text: &self.text, spans: &self.spans })
    }

    fn add_column(&mut self, name: &str) -> Result<usize, InputError> {
        if self.names.len() == COLUMNS_MAX {
            return Err(invalid!("property {name:?} is past the limit of {COLUMNS_MAX} columns"));
        }
        self.names.push(name.into());
        Ok(self.names.len() - 1)
    }

    fn set(&mut self, column: usize, value: &RawValue) -> Result<(), InputError> {
        self.spans.resize(self.names.len(), (0..0, Kind::Null));
        if self.spans[column].1 != Kind::Null {
            return Err(invalid!("property {:?} is given twice", self.names[column]));
        }
        let json = value.get();
        let (text, kind) = match json.as_bytes()[0] {
            b'n' => return Ok(()),
            b'"' => (parse::<Text<'_>>(json)?.0, Kind::String),
            b'[' | b'{' => (json.into(), Kind::Nested),
            _ => (json.into(), Kind::Scalar),
        };
        let start = self.text.len();
        match kind {
            Kind::Nested => self.text.extend(without_spacing(&text)),
            _ => self.text.push_str(&text),
        }
        self.spans[column] = (start..self.text.len(), kind);
        Ok(())
    }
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
    serde_json::from_str(json).map_err(|error| {
        // The parser's line is within the feature, and would be taken for one of the file.
        let message = error.to_string();
        invalid!("{:.200}", message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause))
    })
}

impl<'de: 'a, 'a> Deserialize<'de> for Properties<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self::default())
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
}
