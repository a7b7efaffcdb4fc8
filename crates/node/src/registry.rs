//! Who belongs to the cluster, and its settings. The meta group has the truth, and every node keeps a copy on
//! disk, so that it can find its peers and refuse those who were shut out before it has heard from anyone.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use ninecell_client::routing::{Newcomer, token_digest};
use ninecell_model::admin::{
    Addresses, FORMATS, Grant, Member, Order, Policy, Profile, Role, Standing, check_label, check_lifetime,
};
use ninecell_model::wire::Refusal;
use ninecell_model::{GrantId, InputError, NodeId, Time, invalid};
use ninecell_net::{Caller, Identity};
use serde::{Deserialize, Serialize};

const NODES_MAX: usize = 10_000;
const GRANTS_MAX: usize = 10_000;

/// The grant of the connection file with which a cluster is founded.
pub(crate) const FIRST_GRANT: GrantId = GrantId(1);

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Registry {
    /// Rises with each change. It is zero on a new node that has heard nothing yet.
    pub(crate) generation: u64,
    /// Nothing may be written or sent in a later format than this.
    pub(crate) format: u32,
    pub(crate) nodes: BTreeMap<NodeId, Member>,
    pub(crate) grants: BTreeMap<GrantId, Grant>,
    pub(crate) policy: Policy,
    last_node: NodeId,
    last_grant: GrantId,
}

impl Registry {
    /// The founders are numbered from 1.
    pub(crate) fn new(founders: &[Profile], lifetime: Duration, now: Time) -> Result<Self, InputError> {
        let mut registry = Self { generation: 1, format: *FORMATS.end(), ..Self::default() };
        let admin = Newcomer::Client { name: "admin".into(), role: Role::Admin, lifetime };
        for newcomer in founders.iter().cloned().map(Newcomer::Node).chain([admin]) {
            registry.admit(&newcomer, now)?;
        }
        Ok(registry)
    }

    pub(crate) fn addresses(&self) -> Addresses {
        let nodes = self.nodes.iter().map(|(&id, member)| (id, member.profile.address.clone())).collect();
        Addresses { generation: self.generation, last: self.last_node, nodes }
    }

    pub(crate) fn has_removed(&self, node: NodeId) -> bool {
        node <= self.last_node && !self.nodes.contains_key(&node)
    }

    pub(crate) fn node_at(&self, address: &str) -> Option<NodeId> {
        self.nodes.iter().find(|(_, member)| member.profile.address == address).map(|(&id, _)| id)
    }

    /// What a caller may do. A node may do all that an admin may.
    pub(crate) fn role_of(&self, caller: Caller) -> Result<Role, Refusal> {
        let denied = |cause: &str| Err(Refusal::Denied(cause.into()));
        match caller.identity {
            Identity::Node(node) if self.has_removed(NodeId(node)) => {
                denied("the node was removed from its cluster")
            }
            Identity::Node(_) => Ok(Role::Admin),
            Identity::Client(_) if caller.expires <= SystemTime::now() => {
                denied("the certificate has expired; an admin can issue another")
            }
            Identity::Client(grant) => match self.grants.get(&GrantId(grant)) {
                Some(grant) => Ok(grant.role),
                None if grant <= self.last_grant.0 => denied("the credentials have been revoked"),
                None => Err(Refusal::Busy("the node has not heard of these credentials yet".into())),
            },
        }
    }

    /// Refuses a node that cannot speak the cluster's format.
    pub(crate) fn check_format(&self, profile: &Profile) -> Result<(), InputError> {
        let (formats, format) = (&profile.formats, self.format);
        if self.generation == 0 || formats.contains(&format) {
            return Ok(());
        }
        let advice = if format > *formats.end() {
            "run a later release"
        } else {
            "upgrade by way of an earlier release"
        };
        let (first, last) = (formats.start(), formats.end());
        Err(invalid!("the cluster uses format {format}, and this build has {first} to {last}; {advice}"))
    }

    /// Returns the newcomer's number.
    pub(crate) fn admit(&mut self, newcomer: &Newcomer, now: Time) -> Result<u64, InputError> {
        match newcomer {
            Newcomer::Node(profile) => {
                self.check_profile(profile)?;
                if self.nodes.len() >= NODES_MAX {
                    return Err(invalid!("a cluster has at most {NODES_MAX} nodes"));
                }
                self.nodes.retain(|_, member| member.profile.address != profile.address);
                self.last_node = self.last_node.next();
                self.nodes.insert(
                    self.last_node,
                    Member { profile: profile.clone(), standing: Standing::Serving, is_dead: false },
                );
                Ok(self.last_node.0.into())
            }
            &Newcomer::Client { ref name, role, lifetime } => {
                let expires = Time(now.0.saturating_add(lifetime.as_micros() as i64));
                self.grant(Grant { name: name.clone(), role, lifetime, expires, token: None })
            }
        }
    }

