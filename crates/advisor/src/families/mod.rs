//! The algorithms that group columns into families, one in each file.
//!
//! They follow the program behind the paper that [`crate::cost`] names. "Cheaper" is always strict, and
//! every tie has a rule, so that a workload has one answer.

mod auto_part;
mod bond_energy;
mod hill_climb;
mod hyrise;
mod navathe;
mod o2p;
mod optimum;
mod priced;
mod query_set;
mod search;

use std::fmt;
use std::num::NonZeroUsize;
use std::str::FromStr;

use self::search::Search;
use crate::error::invalid;
use crate::{Columns, InputError, Settings, Workload};

/// A source of a layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Algorithm {
    /// Grows groups of columns that some query uses together.
    AutoPart,
    /// Merges the best pair of groups while that pays.
    HillClimb,
    /// Orders the columns by affinity, and adds the best cut one at a time.
    O2P,
    /// Solves clusters of related columns apart, then merges across them.
    Hyrise,
    /// Orders the columns by affinity, and tries every set of cuts.
    Navathe,
    /// The cheapest layout there is.
    Optimum,
    /// One family, for comparison.
    Row,
    /// A family for each column, for comparison. It ignores the cap on families.
    Column,
    /// The families that a table in a cluster has now. It ignores the cap too.
    Present,
}

/// Which form of Navathe, O2P and HYRISE to run.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Mode {
    /// As their authors meant them.
    #[default]
    Corrected,
    /// With the defects of the program that made the published layouts.
    Published,
}

/// Why an algorithm gave no layout.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Skipped {
    /// Its time is exponential in the columns, and they are too many to begin.
    TooWide {
        /// How many it would have to place.
        columns: usize,
        /// The most that it accepts.
        columns_max: usize,
    },
    /// It needs more steps than it is allowed.
    TooSlow,
}

impl Algorithm {
    /// All of them, in the order of reports.
    pub const ALL: [Self; 9] = [
        Self::AutoPart,
        Self::HillClimb,
        Self::O2P,
        Self::Hyrise,
        Self::Navathe,
        Self::Optimum,
        Self::Row,
        Self::Column,
        Self::Present,
    ];

    /// The families, in canonical order.
    pub(crate) fn run(self, workload: &Workload, settings: &Settings) -> Result<Vec<Columns>, Skipped> {
        let search = &Search::new(workload, settings.model, self.steps_max());
        let cap = settings.families_max.map_or(usize::MAX, NonZeroUsize::get);
        let row = || Ok(vec![workload.table.indexes().collect()]);
        let mut groups = match self {
            Self::Column => return Ok(workload.table.indexes().map(|column| [column].into()).collect()),
            Self::Row => return row(),
            Self::Present => return workload.table.families.clone().map_or_else(row, Ok),
            _ if search.weights.is_empty() || workload.table.columns.len() == 1 => return row(),
            Self::AutoPart => auto_part::run(search)?,
            Self::HillClimb => hill_climb::run(search)?,
            Self::O2P => o2p::run(search, settings.mode)?,
            Self::Hyrise => hyrise::run(search, settings.mode)?,
            Self::Navathe => navathe::run(search, settings.mode)?,
            Self::Optimum => optimum::run(search, cap)?,
        };
        groups = hill_climb::enforce_cap(search, groups, cap)?;
        Ok(groups.into_iter().map(|group| group.columns).collect())
    }

    /// Steps take a few nanoseconds. They are counted in place of time so that advice can be repeated. The
    /// exponential searches get fewer, since more would barely widen the tables that they can solve.
    fn steps_max(self) -> u64 {
        if matches!(self, Self::Navathe | Self::Optimum) { 400_000_000 } else { 4_000_000_000 }
    }
}

impl Skipped {
    fn if_wider(columns: usize, columns_max: usize) -> Result<(), Self> {
        if columns > columns_max { Err(Self::TooWide { columns, columns_max }) } else { Ok(()) }
    }
}

impl fmt::Display for Algorithm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::AutoPart => "AutoPart",
            Self::HillClimb => "HillClimb",
            Self::O2P => "O2P",
            Self::Hyrise => "HYRISE",
            Self::Navathe => "Navathe",
            Self::Optimum => "Optimum",
            Self::Row => "Row",
            Self::Column => "Column",
            Self::Present => "Present",
        })
    }
}

impl FromStr for Algorithm {
    type Err = InputError;

    fn from_str(name: &str) -> Result<Self, InputError> {
        let found = Self::ALL.into_iter().find(|known| known.to_string().eq_ignore_ascii_case(name));
        found.ok_or_else(|| {
            invalid!("expected one of {}", Self::ALL.map(|known| known.to_string()).join(", "))
        })
    }
}

impl fmt::Display for Skipped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooWide { columns, columns_max } => {
                write!(
                    f,
                    "its search is exponential, and {columns} columns are over its limit of {columns_max}"
                )
            }
            Self::TooSlow => f.write_str("its search would take too long on this workload"),
        }
    }
}
