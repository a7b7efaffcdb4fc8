//! Finds the node that can answer a request. Nodes use this too, to reach other regions.

mod retry;
mod router;
mod routes;

pub use retry::Retry;
pub use router::Router;
pub use routes::Routes;
