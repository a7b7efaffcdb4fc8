//! `nearest`, `within`, `intersects` and `contains`.

use std::io::Write;

use anyhow::Result;
use clap::{ArgGroup, Args};
use futures_util::TryStreamExt;
use ninecell_client::{Cursor, Explain, Page, Point, Query, Record, Schema, Table};
use ninecell_formats::{Format, RowWriter};

use super::area::AreaOptions;
use super::points::{PointOptions, Points, print_each};
use crate::options::Options;
use crate::terminal::{note, say};

/// If the nearest row is nearer than this, nothing is amiss.
const FAR_METERS: f64 = 100_000.0;

pub const WITHIN_HELP: &str = "Examples:
  ninecell within cafes --polygon 'POLYGON((-74 40.7, -73.9 40.7, -73.95 40.8, -74 40.7))'
  ninecell within cafes --bbox -74,40,-73,41 --count
  ninecell within cafes --lon -73.97 --lat 40.76 --radius 500 --format geojson";

pub const INTERSECTS_HELP: &str = "Examples:
  ninecell intersects zones --geometry 'LINESTRING(-74 40.7, -73.9 40.8)' --columns name
  ninecell intersects roads --bbox -74,40,-73,41 --format geojson";

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ninecell nearest cafes --lon -73.97 --lat 40.76 -k 5 --where 'seats > 10'
  ninecell nearest cafes --points offices.csv -k 1")]
pub struct Nearest {
    /// The table
    table: String,
    #[command(flatten)]
    points: PointOptions,
    /// How many rows to find; of two at one distance, the lower id comes first
    #[arg(
        short,
        value_name = "N",
        default_value_t = 10,
        allow_negative_numbers = true,
        conflicts_with = "page"
    )]
    k: usize,
    /// Leave out rows that are farther than this many metres
    #[arg(long, value_name = "M", allow_negative_numbers = true, value_parser = crate::options::meters)]
    max_distance: Option<f64>,
    #[command(flatten)]
    refinements: Refinements,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("area").required(true)))]
pub struct Within {
    /// The table
    table: String,
    #[command(flatten)]
    area: AreaOptions,
    /// Stop after this many rows, in the order of the row key
    #[arg(long, value_name = "N", allow_negative_numbers = true, conflicts_with = "page")]
    limit: Option<u64>,
    /// Print only the number of rows
    #[arg(long, conflicts_with = "page")]
    count: bool,
    #[command(flatten)]
    refinements: Refinements,
}

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ninecell contains zones --lon -73.97 --lat 40.76 --columns name
  ninecell contains zones --points pickups.csv --columns name --format csv")]
pub struct Contains {
    /// The table of shapes; a point on a shape's boundary is in it
    table: String,
    #[command(flatten)]
    points: PointOptions,
    #[command(flatten)]
    refinements: Refinements,
}

/// The options of every query.
#[derive(Debug, Args)]
pub struct Filtering {
    /// Keep only rows for which this SQL expression is true, such as "seats > 10 AND name LIKE 'Le%'"
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Show on stderr the cells searched, the regions and nodes asked, the rows examined and sent, and the bytes read
    #[arg(long)]
    explain: bool,
    #[arg(skip)]
    trace: Explain,
}

#[derive(Debug, Args)]
struct Refinements {
    #[command(flatten)]
    filtering: Filtering,
    /// Print only these columns, in this order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Print this many rows, and on stderr the cursor of the next page if there is one
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    page: Option<usize>,
    /// Begin at the cursor that an earlier page of the same query gave
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
}

impl Nearest {
    pub async fn run(mut self, options: &Options) -> Result<()> {
        let (points, table) = (self.points.read()?, options.table(&self.table).await?);
        // The distance is always printed, and is no column of the table.
        if let Some(names) = &mut self.refinements.columns {
            names.retain(|name| !name.trim().eq_ignore_ascii_case(Schema::DISTANCE_NAME));
        }
        let (refinements, meters) = (&self.refinements, self.max_distance.unwrap_or(f64::INFINITY));
        match points {
            Points::One(point) => {
                let query = table.nearest(point, refinements.page.unwrap_or(self.k)).max_distance(meters);
                let query = refinements.apply(query, table.schema(), options.format);
                let writer = options.record_writer(&query.result_columns()?, true);
                let page = match refinements.page {
                    Some(_) => query.page().await?,
                    None => Page { records: query.fetch().await?, next: None },
                };
                let is_near = page
                    .records
                    .first()
                    .and_then(Record::distance_meters)
                    .is_some_and(|own| own < FAR_METERS);
                print_page(writer, page)?;
                explain_miss(&table, point, is_near).await;
            }
            Points::Many(points, contents) => {
                let query = table.nearest_each(points, self.k).max_distance(meters);
                print_each(
                    options,
                    &contents,
                    refinements.apply(query, table.schema(), options.format),
                    true,
                )
                .await?;
            }
        }
        refinements.filtering.report();
        Ok(())
    }
}

