//! The meta group's leader lets nodes and clients in and out.

use ninecell_client::routing::{Admit, Newcomer, Renew};
use ninecell_model::admin::{Deed, Health, Order, REPLICAS, Role, Standing};
use ninecell_model::wire::Refusal;
use ninecell_model::{GrantId, NodeId, invalid};
use ninecell_net::{Caller, Credentials, Identity};

use crate::catalog::Catalog;
use crate::census::Census;
use crate::host::Host;
use crate::protocol::MetaCommand;
use crate::{expiry, meta, service};

pub(crate) async fn admit(host: &Host, call: Admit) -> Result<Credentials, Refusal> {
    let is_node = matches!(call.newcomer, Newcomer::Node(_));
    if let Newcomer::Node(profile) = &call.newcomer {
        let check = |catalog: &Catalog, census: &mut Census| {
            catalog
                .registry
                .node_at(&profile.address)
                .map_or(Ok(()), |old| check_silent(catalog, census, old))
        };
        meta::survey(host, check).await?;
    }
    let number = meta::propose_named(host, MetaCommand::Admit(call, expiry::now())).await?;
    meta::nudge_all(host).await;
    issue(host, if is_node { Identity::Node(number as u32) } else { Identity::Client(number) }).await
}

pub(crate) async fn renew(
    host: &Host,
    caller: Caller,
    role: Role,
    Renew(node): Renew,
) -> Result<Credentials, Refusal> {
    if let Some(node) = node {
        service::permit(role, Role::Admin)?;
        meta::survey(host, |catalog, census| check_silent(catalog, census, node)).await?;
        let (what, why) = (format!("issue a certificate for node {node}"), "an admin asked for it".into());
        meta::propose(host, MetaCommand::Record(vec![Deed { time: expiry::now(), what, why }])).await?;
    }
    let identity = node.map_or(caller.identity, |node| Identity::Node(node.0));
    let credentials = issue(host, identity).await?;
    if let (Identity::Client(grant), Ok(holder)) = (identity, credentials.holder()) {
        meta::propose(host, MetaCommand::Extend(GrantId(grant), holder.expires.into())).await?;
    }
    Ok(credentials)
}

/// A node that has stopped a moment ago still counts as up, so the caller is told to keep trying.
fn check_silent(catalog: &Catalog, census: &Census, node: NodeId) -> Result<(), Refusal> {
    let is_silent = census.is_complete() && census.health(node, &catalog.registry) != Health::Up;
    is_silent.then_some(()).ok_or_else(|| Refusal::Busy(format!("node {node} is still running")))
}

/// Signs a certificate for one who is in the registry now.
async fn issue(host: &Host, identity: Identity) -> Result<Credentials, Refusal> {
    let (authority, registry) =
        meta::read(host, |own| Ok((own.authority.clone(), own.registry.clone()))).await?;
    let lifetime = match identity {
        Identity::Node(node) if registry.nodes.contains_key(&NodeId(node)) => registry.policy.node_lifetime,
        Identity::Node(node) => return Err(invalid!("the cluster has no node {node}").into()),
        Identity::Client(grant) => {
            let grant = registry.grants.get(&GrantId(grant));
            grant.ok_or_else(|| Refusal::Denied("the credentials have been revoked".into()))?.lifetime
        }
    };
    authority.issue(identity, lifetime).map_err(|error| Refusal::Failed(error.to_string()))
}

pub(crate) async fn order(host: &Host, order: Order) -> Result<(), Refusal> {
    if let Order::Stand { node, standing: Standing::Draining | Standing::Leaving, is_forced: false } = order {
        let check = |catalog: &Catalog, census: &mut Census| {
            let mut serving = census.sites(&catalog.registry);
            serving.retain(|site| site.member.standing == Standing::Serving);
            let others = serving.iter().filter(|site| site.id != node && site.health != Health::Dead).count();
            if serving.iter().any(|site| site.id == node) && (1..REPLICAS).contains(&others) {
                let fault = invalid!(
                    "without node {node}, regions could have only {others} of {REPLICAS} replicas; add a node first, or force it"
                );
                return Err(fault.into());
            }
            Ok(())
        };
        meta::survey(host, check).await?;
    }
    meta::propose(host, MetaCommand::Order(order)).await?;
    meta::nudge_all(host).await;
    Ok(())
}
