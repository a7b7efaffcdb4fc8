//! Who belongs to a cluster, how it runs itself, and the calls that show and change that.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::limits::NAME_BYTES_MAX;
use crate::{GrantId, InputError, NodeId, RegionId, Time, calls, invalid};

calls! {
    30: ListNodes => Addresses,
    31: Survey => Overview,
    32: Order => (),
    33: Journal => Vec<Deed>,
}

/// The formats of messages, log entries and files that this build can read and write. A cluster uses the
/// highest that all its nodes have, so a release that adds one can be rolled in node by node.
pub const FORMATS: RangeInclusive<u32> = 1..=1;
/// How many replicas a region has, unless the cluster has fewer nodes.
pub const REPLICAS: usize = 3;

const DAY: Duration = Duration::from_secs(24 * 3_600);
/// How long a certificate lasts, unless something else is asked for.
pub const LIFETIME_DEFAULT: Duration = DAY.saturating_mul(365);
/// The longest that one can last.
pub const LIFETIME_MAX: Duration = LIFETIME_DEFAULT.saturating_mul(100);

/// Refuses a lifetime that no certificate should have.
pub fn check_lifetime(lifetime: Duration) -> Result<(), InputError> {
    let is_sane = (Duration::from_secs(5)..=LIFETIME_MAX).contains(&lifetime);
    is_sane.then_some(()).ok_or_else(|| invalid!("a certificate lasts from 5 seconds to 100 years"))
}

/// Refuses a text that cannot be the name of `what`.
pub fn check_label(what: &str, text: &str) -> Result<(), InputError> {
    let is_fit = (1..=NAME_BYTES_MAX).contains(&text.len()) && !text.contains(char::is_control);
    is_fit.then_some(()).ok_or_else(|| invalid!("{what} must be one line of 1 to {NAME_BYTES_MAX} bytes"))
}

/// What a client may do. Each role includes those before it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    /// Runs queries, and sees tables, regions and the cluster's status.
    Reader,
    /// Writes rows, and creates and alters tables.
    Writer,
    /// Drops tables, changes regions, nodes and credentials, and makes checks and backups.
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Reader => "reader",
            Self::Writer => "writer",
            Self::Admin => "admin",
        })
    }
}

impl FromStr for Role {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let mut all = [Self::Reader, Self::Writer, Self::Admin].into_iter();
        all.find(|role| role.to_string().eq_ignore_ascii_case(text))
            .ok_or_else(|| invalid!("the roles are reader, writer and admin"))
    }
}

/// What the cluster knows of one client's credentials.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    /// Whom they are for. No other grant has this name.
    pub name: String,
    /// What they allow.
    pub role: Role,
    /// How long each certificate lasts.
    pub lifetime: Duration,
    /// When the latest certificate expires.
    pub expires: Time,
    /// The SHA-256 of the token, if the credentials are one for HTTP and no certificate.
    pub token: Option<[u8; 32]>,
}

/// What a node says of itself.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    /// Its `host:port`, for UDP.
    pub address: String,
    /// Nodes that can fail together name the same zone.
    pub zone: Option<String>,
    /// Its [`FORMATS`].
    pub formats: RangeInclusive<u32>,
}

impl Profile {
    /// A node of this build.
    pub fn new(address: String, zone: Option<String>) -> Self {
        Self { address, zone, formats: FORMATS }
    }
}

/// Whether a node is to hold replicas.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Standing {
    /// It takes its share.
    Serving,
    /// Its replicas go elsewhere, and it stays in the cluster.
    Draining,
    /// Its replicas go elsewhere, and then it is removed.
    Leaving,
}

/// A node of the cluster.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// What it says of itself.
    pub profile: Profile,
    /// Whether it is to hold replicas.
    pub standing: Standing,
    /// Whether it was found [dead](Health::Dead), and has not reported since.
    pub is_dead: bool,
}

/// Whether a node is heard from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Health {
    /// It has reported in the last seconds.
    Up,
    /// It has not.
    Silent,
    /// It has not for [`Policy::dead_after`].
    Dead,
}

