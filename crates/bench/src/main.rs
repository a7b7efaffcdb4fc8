//! Runs Ninecell beside its peers, and prints the results as Markdown. [`tpch`], [`files`], [`wide`] and [`scale`] are
//! a benchmark each, and the rest is the one of points.
//!
//! [`run`] has the order of events. A row of the table is an entry in [`workloads`]. If it asks a new kind
//! of question, it also needs a [`Request`](request::Request), which each of the [`systems`] translates.

mod chart;
mod check;
mod cities;
mod cleanup;
mod cluster;
mod countries;
mod dataset;
mod dispatch;
mod driver;
mod files;
mod fleet;
mod idle;
mod options;
mod postgres;
mod process;
mod report;
mod request;
mod run;
mod scale;
mod systems;
mod tpch;
mod wide;
mod workloads;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, bail};
use clap::Parser;
use tokio::signal::unix::{SignalKind, signal};

use crate::options::Benchmark;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> Result<()> {
    let benchmark = Benchmark::parse();
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let mut hangup = signal(SignalKind::hangup())?;

    let scratch = &benchmark.places().scratch;
    fs::create_dir_all(scratch).with_context(|| format!("cannot create {}", scratch.display()))?;
    let folder = tempfile::Builder::new().prefix("run-").tempdir_in(scratch.canonicalize()?)?;
    // PostgreSQL may run as another user, who has to pass through to its own folder.
    fs::set_permissions(&folder, Permissions::from_mode(0o711))?;

    cleanup::also_on_panic();
    let running = async {
        match &benchmark {
            Benchmark::Points(options) => {
                let report = run::run(options, folder.path()).await?;
                options.chart.iter().try_for_each(|file| fs::write(file, chart::draw(&report.bars())))?;
                Ok(report.to_string())
            }
            Benchmark::Files(options) => files::run(options, folder.path()).await,
            Benchmark::Wide(options) => wide::run(options, folder.path()).await,
            Benchmark::Scale(options) => scale::run(options, folder.path()).await,
            Benchmark::Tpch(options) => tpch::run(options, folder.path()).await,
        }
    };
    let finished = tokio::select! {
        result = running => Some(result),
        _ = interrupt.recv() => None,
        _ = terminate.recv() => None,
        _ = hangup.recv() => None,
    };
    cleanup::run();

    match finished {
        None => bail!("interrupted"),
        Some(Ok(report)) => print!("{report}"),
        Some(Err(error)) => {
            if fs::read_dir(&folder)?.next().is_some() {
                eprintln!("The servers' logs and data are left in {}", folder.keep().display());
            }
            return Err(error);
        }
    }
    Ok(())
}
