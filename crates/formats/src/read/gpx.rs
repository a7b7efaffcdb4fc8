//! GPX: all its points as one layer, or its routes or tracks as lines.
//!
//! The `gpx` crate is not used because it holds the whole file, and drops the extensions in which devices record
//! such things as the heart rate.

use std::io::Read;

use ninecell_geo::{Sketch, VERTICES_MAX, Vertex};
use ninecell_model::limits::COLUMNS_MAX;
use ninecell_model::{DataType, InputError, invalid};
use quick_xml::events::{BytesStart, Event};
use quick_xml::{XmlVersion, escape};

use super::feature::Features;
use super::input::Input;
use super::{Header, Kind, RECORD_BYTES_MAX, Reader, Remark, choose_layer, not_utf8, too_large};

/// Each layer, with the element of which it has a row.
const LAYERS: [(&str, &[&str]); 6] = [
    ("points", &["wpt", "rtept", "trkpt"]),
    ("waypoints", &["wpt"]),
    ("route_points", &["rtept"]),
    ("track_points", &["trkpt"]),
    ("routes", &["rte"]),
    ("tracks", &["trk"]),
];
const TEXTS: [&str; 9] = ["name", "cmt", "desc", "src", "sym", "type", "fix", "link", "path_name"];
const FLOATS: [&str; 8] = ["ele", "magvar", "geoidheight", "hdop", "vdop", "pdop", "course", "speed"];
const DEPTH_MAX: usize = 100;

struct Gpx {
    elements: &'static [&'static str],
}

pub(super) fn open(layer: Option<&str>, header: &mut Header) -> Result<Box<dyn Reader>, InputError> {
    let chosen = choose_layer(&LAYERS.map(|(name, _)| name), layer.or(Some(LAYERS[0].0)))?;
    header.has_geometries = true;
    header.types.extend(TEXTS.map(|name| (name.into(), DataType::Text)));
    header.types.extend(FLOATS.map(|name| (name.into(), DataType::Float)));
    header.notes.extend(layer.is_none().then(|| {
        "each point of the file is a row; --layer tracks or --layer routes makes lines of them".into()
    }));
    Ok(Box::new(Gpx { elements: LAYERS[chosen].1 }))
}

/// A point, a route or a track that is being read.
#[derive(Default)]
struct Element {
    line: u64,
    /// The innermost elements in it that have text.
    fields: Vec<(String, String)>,
    bytes: usize,
    /// A point has one, of one vertex.
    segments: Vec<Vec<Vertex>>,
    /// How many of its points have one.
    altitudes: usize,
    /// How many points it has, in its last segment and in all.
    points: [usize; 2],
    fault: Option<InputError>,
}

#[derive(Default)]
struct Walk {
    depth: usize,
    line: u64,
    /// The text since the last start tag, unless an end tag came after that.
    text: Option<String>,
    point: Option<Element>,
    path: Option<Element>,
    paths: usize,
    segments: usize,
}

impl Reader for Gpx {
    fn scan(&self, input: &Input, out: &mut Features<'_, '_>) -> Result<(), InputError> {
        let mut reader = quick_xml::Reader::from_reader(input.text()?.take(0));
        reader.config_mut().expand_empty_elements = true;
        let (mut walk, mut buffer) = (Walk { line: 1, ..Walk::default() }, Vec::new());
        loop {
            walk.line += memchr::memchr_iter(b'\n', &buffer).count() as u64;
            buffer.clear();
            reader.get_mut().set_limit(RECORD_BYTES_MAX as u64);
            let (line, event) = (walk.line, reader.read_event_into(&mut buffer));
            (reader.get_ref().limit() > 0).ok_or_else(too_large)?;
            let malformed = |error| match error {
                quick_xml::Error::Encoding(_) => not_utf8(format_args!("line {line}")),
                _ => invalid!("the GPX is malformed on line {line}: {:.200}", error.to_string()),
            };
            match event.map_err(malformed)? {
                Event::Start(_) if walk.depth == DEPTH_MAX => {
                    return Err(invalid!(
                        "line {line}: elements are nested over the limit of {DEPTH_MAX} deep"
                    ));
                }
                Event::Start(tag) => walk.start(&tag).map_err(malformed)?,
                Event::End(tag) => walk.end(tag.local_name().into_inner(), self.elements, out)?,
                Event::Text(text) => walk.read(&text.xml10_content())?,
                Event::CData(text) => walk.read(&text.xml10_content())?,
                Event::GeneralRef(name) => {
                    walk.read(
                        &escape::unescape(&format!("&{};", &*name))
                            .map_err(|error| malformed(error.into()))?,
                    )?;
                }
                Event::Eof => {
                    return (walk.depth == 0).ok_or_else(|| invalid!("the GPX is cut short, on line {line}"));
                }
                _ => {}
            }
        }
    }
}

