//! `export`.

use std::path::PathBuf;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args};
use ninecell_client::Query;
use ninecell_formats::{ExportReport, FileFormat, Selection};

use super::area::AreaOptions;
use super::query::{Filtering, with_place};
use crate::options::{Options, integer};
use crate::terminal::{counted, note, until_interrupted};

#[derive(Debug, Args)]
#[command(
    override_usage = "ninecell export [OPTIONS] <TABLE> <FILE>\n       ninecell export [OPTIONS] --sql <QUERY> <FILE>"
)]
#[command(group(ArgGroup::new("area")))]
#[command(
    after_help = "The file's extension names its format: .csv, .geojson, .geojsonl, .parquet (GeoParquet) or .fgb.

Examples:
  ninecell export cafes cafes.parquet
  ninecell export cafes big.geojson --where 'seats > 50' --bbox -74,40,-73,41
  ninecell export --sql 'SELECT kind, count(*) FROM cafes GROUP BY kind' kinds.csv"
)]
pub struct Export {
    /// The table, unless --sql is given, and then the file, or - for standard output
    #[arg(value_name = "TABLE FILE", num_args = 1..=2, required = true)]
    words: Vec<PathBuf>,
    /// Export the answer to this query
    #[arg(long, value_name = "QUERY", conflicts_with_all = ["area", "columns", "condition", "explain"])]
    sql: Option<String>,
    /// The format, whatever the extension: csv, geojson, geojsonl, parquet, geoparquet or flatgeobuf
    #[arg(long = "as", value_name = "FORMAT")]
    file_format: Option<FileFormat>,
    /// Export only these columns, in this order
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Option<Vec<String>>,
    #[command(flatten)]
    area: AreaOptions,
    #[command(flatten)]
    filtering: Filtering,
}

impl Export {
    pub async fn run(self, options: &Options) -> Result<()> {
        let file = self.words.last().expect("the parser requires one");
        let format = || self.file_format.map_or_else(|| FileFormat::of_path(file), Ok);
        let (format, rows) = match (&self.sql, &self.words[..]) {
            (Some(query), [_]) => (format()?, Selection::of_sql(options.client()?.sql(query)).await?),
            (None, [table, _]) => {
                let (format, area, table) =
                    (format()?, self.area.area()?, options.table(&table.to_string_lossy()).await?);
                let query =
                    self.filtering.apply(area.map_or_else(|| table.scan(), |area| table.within(area)));
                let names =
                    self.columns.iter().map(|names| with_place(names, table.schema(), format.has_features()));
                (format, Selection::of_query(names.fold(query, Query::columns), table.schema())?)
            }
            _ => bail!("name a table and a file, or give --sql and name a file"),
        };
        let exporting = async { Ok(ninecell_formats::export(rows, file, format).await?) };
        // A reader of standard output can hold this thread up, and there is no file to remove.
        let ExportReport { rows, notes } = if file == "-" {
            exporting.await
        } else {
            until_interrupted(exporting, "nothing was written").await
        }?;
        notes.iter().for_each(note);
        self.filtering.report();
        if file == "-" {
            return Ok(());
        }
        let sentence = format!("Exported {} to {}.", counted(rows, "row"), file.display());
        options
            .print_summary(sentence, [("file", file.display().to_string().into()), ("rows", integer(rows))])
    }
}
