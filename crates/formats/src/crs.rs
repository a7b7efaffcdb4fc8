//! Coordinate systems, and the way from each to WGS 84.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use ninecell_geo::{Sketch, Vertex};
use ninecell_model::{InputError, invalid};
use serde_json::Value as Json;

use crate::datum::{Shifted, Shifts};

pub(crate) const WGS_84: &str = "EPSG:4326";
/// The parser of WKT recurses, and a real definition has under a hundred.
const BRACKETS_MAX: usize = 500;

/// One spelling for each system that has a code. Any other definition stays as it is.
pub(crate) fn canonical(definition: &str) -> String {
    let definition = definition.trim();
    let upper = definition.to_uppercase();
    match upper.rsplit([':', '/', '#']).next().unwrap_or_default() {
        _ if upper.contains(['[', '{', '+', ',']) => definition.into(),
        "CRS84" | "CRS84H" | "WGS84" | "4326" | "4979" => WGS_84.into(),
        "900913" | "102100" => "EPSG:3857".into(),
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
    name: String,
    shifts: Shifts,
    /// The bits of the worst accuracy so far, which order as the metres do.
    worst: AtomicU64,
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
                "the coordinate system {name:?} cannot be taken to WGS 84 ({:.200}); {}reproject the file, \
                 for example with `ogr2ogr -t_srs EPSG:4326`",
                cause.to_string(),
                if definition.starts_with("EPSG:") { "" } else { "give its EPSG code with --crs, or " }
            )
        };
        if definition.matches(['[', '(']).count() > BRACKETS_MAX {
            return Err(refusal(&format_args!("it has over {BRACKETS_MAX} brackets")));
        }
        let shifts = Shifts::new(&definition).map_err(|cause| refusal(&cause))?;
        let source = shifts.source();
        if source.is_geographic() && source.datum().same_datum(&proj_core::datum::WGS84) {
            return Ok(None);
        }
        let name = if source.name().is_empty() { name } else { format!("{:.100}", source.name()) };
        Ok(Some(Self { name, shifts, worst: AtomicU64::new(0) }))
    }

    pub(crate) fn note(&self) -> String {
        let accuracy = match f64::from_bits(self.worst.load(Relaxed)) {
            0.0 => String::new(),
            f64::INFINITY => {
                "; some lie where its datum has no published shift, and may be hundreds of metres off".into()
            }
            meters => format!(", to within about {meters} m"),
        };
        format!("coordinates are reprojected from {:?} to WGS 84{accuracy}", self.name)
    }

    pub(crate) fn point(&self, x: f64, y: f64) -> Result<(f64, f64), InputError> {
        let Shifted { lon, lat, meters } = self.shifts.apply(x, y).map_err(|cause| {
            invalid!("({x}, {y}) cannot be taken from {:?} to WGS 84: {cause:.200}", self.name)
        })?;
        self.worst.fetch_max(meters.to_bits(), Relaxed);
        Ok((lon, lat))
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

fn whole_turns(degrees: f64) -> f64 {
    360.0 * (degrees / 360.0).round()
}

/// What a definition calls itself.
fn name_in(definition: &str) -> String {
    let json = serde_json::from_str::<Json>(definition).unwrap_or_default();
    let in_wkt = definition.split('"').nth(1).filter(|_| json.is_null());
    format!("{:.100}", json["name"].as_str().or(in_wkt).unwrap_or(definition))
}
