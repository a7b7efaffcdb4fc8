//! Filters, and the coprocessor that runs beside the data. Nothing here does I/O.

mod filter;

pub use filter::{evaluate_filter, parse_filter};
