//! Decides whether a file's rows have geometries, and in which column they are written.

use ninecell_client::Kind;
use ninecell_model::{InputError, invalid, same_name};

use super::coordinates;
use super::keys::{Expected, named};
use crate::listed;
use crate::read::{Geometries, HAS_A_GEOMETRY, Source, geometry_kind};

const NAMES: [&str; 6] = ["geom", "geometry", "wkt", "the_geom", "wkb_geometry", "shape"];

pub(super) fn is_usual_name(name: &str) -> bool {
    NAMES.iter().any(|usual| same_name(usual, name))
}

/// How they are read at first, and their column if the format has none of its own. Points become shapes when
/// another geometry turns up among them.
pub(super) fn locate(
    source: &Source,
    expected: Expected<'_>,
) -> Result<(Option<Geometries>, Option<usize>), InputError> {
    let shape = expected.shape_name();
    let geometries = match shape {
        Some(_) => Geometries::Shapes,
        None if expected.has_position() && !expected.names_position() => Geometries::Points,
        None => {
            // Otherwise the options would be blamed on columns that the features lack.
            let mut place = None;
            source.peek(|row| {
                place = row.fault.as_ref().filter(|fault| fault.0 == HAS_A_GEOMETRY).map(|_| row.place);
                false
            });
            return place.map_or(Ok((None, None)), |place| Err(invalid!("{place}: {HAS_A_GEOMETRY}")));
        }
    };
    if source.header.has_geometries {
        return Ok((Some(geometries), None));
    }
    let column = match shape.and_then(|shape| named(&source.header.names, shape)) {
        None if shape.is_some() || source.header.has_position.is_none() => detect(source, expected)?,
        named => named,
    };
    Ok((column.map(|_| geometries), column))
}

/// The column whose first value is a geometry. Columns of coordinates come before one of points, which says the same.
fn detect(source: &Source, expected: Expected<'_>) -> Result<Option<usize>, InputError> {
    let names = &source.header.names;
    let mut kinds: Vec<Option<Option<Kind>>> = vec![None; names.len()];
    source.peek(|row| {
        for (kind, field) in kinds.iter_mut().zip(row.fields()).filter(|_| row.fault.is_none()) {
            *kind = kind.or_else(|| (!field.text.is_empty()).then(|| geometry_kind(field.text)));
        }
        kinds.contains(&None)
    });
    let has_pair = expected.shape_name().is_none() && !coordinates::pairs(names).is_empty();
    let is_candidate = |&column: &usize| {
        let is_typed = expected.options.types.iter().any(|asked| same_name(&asked.column, &names[column]))
            || expected.existing.is_some_and(|schema| schema.find(&names[column]).is_ok());
        kinds[column].flatten().is_some_and(|kind| !is_typed && !(has_pair && kind == Kind::Point))
    };
    let mut candidates: Vec<_> = (0..names.len()).filter(is_candidate).collect();
    if candidates.iter().any(|&column| is_usual_name(&names[column])) {
        candidates.retain(|&column| is_usual_name(&names[column]));
    }
    match candidates[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        _ => Err(invalid!(
            "several columns hold geometries: {}; choose one with --type COL=geometry",
            listed(candidates.iter().map(|&column| &names[column]))
        )),
    }
}
