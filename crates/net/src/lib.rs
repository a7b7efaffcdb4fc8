//! Requests and replies over QUIC with mutual TLS. What the bytes mean is the caller's business.
//!
//! A [`Network`] keeps one connection to each node that it calls, and a [`Server`] answers. All of a
//! connection's calls share two long-lived streams each way, so concurrent calls share packets, and no
//! call waits for a stream. Nodes are named by number, and a node's certificate proves its number.

mod certificates;
mod frames;
mod load;
mod network;
mod server;
mod transport;

pub use certificates::{Authority, Caller, Credentials, Identity};
pub use frames::{FRAME_BYTES_MAX, Lane};
pub use network::{Network, preferred};
pub use server::{Server, Service};

/// Why a call got no reply.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CallError {
    /// The request was not sent, and never can be.
    #[error("the request takes {0} bytes, and the limit is {FRAME_BYTES_MAX}")]
    TooLarge(usize),
    /// The request was carried out, but the node had no room for its reply.
    #[error("the node has too many replies waiting to be read")]
    Declined,
    /// The request may or may not have been carried out.
    #[error(transparent)]
    Unreachable(#[from] NetError),
}

/// Why a connection could not be set up, or was lost.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct NetError(String);

trait Context<T> {
    fn context(self, doing: impl std::fmt::Display) -> Result<T, NetError>;
}

impl<T, E: std::fmt::Display> Context<T> for Result<T, E> {
    fn context(self, doing: impl std::fmt::Display) -> Result<T, NetError> {
        self.map_err(|error| NetError(format!("{doing}: {error}")))
    }
}

#[cfg(test)]
mod tests;
