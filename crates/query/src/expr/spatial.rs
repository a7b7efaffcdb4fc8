//! The functions of PostGIS that are offered, by name.

use ninecell_geo::{Grid, Meeting, Rect, Relation};
use ninecell_model::expr::{Function, Op, Spatial};
use ninecell_model::{DataType, InputError, Value, invalid};
use sqlparser::ast::Expr as Sql;

use super::bind::Binder;
use super::program::fold;
use super::term::Term;

const ONE: &str = "a geometry";
const TWO: &str = "two geometries";
const POINT: &str = "a longitude and a latitude, and perhaps the SRID 4326";
const TEXT: &str = "text, and perhaps the SRID 4326";

/// Each function, and the arguments that it takes.
pub(super) const FUNCTIONS: [(&str, &str); 26] = [
    ("st_asgeojson", ONE),
    ("st_astext", ONE),
    ("st_contains", TWO),
    ("st_coveredby", TWO),
    ("st_covers", TWO),
    ("st_coversfirst", TWO),
    ("st_crosses", TWO),
    ("st_disjoint", TWO),
    ("st_distance", "two geometries, and perhaps FALSE, as distances are on the sphere"),
    ("st_dwithin", "two geometries and metres, and perhaps FALSE, as distances are on the sphere"),
    ("st_equals", TWO),
    ("st_geogfromtext", TEXT),
    ("st_geohash", "a geometry, and perhaps a constant number of characters"),
    ("st_geomfromgeojson", TEXT),
    ("st_geomfromtext", TEXT),
    ("st_intersects", TWO),
    ("st_makeenvelope", "the constants west, south, east and north, and perhaps the SRID 4326"),
    ("st_makepoint", "a longitude and a latitude"),
    ("st_overlaps", TWO),
    ("st_point", POINT),
    ("st_setsrid", "a geometry and the SRID 4326"),
    ("st_tile", "a geometry and a constant zoom"),
    ("st_touches", TWO),
    ("st_within", TWO),
    ("st_x", ONE),
    ("st_y", ONE),
];

