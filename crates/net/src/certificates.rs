//! A cluster's own certificate authority.

use std::fmt;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DistinguishedName, DnType, ExtendedKeyUsagePurpose,
    IsCa, KeyPair, KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

use crate::{Context, NetError};

/// Every node's certificate has this name, and no client's does.
pub(crate) const ANY_NODE_NAME: &str = "node.ninecell";

/// The name that only this node's certificate has.
pub(crate) fn node_name(node: u32) -> String {
    format!("n{node}.{ANY_NODE_NAME}")
}

/// Whom a certificate stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Identity {
    /// The node with this number.
    Node(u32),
    /// A program that uses the cluster.
    Client,
}

/// What one process needs to prove itself and to check others, all in PEM.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Credentials {
    /// The certificate of the cluster's authority.
    pub authority: String,
    /// This process's certificate.
    pub certificate: String,
    /// This process's private key.
    pub key: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

/// Signs the certificates of one cluster.
pub struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// A new authority with a new key.
    pub fn generate() -> Result<Self, NetError> {
        let mut params = named("Ninecell cluster authority", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        CertifiedIssuer::self_signed(params, new_key()?).map(Self).context("cannot make a certificate")
    }

    /// The authority's own certificate and private key, in PEM.
    pub fn to_pem(&self) -> String {
        self.0.pem() + &self.0.key().serialize_pem()
    }

    /// New credentials for `identity`.
    pub fn issue(&self, identity: Identity) -> Result<Credentials, NetError> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let (names, usages) = match identity {
            Identity::Node(node) => {
                (vec![node_name(node), ANY_NODE_NAME.into()], vec![ClientAuth, ServerAuth])
            }
            Identity::Client => (vec!["client.ninecell".into()], vec![ClientAuth]),
        };
        let mut params = named(&names[0].clone(), names)?;
        params.extended_key_usages = usages;
        let key = new_key()?;
        let certificate = params.signed_by(&key, &self.0).context("cannot make a certificate")?;
        Ok(Credentials { authority: self.0.pem(), certificate: certificate.pem(), key: key.serialize_pem() })
    }
}

fn named(common_name: &str, names: Vec<String>) -> Result<CertificateParams, NetError> {
    let mut params = CertificateParams::new(names).context("cannot make a certificate")?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    Ok(params)
}

/// A short command spends most of its time in the handshake, and Ed25519 is the quickest there.
fn new_key() -> Result<KeyPair, NetError> {
    KeyPair::generate_for(&rcgen::PKCS_ED25519).context("cannot make a key")
}
