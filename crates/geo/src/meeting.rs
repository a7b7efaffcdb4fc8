//! The ways in which two figures can meet without one covering the other, by `geo`'s intersection matrix.

use geo::{Relate, Translate};
use serde::{Deserialize, Serialize};

use crate::effort::Effort;
use crate::{Figure, GeoError, Relation};

/// The matrix is made from a graph with a node for each pair of edges that meet.
const MEETINGS_MAX: usize = 1 << 20;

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
    /// Whether this figure meets `other` in that way. They are compared in the plane, and in another copy of the
    /// world only if their bounds are apart in this one.
    pub fn meets_as(self, meeting: Meeting, other: Figure<'_>) -> Result<bool, GeoError> {
        let turn = self.bounds().zip(other.bounds()).and_then(|(own, theirs)| own.turns_to(theirs).next());
        let Some(turn) = turn else { return Ok(false) };
        if !self.relates(Relation::Intersects, other)? {
            return Ok(false);
        }
        let mut meetings = 0..MEETINGS_MAX;
        if Effort::bound(|effort| {
            self.shifted(turn)
                .under(effort)
                .any_meeting(&other.under(effort), |_, _| meetings.next().is_none())
        })? {
            return Err(GeoError(format!(
                "the edges of two shapes meet in over {MEETINGS_MAX} places; simplify or divide them"
            )));
        }
        let matrix = self.sketch().to_geo().translate(turn, 0.0).relate(&other.sketch().to_geo());
        Ok(match meeting {
            Meeting::Touches => matrix.is_touches(),
            Meeting::Crosses => matrix.is_crosses(),
            Meeting::Overlaps => matrix.is_overlaps(),
        })
    }
}
