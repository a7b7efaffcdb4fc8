//! SQL files as editors save them.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::error::{Result, invalid};
use crate::limits::FILE_BYTES_MAX;

/// The text of a file, and the name that errors call it by.
#[derive(Debug, Clone)]
pub struct SqlFile {
    pub(super) name: String,
    pub(super) text: String,
}

impl SqlFile {
    /// Text that is already in memory.
    pub fn new(name: &str, text: &str) -> Self {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        Self { name: name.into(), text }
    }

    /// Reads a file in UTF-8, or in UTF-16 with a byte order mark.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
            .map_err(|error| invalid!("cannot read {name}: {error}"))?;
        if bytes.len() as u64 > FILE_BYTES_MAX {
            return Err(invalid!("{name} is over the limit of {FILE_BYTES_MAX} bytes"));
        }
        Ok(Self::new(&name, &decode(&bytes)))
    }

    pub(super) fn place(&self, line: u64) -> String {
        format!("{}, line {line}", self.name)
    }
}

/// Bytes of another encoding are replaced. They do no harm in comments and strings, and fail elsewhere.
fn decode(bytes: &[u8]) -> String {
    let unit = match bytes {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        _ => return String::from_utf8_lossy(bytes).into_owned(),
    };
    String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn utf16_and_latin1_are_read() {
        let units = || "\u{feff}é;".encode_utf16();
        assert_eq!(decode(&units().flat_map(u16::to_le_bytes).collect::<Vec<_>>()), "\u{feff}é;");
        assert_eq!(decode(&units().flat_map(u16::to_be_bytes).collect::<Vec<_>>()), "\u{feff}é;");
        assert_eq!(decode(b"-- caf\xe9"), "-- caf\u{fffd}");
    }
}
