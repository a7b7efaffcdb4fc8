//! What is done with a data folder while no node runs in it.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use ninecell_model::admin::Profile;
use ninecell_model::{NodeId, RegionId, Time, codec};
use ninecell_net::{Authority, Credentials, Identity};
use ninecell_store::{Disk, Folder, RowSet, Store};

use crate::catalog::Catalog;
use crate::host::REGISTRY_NAME;
use crate::registry::{FIRST_GRANT, Registry};
use crate::state::{Role, Saved};
use crate::{NodeError, placement};

/// The first state of a new cluster.
#[derive(Debug)]
pub struct Founding {
    registry: Registry,
    authority: Authority,
}

impl Founding {
    /// A cluster whose `founders` are numbered from 1, and whose first admin has certificates that last so long.
    pub fn new(founders: &[Profile], admin_lifetime: Duration) -> Result<Self, NodeError> {
        let registry = Registry::new(founders, admin_lifetime, Time::from(SystemTime::now()));
        Ok(Self {
            registry: registry.map_err(|error| NodeError::Failed(error.0))?,
            authority: Authority::generate()?,
        })
    }

    /// The credentials of the first admin.
    pub fn admin(&self) -> Result<Credentials, NodeError> {
        Ok(self
            .authority
            .issue(Identity::Client(FIRST_GRANT.0), self.registry.grants[&FIRST_GRANT].lifetime)?)
    }

    /// Prepares the data folder of a founder, which must be empty, and returns its credentials.
    pub fn prepare(&self, data: &Path, id: NodeId) -> Result<Credentials, NodeError> {
        self.prepare_on(Arc::new(Folder::create(data)?), id)
    }

    pub(crate) fn prepare_on(&self, disk: Arc<dyn Disk>, id: NodeId) -> Result<Credentials, NodeError> {
        let (store, _) = Store::open(disk, 0)?;
        store.note(REGISTRY_NAME, &self.registry)?;
        let region = placement::meta_region(&Vec::from_iter(self.registry.nodes.keys().copied()));
        if region.replica_on(id).is_some() {
            let catalog = Box::new(Catalog::new(self.registry.clone(), self.authority.clone()));
            store.save(
                RegionId::META,
                Saved::seed(region, None, Role::Meta(catalog)).encode(),
                &RowSet::default(),
            )?;
        }
        store.sign(id)?;
        Ok(self.authority.issue(Identity::Node(id.0), self.registry.policy.node_lifetime)?)
    }
}

/// Whether a data folder is absent or empty.
pub fn is_vacant(data: &Path) -> bool {
    Folder::is_vacant(data)
}

/// Prepares the data folder of a node that a running cluster has admitted. It begins with no replicas.
pub fn prepare(data: &Path, id: NodeId) -> Result<(), NodeError> {
    Ok(Store::open(Arc::new(Folder::create(data)?), 0)?.0.sign(id)?)
}

/// New credentials for `node`, if the folder has a replica of the meta group, and so the key that signs them.
/// This is how a cluster starts again whose certificates have all expired while it was stopped.
pub fn reissue(data: &Path, node: NodeId) -> Result<Option<Credentials>, NodeError> {
    let Some(state) = Store::saved_state(&(Arc::new(Folder::lock(data)?) as _), RegionId::META)? else {
        return Ok(None);
    };
    let Role::Meta(catalog) = codec::decode::<Saved>(&state)?.book.role else { return Ok(None) };
    Ok(Some(catalog.authority.issue(Identity::Node(node.0), catalog.registry.policy.node_lifetime)?))
}
