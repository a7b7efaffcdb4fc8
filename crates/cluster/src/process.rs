//! The background process of one local node.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::{Duration, Instant};

use ninecell_client::NodeId;
use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process};

use crate::{Context, Layout, Result, fail, files, pid_file};

const LAUNCH_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(2);
const LOG_TAIL_BYTES: u64 = 8 << 10;
const LOG_TAIL_LINES: usize = 10;

/// A node that this process launched. It runs on when this is dropped, and when this process ends.
pub(crate) struct Launched {
    node: NodeId,
    log: PathBuf,
    log_start: u64,
    exit: Receiver<ExitStatus>,
}

impl Launched {
    /// Blocks until the process holds its pid file, so that whatever happens next, a stop will find it.
    pub(crate) fn new(layout: Layout<'_>, node: NodeId, binary: &Path) -> Result<Self> {
        let log = layout.log(node);
        let spawn = || {
            let output = File::options().append(true).create(true).mode(files::FILE_MODE).open(&log)?;
            let log_start = output.metadata()?.len();
            let mut command = Command::new(binary);
            command.args(["node", "run", "--config"]).arg(std::path::absolute(layout.config(node))?);
            // In a group of its own, the node is not hit by a Ctrl-C in the terminal that started it.
            command.process_group(0).stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output);
            io::Result::Ok((command.spawn()?, log_start))
        };
        let (mut child, log_start) = spawn().context(format_args!(
            "cannot run {} in {}",
            binary.display(),
            layout.node(node).display()
        ))?;
        let pid = child.id();
        // The thread outlives the start, so that a long-lived caller is left with no zombies.
        let (sender, exit) = mpsc::channel();
        thread::spawn(move || child.wait().map(|status| sender.send(status)));

        let launched = Self { node, log, log_start, exit };
        let pid_file = layout.pid_file(node);
        if !wait_for(LAUNCH_TIMEOUT, || launched.check().and(Ok(pid_file::holder(&pid_file)?.is_some())))? {
            fail!("node {node}, with pid {pid}, has not claimed {}", pid_file.display());
        }
        Ok(launched)
    }

    /// Fails, with the end of the node's log, if the process has ended.
    pub(crate) fn check(&self) -> Result<()> {
        let Ok(status) = self.exit.try_recv() else { return Ok(()) };
        let tail = self.log_tail().unwrap_or_else(|error| format!("\n  (cannot read it: {error})"));
        fail!("node {} ended as it started ({status}). The end of {}:{tail}", self.node, self.log.display())
    }

    fn log_tail(&self) -> io::Result<String> {
        let mut file = File::open(&self.log)?;
        let start = file.metadata()?.len().saturating_sub(LOG_TAIL_BYTES).max(self.log_start);
        file.seek(SeekFrom::Start(start))?;
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        let lines = text.lines().skip(text.lines().count().saturating_sub(LOG_TAIL_LINES));
        Ok(lines.flat_map(|line| ["\n  ", line]).collect())
    }
}

/// Sends `signal` to a node, if it is running.
pub(crate) fn signal(layout: Layout<'_>, node: NodeId, signal: Signal) -> Result<()> {
    let holder = pid_file::holder(&layout.pid_file(node))?;
    let Some(pid) = holder.and_then(|pid| Pid::from_raw(pid.try_into().ok()?)) else { return Ok(()) };
    match kill_process(pid, signal) {
        Err(Errno::SRCH) => Ok(()),
        result => result.context(format_args!("cannot signal node {node}")),
    }
}

/// Blocks until `condition` holds, and returns whether it did in time.
pub(crate) fn wait_for(timeout: Duration, mut condition: impl FnMut() -> Result<bool>) -> Result<bool> {
    let deadline = Instant::now() + timeout;
    while !condition()? {
        if Instant::now() >= deadline {
            return Ok(false);
        }
        thread::sleep(POLL);
    }
    Ok(true)
}