impl Binder<'_> {
    /// Returns `None` if the function takes other arguments.
    pub(super) fn spatial<'a>(
        &mut self,
        name: &str,
        arguments: &[&'a Sql],
    ) -> Result<Option<Term<'a>>, InputError> {
        let mut terms =
            arguments.iter().map(|argument| self.bind(argument)).collect::<Result<Vec<_>, _>>()?;
        // These arguments can only say what is so anyway.
        let (needed, last) = match name {
            "st_distance" => (2, Value::Bool(false)),
            "st_dwithin" => (3, Value::Bool(false)),
            "st_point" => (2, Value::Int(4326)),
            "st_makeenvelope" => (4, Value::Int(4326)),
            "st_setsrid" | "st_geogfromtext" | "st_geomfromgeojson" | "st_geomfromtext" => {
                (1, Value::Int(4326))
            }
            _ => (usize::MAX, Value::Null),
        };
        if terms.len() > needed && terms.pop().as_ref().and_then(Term::literal) != Some(&last) {
            return Ok(None);
        }
        let of = |term: &Term<'a>| geometry(term.clone(), name);
        let float = |term: &Term<'a>| term.clone().number()?.cast(DataType::Float);
        let test = |a, function, b| Ok::<_, InputError>(call(of(a)?, [of(b)?], function, DataType::Bool));
        let relates = |a, relation, b| test(a, Spatial::Relates(relation), b);
        let square =
            |term, grid| Ok::<_, InputError>(call(of(term)?, [], Spatial::Square(grid), DataType::Text));
        Ok(Some(match (name, &terms[..]) {
            ("st_asgeojson", [own]) => call(of(own)?, [], Spatial::GeoJson, DataType::Text),
            ("st_astext", [own]) => of(own)?.cast(DataType::Text)?,
            ("st_x", [own]) => call(of(own)?, [], Spatial::Longitude, DataType::Float),
            ("st_y", [own]) => call(of(own)?, [], Spatial::Latitude, DataType::Float),
            ("st_setsrid", [own]) if arguments.len() == 2 => of(own)?,
            ("st_geogfromtext" | "st_geomfromgeojson" | "st_geomfromtext", [text]) => {
                text.clone().cast(DataType::Geometry)?
            }
            ("st_point" | "st_makepoint", [lon, lat]) => {
                let point = call(float(lon)?, [float(lat)?], Spatial::Point, DataType::Geometry);
                // A constant that is out of range is a mistake, whether or not any row would meet it.
                if let [Op::Literal(_), Op::Literal(_), _] = point.ops[..] {
                    fold(&point.ops, DataType::Geometry)?;
                }
                point
            }
            ("st_makeenvelope", corners @ [first, _, _, _]) => {
                let corners = corners.iter().map(float).collect::<Result<Vec<_>, _>>()?;
                let number = |term: &Term<'a>| f64::try_from(term.literal()?.clone()).ok();
                let Some(&[west, south, east, north]) =
                    corners.iter().map(number).collect::<Option<Vec<_>>>().as_deref()
                else {
                    return Ok(None);
                };
                Term::typed(
                    Rect { west, south, east, north }.to_geometry()?.into(),
                    DataType::Geometry,
                    first.source,
                )
            }
            ("st_intersects", [a, b]) => relates(a, Relation::Intersects, b)?,
            ("st_disjoint", [a, b]) => relates(a, Relation::Intersects, b)?.test(Op::Not),
            ("st_contains", [a, b]) | ("st_within", [b, a]) => relates(a, Relation::Contains, b)?,
            ("st_covers", [a, b]) | ("st_coveredby", [b, a]) => relates(a, Relation::Covers, b)?,
            ("st_equals", [a, b]) => test(a, Spatial::Equals, b)?,
            ("st_touches", [a, b]) => test(a, Spatial::Meets(Meeting::Touches), b)?,
            ("st_crosses", [a, b]) => test(a, Spatial::Meets(Meeting::Crosses), b)?,
            ("st_overlaps", [a, b]) => test(a, Spatial::Meets(Meeting::Overlaps), b)?,
            ("st_coversfirst", [a, b]) => {
                if self.clause != Some("ON") || std::mem::replace(&mut self.pairs_once, true) {
                    return Err(invalid!("ST_CoversFirst can only be the condition of a JOIN"));
                }
                relates(a, Relation::Covers, b)?
            }
            ("st_distance", [a, b]) => distance(a.clone(), b.clone())?,
            ("st_dwithin", [a, b, meters]) => {
                call(of(a)?, [of(b)?, float(meters)?], Spatial::IsNear, DataType::Bool)
            }
            ("st_geohash", [own]) => square(own, Grid::geohash(12)?)?,
            ("st_geohash" | "st_tile", [own, precision]) => {
                let Some(&Value::Int(precision @ 0..=255)) = precision.literal() else { return Ok(None) };
                square(
                    own,
                    if name == "st_tile" {
                        Grid::tiles(precision as u8)
                    } else {
                        Grid::geohash(precision as u8)
                    }?,
                )?
            }
            _ => return Ok(None),
        }))
    }
}

pub(super) fn distance<'a>(a: Term<'a>, b: Term<'a>) -> Result<Term<'a>, InputError> {
    Ok(call(geometry(a, "a distance")?, [geometry(b, "a distance")?], Spatial::Distance, DataType::Float))
}

fn call<'a, const N: usize>(
    first: Term<'a>,
    others: [Term<'a>; N],
    function: Spatial,
    gives: DataType,
) -> Term<'a> {
    first.then(others, Op::Call(Function::Spatial(function)), gives)
}

/// Bare text is read as WKT or GeoJSON.
fn geometry<'a>(term: Term<'a>, user: &str) -> Result<Term<'a>, InputError> {
    match term.data_type {
        DataType::Text if term.is_bare => term.cast(DataType::Geometry),
        _ => term.expect(DataType::Geometry, user),
    }
}
