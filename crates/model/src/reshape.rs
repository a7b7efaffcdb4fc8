//! The calls that change a region's replicas, or join it with its neighbour.

use serde::{Deserialize, Serialize};

use crate::wire::Route;
use crate::{NodeId, Region, calls};

calls! {
    15: Reseat => Region,
    16: Merge => Region,
}

/// Asks a region's leader to have its replicas on other nodes. The reply comes once the move has begun.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Reseat {
    /// The region.
    pub route: Route,
    /// The nodes, the one that is to lead first. At most one is new, and at most one is left out.
    pub nodes: Vec<NodeId>,
}

/// Asks a region's leader to take in the region that follows it, which is on the same nodes.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Merge {
    /// The region that stays.
    pub left: Route,
    /// The region that ends.
    pub right: Route,
}
