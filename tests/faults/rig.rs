//! A cluster whose processes and links are in the hands of a test.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::net::{TcpListener, UdpSocket};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::process::{Child, Command};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::future::join_all;
use ninecell_client::{Client, Connection, NodeAddress, NodeId, Standing, Table};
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
    /// The founders, and then the addresses that later nodes will have.
    connection: Connection,
    /// The nodes that are in the cluster, each with whether it is leaving.
    members: Mutex<BTreeMap<u32, bool>>,
    last: AtomicU32,
    processes: Mutex<BTreeMap<u32, Child>>,
}

impl Rig {
    /// Nodes that reach each other through the relay. The options are those of `cluster start`.
    /// Placement is paused, as in all rigs at first.
    pub async fn relayed(nodes: u32, options: &[&str]) -> Self {
        Self::growing(nodes, 0, options).await
    }

    /// The same, with links for so many `later` nodes.
    pub async fn growing(nodes: u32, later: u32, options: &[&str]) -> Self {
        let mut rig = Self::founded(nodes, options);
        let free = |&port: &u16| {
            UdpSocket::bind(("127.0.0.1", port)).and(TcpListener::bind(("127.0.0.1", port))).is_ok()
        };
        // These lie below the ports that the system and `cluster start` hand out.
        let ports = (fastrand::u16(2_000..9_000)..).filter(free);
        let address = |(id, port)| NodeAddress { id: NodeId(id), address: format!("127.0.0.1:{port}") };
        rig.connection.nodes.extend((nodes + 1..=nodes + later).zip(ports).map(address));
        // All the founders may go.
        fs::write(Layout(&rig.cluster.folder()).connection(), toml::to_string(&rig.connection).unwrap())
            .unwrap();
        rig.nodes().for_each(|node| rig.wire(node));
        rig.running().await
    }

    /// Nodes that reach each other directly, for measurements that the relay would distort.
    pub async fn direct(nodes: u32, options: &[&str]) -> Self {
        Self::founded(nodes, options).running().await
    }

    fn founded(nodes: u32, options: &[&str]) -> Self {
        let cluster = Cluster::start_with(&[&["--nodes", &nodes.to_string()], options].concat());
        cluster.run(&["cluster", "stop"]);
        Self {
            connection: Connection::load(&cluster.folder()).unwrap(),
            cluster,
            relay: Relay::new(),
            members: Mutex::new((1..=nodes).map(|node| (node, false)).collect()),
            last: nodes.into(),
            processes: Mutex::default(),
        }
    }

    async fn running(self) -> Self {
        self.nodes().for_each(|node| self.start(node));
        self.until_whole().await;
        self
    }

    /// Makes a node reach all others through the relay.
    fn wire(&self, node: u32) {
        let mut config: toml::Table = fs::read_to_string(self.config(node)).unwrap().parse().unwrap();
        let mut links = self.links(Party::Node(node));
        links[node as usize - 1] = self.connection.nodes[node as usize - 1].clone();
        config["nodes"] = toml::Value::try_from(links).unwrap();
        config.insert("pid_file".into(), "node.pid".into());
        fs::write(self.config(node), config.to_string()).unwrap();
    }

    /// The nodes that are in the cluster.
    pub fn nodes(&self) -> std::vec::IntoIter<u32> {
        Vec::from_iter(self.members.lock().keys().copied()).into_iter()
    }

    /// Every node that there has been.
    pub fn all_nodes(&self) -> RangeInclusive<u32> {
        1..=self.last.load(Relaxed)
    }

    /// Lets one more node join, and starts it. Only one may be added at a time.
    pub async fn add(&self) -> u32 {
        let node = self.last.load(Relaxed) + 1;
        let (folder, address) =
            (self.config(node).with_file_name(""), &self.connection.nodes[node as usize - 1].address);
        let join = format!(
            "node join {} --address {address} --memory 16MiB --no-run --timeout 60",
            folder.display()
        );
        // A command that finds every node down does not wait for them.
        eventually("the node has joined", async || self.cluster.attempt(&join).await.status.success()).await;
        self.wire(node);
        self.start(node);
        self.last.store(node, Relaxed);
        self.members.lock().insert(node, false);
        node
    }

    /// Begins to remove the oldest node that is not leaving yet. It ends by itself when it is out.
    pub async fn retire_oldest(&self) {
        let node = *self.members.lock().iter().find(|(_, is_leaving)| !**is_leaving).unwrap().0;
        self.members.lock().insert(node, true);
        let admin = self.cluster.client();
        let order = async || admin.set_standing(NodeId(node), Standing::Leaving, true).await.is_ok();
        eventually("the node is leaving", order).await;
    }

    /// Forgets the nodes that are out, and returns how many are still leaving.
    pub async fn leaving(&self) -> usize {
        let overview = self.cluster.client().overview().await.unwrap();
        let mut members = self.members.lock();
        members.retain(|&node, _| overview.nodes.contains_key(&NodeId(node)));
        members.values().filter(|&&is_leaving| is_leaving).count()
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
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.config(node).with_file_name("node.log"))
            .unwrap();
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

    /// Fails the test if a node has ended by itself, unless it was to leave.
    pub fn assert_alive(&self) {
        let members = self.members.lock();
        for (node, process) in
            self.processes.lock().iter_mut().filter(|(node, _)| members.get(node) == Some(&false))
        {
            assert_eq!(process.try_wait().unwrap(), None, "node {node} has ended");
        }
    }

    /// Waits until every node answers, and each of its replicas knows a leader.
    pub async fn until_whole(&self) {
        let client = self.cluster.client();
        eventually("every replica has a leader", async || {
            self.assert_alive();
            let statuses = join_all(self.nodes().map(|node| client.ping(NodeId(node)))).await;
            statuses.into_iter().all(|status| status.is_ok_and(|own| own.leaderless == 0))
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
        self.all_nodes().map(|node| self.cluster.log(node).matches(text).count()).sum()
    }
}

impl Drop for Rig {
    fn drop(&mut self) {
        for process in self.processes.get_mut().values_mut() {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
