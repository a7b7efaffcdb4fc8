//! When rows expire.
//!
//! A table with expiry has two ordinary columns for it: a row's own lifetime, and its deadline. The id region
//! sets the deadline by its own clock, so no client's clock matters.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow_array::TimestampMicrosecondArray;
use arrow_array::cast::AsArray;
use arrow_array::types::{Float64Type, TimestampMicrosecondType};
use serde::{Deserialize, Serialize};

use crate::expr::{Comparison, Expr, Op};
use crate::{Batch, ColumnId, DataType, Value};

/// The end of the year 9999, which is the last time that can be written.
const TIME_MAX: i64 = 253_402_300_799_999_999;

/// Microseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub i64);

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_micros() as i64)
    }
}

impl Time {
    /// The time as a value, to the second.
    pub fn in_seconds(self) -> Value {
        Value::Timestamp(self.0 - self.0 % 1_000_000)
    }

    /// How long it is until then.
    pub fn remaining(self) -> Duration {
        Duration::from_micros(self.0.saturating_sub(Self::from(SystemTime::now()).0).try_into().unwrap_or(0))
    }
}

/// The columns and the default by which a table's rows expire.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Expiry {
    /// A row's own lifetime in seconds. Zero is for ever, and NULL is the default.
    pub lifetime: ColumnId,
    /// When the row expires. NULL is never.
    pub deadline: ColumnId,
    /// The lifetime of rows that have none of their own. Without one, they stay.
    pub default: Option<Duration>,
}

/// What a write does to the deadlines of its rows.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Renewal {
    /// The rows are whole, and a deadline that they bring stands.
    Fresh,
    /// The rows have moved. Those that have a lifetime begin it again.
    Moved,
    /// The rows have new lifetimes.
    Reset,
}

impl Expiry {
    /// The column of lifetimes.
    pub const LIFETIME: (&str, DataType) = ("ttl_s", DataType::Float);
    /// The column of deadlines.
    pub const DEADLINE: (&str, DataType) = ("expires_at", DataType::Timestamp);

    /// Whole `rows`, with the deadlines that a write at `now` gives them.
    pub fn renewed(&self, rows: Batch, renewal: Renewal, now: Time) -> Batch {
        let lifetimes = rows.array(self.lifetime).as_primitive::<Float64Type>().iter();
        let default = self.default.map(|default| default.as_secs_f64());
        let deadlines =
            lifetimes.zip(self.deadlines(&rows)).map(|(own, old)| match (renewal, old, own.or(default)) {
                (Renewal::Fresh, Some(_), _) | (Renewal::Moved, _, None) => old,
                (.., seconds) => {
                    let micros = (seconds.filter(|&seconds| seconds > 0.0)? * 1e6).ceil() as i64;
                    Some(now.0.saturating_add(micros).min(TIME_MAX))
                }
            });
        let deadlines = TimestampMicrosecondArray::from_iter(deadlines);
        rows.with(self.deadline, Arc::new(deadlines))
    }

    /// For each of `rows`, whether it has expired by `now`.
    pub fn has_expired<'a>(&self, rows: &'a Batch, now: Time) -> impl Iterator<Item = bool> + use<'a> {
        self.deadlines(rows).iter().map(move |deadline| deadline.is_some_and(|deadline| deadline <= now.0))
    }

    /// The deadlines of `rows`.
    pub fn deadlines<'a>(&self, rows: &'a Batch) -> &'a TimestampMicrosecondArray {
        rows.array(self.deadline).as_primitive::<TimestampMicrosecondType>()
    }

    /// A filter that passes the rows that `filter` does, unless they have expired by `now`.
    pub fn guarding(&self, filter: Option<&Expr>, now: Time) -> Expr {
        let (deadline, now) = (Op::Column(self.deadline), Op::Literal(Value::Timestamp(now.0)));
        let mut ops = vec![deadline, now, Op::Compare(Comparison::LessOrEqual), Op::Is(true), Op::Not];
        if let Some(filter) = filter {
            ops.extend([Op::Guard(false)].iter().chain(filter.ops()).chain(&[Op::And]).cloned());
        }
        Expr::new(ops)
    }
}