impl Walk {
    fn start(&mut self, tag: &BytesStart<'_>) -> Result<(), quick_xml::Error> {
        let attribute = |name| {
            tag.try_get_attribute(name)?.map(|own| own.normalized_value(XmlVersion::Implicit1_0)).transpose()
        };
        let new = || Element { line: self.line, ..Element::default() };
        match (tag.local_name().into_inner(), &mut self.point) {
            ("wpt" | "rtept" | "trkpt", point @ None) => {
                let (point, mut vertex) = (point.insert(new()), [0.0; 4]);
                for (name, degrees) in ["lon", "lat"].into_iter().zip(&mut vertex) {
                    let text = attribute(name)?.unwrap_or_default();
                    match text.trim().parse() {
                        Ok(own) => *degrees = own,
                        Err(_) => {
                            point.fault =
                                Some(invalid!("its {name}, {:?}, is not a number", format!("{text:.30}")))
                        }
                    }
                }
                point.segments = vec![vec![vertex]];
            }
            (name @ ("rte" | "trk"), None) if self.depth == 1 => {
                (self.path, self.segments) = (Some(new()), usize::from(name == "rte"));
                self.paths += 1;
            }
            ("trkseg", None) => {
                self.segments += 1;
                self.path.iter_mut().for_each(|path| path.points[0] = 0);
            }
            ("link", _) => attribute("href")?.into_iter().for_each(|address| self.add("link", &address)),
            _ => {}
        }
        self.depth += 1;
        self.text.get_or_insert_default().clear();
        Ok(())
    }

    fn read(&mut self, more: &str) -> Result<(), InputError> {
        let Some(text) = &mut self.text else { return Ok(()) };
        text.push_str(more);
        (text.len() <= RECORD_BYTES_MAX).ok_or_else(too_large)
    }

    fn add(&mut self, name: &str, text: &str) {
        let Some(element) = self.point.as_mut().or(self.path.as_mut()).filter(|_| !text.is_empty()) else {
            return;
        };
        element.bytes += name.len() + text.len();
        if element.fields.len() < COLUMNS_MAX && element.bytes <= RECORD_BYTES_MAX {
            element.fields.push((name.into(), text.into()));
        } else {
            element.fault =
                Some(invalid!("it is over the limit of {COLUMNS_MAX} values or {RECORD_BYTES_MAX} bytes"));
        }
    }

    fn end(&mut self, name: &str, wanted: &[&str], out: &mut Features<'_, '_>) -> Result<(), InputError> {
        self.depth -= 1;
        match (name, self.text.take()) {
            ("wpt" | "rtept" | "trkpt", _) if let Some(point) = self.point.take() => {
                self.path.iter_mut().for_each(|path| path.points = path.points.map(|count| count + 1));
                if wanted.contains(&name) {
                    return self.push_point(name, point, out);
                } else if let Some(path) = self.path.as_mut().filter(|_| matches!(wanted, ["rte" | "trk"])) {
                    path.extend(point);
                }
            }
            ("rte" | "trk", _) if self.depth == 1 => {
                let kind = if name == "rte" {
                    ninecell_geo::Kind::LineString
                } else {
                    ninecell_geo::Kind::MultiLineString
                };
                if let Some(path) = self.path.take().filter(|_| wanted.contains(&name)) {
                    return out.push(Some(path.line), |feature| path.fill(feature, kind));
                }
            }
            (_, Some(text)) => self.add(name, text.trim()),
            _ => {}
        }
        Ok(())
    }

    fn push_point(&self, name: &str, point: Element, out: &mut Features<'_, '_>) -> Result<(), InputError> {
        out.push(Some(point.line), |feature| {
            let kind =
                ["waypoint", "route", "track"][LAYERS[0].1.iter().position(|own| *own == name).unwrap_or(0)];
            set(feature, "kind", kind)?;
            if let Some(path) = &self.path {
                for (name, number) in
                    [("path", self.paths), ("segment", self.segments), ("point", path.points[0])]
                {
                    feature.column(name).map(|column| feature.set_int(column, number as i64))?;
                }
                path.field("name").map_or(Ok(()), |text| set(feature, "path_name", text))?;
            }
            point.fill(feature, ninecell_geo::Kind::Point)
        })
    }
}

impl Element {
    fn field(&self, name: &str) -> Option<&str> {
        self.fields.iter().find(|(own, _)| own == name).map(|(_, text)| text.as_str())
    }

    /// Adds a point to a line.
    fn extend(&mut self, point: Self) {
        let mut vertex = point.segments[0][0];
        if let Some(text) = point.field("ele") {
            vertex[2] = text.parse().unwrap_or(f64::NAN);
            self.altitudes += 1;
        }
        let fault = point.fault.map(|fault| invalid!("the point on line {}: {fault}", point.line));
        let is_full = self.points[1] > VERTICES_MAX;
        self.fault = self
            .fault
            .take()
            .or(fault)
            .or_else(|| is_full.then(|| invalid!("it has over {VERTICES_MAX} points")));
        match self.segments.last_mut() {
            _ if is_full => {}
            Some(segment) if self.points[0] > 1 => segment.push(vertex),
            _ => self.segments.push(vec![vertex]),
        }
    }

    fn fill(self, feature: &mut Features<'_, '_>, kind: ninecell_geo::Kind) -> Result<(), InputError> {
        self.fields.iter().try_for_each(|(name, text)| set(feature, name, text))?;
        self.fault.map_or(Ok(()), Err)?;
        if (1..self.points[1]).contains(&self.altitudes) {
            feature.remark(Remark::Gaps);
        }
        let parts = self.segments.into_iter().map(|segment| vec![segment]).collect();
        feature.set_geometry(Some(Sketch::from_parts(kind, [self.altitudes > 0, false], parts)))
    }
}

/// An element that comes again gets a column of its own.
fn set(feature: &mut Features<'_, '_>, name: &str, text: &str) -> Result<(), InputError> {
    let (mut column, mut suffix) = (feature.column(name)?, 1);
    while feature.is_set(column) {
        suffix += 1;
        column = feature.column(&format!("{name}_{suffix}"))?;
    }
    feature.set(column, Kind::Untyped, text);
    Ok(())
}
