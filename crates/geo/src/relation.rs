//! Exact predicates between two figures.
//!
//! They are those of the plane, tried in each copy of the world in which the two can meet. One figure covers
//! another if it has the start of each of its paths, and no edge leaves it: neither by crossing an edge, nor at
//! a point where the two touch, which a [fan](crate::fan) decides.

use serde::{Deserialize, Serialize};

use crate::effort::Effort;
use crate::fan::{Contacts, Location};
use crate::{Figure, GeoError, Rect, Sketch};

/// How one geometry can lie to another. None holds if either is empty.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relation {
    /// They have a point in common.
    Intersects,
    /// It has every point of the other.
    Covers,
    /// It covers the other, which does not lie on its boundary alone.
    Contains,
}

impl Figure<'_> {
    /// Whether this figure has `relation` to `other`. Only for intersecting may they be invalid. It fails if the
    /// test takes seconds.
    pub fn relates(self, relation: Relation, other: Figure<'_>) -> Result<bool, GeoError> {
        Effort::bound(|effort| {
            let (own, other) = (self.under(effort), other.under(effort));
            match relation {
                Relation::Intersects => copies(own, other).any(|(own, other)| own.meets(&other)),
                Relation::Covers => own.holding(other) != Location::Outside,
                Relation::Contains => own.holding(other) == Location::Inside,
            }
        })
    }

    /// Whether it has a point in `rect`, in the plane.
    pub(crate) fn touches(&self, rect: &Rect) -> bool {
        self.any_side(rect, |side| side.edge.touches(rect))
            || self.locate((rect.west, rect.south).into()) != Location::Outside
    }

    fn meets(&self, other: &Figure<'_>) -> bool {
        let has_start = |outer: &Figure<'_>, inner: &Figure<'_>| {
            outer.bounds().is_some_and(|bounds| {
                inner.any_side(&bounds, |side| {
                    side.is_first && outer.locate(side.edge.from) != Location::Outside
                })
            })
        };
        match (self.kind().dimension(), other.kind().dimension()) {
            (_, 0) => has_start(self, other),
            (0, _) => has_start(other, self),
            _ => has_start(self, other) || has_start(other, self) || self.any_meeting(other, |_, _| true),
        }
    }

    /// Where `inner` lies: outside if any of it does, and else inside if any of it does.
    fn holding(self, inner: Figure<'_>) -> Location {
        let in_one_copy = |inner| copies(self, inner).map(|(outer, inner)| outer.holding_flat(&inner)).max();
        match in_one_copy(inner) {
            // The parts of a shape that is cut at 180 lie in different copies.
            Some(Location::Outside)
                if copies(self, inner).nth(1).is_some() && inner.parts().nth(1).is_some() =>
            {
                let Sketch { kind, has_extras, parts } = inner.sketch();
                together(parts.into_iter().map(|part| {
                    let part = Sketch { kind, has_extras, parts: vec![part] }
                        .encoded()
                        .expect("the whole was sound");
                    let places = copies(self, part.figure().under(self.effort))
                        .map(|(outer, inner)| outer.holding_flat(&inner));
                    places.max().unwrap_or(Location::Outside)
                }))
            }
            found => found.unwrap_or(Location::Outside),
        }
    }

    fn holding_flat(&self, inner: &Figure<'_>) -> Location {
        let (has_area, bounds) = (self.kind().has_area(), self.bounds().zip(inner.bounds()));
        let Some((_, bounds)) = bounds.filter(|(own, theirs)| own.covers(theirs)) else {
            return Location::Outside;
        };
        let starts = together(inner.paths().map(|path| self.locate(inner.vertex(path.start))));
        if starts == Location::Outside || inner.kind().dimension() == 0 {
            return starts;
        }
        let has_hole_inside = || {
            self.any_side(&bounds, |side| side.is_first && inner.locate(side.edge.from) == Location::Inside)
        };
        if inner.kind().dimension() > self.kind().dimension() || inner.kind().has_area() && has_hole_inside()
        {
            return Location::Outside;
        }
        let mut contacts = Contacts::default();
        let leaves = self.any_meeting(inner, |own, theirs| {
            let (own, theirs) = (own.edge, theirs.edge);
            let crosses = own.contacts(theirs).inspect(|&contact| contacts.add(contact)).count() == 0;
            // Another ring may touch the edge just where it is crossed. That is a contact, and is judged as one.
            let is_touched = || {
                self.any_side(&own.bounds(), |side| own.holds(side.edge.from) && theirs.holds(side.edge.from))
            };
            has_area && crosses && !is_touched()
        });
        if leaves {
            return Location::Outside;
        }
        let around = contacts.points().map(|contact| {
            let (outer, own) = (self.fan(contact), inner.fan(contact));
            if inner.kind().has_area() {
                let mut spokes = outer.spokes.iter().chain(&own.spokes);
                let is_covered = spokes.all(|&(end, _)| !own.is_inside(end) || outer.is_inside(end));
                return if is_covered { Location::Inside } else { Location::Outside };
            }
            together(own.spokes.iter().map(|&(end, _)| match outer.has_spoke(end) {
                true if has_area => Location::Boundary,
                false if !outer.is_inside(end) => Location::Outside,
                _ => Location::Inside,
            }))
        });
        together(around.chain([starts]))
    }
}

/// Where something lies whose pieces lie at `places`.
fn together(mut places: impl Iterator<Item = Location>) -> Location {
    let add = |best: Location, place| (place != Location::Outside).then(|| best.max(place));
    places.try_fold(Location::Boundary, add).unwrap_or(Location::Outside)
}

/// The two figures, with one shifted by each number of whole turns at which their bounds touch.
fn copies<'a, 'b>(a: Figure<'a>, b: Figure<'b>) -> impl Iterator<Item = (Figure<'a>, Figure<'b>)> {
    a.bounds().zip(b.bounds()).into_iter().flat_map(move |(own, other)| {
        // Longitudes past 180 come back into range without rounding, so the figure that has them is moved.
        let is_farther = own.east.max(-own.west) > other.east.max(-other.west);
        own.turns_to(other)
            .map(move |turn| if is_farther { (a.shifted(turn), b) } else { (a, b.shifted(-turn)) })
    })
}
