//! A node's config file.

use std::collections::HashSet;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use ninecell_client::{Connection, NodeAddress, NodeId, Profile};
use ninecell_model::admin::check_label;
use ninecell_node::Settings;
use serde::{Deserialize, Serialize};

use crate::http::Http;
use crate::layout::{CREDENTIALS_FILE, DATA_FOLDER};
use crate::{Context, Memory, PlannedNode, Result, connection, fail, files, machine};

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
    pub(crate) zone: Option<String>,
    pub(crate) http: Option<SocketAddr>,
    pub(crate) http_certificate: Option<PathBuf>,
    pub(crate) http_key: Option<PathBuf>,
    pub(crate) log_format: Option<LogFormat>,
    pub(crate) slow_query_ms: Option<u64>,
    pub(crate) nodes: Vec<NodeAddress>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum LogFormat {
    Text,
    Json,
}

const SLOW_QUERY_MS_DEFAULT: u64 = 250;

impl Config {
    /// The config of node `id`, with the usual paths.
    pub(crate) fn new(id: NodeId, node: &PlannedNode, nodes: Vec<NodeAddress>) -> Self {
        Self {
            id,
            listen: node.listen.as_ref().unwrap_or(&node.address).clone(),
            data: DATA_FOLDER.into(),
            credentials: CREDENTIALS_FILE.into(),
            pid_file: None,
            memory: node.memory,
            threads: node.threads,
            zone: node.zone.clone(),
            http: None,
            http_certificate: None,
            http_key: None,
            log_format: None,
            slow_query_ms: None,
            nodes,
        }
    }

    /// What the node says of itself.
    pub(crate) fn profile(&self) -> Profile {
        let own = self.nodes.iter().find(|node| node.id == self.id).expect("the config was checked");
        Profile::new(own.address.clone(), self.zone.clone())
    }

    pub(crate) fn listen_address(&self) -> Result<SocketAddr> {
        let found = self.listen.to_socket_addrs().context(format_args!("cannot look up {}", self.listen))?;
        let Some(listen) = ninecell_net::preferred(found) else { fail!("{} has no address", self.listen) };
        Ok(listen)
    }

    /// The nodes that it lists, with its own credentials, given the folder that holds the config file.
    pub(crate) fn connection(&self, folder: &Path) -> Result<Connection> {
        let credentials = files::read_toml(&folder.join(&self.credentials), "a credentials file")?;
        Ok(Connection { nodes: self.nodes.clone(), credentials })
    }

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
        self.zone.iter().try_for_each(|zone| check_label("a zone", zone)).context("cannot use it")?;
        if self.http_certificate.is_some() != self.http_key.is_some() {
            fail!("`http_certificate` and `http_key` go together");
        }
        if let Some(http) = self.http.filter(|http| !http.ip().is_loopback() && self.http_key.is_none()) {
            fail!("without `http_certificate` and `http_key`, `http` must be on loopback, and {http} is not");
        }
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

    /// Whether the node has data, given the folder that holds the config file.
    pub(crate) fn has_data(&self, folder: &Path) -> bool {
        !ninecell_node::is_vacant(&folder.join(&self.data))
    }

    /// If the node's certificate has expired, gets it another from the first of these data folders that can sign
    /// one. Returns whether it is valid now.
    pub(crate) fn revive(&self, folder: &Path, signers: &[PathBuf]) -> Result<bool> {
        if self.connection(folder)?.credentials.holder()?.expires > SystemTime::now() {
            return Ok(true);
        }
        let signed = signers.iter().find_map(|data| ninecell_node::reissue(data, self.id).ok()?);
        let save = |credentials| connection::save_credentials(&folder.join(&self.credentials), &credentials);
        signed.map(save).transpose().map(|saved| saved.is_some())
    }

    /// What the node needs in order to start, given the folder that holds the config file.
    pub(crate) fn settings(&self, folder: &Path) -> Result<Settings> {
        let listen = self.listen_address()?;
        let memory = self.memory.unwrap_or_else(|| Memory::about(self.share(machine::memory_bytes() / 4)));
        Ok(Settings {
            id: self.id,
            listen,
            data: folder.join(&self.data),
            memory_bytes: memory.bytes(),
            connection: self.connection(folder)?,
            zone: self.zone.clone(),
            http: Some(self.url()?),
            slow_query: Duration::from_millis(self.slow_query_ms.unwrap_or(SLOW_QUERY_MS_DEFAULT)),
        })
    }

    fn http_address(&self) -> Result<SocketAddr> {
        let listen = self.listen_address()?;
        let loopback = Some(listen.ip()).filter(IpAddr::is_loopback).unwrap_or(Ipv4Addr::LOCALHOST.into());
        Ok(self.http.unwrap_or(SocketAddr::new(loopback, listen.port())))
    }

    /// A gateway that listens on every address is reached as the node is.
    fn url(&self) -> Result<String> {
        let (address, scheme) =
            (self.http_address()?, if self.http_key.is_some() { "https" } else { "http" });
        Ok(match address.ip().is_unspecified() {
            true => format!("{scheme}://{}:{}", host_of(&self.profile().address)?, address.port()),
            false => format!("{scheme}://{address}"),
        })
    }

    /// What the gateway needs in order to start, given the folder that holds the config file.
    pub(crate) fn http(&self, folder: &Path) -> Result<Http> {
        let read = |path: &PathBuf| {
            std::fs::read(folder.join(path)).context(format_args!("cannot read {}", path.display()))
        };
        let tls = |(certificate, key)| {
            ninecell_http::Tls::new(&read(certificate)?, &read(key)?)
                .context("cannot use `http_certificate` and `http_key`")
        };
        let tls = self.http_certificate.as_ref().zip(self.http_key.as_ref()).map(tls).transpose()?;
        Ok(Http { address: self.http_address()?, tls, threads: self.threads() })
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
        assert!(fault(|config| config.http = "0.0.0.0:7900".parse().ok()).contains("must be on loopback"));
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
