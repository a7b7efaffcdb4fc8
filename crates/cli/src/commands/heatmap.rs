//! `heatmap`.

use anyhow::{Context, Result};
use clap::{ArgGroup, Args};
use ninecell_client::{Grid, Value};

use super::area::AreaOptions;
use super::query::Filtering;
use crate::options::{Options, apart};

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("grid").required(true)))]
#[command(after_help = "Each row has the cell's name and its middle. In GeoJSON it has its outline.

Examples:
  ninecell heatmap rides --geohash 5 --bbox -74,40,-73,41
  ninecell heatmap rides --zoom 12 --aggregate 'count(*), avg(fare)' --format geojson")]
pub struct Heatmap {
    /// The table
    table: String,
    /// Use the cells whose geohashes have this many characters, from 1 to 12
    #[arg(long, value_name = "N", group = "grid")]
    geohash: Option<u8>,
    /// Use the map tiles of this zoom, from 0 to 30
    #[arg(long, value_name = "Z", group = "grid")]
    zoom: Option<u8>,
    /// What to compute for each cell, as after SELECT in SQL
    #[arg(long, value_name = "LIST", default_value = "count(*)")]
    aggregate: String,
    #[command(flatten)]
    area: AreaOptions,
    #[command(flatten)]
    filtering: Filtering,
}

impl Heatmap {
    pub async fn run(self, options: &Options) -> Result<()> {
        let grid = self.zoom.map_or_else(|| Grid::geohash(self.geohash.unwrap_or_default()), Grid::tiles)?;
        let (area, table) = (self.area.area()?, options.table(&self.table).await?);
        let query = self.filtering.apply(area.map_or_else(|| table.scan(), |area| table.intersecting(area)));
        let answer = query.aggregate_by(grid, &self.aggregate).await?;

        let mut names: Vec<_> = answer.columns().iter().map(|column| column.name.clone()).collect();
        let has_outlines = options.format.has_features();
        let added = if has_outlines { &["geom"][..] } else { &["lon", "lat"] };
        names.splice(1..1, Vec::from_iter(added.iter().map(|&name| apart("cell_", name.into(), &names))));
        let mut writer = options.row_writer(names);
        for mut row in answer.rows() {
            let bounds = (row[0] != Value::Null)
                .then(|| grid.bounds(&row[0].to_string()).context("a node sent a stray cell"))
                .transpose()?;
            if has_outlines {
                row.insert(1, bounds.map(|bounds| bounds.to_geometry()).transpose()?.into());
            } else {
                let middle = bounds.map(|bounds| bounds.middle());
                row.splice(
                    1..1,
                    [middle.map(|point| point.lon()).into(), middle.map(|point| point.lat()).into()],
                );
            }
            writer.write_row(&row, None)?;
        }
        writer.finish()?;
        self.filtering.report();
        Ok(())
    }
}
