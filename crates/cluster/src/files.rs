//! Private, durable files, and TOML that may hold secrets.

use std::fs::{self, DirBuilder, File};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Context, Error, Result, fail};

pub(crate) const FOLDER_MODE: u32 = 0o700;
pub(crate) const FILE_MODE: u32 = 0o600;

/// Makes a folder that only its owner can enter, unless it is there already.
pub(crate) fn create_folder(path: &Path) -> Result<()> {
    let create = || {
        fs::create_dir_all(parent(path))?;
        DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(path)?;
        sync_parent(path)
    };
    if path.is_dir() {
        return Ok(());
    }
    create().context(format_args!("cannot create the folder {}", path.display()))
}

/// Waits until no other command is changing the cluster in `folder`. The lock lasts as long as the result.
pub(crate) fn lock_folder(folder: &Path) -> Result<File> {
    let lock = File::open(folder).and_then(|file| file.lock().map(|()| file));
    lock.context(format_args!("cannot lock {}", folder.display()))
}

/// Writes a file that only its owner can ever read, and that appears whole or not at all.
pub(crate) fn write(path: &Path, contents: impl AsRef<[u8]>) -> Result<()> {
    let write = || {
        let draft = path.with_added_extension("new");
        let mut file =
            File::options().write(true).create(true).truncate(true).mode(FILE_MODE).open(&draft)?;
        file.write_all(contents.as_ref())?;
        file.sync_all()?;
        fs::rename(&draft, path)?;
        sync_parent(path)
    };
    write().context(format_args!("cannot write {}", path.display()))
}

pub(crate) fn write_toml(path: &Path, comment: &str, value: &impl Serialize) -> Result<()> {
    let body = toml::to_string_pretty(value).context(format_args!("cannot write {}", path.display()))?;
    write(path, format!("# {comment}\n\n{body}"))
}

/// Reads `path`, which should be `what`.
pub(crate) fn read_toml<T: DeserializeOwned>(path: &Path, what: &str) -> Result<T> {
    let text = fs::read_to_string(path).context(format_args!("cannot read {}", path.display()))?;
    parse_toml(&text).context(format_args!("{} is not {what}", path.display()))
}

fn parse_toml<T: DeserializeOwned>(text: &str) -> Result<T, Error> {
    let error = match toml::from_str(text) {
        Ok(value) => return Ok(value),
        Err(error) => error,
    };
    let before = error.span().filter(|span| span.end > 0).and_then(|span| text.get(..span.start));
    let line = before.map(|before| format!("line {}: ", before.split('\n').count())).unwrap_or_default();
    // Even the parser's short message quotes keys and values.
    if text.contains("PRIVATE KEY") {
        fail!("{line}the fault is not quoted, as the file holds a private key");
    }
    fail!("{line}{}", error.message())
}

/// Removes what it can of a folder's contents.
pub(crate) fn empty(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let _ = fs::remove_file(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()));
    }
}

/// The folder that holds `path`.
pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    File::open(parent(path))?.sync_all()
}

#[cfg(test)]
mod tests {
    use ninecell_client::Credentials;

    use super::*;

    fn fault(text: &str) -> String {
        parse_toml::<Credentials>(text).unwrap_err().to_string()
    }

    #[test]
    fn a_fault_has_its_line_and_its_cause() {
        assert!(fault("key = 'a'\n\ncolour = 1").starts_with("line 3: unknown field `colour`"));
        assert_eq!(fault("key = 'a'"), "missing field `authority`");
    }

    #[test]
    fn a_broken_key_is_not_quoted() {
        let fault = fault("key = '-----BEGIN PRIVATE KEY-----'\nc2VjcmV0 = 1");
        assert!(fault.starts_with("line 2: ") && !fault.contains("c2VjcmV0"), "{fault}");
    }
}
