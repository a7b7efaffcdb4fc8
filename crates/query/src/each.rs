//! Searches around many points in one request. A row that several of them find is read and sent once.

use ninecell_geo::Point;
use ninecell_model::limits::{EACH_PAIRS_MAX, EACH_POINTS_MAX};
use ninecell_model::wire::{Found, Link};
use ninecell_model::{ColumnId, Schema, Span, invalid};

use crate::nearest::{Sought, rank, with_ids};
use crate::sieve::Sieve;
use crate::{Scan, Stop};

pub(crate) fn each(
    scan: &mut Scan<'_>,
    mut sieve: Sieve,
    schema: &Schema,
    span: &Span,
    (points, k): (&[(Point, f64)], Option<usize>),
    columns: &[ColumnId],
) -> Result<Found, Stop> {
    if points.len() > EACH_POINTS_MAX {
        return Err(invalid!("a request has over the limit of {EACH_POINTS_MAX} points").into());
    }
    let (whole, mut pairs) = (scan.within(span)?, Vec::new());
    let mut found = Found { covered: span.clone(), ..Found::default() };
    for (to, &(point, radius_meters)) in (0..).zip(points) {
        let (best, _) =
            rank(scan, &mut sieve, schema, &whole, Sought { point, k, radius_meters, from: None })?;
        found.examined += std::mem::take(&mut sieve.examined);
        pairs.extend(best.into_iter().map(|(bits, place)| (place, to, f64::from_bits(bits))));
        if pairs.len() > EACH_PAIRS_MAX {
            return Err(invalid!("the points find over the limit of {EACH_PAIRS_MAX} rows").into());
        }
    }
    let mut places: Vec<_> = pairs.iter().map(|&(place, ..)| place).collect();
    places.sort_unstable();
    places.dedup();
    let link = |(place, to, meters)| {
        (Link { row: places.partition_point(|&other| other < place) as u32, to }, meters)
    };
    (found.links, found.distances) = pairs.into_iter().map(link).unzip();
    Ok(Found { matched: places.len() as u64, rows: with_ids(scan, schema, &places, columns)?, ..found })
}
