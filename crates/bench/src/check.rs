//! Compares answers with those of PostGIS, and positions with the moves that were sent.
//!
//! A difference fails the run unless it has one of three causes, each of which is tested for:
//!
//! - Rows at the same distance may come in either order, and either may be the last of the nearest.
//! - A row on the rim of a circle, to within the system's [`Precision`], may be in or out.
//! - PostGIS finds a row on a cut between two pieces of a polygon in both of them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use ninecell_geo::Point;

use crate::dataset::{Id, seeded};
use crate::fleet::{Fleet, Lane};
use crate::request::{Answer, Request};
use crate::systems::{Precision, Session, System};
use crate::workloads::Requests;

const SAMPLE: usize = 300;
/// Distances this close are equal but for rounding.
const ROUNDING_METERS: f64 = 1e-6;
/// An object is looked for this far around a position.
const PROBE_METERS: f64 = 1.0;

/// What a comparison covered.
#[derive(Debug, Default)]
pub struct Compared {
    pub queries: usize,
    pub rows: usize,
    /// How many answers differed for one of the stated causes.
    pub excused: usize,
}

/// Sends the same queries to both systems, neither of which may have had a move yet.
pub async fn answers(
    system: &dyn System,
    reference: &dyn System,
    requests: Requests,
    fleet: &Fleet,
    compared: &mut Compared,
) -> Result<()> {
    let queries = match requests {
        Requests::Around(_) | Requests::Repeated(..) => SAMPLE,
        Requests::Fixed(_) => 1,
        Requests::Moves(_) | Requests::Echo => return Ok(()),
    };
    let (mut session, mut reference) = (system.connect().await?, reference.connect().await?);
    let mut rng = seeded(format!("comparison {}", compared.queries));
    let locate = |id: Id| fleet.dataset.ids().contains(&id).then(|| fleet.dataset.object(id).point);
    let mut rows = 0;
    for _ in 0..queries {
        let request = requests.next(fleet, Lane::ONLY, &mut rng)?;
        let (found, expected) = (session.send(&request).await?, reference.send(&request).await?);
        rows += expected.rows();
        let request = if let Request::Http(inner) = request { *inner } else { request };
        let verdict = match (&request, found, expected) {
            (_, Answer::Rows(found), Answer::Rows(expected)) => {
                judge(&request, &found, &expected, system.precision(), locate)
            }
            (_, found, expected) if found == expected => Ok(Verdict::Same),
            (Request::Count(country), Answer::Count(found), Answer::Count(expected)) => {
                let ids = ids(&mut *reference, &Request::Fetch(country.clone())).await?;
                judge_count(found, expected, &ids)
            }
            (_, Answer::Groups(found), Answer::Groups(expected)) => {
                judge_groups(&request, [found, expected], &mut *reference, fleet).await
            }
            (_, found, expected) => bail!("{request:?} gave {found:?}, not {expected:?}"),
        };
        compared.excused += usize::from(verdict.with_context(|| format!("{request:?}"))? == Verdict::Excused);
    }
    ensure!(rows > 0, "every answer is empty, so nothing was compared");
    compared.queries += queries;
    compared.rows += rows;
    Ok(())
}

/// Checks a sample of the objects that have moved: each is at its last position, by id and by a query,
/// and is gone from its first. Returns how many were checked.
pub async fn positions(system: &dyn System, fleet: &Fleet) -> Result<usize> {
    let mut session = system.connect().await?;
    let sample = seeded("positions").choose_multiple(fleet.moved(), SAMPLE);
    ensure!(!sample.is_empty(), "nothing has moved");
    for &id in &sample {
        let (first, last) = (fleet.dataset.object(id).point, fleet.object(id).point);
        let stored = session.send(&Request::Locate(id)).await?;
        let error_max = system.precision().position_meters;
        let is_right = matches!(stored, Answer::Position(point) if point.distance_meters(last) <= error_max);
        ensure!(is_right, "id {id} has {stored:?}, but was moved to {last:?}");

        let has_left = first.distance_meters(last) > 2.0 * PROBE_METERS;
        for (centre, expected) in [(last, 1)].into_iter().chain(has_left.then_some((first, 0))) {
            let around = ids(&mut *session, &Request::Radius { centre, meters: PROBE_METERS }).await?;
            let found = around.iter().filter(|&&other| other == id).count();
            ensure!(found == expected, "id {id} was moved to {last:?}, and is at {centre:?} {found} times");
        }
    }
    Ok(sample.len())
}

async fn ids(session: &mut dyn Session, request: &Request) -> Result<Vec<Id>> {
    match session.send(request).await? {
        Answer::Rows(ids) => Ok(ids),
        other => bail!("{request:?} gave {other:?} in place of rows"),
    }
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Same,
    Excused,
}

