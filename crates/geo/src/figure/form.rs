//! Writes the bytes of a geometry, and checks those that arrive.

use smallvec::SmallVec;

use super::{FANOUT, Figure, box_count, floats, number, rect, share, width};
use crate::sketch::{check_size, check_vertex};
use crate::{GeoError, Geometry, Kind, Rect, Sketch};

/// Writes a sketch that has no empty members.
pub(crate) fn encode(sketch: &Sketch) -> Geometry {
    let paths = || sketch.parts.iter().flatten();
    let vertices = paths().map(Vec::len).sum();
    let mut bytes = Vec::with_capacity(54 + 19 * vertices);
    bytes.extend([sketch.kind as u8, u8::from(sketch.has_extras[0]) | u8::from(sketch.has_extras[1]) << 1]);
    let put_count = |bytes: &mut Vec<u8>, count: usize| bytes.extend((count as u32).to_le_bytes());
    [vertices, paths().count(), sketch.parts.len()]
        .into_iter()
        .for_each(|count| put_count(&mut bytes, count));

    let boxes_bytes = 32 * box_count(vertices);
    bytes.resize(Figure::HEADER_BYTES + boxes_bytes, 0);
    for &[lon, lat, ..] in paths().flatten() {
        bytes.extend_from_slice([lon, lat].map(f64::to_le_bytes).as_flattened());
    }
    let (boxes, vertices) = bytes[Figure::HEADER_BYTES..].split_at_mut(boxes_bytes);
    draw(boxes.as_chunks_mut().0, vertices.as_chunks().0);

    let mut put_end = |before: usize, length: usize| {
        put_count(&mut bytes, before + length);
        before + length
    };
    paths().map(Vec::len).fold(0, &mut put_end);
    sketch.parts.iter().map(Vec::len).fold(0, put_end);
    if sketch.has_extras != [false; 2] {
        let extras = paths().flatten().flat_map(|vertex| sketch.extras_of(vertex));
        bytes.extend(extras.flat_map(f64::to_le_bytes));
    }
    Geometry(bytes.into())
}

/// Fills in the tree of boxes, from its leaves, which come last.
fn draw(mut boxes: &mut [[u8; 32]], vertices: &[[u8; 16]]) {
    let (mut below, mut level) = (&[][..], 1);
    while let Some(start) = boxes.len().checked_sub(width(vertices.len(), level).max(1)) {
        let (above, own) = boxes.split_at_mut(start);
        for (first, slot) in (0..).step_by(FANOUT).zip(&mut *own) {
            let Rect { west, south, east, north } = match level {
                1 => {
                    Rect::around(vertices[first..].iter().take(FANOUT + 1).map(|own| floats::<2>(own).into()))
                }
                _ => Rect::union(below[first..].iter().take(FANOUT).map(rect)),
            };
            slot.copy_from_slice([west, south, east, north].map(f64::to_le_bytes).as_flattened());
        }
        (boxes, below, level) = (above, own, level + 1);
    }
}

impl<'a> Figure<'a> {
    /// How many bytes come before the [positions](Self::positions_in).
    #[doc(hidden)]
    pub const HEADER_BYTES: usize = 14;

    /// How many longitudes, each with a latitude after it, follow the header, if `bytes` may be a geometry.
    #[doc(hidden)]
    pub fn positions_in(bytes: &[u8]) -> Option<usize> {
        Figure::read(bytes).map(|own| 2 * own.boxes.len() + own.vertices.len())
    }

    /// Borrows the [bytes](Geometry::as_bytes) of a geometry, and refuses any others.
    pub fn checked(bytes: &'a [u8]) -> Result<Self, GeoError> {
        let figure = Self::read(bytes).filter(Self::is_as_encoded);
        let figure = figure.ok_or_else(|| GeoError("the bytes are not a geometry".into()))?;
        check_size(figure.len()).and_then(|()| figure.check_form()).map(|()| figure)
    }

    /// Whether its members can be walked, none is empty, and its boxes are those of its vertices.
    fn is_as_encoded(&self) -> bool {
        let divides = |ends: &[[u8; 4]], items: usize| {
            let rise = |before: usize, &end| Some(number(end)).filter(|&end| end > before);
            ends.iter().try_fold(0, rise) == Some(items)
        };
        let mut boxes = SmallVec::<_, 8>::from(self.boxes);
        draw(&mut boxes, self.vertices);
        divides(self.path_ends, self.len())
            && divides(self.part_ends, self.path_ends.len())
            && (self.part_ends.len() < 2 || self.kind == self.kind.multiple())
            && *boxes == *self.boxes
    }

    /// Checks the range of each vertex and the form of each path, but not how the paths lie.
    pub(crate) fn check_form(&self) -> Result<(), GeoError> {
        self.vertices.iter().try_for_each(|vertex| check_vertex(floats(vertex)))?;
        if let Some(extra) = self.extras.iter().position(|&extra| !f64::from_le_bytes(extra).is_finite()) {
            let vertex = self.vertex(extra / (self.extras.len() / self.len()));
            return Err(self.kind.fault("an altitude or a measure is not finite", vertex));
        }
        for (place, path) in (0..self.part_ends.len()).flat_map(|part| self.paths_of(part).enumerate()) {
            let path = share(self.path_ends, path);
            let start = self.vertex(path.start);
            let fault = match self.kind.single() {
                Kind::Polygon if start != self.vertex(path.end - 1) => "a ring does not end where it begins",
                Kind::Polygon if path.len() < 4 => "a ring needs at least three corners",
                Kind::LineString if path.len() < 2 => "a line needs two different vertices",
                Kind::Point | Kind::LineString if place > 0 => "it has several paths",
                Kind::Point if path.len() > 1 => "it has several vertices",
                _ => continue,
            };
            return Err(self.kind.fault(fault, start));
        }
        Ok(())
    }
}
