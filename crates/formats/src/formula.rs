//! Text that a spreadsheet would run as a formula. In CSV it goes in quotes, behind an apostrophe.
//!
//! So does such text that has apostrophes of its own in front, so that import can always take one away.

use ninecell_client::DataType;

pub(crate) const GUARD: char = '\'';

pub(crate) fn needs_guard(text: &str) -> bool {
    let text = text.trim_start_matches(GUARD);
    let bare = text.trim_start();
    let is_expression =
        bare.len() > 1 && bare.starts_with(['=', '+', '-', '@']) && DataType::Float.parse(bare).is_err();
    is_expression || text.starts_with(['\t', '\r'])
}
