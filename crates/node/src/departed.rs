//! What an id region remembers of deleted and expired rows.
//!
//! An update that may insert tests its condition against such a row, so that a late fix does not bring an
//! object back. This is replicated state, on the region's logged clock.

use std::collections::{BTreeMap, VecDeque};

use ninecell_model::{Key, Value};
use serde::{Deserialize, Serialize};

const RETENTION_MS: u64 = 10 * 60_000;
/// Beyond this, the oldest rows are forgotten sooner.
pub(crate) const BYTES_MAX: usize = 4 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Departed {
    /// The values of each id's last row, and the number of its departure.
    rows: BTreeMap<Key, (Vec<Value>, u64)>,
    /// The departures in order, each with its time and its size.
    order: VecDeque<(Key, u64, usize)>,
    forgotten: u64,
    bytes: usize,
}

/// The memory that remembering a row takes.
pub(crate) fn weight(key: &Key, values: &[Value]) -> usize {
    let text = |value: &Value| if let Value::Text(text) | Value::Json(text) = value { text.len() } else { 0 };
    128 + 2 * key.tail.len() + values.iter().map(|value| 32 + text(value)).sum::<usize>()
}

impl Departed {
    pub(crate) fn get(&self, key: &Key) -> Option<&[Value]> {
        self.rows.get(key).map(|(values, _)| &values[..])
    }

    /// Adds the rows that one entry removed, and forgets those whose time is up.
    pub(crate) fn advance(&mut self, clock_ms: u64, rows: Vec<(Key, Vec<Value>)>) {
        for (key, values) in rows {
            let bytes = weight(&key, &values);
            self.rows.insert(key.clone(), (values, self.forgotten + self.order.len() as u64));
            self.order.push_back((key, clock_ms, bytes));
            self.bytes += bytes;
        }
        while let Some((key, _, bytes)) = self
            .order
            .pop_front_if(|(_, then_ms, _)| self.bytes > BYTES_MAX || clock_ms - *then_ms > RETENTION_MS)
        {
            // The id may have departed again since.
            if self.rows.get(&key).is_some_and(|&(_, number)| number == self.forgotten) {
                self.rows.remove(&key);
            }
            (self.forgotten, self.bytes) = (self.forgotten + 1, self.bytes - bytes);
        }
    }
}
