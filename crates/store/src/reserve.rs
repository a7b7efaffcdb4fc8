//! Space that is set aside for when the disk is full.
//!
//! Another process can fill a disk in one go, so free space cannot be counted on, and the reserve is a file.
//! It is given up a slice at a time, to the very change that found no room, so that the other process gets
//! little of it. Segments may use the first half, deletes the next quarter, and the last is for votes and drops.

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{Disk, DiskFile, Result, StoreError};

const NAME: &str = "reserve";
/// The reserve is an eighth of a small disk, and no more than this.
const BYTES_MAX: u64 = 64 << 20;
const SLICE_BYTES: u64 = 64 << 10;
/// After a change has failed, the disk counts as full for this long, whatever its free space.
const REFUSAL_MEMORY: Duration = Duration::from_secs(2);

/// How much room a disk has, from the least to the most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Room {
    /// What is left of the reserve is for votes and drops.
    Spent,
    /// The disk is full, but the reserve allows for deletes.
    Short,
    /// The reserve is whole, and at least as much again is free.
    #[default]
    Ample,
}

pub(crate) struct Reserve {
    disk: Arc<dyn Disk>,
    stock: Mutex<Stock>,
    level: Mutex<Level>,
}

/// How full a disk is, as of the last survey or of a later change that found no room.
#[derive(Debug, Clone, Copy, Default)]
pub struct Level {
    /// The verdict.
    pub room: Room,
    /// What can be written without the reserve.
    pub free_bytes: u64,
    /// How large a segment could be written, with its share of the reserve.
    pub spare_bytes: u64,
}

#[derive(Default)]
struct Stock {
    file: Option<Box<dyn DiskFile>>,
    bytes: u64,
    wanted_bytes: u64,
    refused_at: Option<Instant>,
}

impl Reserve {
    pub(crate) fn new(disk: Arc<dyn Disk>) -> Self {
        Self { disk, stock: Mutex::default(), level: Mutex::default() }
    }

    pub(crate) fn level(&self) -> Level {
        *self.level.lock()
    }

    pub(crate) fn survey(&self) -> Result<()> {
        let (mut stock, space) = (self.stock.lock(), self.disk.space()?);
        stock.wanted_bytes = BYTES_MAX.min(space.total_bytes / 8);
        match self.top_up(&mut stock, space.free_bytes) {
            Ok(()) | Err(StoreError::Full(_)) => self.judge(&stock),
            Err(error) => Err(error),
        }
    }

    /// Frees space for a change of `bytes` that found none. Returns false if there is no more to give it.
    pub(crate) fn lend(&self, bytes: u64, is_segment: bool) -> Result<bool> {
        let mut stock = self.stock.lock();
        let floor = if is_segment { stock.wanted_bytes / 2 } else { 0 };
        let left = stock.bytes.saturating_sub(bytes + SLICE_BYTES).max(floor);
        let lent = stock.file.as_ref().filter(|_| left < stock.bytes).map(|file| file.truncate(left));
        let is_lent = lent.transpose()?.is_some();
        if is_lent {
            stock.bytes = left;
        } else {
            stock.refused_at = Some(Instant::now());
        }
        self.judge(&stock).map(|()| is_lent)
    }

    fn top_up(&self, stock: &mut Stock, free_bytes: u64) -> Result<()> {
        let file = match &mut stock.file {
            Some(file) => file,
            none => {
                let file = none.insert(self.disk.open(NAME).or_else(|_| self.disk.create(NAME))?);
                stock.bytes = file.size()?;
                file
            }
        };
        let length = stock.wanted_bytes.min(stock.bytes + free_bytes / SLICE_BYTES * SLICE_BYTES);
        if length > stock.bytes {
            let allocated = file.allocate(length);
            stock.bytes = file.size()?;
            allocated?;
        }
        Ok(())
    }

    fn judge(&self, stock: &Stock) -> Result<()> {
        let (free_bytes, wanted) = (self.disk.space()?.free_bytes, stock.wanted_bytes);
        let was_refused = stock.refused_at.is_some_and(|at| at.elapsed() < REFUSAL_MEMORY);
        let mut level = self.level.lock();
        // It takes more to recover than to stay well, so that a disk at the limit does not flap.
        let margin = if level.room == Room::Ample { wanted } else { wanted + wanted / 4 };
        let room = if stock.bytes >= wanted && free_bytes >= margin && !was_refused {
            Room::Ample
        } else if stock.bytes > wanted / 4 {
            Room::Short
        } else {
            Room::Spent
        };
        *level =
            Level { room, free_bytes, spare_bytes: (free_bytes + stock.bytes).saturating_sub(wanted / 2) };
        Ok(())
    }
}
