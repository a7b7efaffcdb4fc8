//! `import`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use ninecell_formats::{ImportOptions, ImportReport, Progress, TypeOverride};

use crate::options::{Options, integer};
use crate::terminal::{counted, note};

#[derive(Debug, Args)]
#[command(after_help = "Example:\n  ninecell import shops shops.csv --id shop_no --type zip=text")]
pub struct Import {
    /// The table to create or to add to; a row replaces the one that its id has
    table: String,
    /// The file; if any of its rows is bad, none is stored
    file: PathBuf,
    /// The column or columns that hold the id [default: those of the table's id, a column named id, the
    /// feature's id, or else a derived one]
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    id: Vec<String>,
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
}

impl Import {
    pub async fn run(self, options: &Options) -> Result<()> {
        let Self { table, file, id, no_position, lon, lat, types, repair } = self;
        let (client, choices) =
            (options.client()?, ImportOptions { id, no_position, lon, lat, types, repair });
        // The bar hides itself unless stderr is a terminal.
        let style = ProgressStyle::with_template("{msg:9} {wide_bar} {bytes}/{total_bytes}, {eta} left")?;
        let bar = ProgressBar::no_length().with_style(style);
        let shown = bar.clone();
        let outcome =
            ninecell_formats::import(&client, &table, &file, &choices, move |now| advance(&shown, now)).await;
        bar.finish_and_clear();

        let ImportReport { rows_read, rows_stored, rows_collapsed, rows_superseded, created, notes } =
            outcome?;
        notes.iter().for_each(note);
        let sentence = format!(
            "Imported into {}table {table}: {} read, {rows_stored} stored, {rows_collapsed} collapsed.",
            if created { "new " } else { "" },
            counted(rows_read, "row"),
        );
        let fields = [
            ("table", table.into()),
            ("read", integer(rows_read)),
            ("stored", integer(rows_stored)),
            ("collapsed", integer(rows_collapsed)),
            ("superseded", integer(rows_superseded)),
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
