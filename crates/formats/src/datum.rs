//! The shifts that take a datum to WGS 84, and the choice of one for each position.
//!
//! `proj-core` would choose one for all positions, even one that EPSG has withdrawn or that holds in another country.

use proj_core::{AreaOfUse, AxisOrder, CrsDef, SelectionOptions, Transform, datum, registry};

/// This many degrees beyond its regions, the shifts of an old datum mean nothing.
const REGION_MARGIN: f64 = 10.0;

/// Esri's and GDAL's names of projections, with those that the parser knows.
const ALIASES: [(&str, &str); 7] = [
    ("Albers", "Albers_Equal_Area"),
    ("Albers_Conic_Equal_Area", "Albers_Equal_Area"),
    ("Gauss_Kruger", "Transverse_Mercator"),
    ("Hotine_Oblique_Mercator_Azimuth_Center", "Hotine_Oblique_Mercator_Variant_B"),
    ("Hotine_Oblique_Mercator_Azimuth_Natural_Origin", "Hotine_Oblique_Mercator_Variant_A"),
    ("Stereographic_North_Pole", POLAR),
    ("Stereographic_South_Pole", POLAR),
];
const POLAR: &str = "Polar_Stereographic_Variant_B";

/// Every way from one system to WGS 84, the most accurate first, and then the most local.
pub(crate) struct Shifts {
    transforms: Vec<Transform>,
    /// The one with the largest region, which most positions take.
    usual: usize,
    /// An old datum fits the Earth only in its regions.
    is_old: bool,
}

/// A position in WGS 84.
pub(crate) struct Shifted {
    pub(crate) lon: f64,
    pub(crate) lat: f64,
    /// How far it may be off. That is infinite where no shift is published.
    pub(crate) meters: f64,
}

impl Shifts {
    pub(crate) fn new(definition: &str) -> Result<Self, String> {
        let mut definition = ALIASES.iter().fold(definition.to_owned(), |text, (alias, name)| {
            text.replace(&format!("PROJECTION[\"{alias}\""), &format!("PROJECTION[\"{name}\""))
        });
        if definition.contains(POLAR) {
            definition = definition.replace("Standard_Parallel_1", "Standard_Parallel");
        }
        let source = proj_wkt::parse_crs(&definition).map_err(|error| error.to_string())?;
        let source = source.horizontal_crs().filter(|own| !own.is_geocentric()).ok_or("it is geocentric")?;
        let target = registry::lookup_epsg(4326).expect("the registry has WGS 84");
        let is_old =
            source.datum().ellipsoid().semi_major_axis() != datum::WGS84.ellipsoid().semi_major_axis();
        let has_own = source.datum().declares_shift() || source.datum().same_datum(&datum::WGS84);
        let mut transforms = if has_own {
            let own = proj_wkt::transform_from_crs_strings_horizontal(&definition, "EPSG:4326");
            vec![own.map_err(|error| error.to_string())?]
        } else {
            published(&source, &target)
        };
        if transforms.is_empty() {
            // A datum on the modern ellipsoid is centred on the Earth, as WGS 84 is.
            (!is_old).ok_or("its datum has no published shift that works without a grid")?;
            let own = Transform::from_crs_defs(&source.with_datum(datum::WGS84), &target);
            transforms.push(own.map_err(|error| error.to_string())?);
        }
        let size = |own: &Transform| {
            region(own).map_or(u32::MAX, |own| (width(own) * (own.north - own.south)) as u32)
        };
        transforms.sort_by(|a, b| meters(a).total_cmp(&meters(b)).then(size(a).cmp(&size(b))));
        let usual = (0..transforms.len()).max_by_key(|&place| size(&transforms[place])).unwrap_or(0);
        Ok(Self { transforms, usual, is_old })
    }

    pub(crate) fn source(&self) -> &CrsDef {
        self.transforms[0].source_crs()
    }

    /// Files have the easting first, whatever order their system declares.
    pub(crate) fn apply(&self, x: f64, y: f64) -> Result<Shifted, String> {
        let given = if self.source().axis_order() == Some(AxisOrder::NorthEast) { (y, x) } else { (x, y) };
        let convert = |place: usize| self.transforms[place].convert(given).map_err(|error| error.to_string());
        let (lon, lat) = convert(self.usual)?;
        let away =
            self.transforms.iter().map(|own| region(own).map_or(0.0, |own| degrees_from(own, lon, lat)));
        let (place, away) = away.enumerate().min_by(|a, b| a.1.total_cmp(&b.1)).expect("there is a shift");
        if self.is_old && away > REGION_MARGIN {
            return Err(format!("it would lie at ({lon:.1}, {lat:.1}), far from where that system is used"));
        }
        let (lon, lat) = if place == self.usual { (lon, lat) } else { convert(place)? };
        let is_unknown = self.is_old && away > 0.0;
        Ok(Shifted {
            lon,
            lat,
            meters: if is_unknown { f64::INFINITY } else { meters(&self.transforms[place]) },
        })
    }
}

/// EPSG's current shifts that need no grid.
fn published(source: &CrsDef, target: &CrsDef) -> Vec<Transform> {
    let all = registry::operation_candidates_between(source, target).unwrap_or_default().into_iter();
    all.filter(|own| {
        !own.deprecated && !own.uses_grids && own.accuracy.is_some() && own.name.contains("WGS 84")
    })
    .filter_map(|own| {
        let options = SelectionOptions::new().with_operation(own.id?);
        Transform::from_crs_defs_with_selection_options(source, target, options).ok()
    })
    .collect()
}

fn meters(transform: &Transform) -> f64 {
    transform.selected_operation().accuracy.map_or(0.0, |accuracy| accuracy.meters)
}

fn region(transform: &Transform) -> Option<&AreaOfUse> {
    transform.selected_operation().area_of_use.as_ref()
}

fn width(region: &AreaOfUse) -> f64 {
    region.east - region.west + if region.east < region.west { 360.0 } else { 0.0 }
}

/// It is 0 inside.
fn degrees_from(region: &AreaOfUse, lon: f64, lat: f64) -> f64 {
    let east = (lon - region.west).rem_euclid(360.0);
    (east - width(region)).min(360.0 - east).max(region.south - lat).max(lat - region.north).max(0.0)
}
