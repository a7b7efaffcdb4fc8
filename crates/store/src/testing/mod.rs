//! Ways to go wrong, for the tests of this crate and of those above it.

mod fragile;
mod mutation;

pub use fragile::{FragileDisk, Step};
pub use mutation::{fuzz_rounds, mutated};
