//! Whether a geometry is valid by the rules of the OGC, and where it is not.
//!
//! `geo` checks the same rules, but compares every edge with every other, and does not say where the fault is.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;

use geo::{Coord, Orientation};

use crate::edge::Edge;
use crate::effort::{Effort, MEETING_STEPS};
use crate::fan::Contacts;
use crate::figure::Side;
use crate::sketch::{Vertex, flat};
use crate::{Figure, GeoError, Geometry, Kind, Point};

/// What is wrong, and where.
type Fault = (&'static str, Coord);

impl Figure<'_> {
    /// Checks that lines have a length, and that rings only ever touch, at single points that leave each polygon
    /// in one piece, and lie in each other as outer rings and holes do.
    pub fn check_validity(&self) -> Result<(), GeoError> {
        let kind = self.kind();
        let repeats =
            |path: Range<usize>| path.skip(1).any(|next| self.vertex(next - 1) == self.vertex(next));
        let is_lone = self.paths().nth(1).is_none();
        let tidied = match kind.single() {
            Kind::Point => return Ok(()),
            _ if is_lone && !self.paths().any(repeats) => None,
            _ => Some(self.tidied()?),
        };
        if !kind.has_area() {
            return Ok(());
        }
        let checked = Effort::bound(|effort| {
            let rings = tidied.as_ref().map_or(*self, Geometry::figure).under(effort);
            let contacts = contacts(&rings)?;
            if is_lone {
                Ok(())
            } else {
                check_contacts(&rings, contacts).and_then(|()| check_nesting(&rings))
            }
        })?;
        checked.map_err(|(reason, place)| kind.fault(reason, place))
    }

    /// The same lines or rings, with no vertex twice in a row.
    fn tidied(&self) -> Result<Geometry, GeoError> {
        let mut plain = self.sketch();
        plain.parts.iter_mut().flatten().for_each(|path| path.dedup_by_key(|vertex| flat(vertex)));
        if plain.kind.has_area() {
            // Islands and holes come in any order, and the tree of boxes is good only if neighbours follow each other.
            let place = |ring: &Vec<Vertex>| Point::wrapped(flat(&ring[0])).geohash();
            plain.parts.iter_mut().for_each(|rings| rings[1..].sort_by_cached_key(place));
            plain.parts.sort_by_cached_key(|rings| place(&rings[0]));
        }
        plain.encoded()
    }
}

/// The points at which different rings touch.
fn contacts(rings: &Figure<'_>) -> Result<Contacts, Fault> {
    let (mut contacts, mut fault) = (Contacts::default(), None);
    rings.any_near_pair(|a: Side, b: Side| {
        // Neighbours meet at their corner alone, unless they lie on one line.
        let is_corner = a.vertex + 1 == b.vertex && a.edge.side(b.edge.to) != Orientation::Collinear;
        if !is_corner && a.edge.meets(&b.edge) && rings.effort.allows(MEETING_STEPS) {
            let mut shared = a.edge.contacts(b.edge);
            let are_neighbours = a.vertex + 1 == b.vertex || a.is_first && b.is_last;
            match shared.next() {
                None => fault = Some(("two edges cross", crossing(a.edge, b.edge))),
                Some(first) if shared.any(|other| other != first) => {
                    fault = Some(("two edges overlap", first))
                }
                Some(only) if a.path != b.path => contacts.add(only),
                Some(only) => fault = (!are_neighbours).then_some(("a ring touches itself", only)),
            }
        }
        fault.is_some()
    });
    fault.map_or(Ok(contacts), Err)
}

/// About where two edges cross.
fn crossing(a: Edge, b: Edge) -> Coord {
    let cross = |u: Coord, v: Coord| u.x * v.y - u.y * v.x;
    let share = cross(b.from - a.from, b.to - b.from) / cross(a.to - a.from, b.to - b.from);
    a.at(if share.is_nan() { 0.0 } else { share.clamp(0.0, 1.0) })
}

/// Rings must not cross where they touch, and those of one polygon must not touch in a circle.
fn check_contacts(rings: &Figure<'_>, contacts: Contacts) -> Result<(), Fault> {
    let mut chains = Chains::default();
    for contact in contacts.points() {
        let fan = rings.fan(contact);
        let mut previous = None;
        for &[(one, ring), (other, _)] in fan.spokes.as_chunks().0 {
            if fan.rings_around(one, ring) != fan.rings_around(other, ring) {
                return Err(("two rings cross", contact));
            }
            let sibling =
                previous.replace(ring).filter(|&before| rings.part_of(before) == rings.part_of(ring));
            if sibling.is_some_and(|sibling| !chains.link(sibling, ring)) {
                return Err(("holes cut the inside in two", contact));
            }
        }
    }
    Ok(())
}

/// No rings cross, so where a ring begins shows which others it lies in.
fn check_nesting(rings: &Figure<'_>) -> Result<(), Fault> {
    for (ring, vertices) in rings.paths().enumerate() {
        let (start, own) = (rings.vertex(vertices.start), rings.paths_of(rings.part_of(ring)));
        let around = rings.fan(start).rings_around(rings.vertex(vertices.start + 1), ring);
        let (siblings, others): (BTreeSet<_>, BTreeSet<_>) =
            around.into_iter().partition(|other| own.contains(other));
        let is_filled = |other: &usize| others.range(rings.paths_of(rings.part_of(*other))).count() % 2 == 1;
        let fault = match ring == own.start {
            true if others.iter().any(is_filled) => "one polygon lies in another",
            false if !siblings.contains(&own.start) => "a hole lies outside its polygon",
            false if siblings.len() > 1 => "a hole lies in another",
            _ => continue,
        };
        return Err((fault, start));
    }
    Ok(())
}

/// Rings that are joined by touching. Each leads to another of its chain, and the last to none.
#[derive(Default)]
struct Chains(HashMap<usize, usize>);

impl Chains {
    /// Returns false if the two were joined already.
    fn link(&mut self, a: usize, b: usize) -> bool {
        let [a, b] = [a, b].map(|ring| {
            let way = Vec::from_iter(std::iter::successors(Some(ring), |ring| self.0.get(ring).copied()));
            let (&last, others) = way.split_last().expect("it begins with the ring");
            self.0.extend(others.iter().map(|&other| (other, last)));
            last
        });
        a != b && self.0.insert(b, a).is_none()
    }
}
