//! Geometries on the grid of one tile: clipped, projected, simplified and rounded.

use std::f64::consts::PI;

use geo::orient::Direction;
use geo::{
    BooleanOps, Coord, Densify, Euclidean, LineString, MapCoords, MultiLineString, MultiPolygon, Orient,
    Translate,
};
use ninecell_client::{Geometry, Rect};

use super::mvt::EXTENT;

/// How far past the tile's edges shapes are drawn, and how far apart the vertices of an outline are at least, on its grid.
const MARGIN: f64 = 32.0;
const SPACING: i32 = 3;

type Path = Vec<[i32; 2]>;

/// A ring leaves out the vertex that closes it, and an outer one runs clockwise on the screen.
pub(super) enum Drawing {
    Points(Path),
    Lines(Vec<Path>),
    Rings(Vec<Path>),
}

impl Drawing {
    pub(super) fn square([x, y]: [i32; 2], side: i32) -> Self {
        Self::Rings(vec![vec![[x, y], [x + side, y], [x + side, y + side], [x, y + side]]])
    }
}

pub(super) struct Frame {
    /// How many tiles the world is across.
    tiles: f64,
    x: u32,
    y: u32,
}

impl Frame {
    pub(super) fn new(zoom: u8, x: u32, y: u32) -> Self {
        Self { tiles: f64::from(1 << zoom), x, y }
    }

    pub(super) fn bounds(&self, with_margin: bool) -> Rect {
        let margin = if with_margin { MARGIN / f64::from(EXTENT) } else { 0.0 };
        let lon = |offset: f64| 360.0 * (f64::from(self.x) + offset) / self.tiles - 180.0;
        let lat = |offset: f64| {
            (PI * (1.0 - 2.0 * (f64::from(self.y) + offset) / self.tiles)).sinh().atan().to_degrees()
        };
        Rect { west: lon(-margin), south: lat(1.0 + margin), east: lon(1.0 + margin), north: lat(-margin) }
    }

    fn project(&self, Coord { x, y }: Coord) -> Coord {
        let (across, down) = ((x + 180.0) / 360.0, (1.0 - y.to_radians().tan().asinh() / PI) / 2.0);
        Coord { x: across * self.tiles - f64::from(self.x), y: down * self.tiles - f64::from(self.y) }
            * f64::from(EXTENT)
    }

    /// The corner of the tile that is named `zoom/x/y`, so many `zooms` further in. It may lie outside this one.
    pub(super) fn square(&self, name: &str, zooms: u8) -> Option<[i64; 2]> {
        let (x, y) = name.split_once('/')?.1.split_once('/')?;
        let offset = |number: &str, own: u32| {
            Some((number.parse::<i64>().ok()? - i64::from(own << zooms)) * i64::from(EXTENT >> zooms))
        };
        Some([offset(x, self.x)?, offset(y, self.y)?])
    }

