//! What an export says of its table, beyond what its format can, so that an import makes the same one.

use serde::{Deserialize, Serialize};

/// The key of the metadata, or the member of GeoJSON, that holds a description.
pub(crate) const KEY: &str = "ninecell";

#[derive(Serialize, Deserialize)]
pub(crate) struct Description {
    /// The name and the type of each column, in order.
    pub(crate) columns: Vec<(String, String)>,
    /// It is empty if the rows have no known id.
    pub(crate) id: Vec<String>,
    /// Whether `lon` and `lat` are a position.
    pub(crate) has_position: bool,
}
