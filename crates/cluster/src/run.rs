//! One node in the foreground.

use std::path::Path;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use ninecell_node::{Node, NodeError, Settings};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Runtime};
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::spawn_blocking;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::config::{Config, LogFormat};
use crate::http::{Gateway, Http};
use crate::{Context, Error, Memory, Result, connection, fail, files, pid_file};

const RENEWAL_POLL: Duration = Duration::from_secs(1);

/// Runs the node that the file `config` describes, until SIGTERM, SIGINT, a fault or its removal.
///
/// This takes over the process, which should exit when it returns: it logs to stderr, and any panic aborts.
pub fn run(config: &Path) -> Result<()> {
    let folder = files::parent(config);
    let config = Config::load(config)?;
    if let Some(path) = &config.pid_file {
        // The lock must outlast every thread that might touch the data, so only the exit releases it.
        std::mem::forget(pid_file::claim(&folder.join(path))?);
    }
    if !config.revive(folder, &[folder.join(&config.data)])? {
        fail!(
            "the certificate of node {} has expired; `ninecell node join` on its folder gets another",
            config.id
        );
    }
    let (settings, http, threads) = (config.settings(folder)?, config.http(folder)?, config.threads());
    log_to_stderr(config.log_format.unwrap_or(LogFormat::Text));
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
    let outcome = runtime.block_on(async {
        serve(settings, Some(http), &folder.join(&config.credentials), stop_signal()?).await
    });
    // After a fault, a thread may be stuck in the very call that failed.
    runtime.shutdown_background();
    outcome.inspect(|()| tracing::info!("node {} has stopped", config.id))
}

pub(crate) fn runtime(threads: usize) -> Result<Runtime> {
    Builder::new_multi_thread().worker_threads(threads).enable_all().build().context("cannot start threads")
}

/// Runs a node until `stop` completes, or the node fails or is removed. `credentials` is the file to renew.
pub(crate) async fn serve(
    settings: Settings,
    http: Option<Http>,
    credentials: &Path,
    stop: impl Future,
) -> Result<()> {
    let (mut stop, connection) = (pin!(stop), settings.connection.clone());
    let node = tokio::select! {
        node = Node::start(settings) => Arc::new(node?),
        _ = &mut stop => return Ok(()),
    };
    let gateway = http.map(|http| Gateway::start(http, &connection, node.clone())).transpose()?;
    let stopped = async {
        stop.await;
        node.hand_over().await;
    };
    tokio::select! {
        fault = node.failed() => match fault {
            NodeError::Removed(_) => tracing::info!("{fault}"),
            fault => return Err(fault).context("the node had to stop"),
        },
        () = keep_renewing(&node, gateway.as_ref(), credentials) => {}
        () = stopped => {}
    }
    drop(gateway);
    node.stop().await;
    Ok(())
}

async fn keep_renewing(node: &Node, gateway: Option<&Gateway>, file: &Path) {
    loop {
        tokio::time::sleep(RENEWAL_POLL).await;
        let Some(renewal) = node.renewal().await else { continue };
        let renewed = async {
            let (credentials, file) = (renewal?, file.to_owned());
            let save = spawn_blocking(move || {
                connection::save_credentials(&file, &credentials).map(|()| credentials)
            });
            let saved = save.await.context("cannot save")??;
            gateway.iter().try_for_each(|gateway| gateway.client.set_credentials(&saved))?;
            Ok::<_, Error>(node.set_credentials(&saved)?)
        };
        match renewed.await {
            Ok(()) => tracing::info!("the certificate was renewed"),
            Err(error) => {
                tracing::warn!("the certificate could not be renewed: {error}");
                tokio::time::sleep(4 * RENEWAL_POLL).await;
            }
        }
    }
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

fn log_to_stderr(log_format: LogFormat) {
    // openraft warns of each message that finds no replica, which is routine while a region is being born.
    let targets = Targets::new().with_target("ninecell", Level::INFO).with_default(Level::ERROR);
    // Reporting a failed write to the log would panic, and a closed or full log should not stop a node.
    let format = tracing_subscriber::fmt::layer().with_writer(std::io::stderr).log_internal_errors(false);
    let format = match log_format {
        LogFormat::Text => format.boxed(),
        LogFormat::Json => format.json().flatten_event(true).boxed(),
    };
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
