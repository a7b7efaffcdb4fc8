//! The point that a query is about, or a file of many.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use clap::Args;
use ninecell_client::{DataType, Each, Point, Query, Schema, Value};
use ninecell_formats::{Contents, ImportOptions, read_file};

use super::file::FileOptions;
use crate::options::{Options, apart};
use crate::terminal::note;

#[derive(Debug, Args)]
pub struct PointOptions {
    /// Longitude in degrees, from -180 to 180; with --points, the column that has it
    #[arg(long, value_name = "X", allow_hyphen_values = true, required_unless_present = "points")]
    lon: Option<String>,
    /// Latitude in degrees, from -90 to 90; with --points, the column that has it
    #[arg(long, value_name = "Y", allow_hyphen_values = true, required_unless_present = "points")]
    lat: Option<String>,
    /// Ask about each point of this file; its columns are printed too, named point_*
    #[arg(long, value_name = "FILE", conflicts_with_all = ["page", "after"])]
    points: Option<PathBuf>,
    #[command(flatten)]
    reading: FileOptions,
}

pub enum Points {
    One(Point),
    Many(Vec<Point>, Contents),
}

impl PointOptions {
    pub fn read(self) -> Result<Points> {
        let Self { lon, lat, points, reading } = self;
        let Some(file) = points else {
            ensure!(
                reading.choices() == ImportOptions::default(),
                "the options for reading a file need --points"
            );
            let degrees = |text: Option<String>, name: &str| {
                let text = text.unwrap_or_default();
                text.parse()
                    .ok()
                    .with_context(|| format!("invalid value {text:?} for --{name}: expected a number"))
            };
            return Ok(Points::One(Point::new(degrees(lon, "lon")?, degrees(lat, "lat")?)?));
        };
        let contents = read_file(&file, &ImportOptions { lon, lat, ..reading.choices() })?;
        contents.notes.iter().for_each(note);
        let place = |name| contents.columns.iter().position(|column| column.name == name);
        let has_shapes = contents.columns.iter().any(|column| column.data_type == DataType::Geometry);
        let (lon, lat) = place("lon")
            .zip(place("lat"))
            .filter(|_| !has_shapes)
            .context("--points takes a file of points")?;
        let point =
            |row: Vec<Value>| Ok(Point::new(row[lon].clone().try_into()?, row[lat].clone().try_into()?)?);
        Ok(Points::Many(contents.rows().map(point).collect::<Result<_>>()?, contents))
    }
}

/// Prints each row of the file beside each that was found for it, or beside NULLs if none was.
pub async fn print_each(
    options: &Options,
    contents: &Contents,
    query: Query<Each>,
    with_distance: bool,
) -> Result<()> {
    let mut own: Vec<_> = query.result_columns()?.into_iter().map(|column| column.name).collect();
    own.extend(with_distance.then(|| Schema::DISTANCE_NAME.into()));
    let given = contents.columns.iter().map(|column| apart("point_", format!("point_{}", column.name), &own));
    let mut writer = options.row_writer(given.chain(own.clone()));
    for (row, records) in contents.rows().zip(query.fetch().await?) {
        for record in &records {
            writer
                .write_row(&Vec::from_iter(row.iter().cloned().chain(record.values())), record.position())?;
        }
        if records.is_empty() {
            writer.write_row(&[row, vec![Value::Null; own.len()]].concat(), None)?;
        }
    }
    Ok(writer.finish()?)
}
