//! Running other programs.

use std::fs::{self, DirBuilder, File};
use std::io::Read;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::cleanup;

const STARTUP_MAX: Duration = Duration::from_secs(30);

/// A server that runs until the [`cleanup`].
pub struct Server {
    pub pid: u32,
    log: PathBuf,
}

impl Server {
    /// Starts `command`, which logs into `folder` and ends on the signal `stop`.
    pub fn start(command: &mut Command, folder: &Path, stop: Signal) -> Result<Self> {
        let log = folder.join("server.log");
        let file = File::create(&log)?;
        let command = detached(command).stdout(file.try_clone()?).stderr(file);
        let mut child = command.spawn().with_context(|| cannot_run(command))?;
        let pid = child.id();
        // The child is not reaped before this, so its id cannot have passed to another process.
        cleanup::defer(move || {
            kill_process(Pid::from_child(&child), stop)?;
            child.wait()?;
            Ok(())
        });
        Ok(Self { pid, log })
    }

    /// The first connection that succeeds.
    pub async fn once_ready<T, F: Future<Output = Result<T>>>(&self, connect: impl Fn() -> F) -> Result<T> {
        let start = Instant::now();
        loop {
            tokio::time::sleep(Duration::from_millis(100)).await;
            match connect().await {
                Ok(connection) => return Ok(connection),
                Err(error) if start.elapsed() > STARTUP_MAX => {
                    bail!("the server did not start: {error:#}\n{}", fs::read_to_string(&self.log)?)
                }
                Err(_) => {}
            }
        }
    }
}

/// Runs a short command to its end, and returns what it printed.
///
/// This blocks on purpose: an interruption then never finds a server half started.
pub fn output(command: &mut Command) -> Result<String> {
    let result = detached(command).output();
    printed(command, result)
}

/// Runs a long command, which is killed if the future is dropped.
pub async fn output_interruptibly(command: Command) -> Result<String> {
    spawn(command)?.1.await
}

/// The same, with the id of the process.
pub fn spawn(mut command: Command) -> Result<(u32, impl Future<Output = Result<String>>)> {
    detached(&mut command).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut command = tokio::process::Command::from(command);
    let child = command.kill_on_drop(true).spawn().with_context(|| cannot_run(command.as_std()))?;
    let pid = child.id().context("the process has no id")?;
    Ok((pid, async move {
        let result = child.wait_with_output().await;
        printed(command.as_std(), result)
    }))
}

/// Keeps the terminal's Ctrl-C from a child, so that the cleanup alone decides how it ends.
fn detached(command: &mut Command) -> &mut Command {
    command.process_group(0).stdin(Stdio::null())
}

fn printed(command: &Command, result: std::io::Result<Output>) -> Result<String> {
    let Output { status, stdout, stderr } = result.with_context(|| cannot_run(command))?;
    ensure!(status.success(), "{command:?} failed ({status}):\n{}", String::from_utf8_lossy(&stderr));
    Ok(String::from_utf8_lossy(&stdout).trim().to_owned())
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

/// A loopback address on which nothing listens at present.
pub fn free_address() -> Result<SocketAddr> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?)
}

/// A password that nobody can guess. It goes into files only, since anyone can read a command line.
pub fn password() -> Result<String> {
    let mut bytes = [0; 16];
    File::open("/dev/urandom")?.read_exact(&mut bytes)?;
    Ok(format!("{:032x}", u128::from_le_bytes(bytes)))
}

/// Creates a folder that only its owner can enter.
pub fn private_folder(path: PathBuf) -> Result<PathBuf> {
    DirBuilder::new().mode(0o700).create(&path)?;
    Ok(path)
}
