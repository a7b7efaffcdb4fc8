//! The ways in which two figures can meet without one covering the other, by `geo`'s intersection matrix.

use geo::coordinate_position::CoordPos;
use geo::dimensions::Dimensions;
use geo::{Relate, Translate};
use serde::{Deserialize, Serialize};

use crate::effort::Effort;
use crate::{Figure, GeoError, Relation};

/// The matrix is made from a graph with a node for each pair of edges that meet, within a figure too.
const CROSSINGS_MAX: usize = 1 << 14;

/// How two geometries meet, as in PostGIS.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Meeting {
    /// At their boundaries alone.
    Touches,
    /// In a part of their interiors that has fewer dimensions than the larger, and is not all of either.
    Crosses,
    /// In a part of their interiors that has as many dimensions as both, and is not all of either.
    Overlaps,
}

impl Figure<'_> {
    /// Whether this figure meets `other` in that way, in whichever copies of the world they meet.
    pub fn meets_as(self, meeting: Meeting, other: Figure<'_>) -> Result<bool, GeoError> {
        if !self.relates(Relation::Intersects, other)? {
            return Ok(false);
        }
        let (own, theirs) = (self.kind().dimension(), other.kind().dimension());
        let shared = self.shared_dimension(other)?;
        let is_covered = || {
            Ok::<_, GeoError>(
                self.relates(Relation::Covers, other)? || other.relates(Relation::Covers, self)?,
            )
        };
        Ok(match meeting {
            Meeting::Touches => shared.is_none(),
            Meeting::Crosses if own == theirs => own == 1 && shared == Some(0),
            Meeting::Crosses => shared.is_some() && !is_covered()?,
            Meeting::Overlaps => own == theirs && shared == Some(own) && !is_covered()?,
        })
    }

    /// How many dimensions the intersection of their interiors has, unless it is empty.
    fn shared_dimension(self, other: Figure<'_>) -> Result<Option<usize>, GeoError> {
        self.check_meetings(self).and(other.check_meetings(other))?;
        let (own, theirs, mut shared) = (self.sketch().to_geo(), other.sketch().to_geo(), None);
        for turn in
            self.bounds().zip(other.bounds()).into_iter().flat_map(|(own, theirs)| own.turns_to(theirs))
        {
            self.shifted(turn).check_meetings(other)?;
            let found = own.translate(turn, 0.0).relate(&theirs).get(CoordPos::Inside, CoordPos::Inside);
            let known = [Dimensions::ZeroDimensional, Dimensions::OneDimensional, Dimensions::TwoDimensional];
            shared = shared.max(known.iter().position(|&dimension| dimension == found));
        }
        Ok(shared)
    }

    fn check_meetings(self, other: Figure<'_>) -> Result<(), GeoError> {
        // Along a common border, each edge meets three.
        let mut meetings = 0..4 * self.len().max(other.len()) + CROSSINGS_MAX;
        let is_past = Effort::bound(|effort| {
            self.under(effort).any_meeting(&other.under(effort), |_, _| meetings.next().is_none())
        })?;
        (!is_past).ok_or_else(|| {
            GeoError(format!("edges cross in over {CROSSINGS_MAX} places; simplify or divide the shapes"))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Geometry;

    #[test]
    fn a_meeting_counts_in_any_copy_of_the_world_and_is_bounded() {
        let meets = |own: &str, meeting, other: &str| {
            let [own, other] = [own, other].map(|text| text.parse::<Geometry>().unwrap());
            own.figure().meets_as(meeting, other.figure())
        };
        let cut = "MULTIPOLYGON(((175 0,180 0,180 3,175 0)),((-180 0,-170 0,-170 10,-180 10,-180 0)))";
        assert_eq!(meets(cut, Meeting::Overlaps, "POLYGON((170 5,185 5,185 20,170 20,170 5))"), Ok(true));
        assert_eq!(meets(cut, Meeting::Crosses, "LINESTRING(170 5,185 5)"), Ok(true));
        assert_eq!(meets(cut, Meeting::Touches, "LINESTRING(170 5,180 5)"), Ok(true));
        let mut random = fastrand::Rng::with_seed(1);
        let tangle =
            Vec::from_iter((0..1_500).map(|_| format!("{} {}", random.f64(), random.f64()))).join(",");
        let refusal =
            meets(&format!("LINESTRING({tangle})"), Meeting::Crosses, "LINESTRING(0 0,1 1)").unwrap_err();
        assert!(refusal.to_string().contains("edges cross in over"));
    }
}
