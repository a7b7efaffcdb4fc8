//! Holds a table's writes back for a moment, so that its regions can be met at one point of its history.

use std::sync::Arc;

use ninecell_model::backup::{Halt, Resume};
use ninecell_model::{Region, RegionKind, Span, Versions};

use super::{Retry, Router, Routes};
use crate::Result;
use crate::session::unique;

/// Id regions whose writes go on when this is dropped, or after [`Halt::LEASE`].
pub struct Halted {
    /// Their versions, all of them delivered.
    pub versions: Versions,
    router: Arc<Router>,
    regions: Vec<Arc<Region>>,
    token: u64,
}

impl Routes {
    /// Halts the id regions that hold `span`.
    pub async fn halt(self: &Arc<Self>, span: Span) -> Result<Halted> {
        let (router, token) = (self.router().clone(), unique());
        let mut halted = Halted { versions: Versions::default(), router, regions: Vec::new(), token };
        let halt = |region: &Region| Halt { route: region.route(), token };
        let mut outcome = Ok(());
        for (_, reply) in self.ask_each(RegionKind::Ids, span, Retry::new(Halt::LEASE / 2), halt).await {
            match reply {
                Ok((region, version)) => {
                    halted.versions.set(&region.span.start, version);
                    halted.regions.push(region);
                }
                Err(error) => outcome = Err(error),
            }
        }
        outcome.map(|()| halted)
    }
}

impl Drop for Halted {
    fn drop(&mut self) {
        for region in self.regions.drain(..) {
            let (router, call) = (self.router.clone(), Resume(region.id, self.token));
            tokio::spawn(async move { router.ask(router.leader(&region), &call).await });
        }
    }
}
