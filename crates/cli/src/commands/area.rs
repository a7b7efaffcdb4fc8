//! The options that name an area.

use anyhow::{Result, bail};
use clap::Args;
use ninecell_client::{Area, Point};
use ninecell_formats::{read_area, read_sketch};

const OTHERS: [&str; 3] = ["polygon", "geometry", "bbox"];

/// They are of the group `area`.
#[derive(Debug, Args)]
pub struct AreaOptions {
    /// A polygon or multipolygon in WKT or GeoJSON, or a file that holds one; its boundary is inside
    #[arg(long, value_name = "WKT_OR_FILE", group = "area")]
    polygon: Option<String>,
    /// The same for any geometry, such as a line
    #[arg(long, value_name = "WKT_OR_FILE", group = "area")]
    geometry: Option<String>,
    /// A box in degrees; if its west exceeds its east, it crosses the antimeridian
    #[arg(long, value_name = "W,S,E,N", group = "area", allow_hyphen_values = true, value_parser = bbox)]
    bbox: Option<Area>,
    /// A circle of this many metres around --lon and --lat; a shape is in it if any part is
    #[arg(long, value_name = "M", group = "area", requires_all = ["lon", "lat"], allow_negative_numbers = true, value_parser = crate::options::meters)]
    radius: Option<f64>,
    /// The longitude of the circle's centre
    #[arg(long, value_name = "X", requires = "radius", conflicts_with_all = OTHERS, allow_hyphen_values = true)]
    lon: Option<f64>,
    /// The latitude of the circle's centre
    #[arg(long, value_name = "Y", requires = "radius", conflicts_with_all = OTHERS, allow_hyphen_values = true)]
    lat: Option<f64>,
}

impl AreaOptions {
    pub fn area(&self) -> Result<Option<Area>> {
        Ok(match (&self.polygon, &self.geometry, self.lon.zip(self.lat).zip(self.radius)) {
            (Some(polygon), ..) => Some(read_area(polygon)?),
            (_, Some(geometry), _) => Some(read_sketch(geometry)?.into_area()?),
            (.., Some(((lon, lat), radius))) => Some(Area::circle(Point::new(lon, lat)?, radius)?),
            _ => self.bbox.clone(),
        })
    }
}

fn bbox(text: &str) -> Result<Area> {
    let numbers: Result<Vec<f64>, _> = text.split(',').map(|number| number.trim().parse()).collect();
    let Ok(&[west, south, east, north]) = numbers.as_deref() else {
        bail!("expected four numbers, such as -74,40,-73,41");
    };
    Ok(Area::bbox(west, south, east, north)?)
}
