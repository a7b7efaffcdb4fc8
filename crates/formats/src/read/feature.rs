//! Features as rows, whatever their format.
//!
//! The position or the shape comes first, and the other columns follow as they first appear: a feature's properties,
//! then its own `id` and a point's further coordinates. Values are kept as text, so large integers stay exact.

use std::collections::HashMap;
use std::fmt::NumBuffer;
use std::ops::Range;

use data_encoding::{HEXLOWER, HEXLOWER_PERMISSIVE};
use ninecell_geo::Sketch;
use ninecell_model::limits::COLUMNS_MAX;
use ninecell_model::{InputError, Schema, invalid};

use super::{Kind, Place, Remark, Row, Source, Visit};
use crate::crs;

/// Why a feature is no row of points.
pub(crate) const NOT_A_POINT: &str = "the geometry is not a point, and the table is one of points";
pub(crate) const HAS_A_GEOMETRY: &str =
    "the feature has a geometry, so --lon, --lat, --no-position and a table without a place do not apply";
/// The columns for a feature's id, and for its third and fourth coordinates.
const OWN_NAMES: [&str; 3] = ["id", "z", "m"];

/// How geometries are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Geometries {
    /// As a longitude and a latitude, in the first two columns.
    Points,
    /// As the row's shape, for which the first column stands.
    Shapes,
}

/// The columns so far, and the fields of the latest feature.
pub(super) struct Features<'a, 'v> {
    source: &'a Source,
    visit: &'a mut Visit<'v>,
    geometries: Option<Geometries>,
    pub(super) names: Vec<String>,
    /// Where the columns of the header begin.
    first: usize,
    /// The columns that were added by name, and the one that is likely to come next.
    added: HashMap<String, usize>,
    next: usize,
    own: [Option<usize>; OWN_NAMES.len()],
    count: u64,
    text: String,
    spans: Vec<(Range<usize>, Kind)>,
    shape: Option<Sketch>,
    remarks: Vec<Remark>,
}

impl<'a, 'v> Features<'a, 'v> {
    pub(super) fn new(source: &'a Source, visit: &'a mut Visit<'v>) -> Self {
        let mut features = Self::plain(source, visit);
        source.geometry_column.map(|column| features.names.remove(column));
        let leading = match source.geometries {
            Some(Geometries::Points) => &["lon", "lat"][..],
            Some(Geometries::Shapes) => &[Schema::GEOMETRY_NAME],
            None => &[],
        };
        features.names.splice(..0, leading.iter().map(|&name| name.into()));
        Self { geometries: source.geometries, first: leading.len(), ..features }
    }

    /// Rows that have the columns of the header, and no geometry.
    pub(super) fn plain(source: &'a Source, visit: &'a mut Visit<'v>) -> Self {
        Self {
            source,
            visit,
            geometries: None,
            names: source.header.names.clone(),
            first: 0,
            added: HashMap::new(),
            next: 0,
            own: Default::default(),
            count: 0,
            text: String::new(),
            spans: Vec::new(),
            shape: None,
            remarks: Vec::new(),
        }
    }

    /// Visits the feature that `fill` sets, which begins on `line` in a text. An error of `fill` is the feature's
    /// fault, so it sets the geometry last.
    #[inline]
    pub(super) fn push(
        &mut self,
        line: Option<u64>,
        fill: impl FnOnce(&mut Self) -> Result<(), InputError>,
    ) -> Result<(), InputError> {
        self.count += 1;
        let number = self.count;
        self.push_at(line.map_or(Place::Row(number), |line| Place::Feature { number, line }), fill)
    }