impl Within {
    /// A shape is found if the area covers it or, if `may_touch`, if the two have any point in common.
    pub async fn run(self, options: &Options, may_touch: bool) -> Result<()> {
        let (area, table) =
            (self.area.area()?.expect("the parser requires one"), options.table(&self.table).await?);
        let middle = area.middle();
        let query = if may_touch { table.intersecting(area) } else { table.within(area) };
        let query = self.refinements.apply(
            query.limit(self.limit.unwrap_or(u64::MAX)),
            table.schema(),
            options.format,
        );
        let has_rows = if self.count {
            let count = query.count().await?;
            say(count).map(|()| count > 0)?
        } else {
            self.refinements.print(options, query).await?
        };
        explain_miss(&table, middle, has_rows).await;
        self.refinements.filtering.report();
        Ok(())
    }
}

impl Contains {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (points, table) = (self.points.read()?, options.table(&self.table).await?);
        let (refinements, schema) = (&self.refinements, table.schema());
        match points {
            Points::One(point) => {
                let query = refinements.apply(table.containing(point), schema, options.format);
                explain_miss(&table, point, refinements.print(options, query).await?).await;
            }
            Points::Many(points, contents) => {
                let query = refinements.apply(table.containing_each(points), schema, options.format);
                print_each(options, &contents, query, false).await?;
            }
        }
        refinements.filtering.report();
        Ok(())
    }
}

impl Filtering {
    pub fn apply<G>(&self, query: Query<G>) -> Query<G> {
        let query = self.condition.iter().fold(query, Query::filter);
        if self.explain { query.explain(&self.trace) } else { query }
    }

    pub fn report(&self) {
        if self.explain {
            note(self.trace.report());
        }
    }
}

impl Refinements {
    fn apply<G>(&self, query: Query<G>, schema: &Schema, format: Format) -> Query<G> {
        let query = self
            .columns
            .iter()
            .map(|names| with_place(names, schema, format.has_features()))
            .fold(query, Query::columns);
        self.filtering.apply(query).after(self.after.clone())
    }

    /// Tells whether there were any rows.
    async fn print(&self, options: &Options, query: Query<ninecell_client::Within>) -> Result<bool> {
        let mut writer = options.record_writer(&query.result_columns()?, false);
        if let Some(rows) = self.page {
            let page = query.limit(rows as u64).page().await?;
            let has_rows = !page.records.is_empty();
            return print_page(writer, page).map(|()| has_rows);
        }
        let (mut records, mut has_rows) = (query.stream(), false);
        while let Some(record) = records.try_next().await? {
            has_rows = writer.write_record(&record).map(|()| true)?;
        }
        Ok(writer.finish().map(|()| has_rows)?)
    }
}

/// Says so if a query that found nothing near `point` may have its coordinates swapped. Its answer stands anyway.
async fn explain_miss(table: &Table, point: Point, has_found: bool) {
    if !has_found && table.looks_swapped(point).await.unwrap_or(false) {
        let (lon, lat) = (point.lon(), point.lat());
        note(format_args!(
            "lon {lon}, lat {lat} is far outside the table's extent, and lon {lat}, lat {lon} is not; are longitude \
             and latitude swapped?"
        ));
    }
}

/// The columns that were asked for. A feature needs its geometry too.
pub fn with_place(names: &[String], schema: &Schema, are_features: bool) -> Vec<String> {
    let mut names: Vec<_> = names.iter().map(|name| name.trim().to_owned()).collect();
    for id in schema.place_columns().filter(|_| are_features) {
        if !names.iter().any(|name| schema.find(name).is_ok_and(|column| column.id == id)) {
            names.push(schema.column(id).name.clone());
        }
    }
    names
}

fn print_page(mut writer: RowWriter<impl Write>, Page { records, next }: Page) -> Result<()> {
    records.iter().try_for_each(|record| writer.write_record(record))?;
    writer.finish()?;
    next.inspect(|cursor| note(format_args!("For the next page: --after {cursor}")));
    Ok(())
}
