//! Bounds on an expression. Each refusal names the bound that was passed.

/// The most operators and keywords. The syntax tree is no deeper than this, and is dropped recursively.
pub(super) const OPERATORS_MAX: usize = 4_096;
/// The most levels of parentheses, prefix operators and right-hand operands.
pub(super) const NESTING_MAX: usize = 64;
/// The longest `LIKE` pattern, in bytes. Matching can take its length times the text's.
pub(super) const PATTERN_BYTES_MAX: usize = 1_024;
/// The most encoded bytes that forms such as `BETWEEN` and `coalesce` may add by repeating an operand.
/// Nesting them would otherwise double the expression at each level.
pub(super) const REPEATED_BYTES_MAX: usize = 256 << 10;
/// The most steps in the expressions that are evaluated together.
pub(super) const STEPS_MAX: usize = 16_384;
/// The most bytes of computed values that evaluation holds at once.
pub(super) const HELD_BYTES_MAX: usize = 256 << 20;
