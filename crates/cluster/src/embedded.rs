//! A cluster inside the calling process.

use std::path::Path;
use std::thread::{self, JoinHandle};

use ninecell_client::Client;
use ninecell_node::Settings;
use tempfile::TempDir;
use tokio::sync::oneshot;

use crate::config::Config;
use crate::layout::CREDENTIALS_FILE;
use crate::run::{runtime, serve};
use crate::status::wait_until_ready;
use crate::{Context, Layout, Memory, Plan, Result, fail, init, machine};

const MEMORY_BYTES: usize = 256 << 20;
const THREADS: usize = 2;

/// A cluster of one node in a temporary folder, for tests and examples.
///
/// The node has threads of its own, so any runtime will do. Dropping this stops it and removes its files.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// let cluster = ninecell_cluster::Embedded::start().await?;
/// let client = ninecell_client::Client::connect(cluster.folder())?;
/// assert!(client.tables().await?.is_empty());
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Embedded {
    // Fields are dropped in this order: the node is told to stop, it stops, and its files go.
    _stop: oneshot::Sender<()>,
    thread: Joined,
    folder: TempDir,
}

/// A thread that is waited for when this is dropped.
#[derive(Debug)]
struct Joined(Option<JoinHandle<Result<()>>>);

impl Embedded {
    /// Founds the cluster, and returns once it is ready.
    pub async fn start() -> Result<Self> {
        let folder = TempDir::with_prefix("ninecell-").context("cannot create a temporary folder")?;
        let plan =
            Plan { memory: Some(Memory::about(MEMORY_BYTES)), ..Plan::new(machine::free_addresses(1)?) };
        let node = init(folder.path(), &plan)?[0].id;
        let layout = Layout(folder.path());
        let settings =
            Settings { http: None, ..Config::load(&layout.config(node))?.settings(&layout.node(node))? };
        let credentials = layout.node(node).join(CREDENTIALS_FILE);

        let (stop, stopped) = oneshot::channel();
        let thread =
            thread::spawn(move || runtime(THREADS)?.block_on(serve(settings, None, &credentials, stopped)));
        let mut cluster = Self { _stop: stop, thread: Joined(Some(thread)), folder };
        wait_until_ready(&Client::connect(cluster.folder())?, &[node], || cluster.thread.check()).await?;
        Ok(cluster)
    }

    /// The cluster's folder, which [`Client::connect`] takes.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }
}

impl Joined {
    /// Fails with the cause if the thread has ended.
    fn check(&mut self) -> Result<()> {
        match self.0.take_if(|thread| thread.is_finished()).map(JoinHandle::join) {
            None => Ok(()),
            Some(Ok(Err(fault))) => Err(fault),
            Some(_) => fail!("the node ended as it started"),
        }
    }
}

impl Drop for Joined {
    fn drop(&mut self) {
        // Whoever used the node has seen any fault as failed calls.
        let _ = self.0.take().map(JoinHandle::join);
    }
}

#[cfg(test)]
mod tests {
    use std::net::UdpSocket;

    use ninecell_client::Connection;

    use super::*;

    #[tokio::test]
    async fn dropping_it_frees_its_port_and_removes_its_files() {
        let cluster = Embedded::start().await.unwrap();
        let folder = cluster.folder().to_owned();
        let address = Connection::load(&folder).unwrap().nodes.remove(0).address;
        assert!(UdpSocket::bind(&address).is_err());
        drop(cluster);
        assert!(!folder.exists());
        assert!(UdpSocket::bind(&address).is_ok());
    }
}
