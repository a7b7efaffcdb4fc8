//! The bytes of a geometry, which are tested where they lie.
//!
//! ```text
//! geometry = kind:u8 extras:u8 vertices:u32 paths:u32 parts:u32
//!            box* vertex* path_end:u32* part_end:u32* extra:f64*
//! box      = west:f64 south:f64 east:f64 north:f64
//! vertex   = lon:f64 lat:f64
//! ```
//!
//! Numbers are little-endian. A *path* is a ring, a line or one point, and a *part* is the paths of one polygon,
//! line or point. Bit 0 of `extras` says that each vertex has an altitude, and bit 1 a measure.
//!
//! The boxes are a tree, stored from the root down. A leaf is around 16 vertices and the one after them, and each
//! other box around 16 of the level below. Neighbours in a path are neighbours on the map, so a test of a large
//! shape meets few of its edges, with nothing to prepare and nothing to cache. One leaf alone is not stored.

mod form;

use std::ops::Range;

use geo::Coord;
use smallvec::SmallVec;

pub(crate) use self::form::encode;
use crate::edge::Edge;
use crate::effort::{Effort, MEETING_STEPS};
use crate::{Geometry, Kind, Point, Rect, Sketch};

const FANOUT_BITS: u32 = 4;
const FANOUT: usize = 1 << FANOUT_BITS;

/// A borrowed [`Geometry`].
#[derive(Debug, Clone, Copy)]
pub struct Figure<'a> {
    kind: Kind,
    has_extras: [bool; 2],
    boxes: &'a [[u8; 32]],
    vertices: &'a [[u8; 16]],
    path_ends: &'a [[u8; 4]],
    part_ends: &'a [[u8; 4]],
    extras: &'a [[u8; 8]],
    /// What is added to each longitude.
    shift: f64,
    pub(crate) effort: Effort<'a>,
}

/// A box of the tree.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Node {
    pub(crate) bounds: Rect,
    /// A leaf is at level 1.
    pub(crate) level: u32,
    /// Its place in its level, and where that level begins.
    place: usize,
    start: usize,
}

/// An edge of a path. A point has one of no length.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Side {
    pub(crate) edge: Edge,
    /// The number of its first vertex.
    pub(crate) vertex: usize,
    pub(crate) path: usize,
    pub(crate) is_first: bool,
    pub(crate) is_last: bool,
}

/// How many boxes a level has.
fn width(vertices: usize, level: u32) -> usize {
    vertices.div_ceil(1 << (FANOUT_BITS * level))
}

/// How many boxes are stored.
fn box_count(vertices: usize) -> usize {
    let levels = if vertices > FANOUT { root_level(vertices) } else { 0 };
    (1..=levels).map(|level| width(vertices, level)).sum()
}

fn root_level(vertices: usize) -> u32 {
    vertices.saturating_sub(1).checked_ilog2().map_or(1, |bits| 1 + bits / FANOUT_BITS)
}

#[inline]
fn floats<const N: usize>(bytes: &[u8]) -> [f64; N] {
    std::array::from_fn(|place| f64::from_le_bytes(bytes.as_chunks().0[place]))
}

#[inline]
fn rect(bytes: &[u8; 32]) -> Rect {
    let [west, south, east, north] = floats(bytes);
    Rect { west, south, east, north }
}

fn number(bytes: [u8; 4]) -> usize {
    u32::from_le_bytes(bytes) as usize
}

/// The items of one of the lists that `ends` divides them into.
fn share(ends: &[[u8; 4]], place: usize) -> Range<usize> {
    place.checked_sub(1).map_or(0, |before| number(ends[before]))..number(ends[place])
}

fn take<'a, const N: usize>(bytes: &mut &'a [u8], count: usize) -> Option<&'a [[u8; N]]> {
    Some(bytes.split_off(..count.checked_mul(N)?)?.as_chunks().0)
}

