//! Where the next page of a query begins.

use std::fmt;
use std::str::FromStr;

use serde::Serialize;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{InputError, Key, codec, invalid};

/// A place in the order of one query's rows. It holds nothing on the nodes, and never runs out, so it can be
/// kept as text and used by any client.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Cursor {
    /// Ties the key to its query, and shows if the text was cut or mistyped.
    seal: u64,
    key: Key,
}

fn seal(query: &impl Serialize, key: &Key) -> u64 {
    xxh3_64_with_seed(&codec::encode(&(query, key)), 0)
}

impl Cursor {
    /// The cursor at `key`, where `query` is all that decides which rows there are and their order.
    #[doc(hidden)]
    pub fn new(query: &impl Serialize, key: Key) -> Self {
        Self { seal: seal(query, &key), key }
    }

    /// The key, if the cursor was made for this query.
    #[doc(hidden)]
    pub fn key(&self, query: &impl Serialize) -> Result<Key, InputError> {
        if self.seal == seal(query, &self.key) {
            return Ok(self.key.clone());
        }
        Err(invalid!(
            "the cursor is from a query with another table, place or filter, or was not copied whole"
        ))
    }
}

/// Hexadecimal digits.
impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}{:016x}", self.seal, self.key.head)?;
        self.key.tail.iter().try_for_each(|byte| write!(f, "{byte:02x}"))
    }
}

impl FromStr for Cursor {
    type Err = InputError;

    fn from_str(text: &str) -> Result<Self, InputError> {
        let read = |text: &str| {
            let number =
                |from: usize, digits: usize| u64::from_str_radix(text.get(from..from + digits)?, 16).ok();
            let tail = (32..text.len()).step_by(2).map(|from| number(from, 2).map(|byte| byte as u8));
            Some(Self {
                seal: number(0, 16)?,
                key: Key { head: number(16, 16)?, tail: tail.collect::<Option<_>>()? },
            })
        };
        read(text.trim()).ok_or_else(|| invalid!("{text:.60} is not a cursor"))
    }
}
