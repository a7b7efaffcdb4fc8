//! A distributed geospatial database.
fn main() {}
