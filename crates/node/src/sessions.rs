//! What an id region remembers of recent writes, so that a retry is answered and not applied again.
//!
//! This is replicated state. Both halves of a split inherit all of it, and a merge keeps that of both sides.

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
    /// The verdicts of each write that may still be retried, by its number and its first slot. After a merge,
    /// several slices of one write can come here.
    outcomes: BTreeMap<(u64, u32), Vec<Verdict>>,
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
        let mut earlier = session.outcomes.range((request.sequence, 0)..=(request.sequence, first_slot));
        let (&(_, first_applied), verdicts) = earlier.next_back()?;
        let rest = verdicts.get((first_slot - first_applied) as usize..).filter(|rest| !rest.is_empty())?;
        let slice = rest.get(..rows).map(<[Verdict]>::to_vec);
        Some(slice.ok_or_else(|| Refusal::Invalid("a retry has other rows than its write".into())))
    }

    pub(crate) fn record(&mut self, request: RequestId, first_slot: u32, verdicts: Vec<Verdict>) {
        let session = self.by_id.entry(request.session).or_default();
        session.last_write_ms = self.clock_ms;
        session.floor = session.floor.max(request.floor);
        session.outcomes.insert((request.sequence, first_slot), verdicts);
        while let Some(oldest) =
            session.outcomes.first_entry().filter(|oldest| oldest.key().0 < session.floor)
        {
            oldest.remove();
        }
    }

    /// The two clocks have nothing in common, so the time of the other's sessions begins again.
    pub(crate) fn absorb(&mut self, other: Self) {
        for (id, theirs) in other.by_id {
            let session = self.by_id.entry(id).or_default();
            (session.last_write_ms, session.floor) = (self.clock_ms, session.floor.max(theirs.floor));
            session.outcomes.extend(theirs.outcomes);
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
