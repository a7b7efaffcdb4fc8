//! The file operations that the store needs, so that tests can stand in for the disk.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FallocateFlags, fallocate, fstatvfs};
use rustix::io::Errno;

use crate::{Result, StoreError};

/// One flat folder. Changes to its names survive a power cut only after [`sync`](Self::sync).
pub trait Disk: Send + Sync {
    /// The names of the files.
    fn list(&self) -> Result<Vec<String>>;
    /// How large and how full the file system is.
    fn space(&self) -> Result<Space>;
    /// Makes an empty file, in place of any with that name.
    fn create(&self, name: &str) -> Result<Box<dyn DiskFile>>;
    /// Opens a file for reading and writing.
    fn open(&self, name: &str) -> Result<Box<dyn DiskFile>>;
    /// Gives a file another name, in one step, in place of any with that name.
    fn rename(&self, from: &str, to: &str) -> Result<()>;
    /// Removes a file, if it is there.
    fn remove(&self, name: &str) -> Result<()>;
    /// Makes the names durable.
    fn sync(&self) -> Result<()>;
}

/// An open file. Changes survive a power cut only after [`sync`](Self::sync).
pub trait DiskFile: Send + Sync {
    /// The length in bytes.
    fn size(&self) -> Result<u64>;
    /// Reads exactly `length` bytes.
    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>>;
    /// Writes all of `bytes`.
    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()>;
    /// Lengthens the file, and takes the space for it at once.
    fn allocate(&self, length: u64) -> Result<()>;
    /// Cuts the file off.
    fn truncate(&self, length: u64) -> Result<()>;
    /// Makes the contents durable.
    fn sync(&self) -> Result<()>;
}

/// The size of a file system.
#[derive(Debug, Clone, Copy)]
pub struct Space {
    /// What an ordinary user can still write.
    pub free_bytes: u64,
    /// All of it.
    pub total_bytes: u64,
}

impl dyn Disk {
    /// The whole of a file.
    pub(crate) fn read(&self, name: &str) -> Result<Vec<u8>> {
        let file = self.open(name)?;
        file.read(0, file.size()? as usize)
    }

    /// Replaces a file durably. A crash leaves the old contents or the new.
    pub(crate) fn replace(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let draft = format!("{name}{DRAFT_SUFFIX}");
        let file = self.create(&draft)?;
        file.write(0, bytes).inspect_err(|_| drop(self.remove(&draft)))?;
        file.sync()?;
        self.rename(&draft, name)?;
        self.sync()
    }

    /// The numbers of the files that are named by a number and `suffix`, in order.
    pub(crate) fn numbered(&self, suffix: &str) -> Result<Vec<u64>> {
        let mut numbers: Vec<_> =
            self.list()?.iter().filter_map(|name| name.strip_suffix(suffix)?.parse().ok()).collect();
        numbers.sort_unstable();
        Ok(numbers)
    }
}

pub(crate) const DRAFT_SUFFIX: &str = ".draft";
/// A new file system has this, and counts as empty all the same.
const MOUNT_POINT_ENTRY: &str = "lost+found";

/// A real folder, which no other process can open while this exists.
#[derive(Debug)]
pub struct Folder {
    path: PathBuf,
    /// It is locked, and the lock ends with the process.
    handle: File,
}

struct RealFile {
    path: PathBuf,
    file: File,
}

fn naming<T>(result: io::Result<T>, verb: &str, path: &Path) -> Result<T> {
    result.map_err(|error| {
        let kind = match error.kind() {
            ErrorKind::StorageFull | ErrorKind::QuotaExceeded => StoreError::Full,
            ErrorKind::NotFound | ErrorKind::UnexpectedEof => StoreError::Damaged,
            _ if Errno::from_io_error(&error) == Some(Errno::IO) => StoreError::Damaged,
            _ => StoreError::Failed,
        };
        kind(format!("cannot {verb} {}: {error}", path.display()))
    })
}

