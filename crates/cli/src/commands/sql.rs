//! `sql`.

use std::io::{self, Read};

use anyhow::{Context, Result};
use clap::Args;
use futures_util::TryStreamExt;
use ninecell_client::limits::SQL_BYTES_MAX;
use ninecell_client::{Explain, Point, Value};

use crate::options::Options;
use crate::terminal::note;

#[derive(Debug, Args)]
#[command(after_help = "Examples:
  ninecell sql \"SELECT kind, count(*), avg(seats) FROM cafes GROUP BY kind ORDER BY 2 DESC\"
  ninecell sql - --format csv < report.sql")]
pub struct Sql {
    /// A SELECT from one table or a spatial join, or - to read it from standard input
    query: String,
    /// Show on stderr the regions and nodes asked, the rows examined and sent, and the families and bytes read
    #[arg(long)]
    explain: bool,
}

impl Sql {
    pub async fn run(self, options: &Options) -> Result<()> {
        let text = if self.query == "-" { read_input()? } else { self.query };
        let (query, trace) = (options.client()?.sql(text), Explain::default());
        let (columns, mut rows) = if self.explain { query.explain(&trace) } else { query }.stream().await?;
        let place = |name| columns.iter().position(|column| column.name.eq_ignore_ascii_case(name));
        let coordinates = place("lon").zip(place("lat"));
        let mut writer = options.record_writer(&columns, false);
        while let Some(row) = rows.try_next().await? {
            let position =
                coordinates.and_then(|(lon, lat)| Point::new(degrees(&row[lon])?, degrees(&row[lat])?).ok());
            writer.write_row(&row, position)?;
        }
        writer.finish()?;
        if self.explain {
            note(trace.report());
        }
        Ok(())
    }
}

fn read_input() -> Result<String> {
    let mut bytes = Vec::new();
    io::stdin()
        .take(SQL_BYTES_MAX as u64 + 1)
        .read_to_end(&mut bytes)
        .context("cannot read standard input")?;
    anyhow::ensure!(bytes.len() <= SQL_BYTES_MAX, "the query is over the limit of {SQL_BYTES_MAX} bytes");
    let text = String::from_utf8(bytes).context("the query is not UTF-8")?;
    Ok(text.trim_start_matches('\u{feff}').into())
}

/// A coordinate that was rounded or cast may be any kind of number.
fn degrees(value: &Value) -> Option<f64> {
    match value {
        Value::Float(degrees) => Some(*degrees),
        Value::Int(_) | Value::Decimal(_) => value.to_string().parse().ok(),
        _ => None,
    }
}
