//! Positions that are distributed as people are.

use std::f64::consts::TAU;
use std::path::Path;

use anyhow::{Result, ensure};
use fastrand::Rng;
use ninecell_geo::{EARTH_RADIUS_METERS, Point};
use serde::Deserialize;

const UNITS_PER_DEGREE: f64 = 1e7;

/// A position with seven decimals, so that its text in the CSV and its [`Point`] are the same numbers.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Position {
    lon: i32,
    lat: i32,
}

impl Position {
    fn rounded(lon: f64, lat: f64) -> Self {
        let units = |degrees: f64| (degrees * UNITS_PER_DEGREE).round() as i32;
        Self { lon: units((lon + 180.0).rem_euclid(360.0) - 180.0), lat: units(lat.clamp(-90.0, 90.0)) }
    }

    pub fn point(self) -> Point {
        let degrees = |units| f64::from(units) / UNITS_PER_DEGREE;
        Point::new(degrees(self.lon), degrees(self.lat)).expect("a position is brought into range")
    }

    /// The position so far away, in a random direction.
    pub fn shifted(self, meters: f64, rng: &mut Rng) -> Self {
        let from = self.point();
        let degrees = (meters / EARTH_RADIUS_METERS).to_degrees();
        let (east, north) = (TAU * rng.f64()).sin_cos();
        Self::rounded(
            from.lon() + east * degrees / from.lat().to_radians().cos(),
            from.lat() + north * degrees,
        )
    }
}

#[derive(Deserialize)]
struct Line {
    lon: f64,
    lat: f64,
    population: u64,
}

#[derive(Default)]
pub struct Cities {
    /// Each city's centre, and the standard deviation of its scatter in metres.
    scatters: Vec<(Position, f64)>,
    /// The sum of the weights up to and including each city.
    weight_sums: Vec<u64>,
    weight: u64,
}

impl Cities {
    pub fn read(path: &Path) -> Result<Self> {
        let mut cities = Self::default();
        for line in csv::Reader::from_path(path)?.deserialize() {
            let Line { lon, lat, population } = line?;
            Point::new(lon, lat)?;
            let weight = population + 500;
            cities.weight += weight;
            cities.weight_sums.push(cities.weight);
            cities.scatters.push((Position::rounded(lon, lat), 4.0 * (weight as f64).sqrt()));
        }
        ensure!(cities.weight > 0, "it has no cities");
        Ok(cities)
    }

    /// Draws a city by its weight, and then a position from the normal distribution around it.
    pub fn draw(&self, rng: &mut Rng) -> Position {
        let ticket = rng.u64(..self.weight);
        let (centre, sigma_meters) = self.scatters[self.weight_sums.partition_point(|&sum| sum <= ticket)];
        // With a uniform direction, this distance makes both axes normal (Box and Muller).
        let meters = sigma_meters * (-2.0 * (1.0 - rng.f64()).ln()).sqrt();
        centre.shifted(meters, rng)
    }
}
