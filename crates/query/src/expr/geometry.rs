//! Functions of geometries, on columns. A constant may be large, so it is never copied for each row.

use std::sync::Arc;

use arrow_array::builder::{BinaryBuilder, StringBuilder};
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{Array, ArrayRef, BooleanArray, Float64Array, StringArray};
use ninecell_geo::{Figure, Geometry, Point, Relation};
use ninecell_model::expr::Spatial;
use ninecell_model::{InputError, invalid};

use super::operand::{Operand, check_held, malformed};

/// A function that gives an operand's geometry in a row.
fn figures<'a>(operand: &'a Operand) -> Result<impl Fn(usize) -> Option<Figure<'a>>, InputError> {
    let shapes =
        operand.array.as_binary_opt::<i32>().ok_or_else(|| malformed("a function needs a geometry"))?;
    Ok(move |row| operand.valid_row(row).map(|row| Figure::new(shapes.value(row))))
}

fn floats(operand: &Operand) -> Result<impl Fn(usize) -> Option<f64>, InputError> {
    let floats = operand
        .array
        .as_primitive_opt::<Float64Type>()
        .ok_or_else(|| malformed("a function needs a float"))?;
    Ok(move |row| operand.valid_row(row).map(|row| floats.value(row)))
}

pub(super) fn call(function: Spatial, operands: &[&Operand], rows: usize) -> Result<ArrayRef, InputError> {
    if function == Spatial::Point {
        let (lons, lats) = (floats(operands[0])?, floats(operands[1])?);
        let mut points = BinaryBuilder::with_capacity(rows, rows * Geometry::POINT_BYTES);
        for position in (0..rows).map(|row| lons(row).zip(lats(row))) {
            points.append_option(
                position.map(|(lon, lat)| Point::new(lon, lat).map(Geometry::point_bytes)).transpose()?,
            );
        }
        return Ok(Arc::new(points.finish()));
    }
    let (first, rows) = (figures(operands[0])?, 0..rows);
    Ok(match function {
        Spatial::Longitude | Spatial::Latitude => {
            let coordinate = |figure: Figure<'_>| {
                let point = figure
                    .point()
                    .ok_or_else(|| invalid!("ST_X and ST_Y need a point, not a {:?}", figure.kind()))?;
                Ok(if function == Spatial::Longitude { point.lon() } else { point.lat() })
            };
            let coordinates =
                rows.map(|row| first(row).filter(|figure| figure.len() > 0).map(coordinate).transpose());
            Arc::new(coordinates.collect::<Result<Float64Array, InputError>>()?)
        }
        Spatial::Relates(_) | Spatial::Meets(_) | Spatial::Equals => {
            let second = figures(operands[1])?;
            let test = |own: Figure<'_>, other: Figure<'_>| match function {
                Spatial::Relates(relation) => own.relates(relation, other),
                Spatial::Meets(meeting) => own.meets_as(meeting, other),
                _ if own.len() + other.len() == 0 => Ok(true),
                _ => Ok(own.relates(Relation::Covers, other)? && other.relates(Relation::Covers, own)?),
            };
            let holds = |row| Some(test(first(row)?, second(row)?));
            Arc::new(rows.map(|row| holds(row).transpose()).collect::<Result<BooleanArray, _>>()?)
        }
        Spatial::Distance => {
            let second = figures(operands[1])?;
            let meters = |row| first(row)?.distance_meters(second(row)?, f64::INFINITY).transpose();
            Arc::new(rows.map(|row| meters(row).transpose()).collect::<Result<Float64Array, _>>()?)
        }
        Spatial::IsNear => {
            let (second, meters) = (figures(operands[1])?, floats(operands[2])?);
            let is_near =
                |row| Some(first(row)?.distance_meters(second(row)?, meters(row)?).map(|gap| gap.is_some()));
            Arc::new(rows.map(|row| is_near(row).transpose()).collect::<Result<BooleanArray, _>>()?)
        }
        Spatial::Square(grid) => {
            // Neighbours mostly lie in the same square.
            let (mut names, mut latest) = (StringBuilder::new(), (None, String::new()));
            for label in rows.map(|row| Some(grid.label(first(row)?.bounds()?.middle()))) {
                if let Some(new) = label.filter(|_| label != latest.0) {
                    latest = (label, grid.name(new));
                }
                names.append_option(label.map(|_| &latest.1));
            }
            Arc::new(names.finish())
        }
        Spatial::Point | Spatial::GeoJson => {
            check_held(operands[0].text_bytes(rows.len()))?;
            let shapes = operands[0].array.as_binary::<i32>();
            let text = |row| {
                Some(Geometry::from_checked(shapes.value(operands[0].valid_row(row)?)).geojson().to_string())
            };
            Arc::new(StringArray::from_iter(rows.map(text)))
        }
    })
}

impl Operand {
    /// Where the array has the value of a row, unless that is NULL.
    #[inline]
    fn valid_row(&self, row: usize) -> Option<usize> {
        Some(if self.is_scalar { 0 } else { row }).filter(|&row| self.array.is_valid(row))
    }
}
