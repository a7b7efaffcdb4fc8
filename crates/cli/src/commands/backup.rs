//! `backup` and `restore`.

use std::path::PathBuf;

use anyhow::Result;
use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use ninecell_cluster::backup::{self, Manifest, Origin};

use crate::options::{Options, integer};
use crate::terminal::{counted, note};

#[derive(Debug, Args)]
pub struct Backup {
    /// The folder to write, which must be empty or absent
    folder: PathBuf,
    /// After a majority is lost for good: save whatever the nodes that still answer have
    #[arg(long)]
    salvage: bool,
}

#[derive(Debug, Args)]
pub struct Restore {
    /// The folder that `backup` wrote
    folder: PathBuf,
    /// Only check that the backup is whole, with no cluster
    #[arg(long)]
    verify_only: bool,
}

impl Backup {
    pub async fn run(self, options: &Options) -> Result<()> {
        let (origin, bar) = (if self.salvage { Origin::Salvage } else { Origin::Snapshot }, bar()?);
        let manifest =
            backup::back_up(&options.client()?, &self.folder, origin, |rows| bar.set_position(rows)).await;
        bar.finish_and_clear();
        show(options, manifest?)
    }
}

impl Restore {
    pub async fn run(self, options: &Options) -> Result<()> {
        if self.verify_only {
            return show(options, backup::verify(&self.folder)?);
        }
        let bar = bar()?;
        let manifest = backup::restore(&options.client()?, &self.folder, |rows| bar.set_position(rows)).await;
        bar.finish_and_clear();
        show(options, manifest?)
    }
}

fn bar() -> Result<ProgressBar> {
    Ok(ProgressBar::no_length().with_style(ProgressStyle::with_template("{spinner} {human_pos} rows")?))
}

fn show(options: &Options, Manifest { origin, tables }: Manifest) -> Result<()> {
    if origin == Origin::Salvage {
        note("This is a salvage. It can lack the latest writes, and tables that no surviving node had.");
    }
    for table in tables.iter().filter(|table| table.gaps > 0) {
        note(format_args!(
            "Table {} is INCOMPLETE: no replica had {} of its ids.",
            table.name,
            counted(table.gaps, "span")
        ));
    }
    let row = |own: backup::SavedTable| {
        [own.name.clone().into(), integer(own.rows()), integer(own.bytes), integer(own.gaps)]
    };
    options.print_rows(["table", "rows", "bytes", "gaps"], tables.into_iter().map(row))
}
