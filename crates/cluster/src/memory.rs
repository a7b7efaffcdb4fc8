//! Memory budgets, and how they are written.

use std::fmt;
use std::str::FromStr;

use ninecell_model::Size;
use ninecell_node::MEMORY_BYTES_MIN;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, fail};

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
        let bytes = text.parse::<Size>().map_err(|error| Error(error.0))?.0 as usize;
        if bytes < MEMORY_BYTES_MIN {
            fail!("a node needs at least {}, not {text}", Self(MEMORY_BYTES_MIN));
        }
        Ok(Self(bytes))
    }
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Size(self.0 as u64).fmt(f)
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
