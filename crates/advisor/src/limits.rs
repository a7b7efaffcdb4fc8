//! Bounds on input. Each refusal names the bound that was passed.

use std::fmt::Display;
use std::ops::RangeInclusive;

use crate::error::{Result, invalid};

/// The most columns in a table.
pub(crate) const COLUMNS_MAX: usize = 1_000;
/// The longest name of a table, a column or a query, in bytes.
const NAME_BYTES_MAX: usize = 255;
/// The widest column, in bytes.
pub(crate) const WIDTH_BYTES_MAX: u64 = 256 << 10;
/// From one bit to the widest.
pub(crate) const WIDTHS_BYTES: RangeInclusive<f64> = 0.125..=WIDTH_BYTES_MAX as f64;
/// The largest table. With the bounds on weights and on the disk, it keeps a cost within 128 bits.
pub(crate) const TABLE_BYTES_MAX: u64 = 1 << 50;
/// The most that the weights of a workload may add up to.
pub(crate) const WEIGHT_MAX: u64 = 4_000_000_000;
/// The longest SQL file, in bytes.
pub(crate) const FILE_BYTES_MAX: u64 = 8 << 20;
/// The most statements in a file.
pub(crate) const STATEMENTS_MAX: usize = 10_000;
/// The most operators and keywords in a statement. Its tree is no deeper, and is dropped recursively.
pub(crate) const OPERATORS_MAX: usize = 8_192;
/// The most levels of subqueries, parentheses and prefix operators.
pub(crate) const NESTING_MAX: usize = 64;
/// The most tables in one `FROM` clause.
pub(crate) const RELATIONS_MAX: usize = 256;
/// The most columns in a result. Views that repeat `*` would otherwise double them at each level.
pub(crate) const OUTPUTS_MAX: usize = 4_096;

pub(crate) fn check_range<T: PartialOrd + Display>(
    what: impl Display,
    value: T,
    allowed: RangeInclusive<T>,
) -> Result<()> {
    if allowed.contains(&value) {
        return Ok(());
    }
    Err(invalid!("{what} must be from {} to {}, not {value}", allowed.start(), allowed.end()))
}

/// Reports print names as they are, so one may not command the terminal or reorder a line.
pub(crate) fn is_unprintable(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

pub(crate) fn check_name(name: &str) -> Result<()> {
    if name.contains(is_unprintable) {
        return Err(invalid!("the name \"{:.80}\" has a control character", name.escape_debug().to_string()));
    }
    check_range("the length of a name in bytes", name.len(), 1..=NAME_BYTES_MAX)
}