    fn grant(&mut self, grant: Grant) -> Result<u64, InputError> {
        let name = &grant.name;
        check_label("a name", name).and(check_lifetime(grant.lifetime))?;
        if self.grants.values().any(|other| other.name == *name) {
            return Err(invalid!(
                "there are credentials for {name:?} already; revoke them, or choose another name"
            ));
        }
        if self.grants.len() >= GRANTS_MAX {
            return Err(invalid!("a cluster has at most {GRANTS_MAX} credentials; revoke some"));
        }
        self.last_grant = self.last_grant.next();
        self.grants.insert(self.last_grant, grant);
        Ok(self.last_grant.0)
    }

    /// What the holder of a token may do. Only digests are compared, so the time that it takes tells nothing.
    pub(crate) fn role_of_token(&self, token: &str) -> Option<Role> {
        let digest = Some(token_digest(token));
        let grant = self.grants.values().find(|grant| grant.token == digest)?;
        (grant.expires > SystemTime::now().into()).then_some(grant.role)
    }

    pub(crate) fn obey(&mut self, order: &Order) -> Result<(), InputError> {
        match *order {
            Order::Stand { node, standing, .. } => {
                let mut others = self.nodes.iter().filter(|(id, _)| **id != node);
                if standing != Standing::Serving
                    && others.all(|(_, other)| other.standing != Standing::Serving)
                {
                    return Err(invalid!("no other node could take the replicas of node {node}"));
                }
                let is_gone = standing == Standing::Leaving && self.has_removed(node);
                match self.nodes.get_mut(&node) {
                    Some(member) => member.standing = standing,
                    None if is_gone => {}
                    None => return Err(invalid!("the cluster has no node {node}")),
                }
            }
            Order::Accept(ref grant) if self.grants.values().any(|other| other == grant) => {}
            Order::Accept(ref grant) => drop(self.grant(grant.clone())?),
            Order::Revoke(id) => {
                let is_admin = |grant: &Grant| grant.role == Role::Admin && grant.token.is_none();
                if !self.grants.iter().any(|(&other, grant)| other != id && is_admin(grant)) {
                    return Err(invalid!("these are the only credentials of an admin; issue others first"));
                }
                self.grants.remove(&id);
            }
            Order::Adopt(policy) => self.policy = policy.check().map(|()| policy)?,
        }
        Ok(())
    }

    pub(crate) fn update(&mut self, node: NodeId, profile: &Profile) -> Result<(), InputError> {
        self.check_profile(profile)?;
        self.nodes
            .entry(node)
            .and_modify(|member| (member.profile, member.is_dead) = (profile.clone(), false));
        self.agree_on_format();
        Ok(())
    }

    pub(crate) fn remove(&mut self, node: NodeId) {
        self.nodes.retain(|&id, member| id != node || member.standing != Standing::Leaving);
        self.agree_on_format();
    }

    /// It only rises, as data in the later format may exist from then on.
    fn agree_on_format(&mut self) {
        let shared = self.nodes.values().map(|member| *member.profile.formats.end()).min();
        self.format = self.format.max(shared.unwrap_or_default());
    }

    fn check_profile(&self, profile: &Profile) -> Result<(), InputError> {
        check_label("an address", &profile.address)?;
        profile.zone.iter().try_for_each(|zone| check_label("a zone", zone))?;
        self.check_format(profile)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_format_rises_once_every_node_has_the_next_and_then_shuts_older_builds_out() {
        let build = |node: u32, formats| Profile { formats, ..Profile::new(format!("db{node}:1"), None) };
        let mut registry =
            Registry::new(&[1, 2, 3].map(|node| build(node, 1..=1)), Duration::from_secs(60), Time(0))
                .unwrap();
        for (node, formats, agreed) in
            [(1, 1..=2, 1), (2, 1..=3, 1), (1, 1..=1, 1), (1, 1..=2, 1), (3, 1..=2, 2)]
        {
            registry.update(NodeId(node), &build(node, formats)).unwrap();
            assert_eq!(registry.format, agreed);
        }
        let fault = registry.admit(&Newcomer::Node(build(4, 1..=1)), Time(0)).unwrap_err().0;
        assert_eq!(fault, "the cluster uses format 2, and this build has 1 to 1; run a later release");
        assert!(registry.update(NodeId(1), &build(1, 1..=1)).is_err());
        assert!(registry.check_format(&build(1, 3..=4)).unwrap_err().0.contains("an earlier release"));
    }
}
