//! A file that appears under its name only when it is whole.

use std::fs::{self, File, Permissions};
use std::io::{self, IsTerminal, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::Screen;

/// If it is dropped before [`commit`](Self::commit), what had the name stays as it was.
pub(crate) enum WholeFile {
    Draft(NamedTempFile, PathBuf),
    /// Standard output, a pipe or a device, which cannot be renamed.
    Stream(Box<dyn Write + Send>),
}

impl WholeFile {
    /// `-` is standard output.
    pub(crate) fn create(path: &Path) -> io::Result<Self> {
        let earlier = path.metadata().ok();
        if path == "-" {
            return Ok(Self::Stream(Box::new(Screen::new(io::stdout(), io::stdout().is_terminal()))));
        } else if earlier.as_ref().is_some_and(|earlier| !earlier.is_file()) {
            let device = File::options().write(true).open(path)?;
            let is_terminal = device.is_terminal();
            return Ok(Self::Stream(Box::new(Screen::new(device, is_terminal))));
        }
        // A link keeps pointing at the file, and a private file stays private.
        let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
        let permissions = earlier.map_or(Permissions::from_mode(0o666), |earlier| earlier.permissions());
        let folder = path.parent().unwrap_or(&path);
        fs::metadata(folder)?;
        let mut draft = tempfile::Builder::new();
        Ok(Self::Draft(
            draft.prefix(".ninecell-").suffix(".partial").permissions(permissions).tempfile_in(folder)?,
            path,
        ))
    }

    pub(crate) fn commit(self) -> io::Result<()> {
        match self {
            Self::Draft(draft, path) => {
                draft.as_file().sync_data()?;
                draft.persist(&path)?;
                File::open(path.parent().unwrap_or(&path))?.sync_all()
            }
            Self::Stream(mut stream) => stream.flush(),
        }
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Draft(draft, _) => draft.as_file_mut(),
            Self::Stream(stream) => stream,
        }
    }
}

impl Write for WholeFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}
