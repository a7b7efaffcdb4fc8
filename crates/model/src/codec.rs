//! The one place that turns messages, log entries and manifests into bytes.
//!
//! The encoding has no field names and no tags beyond an enum's position. So the order of fields and
//! variants is the format: add variants at the end, and raise a format version for anything else.

use bincode::de::read::{Reader, SliceReader};
use bincode::de::{Decode, Decoder, DecoderImpl};
use bincode::serde::Compat;
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Without a limit, bincode allocates whatever length its input claims.
const CLAIMED_BYTES_MAX: usize = 1 << 30;
/// It counts a number at its full width, and the widest can take one byte.
const CLAIM_PER_BYTE: usize = size_of::<u128>();

/// Bytes that do not hold what they should.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("malformed data: {0}")]
pub struct Malformed(pub String);

/// Appends `value` to `bytes`.
pub fn encode_into<T: Serialize + ?Sized>(bytes: &mut Vec<u8>, value: &T) {
    bincode::serde::encode_into_std_write(value, bytes, bincode::config::standard())
        .expect("our types have known lengths, and a vector takes every write");
}

/// The bytes of `value`.
pub fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(128);
    encode_into(&mut bytes, value);
    bytes
}

/// Reads a value that takes up all of `bytes`.
pub fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, Malformed> {
    let config = bincode::config::standard().with_limit::<CLAIMED_BYTES_MAX>();
    let mut decoder = DecoderImpl::new(SliceReader::new(bytes), config, ());
    // The limit is a constant, so all that this input cannot need is claimed in advance.
    let claimed =
        decoder.claim_bytes_read(CLAIMED_BYTES_MAX.saturating_sub(CLAIM_PER_BYTE * (bytes.len() + 1)));
    match claimed.and_then(|()| Compat::decode(&mut decoder)) {
        Ok(_) if decoder.reader().peek_read(1).is_some() => Err(Malformed("bytes follow the end".into())),
        Ok(Compat(value)) => Ok(value),
        Err(error) => Err(Malformed(error.to_string())),
    }
}
