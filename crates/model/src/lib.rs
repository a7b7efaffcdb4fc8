//! The vocabulary that clients and nodes share: schemas, values, keys, plans and wire messages.
//! Nothing here does I/O.

pub mod admin;
mod admission;
pub mod backup;
mod batch;
mod bounds;
pub mod check;
pub mod codec;
mod column;
mod cursor;
mod declaration;
mod directory;
mod expiry;
pub mod expr;
mod id;
mod ids;
mod key;
mod keying;
pub mod limits;
mod packing;
pub mod reduction;
pub mod reshape;
mod schema;
mod size;
mod snapshot;
#[cfg(test)]
mod tests;
mod value;
pub mod wire;

pub use batch::{Batch, Keys, Packed};
pub use bounds::{Bounds, Hold};
pub use column::{ColumnBuilder, value_at};
pub use cursor::Cursor;
pub use declaration::{Alteration, Declaration, Grouping};
pub use directory::{Directory, Move, Region, RegionKind, Replica, TableMap};
pub use expiry::{Expiry, Renewal, Time};
pub use id::Id;
pub use ids::{ColumnId, Epoch, GrantId, NodeId, RegionId, ReplicaId, Revision, TableId, Version};
pub use key::{Key, KeyRef, KeySample, Span};
pub use schema::{Column, Family, KeyPart, Schema, Table, same_name};
pub use size::Size;
pub use snapshot::{Snapshot, Versions};
pub use value::{DataType, Decimal, Value};

/// Input that its sender has to correct. The text names the cause.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InputError(pub String);

impl From<ninecell_geo::GeoError> for InputError {
    fn from(error: ninecell_geo::GeoError) -> Self {
        Self(error.to_string())
    }
}

/// Makes an [`InputError`] from a format string.
#[macro_export]
macro_rules! invalid {
    ($($format:tt)*) => { $crate::InputError(format!($($format)*)) };
}
