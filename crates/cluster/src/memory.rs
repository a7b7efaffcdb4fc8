//! Memory budgets, and how they are written.

use std::fmt;
use std::str::FromStr;

use ninecell_node::MEMORY_BYTES_MIN;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, fail};

/// A size is shown in the first of these that divides it.
const UNITS: [(&str, usize); 9] = [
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

/// The memory budget of one node, written as `512MiB`, `1.5GiB` or `2GB`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Memory(usize);

impl Memory {
    /// `bytes` in whole mebibytes, or the smallest budget if that is more.
    pub fn about(bytes: usize) -> Self {
        Self((bytes >> 20 << 20).max(MEMORY_BYTES_MIN))
    }

    /// The budget in bytes.
    pub fn bytes(self) -> usize {
        self.0
    }
}

impl FromStr for Memory {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit.trim()));
        let Some((number, &(_, factor))) = number.trim().parse::<f64>().ok().zip(unit) else {
            fail!("{text:?} is not a size such as 512MiB or 2GiB");
        };
        let bytes = (number * factor as f64) as usize;
        if bytes < MEMORY_BYTES_MIN {
            fail!("a node needs at least {}, not {text}", Self(MEMORY_BYTES_MIN));
        }
        Ok(Self(bytes))
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = UNITS.iter().find(|(_, factor)| self.0.is_multiple_of(*factor));
        let (name, factor) = unit.expect("one divides every size");
        write!(f, "{}{name}", self.0 / factor)
    }
}

impl TryFrom<String> for Memory {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Memory> for String {
    fn from(memory: Memory) -> Self {
        memory.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_and_written() {
        for (text, bytes, shown) in [
            ("2GiB", 2 << 30, "2GiB"),
            ("1.5 gib", 3 << 29, "1536MiB"),
            ("2GB", 2_000_000_000, "2GB"),
            ("16777217B", (16 << 20) + 1, "16777217B"),
        ] {
            let memory: Memory = text.parse().unwrap();
            assert_eq!((memory.bytes(), memory.to_string().as_str()), (bytes, shown));
        }
    }

    #[test]
    fn what_is_no_size_or_too_small_is_refused() {
        for text in ["", "GiB", "2", "2 parsecs", "NaNGiB", "1e9B"] {
            assert!(text.parse::<Memory>().unwrap_err().0.contains("is not a size"), "{text}");
        }
        for text in ["15MiB", "-1GiB"] {
            assert!(text.parse::<Memory>().unwrap_err().0.contains("at least 16MiB"), "{text}");
        }
    }
}
