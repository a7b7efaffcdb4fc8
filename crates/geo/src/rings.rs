//! Polygons from a list of rings in which only the winding tells a hole, as in a Shapefile.

use geo::Winding;
use geo::coordinate_position::{CoordPos, coord_pos_relative_to_ring};
use rstar::primitives::{GeomWithData, Rectangle};
use rstar::{AABB, Envelope, RTree, RTreeObject};

use crate::sketch::{Vertex, line};
use crate::{Kind, Sketch};

impl Sketch {
    /// Takes clockwise rings as outer ones, and gives each of the others to the smallest of those around it.
    /// One that has none around it is an outer ring too.
    pub fn from_rings(has_extras: [bool; 2], rings: Vec<Vec<Vertex>>) -> Self {
        let is_finite = |vertex: &Vertex| vertex[0].abs() < 1e100 && vertex[1].abs() < 1e100;
        // What cannot be ordered is left for the check of validity to refuse.
        if rings.len() < 2 || !rings.iter().all(|ring| !ring.is_empty() && ring.iter().all(is_finite)) {
            return Self { kind: Kind::Polygon, has_extras, parts: vec![rings] };
        }
        let owners = owners(&rings);
        let mut parts = vec![Vec::new(); rings.len()];
        for (place, ring) in rings.into_iter().enumerate() {
            match owners[place] {
                Some(owner) => parts[owner].push(ring),
                None => parts[place].insert(0, ring),
            }
        }
        parts.retain(|rings| !rings.is_empty());
        Self { kind: if parts.len() > 1 { Kind::MultiPolygon } else { Kind::Polygon }, has_extras, parts }
    }
}

/// For each ring, the one in which it is a hole.
fn owners(rings: &[Vec<Vertex>]) -> Vec<Option<usize>> {
    let mut lines: Vec<_> = rings.iter().map(|ring| line(ring)).collect();
    lines.iter_mut().for_each(geo::LineString::close);
    let bounds =
        |place: usize| AABB::from_points(&Vec::from_iter(rings[place].iter().map(|&[x, y, ..]| [x, y])));
    let is_hole: Vec<_> = lines.iter().map(Winding::is_ccw).collect();
    let shell = |place| GeomWithData::new(Rectangle::from_aabb(bounds(place)), place);
    let shells = RTree::bulk_load((0..rings.len()).filter(|&place| !is_hole[place]).map(shell).collect());
    let owner = |hole: usize| {
        let own = bounds(hole);
        let mut around: Vec<_> = shells
            .locate_all_at_point(own.lower())
            .filter(|shell| shell.envelope().contains_envelope(&own))
            .collect();
        around.sort_by(|a, b| a.envelope().area().total_cmp(&b.envelope().area()));
        // A hole may touch its shell, so the first vertex that does not decides.
        let encloses = |shell: &usize| {
            let mut places =
                lines[hole].coords().take(8).map(|&own| coord_pos_relative_to_ring(own, &lines[*shell]));
            places.find(|&place| place != CoordPos::OnBoundary) != Some(CoordPos::Outside)
        };
        // A lake district has thousands of holes in one long shell, which need no test.
        around.iter().map(|shell| shell.data).find(|shell| shells.size() == 1 || encloses(shell))
    };
    (0..rings.len()).map(|place| is_hole[place].then(|| owner(place)).flatten()).collect()
}
