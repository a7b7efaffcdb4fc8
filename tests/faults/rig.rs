//! A cluster whose processes and links are in the hands of a test.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::{Child, Command};

use ninecell_client::{Client, Connection, NodeAddress, NodeId, Table};
use ninecell_cluster::Layout;
use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process};

use super::leader;
use super::relay::{Party, Relay};
use crate::harness::{BINARY, Cluster, PATIENCE, eventually};

pub const SMALL_BUDGET: &[&str] = &["--memory", "16MiB"];

/// Its nodes are killed when it is dropped.
pub struct Rig {
    /// Commands and clients that are made from this reach the nodes without the relay.
    pub cluster: Cluster,
    pub relay: Relay,
    connection: Connection,
    processes: Mutex<BTreeMap<u32, Child>>,
}

impl Rig {
    /// Nodes that reach each other through the relay. The options are those of `cluster start`.
    pub async fn relayed(nodes: u32, options: &[&str]) -> Self {
        let rig = Self::founded(nodes, options);
        for node in rig.nodes() {
            let mut config: toml::Table = fs::read_to_string(rig.config(node)).unwrap().parse().unwrap();
            config["nodes"] = toml::Value::try_from(rig.links(Party::Node(node))).unwrap();
            fs::write(rig.config(node), config.to_string()).unwrap();
        }
        rig.running().await
    }

    /// Nodes that reach each other directly, for measurements that the relay would distort.
    pub async fn direct(nodes: u32, options: &[&str]) -> Self {
        Self::founded(nodes, options).running().await
    }

    fn founded(nodes: u32, options: &[&str]) -> Self {
        let cluster = Cluster::start_with(&[&["--nodes", &nodes.to_string()], options].concat());
        cluster.run(&["cluster", "stop"]);
        let connection = Connection::load(&cluster.folder()).unwrap();
        Self { cluster, relay: Relay::new(), connection, processes: Mutex::default() }
    }

    async fn running(self) -> Self {
        self.nodes().for_each(|node| self.start(node));
        self.until_whole().await;
        self
    }

    pub fn nodes(&self) -> RangeInclusive<u32> {
        1..=self.connection.nodes.len() as u32
    }

    /// A client that reaches the nodes through the relay, where it is `Party::Client(number)`.
    pub fn client(&self, number: u32) -> Client {
        let connection = Connection { nodes: self.links(Party::Client(number)), ..self.connection.clone() };
        Client::new(&connection).unwrap().with_timeout(PATIENCE)
    }

    fn links(&self, caller: Party) -> Vec<NodeAddress> {
        let link = |NodeAddress { id, address }: &NodeAddress| NodeAddress {
            id: *id,
            address: self.relay.link(caller, id.0, address.parse().unwrap()).to_string(),
        };
        self.connection.nodes.iter().map(link).collect()
    }

    fn config(&self, node: u32) -> PathBuf {
        Layout(&self.cluster.folder()).config(NodeId(node))
    }

    pub fn start(&self, node: u32) {
        let log = File::options().append(true).open(self.config(node).with_file_name("node.log")).unwrap();
        let mut command = Command::new(BINARY);
        command.args(["node", "run", "--config"]).arg(self.config(node)).stderr(log);
        assert!(self.processes.lock().insert(node, command.spawn().unwrap()).is_none());
    }

    /// Ends a node with SIGKILL.
    pub fn kill(&self, node: u32) {
        self.assert_alive();
        let mut process = self.processes.lock().remove(&node).unwrap();
        process.kill().and_then(|()| process.wait()).unwrap();
    }

    pub fn pause(&self, node: u32) {
        kill_process(Pid::from_child(&self.processes.lock()[&node]), Signal::STOP).unwrap();
    }

    pub fn resume(&self, node: u32) {
        kill_process(Pid::from_child(&self.processes.lock()[&node]), Signal::CONT).unwrap();
    }

    /// Fails the test if a node has ended by itself.
    pub fn assert_alive(&self) {
        for (node, process) in self.processes.lock().iter_mut() {
            assert_eq!(process.try_wait().unwrap(), None, "node {node} has ended");
        }
    }

    /// Waits until every node answers, and each of its replicas knows a leader.
    pub async fn until_whole(&self) {
        let client = self.cluster.client();
        eventually("every replica has a leader", async || {
            self.assert_alive();
            client.status().await.into_iter().all(|(_, status)| status.is_ok_and(|own| own.leaderless == 0))
        })
        .await;
    }

    /// Waits until, besides, each region of `table` is led by its preferred node.
    pub async fn until_settled(&self, table: &Table) {
        self.until_whole().await;
        eventually("the preferred nodes lead", async || {
            table.regions().await.unwrap().iter().all(|info| leader(info) == info.region.replicas[0].node.0)
        })
        .await;
    }

    /// A figure from a node's `/proc/PID/status`, such as `VmRSS`, in bytes.
    #[cfg(target_os = "linux")]
    pub fn memory_bytes(&self, node: u32, figure: &str) -> u64 {
        let status =
            fs::read_to_string(format!("/proc/{}/status", self.processes.lock()[&node].id())).unwrap();
        let line = status.lines().find(|line| line.starts_with(figure)).unwrap();
        line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() << 10
    }

    /// How often the nodes have logged `text`.
    pub fn logged(&self, text: &str) -> usize {
        self.nodes().map(|node| self.cluster.log(node).matches(text).count()).sum()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for process in self.processes.get_mut().values_mut() {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
