//! Finds in a filter the area that a query need look in.

use ninecell_geo::{Area, Geometry, Relation};
use ninecell_model::expr::{Comparison, Expr, Function, Op, Spatial};
use ninecell_model::{Bounds, Schema, Value};

use crate::expr::{all_of, conditions, place_of};

/// An area that holds every row that `filter` passes, if it names one. A condition that the area
/// decides exactly is taken out, so that the rows deep inside need no test.
pub fn focus(filter: &mut Option<Expr>, schema: &Schema) -> Option<Area> {
    let (place, whole) = (place_of(schema)?, filter.as_ref()?);
    let mut parts = conditions(whole);
    let found =
        parts.iter().enumerate().find_map(|(number, part)| Some((number, area_of(part, place.ops())?)));
    match found {
        Some((number, (area, is_exact))) => {
            if is_exact {
                parts.remove(number);
                *filter = all_of(parts);
            }
            Some(area)
        }
        None => Bounds::of(Some(whole), schema).area(schema).filter(|_| schema.is_spatial()),
    }
}

/// The constant of two operands of which the other is `place`, and whether the constant is the first.
pub(crate) fn constant_beside<'a>(operands: &'a [Op], place: &[Op]) -> Option<(&'a Geometry, bool)> {
    match operands {
        [Op::Literal(Value::Geometry(own)), rest @ ..] if rest == place => Some((own, true)),
        [rest @ .., Op::Literal(Value::Geometry(own))] if rest == place => Some((own, false)),
        _ => None,
    }
}

/// The area of one condition, and whether it selects just the rows for which that is true.
fn area_of(condition: &[Op], place: &[Op]) -> Option<(Area, bool)> {
    use Function::Spatial as Of;
    let near = |operands, meters: f64, is_exact| {
        let (own, _) = constant_beside(operands, place).filter(|_| meters >= 0.0)?;
        match own.figure().point() {
            Some(centre) => Some((Area::circle(centre, meters).ok()?, is_exact)),
            None => Some((Area::near(own, meters)?, false)),
        }
    };
    match *condition {
        [ref operands @ .., Op::Call(Of(Spatial::Relates(relation)))] => {
            let (own, is_first) = constant_beside(operands, place)?;
            let area = Area::of(own.clone()).ok()?;
            let exact = area
                .clone()
                .with_relation(relation)
                .ok()
                .filter(|_| is_first || relation == Relation::Intersects);
            Some(exact.map_or_else(|| (area.touching(), false), |exact| (exact, true)))
        }
        [ref operands @ .., Op::Literal(Value::Float(meters)), Op::Call(Of(Spatial::IsNear))] => {
            near(operands, meters, true)
        }
        [
            ref operands @ ..,
            Op::Call(Of(Spatial::Distance)),
            Op::Literal(Value::Float(meters)),
            Op::Compare(Comparison::Less | Comparison::LessOrEqual),
        ] => near(operands, meters, false),
        _ => None,
    }
}
