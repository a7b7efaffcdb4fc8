//! Decides where replicas go, which of them lead, and which regions split or merge. These are pure functions.

mod first;
mod planner;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use ninecell_model::admin::{Health, Member, Policy, Standing};
use ninecell_model::wire::Route;
use ninecell_model::{NodeId, Region};

pub(crate) use self::first::{first_regions, meta_region, right_replicas};
pub(crate) use self::planner::plan;
use crate::protocol::Middle;

/// All that placement goes by.
#[derive(Debug, Clone)]
pub(crate) struct Cluster {
    pub(crate) sites: Vec<Site>,
    /// Those of each table and kind are together, in key order.
    pub(crate) shards: Vec<Shard>,
    pub(crate) policy: Policy,
    /// Whether the loads were measured since the last step that changed them.
    pub(crate) is_load_known: bool,
}

/// A node.
#[derive(Debug, Clone)]
pub(crate) struct Site {
    pub(crate) id: NodeId,
    pub(crate) member: Member,
    pub(crate) health: Health,
    /// Whether it is full, about to stop, or cannot be called.
    pub(crate) is_closed: bool,
}

/// A region.
#[derive(Debug, Clone)]
pub(crate) struct Shard {
    pub(crate) region: Arc<Region>,
    pub(crate) bytes: u64,
    /// Requests a second.
    pub(crate) load: f64,
    /// Whether its leader has just reported it as it is here, and is not changing it.
    pub(crate) is_ready: bool,
    pub(crate) has_divisible_load: bool,
    /// Whether it has had few requests for as long as the policy asks.
    pub(crate) is_cold: bool,
}

/// Something to do to one shard, and the reason.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Step {
    pub(crate) shard: usize,
    pub(crate) action: Action,
    pub(crate) why: String,
    pub(crate) is_for_load: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Action {
    /// The nodes that it is to be on, the leader first.
    Reseat(Vec<NodeId>),
    Split(Middle),
    /// With the shard that follows.
    Merge(Route),
}

/// A node that names no zone is in one of its own.
type Zone<'a> = Result<&'a str, NodeId>;

impl Site {
    /// Whether it can be given replicas and leaders.
    fn is_open(&self) -> bool {
        self.is_working() && !self.is_closed
    }

    fn is_working(&self) -> bool {
        self.health == Health::Up && self.member.standing == Standing::Serving
    }

    fn zone(&self) -> Zone<'_> {
        self.member.profile.zone.as_deref().ok_or(self.id)
    }
}