    #[inline]
    fn push_at(
        &mut self,
        place: Place,
        fill: impl FnOnce(&mut Self) -> Result<(), InputError>,
    ) -> Result<(), InputError> {
        self.text.clear();
        self.remarks.clear();
        self.spans.clear();
        self.spans.resize(self.names.len(), (0..0, Kind::Null));
        (self.shape, self.next) = (None, self.first);
        let fault = fill(self).err();
        let Self { names, own, shape, remarks, text, spans, visit, .. } = self;
        visit(&Row { place, fault, names, own_id: own[0], shape: shape.as_ref(), remarks, text, spans })
    }

    /// Visits a row whose geometry is written in one of its columns.
    pub(super) fn relay(&mut self, row: &Row<'_>, column: usize) -> Result<(), InputError> {
        self.push_at(row.place, |feature| {
            feature.remarks.extend(row.remarks);
            let others = row.fields().enumerate().filter(|&(own, _)| own != column).take(row.names.len() - 1);
            for (place, (_, field)) in others.enumerate() {
                feature.set(place, field.kind, field.text);
            }
            let text = row.field(column).text;
            let written = row.check().and_then(|()| written_geometry(text));
            let set = written.and_then(|(shape, crs)| {
                crs.map_or(Ok(()), |crs| feature.declare_crs(crs))?;
                feature.set_geometry(shape)
            });
            set.inspect_err(|_| feature.quote(text))
        })
    }

    /// Keeps the text of what is at fault, in the first column.
    pub(super) fn quote(&mut self, text: &str) {
        self.spans.resize(self.spans.len().max(1), (0..0, Kind::Null));
        self.write_at(0, Kind::Untyped, |out| out.push_str(text));
    }

    pub(super) fn declare_crs(&self, crs: String) -> Result<(), InputError> {
        self.source.declare_crs(crs)
    }

    /// The column of a property that is not in the header. It is added if it is new.
    #[inline]
    pub(super) fn column(&mut self, name: &str) -> Result<usize, InputError> {
        let is_next = self.names.get(self.next).is_some_and(|next| next == name)
            && !self.own.contains(&Some(self.next));
        let column = match is_next.then_some(self.next).or_else(|| self.added.get(name).copied()) {
            Some(column) => column,
            None => {
                let column = self.add_column(name)?;
                *self.added.entry(name.into()).or_insert(column)
            }
        };
        self.next = column + 1;
        Ok(column - self.first)
    }

    /// The column of the features' own ids.
    pub(super) fn id_column(&mut self) -> Result<usize, InputError> {
        self.own_column(0)
    }

    fn own_column(&mut self, own: usize) -> Result<usize, InputError> {
        let column = self.own[own].map_or_else(|| self.add_column(OWN_NAMES[own]), Ok)?;
        Ok(*self.own[own].insert(column) - self.first)
    }

    fn add_column(&mut self, name: &str) -> Result<usize, InputError> {
        if self.names.len() >= COLUMNS_MAX {
            return Err(invalid!(
                "property {:?} is past the limit of {COLUMNS_MAX} columns",
                format!("{name:.60}")
            ));
        }
        self.names.push(name.into());
        self.spans.push((0..0, Kind::Null));
        Ok(self.names.len() - 1)
    }

    pub(super) fn is_set(&self, column: usize) -> bool {
        self.spans[self.first + column].1 != Kind::Null
    }

    #[inline]
    pub(super) fn write(&mut self, column: usize, kind: Kind, write: impl FnOnce(&mut String)) {
        self.write_at(self.first + column, kind, write);
    }

    #[inline]
    fn write_at(&mut self, place: usize, kind: Kind, write: impl FnOnce(&mut String)) {
        let start = self.text.len();
        write(&mut self.text);
        self.spans[place] = (start..self.text.len(), kind);
    }

    #[inline]
    pub(super) fn set(&mut self, column: usize, kind: Kind, text: &str) {
        self.write(column, kind, |out| out.push_str(text));
    }

    #[inline]
    pub(super) fn set_int(&mut self, column: usize, number: i64) {
        self.set(column, Kind::Scalar, number.format_into(&mut NumBuffer::new()));
    }

