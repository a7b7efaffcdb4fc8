//! Requests and replies over QUIC with mutual TLS.
