//! `advise`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use clap::{ArgGroup, Args};
use indicatif::{ProgressBar, ProgressStyle};
use ninecell_advisor::live::{Change, Rekey, observe};
use ninecell_advisor::{
    Advice, Algorithm, Disk, Mode, Model, Settings, SqlFile, SqlOptions, Store, WidthOverride, advise,
    read_sql,
};
use ninecell_client::{Client, Table, Value};
use ninecell_formats::Format;

use crate::options::{Options, integer};
use crate::terminal::{counted, note, say};

const LIVE: &str = "For a table in the cluster";
const OFFLINE: &str = "For a schema in a file, with no cluster";

#[derive(Debug, Args)]
#[command(group = ArgGroup::new("subject").args(["live", "schema"]).required(true))]
#[command(after_help = "Examples:\n  ninecell advise trips --apply\n  \
                        ninecell advise --schema trips.sql --workload queries.sql --rows 50000000")]
pub struct Advise {
    /// A table in the cluster
    #[arg(value_name = "TABLE")]
    live: Option<String>,
    /// A file of queries; the comments "-- name: TEXT" and "-- weight: N" describe the one that follows
    /// [default: the queries that the nodes recorded]
    #[arg(long, value_name = "FILE")]
    workload: Option<PathBuf>,
    /// Propose no more than this many families
    #[arg(long, value_name = "N")]
    max_families: Option<NonZeroUsize>,
    /// Run Navathe, O2P and HYRISE with the defects that shaped their published layouts
    #[arg(long)]
    published: bool,
    /// For the cost model: the speed of reading, in MiB a second [default: 850; 92 with --schema]
    #[arg(long, value_name = "MIB")]
    read_mib: Option<f64>,
    #[command(flatten, next_help_heading = LIVE)]
    for_live: Live,
    #[command(flatten, next_help_heading = OFFLINE)]
    offline: Offline,
}

#[derive(Debug, Args)]
#[group(conflicts_with = "schema")]
struct Live {
    /// Regroup the table as advised; for a new row key, copy it into a new table and leave it as it is
    #[arg(long)]
    apply: bool,
    /// Apply this algorithm's layout in place of the recommended one
    #[arg(long, value_name = "NAME", requires = "apply")]
    algorithm: Option<Algorithm>,
    /// Apply only the families, even if another row key is advised
    #[arg(long, requires = "apply")]
    keep_key: bool,
    /// The name of the copy [default: TABLE_by_COLUMN]
    #[arg(long, value_name = "NAME", requires = "apply", conflicts_with = "keep_key")]
    into: Option<String>,
    /// For the cost model: the time to fetch one family of one block, in microseconds
    #[arg(long, value_name = "US", default_value_t = Store::default().chunk_microseconds)]
    chunk_us: f64,
    /// For the cost model: the time to decode a value, in nanoseconds
    #[arg(long, value_name = "NS", default_value_t = Store::default().value_nanoseconds)]
    value_ns: f64,
}

#[derive(Debug, Args)]
#[group(conflicts_with = "live")]
struct Offline {
    /// A file of CREATE TABLE statements
    #[arg(long, value_name = "FILE", requires = "workload")]
    schema: Option<PathBuf>,
    /// The table to advise on, if the schema has several
    #[arg(long)]
    table: Option<String>,
    /// How many rows the table has
    #[arg(long, value_name = "N", default_value_t = SqlOptions::default().rows)]
    rows: u64,
    /// The mean size of a column's values, in place of a guess from its type; repeat it for each column
    #[arg(long = "width", value_name = "COL=BYTES")]
    widths: Vec<WidthOverride>,
    /// For the cost model: the unit of reading
    #[arg(long, value_name = "N", default_value_t = Disk::default().block_bytes)]
    block_bytes: u64,
    /// For the cost model: the memory that the families of one query share
    #[arg(long, value_name = "N", default_value_t = Disk::default().buffer_bytes)]
    buffer_bytes: u64,
    /// For the cost model: the time of a seek, in milliseconds
    #[arg(long, value_name = "MS", default_value_t = Disk::default().seek_milliseconds)]
    seek_ms: f64,
}

