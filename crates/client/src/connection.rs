//! The connection file.

use std::path::Path;

use ninecell_model::NodeId;
use ninecell_net::Credentials;
use serde::{Deserialize, Serialize};

use crate::{Error, Result};

/// Where a cluster's nodes are, and the credentials that they accept.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Connection {
    /// Every node.
    pub nodes: Vec<NodeAddress>,
    /// The certificates and the private key.
    pub credentials: Credentials,
}

/// Where one node listens.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NodeAddress {
    /// The node.
    pub id: NodeId,
    /// Its `host:port`, for UDP.
    pub address: String,
}

impl Connection {
    /// The name of the connection file in a cluster's folder.
    pub const FILE_NAME: &str = "client.toml";

    /// Reads a connection file, or the one in a cluster's folder.
    pub fn load(path: &Path) -> Result<Self> {
        let file = if path.is_dir() { path.join(Self::FILE_NAME) } else { path.to_owned() };
        let text = std::fs::read_to_string(&file)
            .map_err(|error| Error::Invalid(format!("there is no cluster at {}: {error}", file.display())))?;
        // The error's own rendering quotes the line at fault, which may be part of the private key.
        toml::from_str(&text).map_err(|error| {
            Error::Invalid(format!("{} is not a connection file: {}", file.display(), error.message()))
        })
    }
}
