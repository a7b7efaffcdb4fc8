//! What it costs to read a layout, by one of two models. In both, a query scans every family that holds one
//! of its columns, so wide families waste transfer and many families waste fixed costs.

use std::iter::Sum;
use std::ops::{Add, AddAssign, Mul, Sub};

use crate::Column;
use crate::error::Result;
use crate::limits::check_range;

const MIB: f64 = (1 << 20) as f64;
const FEMTOSECONDS: f64 = 1e15;

/// The rows in a full block of Ninecell's store.
const BLOCK_ROWS: u64 = 2_048;

/// A cost model, with its constants.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Model {
    /// Files on a hard disk.
    Disk(Disk),
    /// Ninecell's own store.
    Store(Store),
}

/// The model of Jindal, Palatinus, Pavlov and Dittrich, "A Comparison of Knives for Bread Slicing".
///
/// The families of a query divide one buffer by their widths, and each pays a seek whenever its share runs
/// dry. The defaults are those of the paper's program.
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

/// The model of a scan whose chunks are not cached. A chunk is one family of one block of rows, whatever
/// its width, and all its columns are decoded together. `scripts/bench tpch` fits the constants.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Store {
    /// The time to find and fetch a chunk, apart from its bytes.
    pub chunk_microseconds: f64,
    /// The speed of reading, checking and decompressing stored bytes.
    pub read_mib_per_second: f64,
    /// The time to decode a value, apart from its bytes.
    pub value_nanoseconds: f64,
}

impl Default for Store {
    fn default() -> Self {
        Self { chunk_microseconds: 1.0, read_mib_per_second: 850.0, value_nanoseconds: 1.7 }
    }
}

impl Default for Model {
    fn default() -> Self {
        Self::Disk(Disk::default())
    }
}

impl Model {
    pub(crate) fn check(&self) -> Result<()> {
        let read_mib_per_second = match *self {
            Self::Disk(disk) => {
                check_range("the block size in bytes", disk.block_bytes, 512..=16 << 20)?;
                check_range("the buffer size in bytes", disk.buffer_bytes, disk.block_bytes..=8 << 30)?;
                check_range("the seek time in milliseconds", disk.seek_milliseconds, 0.0..=1e3)?;
                disk.read_mib_per_second
            }
            Self::Store(store) => {
                check_range("the time of a chunk in microseconds", store.chunk_microseconds, 0.0..=1e6)?;
                check_range("the time of a value in nanoseconds", store.value_nanoseconds, 0.0..=1e3)?;
                store.read_mib_per_second
            }
        };
        check_range("the read speed in MiB a second", read_mib_per_second, 1.0..=1e6)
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

/// A model, for one table. Widths are in bits a row.
#[derive(Debug, Clone, Copy)]
pub(crate) enum Tariff {
    Disk {
        disk: Disk,
        rows: u64,
        seek: Cost,
        block: Cost,
    },
    Store {
        /// For all the chunks of a family.
        family: Cost,
        /// For one bit of every row.
        bit: Cost,
        /// The bits that can be read in the time that a value takes to decode.
        value_bits: u64,
    },
}

impl Tariff {
    pub(crate) fn new(model: Model, rows: u64) -> Self {
        match model {
            Model::Disk(disk) => {
                let seek = Cost::from_seconds(disk.seek_milliseconds / 1e3);
                let block = Cost::from_seconds(disk.block_bytes as f64 / (disk.read_mib_per_second * MIB));
                Self::Disk { disk, rows, seek, block }
            }
            Model::Store(store) => {
                let bits_per_second = 8.0 * store.read_mib_per_second * MIB;
                Self::Store {
                    family: Cost::from_seconds(store.chunk_microseconds / 1e6) * rows.div_ceil(BLOCK_ROWS),
                    bit: Cost::from_seconds(rows as f64 / bits_per_second),
                    value_bits: (store.value_nanoseconds / 1e9 * bits_per_second).round() as u64,
                }
            }
        }
    }

    /// The width by which these columns are priced. Decoding counts as width, so that searches need only one sum.
    pub(crate) fn width<'a>(&self, columns: impl Iterator<Item = &'a Column>) -> u64 {
        let decoding = if let Self::Store { value_bits, .. } = *self { value_bits } else { 0 };
        columns.map(|column| column.width_bits + decoding).sum()
    }

    /// The cost of one family, to a query whose families add up to `total_width`.
    #[inline]
    pub(crate) fn family(&self, width: u64, total_width: u64) -> Cost {
        match *self {
            Self::Disk { disk: Disk { block_bytes, buffer_bytes, .. }, rows, seek, block } => {
                let blocks = (width * rows).div_ceil(8 * block_bytes);
                let blocks_per_refill = (buffer_bytes * width / (total_width * block_bytes)).max(1);
                seek * blocks.div_ceil(blocks_per_refill) + block * blocks
            }
            Self::Store { family, bit, .. } => family + bit * width,
        }
    }

    /// The cost of a query that reads families of these widths.
    pub(crate) fn query(&self, widths: impl Iterator<Item = u64> + Clone) -> Cost {
        let total_width = widths.clone().sum();
        widths.map(|width| self.family(width, total_width)).sum()
    }

    /// A function from a number of families and their total width to seconds, which no query that reads at
    /// least so many and so much can beat.
    pub(crate) fn floor(&self, narrowest: u64, row_width: u64) -> impl Fn(u64, u64) -> f64 + use<> {
        let (transfer_per_bit, refills_per_bit, refill) = match *self {
            Self::Disk { disk: Disk { block_bytes, buffer_bytes, .. }, rows, seek, block } => {
                // A family whose share is under a block gets a block anyway, and seeks less than its share implies.
                let shares_hold = buffer_bytes * narrowest >= block_bytes * row_width;
                let bytes_per_bit = rows as f64 / 8.0;
                let refills_per_bit = if shares_hold { bytes_per_bit / buffer_bytes as f64 } else { 0.0 };
                (block.seconds() * bytes_per_bit / block_bytes as f64, refills_per_bit, seek.seconds())
            }
            Self::Store { family, bit, .. } => (bit.seconds(), 0.0, family.seconds()),
        };
        move |families, width| {
            let refills = (width as f64 * refills_per_bit).max(1.0);
            width as f64 * transfer_per_bit + families as f64 * refills * refill
        }
    }
}
