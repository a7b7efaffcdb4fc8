//! Bounds what a server holds for its clients.
//!
//! A request's size is known before it is read, so it is left unread until there is room, and QUIC's flow
//! control makes its sender wait. A reply's size is known only once it exists. So the requests of a client
//! whose replies are backed up are left unread, and the large replies to those under way are declined.
//!
//! Other nodes never wait for room, as the requests that hold it may be waiting for them. They keep few
//! calls open, and read every reply.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Caller;
use crate::frames::SMALL_BYTES_MAX;

/// The large requests of all clients that are being read or answered. One that is larger still goes alone.
pub(crate) const LARGE_REQUESTS_BYTES: usize = 24 << 20;
/// The small requests of one connection that are being answered.
const SMALL_REQUESTS_BYTES: usize = 16 << 20;
/// What a call or a reply takes beyond its body.
const OVERHEAD_BYTES: usize = 1 << 10;
/// Each client may have this many bytes of replies waiting, and more while there is room in the share of all.
pub(crate) const OWN_REPLIES_BYTES: usize = 4 << 20;
pub(crate) const ALL_REPLIES_BYTES: usize = 64 << 20;
const BACKLOG_POLL: Duration = Duration::from_millis(2);

/// What all of a server's clients share.
#[derive(Clone)]
pub(crate) struct Shared {
    large_requests: Arc<Semaphore>,
    reply_bytes: Arc<AtomicUsize>,
}

impl Shared {
    pub(crate) fn new() -> Self {
        Self { large_requests: Arc::new(Semaphore::new(LARGE_REQUESTS_BYTES)), reply_bytes: Arc::default() }
    }
}

/// The load of one connection.
pub(crate) struct Load {
    /// A node has none.
    shared: Option<Shared>,
    small_requests: Arc<Semaphore>,
    reply_bytes: AtomicUsize,
}

/// A reply that has not been written yet.
pub(crate) struct Unsent(Arc<Load>, usize);

impl Load {
    pub(crate) fn new(caller: Caller, shared: Shared) -> Arc<Self> {
        Arc::new(Self {
            shared: (!caller.is_node()).then_some(shared),
            small_requests: Arc::new(Semaphore::new(SMALL_REQUESTS_BYTES)),
            reply_bytes: 0.into(),
        })
    }

    /// Waits until a request of `length` bytes may be read. What it returns is held until the call is answered.
    pub(crate) async fn admit(&self, length: usize) -> Option<OwnedSemaphorePermit> {
        while self.is_backed_up() {
            tokio::time::sleep(BACKLOG_POLL).await;
        }
        let shared = self.shared.as_ref().filter(|_| length > SMALL_BYTES_MAX)?;
        shared.large_requests.clone().acquire_many_owned(length.min(LARGE_REQUESTS_BYTES) as u32).await.ok()
    }

    /// Waits for room for a call that could not be answered at once.
    pub(crate) async fn keep_open(&self, length: usize) -> Option<OwnedSemaphorePermit> {
        let bytes = OVERHEAD_BYTES + if length > SMALL_BYTES_MAX { 0 } else { length };
        self.small_requests.clone().acquire_many_owned(bytes as u32).await.ok()
    }

    /// The reply, unless it is declined.
    pub(crate) fn queue(self: &Arc<Self>, reply: Vec<u8>) -> (Option<Vec<u8>>, Unsent) {
        let reply = Some(reply).filter(|reply| reply.len() <= OVERHEAD_BYTES || !self.is_backed_up());
        let bytes = OVERHEAD_BYTES + reply.as_ref().map_or(0, Vec::len);
        self.counters().for_each(|counter| _ = counter.fetch_add(bytes, Relaxed));
        (reply, Unsent(self.clone(), bytes))
    }

    fn is_backed_up(&self) -> bool {
        self.reply_bytes.load(Relaxed) > OWN_REPLIES_BYTES
            && self.shared.as_ref().is_some_and(|all| all.reply_bytes.load(Relaxed) > ALL_REPLIES_BYTES)
    }

    fn counters(&self) -> impl Iterator<Item = &AtomicUsize> {
        self.shared.iter().map(|shared| &*shared.reply_bytes).chain([&self.reply_bytes])
    }
}

impl Drop for Unsent {
    fn drop(&mut self) {
        self.0.counters().for_each(|counter| _ = counter.fetch_sub(self.1, Relaxed));
    }
}
