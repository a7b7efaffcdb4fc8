//! The files of the log.
//!
//! ```text
//! file  = frame*
//! frame = length:u32 header_checksum:u32 envelope
//! ```
//!
//! A frame is what one write and one sync carried, so only the last frame of the last file can be torn by
//! a crash. It was never acknowledged, and is cut off. A bad frame anywhere else is damage, and an error.
//! The header's checksum covers the frame's own place, so that no bytes within a frame pass for another.

use std::sync::Arc;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::envelope::{seal_into, unseal};
use crate::{Disk, DiskFile, Result, StoreError};

const SUFFIX: &str = ".log";
const HEADER_BYTES: usize = 8;
/// This much memory is kept from one frame for the next.
const BUFFER_BYTES_MAX: usize = 4 << 20;

fn name(number: u64) -> String {
    format!("{number}{SUFFIX}")
}

pub(crate) fn header(number: u64, offset: u64, length: u32) -> [u8; HEADER_BYTES] {
    let checksum = crc32fast::hash([number, offset, length.into()].map(u64::to_le_bytes).as_flattened());
    (u64::from(checksum) << 32 | u64::from(length)).to_le_bytes()
}

/// The body of the frame at `offset`, if a whole one begins there.
fn frame_at(number: u64, bytes: &[u8], offset: usize) -> Option<&[u8]> {
    let (found, rest) = bytes.get(offset..)?.split_first_chunk::<HEADER_BYTES>()?;
    let length = u32::from_le_bytes(*found.first_chunk()?);
    let body = rest.get(..length as usize).filter(|body| !body.is_empty())?;
    (*found == header(number, offset as u64, length)).then_some(body)
}

/// The files from `oldest` on, of which the newest is open for appending.
pub(crate) struct LogFiles {
    disk: Arc<dyn Disk>,
    oldest: u64,
    newest: u64,
    open: Option<(Box<dyn DiskFile>, u64)>,
    buffer: Vec<u8>,
}

impl LogFiles {
    /// Passes each frame to `replay`, with the number of its file. Appending needs a new file first.
    pub(crate) fn recover<T: DeserializeOwned>(
        disk: Arc<dyn Disk>,
        mut replay: impl FnMut(u64, T),
    ) -> Result<Self> {
        let numbers = disk.numbered(SUFFIX)?;
        let (oldest, newest) = (numbers.first().copied().unwrap_or(1), numbers.last().copied().unwrap_or(0));
        for number in oldest..=newest {
            let name = name(number);
            let bytes = disk.read(&name)?;
            let mut offset = 0;
            while offset < bytes.len() {
                let body = frame_at(number, &bytes, offset);
                let frame = body.ok_or_else(|| {
                    StoreError::damaged(&name, format_args!("no frame begins at byte {offset}"))
                });
                match frame.and_then(|body| Ok((body.len(), unseal(&name, body)?))) {
                    Ok((length, frame)) => {
                        replay(number, frame);
                        offset += HEADER_BYTES + length;
                    }
                    Err(error) => {
                        let is_last = number == newest
                            && !(offset + 1..bytes.len()).any(|at| frame_at(number, &bytes, at).is_some());
                        if !is_last {
                            return Err(error);
                        }
                        break;
                    }
                }
            }
            if number == newest {
                // A killed process may also have left whole frames unsynced, which now count as written.
                let file = disk.open(&name)?;
                file.truncate(offset as u64)?;
                file.sync()?;
            }
        }
        Ok(Self { disk, oldest, newest, open: None, buffer: Vec::new() })
    }

    pub(crate) fn newest(&self) -> u64 {
        self.newest
    }

    pub(crate) fn begin_file(&mut self) -> Result<()> {
        self.open = Some((self.disk.create(&name(self.newest + 1))?, 0));
        self.newest += 1;
        self.disk.sync()
    }

    /// Writes one frame durably. If there is no room, only the same frame may come next, as its beginning is there.
    pub(crate) fn append<T: Serialize>(&mut self, frame: &T) -> Result<()> {
        let (file, offset) = self.open.as_mut().expect("a file was begun");
        let bytes = &mut self.buffer;
        bytes.resize(HEADER_BYTES, 0);
        bytes.shrink_to(BUFFER_BYTES_MAX);
        seal_into(bytes, frame);
        let header = header(self.newest, *offset, (bytes.len() - HEADER_BYTES) as u32);
        bytes[..HEADER_BYTES].copy_from_slice(&header);
        file.write(*offset, bytes)?;
        *offset += bytes.len() as u64;
        file.sync()
    }

    /// Removes files oldest first, so that those that remain have no gap.
    pub(crate) fn remove_before(&mut self, number: u64) -> Result<()> {
        while self.oldest < number {
            self.disk.remove(&name(self.oldest))?;
            self.disk.sync()?;
            self.oldest += 1;
        }
        Ok(())
    }
}