    /// What is too small to draw becomes a point, so that no row is missing from the map.
    pub(super) fn draw(&self, geometry: &Geometry) -> Option<Drawing> {
        let (own, Rect { west, south, east, north }) = (geometry.figure().bounds()?, self.bounds(true));
        let window = geo::Rect::new((west, south), (east, north));
        let turns = || {
            [0.0, -360.0, 360.0].into_iter().filter(|turn| own.west + turn <= east && west <= own.east + turn)
        };
        let is_inside = |turn: f64| {
            west <= own.west + turn && own.east + turn <= east && south <= own.south && own.north <= north
        };
        // Edges are straight in longitude and latitude, so long ones are curves here.
        let step = window.width() / 16.0;
        let lines = |lines: MultiLineString| {
            let parts =
                turns().flat_map(|turn| lines.translate(turn, 0.0)).flat_map(|line| clipped(&line, window));
            let path = |line: LineString| {
                rounded(&Euclidean.densify(&line, step).map_coords(|own| self.project(own)), SPACING)
            };
            Some(Vec::from_iter(parts.map(path).filter(|path| path.len() > 1)))
                .filter(|paths| !paths.is_empty())
                .map(Drawing::Lines)
        };
        let polygons = |polygons: MultiPolygon| {
            let inside = |turn| match polygons.translate(turn, 0.0) {
                whole if is_inside(turn) => whole,
                part => part.intersection(&window.to_polygon()),
            };
            let mut rings = Vec::new();
            for polygon in turns().flat_map(inside) {
                let flat = Euclidean.densify(&polygon, step).map_coords(|own| self.project(own));
                let (outer, holes) = flat.orient(Direction::Default).into_inner();
                let Some(outer) = ring(&outer, 1) else { continue };
                rings.extend([outer].into_iter().chain(holes.iter().filter_map(|hole| ring(hole, -1))));
            }
            (!rings.is_empty()).then_some(Drawing::Rings(rings))
        };
        let points = |all: &[Coord]| {
            let copies =
                turns().flat_map(|turn| all.iter().map(move |own| Coord { x: own.x + turn, y: own.y }));
            let inside =
                copies.filter(|own| (west..=east).contains(&own.x) && (south..=north).contains(&own.y));
            Some(rounded(&inside.map(|own| self.project(own)).collect(), 1))
                .filter(|path| !path.is_empty())
                .map(Drawing::Points)
        };
        let middle = || points(&[Coord { x: own.west.midpoint(own.east), y: own.south.midpoint(own.north) }]);
        match geometry.to_geo() {
            geo::Geometry::MultiPoint(all) => points(&Vec::from_iter(all.iter().map(|point| point.0))),
            geo::Geometry::LineString(line) => lines(line.into()).or_else(middle),
            geo::Geometry::MultiLineString(all) => lines(all).or_else(middle),
            geo::Geometry::Polygon(polygon) => polygons(polygon.into()).or_else(middle),
            geo::Geometry::MultiPolygon(all) => polygons(all).or_else(middle),
            _ => middle(),
        }
    }
}

/// The pieces of a line that lie in `window`. `geo` would first find where the line crosses itself.
fn clipped(line: &LineString, window: geo::Rect) -> Vec<LineString> {
    let mut pieces: Vec<LineString> = Vec::new();
    for edge in line.lines() {
        let (mut enters, mut leaves) = (0.0f64, 1.0f64);
        for axis in [|own: Coord| own.x, |own: Coord| own.y] {
            let [from, along] = [edge.start, edge.delta()].map(axis);
            let [low, high] = [window.min(), window.max()].map(|corner| axis(corner) - from);
            if along != 0.0 {
                (enters, leaves) = (
                    enters.max((low / along).min(high / along)),
                    leaves.min((low / along).max(high / along)),
                );
            } else if low > 0.0 || high < 0.0 {
                leaves = -1.0;
            }
        }
        let at = |share: f64| if share == 1.0 { edge.end } else { edge.start + edge.delta() * share };
        match pieces.last_mut() {
            _ if enters > leaves => {}
            Some(piece) if piece.0.last() == Some(&at(enters)) => piece.0.push(at(leaves)),
            _ => pieces.push(vec![at(enters), at(leaves)].into()),
        }
    }
    pieces
}

/// Leaves out each vertex but the last that is nearer than `spacing` to the one before. That takes linear time and no
/// stack, whatever the shape, which is not so of `geo`'s simplification.
fn rounded(line: &LineString, spacing: i32) -> Path {
    let mut path = Vec::from_iter(line.coords().map(|own| [own.x.round() as i32, own.y.round() as i32]));
    let last = path.last().copied();
    path.dedup_by(|own, before| (0..2).all(|axis| (own[axis] - before[axis]).abs() < spacing));
    path.extend(last.filter(|last| path.last() != Some(last)));
    path
}

/// The ring, unless rounding has taken away its area or changed its `sign`.
fn ring(line: &LineString, sign: i64) -> Option<Path> {
    let mut path = rounded(line, SPACING);
    let area: i64 = path
        .array_windows()
        .map(|&[[a, b], [c, d]]| i64::from(a) * i64::from(d) - i64::from(c) * i64::from(b))
        .sum();
    path.pop();
    (area.signum() == sign).then_some(path)
}
