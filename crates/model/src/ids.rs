//! Identifiers and counters.

use std::fmt;

use serde::{Deserialize, Serialize};

macro_rules! number {
    ($(#[$doc:meta])* $name:ident($inner:ty)) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub struct $name(pub $inner);

        impl $name {
            /// The following number.
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl From<$inner> for $name {
            fn from(number: $inner) -> Self {
                Self(number)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

number! {
    /// A node: one process and its data folder. Never reused.
    NodeId(u32)
}
number! {
    /// A client's credentials, through all their renewals. Never reused.
    GrantId(u64)
}
number! {
    /// A table. Never reused.
    TableId(u64)
}
number! {
    /// A region, which is also a Raft group. Never reused.
    RegionId(u64)
}
number! {
    /// A replica within its region. It is the Raft node id, and is never reused.
    ReplicaId(u64)
}
number! {
    /// Rises with each change of a region's span or membership.
    Epoch(u64)
}
number! {
    /// Orders the changes of an id region. It only rises, through splits and merges too.
    Version(u64)
}
number! {
    /// Rises with each change of a table's name or schema.
    Revision(u32)
}
number! {
    /// A column within its table. Files and messages name columns by id, so that names can change.
    ColumnId(u16)
}

impl RegionId {
    /// The group that holds the tables and the region directory.
    pub const META: Self = Self(0);
}

/// The columns that the system adds to a row.
impl ColumnId {
    /// The first eight bytes of the row's key, as a number.
    pub const HEAD: Self = Self(u16::MAX);
    /// The rest of the row's key.
    pub const TAIL: Self = Self(u16::MAX - 1);
    /// The whole of the row's key.
    pub const KEY: [Self; 2] = [Self::HEAD, Self::TAIL];
    /// The version that created the row.
    pub const VERSION: Self = Self(u16::MAX - 2);
    /// The row's distance in metres, in the answer to a nearest query.
    pub const DISTANCE: Self = Self(u16::MAX - 3);
    /// In the groups of a join, the number of the zone that a point is paired with, or NULL.
    pub const ZONE: Self = Self(u16::MAX - 4);
}

/// An update has up to three values for one column: the stored one, the new one, and one for a new row.
impl ColumnId {
    /// The ids of a table's own columns are below this.
    pub const END: Self = Self(0x4000);

    /// In a condition, the value that the update brings for this column.
    #[must_use]
    pub fn incoming(self) -> Self {
        Self(self.0 + Self::END.0)
    }

    /// In an update, the value that this column gets only if the id has no row.
    #[must_use]
    pub fn initial(self) -> Self {
        Self(self.0 + 2 * Self::END.0)
    }
}