impl Folder {
    /// Opens and locks a folder that exists.
    pub fn lock(path: &Path) -> Result<Self> {
        let handle = naming(File::open(path), "open the data folder", path)?;
        match handle.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), handle }),
            Err(TryLockError::WouldBlock) => {
                Err(StoreError::Failed(format!("another process is using {}", path.display())))
            }
            Err(TryLockError::Error(error)) => naming(Err(error), "lock", path),
        }
    }

    /// Whether a folder is absent or empty. One that cannot be read is taken to hold something.
    pub fn is_vacant(path: &Path) -> bool {
        match path.read_dir() {
            Ok(mut entries) => {
                entries.all(|entry| entry.is_ok_and(|own| own.file_name() == MOUNT_POINT_ENTRY))
            }
            Err(error) => error.kind() == ErrorKind::NotFound,
        }
    }

    /// Makes a folder durably, or takes an empty one, and locks it.
    pub fn create(path: &Path) -> Result<Self> {
        naming(fs::create_dir_all(path), "create", path)?;
        naming(File::open(path.join("..")).and_then(|parent| parent.sync_all()), "sync the parent of", path)?;
        let folder = Self::lock(path)?;
        if !Self::is_vacant(path) {
            return Err(StoreError::Failed(format!("{} is not empty", path.display())));
        }
        Ok(folder)
    }

    fn file(&self, name: &str, is_new: bool) -> Result<Box<dyn DiskFile>> {
        let path = self.path.join(name);
        // The meta group's files hold the key of the cluster's authority.
        let file =
            File::options().read(true).write(true).create(is_new).truncate(is_new).mode(0o600).open(&path);
        Ok(Box::new(RealFile { file: naming(file, "open", &path)?, path }))
    }
}

impl Disk for Folder {
    fn list(&self) -> Result<Vec<String>> {
        let name = |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().to_string_lossy().into_owned());
        naming(fs::read_dir(&self.path).and_then(|entries| entries.map(name).collect()), "list", &self.path)
    }

    fn space(&self) -> Result<Space> {
        let sizes = naming(fstatvfs(&self.handle).map_err(io::Error::from), "measure", &self.path)?;
        let [free_bytes, total_bytes] =
            [sizes.f_bavail, sizes.f_blocks].map(|blocks| blocks * sizes.f_frsize);
        Ok(Space { free_bytes, total_bytes })
    }

    fn create(&self, name: &str) -> Result<Box<dyn DiskFile>> {
        self.file(name, true)
    }

    fn open(&self, name: &str) -> Result<Box<dyn DiskFile>> {
        self.file(name, false)
    }

    fn rename(&self, from: &str, to: &str) -> Result<()> {
        let from = self.path.join(from);
        naming(fs::rename(&from, self.path.join(to)), "rename", &from)
    }

    fn remove(&self, name: &str) -> Result<()> {
        let path = self.path.join(name);
        match fs::remove_file(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            result => naming(result, "remove", &path),
        }
    }

    fn sync(&self) -> Result<()> {
        naming(self.handle.sync_all(), "sync", &self.path)
    }
}

impl DiskFile for RealFile {
    fn size(&self) -> Result<u64> {
        naming(self.file.metadata().map(|metadata| metadata.len()), "read", &self.path)
    }

    fn read(&self, offset: u64, length: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; length];
        naming(self.file.read_exact_at(&mut bytes, offset), "read", &self.path)?;
        Ok(bytes)
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> Result<()> {
        naming(self.file.write_all_at(bytes, offset), "write", &self.path)
    }

    fn allocate(&self, length: u64) -> Result<()> {
        match fallocate(&self.file, FallocateFlags::empty(), 0, length) {
            Err(Errno::OPNOTSUPP | Errno::INTR) => {
                let size = self.size()?;
                self.write(size, &vec![0; length.saturating_sub(size) as usize])
            }
            result => naming(result.map_err(io::Error::from), "lengthen", &self.path),
        }
    }

    fn truncate(&self, length: u64) -> Result<()> {
        naming(self.file.set_len(length), "truncate", &self.path)
    }

    fn sync(&self) -> Result<()> {
        naming(self.file.sync_data(), "sync", &self.path)
    }
}
