//! A node joins a cluster that is running. This never founds one.

use std::net::UdpSocket;
use std::path::{Path, PathBuf};

use ninecell_client::{Client, NodeAddress, NodeId};

use crate::config::Config;
use crate::layout::CONFIG_FILE;
use crate::{Context, Memory, PlannedNode, Result, connection, fail, files};

/// The settings of a node that joins. Those that are left out come from its config, if it has one.
#[derive(Debug, Clone, Default)]
pub struct Newcomer {
    /// The `host:port` at which clients and other nodes reach it.
    pub address: Option<String>,
    /// The `host:port` that it binds, if that is not its address.
    pub listen: Option<String>,
    /// Nodes that can fail together name the same zone.
    pub zone: Option<String>,
    /// Its memory budget.
    pub memory: Option<Memory>,
}

/// What [`join`] did.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Joined {
    /// The node.
    pub node: NodeId,
    /// Its config file, for [`run`](crate::run).
    pub config: PathBuf,
    /// False if the folder held the node already.
    pub is_new: bool,
}

/// Makes `folder` that of a node of a cluster, unless it is already. `admin` is called only if that takes the
/// cluster's consent.
///
/// A node that has no data gets a new id. If a silent node has its address, it takes that one's place.
pub async fn join(
    folder: &Path,
    newcomer: Newcomer,
    admin: impl FnOnce() -> Result<Client>,
) -> Result<Joined> {
    let path = folder.join(CONFIG_FILE);
    let old = path.is_file().then(|| Config::load(&path)).transpose()?;
    if let Some(config) = old.as_ref().filter(|config| config.has_data(folder)) {
        if newcomer.address.is_some_and(|address| address != config.profile().address) {
            fail!("{} holds node {} at {}", folder.display(), config.id, config.profile().address);
        }
        if !config.revive(folder, &[folder.join(&config.data)])? {
            let credentials = admin()?.renew_node(config.id).await?;
            connection::save_credentials(&folder.join(&config.credentials), &credentials)?;
        }
        return Ok(Joined { node: config.id, config: path, is_new: false });
    }

    let Some(address) = newcomer.address.or(old.as_ref().map(|old| old.profile().address)) else {
        fail!("{} holds no node, so it needs an address", folder.display());
    };
    let kept = old.filter(|old| old.profile().address == address);
    let mut config = kept.unwrap_or_else(|| unnumbered(address));
    config.listen = newcomer.listen.unwrap_or(config.listen);
    (config.zone, config.memory) = (newcomer.zone.or(config.zone), newcomer.memory.or(config.memory));
    if config.has_data(folder) {
        fail!("{} is not empty, and belongs to no config", folder.join(&config.data).display());
    }
    files::create_folder(folder)?;
    let node = enrol(&admin()?, config, |_| folder.to_owned()).await?;
    Ok(Joined { node, config: path, is_new: true })
}

/// The config of a node that has yet to be admitted.
pub(crate) fn unnumbered(address: String) -> Config {
    let (id, node) = (NodeId(0), PlannedNode { address: address.clone(), ..PlannedNode::default() });
    Config::new(id, &node, vec![NodeAddress { id, address }])
}

/// Has a node with the settings of `config` admitted, and fills the folder that goes with its new id.
/// The data comes last, so after a crash the node counts as one that has lost it.
pub(crate) async fn enrol(
    admin: &Client,
    config: Config,
    folder: impl FnOnce(NodeId) -> PathBuf,
) -> Result<NodeId> {
    config.check()?;
    let listen = config.listen_address()?;
    UdpSocket::bind(listen).context(format_args!("cannot listen on UDP {listen}"))?;
    let admitted = admin.admit_node(config.profile()).await?;
    let ninecell_net::Identity::Node(id) = admitted.credentials.holder()?.identity else {
        fail!("the cluster sent the certificate of a client");
    };
    let config = Config { id: NodeId(id), nodes: admitted.nodes, ..config };
    let folder = folder(config.id);
    files::create_folder(&folder)?;
    connection::save_credentials(&folder.join(&config.credentials), &admitted.credentials)?;
    config.save(&folder.join(CONFIG_FILE))?;
    files::create_folder(&folder.join(&config.data))?;
    ninecell_node::prepare(&folder.join(&config.data), config.id)?;
    Ok(config.id)
}
