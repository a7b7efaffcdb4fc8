//! One node in the foreground.

use std::path::Path;
use std::pin::pin;

use ninecell_node::{Node, Settings};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::Config;
use crate::{Context, Memory, Result, files, pid_file};

/// Runs the node that the file `config` describes, until SIGTERM, SIGINT or a fault.
///
/// This takes over the process, which should exit when it returns: it logs to stderr, and any panic aborts.
pub fn run(config: &Path) -> Result<()> {
    let folder = files::parent(config);
    let config = Config::load(config)?;
    if let Some(path) = &config.pid_file {
        // The lock must outlast every thread that might touch the data, so only the exit releases it.
        std::mem::forget(pid_file::claim(&folder.join(path))?);
    }
    let (settings, threads) = (config.settings(folder)?, config.threads());
    log_to_stderr();
    abort_on_panic();
    allow_open_files();
    tracing::info!(
        version = env!("CARGO_PKG_VERSION"),
        listen = %settings.listen,
        data = %settings.data.display(),
        memory = %Memory::about(settings.memory_bytes),
        threads,
        "node {} is starting",
        settings.id
    );

    let runtime = runtime(threads)?;
    let outcome = runtime.block_on(async { serve(settings, stop_signal()?).await });
    // After a fault, a thread may be stuck in the very call that failed.
    runtime.shutdown_background();
    outcome.inspect(|()| tracing::info!("node {} has stopped", config.id))
}

pub(crate) fn runtime(threads: usize) -> Result<Runtime> {
    Builder::new_multi_thread().worker_threads(threads).enable_all().build().context("cannot start threads")
}

/// Runs a node until `stop` completes or the node fails.
pub(crate) async fn serve(settings: Settings, stop: impl Future) -> Result<()> {
    let mut stop = pin!(stop);
    let node = tokio::select! {
        node = Node::start(settings) => node?,
        _ = &mut stop => return Ok(()),
    };
    tokio::select! {
        fault = node.failed() => return Err(fault).context("the node had to stop"),
        _ = stop => {}
    }
    node.stop().await;
    Ok(())
}

fn stop_signal() -> Result<impl Future> {
    let listen = |kind| signal(kind).context("cannot handle signals");
    let (mut terminate, mut interrupt) = (listen(SignalKind::terminate())?, listen(SignalKind::interrupt())?);
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}

fn log_to_stderr() {
    // openraft warns of each message that finds no replica, which is routine while a region is being born.
    let targets = Targets::new().with_target("ninecell", Level::INFO).with_default(Level::ERROR);
    // Reporting a failed write to the log would panic, and a closed or full log should not stop a node.
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    tracing_subscriber::registry().with(format).with(targets).init();
}

/// A task that panics would otherwise die alone, and leave a node that looks healthy.
fn abort_on_panic() {
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
}

/// Each segment keeps its file open, and the usual soft limit of 1,024 is only some hundreds of regions.
fn allow_open_files() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    if let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::warn!("cannot raise the limit on open files: {error}");
    }
}
