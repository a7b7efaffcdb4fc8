//! Bounds the work of testing one geometry against another, or against itself.
//!
//! Two combs whose teeth interlock have as many pairs of near edges as the product of their sizes. So a figure under
//! test draws on an allowance. Once that is spent its searches find nothing, and the answer is thrown away.

use std::cell::Cell;

use crate::GeoError;

/// A step is about one comparison of two boxes, so these take some seconds.
const STEPS_MAX: usize = 1 << 29;
/// What is done about two edges that meet counts as so many.
pub(crate) const MEETING_STEPS: usize = 16;

/// The steps that a test has taken, if it is bounded.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Effort<'a>(Option<&'a Cell<usize>>);

impl Effort<'_> {
    /// The answer of `test`, unless it took too many steps.
    pub(crate) fn bound<T>(test: impl FnOnce(Effort<'_>) -> T) -> Result<T, GeoError> {
        let taken = Cell::new(0);
        let answer = test(Effort(Some(&taken)));
        (taken.get() <= STEPS_MAX).then_some(answer).ok_or_else(|| {
            GeoError(format!(
                "so many edges lie close together that a test passed the limit of {STEPS_MAX} steps; simplify or divide the shapes"
            ))
        })
    }

    /// Whether so many more steps may be taken.
    #[inline]
    pub(crate) fn allows(self, steps: usize) -> bool {
        self.0.is_none_or(|taken| {
            taken.set(taken.get().saturating_add(steps));
            taken.get() <= STEPS_MAX
        })
    }
}
