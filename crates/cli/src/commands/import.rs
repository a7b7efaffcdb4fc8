//! `import`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use ninecell_formats::{ColumnReport, ImportOptions, ImportReport, Progress, TypeOverride};

use super::file::FileOptions;
use crate::options::{Options, integer};
use crate::terminal::{counted, note, until_interrupted};

#[derive(Debug, Args)]
#[command(
    after_help = "The formats are CSV, TSV, GeoJSON, GeoJSON lines, Parquet, GeoParquet, FlatGeobuf, Shapefile,
GeoPackage and GPX, also in gzip or zip.

Examples:
  ninecell import shops shops.csv --id shop_no --type zip=text
  ninecell import roads roads.zip --dry-run
  ninecell import fixes - --columns id,lat,lon --bad-rows bad.csv < fixes.txt"
)]
pub struct Import {
    /// The table to create or to add to; a row replaces the one that its id has
    table: String,
    /// The file, or - for standard input; if any of its rows is bad, none is stored
    file: PathBuf,
    /// Check the whole file and show what was understood, but change no table
    #[arg(long)]
    dry_run: bool,
    /// Write the bad rows to this CSV file, with their causes, and store the others
    #[arg(long, value_name = "FILE")]
    bad_rows: Option<PathBuf>,
    /// The names of the columns, if the file has no header
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    columns: Vec<String>,
    /// Make a table without a position, and take no columns as coordinates
    #[arg(long, conflicts_with_all = ["lon", "lat"])]
    no_position: bool,
    /// The column that holds the longitude [default: found by its name]
    #[arg(long, value_name = "COL")]
    lon: Option<String>,
    /// The column that holds the latitude [default: found by its name]
    #[arg(long, value_name = "COL")]
    lat: Option<String>,
    /// A column's type, in place of the inferred one: bool, int, float, decimal(PLACES), text, date,
    /// timestamp, json or geometry (WKT); repeat it for each column
    #[arg(long = "type", value_name = "COL=TYPE")]
    types: Vec<TypeOverride>,
    /// Repair invalid polygons, and do not refuse them
    #[arg(long)]
    repair: bool,
    #[command(flatten)]
    reading: FileOptions,
}

impl Import {
    pub async fn run(self, options: &Options) -> Result<()> {
        let Self { table, file, dry_run, bad_rows, columns, no_position, lon, lat, types, repair, reading } =
            self;
        let choices =
            ImportOptions { no_position, lon, lat, types, repair, columns, bad_rows, ..reading.choices() };
        // The bar hides itself unless stderr is a terminal.
        let style = ProgressStyle::with_template("{msg:9} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let bar = ProgressBar::no_length().with_style(style);
        let shown = bar.clone();
        let progress = move |now| advance(&shown, now);
        let importing = async {
            Ok(if dry_run {
                let client = options.cluster.exists().then(|| options.client()).transpose()?;
                ninecell_formats::preview(client.as_ref(), &table, &file, &choices, progress).await?
            } else {
                ninecell_formats::import(&options.client()?, &table, &file, &choices, progress).await?
            })
        };
        let outcome = until_interrupted(importing, "running the import again doubles no row").await;
        bar.finish_and_clear();

        let ImportReport {
            rows_read,
            rows_stored,
            rows_collapsed,
            rows_superseded,
            rows_bad,
            created,
            columns,
            notes,
        } = outcome?;
        notes.iter().for_each(note);
        let sentence = format!(
            "{} into {}table {table}: {} read, {rows_stored} {}, {rows_collapsed} collapsed{}.",
            if dry_run { "Would import" } else { "Imported" },
            if created { "new " } else { "" },
            counted(rows_read, "row"),
            if dry_run { "to store" } else { "stored" },
            if rows_bad > 0 { format!(", {rows_bad} bad") } else { String::new() },
        );
        if dry_run {
            note(sentence);
            let row = |ColumnReport { name, data_type, is_id, source, example }| {
                [name.into(), data_type.to_string().into(), is_id.into(), source.into(), example.into()]
            };
            return options
                .print_rows(["column", "type", "id", "from", "example"], columns.into_iter().map(row));
        }
        let fields = [
            ("table", table.into()),
            ("read", integer(rows_read)),
            ("stored", integer(rows_stored)),
            ("collapsed", integer(rows_collapsed)),
            ("superseded", integer(rows_superseded)),
            ("bad", integer(rows_bad)),
        ];
        options.print_summary(sentence, fields)
    }
}

fn advance(bar: &ProgressBar, Progress { phase, bytes_done, bytes_total }: Progress) {
    let phase = phase.to_string();
    if bar.message() != phase {
        bar.set_length(bytes_total);
        bar.reset();
        bar.set_message(phase);
    }
    bar.set_position(bytes_done);
}
