//! Calls to nodes and to leaders.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ninecell_model::wire::{Call, Description, Refusal};
use ninecell_model::{NodeId, Region, RegionId, TableMap, codec};
use ninecell_net::{CallError, Lane, Network};
use parking_lot::RwLock;

use super::Retry;
use crate::{Connection, Error, Result};

/// The connections to a cluster, and a guess at each region's leader.
pub struct Router {
    network: Network,
    leaders: RwLock<HashMap<RegionId, NodeId>>,
    has_been_answered: AtomicBool,
}

impl Router {
    /// A router that has not connected yet.
    pub fn new(connection: &Connection) -> Result<Self> {
        let nodes = connection.nodes.iter().map(|node| (node.id.0, node.address.clone()));
        let network = Network::new(&connection.credentials, nodes)
            .map_err(|error| Error::Invalid(error.to_string()))?;
        Ok(Self { network, leaders: RwLock::default(), has_been_answered: false.into() })
    }

    /// The connections.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Every node.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + '_ {
        self.network.nodes().map(NodeId)
    }

    /// Asks one node, once.
    pub async fn ask<C: Call>(&self, node: NodeId, call: &C) -> Result<C::Reply, Refusal> {
        self.ask_in(Lane::Quick, node, call).await
    }

    /// Asks one node, once, in a given lane.
    pub async fn ask_in<C: Call>(&self, lane: Lane, node: NodeId, call: &C) -> Result<C::Reply, Refusal> {
        let mut request = Vec::with_capacity(256);
        request.push(C::METHOD);
        codec::encode_into(&mut request, call);
        let reply = self.network.call(node.0, lane, request).await;
        let reply = reply.map_err(|error| match error {
            CallError::TooLarge(_) => Refusal::Invalid(error.to_string()),
            CallError::Declined => Refusal::Busy(error.to_string()),
            CallError::Unreachable(_) => Refusal::Unreachable(error.to_string()),
        })?;
        codec::decode(&reply).map_err(|error| Refusal::Failed(format!("node {node} sent {error}")))?
    }

    /// Asks the leader of the meta group.
    ///
    /// While that is unknown every node is asked at once, so that a dead one costs no time. If no node has
    /// ever answered, the cluster is taken to be down or the credentials wrong, and there is no retry.
    pub async fn ask_meta<C: Call>(&self, call: &C, retry: &mut Retry) -> Result<C::Reply> {
        loop {
            let known = self.leaders.read().get(&RegionId::META).copied();
            let nodes = self.nodes().filter(|&node| known.is_none_or(|leader| leader == node));
            let mut replies: FuturesUnordered<_> =
                nodes.map(|node| async move { (node, self.ask(node, call).await) }).collect();
            let mut silence = Refusal::Unreachable("no node is configured".into());
            while let Some((node, reply)) = retry.attempt(replies.next()).await? {
                if let Err(refusal @ Refusal::Unreachable(_)) = &reply {
                    silence = refusal.clone();
                } else {
                    self.has_been_answered.store(true, Ordering::Relaxed);
                }
                match reply {
                    Ok(reply) => {
                        self.leaders.write().insert(RegionId::META, node);
                        return Ok(reply);
                    }
                    Err(refusal) => retry.note(refusal)?,
                }
            }
            if !self.has_been_answered.load(Ordering::Relaxed) {
                return Err(silence.into());
            }
            self.leaders.write().remove(&RegionId::META);
            retry.pause().await?;
        }
    }

    /// The node that most likely leads `region`.
    pub fn leader(&self, region: &Region) -> NodeId {
        self.leaders.read().get(&region.id).copied().unwrap_or(region.replicas[0].node)
    }

    /// Revises the guess at the leader of `region`, after `node` refused a request for it.
    pub(super) fn revise(&self, region: &Region, node: NodeId, refusal: &Refusal) {
        let guess = match *refusal {
            Refusal::NotLeader(Some(leader)) => Some(leader),
            Refusal::NotLeader(None) | Refusal::NoReplica | Refusal::Unreachable(_) => {
                let mut from_node = region.nodes().skip_while(|&other| other != node).skip(1);
                from_node.next().or(region.nodes().next())
            }
            _ => None,
        };
        self.leaders.write().extend(guess.map(|leader| (region.id, leader)));
    }

    /// Keeps a description's leaders, and returns its map.
    pub(crate) fn absorb(&self, description: Description) -> TableMap {
        self.leaders.write().extend(description.leaders);
        description.map
    }
}
