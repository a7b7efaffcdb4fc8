//! The polygons.

use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs};

use anyhow::{Context, Result};
use ninecell_geo::{Area, Geometry, Sketch};
use serde::Deserialize;

pub struct Country {
    /// Three letters, such as `DEU`.
    pub code: String,
    pub area: Area,
    pub shape: Geometry,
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
    geometry: serde_json::Value,
}

#[derive(Deserialize)]
struct Properties {
    #[serde(rename = "ADM0_A3")]
    code: String,
}

pub fn read(path: &Path) -> Result<Vec<Arc<Country>>> {
    let Collection { features } = serde_json::from_slice(&fs::read(path)?)?;
    features.into_iter().map(country).collect()
}

fn country(Feature { properties: Properties { code }, geometry }: Feature) -> Result<Arc<Country>> {
    let shape = Sketch::from_geojson(&geometry)
        .and_then(Sketch::repaired)
        .with_context(|| format!("the outline of {code}"))?;
    Ok(Arc::new(Country { code, area: Area::of(shape.clone())?, shape }))
}
