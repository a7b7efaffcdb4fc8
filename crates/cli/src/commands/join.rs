//! `join`.

use std::path::Path;

use anyhow::{Context, Result};
use clap::Args;
use futures_util::TryStreamExt;
use ninecell_client::{Column, DataType, Geometry, Schema, Value};
use ninecell_formats::{ImportOptions, TypeOverride, read_file};

use super::area::AreaOptions;
use super::file::FileOptions;
use super::query::{Filtering, with_place};
use crate::options::{Options, apart};
use crate::terminal::note;

#[derive(Debug, Args)]
#[command(after_help = "A point on a polygon's boundary is in it. A polygon without points is listed too.

Examples:
  ninecell join rides zones --zone-columns name --aggregate 'count(*), sum(fare)' --where 'fare > 0'
  ninecell join rides boroughs.geojson --tag --once --unmatched --format csv")]
pub struct Join {
    /// The table of points
    table: String,
    /// A table of shapes, or a file of them if it has a '.' or a '/' in it
    zones: String,
    /// What to compute for each polygon, as after SELECT in SQL
    #[arg(long, value_name = "LIST", default_value = "count(*)")]
    aggregate: String,
    /// Print each point with its polygon's columns, named zone_*, and no aggregates
    #[arg(long, conflicts_with = "aggregate")]
    tag: bool,
    /// Give a point that several polygons hold only to the one with the lowest id, or the first in the file
    #[arg(long)]
    once: bool,
    /// Keep the points that are in no polygon, with NULL for its columns
    #[arg(long)]
    unmatched: bool,
    /// Print only these columns of the points
    #[arg(long, value_name = "A,B", value_delimiter = ',', requires = "tag")]
    columns: Option<Vec<String>>,
    /// Print only these columns of the polygons [default: all but the shape]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    zone_columns: Option<Vec<String>>,
    /// A column's type in the file, as for `import`
    #[arg(long = "type", value_name = "COL=TYPE")]
    types: Vec<TypeOverride>,
    /// Repair the file's invalid polygons, and do not refuse them
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    reading: FileOptions,
    #[command(flatten)]
    area: AreaOptions,
    #[command(flatten)]
    filtering: Filtering,
}

/// The columns of the polygons that are printed.
struct Zones {
    names: Vec<String>,
    rows: Vec<Vec<Value>>,
}

impl Join {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (area, table) = (self.area.area()?, options.table(&self.table).await?);
        let (zones, shapes) = self.zones(options).await?;
        let query = self.filtering.apply(area.map_or_else(|| table.scan(), |area| table.within(area)));
        let names =
            self.columns.iter().map(|names| with_place(names, table.schema(), options.format.has_features()));
        let mut join = names.fold(query, |query, names| query.columns(names)).join(shapes);
        join = if self.once { join.once() } else { join };
        join = if self.unmatched { join.with_unmatched() } else { join };

        let none = vec![Value::Null; zones.names.len()];
        let zone = |place: Option<usize>| {
            place.and_then(|place| zones.rows.get(place)).unwrap_or(&none).iter().cloned()
        };
        let names_of = |columns: &[Column]| Vec::from_iter(columns.iter().map(|column| column.name.clone()));
        if self.tag {
            let own = names_of(&join.result_columns()?);
            let theirs = zones.names.iter().map(|name| apart("zone_", format!("zone_{name}"), &own));
            let (mut writer, mut points) =
                (options.row_writer(own.iter().cloned().chain(theirs)), join.stream());
            while let Some((point, place)) = points.try_next().await? {
                writer.write_row(&Vec::from_iter(point.values().chain(zone(place))), point.position())?;
            }
            writer.finish()?;
        } else {
            let answer = join.aggregate(&self.aggregate).await?;
            let own = names_of(&answer.columns()[1..]);
            let theirs = zones.names.iter().map(|name| apart("zone_", name.clone(), &own));
            let mut writer = options.row_writer(theirs.chain(own.clone()));
            for (place, row) in answer.rows().enumerate() {
                writer.write_row(&Vec::from_iter(zone(Some(place)).chain(row.into_iter().skip(1))), None)?;
            }
            writer.finish()?;
        }
        self.filtering.report();
        Ok(())
    }

    async fn zones(&self, options: &Options) -> Result<(Zones, Vec<Geometry>)> {
        let (columns, rows): (_, Vec<Vec<Value>>) = if self.zones.contains(['.', '/']) {
            let choices =
                ImportOptions { types: self.types.clone(), repair: self.repair, ..self.reading.choices() };
            let contents = read_file(Path::new(&self.zones), &choices)?;
            contents.notes.iter().for_each(note);
            (contents.columns.clone(), contents.rows().collect())
        } else {
            let table = options.table(&self.zones).await?;
            table.schema().shape().with_context(|| format!("table {} has no shapes", table.name()))?;
            let mut records = table.scan().fetch().await?;
            records.sort_by_cached_key(|record| record.id().map(Schema::key_of));
            (
                table.schema().columns().to_vec(),
                records.iter().map(|record| record.values().collect()).collect(),
            )
        };
        let shape = columns.iter().position(|column| column.data_type == DataType::Geometry);
        let shape = shape.with_context(|| format!("{} has no shapes", self.zones))?;
        let place = |name: &String| {
            Column::find(&columns, name.trim()).map(|own| columns.partition_point(|other| other.id < own.id))
        };
        let mut printed: Vec<_> = match &self.zone_columns {
            Some(names) => names.iter().map(place).collect::<Result<_, _>>()?,
            None => (0..columns.len()).filter(|&place| place != shape).collect(),
        };
        printed.extend(
            (options.format.has_features() && !self.tag && !printed.contains(&shape)).then_some(shape),
        );

        let nowhere: Geometry = "POLYGON EMPTY".parse()?;
        let shapes = rows
            .iter()
            .map(|row| row[shape].clone().try_into().unwrap_or_else(|_| nowhere.clone()))
            .collect();
        let rows = rows.iter().map(|row| printed.iter().map(|&place| row[place].clone()).collect()).collect();
        Ok((
            Zones { names: printed.iter().map(|&place| columns[place].name.clone()).collect(), rows },
            shapes,
        ))
    }
}