impl<'a> Figure<'a> {
    /// Borrows the [bytes](Geometry::as_bytes) of a geometry. Any others may cause a panic.
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self::read(bytes).expect("the bytes were checked when they arrived")
    }

    /// Whether it has altitudes, and whether it has measures.
    pub fn has_extras(&self) -> [bool; 2] {
        self.has_extras
    }

    /// Checks only that the bytes are as many as they should be.
    #[inline]
    fn read(mut bytes: &'a [u8]) -> Option<Self> {
        let [kind, extras] = take(&mut bytes, 1)?[0];
        let counts = take(&mut bytes, 3)?;
        let [vertices, paths, parts] = [0, 1, 2].map(|place| number(counts[place]));
        let figure = Self {
            kind: *Kind::ALL.get(usize::from(kind))?,
            has_extras: [extras & 1 != 0, extras & 2 != 0],
            boxes: take(&mut bytes, box_count(vertices))?,
            vertices: take(&mut bytes, vertices)?,
            path_ends: take(&mut bytes, paths)?,
            part_ends: take(&mut bytes, parts)?,
            extras: take(&mut bytes, vertices * (extras & 3).count_ones() as usize)?,
            shift: 0.0,
            effort: Effort::default(),
        };
        (bytes.is_empty() && extras < 4).then_some(figure)
    }

    /// Lends `point` as a figure.
    pub fn with_point<T>(point: Point, work: impl FnOnce(Figure<'_>) -> T) -> T {
        work(Figure::new(&Geometry::point_bytes(point)))
    }

    /// Its kind.
    pub fn kind(&self) -> Kind {
        self.kind
    }

    /// How many vertices it has.
    #[expect(clippy::len_without_is_empty, reason = "an empty figure is one without bounds")]
    pub fn len(&self) -> usize {
        self.vertices.len()
    }

    /// The smallest rectangle around it, unless it is empty.
    #[inline]
    pub fn bounds(&self) -> Option<Rect> {
        self.root().map(|root| root.bounds)
    }

    /// Its position, if it is a point.
    pub fn point(&self) -> Option<Point> {
        (self.kind == Kind::Point && self.len() == 1).then(|| Point::wrapped(self.vertex(0)))
    }

    pub(crate) fn shifted(self, degrees: f64) -> Self {
        Self { shift: self.shift + degrees, ..self }
    }

    pub(crate) fn under(self, effort: Effort<'a>) -> Self {
        Self { effort, ..self }
    }

    #[inline]
    pub(crate) fn vertex(&self, place: usize) -> Coord {
        let [lon, lat] = floats(&self.vertices[place]);
        Coord { x: lon + self.shift, y: lat }
    }

    /// The vertices of each path.
    pub(crate) fn paths(self) -> impl Iterator<Item = Range<usize>> + 'a {
        (0..self.path_ends.len()).map(move |path| share(self.path_ends, path))
    }

    /// The vertices of each part.
    pub(crate) fn parts(self) -> impl Iterator<Item = Range<usize>> + 'a {
        let paths = (0..self.part_ends.len()).map(move |part| self.paths_of(part));
        paths
            .map(move |paths| share(self.path_ends, paths.start).start..number(self.path_ends[paths.end - 1]))
    }

    pub(crate) fn paths_of(&self, part: usize) -> Range<usize> {
        share(self.part_ends, part)
    }

    pub(crate) fn part_of(&self, path: usize) -> usize {
        self.part_ends.partition_point(|&end| number(end) <= path)
    }

    #[inline]
    pub(crate) fn bounds_of(&self, vertices: Range<usize>) -> Rect {
        Rect::around(vertices.map(|place| self.vertex(place)))
    }

    /// The edges that begin at these vertices, of which there is at least one.
    #[inline]
    pub(crate) fn sides(self, vertices: Range<usize>) -> impl Iterator<Item = Side> + 'a {
        let mut path = self.path_ends.partition_point(|&end| number(end) <= vertices.start);
        let mut own = share(self.path_ends, path);
        vertices.filter_map(move |vertex| {
            if vertex == own.end {
                path += 1;
                own = share(self.path_ends, path);
            }
            let (next, is_first) = ((vertex + 1).min(own.end - 1), vertex == own.start);
            let edge = Edge { from: self.vertex(vertex), to: self.vertex(next) };
            (next > vertex || is_first).then_some(Side {
                edge,
                vertex,
                path,
                is_first,
                is_last: next + 1 == own.end,
            })
        })
    }

    #[inline]
    pub(crate) fn root(&self) -> Option<Node> {
        let bounds = match (self.boxes.is_empty(), self.len()) {
            (_, 0) => return None,
            (true, all) => self.bounds_of(0..all),
            (false, _) => self.stored_box(0),
        };
        Some(Node { bounds, level: root_level(self.len()), place: 0, start: 0 })
    }

    #[inline]
    fn stored_box(&self, place: usize) -> Rect {
        rect(&self.boxes[place]).shifted(self.shift)
    }

    /// The places, in the level below, of what is in `node`.
    #[inline]
    fn below(&self, node: &Node) -> Range<usize> {
        FANOUT * node.place..width(self.len(), node.level - 1).min(FANOUT * (node.place + 1))
    }

    /// The boxes in one that is not a leaf.
    #[inline]
    pub(crate) fn children(&self, node: &Node) -> impl Iterator<Item = Node> {
        let (level, start) = (node.level - 1, node.start + width(self.len(), node.level));
        self.below(node).map(move |place| Node {
            bounds: self.stored_box(start + place),
            level,
            place,
            start,
        })
    }

    #[inline]
    pub(crate) fn sides_in(&self, leaf: &Node) -> impl Iterator<Item = Side> + 'a {
        self.sides(self.below(leaf))
    }

    /// Whether `test` holds for any edge whose bounds touch `rect`. They are tested in order.
    pub(crate) fn any_side(&self, rect: &Rect, mut test: impl FnMut(Side) -> bool) -> bool {
        self.root().is_some_and(|root| root.bounds.intersects(rect) && self.search(&root, rect, &mut test))
    }

    fn search(&self, node: &Node, rect: &Rect, test: &mut impl FnMut(Side) -> bool) -> bool {
        if !self.effort.allows(FANOUT) {
            false
        } else if node.level == 1 {
            self.sides_in(node).any(|side| side.edge.bounds().intersects(rect) && test(side))
        } else {
            self.children(node).any(|child| child.bounds.intersects(rect) && self.search(&child, rect, test))
        }
    }

    /// Whether `test` holds for any edge of this figure and any of `other` that have a point in common.
    pub(crate) fn any_meeting(&self, other: &Figure<'_>, mut test: impl FnMut(Side, Side) -> bool) -> bool {
        let mut test =
            |a: Side, b: Side| a.edge.meets(&b.edge) && self.effort.allows(MEETING_STEPS) && test(a, b);
        let roots = self.root().zip(other.root());
        roots.is_some_and(|(own, theirs)| self.search_pairs::<false>(&own, other, &theirs, &mut test))
    }

    /// Whether `test` holds for any edge and any later one whose bounds touch.
    pub(crate) fn any_near_pair(&self, mut test: impl FnMut(Side, Side) -> bool) -> bool {
        self.root().is_some_and(|root| self.search_pairs::<true>(&root, self, &root, &mut test))
    }

    /// Tests the edges whose bounds touch, and of one figure with itself `ONLY_LATER` ones.
    fn search_pairs<const ONLY_LATER: bool>(
        &self,
        own: &Node,
        other: &Figure<'_>,
        theirs: &Node,
        test: &mut impl FnMut(Side, Side) -> bool,
    ) -> bool {
        let is_earlier = ONLY_LATER && own.level == theirs.level && own.place > theirs.place;
        if is_earlier || !own.bounds.intersects(&theirs.bounds) || !self.effort.allows(FANOUT) {
            false
        } else if theirs.level > own.level {
            other.children(theirs).any(|child| self.search_pairs::<ONLY_LATER>(own, other, &child, test))
        } else if own.level > 1 {
            self.children(own).any(|child| self.search_pairs::<ONLY_LATER>(&child, other, theirs, test))
        } else {
            let others = SmallVec::<_, FANOUT>::from_iter(other.sides_near(theirs, own.bounds));
            let mut later = &others[..];
            self.sides_near(own, theirs.bounds).any(|(a, bounds)| {
                while ONLY_LATER && later.first().is_some_and(|(b, _)| b.vertex <= a.vertex) {
                    later = &later[1..];
                }
                self.effort.allows(2 * FANOUT)
                    && later.iter().any(|(b, near)| near.intersects(&bounds) && test(a, *b))
            })
        }
    }

    /// The edges of a leaf whose bounds touch `rect`, with those bounds.
    #[inline]
    fn sides_near(&self, leaf: &Node, rect: Rect) -> impl Iterator<Item = (Side, Rect)> + 'a {
        let bounded = self.sides_in(leaf).map(|side| (side, side.edge.bounds()));
        bounded.filter(move |(_, bounds)| bounds.intersects(&rect))
    }

    /// A copy that can be changed.
    pub(crate) fn sketch(&self) -> Sketch {
        let mut extras = self.extras.iter().map(|&bytes| f64::from_le_bytes(bytes));
        let mut path = |path: usize| {
            let vertex = |place: usize| {
                let [lon, lat] = floats(&self.vertices[place]);
                let [z, m] = self.has_extras.map(|has| if has { extras.next().unwrap_or(0.0) } else { 0.0 });
                [lon, lat, z, m]
            };
            share(self.path_ends, path).map(vertex).collect()
        };
        let parts = (0..self.part_ends.len()).map(|part| self.paths_of(part).map(&mut path).collect());
        Sketch { kind: self.kind, has_extras: self.has_extras, parts: parts.collect() }
    }
}

impl Geometry {
    /// The size of a point.
    pub const POINT_BYTES: usize = 38;

    /// The bytes of a point, with no allocation.
    #[inline]
    pub fn point_bytes(point: Point) -> [u8; Self::POINT_BYTES] {
        let mut bytes = [0; Self::POINT_BYTES];
        // It has one vertex, one path and one part, and each of those ends after the first.
        [2, 6, 10, 30, 34].into_iter().for_each(|place| bytes[place] = 1);
        bytes[14..30].copy_from_slice([point.lon(), point.lat()].map(f64::to_le_bytes).as_flattened());
        bytes
    }
}
