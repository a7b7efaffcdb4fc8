//! Keeps long work off the threads that serve the network.
//!
//! Work is first tried where it arrives, under a [brief](Pace::Brief) meter that stops it if it needs the
//! disk or runs long. It is then done again on a thread that may block. So work must have no effects.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::time::Instant;

use ninecell_geo::GeoError;
use ninecell_model::limits::REQUEST_TIME_MAX;
use ninecell_model::wire::{Read, Refusal};
use ninecell_model::{InputError, invalid};

/// About a millisecond.
const BRIEF_WORK_MAX: usize = 250_000;

/// What a piece of work may do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// Use cached blocks only, and not many.
    Brief,
    /// Read from disk, and cache what is read.
    Patient,
    /// Read from disk, and cache nothing, as each block is needed once.
    Sweeping,
}

/// Why work ended without a result.
#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum Stop {
    /// It needs more than a brief meter allows.
    #[error("the work would block")]
    WouldBlock,
    /// The request is at fault.
    #[error(transparent)]
    Invalid(#[from] InputError),
    /// This node's disk is at fault.
    #[error("{0}")]
    Storage(String),
}

impl From<GeoError> for Stop {
    fn from(error: GeoError) -> Self {
        Self::Invalid(error.into())
    }
}

impl From<Stop> for Refusal {
    fn from(stop: Stop) -> Self {
        match stop {
            Stop::Invalid(error) => error.into(),
            // The replica will be rebuilt. If it cannot be, its node makes this an error.
            Stop::Storage(cause) => Self::Busy(cause),
            Stop::WouldBlock => Self::Failed(stop.to_string()),
        }
    }
}

/// Counts work, in units of about one test of a point.
#[derive(Debug)]
pub struct Meter {
    pace: Pace,
    spent: Cell<usize>,
    /// How much may be spent before the meter next decides whether the work goes on.
    allowed: Cell<usize>,
    deadline: Option<Instant>,
    /// While reads are traced, those so far, by file and offset.
    reads: RefCell<Option<HashMap<(u64, u64), Read>>>,
}

impl Meter {
    /// A meter that has counted nothing.
    pub fn new(pace: Pace) -> Self {
        Self {
            pace,
            spent: Cell::new(0),
            allowed: BRIEF_WORK_MAX.into(),
            deadline: None,
            reads: RefCell::default(),
        }
    }

    /// A patient meter for a request that began at `start`, which stops it when its time is up.
    pub fn timed(start: Instant) -> Self {
        Self { deadline: Some(start + REQUEST_TIME_MAX), ..Self::new(Pace::Patient) }
    }

    /// Does `work`, and returns with its result what it read of each family.
    pub fn trace<T>(&self, work: impl FnOnce() -> T) -> (T, Vec<Read>) {
        self.reads.replace(Some(HashMap::new()));
        let result = work();
        let mut reads: Vec<_> = self.reads.take().into_iter().flat_map(HashMap::into_values).collect();
        reads.sort_unstable_by_key(|read| read.column);
        reads.dedup_by(|read, sum| {
            let is_same = read.column == sum.column;
            if is_same {
                (sum.bytes, sum.uncached_bytes) =
                    (sum.bytes + read.bytes, sum.uncached_bytes + read.uncached_bytes);
            }
            is_same
        });
        (result, reads)
    }

    /// Notes that a chunk was needed, given its file and offset. Only the first time counts.
    #[inline]
    pub fn note(&self, describe: impl FnOnce() -> ((u64, u64), Read)) {
        if let Some(reads) = &mut *self.reads.borrow_mut() {
            let (place, read) = describe();
            reads.entry(place).or_insert(read);
        }
    }

    /// What the work may do.
    pub fn pace(&self) -> Pace {
        self.pace
    }

    /// The work so far.
    pub fn spent(&self) -> usize {
        self.spent.get()
    }

    /// Counts work that is about to be done.
    #[inline]
    pub fn charge(&self, work: usize) -> Result<(), Stop> {
        self.spent.set(self.spent().saturating_add(work));
        if self.spent() > self.allowed.get() { self.extend() } else { Ok(()) }
    }

    #[cold]
    fn extend(&self) -> Result<(), Stop> {
        if self.pace == Pace::Brief {
            return Err(Stop::WouldBlock);
        }
        if self.deadline.is_some_and(|deadline| deadline < Instant::now()) {
            let cause = invalid!(
                "the query passed the limit of {REQUEST_TIME_MAX:?} for one request to a node; narrow it"
            );
            return Err(cause.into());
        }
        self.allowed.set(self.spent().saturating_add(BRIEF_WORK_MAX));
        Ok(())
    }
}
