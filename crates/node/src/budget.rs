//! Shares out the node's memory.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use tokio::sync::Notify;

/// Three fifths for cached blocks, a quarter for rows that are in no file yet, and the rest for the log.
pub(crate) struct Budget {
    memory_bytes: usize,
    fresh_bytes: AtomicUsize,
    is_waived: AtomicBool,
    freed: Notify,
    /// Wakes the upkeep when writes are waiting for a flush.
    pub(crate) exhausted: Notify,
}

impl Budget {
    pub(crate) fn new(memory_bytes: usize) -> Self {
        Self {
            memory_bytes,
            fresh_bytes: 0.into(),
            is_waived: false.into(),
            freed: Notify::new(),
            exhausted: Notify::new(),
        }
    }

    pub(crate) fn cache_bytes(&self) -> usize {
        self.memory_bytes / 5 * 3
    }

    pub(crate) fn log_bytes(&self) -> usize {
        self.memory_bytes / 20 * 3
    }

    /// What recent changes may take, for the sake of snapshots, and as much again for pinned ones.
    pub(crate) fn history_bytes(&self) -> usize {
        (self.memory_bytes / 16).max(32 << 20)
    }

    /// Flushes begin at half of the allowance, so that they usually end before a write has to wait.
    pub(crate) fn wants_flush(&self) -> bool {
        self.fresh_bytes.load(Ordering::Relaxed) > self.memory_bytes / 8
    }

    /// On a full disk a flush may never come, so nothing waits for one. Entries are refused instead.
    pub(crate) fn waive(&self, is_waived: bool) {
        self.is_waived.store(is_waived, Ordering::Relaxed);
        self.freed.notify_waiters();
    }

    /// Whether the fresh rows take twice their allowance.
    pub(crate) fn is_overdrawn(&self) -> bool {
        self.fresh_bytes.load(Ordering::Relaxed) > self.memory_bytes / 2
    }

    /// Notes that a replica's fresh rows went from one size to another.
    pub(crate) fn account(&self, before: usize, after: usize) {
        self.fresh_bytes.fetch_add(after.wrapping_sub(before), Ordering::Relaxed);
        if after < before {
            self.freed.notify_waiters();
        }
    }

    /// Waits until there is room for more fresh rows. Only the local disk has to work for that.
    pub(crate) async fn room(&self) {
        loop {
            let freed = self.freed.notified();
            if self.fresh_bytes.load(Ordering::Relaxed) <= self.memory_bytes / 4
                || self.is_waived.load(Ordering::Relaxed)
            {
                return;
            }
            self.exhausted.notify_one();
            freed.await;
        }
    }
}
