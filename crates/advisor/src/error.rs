//! The one kind of failure.

use std::fmt;

/// Input that the caller has to correct. The text says where it is, and what is wrong with it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct InputError(pub(crate) String);

pub(crate) type Result<T, E = InputError> = std::result::Result<T, E>;

macro_rules! invalid {
    ($($message:tt)*) => { $crate::InputError(format!($($message)*)) };
}
pub(crate) use invalid;

impl InputError {
    /// The same error, preceded by where it arose.
    pub(crate) fn at(self, place: impl fmt::Display) -> Self {
        invalid!("{place}: {self}")
    }
}

impl fmt::Display for InputError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for InputError {}
