//! Calls to nodes and to leaders.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use ninecell_model::admin::{Addresses, ListNodes};
use ninecell_model::wire::{Call, Description, Refusal};
use ninecell_model::{NodeId, Region, RegionId, TableMap, codec};
use ninecell_net::{CallError, Lane, Network};
use parking_lot::RwLock;
use tokio::time::timeout;

use super::Retry;
use crate::{Connection, Error, Result};

const SUCCESSOR_TIMEOUT: Duration = Duration::from_millis(400);

/// The connections to a cluster, and a guess at each region's leader.
pub struct Router {
    network: Network,
    /// These addresses hold, whatever the nodes say of themselves.
    configured: BTreeMap<NodeId, String>,
    /// The generation of the latest list of nodes, and the last node that it knew of.
    listed: RwLock<(u64, NodeId)>,
    leaders: RwLock<HashMap<RegionId, NodeId>>,
    has_been_answered: AtomicBool,
}

impl Router {
    /// A router that has not connected yet.
    pub fn new(connection: &Connection) -> Result<Self> {
        let nodes = connection.nodes.iter().map(|node| (node.id.0, node.address.clone()));
        let network = Network::new(&connection.credentials, nodes)
            .map_err(|error| Error::Invalid(error.to_string()))?;
        let configured = connection.nodes.iter().map(|node| (node.id, node.address.clone())).collect();
        Ok(Self {
            network,
            configured,
            listed: RwLock::default(),
            leaders: RwLock::default(),
            has_been_answered: false.into(),
        })
    }

    /// The connections.
    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Every node that is known.
    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        self.network.nodes().into_iter().map(|(node, _)| NodeId(node))
    }

    /// Takes in a list of the nodes, if it is later than the last.
    pub fn learn(&self, Addresses { generation, last, mut nodes }: Addresses) {
        let mut listed = self.listed.write();
        if generation > listed.0 {
            let unremoved = self.configured.clone().into_iter();
            let unremoved: Vec<_> =
                unremoved.filter(|(id, _)| *id > last || nodes.contains_key(id)).collect();
            nodes.extend(unremoved);
            self.network.set_nodes(nodes.into_iter().map(|(node, address)| (node.0, address)));
            *listed = (generation, last);
        }
    }

    /// Asks the nodes which nodes there are, until one knows of `wanted`.
    pub async fn discover(&self, wanted: NodeId) {
        let mut replies: FuturesUnordered<_> =
            self.nodes().map(|node| self.ask_known(Lane::Quick, node, &ListNodes)).collect();
        while let Some(reply) = replies.next().await {
            if reply.map(|addresses| self.learn(addresses)).is_ok() && self.listed.read().1 >= wanted {
                return;
            }
        }
    }

    /// Asks whoever is at the known addresses now, as every node may have been replaced by one with another
    /// number. Returns whether that was so.
    async fn find_successors(&self) -> bool {
        let before = self.network.nodes();
        let ask = |(_, address): &(u32, String)| {
            self.network.call_address(address.clone(), vec![ListNodes::METHOD])
        };
        let mut replies: FuturesUnordered<_> = before.iter().map(ask).collect();
        while let Ok(Some(reply)) = timeout(SUCCESSOR_TIMEOUT, replies.next()).await {
            if let Ok(Ok(Ok(addresses))) = reply.map(|reply| codec::decode::<Result<_, Refusal>>(&reply)) {
                self.learn(addresses);
                break;
            }
        }
        self.network.nodes() != before
    }

    /// Asks one node, once.
    pub async fn ask<C: Call>(&self, node: NodeId, call: &C) -> Result<C::Reply, Refusal> {
        self.ask_in(Lane::Quick, node, call).await
    }

    /// Asks one node, once, in a given lane.
    pub async fn ask_in<C: Call>(&self, lane: Lane, node: NodeId, call: &C) -> Result<C::Reply, Refusal> {
        if !self.network.knows(node.0) && node > self.listed.read().1 {
            Box::pin(self.discover(node)).await;
        }
        self.ask_known(lane, node, call).await
    }

    async fn ask_known<C: Call>(&self, lane: Lane, node: NodeId, call: &C) -> Result<C::Reply, Refusal> {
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
            let nodes = known.map_or_else(|| self.nodes().collect(), |leader| vec![leader]);
            let mut replies: FuturesUnordered<_> =
                nodes.into_iter().map(|node| async move { (node, self.ask(node, call).await) }).collect();
            let (mut guide, mut is_answered) = (None, false);
            let mut silence = Refusal::Unreachable("no node is configured".into());
            while let Some((node, reply)) = retry.attempt(replies.next()).await? {
                if let Err(refusal @ Refusal::Unreachable(_)) = &reply {
                    silence = refusal.clone();
                } else {
                    is_answered = true;
                    self.has_been_answered.store(true, Ordering::Relaxed);
                }
                match reply {
                    Ok(reply) => {
                        self.leaders.write().insert(RegionId::META, node);
                        return Ok(reply);
                    }
                    Err(refusal) => {
                        // The meta group may have moved to nodes that came after the connection file.
                        if known.is_none() && matches!(refusal, Refusal::NoReplica | Refusal::NotLeader(_)) {
                            guide = Some(node);
                        }
                        retry.note(refusal)?;
                    }
                }
            }
            if let Some(guide) = guide {
                let addresses = retry.attempt(self.ask(guide, &ListNodes)).await?;
                addresses.into_iter().for_each(|addresses| self.learn(addresses));
            }
            if !is_answered && known.is_none() && retry.attempt(self.find_successors()).await? {
                continue;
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
