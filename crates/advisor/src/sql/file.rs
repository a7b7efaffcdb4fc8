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

    /// Reads a file in UTF-8.
    pub fn read(path: &Path) -> Result<Self> {
        let name = path.display().to_string();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes))
            .map_err(|error| invalid!("cannot read {name}: {error}"))?;
        if bytes.len() as u64 > FILE_BYTES_MAX {
            return Err(invalid!("{name} is over the limit of {FILE_BYTES_MAX} bytes"));
        }
        let text = str::from_utf8(&bytes).map_err(|error| invalid!("{name} is not UTF-8 text: {error}"))?;
        Ok(Self::new(&name, text))
    }

    pub(super) fn place(&self, line: u64) -> String {
        format!("{}, line {line}", self.name)
    }
}
