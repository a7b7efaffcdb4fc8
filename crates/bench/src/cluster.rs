//! A local Ninecell cluster, run by its own command.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ninecell_client::Client;

use crate::{cleanup, process};

#[derive(Clone)]
pub struct Cluster {
    program: PathBuf,
    pub folder: PathBuf,
}

impl Cluster {
    /// Starts nodes with their defaults. They run until the [`cleanup`].
    pub fn start(program: &Path, nodes: u32, folder: &Path) -> Result<Self> {
        Self::start_with(program, &["--nodes", &nodes.to_string()], folder)
    }

    /// The same, with these options of `cluster start`.
    pub fn start_with(program: &Path, options: &[&str], folder: &Path) -> Result<Self> {
        let program = program.canonicalize().with_context(|| format!("there is no {}", program.display()))?;
        let cluster = Self { program, folder: folder.join("ninecell") };
        // This comes first because a start that fails may leave some of the nodes running.
        let own = cluster.clone();
        cleanup::defer(move || own.stop());
        cluster.run(&[&["cluster", "start"], options].concat())?;
        Ok(cluster)
    }

    /// Stops the nodes and removes their files, so that another cluster can take its place.
    pub fn remove(&self) -> Result<()> {
        self.stop()?;
        Ok(std::fs::remove_dir_all(&self.folder)?)
    }

    fn stop(&self) -> Result<()> {
        if self.folder.exists() { self.run(&["cluster", "stop"]).map(drop) } else { Ok(()) }
    }

    pub fn client(&self) -> Result<Client> {
        Ok(Client::connect(&self.folder)?)
    }

    pub async fn pids(&self) -> Result<Vec<u32>> {
        self.client()?.status().await.into_iter().map(|(_, status)| Ok(status?.pid)).collect()
    }

    /// Runs a short command, and returns what it printed.
    pub fn run(&self, words: &[&str]) -> Result<String> {
        process::output(&mut self.command(words))
    }

    /// Times the import of a file.
    pub async fn import(&self, table: &str, file: &Path) -> Result<Duration> {
        let mut command = self.command(&["import", table]);
        command.arg(file);
        let start = Instant::now();
        process::output_interruptibly(command).await?;
        Ok(start.elapsed())
    }

    pub fn command(&self, words: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command.arg("--cluster").arg(&self.folder).args(words);
        command
    }
}
