//! The table, and its rows as a file.

use std::fs;
use std::io::{BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use ninecell_client::DataType::{self, Date, Int, Text};
use ninecell_client::{Schema, Value};
use tpchgen::csv::LineItemCsv;
use tpchgen::generators::LineItemGenerator;

pub const NAME: &str = "lineitem";
const SPLIT_SAMPLE: usize = 24_000;

const MONEY: DataType = DataType::Decimal { scale: 2 };
const COLUMNS: [(&str, DataType); 16] = [
    ("l_orderkey", Int),
    ("l_partkey", Int),
    ("l_suppkey", Int),
    ("l_linenumber", Int),
    ("l_quantity", MONEY),
    ("l_extendedprice", MONEY),
    ("l_discount", MONEY),
    ("l_tax", MONEY),
    ("l_returnflag", Text),
    ("l_linestatus", Text),
    ("l_shipdate", Date),
    ("l_commitdate", Date),
    ("l_receiptdate", Date),
    ("l_shipinstruct", Text),
    ("l_shipmode", Text),
    ("l_comment", Text),
];

/// With the advised row key, and one family.
pub fn schema() -> Result<Schema> {
    Ok(Schema::declare(COLUMNS).id(["l_orderkey", "l_linenumber"]).row_key(["l_shipdate"]).build()?)
}

/// The columns as the peers declare them.
pub fn sql_columns() -> String {
    let declare = |(name, data_type)| match data_type {
        MONEY => format!("{name} decimal(15, 2)"),
        same => format!("{name} {same}"),
    };
    COLUMNS.map(declare).join(", ")
}

/// The dates that cut the rows into `count` even parts.
pub fn boundaries(scale: f64, count: usize) -> Vec<Value> {
    let sample = LineItemGenerator::new(scale, 1, 1).iter().take(SPLIT_SAMPLE);
    let mut days: Vec<_> = sample.map(|item| item.l_shipdate.to_unix_epoch()).collect();
    days.sort_unstable();
    (1..count).map(|part| Value::Date(days[part * days.len() / count])).collect()
}

/// The rows as CSV. The file is kept in `folder` for later runs.
pub fn csv(scale: f64, folder: &Path) -> Result<PathBuf> {
    let path = folder.canonicalize()?.join(format!("lineitem-{scale}.csv"));
    if !path.exists() {
        let mut file = BufWriter::new(tempfile::NamedTempFile::new_in(folder)?);
        writeln!(file, "{}", LineItemCsv::header())?;
        for item in LineItemGenerator::new(scale, 1, 1).iter() {
            writeln!(file, "{}", LineItemCsv::new(item))?;
        }
        let file = file.into_inner().map_err(|error| error.into_error())?.persist(&path)?;
        // PostgreSQL may run as another user.
        file.set_permissions(fs::Permissions::from_mode(0o644))?;
        file.sync_all()?;
    }
    Ok(path)
}