/// How a cluster runs itself.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Policy {
    /// Whether regions are left as they are, even those that lack replicas.
    pub is_paused: bool,
    /// A larger region is split.
    pub split_bytes: u64,
    /// A region with more requests a second than this is hot.
    pub hot_requests: u32,
    /// Small neighbours are merged once they have been cold for this long.
    pub merge_after: Duration,
    /// A node that is silent for this long has its replicas rebuilt elsewhere.
    pub dead_after: Duration,
    /// The most bytes a second that a node sends as copies of its replicas.
    pub copy_bytes: u64,
    /// How long the certificates of nodes last.
    pub node_lifetime: Duration,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            is_paused: false,
            split_bytes: 256 << 20,
            hot_requests: 300,
            merge_after: Duration::from_secs(600),
            dead_after: Duration::from_secs(300),
            copy_bytes: 64 << 20,
            node_lifetime: LIFETIME_DEFAULT,
        }
    }
}

impl Policy {
    /// Refuses settings with which a cluster cannot work.
    pub fn check(&self) -> Result<(), InputError> {
        let faults = [
            (self.split_bytes < 64 << 10, "regions cannot be split below 64KiB"),
            (self.hot_requests < 10, "a region is not hot below 10 requests a second"),
            (self.merge_after < Duration::from_secs(1), "regions must be cold for at least a second"),
            (self.dead_after < Duration::from_secs(5), "a node is not dead before 5 seconds"),
            (self.copy_bytes < 64 << 10, "copies need at least 64KiB a second"),
        ];
        match faults.into_iter().find(|(is_at_fault, _)| *is_at_fault) {
            Some((_, fault)) => Err(invalid!("{fault}")),
            None => check_lifetime(self.node_lifetime),
        }
    }
}

/// Asks any node where the nodes are.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ListNodes;

/// Where the nodes are.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Addresses {
    /// Of two lists, the one with the higher number is the later.
    pub generation: u64,
    /// A node up to this one that is not listed has been removed.
    pub last: NodeId,
    /// The `host:port` of each.
    pub nodes: BTreeMap<NodeId, String>,
}

/// Asks the meta group how the cluster is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Survey;

/// How a cluster is.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Overview {
    /// The nodes.
    pub nodes: BTreeMap<NodeId, NodeOverview>,
    /// How many regions there are, the meta group included.
    pub regions: usize,
    /// How many of them are moving a replica.
    pub moving: usize,
    /// The regions that lack replicas or a leader.
    pub troubles: Vec<Trouble>,
    /// How it runs itself.
    pub policy: Policy,
    /// The one of the [`FORMATS`] that it uses.
    pub format: u32,
    /// The clients' credentials. Only an admin is told.
    pub grants: BTreeMap<GrantId, Grant>,
}

/// A node, as the meta group sees it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct NodeOverview {
    /// What it is.
    pub member: Member,
    /// Whether it is heard from.
    pub health: Health,
    /// How many regions have a replica on it.
    pub replicas: usize,
}

/// A region that lacks replicas or a leader.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trouble {
    /// The region.
    pub region: RegionId,
    /// Its table. The meta group has none.
    pub table: Option<String>,
    /// Whether a leader has reported lately.
    pub has_leader: bool,
    /// How many of its replicas are on nodes that are up.
    pub replicas: usize,
    /// How many it should have.
    pub wanted: usize,
}

impl fmt::Display for Trouble {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.table {
            Some(table) => write!(f, "region {} of table {table:?} has ", self.region)?,
            None => f.write_str("the meta group has ")?,
        }
        let leader = if self.has_leader { "" } else { "no leader, and " };
        write!(f, "{leader}{} of {} replicas up", self.replicas, self.wanted)
    }
}

/// Asks the meta group for a change. Each can be repeated without harm.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Order {
    /// Changes whether a node is to hold replicas.
    Stand {
        /// The node.
        node: NodeId,
        /// What it is to do.
        standing: Standing,
        /// Whether regions may be left with fewer replicas.
        is_forced: bool,
    },
    /// Lets the holder of a token use HTTP.
    Accept(Grant),
    /// Ends a client's access.
    Revoke(GrantId),
    /// Changes how the cluster runs itself.
    Adopt(Policy),
}

/// Asks the meta group what placement has done lately, the oldest first.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Journal;

/// A step that placement took.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Deed {
    /// When.
    pub time: Time,
    /// What it did.
    pub what: String,
    /// Why.
    pub why: String,
}
