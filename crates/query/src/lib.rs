//! SQL and CQL2, and the coprocessor that runs beside the data. Storage is reached through [`Blocks`], and
//! nothing here does I/O.

mod bitmap;
mod coprocessor;
mod cql2;
mod each;
mod expr;
mod find;
mod focus;
mod gather;
mod meter;
mod nearest;
mod page;
mod reduce;
mod run;
mod scan;
mod select;
mod sieve;
mod tally;
mod within;

pub use bitmap::Bitmap;
pub use coprocessor::{Coprocessor, usage};
pub use cql2::{cql2_to_sql, whole_day};
pub use expr::{evaluate_filter, parse_condition, parse_filter};
pub use focus::focus;
pub use meter::{Meter, Pace, Stop};
pub use run::{BlockIndex, Blocks, Run};
pub use scan::{Place, Scan, Stretch};
pub use select::{By, Finisher, Join, Method, Pair, Select, Splicer, Statement};
