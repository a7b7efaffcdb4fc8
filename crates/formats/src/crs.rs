//! Coordinate systems, and the way from each to WGS 84.

use std::sync::OnceLock;

use ninecell_geo::{Sketch, Vertex};
use ninecell_model::{InputError, invalid};
use proj_core::{AreaOfInterest, AxisOrder, Coord, SelectionOptions, Transform};
use serde_json::Value as Json;

pub(crate) const WGS_84: &str = "EPSG:4326";
/// The parser of WKT recurses, and a real definition has under a hundred.
const BRACKETS_MAX: usize = 500;
/// This many degrees beyond its region, the shift of an old datum means nothing.
const REGION_MARGIN: f64 = 10.0;

/// One spelling for each system that has a code. Any other definition stays as it is.
pub(crate) fn canonical(definition: &str) -> String {
    let definition = definition.trim();
    let upper = definition.to_uppercase();
    match upper.rsplit([':', '/', '#']).next().unwrap_or_default() {
        _ if upper.contains(['[', '{', '+', ',']) => definition.into(),
        "CRS84" | "CRS84H" | "WGS84" | "4326" | "4979" => WGS_84.into(),
        code if upper.contains("EPSG") || upper.starts_with("SRID:") || code == upper => {
            format!("EPSG:{code}")
        }
        _ => definition.into(),
    }
}

/// The system in the `crs` member of GeoJSON from before RFC 7946, which GDAL and PostGIS still write.
pub(crate) fn of_geojson(crs: &Json) -> Option<String> {
    match (&crs["properties"]["name"], &crs["properties"]["code"], crs) {
        (_, _, Json::Null) => None,
        (Json::String(name), _, _) | (_, _, Json::String(name)) => Some(canonical(name)),
        (_, Json::Number(code), _) => Some(canonical(&code.to_string())),
        _ => Some(crs.to_string()),
    }
}

/// Takes positions to WGS 84. Altitudes stay as they are.
pub(crate) struct Projection {
    definition: String,
    name: String,
    anywhere: Transform,
    /// An old datum has a shift for each region, and the first position chooses.
    local: OnceLock<Transform>,
}

impl Projection {
    /// Reads a code, WKT, PROJJSON or a PROJ string. WGS 84 itself needs no projection.
    pub(crate) fn new(definition: &str) -> Result<Option<Self>, InputError> {
        let definition = canonical(definition);
        if definition == WGS_84 {
            return Ok(None);
        }
        let name = name_in(&definition);
        let refusal = |cause: &dyn std::fmt::Display| {
            invalid!(
                "the coordinate system {name:?} cannot be taken to WGS 84 ({:.200}); give its EPSG code with --crs, \
                 or reproject the file, for example with `ogr2ogr -t_srs EPSG:4326`",
                cause.to_string()
            )
        };
        if definition.matches(['[', '(']).count() > BRACKETS_MAX {
            return Err(refusal(&format_args!("it has over {BRACKETS_MAX} brackets")));
        }
        let transform = proj_wkt::transform_from_crs_strings_horizontal(&definition, WGS_84);
        let transform = transform.map_err(|error| refusal(&error))?;
        let (source, target) = (transform.source_crs(), transform.target_crs());
        if source.is_geocentric() {
            return Err(refusal(&"it is geocentric"));
        }
        if source.is_geographic() && source.datum().same_datum(target.datum()) {
            return Ok(None);
        }
        let name = if source.name().is_empty() { name } else { format!("{:.100}", source.name()) };
        Ok(Some(Self { definition, name, anywhere: transform, local: OnceLock::new() }))
    }

    pub(crate) fn note(&self) -> String {
        let meters = self
            .local
            .get()
            .unwrap_or(&self.anywhere)
            .selected_operation()
            .accuracy
            .map(|accuracy| accuracy.meters);
        let accuracy =
            meters.filter(|&meters| meters > 0.0).map(|meters| format!(", to within about {meters} m"));
        format!("coordinates are reprojected from {:?} to WGS 84{}", self.name, accuracy.unwrap_or_default())
    }

