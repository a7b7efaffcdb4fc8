//! The cost model of Jindal, Palatinus, Pavlov and Dittrich, "A Comparison of Knives for Bread Slicing".
//!
//! A query scans every family that holds one of its columns. Those families divide one buffer by their
//! widths, and each pays a seek whenever its share runs dry. So wide families waste transfer, and many
//! families waste seeks.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub};

use crate::error::Result;
use crate::limits::check_range;

const MIB: f64 = (1 << 20) as f64;
const FEMTOSECONDS: f64 = 1e15;

/// The constants of the cost model. The defaults are those of the paper's program.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Disk {
    /// The unit of reading.
    pub block_bytes: u64,
    /// The memory that the families of one query share.
    pub buffer_bytes: u64,
    /// The time to begin reading somewhere else.
    pub seek_milliseconds: f64,
    /// The speed of reading in order.
    pub read_mib_per_second: f64,
}

impl Default for Disk {
    fn default() -> Self {
        Self {
            block_bytes: 8 << 10,
            buffer_bytes: 8 << 20,
            seek_milliseconds: 8.0,
            read_mib_per_second: 92.0,
        }
    }
}

impl Disk {
    pub(crate) fn check(&self) -> Result<()> {
        check_range("the block size in bytes", self.block_bytes, 512..=16 << 20)?;
        check_range("the buffer size in bytes", self.buffer_bytes, self.block_bytes..=16 << 30)?;
        check_range("the seek time in milliseconds", self.seek_milliseconds, 0.0..=1e3)?;
        check_range("the read speed in MiB a second", self.read_mib_per_second, 1.0..=1e6)
    }
}

/// A time spent reading, or a difference of two.
///
/// It counts whole femtoseconds, so that ties between layouts do not depend on the order of a sum.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Cost(i128);

impl Cost {
    pub(crate) const ZERO: Self = Self(0);

    /// The time in seconds.
    pub fn seconds(self) -> f64 {
        self.0 as f64 / FEMTOSECONDS
    }

    fn from_seconds(seconds: f64) -> Self {
        Self((seconds * FEMTOSECONDS).round() as i128)
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self(self.0 + other.0)
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.0 += other.0;
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self(self.0 - other.0)
    }
}

impl Mul<u64> for Cost {
    type Output = Self;

    fn mul(self, times: u64) -> Self {
        Self(self.0 * i128::from(times))
    }
}

impl Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        costs.fold(Self::ZERO, Add::add)
    }
}

/// The model, for one table on one disk. Widths are in bytes a row.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Tariff {
    disk: Disk,
    rows: u64,
    seek: Cost,
    block: Cost,
}

impl Tariff {
    pub(crate) fn new(disk: Disk, rows: u64) -> Self {
        let seek = Cost::from_seconds(disk.seek_milliseconds / 1e3);
        let block = Cost::from_seconds(disk.block_bytes as f64 / (disk.read_mib_per_second * MIB));
        Self { disk, rows, seek, block }
    }

    /// The cost of one family, to a query whose families add up to `total_width`.
    pub(crate) fn family(&self, width: u64, total_width: u64) -> Cost {
        let Disk { block_bytes, buffer_bytes, .. } = self.disk;
        let blocks = (width * self.rows).div_ceil(block_bytes);
        let blocks_per_refill = (buffer_bytes * width / (total_width * block_bytes)).max(1);
        self.seek * blocks.div_ceil(blocks_per_refill) + self.block * blocks
    }

    /// The cost of a query that reads families of these widths.
    pub(crate) fn query(&self, widths: impl Iterator<Item = u64> + Clone) -> Cost {
        let total_width = widths.clone().sum();
        widths.map(|width| self.family(width, total_width)).sum()
    }

    /// A function from a number of families and their total width to seconds, which no query that reads at
    /// least so many and so much can beat.
    pub(crate) fn floor(&self, narrowest: u64, row_width: u64) -> impl Fn(u64, u64) -> f64 + use<> {
        let Disk { block_bytes, buffer_bytes, .. } = self.disk;
        // A family whose share is under a block gets a block anyway, and seeks less than its share implies.
        let shares_hold = buffer_bytes * narrowest >= block_bytes * row_width;
        let refills_per_byte = if shares_hold { self.rows as f64 / buffer_bytes as f64 } else { 0.0 };
        let transfer_per_byte = self.block.seconds() * self.rows as f64 / block_bytes as f64;
        let seek = self.seek.seconds();
        move |families, width| {
            let refills = (width as f64 * refills_per_byte).max(1.0);
            width as f64 * transfer_per_byte + families as f64 * refills * seek
        }
    }
}
