//! Bounds on an expression. Each refusal names the bound that was passed.

/// The longest text, in bytes.
pub(super) const TEXT_BYTES_MAX: usize = 1 << 20;
/// The most operators and keywords. The syntax tree is no deeper than this, and is dropped recursively.
pub(super) const OPERATORS_MAX: usize = 4_096;
/// The most levels of parentheses, prefix operators and right-hand operands.
pub(super) const NESTING_MAX: usize = 64;
/// The longest `LIKE` pattern, in bytes. Matching can take its length times the text's.
pub(super) const PATTERN_BYTES_MAX: usize = 1_024;
/// The most encoded bytes that `BETWEEN` and `IN` may add by repeating their left sides. Nesting them
/// would otherwise double the expression at each level.
pub(super) const REPEATED_BYTES_MAX: usize = 256 << 10;
/// The most steps in an expression.
pub(super) const STEPS_MAX: usize = 16_384;
/// The most values that evaluation holds at once. A level of nesting holds at most two.
pub(super) const STACK_MAX: usize = 2 * NESTING_MAX + 2;
