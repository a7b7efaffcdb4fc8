//! A client's writes: their names, by which id regions recognise retries, and how many may be under way.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};

use ninecell_model::wire::RequestId;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

/// A client's further writes wait, before their timeouts begin, while this much is under way.
const IN_FLIGHT_BYTES_MAX: usize = 16 << 20;
const WRITE_OVERHEAD_BYTES: usize = 2 << 10;

pub(crate) struct Session {
    id: u128,
    numbers: Mutex<Numbers>,
    in_flight: Semaphore,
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
        Self {
            id: u128::from(unique()) << 64 | u128::from(unique()),
            numbers: Mutex::default(),
            in_flight: Semaphore::new(IN_FLIGHT_BYTES_MAX),
        }
    }

    /// Waits until a write of this size may go.
    pub(crate) async fn room(&self, bytes: usize) -> SemaphorePermit<'_> {
        let bytes = (bytes + WRITE_OVERHEAD_BYTES).min(IN_FLIGHT_BYTES_MAX) as u32;
        self.in_flight.acquire_many(bytes).await.expect("the semaphore is never closed")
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
