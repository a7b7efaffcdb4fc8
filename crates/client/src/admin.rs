//! Nodes, credentials and placement.

use std::time::{Duration, SystemTime};

use ninecell_model::admin::{
    Deed, Grant, Journal, Order, Overview, Policy, Profile, Role, Standing, Survey, check_lifetime,
};
use ninecell_model::{GrantId, NodeId};
use ninecell_net::Credentials;

use crate::routing::{Admit, Newcomer, Renew, token_digest};
use crate::session::unique;
use crate::{Client, Connection, Error, NodeAddress, Result};

impl Client {
    /// How the cluster is: its nodes, the regions that are in trouble, and its settings.
    pub async fn overview(&self) -> Result<Overview> {
        self.router.ask_meta(&Survey, &mut self.retry()).await
    }

    /// The latest steps that placement took, and why, the oldest first.
    pub async fn journal(&self) -> Result<Vec<Deed>> {
        self.router.ask_meta(&Journal, &mut self.retry()).await
    }

    /// Changes how the cluster runs itself, and returns the result.
    pub async fn change_policy(&self, change: impl FnOnce(&mut Policy)) -> Result<Policy> {
        let mut policy = self.overview().await?.policy;
        change(&mut policy);
        self.order(Order::Adopt(policy)).await.map(|()| policy)
    }

    /// Says whether a node is to hold replicas. Placement then moves them, which [`overview`](Self::overview)
    /// shows. Unless it `is_forced`, this is refused if regions would be left with fewer replicas.
    pub async fn set_standing(&self, node: NodeId, standing: Standing, is_forced: bool) -> Result<()> {
        self.order(Order::Stand { node, standing, is_forced }).await
    }

    /// Lets a new node in, and returns what it needs to run. It takes the place of a silent node that has its
    /// address, which can then never return.
    pub async fn admit_node(&self, profile: Profile) -> Result<Connection> {
        self.admit(Newcomer::Node(profile)).await
    }

    /// Makes credentials for another client, under a name that no others have.
    pub async fn issue(&self, name: &str, role: Role, lifetime: Duration) -> Result<Connection> {
        self.admit(Newcomer::Client { name: name.into(), role, lifetime }).await
    }

    /// Makes a token for HTTP, under a name that no other credentials have. The cluster keeps only its digest.
    pub async fn create_token(&self, name: &str, role: Role, lifetime: Duration) -> Result<String> {
        check_lifetime(lifetime)?;
        let secret = ring::rand::generate::<[u8; 24]>(&ring::rand::SystemRandom::new());
        let secret = secret.map_err(|_| Error::Failed("the system gives no random numbers".into()))?.expose();
        let token = format!("nc_{}", data_encoding::HEXLOWER.encode(&secret));
        let expires = (SystemTime::now() + lifetime).into();
        let grant = Grant { name: name.into(), role, lifetime, expires, token: Some(token_digest(&token)) };
        self.order(Order::Accept(grant)).await.map(|()| token)
    }

    /// Ends the access of a client, on connections that are open too.
    pub async fn revoke(&self, grant: GrantId) -> Result<()> {
        self.order(Order::Revoke(grant)).await
    }

    /// Gets a new key and certificate, and goes on with them. Save the result in place of the connection file.
    pub async fn renew(&self) -> Result<Connection> {
        let credentials = self.router.ask_meta(&Renew(None), &mut self.retry()).await?;
        self.set_credentials(&credentials)?;
        self.connection(credentials).await
    }

    /// The connections to the nodes.
    #[doc(hidden)]
    pub fn network(&self) -> &ninecell_net::Network {
        self.router.network()
    }

    /// Goes on with other credentials. No call is disturbed.
    pub fn set_credentials(&self, credentials: &Credentials) -> Result<()> {
        self.network().set_credentials(credentials).map_err(|error| Error::Failed(error.to_string()))
    }

    /// Gets new credentials for a node whose own have expired while it was down.
    pub async fn renew_node(&self, node: NodeId) -> Result<Credentials> {
        self.router.ask_meta(&Renew(Some(node)), &mut self.retry()).await
    }

    /// A connection with `credentials`, to the nodes that the cluster has now.
    pub async fn connection(&self, credentials: Credentials) -> Result<Connection> {
        let known = self.router.network().nodes();
        let address = |(id, node): (NodeId, crate::NodeOverview)| {
            let own = known.iter().find(|(other, _)| *other == id.0).map(|(_, address)| address.clone());
            NodeAddress { id, address: own.unwrap_or(node.member.profile.address) }
        };
        Ok(Connection { nodes: self.overview().await?.nodes.into_iter().map(address).collect(), credentials })
    }

    async fn admit(&self, newcomer: Newcomer) -> Result<Connection> {
        let call = Admit { newcomer, token: unique() };
        self.connection(self.router.ask_meta(&call, &mut self.retry()).await?).await
    }

    async fn order(&self, order: Order) -> Result<()> {
        self.router.ask_meta(&order, &mut self.retry()).await
    }
}
