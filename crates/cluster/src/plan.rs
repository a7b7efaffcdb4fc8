//! The cluster file: which nodes a new cluster has.

use std::num::NonZero;
use std::path::Path;

use ninecell_client::{NodeAddress, NodeId};
use serde::Deserialize;

use crate::config::Config;
use crate::{Memory, Result, fail, files};

/// A cluster that is yet to be made.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Plan {
    /// The memory budget of each node that names none.
    pub memory: Option<Memory>,
    /// The number of worker threads of each node that names none.
    pub threads: Option<NonZero<u16>>,
    /// The nodes, which are numbered from 1 in this order.
    pub nodes: Vec<PlannedNode>,
}

/// One node of a [`Plan`].
#[derive(Debug, Clone, Default, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PlannedNode {
    /// The `host:port` at which clients and other nodes reach it.
    pub address: String,
    /// The `host:port` that it binds, if that is not its address.
    pub listen: Option<String>,
    /// Nodes that can fail together name the same zone.
    pub zone: Option<String>,
    /// Its memory budget.
    pub memory: Option<Memory>,
    /// Its number of worker threads.
    pub threads: Option<NonZero<u16>>,
}

impl Plan {
    /// A node at each `host:port`, with the default settings.
    pub fn new(addresses: impl IntoIterator<Item = String>) -> Self {
        let nodes = addresses.into_iter().map(|address| PlannedNode { address, ..PlannedNode::default() });
        Self { memory: None, threads: None, nodes: nodes.collect() }
    }

    /// Reads a cluster file.
    pub fn load(path: &Path) -> Result<Self> {
        files::read_toml(path, "a cluster file")
    }

    /// The config of each node. There is at least one.
    pub(crate) fn configs(&self) -> Result<Vec<Config>> {
        if self.nodes.is_empty() {
            fail!("a cluster needs at least one node");
        }
        let numbered = || (1..).map(NodeId).zip(&self.nodes);
        let nodes: Vec<_> =
            numbered().map(|(id, node)| NodeAddress { id, address: node.address.clone() }).collect();
        let configs = numbered().map(|(id, node)| Config {
            memory: node.memory.or(self.memory),
            threads: node.threads.or(self.threads),
            ..Config::new(id, node, nodes.clone())
        });
        configs.map(|config| config.check().map(|()| config)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_the_example_a_node_overrides_the_shared_settings() {
        let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/cluster.toml");
        let configs = Plan::load(&path).unwrap().configs().unwrap();
        let show = |config: &Config| format!("{} {} {}", config.id, config.listen, config.memory.unwrap());
        assert_eq!(
            configs.iter().map(show).collect::<Vec<_>>(),
            ["1 db1.example.com:7900 8GiB", "2 db2.example.com:7900 8GiB", "3 0.0.0.0:7900 4GiB"]
        );
    }
}
