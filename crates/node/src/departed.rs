//! What an id region remembers of deleted and expired rows.
//!
//! An update that may insert tests its condition against such a row, so that a late fix does not bring an
//! object back. This is replicated state, on the region's logged time.

use std::collections::{BTreeMap, VecDeque};

use ninecell_model::{Key, Span, Time, Value};
use serde::{Deserialize, Serialize};

const RETENTION_MICROSECONDS: i64 = 10 * 60_000_000;
/// Beyond this, the oldest rows are forgotten sooner.
pub(crate) const BYTES_MAX: usize = 4 << 20;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Departed {
    /// The values of each id's last row, and the number of its departure.
    rows: BTreeMap<Key, (Vec<Value>, u64)>,
    /// The departures in order, each with when it is to be forgotten, and its size.
    order: VecDeque<(Key, Time, usize)>,
    forgotten: u64,
    bytes: usize,
}

/// The memory that remembering a row takes.
pub(crate) fn weight(key: &Key, values: &[Value]) -> usize {
    128 + 2 * key.tail.len() + values.iter().map(|value| 32 + value.heap_bytes()).sum::<usize>()
}

impl Departed {
    pub(crate) fn get(&self, key: &Key, now: Time) -> Option<&[Value]> {
        let (values, number) = self.rows.get(key)?;
        (now < self.order[(number - self.forgotten) as usize].1).then_some(values)
    }

    /// Whether an entry at `now` would make it forget everything.
    pub(crate) fn has_lapsed(&self, now: Time) -> bool {
        self.order.back().is_some_and(|&(_, until, _)| until <= now)
    }

    /// What two regions remember of their own keys.
    pub(crate) fn joined(sides: [(&Self, &Span); 2], now: Time) -> Self {
        let mut rows = Vec::new();
        for (side, span) in sides {
            let own = side.rows.iter().filter(|(key, _)| span.contains(key.as_ref()));
            let until = |number: u64| side.order[(number - side.forgotten) as usize].1;
            rows.extend(own.map(|(key, (values, number))| (until(*number), key, values)));
        }
        rows.sort_by_key(|&(until, ..)| until);
        let mut joined = Self::default();
        rows.into_iter().for_each(|(until, key, values)| joined.add(key.clone(), values.clone(), until));
        joined.advance(now, Vec::new());
        joined
    }

    fn add(&mut self, key: Key, values: Vec<Value>, until: Time) {
        let bytes = weight(&key, &values);
        self.rows.insert(key.clone(), (values, self.forgotten + self.order.len() as u64));
        self.order.push_back((key, until, bytes));
        self.bytes += bytes;
    }

    /// Adds the rows that one entry removed, and forgets those whose time is up.
    pub(crate) fn advance(&mut self, now: Time, rows: Vec<(Key, Vec<Value>)>) {
        rows.into_iter()
            .for_each(|(key, values)| self.add(key, values, Time(now.0 + RETENTION_MICROSECONDS)));
        while let Some((key, _, bytes)) =
            self.order.pop_front_if(|(_, until, _)| self.bytes > BYTES_MAX || *until <= now)
        {
            // The id may have departed again since.
            if self.rows.get(&key).is_some_and(|&(_, number)| number == self.forgotten) {
                self.rows.remove(&key);
            }
            (self.forgotten, self.bytes) = (self.forgotten + 1, self.bytes - bytes);
        }
    }
}
