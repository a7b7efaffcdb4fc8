//! The options that every command takes, and what they decide.

use std::fmt::Display;
use std::io::StdoutLock;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use clap::Args;
use ninecell_client::{Client, Column, Table, Value};
use ninecell_formats::{Format, RowWriter, Screen};

use crate::terminal::say;

/// How long a listing waits for a node or a region before it shows that as silent.
const LISTING_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// A cluster's folder, a connection file, or a node's folder
    #[arg(long, global = true, value_name = "PATH", env = "NINECELL_CLUSTER")]
    #[arg(default_value = ninecell_cluster::DEFAULT_FOLDER)]
    pub cluster: PathBuf,

    /// How rows are printed: table, csv, json, jsonl, geojson or geojsonl
    #[arg(long, global = true, default_value_t)]
    pub format: Format,

    /// Give up on a request after this long, retries included [default: 15; 3 for status and region list]
    #[arg(long, global = true, value_name = "SECONDS", value_parser = seconds, allow_negative_numbers = true)]
    timeout: Option<Duration>,
}

impl Options {
    pub fn client(&self) -> Result<Client> {
        Ok(self.connect()?)
    }

    pub fn connect(&self) -> ninecell_cluster::Result<Client> {
        let client = ninecell_cluster::connect(&self.cluster)?;
        Ok(self.timeout.map(|timeout| client.with_timeout(timeout)).unwrap_or(client))
    }

    pub async fn table(&self, name: &str) -> Result<Table> {
        Ok(self.client()?.table(name).await?)
    }

    pub fn listing_timeout(&self) -> Duration {
        self.timeout.unwrap_or(LISTING_TIMEOUT)
    }

    pub fn record_writer(
        &self,
        columns: &[Column],
        with_distance: bool,
    ) -> RowWriter<Screen<StdoutLock<'static>>> {
        RowWriter::for_records(self.format, Screen::stdout(), columns, with_distance)
    }

    pub fn row_writer(
        &self,
        names: impl IntoIterator<Item: Into<String>>,
    ) -> RowWriter<Screen<StdoutLock<'static>>> {
        RowWriter::new(self.format, Screen::stdout(), names)
    }

    pub fn print_rows<const N: usize>(
        &self,
        names: [&str; N],
        rows: impl IntoIterator<Item = [Value; N]>,
    ) -> Result<()> {
        let mut writer = self.row_writer(names);
        rows.into_iter().try_for_each(|row| writer.write_row(&row, None))?;
        Ok(writer.finish()?)
    }

    /// Prints what a command did: a sentence for a person, or one row for a program.
    pub fn print_summary<const N: usize>(
        &self,
        sentence: impl Display,
        fields: [(&str, Value); N],
    ) -> Result<()> {
        if self.format == Format::Table {
            return Ok(say(sentence)?);
        }
        self.print_rows(fields.each_ref().map(|(name, _)| *name), [fields.map(|(_, value)| value)])
    }
}

/// `name`, after as many of `prefix` as it takes to differ from `others`.
pub fn apart(prefix: &str, mut name: String, others: &[String]) -> String {
    while others.iter().any(|other| other.to_lowercase() == name.to_lowercase()) {
        name.insert_str(0, prefix);
    }
    name
}

/// A count or an id as a field of a row.
pub fn integer(number: impl TryInto<i64>) -> Value {
    number.try_into().ok().into()
}

pub fn meters(text: &str) -> Result<f64> {
    text.parse().ok().context("expected a number of metres, such as 5000")
}

/// A number of seconds, which may be zero.
pub fn lifetime(text: &str) -> Result<Duration> {
    text.parse()
        .ok()
        .and_then(|seconds| Duration::try_from_secs_f64(seconds).ok())
        .context("expected a number of seconds")
}

fn seconds(text: &str) -> Result<Duration> {
    lifetime(text)
        .ok()
        .filter(|duration| !duration.is_zero())
        .context("expected a number of seconds above zero")
}
