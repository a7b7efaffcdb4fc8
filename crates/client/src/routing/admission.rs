//! The calls that are answered with credentials.

use std::time::Duration;

use ninecell_model::admin::{Profile, Role};
use ninecell_model::{NodeId, calls};
use ninecell_net::Credentials;
use serde::{Deserialize, Serialize};

calls! {
    34: Admit => Credentials,
    35: Renew => Credentials,
}

/// Asks the meta group to let a node or a client in.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Admit {
    /// Who.
    pub newcomer: Newcomer,
    /// A random number by which a retry is recognised.
    pub token: u64,
}

/// Who is let in.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Newcomer {
    /// A node. It takes the place of a silent one that has its address.
    Node(Profile),
    /// A client.
    Client {
        /// Whom the credentials are for.
        name: String,
        /// What they allow.
        role: Role,
        /// How long each certificate lasts.
        lifetime: Duration,
    },
}

/// Asks the meta group for a new key and certificate: the caller's own, or for an admin, a node's.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Renew(pub Option<NodeId>);

/// What the cluster keeps of a token.
pub fn token_digest(token: &str) -> [u8; 32] {
    ring::digest::digest(&ring::digest::SHA256, token.as_bytes())
        .as_ref()
        .try_into()
        .expect("that is its size")
}
