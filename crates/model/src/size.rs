//! Amounts of bytes, and how they are written.

use std::fmt;
use std::str::FromStr;

use crate::{InputError, invalid};

/// A size is shown in the first of these that divides it.
const UNITS: [(&str, u64); 9] = [
    ("TiB", 1 << 40),
    ("GiB", 1 << 30),
    ("MiB", 1 << 20),
    ("TB", 1_000_000_000_000),
    ("GB", 1_000_000_000),
    ("MB", 1_000_000),
    ("KiB", 1 << 10),
    ("kB", 1_000),
    ("B", 1),
];

/// A number of bytes, written as `512MiB`, `1.5GiB` or `2GB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Size(pub u64);

impl Size {
    /// The size to a tenth of the largest binary unit that it reaches.
    pub fn rounded(self) -> String {
        match UNITS.iter().find(|(name, factor)| name.contains('i') && self.0 >= *factor) {
            Some((name, factor)) => format!("{:.1}{name}", self.0 as f64 / *factor as f64),
            None => format!("{}B", self.0),
        }
    }
}

impl FromStr for Size {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
        let size =
            number.trim().parse::<f64>().ok().zip(unit).map(|(number, &(_, factor))| number * factor as f64);
        size.map(|bytes| Self(bytes as u64))
            .ok_or_else(|| invalid!("{text:?} is not a size such as 512MiB or 2GiB"))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = UNITS.iter().find(|(_, factor)| self.0.is_multiple_of(*factor));
        let (name, factor) = unit.expect("one divides every size");
        write!(f, "{}{name}", self.0 / factor)
    }
}
