//! A cluster's own certificate authority.

use std::fmt;
use std::time::{Duration, SystemTime};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose,
};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde::{Deserialize, Serialize};

use crate::{Context, NetError};

/// A certificate is valid from this long before it was made, for the sake of clocks that are behind.
const BACKDATING: Duration = Duration::from_secs(24 * 3_600);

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
    /// A program that uses the cluster, by the number of its grant.
    Client(u64),
}

/// What a certificate says of whoever has its key.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Caller {
    /// Who it is.
    pub identity: Identity,
    /// When the certificate expires.
    pub expires: SystemTime,
}

impl Caller {
    /// Whether it is a node of the cluster.
    pub fn is_node(&self) -> bool {
        matches!(self.identity, Identity::Node(_))
    }

    /// Reads a certificate. It does not check who signed it.
    pub(crate) fn of(certificate: &CertificateDer<'_>) -> Option<Self> {
        let (_, certificate) = x509_parser::parse_x509_certificate(certificate).ok()?;
        let name = certificate.subject().iter_common_name().next()?.as_str().ok()?;
        let identity = match name.split_once(' ')? {
            ("node", number) => Identity::Node(number.parse().ok()?),
            ("client", number) => Identity::Client(number.parse().ok()?),
            _ => return None,
        };
        Some(Self { identity, expires: certificate.validity().not_after.to_datetime().into() })
    }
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

impl Credentials {
    /// Whom they stand for, and until when.
    pub fn holder(&self) -> Result<Caller, NetError> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes());
        Caller::of(&certificate.context("cannot read the certificate")?)
            .ok_or_else(|| NetError("the certificate is not one of a Ninecell cluster".into()))
    }
}

/// Signs the certificates of one cluster. It holds a private key.
#[derive(Clone, Serialize, Deserialize)]
pub struct Authority {
    certificate: String,
    key: String,
}

impl fmt::Debug for Authority {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Authority").finish_non_exhaustive()
    }
}

impl Authority {
    /// A new authority with a new key.
    pub fn generate() -> Result<Self, NetError> {
        let key = new_key()?;
        let certificate = Self::params()?.self_signed(&key).context("cannot make a certificate")?;
        Ok(Self { certificate: certificate.pem(), key: key.serialize_pem() })
    }

    /// New credentials for `identity`, which last for `lifetime`.
    pub fn issue(&self, identity: Identity, lifetime: Duration) -> Result<Credentials, NetError> {
        use ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
        let (mut params, usages) = match identity {
            Identity::Node(node) => (
                named(&format!("node {node}"), vec![node_name(node), ANY_NODE_NAME.into()])?,
                vec![ClientAuth, ServerAuth],
            ),
            Identity::Client(grant) => (named(&format!("client {grant}"), Vec::new())?, vec![ClientAuth]),
        };
        params.extended_key_usages = usages;
        params.not_before = (SystemTime::now() - BACKDATING).into();
        params.not_after = (SystemTime::now() + lifetime).into();
        let own_key = KeyPair::from_pem(&self.key).context("cannot read the authority's key")?;
        let (issuer, key) = (Issuer::new(Self::params()?, own_key), new_key()?);
        let certificate = params.signed_by(&key, &issuer).context("cannot make a certificate")?.pem();
        Ok(Credentials { authority: self.certificate.clone(), certificate, key: key.serialize_pem() })
    }

    fn params() -> Result<CertificateParams, NetError> {
        let mut params = named("Ninecell cluster authority", Vec::new())?;
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        Ok(params)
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
