//! A pid file that cannot name the wrong process.
//!
//! The system reuses pids, so the number alone proves nothing. A node holds an exclusive lock on its pid
//! file, which ends with the process however that ends, and the number counts only while the lock is held.

use std::fs::{File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

use crate::{Context, Result, fail, files};

/// A reader and a starting node get in each other's way only for a moment.
const ATTEMPTS: usize = 200;
const PAUSE: Duration = Duration::from_millis(5);

/// Records this process in `path`, for as long as the result is open.
pub(crate) fn claim(path: &Path) -> Result<File> {
    let claim = || {
        let mut file =
            File::options().read(true).append(true).create(true).mode(files::FILE_MODE).open(path)?;
        for _ in 0..ATTEMPTS {
            // The old pid goes under a shared lock, so that it is never seen under an exclusive one.
            if granted(file.try_lock_shared())? {
                file.set_len(0)?;
                file.unlock()?;
                if granted(file.try_lock())? {
                    file.write_all(format!("{}\n", std::process::id()).as_bytes())?;
                    return Ok(Some(file));
                }
            }
            sleep(PAUSE);
        }
        io::Result::Ok(None)
    };
    match claim().context(format_args!("cannot write {}", path.display()))? {
        Some(file) => Ok(file),
        None => fail!("the node is running already: another process holds {}", path.display()),
    }
}

/// The pid of the live process that has claimed `path`, if there is one.
pub(crate) fn holder(path: &Path) -> Result<Option<u32>> {
    let read = || {
        for _ in 0..ATTEMPTS {
            let file = match File::open(path) {
                Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
                file => file?,
            };
            if granted(file.try_lock_shared())? {
                return Ok(None);
            }
            if let Some(pid) = io::read_to_string(file)?.strip_suffix('\n').and_then(|pid| pid.parse().ok()) {
                return Ok(Some(pid));
            }
            sleep(PAUSE);
        }
        Err(io::Error::other("it is locked, but holds no pid"))
    };
    read().context(format_args!("cannot read {}", path.display()))
}

fn granted(attempt: Result<(), TryLockError>) -> io::Result<bool> {
    match attempt {
        Ok(()) => Ok(true),
        Err(TryLockError::WouldBlock) => Ok(false),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pid_counts_only_while_it_is_locked() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("node.pid");
        assert_eq!(holder(&path), Ok(None));
        std::fs::write(&path, "123456789\n").unwrap();
        assert_eq!(holder(&path), Ok(None));

        let file = claim(&path).unwrap();
        assert!(claim(&path).unwrap_err().0.contains("running already"));
        assert_eq!(holder(&path), Ok(Some(std::process::id())));
        file.unlock().unwrap();
        assert_eq!(holder(&path), Ok(None));
    }
}