fn judge(
    request: &Request,
    found: &[Id],
    expected: &[Id],
    precision: Precision,
    locate: impl Fn(Id) -> Option<Point>,
) -> Result<Verdict> {
    let distance = |centre: Point, id| {
        locate(id)
            .map(|point| centre.distance_meters(point))
            .with_context(|| format!("id {id} was never stored"))
    };
    let (found_set, expected_set) = (BTreeSet::from_iter(found), BTreeSet::from_iter(expected));
    ensure!(found_set.len() == found.len(), "a row came twice");
    let mut strays = found_set.symmetric_difference(&expected_set).map(|&&id| id);
    let is_same = match *request {
        Request::Nearest { centre, .. } => {
            ensure!(found.len() == expected.len(), "got {found:?}, not {expected:?}");
            for (&own, &other) in found.iter().zip(expected) {
                let gap = (distance(centre, own)? - distance(centre, other)?).abs();
                ensure!(gap <= ROUNDING_METERS, "got {found:?}, not {expected:?}");
            }
            found == expected
        }
        Request::Radius { centre, meters } => {
            let rim_meters = precision.position_meters + precision.distance_share * meters + ROUNDING_METERS;
            for id in strays {
                let away = distance(centre, id)?;
                ensure!((away - meters).abs() <= rim_meters, "only one side has id {id}, {away} m away");
            }
            found_set == expected_set
        }
        _ => {
            if let Some(id) = strays.next() {
                bail!("only one side has id {id}, among {} rows against {}", found.len(), expected.len());
            }
            found.len() == expected.len()
        }
    };
    Ok(if is_same { Verdict::Same } else { Verdict::Excused })
}

/// Only the counts of a join may differ, as those of one country may.
async fn judge_groups(
    request: &Request,
    mut answers: [Vec<(String, u64)>; 2],
    reference: &mut dyn Session,
    fleet: &Fleet,
) -> Result<Verdict> {
    answers.iter_mut().for_each(|groups| groups.sort_unstable());
    let [found, expected] = answers;
    ensure!(found.len() == expected.len(), "got {} groups, not {}", found.len(), expected.len());
    let mut verdict = Verdict::Same;
    for (own, theirs) in found.iter().zip(&expected).filter(|(own, theirs)| own != theirs) {
        ensure!(matches!(request, Request::Join) && own.0 == theirs.0, "got {own:?}, not {theirs:?}");
        let counted = ids(reference, &Request::Fetch(fleet.dataset.country(&own.0)?)).await?;
        verdict = judge_count(own.1, theirs.1, &counted)?;
    }
    Ok(verdict)
}

/// Counts may differ by exactly the repeats among the rows that the reference counted.
fn judge_count(found: u64, expected: u64, counted: &[Id]) -> Result<Verdict> {
    let distinct = BTreeSet::from_iter(counted).len() as u64;
    ensure!(found == distinct && expected == counted.len() as u64, "counted {found}, not {expected}");
    Ok(Verdict::Excused)
}

#[cfg(test)]
mod tests {
    use ninecell_geo::{EARTH_RADIUS_METERS, Rect};

    use super::Verdict::{Excused, Same};
    use super::*;

    const COARSE: Precision = Precision { position_meters: 0.3, distance_share: 3e-4 };

    /// An id lies on the equator, so many decimetres east of the origin.
    fn check(request: &Request, precision: Precision, found: &[Id], expected: &[Id]) -> Option<Verdict> {
        let locate = |id| Point::new((f64::from(id) / 10.0 / EARTH_RADIUS_METERS).to_degrees(), 0.0).ok();
        judge(request, found, expected, precision, locate).ok()
    }

    fn origin() -> Point {
        Point::new(0.0, 0.0).unwrap()
    }

    #[test]
    fn nearest_rows_may_differ_only_in_a_tie() {
        let request = Request::Nearest { centre: origin(), k: 2, kind: None };
        let check = |found: &[Id]| check(&request, Precision::EXACT, found, &[1, 2]);
        assert_eq!(check(&[1, 2]), Some(Same));
        assert_eq!(check(&[1, -2]), Some(Excused));
        for wrong in [&[2, 1][..], &[1, 3], &[1], &[1, 2, 3]] {
            assert_eq!(check(wrong), None);
        }
    }

    #[test]
    fn a_circle_may_differ_only_on_its_rim() {
        let request = Request::Radius { centre: origin(), meters: 500.0 };
        assert_eq!(check(&request, Precision::EXACT, &[2, 1], &[1, 2]), Some(Same));
        assert_eq!(check(&request, COARSE, &[1], &[1, 4_997]), Some(Excused));
        assert_eq!(check(&request, Precision::EXACT, &[1], &[1, 4_997]), None);
        assert_eq!(check(&request, COARSE, &[1], &[1, 4_990]), None);
        assert_eq!(check(&request, COARSE, &[1, 5_010], &[1]), None);
    }

    #[test]
    fn only_the_reference_may_repeat_a_row() {
        let request = Request::Box(Rect { west: 0.0, south: 0.0, east: 1.0, north: 1.0 });
        assert_eq!(check(&request, Precision::EXACT, &[1, 2], &[1, 2, 2]), Some(Excused));
        assert_eq!(check(&request, Precision::EXACT, &[1, 2, 2], &[1, 2]), None);
        assert_eq!(check(&request, Precision::EXACT, &[1, 3], &[1, 2]), None);
        assert_eq!(judge_count(2, 3, &[1, 2, 2]).ok(), Some(Excused));
        assert_eq!(judge_count(2, 3, &[1, 2, 3]).ok(), None);
    }
}
