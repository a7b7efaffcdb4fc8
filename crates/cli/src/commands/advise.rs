//! `advise`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use ninecell_advisor::{Advice, Disk, Mode, Settings, SqlFile, SqlOptions, WidthOverride, advise, read_sql};
use ninecell_client::Value;
use ninecell_formats::Format;

use crate::options::{Options, integer};
use crate::terminal::{note, say};

#[derive(Debug, Args)]
#[command(
    after_help = "Example:\n  ninecell advise --schema trips.sql --workload queries.sql --rows 50000000"
)]
pub struct Advise {
    /// A file of CREATE TABLE statements
    #[arg(long, value_name = "FILE")]
    schema: PathBuf,
    /// A file of queries; the comments "-- name: TEXT" and "-- weight: N" describe the one that follows
    #[arg(long, value_name = "FILE")]
    workload: PathBuf,
    /// The table to advise on, if the schema has several
    #[arg(long)]
    table: Option<String>,
    /// How many rows the table has
    #[arg(long, value_name = "N", default_value_t = SqlOptions::default().rows)]
    rows: u64,
    /// The mean size of a column's values, in place of a guess from its type; repeat it for each column
    #[arg(long = "width", value_name = "COL=BYTES")]
    widths: Vec<WidthOverride>,
    /// Propose no more than this many families
    #[arg(long, value_name = "N")]
    max_families: Option<NonZeroUsize>,
    /// Run Navathe, O2P and HYRISE with the defects that shaped their published layouts
    #[arg(long)]
    published: bool,
    /// For the cost model: the unit of reading
    #[arg(long, value_name = "N", default_value_t = Disk::default().block_bytes)]
    block_bytes: u64,
    /// For the cost model: the memory that the families of one query share
    #[arg(long, value_name = "N", default_value_t = Disk::default().buffer_bytes)]
    buffer_bytes: u64,
    /// For the cost model: the time of a seek, in milliseconds
    #[arg(long, value_name = "MS", default_value_t = Disk::default().seek_milliseconds)]
    seek_ms: f64,
    /// For the cost model: the speed of reading, in MiB a second
    #[arg(long, value_name = "MIB", default_value_t = Disk::default().read_mib_per_second)]
    read_mib: f64,
}

impl Advise {
    pub fn run(self, options: &Options) -> Result<()> {
        let Self { table, rows, widths, block_bytes, buffer_bytes, seek_ms, read_mib, .. } = self;
        let (schema, queries) = (SqlFile::read(&self.schema)?, SqlFile::read(&self.workload)?);
        let (workload, notes) = read_sql(&schema, &queries, &SqlOptions { table, rows, widths })?;
        let settings = Settings {
            mode: if self.published { Mode::Published } else { Mode::Corrected },
            families_max: self.max_families,
            disk: Disk {
                block_bytes,
                buffer_bytes,
                seek_milliseconds: seek_ms,
                read_mib_per_second: read_mib,
            },
        };
        let advice = advise(&workload, &settings)?;
        notes.iter().for_each(note);
        match options.format {
            Format::Table => Ok(say(advice.to_string().trim_end())?),
            Format::Json | Format::Jsonl => Ok(say(advice.to_json())?),
            Format::Csv | Format::Geojson => print_families(&advice, options),
        }
    }
}

/// Rows have no room for the whole report, so they hold the layouts alone.
fn print_families(advice: &Advice, options: &Options) -> Result<()> {
    advice
        .skipped
        .iter()
        .for_each(|(algorithm, reason)| note(format_args!("{algorithm} was skipped: {reason}.")));
    let mut rows = Vec::new();
    for layout in &advice.layouts {
        let (algorithm, cost) =
            (Value::from(layout.algorithm.to_string()), Value::Float(layout.cost.seconds()));
        for (family, number) in layout.families.iter().zip(1_usize..) {
            let names = advice.workload.table.names(family).into_iter();
            rows.extend(names.map(|name| [algorithm.clone(), cost.clone(), integer(number), name.into()]));
        }
    }
    options.print_rows(["algorithm", "cost", "family", "column"], rows)
}
