//! Names for writes, by which id regions recognise retries.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use ninecell_model::wire::RequestId;
use parking_lot::Mutex;

pub(crate) struct Session {
    id: u128,
    numbers: Mutex<Numbers>,
}

#[derive(Default)]
struct Numbers {
    last: u64,
    open: BTreeSet<u64>,
}

/// A write that may still be retried. Once it is dropped, regions may forget its outcome.
pub(crate) struct OpenWrite<'a> {
    session: &'a Session,
    pub(crate) id: RequestId,
}

/// A number that no other client will draw. The standard hasher's keys come from the system's generator.
pub(crate) fn unique() -> u64 {
    RandomState::new().hash_one(())
}

impl Session {
    pub(crate) fn new() -> Self {
        Self { id: u128::from(unique()) << 64 | u128::from(unique()), numbers: Mutex::default() }
    }

    pub(crate) fn open(&self) -> OpenWrite<'_> {
        let mut numbers = self.numbers.lock();
        numbers.last += 1;
        let sequence = numbers.last;
        numbers.open.insert(sequence);
        let floor = numbers.open.first().copied().unwrap_or(sequence);
        OpenWrite { session: self, id: RequestId { session: self.id, sequence, floor } }
    }
}

impl Drop for OpenWrite<'_> {
    fn drop(&mut self) {
        self.session.numbers.lock().open.remove(&self.id.sequence);
    }
}
