//! The wrapping of whatever describes stored data: `"9CEL" version:u32 checksum:u32 contents`.

use ninecell_model::codec;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Result, StoreError};

pub(crate) const HEADER_BYTES: usize = 12;
const MAGIC: [u8; 4] = *b"9CEL";
/// The version of every format on disk: manifests, segments, the log and what they hold.
const FORMAT_VERSION: u32 = 1;

pub(crate) fn seal<T: Serialize>(contents: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    seal_into(&mut bytes, contents);
    bytes
}

/// Appends the envelope to `bytes`.
pub(crate) fn seal_into<T: Serialize>(bytes: &mut Vec<u8>, contents: &T) {
    bytes.extend_from_slice([MAGIC, FORMAT_VERSION.to_le_bytes(), [0; 4]].as_flattened());
    let start = bytes.len();
    codec::encode_into(bytes, contents);
    let checksum = crc32fast::hash(&bytes[start..]);
    bytes[start - 4..start].copy_from_slice(&checksum.to_le_bytes());
}

pub(crate) fn unseal<T: DeserializeOwned>(file: &str, bytes: &[u8]) -> Result<T> {
    let (checksum, contents) = (check_mark(file, bytes)?, &bytes[HEADER_BYTES..]);
    verify(file, contents, checksum)?;
    codec::decode(contents).map_err(|error| StoreError::damaged(file, error))
}

/// Checks that an envelope of this version begins `bytes`, and returns its checksum.
pub(crate) fn check_mark(file: &str, bytes: &[u8]) -> Result<u32> {
    let Some(&[MAGIC, version, checksum]) = bytes.as_chunks().0.first_chunk() else {
        return Err(StoreError::damaged(file, "it does not have Ninecell's mark"));
    };
    let version = u32::from_le_bytes(version);
    if version != FORMAT_VERSION {
        return Err(StoreError::Damaged(format!(
            "the file {file} has format version {version}, and this build reads version {FORMAT_VERSION}"
        )));
    }
    Ok(u32::from_le_bytes(checksum))
}

pub(crate) fn verify(file: &str, bytes: &[u8], expected: u32) -> Result<()> {
    match crc32fast::hash(bytes) {
        found if found == expected => Ok(()),
        found => Err(StoreError::damaged(
            file,
            format_args!("a checksum is {found:08x} instead of {expected:08x}"),
        )),
    }
}
