//! Finds the node that can answer a request. Nodes use this too, to reach other regions.

mod admission;
mod halt;
mod retry;
mod router;
mod routes;

pub use admission::{Admit, Newcomer, Renew, token_digest};
pub use halt::Halted;
pub use retry::Retry;
pub use router::Router;
pub use routes::Routes;
