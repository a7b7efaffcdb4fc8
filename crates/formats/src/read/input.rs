//! The bytes of a file, from the start as often as they are asked for.
//!
//! A pipe and the member of an archive are copied to a temporary folder first. gzip is undone on each pass.

use std::fs::{File, Metadata};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::{FileExt, FileTypeExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::read::MultiGzDecoder;
use ninecell_model::{InputError, invalid};
use tempfile::TempDir;

use super::{archive, unreadable};
use crate::BYTE_ORDER_MARK;

/// The most that is copied to the temporary folder for one file.
pub(super) const COPY_BYTES_MAX: u64 = 16 << 30;
const BUFFER_BYTES: usize = 128 << 10;

/// An encoding of text, by one of the labels that web browsers know, such as `windows-1252` or `utf-16`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Encoding(pub(super) &'static encoding_rs::Encoding);

impl FromStr for Encoding {
    type Err = InputError;

    fn from_str(label: &str) -> Result<Self, InputError> {
        encoding_rs::Encoding::for_label_no_replacement(label.as_bytes()).map(Self).ok_or_else(|| {
            invalid!("{label:?} is not an encoding; some are windows-1252, latin2, utf-16, shift_jis and gbk")
        })
    }
}

/// A file's size, and when it was last written.
type Stamp = (u64, SystemTime);

pub(super) struct Input {
    pub(super) path: PathBuf,
    pub(super) file: File,
    pub(super) encoding: Option<Encoding>,
    stamp: Stamp,
    /// The files that each pass opens by their names.
    watched: Vec<(PathBuf, Stamp)>,
    is_gzip: bool,
    /// How much of the file the current pass has read.
    done: AtomicU64,
    _folder: Option<TempDir>,
}

impl Input {
    /// `-` is standard input.
    pub(super) fn open(path: &Path) -> Result<Self, InputError> {
        if path == "-" {
            return Self::copy_of(io::stdin().lock());
        }
        let cannot_open = |error| invalid!("cannot open {path:?}: {error}");
        match path.metadata().map_err(cannot_open)?.file_type() {
            kind if kind.is_file() => Self::at(path.into(), None),
            kind if kind.is_fifo() => Self::copy_of(File::open(path).map_err(cannot_open)?),
            kind if kind.is_dir() => Err(invalid!("{path:?} is a directory; name a file in it")),
            _ => Err(invalid!("{path:?} is a device, not a file")),
        }
    }

    fn at(path: PathBuf, folder: Option<TempDir>) -> Result<Self, InputError> {
        let file = File::open(&path).map_err(|error| invalid!("cannot open {path:?}: {error}"))?;
        let mut magic = [0; 2];
        let is_gzip = file.read_exact_at(&mut magic, 0).is_ok() && magic == [0x1f, 0x8b];
        Ok(Self {
            stamp: stamp(file.metadata())?,
            watched: Vec::new(),
            path,
            file,
            encoding: None,
            is_gzip,
            done: 0.into(),
            _folder: folder,
        })
    }

    fn copy_of(bytes: impl Read) -> Result<Self, InputError> {
        let folder = temporary_folder()?;
        let path = folder.path().join("input");
        copy(bytes, &path)?;
        Self::at(path, Some(folder))
    }

    /// The same bytes in a plain file, for a format that is not read from start to end.
    pub(super) fn unzipped(self) -> Result<Self, InputError> {
        if self.is_gzip { Self::copy_of(self.bytes()?) } else { Ok(self) }
    }

    /// One layer of a zip archive.
    pub(super) fn member(self, layer: &mut Option<&str>) -> Result<(Self, String), InputError> {
        let (folder, archive) = (temporary_folder()?, self.unzipped()?);
        let (path, name) = archive::unpack(&archive.file, layer, folder.path())?;
        Ok((Self::at(path, Some(folder))?, name))
    }

    pub(super) fn bytes(&self) -> Result<BufReader<Box<dyn Read + '_>>, InputError> {
        Ok(BufReader::with_capacity(BUFFER_BYTES, self.unbuffered()?))
    }

    /// The bytes in UTF-8, after any byte-order mark.
    pub(super) fn text(&self) -> Result<BufReader<Box<dyn Read + '_>>, InputError> {
        let mut bytes = self.unbuffered()?;
        if let Some(Encoding(encoding)) = self.encoding.filter(|own| own.0 != encoding_rs::UTF_8) {
            bytes = Box::new(
                DecodeReaderBytesBuilder::new().encoding(Some(encoding)).bom_override(true).build(bytes),
            );
        }
        let mut text = BufReader::with_capacity(BUFFER_BYTES, bytes);
        if text.fill_buf().map_err(unreadable)?.starts_with(BYTE_ORDER_MARK.as_bytes()) {
            text.consume(BYTE_ORDER_MARK.len());
        }
        Ok(text)
    }

    fn unbuffered(&self) -> Result<Box<dyn Read + '_>, InputError> {
        (&self.file).rewind().map_err(unreadable)?;
        self.done.store(0, Ordering::Relaxed);
        Ok(if self.is_gzip { Box::new(MultiGzDecoder::new(Counted(self))) } else { Box::new(Counted(self)) })
    }

    pub(super) fn size(&self) -> u64 {
        self.stamp.0
    }

    #[inline]
    pub(super) fn done(&self) -> u64 {
        self.done.load(Ordering::Relaxed)
    }

    /// Tells of progress in a format that is not read through [`bytes`](Self::bytes).
    #[inline]
    pub(super) fn reached(&self, row: u64, rows: u64) {
        self.done.store((self.size() as f64 * (row as f64 / rows as f64).min(1.0)) as u64, Ordering::Relaxed);
    }

    /// From now on, what has this name must not change either.
    pub(super) fn watch(&mut self, path: PathBuf) -> Result<(), InputError> {
        stamp(path.metadata()).map(|stamp| self.watched.push((path, stamp)))
    }

    pub(super) fn check_unchanged(&self) -> Result<(), InputError> {
        let is_unchanged =
            |(path, own): &(PathBuf, Stamp)| stamp(path.metadata()).is_ok_and(|now| now == *own);
        (stamp(self.file.metadata())? == self.stamp && self.watched.iter().all(is_unchanged))
            .ok_or_else(|| invalid!("the file changed during the import"))
    }
}

struct Counted<'a>(&'a Input);

impl Read for Counted<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = (&self.0.file).read(buffer)?;
        self.0.done.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

pub(super) fn copy(bytes: impl Read, to: &Path) -> Result<(), InputError> {
    let copied =
        File::create(to).and_then(|mut file| io::copy(&mut bytes.take(COPY_BYTES_MAX + 1), &mut file));
    match copied.map_err(|error| invalid!("cannot copy the input to {:?}: {error}", std::env::temp_dir()))? {
        ..=COPY_BYTES_MAX => Ok(()),
        _ => Err(too_much_to_copy()),
    }
}

pub(super) fn too_much_to_copy() -> InputError {
    invalid!(
        "the input is over the limit of {COPY_BYTES_MAX} bytes for a pipe or an archive; import a plain file"
    )
}

fn temporary_folder() -> Result<TempDir, InputError> {
    use std::os::unix::fs::PermissionsExt;
    let private = std::fs::Permissions::from_mode(0o700);
    let folder = tempfile::Builder::new().prefix("ninecell-import-").permissions(private).tempdir();
    folder.map_err(|error| invalid!("cannot make a temporary folder: {error}"))
}

fn stamp(metadata: io::Result<Metadata>) -> Result<Stamp, InputError> {
    metadata.and_then(|metadata| Ok((metadata.len(), metadata.modified()?))).map_err(unreadable)
}
