//! What an id region remembers of recent writes, so that a retry is answered and not applied again.
//!
//! This is replicated state. Both halves of a split inherit all of it.

use std::collections::BTreeMap;

use ninecell_model::wire::{Refusal, RequestId, Verdict};
use serde::{Deserialize, Serialize};

/// Three times as long as a client retries. The region's clock never runs faster than a real one.
const RETENTION_MS: u64 = 15 * 60_000;
const SWEEP_MS: u64 = 60_000;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Sessions {
    clock_ms: u64,
    by_id: BTreeMap<u128, Session>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
struct Session {
    last_write_ms: u64,
    floor: u64,
    /// For each write that may still be retried, its first slot here and its verdicts.
    outcomes: BTreeMap<u64, (u32, Vec<Verdict>)>,
}

impl Sessions {
    /// The reply to a write, or to the `rows` of it from `first_slot` on, if it was seen before.
    pub(crate) fn recall(
        &self,
        request: RequestId,
        first_slot: u32,
        rows: usize,
    ) -> Option<Result<Vec<Verdict>, Refusal>> {
        let session = self.by_id.get(&request.session)?;
        if request.sequence < session.floor {
            return Some(Err(Refusal::Invalid("the client has given this write up".into())));
        }
        let (first_applied, verdicts) = session.outcomes.get(&request.sequence)?;
        let slice = first_slot
            .checked_sub(*first_applied)
            .and_then(|skip| verdicts.get(skip as usize..)?.get(..rows));
        Some(
            slice
                .map(<[Verdict]>::to_vec)
                .ok_or_else(|| Refusal::Invalid("a retry has other rows than its write".into())),
        )
    }

    pub(crate) fn record(&mut self, request: RequestId, first_slot: u32, verdicts: Vec<Verdict>) {
        let session = self.by_id.entry(request.session).or_default();
        session.last_write_ms = self.clock_ms;
        session.floor = session.floor.max(request.floor);
        session.outcomes.insert(request.sequence, (first_slot, verdicts));
        while let Some(oldest) = session.outcomes.first_entry().filter(|oldest| *oldest.key() < session.floor)
        {
            oldest.remove();
        }
    }

    pub(crate) fn advance(&mut self, elapsed_ms: u32) {
        let before = self.clock_ms;
        self.clock_ms += u64::from(elapsed_ms);
        if before / SWEEP_MS < self.clock_ms / SWEEP_MS {
            self.by_id.retain(|_, session| self.clock_ms - session.last_write_ms < RETENTION_MS);
        }
    }
}
