//! The test cases of the JTS Topology Suite, which are kept outside the repository, in `../shared`.

use std::collections::BTreeMap;

use crate::{EARTH_RADIUS_METERS, Figure, GeoError, Geometry, Relation, Sketch};

/// This brings the cases so near the origin that the sphere is flat there, and changes no bit of their digits.
const SCALE: f64 = 1.0 / (1 << 24) as f64;

/// Geometries here have no collections, and a ring is only ever that of a polygon.
fn read(text: &str) -> Option<Result<Geometry, GeoError>> {
    let text = text.trim();
    if text.starts_with("GEOMETRYCOLLECTION") {
        return None;
    }
    let text = text.strip_prefix("LINEARRING").map_or(text.into(), |ring| format!("POLYGON({ring})"));
    Some(text.parse().and_then(|mut sketch: Sketch| {
        sketch.parts.iter_mut().flatten().flatten().flatten().for_each(|number| *number *= SCALE);
        sketch.into_geometry()
    }))
}

/// Our answer, for the operations that we offer.
fn answer(operation: &str, a: Figure<'_>, b: Figure<'_>, third: Option<&str>) -> Option<String> {
    let unit_meters = EARTH_RADIUS_METERS * SCALE.to_radians();
    let holds = match operation {
        "intersects" => a.relates(Relation::Intersects, b).unwrap(),
        "disjoint" => !a.relates(Relation::Intersects, b).unwrap(),
        "contains" => a.relates(Relation::Contains, b).unwrap(),
        "within" => b.relates(Relation::Contains, a).unwrap(),
        "covers" => a.relates(Relation::Covers, b).unwrap(),
        "coveredBy" => b.relates(Relation::Covers, a).unwrap(),
        "touches" => a.meets_as(crate::Meeting::Touches, b).unwrap(),
        "crosses" => a.meets_as(crate::Meeting::Crosses, b).unwrap(),
        "overlaps" => a.meets_as(crate::Meeting::Overlaps, b).unwrap(),
        "isWithinDistance" => {
            a.distance_meters(b, third?.parse::<f64>().ok()? * unit_meters).unwrap().is_some()
        }
        // JTS puts an empty geometry at distance zero, and PostGIS at none.
        "distance" => {
            return Some(
                (a.distance_meters(b, f64::INFINITY).unwrap().unwrap_or(0.0) / unit_meters).to_string(),
            );
        }
        // The matrix of a true case says which of our predicates hold.
        "relate" => {
            let has = |places: &[usize]| places.iter().any(|&place| third.unwrap().as_bytes()[place] != b'F');
            let (meets, covers) = (has(&[0, 1, 3, 4]), !has(&[6, 7]));
            [Relation::Intersects, Relation::Covers, Relation::Contains]
                .map(|relation| a.relates(relation, b).unwrap())
                == [meets, meets && covers, has(&[0]) && covers]
        }
        _ => return None,
    };
    Some(holds.to_string())
}

#[test]
#[ignore = "reads test cases from outside the repository"]
fn predicates_distances_and_validity_agree() {
    let folder = format!("{}/../../../shared/data/conformance/jts", env!("CARGO_MANIFEST_DIR"));
    let (mut counts, mut wrong) = (BTreeMap::<String, usize>::new(), Vec::new());
    for entry in std::fs::read_dir(folder).unwrap() {
        let text = std::fs::read_to_string(entry.unwrap().path()).unwrap();
        let document = roxmltree::Document::parse(&text).unwrap();
        for test in document.descendants().filter(|node| node.has_tag_name("op")) {
            let case = test.ancestors().find(|node| node.has_tag_name("case")).unwrap();
            let child = |name: &str| {
                case.children().find(|node| node.has_tag_name(name.to_lowercase().as_str()))?.text()
            };
            let argument = |name| read(child(test.attribute(name)?)?);
            let (operation, expected) = (test.attribute("name").unwrap(), test.text().unwrap().trim());
            let found = match (argument("arg1"), argument("arg2")) {
                (Some(a), _) if operation == "isValid" => Some(a.is_ok().to_string()),
                (Some(Ok(a)), Some(Ok(b))) => {
                    answer(operation, a.figure(), b.figure(), test.attribute("arg3"))
                }
                (Some(Err(refusal)), _) | (_, Some(Err(refusal))) => Some(refusal.to_string()),
                _ => None,
            };
            let Some(found) = found else { continue };
            let numbers = found.parse::<f64>().ok().zip(expected.parse::<f64>().ok());
            if found != expected && numbers.is_none_or(|(found, expected)| (found - expected).abs() > 1e-9) {
                wrong.push(format!("{operation} of {:?} gave {found}, not {expected}", child("desc")));
            }
            *counts.entry(operation.into()).or_default() += 1;
        }
    }
    println!("{counts:?}");
    assert_eq!(wrong, [""; 0]);
    assert!(counts.len() == 13 && counts.values().sum::<usize>() > 350, "{counts:?}");
}