impl Advise {
    pub async fn run(self, options: &Options) -> Result<()> {
        let schema = self.offline.schema.as_deref().map(SqlFile::read).transpose()?;
        let queries = self.workload.as_deref().map(SqlFile::read).transpose()?;
        let (live, (workload, notes)) = match (&self.live, &schema, &queries) {
            (Some(name), ..) => {
                let client = options.client()?;
                let table = client.table(name).await?;
                let observed = observe(&table, queries.as_ref()).await?;
                (Some((client, table)), observed)
            }
            (None, Some(schema), Some(queries)) => {
                let Offline { table, rows, widths, .. } = &self.offline;
                let described = SqlOptions { table: table.clone(), rows: *rows, widths: widths.clone() };
                (None, read_sql(schema, queries, &described)?)
            }
            _ => unreachable!("the arguments require a table, or a schema and a workload"),
        };
        let advice = advise(&workload, &self.settings())?;
        notes.iter().for_each(note);
        match options.format {
            Format::Table => say(advice.to_string().trim_end())?,
            Format::Json | Format::Jsonl => say(advice.to_json())?,
            Format::Csv | Format::Geojson | Format::Geojsonl => print_families(&advice, options)?,
        }
        match live {
            Some((client, table)) if self.for_live.apply => {
                self.for_live.apply(&client, &table, &advice).await
            }
            _ => Ok(()),
        }
    }

    fn settings(&self) -> Settings {
        let Live { chunk_us, value_ns, .. } = self.for_live;
        let Offline { block_bytes, buffer_bytes, seek_ms, .. } = self.offline;
        let model = match self.live {
            Some(_) => Model::Store(Store {
                chunk_microseconds: chunk_us,
                read_mib_per_second: self.read_mib.unwrap_or(Store::default().read_mib_per_second),
                value_nanoseconds: value_ns,
            }),
            None => Model::Disk(Disk {
                block_bytes,
                buffer_bytes,
                seek_milliseconds: seek_ms,
                read_mib_per_second: self.read_mib.unwrap_or(Disk::default().read_mib_per_second),
            }),
        };
        let mode = if self.published { Mode::Published } else { Mode::Corrected };
        Settings { mode, families_max: self.max_families, model }
    }
}

impl Live {
    async fn apply(self, client: &Client, table: &Table, advice: &Advice<'_>) -> Result<()> {
        let layout = self.algorithm.map_or(Ok(advice.recommended()), |chosen| advice.layout(chosen))?;
        let rekey = if self.keep_key { Rekey::Never } else { Rekey::Copy(self.into) };
        let (change, old) = (Change::new(table, advice, layout, &rekey)?, table.name());
        // The bar hides itself unless stderr is a terminal, and shows only once a copy moves it.
        let style = ProgressStyle::with_template("{wide_bar} {human_pos}/{human_len} rows, {eta} left")?;
        let bar = ProgressBar::new(advice.workload.table.rows).with_style(style);
        match &change {
            Change::Nothing => {}
            Change::Regroup(_) => note(format_args!(
                "Regrouping {old}, which stays in use. The nodes finish this even if the command is stopped."
            )),
            Change::Copy { name, .. } => note(format_args!(
                "Copying {old} into {name}, as its row key changes. Writes to {old} from now on are not followed."
            )),
        }
        let mut rows = 0;
        let applied = change.apply(client, table, |copied| {
            rows = copied;
            bar.set_position(copied);
        });
        let applied = applied.await;
        bar.finish_and_clear();
        applied?;
        note(match change {
            Change::Nothing => format!("Table {old} has these families already."),
            Change::Regroup(families) => {
                let names: Vec<_> = families.into_iter().map(|(name, _)| name).collect();
                format!("Regrouped {old} into the families of {}: {}.", layout.algorithm, names.join(", "))
            }
            Change::Copy { name, .. } => {
                format!("Copied {} into {name}. Table {old} is as it was.", counted(rows, "row"))
            }
        });
        Ok(())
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
