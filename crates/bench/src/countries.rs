//! The polygons.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use anyhow::{Context, Result};
use geo::{LineString, MultiPolygon, Polygon};
use ninecell_geo::Area;
use serde::{Deserialize, Serialize};

pub struct Country {
    /// Three letters, such as `DEU`.
    pub code: String,
    pub area: Area,
    pub geojson: String,
}

impl fmt::Debug for Country {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.code)
    }
}

#[derive(Deserialize)]
struct Collection {
    features: Vec<Feature>,
}

#[derive(Deserialize)]
struct Feature {
    properties: Properties,
    geometry: Geometry,
}

#[derive(Deserialize)]
struct Properties {
    #[serde(rename = "ADM0_A3")]
    code: String,
}

type Rings = Vec<Vec<[f64; 2]>>;

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", content = "coordinates")]
enum Geometry {
    Polygon(Rings),
    MultiPolygon(Vec<Rings>),
}

pub fn read(path: &Path) -> Result<Vec<Arc<Country>>> {
    let Collection { features } = serde_json::from_slice(&fs::read(path)?)?;
    features.into_iter().map(country).collect()
}

fn country(Feature { properties: Properties { code }, geometry }: Feature) -> Result<Arc<Country>> {
    let geojson = serde_json::to_string(&geometry)?;
    let polygons: MultiPolygon = match geometry {
        Geometry::Polygon(rings) => polygon(rings).into_iter().collect(),
        Geometry::MultiPolygon(polygons) => polygons.into_iter().filter_map(polygon).collect(),
    };
    let area = Area::polygon(polygons).with_context(|| format!("the outline of {code}"))?;
    Ok(Arc::new(Country { code, area, geojson }))
}

fn polygon(rings: Rings) -> Option<Polygon> {
    let mut rings = rings.into_iter().map(LineString::from);
    Some(Polygon::new(rings.next()?, rings.collect()))
}