    /// Files have the easting first, whatever order their system declares.
    pub(crate) fn point(&self, x: f64, y: f64) -> Result<(f64, f64), InputError> {
        let (source, target) = (self.anywhere.source_crs(), self.anywhere.target_crs());
        let given = if source.axis_order() == Some(AxisOrder::NorthEast) { (y, x) } else { (x, y) };
        let refusal = |cause: String| {
            invalid!("({x}, {y}) cannot be taken from {:?} to WGS 84: {cause:.200}", self.name)
        };
        let convert =
            |transform: &Transform| transform.convert(given).map_err(|error| refusal(error.to_string()));
        let transform = match self.local.get() {
            Some(local) => local,
            None => {
                let (lon, lat) = convert(&self.anywhere)?;
                let there = AreaOfInterest::geographic_point(Coord::new(lon, lat));
                let options = SelectionOptions::new().with_area_of_interest(there);
                let local = proj_wkt::transform_from_crs_strings_horizontal_with_selection_options(
                    &self.definition,
                    WGS_84,
                    options,
                );
                self.local.get_or_init(|| local.unwrap_or_else(|_| self.anywhere.clone()))
            }
        };
        let (lon, lat) = convert(transform)?;
        // A modern datum is centred on the Earth, as WGS 84 is, and holds everywhere.
        let is_old =
            source.datum().ellipsoid().semi_major_axis() != target.datum().ellipsoid().semi_major_axis();
        match transform.selected_operation().area_of_use.as_ref().filter(|_| is_old) {
            Some(region) if !is_near(region, lon, lat) => Err(refusal(format!(
                "it would lie at ({lon:.1}, {lat:.1}), far from where that system is used"
            ))),
            _ => Ok((lon, lat)),
        }
    }

    /// A shape that crosses the antimeridian stays in one piece, with longitudes past 180.
    pub(crate) fn shape(&self, shape: &mut Sketch) -> Result<(), InputError> {
        let has_rings = shape.kind().has_area();
        for paths in shape.parts_mut() {
            let mut middle = None;
            for path in paths.iter_mut().filter(|path| !path.is_empty()) {
                if self.path(path)? != 0.0 && has_rings {
                    return Err(invalid!("the polygon goes around a pole; cut it at the antimeridian"));
                }
                let lons = || path.iter().map(|vertex| vertex[0]);
                let own = lons().fold(f64::MAX, f64::min).midpoint(lons().fold(f64::MIN, f64::max));
                // A hole belongs in the same copy of the world as its outer ring.
                let turn = whole_turns(*middle.get_or_insert(own) - own);
                path.iter_mut().for_each(|vertex| vertex[0] += turn);
            }
        }
        Ok(())
    }

    /// Returns how far its end has been turned.
    fn path(&self, path: &mut [Vertex]) -> Result<f64, InputError> {
        let (mut before, mut turn) = (None::<[f64; 3]>, 0.0);
        for vertex in path {
            let [x, y, ..] = *vertex;
            let (lon, lat) = self.point(x, y)?;
            if let Some([last_x, last_y, last_lon]) = before.replace([x, y, lon])
                && (lon - last_lon).abs() > 180.0
            {
                // An edge of a world map can really be that long, and then its middle lies well between its ends.
                let (middle, _) = self.point(x.midpoint(last_x), y.midpoint(last_y))?;
                if (middle - lon.midpoint(last_lon)).abs() > 90.0 {
                    turn += whole_turns(last_lon - lon);
                }
            }
            (vertex[0], vertex[1]) = (lon + turn, lat);
        }
        Ok(turn)
    }
}

fn is_near(region: &proj_core::AreaOfUse, lon: f64, lat: f64) -> bool {
    let width = region.east - region.west + if region.east < region.west { 360.0 } else { 0.0 };
    (lon - region.west + REGION_MARGIN).rem_euclid(360.0) <= width + 2.0 * REGION_MARGIN
        && (region.south - REGION_MARGIN..=region.north + REGION_MARGIN).contains(&lat)
}

fn whole_turns(degrees: f64) -> f64 {
    360.0 * (degrees / 360.0).round()
}

/// What a definition calls itself.
fn name_in(definition: &str) -> String {
    let json = serde_json::from_str::<Json>(definition).unwrap_or_default();
    let in_wkt = definition.split('"').nth(1).filter(|_| json.is_null());
    format!("{:.100}", json["name"].as_str().or(in_wkt).unwrap_or(definition))
}
