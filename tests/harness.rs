//! Clusters for tests.

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use ninecell_client::{Area, Client, DataType, NodeId, Point, Record, Row, Schema, Table};
use tempfile::TempDir;

pub const BINARY: &str = env!("CARGO_BIN_EXE_ninecell");

/// Tests share two cores with each other's clusters.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// A local cluster, which is stopped and removed when this is dropped.
pub struct Cluster {
    scratch: TempDir,
}

impl Cluster {
    /// A cluster that leaves its regions as the test makes them.
    pub fn start(nodes: usize) -> Self {
        Self::start_with(&["--nodes", &nodes.to_string()])
    }

    pub fn start_with(options: &[&str]) -> Self {
        let cluster = Self::absent();
        cluster.run(&[&["cluster", "start"], options].concat());
        cluster.run(&["placement", "pause"]);
        cluster
    }

    /// A cluster with the default settings, which splits, merges and moves its regions by itself.
    pub fn unattended(nodes: usize) -> Self {
        let cluster = Self::absent();
        cluster.run(&["cluster", "start", "--nodes", &nodes.to_string()]);
        cluster
    }

    /// Only a folder to run commands in.
    pub fn absent() -> Self {
        Self { scratch: tempfile::tempdir().unwrap() }
    }

    pub fn folder(&self) -> PathBuf {
        self.scratch.path().join(".ninecell")
    }

    pub fn client(&self) -> Client {
        Client::connect(self.folder()).unwrap().with_timeout(PATIENCE)
    }

    /// A table with an integer id and one integer attribute, `kind`.
    pub async fn table(&self, name: &str) -> Table {
        let schema = Schema::points(("id", DataType::Int), [("kind", DataType::Int)]).unwrap();
        self.client().create_table(name, schema).await.unwrap()
    }

    /// The path of what commands know as `name`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.scratch.path().join(name)
    }

    /// Runs a command line, and lets other tasks go on meanwhile.
    pub async fn attempt(&self, line: &str) -> Output {
        let mut command = Command::new(BINARY);
        command.args(words(line)).current_dir(&self.scratch).env_remove("NINECELL_CLUSTER");
        tokio::task::spawn_blocking(move || command.output().unwrap()).await.unwrap()
    }

    /// The standard output of such a line, which must succeed.
    pub async fn command(&self, line: &str) -> String {
        let output = self.attempt(line).await;
        assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// Writes a file that commands can name.
    pub fn write(&self, name: &str, contents: &str) {
        std::fs::write(self.scratch.path().join(name), contents).unwrap();
    }

    pub fn output(&self, arguments: &[&str]) -> Output {
        let mut command = Command::new(BINARY);
        command.args(arguments).current_dir(&self.scratch).env_remove("NINECELL_CLUSTER").output().unwrap()
    }

    /// The standard output of a command that must succeed.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> String {
        let output = self.output(arguments);
        assert!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }

    /// The rows that a command prints.
    #[track_caller]
    pub fn rows(&self, arguments: &[&str]) -> Vec<serde_json::Value> {
        serde_json::from_str(&self.run(&[arguments, &["--format", "json"]].concat())).unwrap()
    }

    /// Ends a node with SIGKILL.
    pub fn kill(&self, node: u32) {
        ninecell_cluster::local::kill(&self.folder(), NodeId(node)).unwrap();
    }

    /// Starts the nodes that are down.
    pub fn restart(&self) {
        self.run(&["cluster", "start"]);
    }

    pub fn log(&self, node: u32) -> String {
        std::fs::read_to_string(self.folder().join(format!("node-{node}/node.log"))).unwrap()
    }

    /// A node's data files of one kind, the largest first.
    pub fn files(&self, node: u32, extension: &str) -> Vec<(u64, PathBuf)> {
        let entries = std::fs::read_dir(self.folder().join(format!("node-{node}/data"))).unwrap();
        let paths = entries.map(|entry| entry.unwrap().path());
        let of_kind = paths.filter(|path| path.extension().is_some_and(|own| own == extension));
        let mut files: Vec<_> =
            of_kind.filter_map(|path| Some((path.metadata().ok()?.len(), path))).collect();
        files.sort_by(|a, b| b.cmp(a));
        files
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let _ = ninecell_cluster::local::stop(&self.folder());
        if std::thread::panicking() {
            for node in 1..=9 {
                let log = std::fs::read_to_string(self.folder().join(format!("node-{node}/node.log")));
                let log = log.unwrap_or_default();
                log.lines()
                    .rev()
                    .take(25)
                    .collect::<Vec<_>>()
                    .iter()
                    .rev()
                    .for_each(|line| eprintln!("{node}: {line}"));
            }
        }
    }
}

/// A node that was started as on a real host, and is killed when this is dropped.
pub struct Foreground(Child);

impl Foreground {
    pub fn start(config: &Path) -> Self {
        let mut command = Command::new(BINARY);
        Self(command.args(["node", "run", "--config"]).arg(config).stderr(Stdio::null()).spawn().unwrap())
    }
}

impl Drop for Foreground {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Splits a command line at spaces, but not between backticks.
pub fn words(line: &str) -> Vec<&str> {
    let pieces = line.split('`').enumerate();
    pieces
        .flat_map(
            |(place, piece)| if place % 2 == 1 { vec![piece] } else { piece.split_whitespace().collect() },
        )
        .collect()
}

#[track_caller]
pub fn refused(cluster: &Cluster, line: &str, cause: &str) {
    let output = cluster.output(&words(line));
    let said = String::from_utf8_lossy(&output.stderr);
    assert!(!output.status.success() && said.contains(cause) && !said.contains("panicked"), "{line}: {said}");
}

/// Text that does not compress.
pub fn noise(random: &mut fastrand::Rng, bytes: usize) -> String {
    (0..bytes).map(|_| random.alphanumeric()).collect()
}

/// Waits until `condition` holds, and fails the test if it never does.
pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !condition().await {
        assert!(Instant::now() < deadline, "timed out waiting until {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub fn shared(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared").join(path)
}

pub fn point(lon: f64, lat: f64) -> Point {
    Point::new(lon, lat).unwrap()
}

pub fn row(id: i64, position: Point, kind: i64) -> Row {
    Row::new(id, position).set("kind", kind)
}

/// A position that depends on `id` alone, anywhere in the world.
pub fn place_of(id: i64) -> Point {
    let mut random = fastrand::Rng::with_seed(id as u64);
    point(random.f64() * 360.0 - 180.0, random.f64() * 180.0 - 90.0)
}

pub fn world() -> Area {
    Area::bbox(-180.0, -90.0, 180.0, 90.0).unwrap()
}

pub fn ids(records: &[Record]) -> Vec<i64> {
    records.iter().map(|record| record.get("id").unwrap()).collect()
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort_unstable();
    items
}

/// Every id that a query of the whole table finds, in order.
pub async fn all_ids(table: &Table) -> Vec<i64> {
    sorted(ids(&table.within(world()).columns(["id"]).fetch().await.unwrap()))
}

/// Splits each region that queries read in two, twice.
pub async fn quarter(table: &Table) {
    for _ in 0..2 {
        for info in table.regions().await.unwrap() {
            if info.region.kind == table.schema().queried_kind() {
                table.split_region(info.region.id).await.unwrap();
            }
        }
    }
}
