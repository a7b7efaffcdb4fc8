//! `nearest` and `within`.

use std::io::Write;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use futures_util::TryStreamExt;
use ninecell_client::{Area, Cursor, Explain, Page, Point, Query, Schema};
use ninecell_formats::{Format, RowWriter, read_area};

use super::Position;
use crate::options::Options;
use crate::terminal::{note, say};

#[derive(Debug, Args)]
#[command(
    after_help = "Example:\n  ninecell nearest cafes --lon -73.97 --lat 40.76 -k 5 --where 'seats > 10'"
)]
pub struct Nearest {
    /// The table
    table: String,
    #[command(flatten)]
    position: Position,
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
    #[arg(long, value_name = "M", allow_negative_numbers = true)]
    max_distance: Option<f64>,
    #[command(flatten)]
    refinements: Refinements,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("area").required(true)))]
#[command(after_help = "Examples:
  ninecell within cafes --polygon 'POLYGON((-74 40.7, -73.9 40.7, -73.95 40.8, -74 40.7))'
  ninecell within cafes --bbox -74,40,-73,41 --count
  ninecell within cafes --lon -73.97 --lat 40.76 --radius 500 --format geojson")]
pub struct Within {
    /// The table
    table: String,
    /// A polygon or multipolygon in WKT or GeoJSON, or a file that holds one; its boundary is inside
    #[arg(long, value_name = "WKT_OR_FILE", group = "area")]
    polygon: Option<String>,
    /// A box in degrees; if its west exceeds its east, it crosses the antimeridian
    #[arg(long, value_name = "W,S,E,N", group = "area", allow_hyphen_values = true, value_parser = bbox)]
    bbox: Option<Area>,
    /// A circle of this many metres around --lon and --lat
    #[arg(long, value_name = "M", group = "area", requires_all = ["lon", "lat"], allow_negative_numbers = true)]
    radius: Option<f64>,
    /// The longitude of the circle's centre
    #[arg(long, value_name = "X", conflicts_with_all = ["polygon", "bbox"], allow_hyphen_values = true)]
    lon: Option<f64>,
    /// The latitude of the circle's centre
    #[arg(long, value_name = "Y", conflicts_with_all = ["polygon", "bbox"], allow_hyphen_values = true)]
    lat: Option<f64>,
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
struct Refinements {
    /// Keep only rows for which this SQL expression is true, such as "seats > 10 AND name LIKE 'Le%'"
    #[arg(long = "where", value_name = "EXPR", allow_hyphen_values = true)]
    condition: Option<String>,
    /// Print only these columns, in this order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    /// Print this many rows, and on stderr the cursor of the next page if there is one
    #[arg(long, value_name = "N", allow_negative_numbers = true)]
    page: Option<usize>,
    /// Begin at the cursor that an earlier page of the same query gave
    #[arg(long, value_name = "CURSOR")]
    after: Option<Cursor>,
    /// Show on stderr the cells searched, the regions and nodes asked, the rows examined and sent, and the bytes read
    #[arg(long)]
    explain: bool,
    #[arg(skip)]
    trace: Explain,
}

impl Nearest {
    pub async fn run(mut self, options: &Options) -> Result<()> {
        let point = self.position.point()?;
        let table = options.table(&self.table).await?;
        // The distance is always printed, and is no column of the table.
        if let Some(names) = &mut self.refinements.columns {
            names.retain(|name| !name.trim().eq_ignore_ascii_case(Schema::DISTANCE_NAME));
        }
        let query = table
            .nearest(point, self.refinements.page.unwrap_or(self.k))
            .max_distance(self.max_distance.unwrap_or(f64::INFINITY));
        let query = self.refinements.apply(query, table.schema(), options.format);
        let writer = options.record_writer(&query.result_columns()?, true);
        match self.refinements.page {
            Some(_) => print_page(writer, query.page().await?)?,
            None => print_page(writer, Page { records: query.fetch().await?, next: None })?,
        }
        self.refinements.report();
        Ok(())
    }
}

impl Within {
    pub async fn run(self, options: &Options) -> Result<()> {
        let area = match (self.polygon, self.bbox, self.lon.zip(self.lat).zip(self.radius)) {
            (Some(polygon), ..) => read_area(&polygon)?,
            (_, Some(bbox), _) => bbox,
            (.., Some(((lon, lat), radius))) => Area::circle(Point::new(lon, lat)?, radius)?,
            _ => unreachable!("the parser requires an area"),
        };
        let table = options.table(&self.table).await?;
        let query = table.within(area).limit(self.limit.unwrap_or(u64::MAX));
        let query = self.refinements.apply(query, table.schema(), options.format);
        if self.count {
            say(query.count().await?)?;
        } else if let Some(rows) = self.refinements.page {
            let writer = options.record_writer(&query.result_columns()?, false);
            print_page(writer, query.limit(rows as u64).page().await?)?;
        } else {
            let mut writer = options.record_writer(&query.result_columns()?, false);
            let mut records = query.stream();
            while let Some(record) = records.try_next().await? {
                writer.write_record(&record)?;
            }
            writer.finish()?;
        }
        self.refinements.report();
        Ok(())
    }
}

impl Refinements {
    fn apply<G>(&self, mut query: Query<G>, schema: &Schema, format: Format) -> Query<G> {
        if let Some(condition) = &self.condition {
            query = query.filter(condition);
        }
        if let Some(names) = &self.columns {
            let mut names: Vec<_> = names.iter().map(|name| name.trim()).collect();
            // A feature needs its geometry.
            let position = schema.position().filter(|_| format == Format::Geojson);
            for id in position.into_iter().flat_map(<[_; 2]>::from) {
                if !names.iter().any(|name| schema.find(name).is_ok_and(|column| column.id == id)) {
                    names.push(&schema.column(id).name);
                }
            }
            query = query.columns(names);
        }
        query = query.after(self.after.clone());
        if self.explain { query.explain(&self.trace) } else { query }
    }

    fn report(&self) {
        if self.explain {
            note(self.trace.report());
        }
    }
}

fn print_page(mut writer: RowWriter<impl Write>, Page { records, next }: Page) -> Result<()> {
    records.iter().try_for_each(|record| writer.write_record(record))?;
    writer.finish()?;
    next.inspect(|cursor| note(format_args!("For the next page: --after {cursor}")));
    Ok(())
}

fn bbox(text: &str) -> Result<Area> {
    let numbers: Result<Vec<f64>, _> = text.split(',').map(|number| number.trim().parse()).collect();
    let Ok(&[west, south, east, north]) = numbers.as_deref() else {
        bail!("expected four numbers, such as -74,40,-73,41");
    };
    Ok(Area::bbox(west, south, east, north)?)
}