    /// NaN is how data frames say that a number is missing.
    #[inline]
    pub(super) fn set_float(&mut self, column: usize, number: impl zmij::Float) {
        match zmij::Buffer::new().format(number) {
            "NaN" => self.remark(Remark::NotANumber),
            text => self.set(column, Kind::Scalar, text),
        }
    }

    pub(super) fn remark(&mut self, remark: Remark) {
        if !self.remarks.contains(&remark) {
            self.remarks.push(remark);
        }
    }

    pub(super) fn set_bytes(&mut self, column: usize, bytes: &[u8]) {
        self.write(column, Kind::Untyped, |out| HEXLOWER.encode_append(bytes, out));
    }

    #[inline]
    pub(super) fn set_geometry(&mut self, geometry: Option<Sketch>) -> Result<(), InputError> {
        match (self.geometries, geometry) {
            (Some(Geometries::Shapes), shape) => self.shape = shape,
            (Some(Geometries::Points), Some(shape)) if shape.kind() != ninecell_geo::Kind::Point => {
                return Err(invalid!("{NOT_A_POINT}"));
            }
            (Some(Geometries::Points), Some(ref point))
                if let Some(vertex) = point.parts().iter().flatten().flatten().next() =>
            {
                let number = |place: usize| {
                    move |out: &mut String| out.push_str(zmij::Buffer::new().format(vertex[place]))
                };
                (0..2).for_each(|axis| self.write_at(axis, Kind::Scalar, number(axis)));
                for extra in (0..2).filter(|&extra| point.has_extras()[extra]) {
                    let column = self.own_column(1 + extra)?;
                    self.set_float(column, vertex[2 + extra]);
                }
            }
            (Some(Geometries::Points), _) => {
                return Err(invalid!(
                    "the feature has no position; with --type geom=geometry, a new table is one of shapes and takes it"
                ));
            }
            (None, Some(_)) => return Err(invalid!("{HAS_A_GEOMETRY}")),
            (None, None) => {}
        }
        Ok(())
    }
}

/// The kind of geometry in `text`, if it is one that a column can hold.
pub(crate) fn geometry_kind(text: &str) -> Option<ninecell_geo::Kind> {
    Some(written_geometry(text).ok()?.0?.kind())
}

/// Reads WKT, GeoJSON or WKB in hexadecimal, with the coordinate system that PostGIS may have put in it.
fn written_geometry(text: &str) -> Result<(Option<Sketch>, Option<String>), InputError> {
    let text = text.trim_ascii();
    Ok(match text.as_bytes() {
        [] => (None, None),
        [b'0', ..] | [b'\\', b'x', ..] => {
            let bytes = HEXLOWER_PERMISSIVE.decode(text.trim_start_matches("\\x").as_bytes());
            let bytes = bytes.map_err(|_| invalid!("{:?} is not a geometry", format!("{text:.30}")))?;
            let code = match bytes[..] {
                [1, _, _, _, flags, a, b, c, d, ..] if flags & 0x20 != 0 => u32::from_le_bytes([a, b, c, d]),
                [0, flags, _, _, _, a, b, c, d, ..] if flags & 0x20 != 0 => u32::from_be_bytes([a, b, c, d]),
                _ => 0,
            };
            (Some(Sketch::from_wkb(&bytes)?), (code > 0).then(|| crs::canonical(&code.to_string())))
        }
        [b'{', ..] => {
            let json =
                serde_json::from_str(text).map_err(|error| invalid!("the GeoJSON is malformed: {error}"))?;
            (Some(Sketch::from_geojson(&json)?), crs::of_geojson(&json["crs"]))
        }
        [b'S' | b's', _, _, _, b'=', ..] if let Some((code, rest)) = text[5..].split_once(';') => {
            (Some(rest.parse()?), Some(crs::canonical(code)))
        }
        _ => (Some(text.parse()?), None),
    })
}
