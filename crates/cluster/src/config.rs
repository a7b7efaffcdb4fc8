//! A node's config file.

use std::collections::HashSet;
use std::net::{SocketAddr, ToSocketAddrs};
use std::num::NonZero;
use std::path::{Path, PathBuf};

use ninecell_client::{Connection, NodeAddress, NodeId};
use ninecell_node::Settings;
use serde::{Deserialize, Serialize};

use crate::{Context, Memory, Result, fail, files, machine};

/// The keys are explained in `config/node.toml`. Paths are relative to the file.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Config {
    pub(crate) id: NodeId,
    pub(crate) listen: String,
    pub(crate) data: PathBuf,
    pub(crate) credentials: PathBuf,
    pub(crate) pid_file: Option<PathBuf>,
    pub(crate) memory: Option<Memory>,
    pub(crate) threads: Option<NonZero<u16>>,
    pub(crate) nodes: Vec<NodeAddress>,
}

impl Config {
    pub(crate) fn load(path: &Path) -> Result<Self> {
        let config: Self = files::read_toml(path, "a node's config")?;
        config.check().context(path.display())?;
        Ok(config)
    }

    pub(crate) fn save(&self, path: &Path) -> Result<()> {
        let comment = "A Ninecell node, for `ninecell node run --config`. Paths are relative to this file.";
        files::write_toml(path, comment, self)
    }

    pub(crate) fn check(&self) -> Result<()> {
        host_of(&self.listen)?;
        let (mut ids, mut addresses) = (HashSet::new(), HashSet::new());
        for NodeAddress { id, address } in &self.nodes {
            host_of(address)?;
            if address.parse().is_ok_and(|address: SocketAddr| address.ip().is_unspecified()) {
                fail!("{address} can be listened on, but is not an address at which to reach node {id}");
            }
            if !ids.insert(id) {
                fail!("node {id} is listed twice");
            }
            if !addresses.insert(address) {
                fail!("two nodes have the address {address}");
            }
        }
        if !ids.contains(&self.id) {
            fail!("this is node {}, which `nodes` does not list", self.id);
        }
        Ok(())
    }

    /// What the node needs in order to start, given the folder that holds the config file.
    pub(crate) fn settings(&self, folder: &Path) -> Result<Settings> {
        let found = self.listen.to_socket_addrs().context(format_args!("cannot look up {}", self.listen))?;
        let Some(listen) = ninecell_net::preferred(found) else { fail!("{} has no address", self.listen) };
        let credentials = files::read_toml(&folder.join(&self.credentials), "a credentials file")?;
        let memory = self.memory.unwrap_or_else(|| Memory::about(self.share(machine::memory_bytes() / 4)));
        Ok(Settings {
            id: self.id,
            listen,
            data: folder.join(&self.data),
            memory_bytes: memory.bytes(),
            connection: Connection { nodes: self.nodes.clone(), credentials },
        })
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads.map_or_else(|| self.share(machine::cores()).max(1), |threads| threads.get().into())
    }

    /// This node's part of something that the nodes on its host divide among them.
    fn share(&self, whole: usize) -> usize {
        let hosts = || self.nodes.iter().map(|node| (node.id, host_of(&node.address).ok()));
        let own = hosts().find(|(id, _)| *id == self.id).and_then(|(_, host)| host);
        whole / hosts().filter(|(_, host)| *host == own).count()
    }
}

fn host_of(address: &str) -> Result<&str> {
    let is_name = |host: &str| {
        !host.is_empty() && host.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '.' | '-' | '_'))
    };
    match address.rsplit_once(':') {
        Some((host, port))
            if port.parse::<NonZero<u16>>().is_ok()
                && (is_name(host) || address.parse::<SocketAddr>().is_ok()) =>
        {
            Ok(host)
        }
        _ => fail!("{address:?} is not an address such as db1.example.com:7900 or [2001:db8::1]:7900"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn example() -> Config {
        Config::load(&Path::new(env!("CARGO_MANIFEST_DIR")).join("../../config/node.toml")).unwrap()
    }

    fn fault(change: impl FnOnce(&mut Config)) -> String {
        let mut config = example();
        change(&mut config);
        config.check().unwrap_err().to_string()
    }

    #[test]
    fn the_example_survives_being_saved() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("node.toml");
        example().save(&path).unwrap();
        assert_eq!(Config::load(&path).unwrap(), example());
    }

    #[test]
    fn only_nodes_on_one_host_share_it() {
        let mut config = example();
        assert_eq!(config.share(12), 12);
        config.nodes[2].address = "db1.example.com:7901".into();
        assert_eq!(config.share(12), 6);
    }

    #[test]
    fn an_impossible_list_of_nodes_is_refused() {
        assert!(fault(|config| config.id = NodeId(4)).contains("does not list"));
        assert!(fault(|config| config.nodes[1].id = NodeId(1)).contains("listed twice"));
        assert!(
            fault(|config| config.nodes[1].address = "db1.example.com:7900".into()).contains("two nodes")
        );
        assert!(fault(|config| config.nodes[1].address = "0.0.0.0:7900".into()).contains("listened on"));
    }

    #[test]
    fn an_address_is_a_host_and_a_port() {
        assert_eq!(host_of("db-1.example.com:7900"), Ok("db-1.example.com"));
        assert_eq!(host_of("[::1]:7900"), Ok("[::1]"));
        for address in ["db1", ":7900", "db1:0", "db1:65536", "::1:7900", "udp://db1:7900"] {
            assert!(host_of(address).is_err(), "{address}");
        }
    }
}
