//! Writes a table or the answer to a query into a file, a batch at a time.

mod arrow;
mod flatgeobuf;
mod parquet;
mod selection;
mod stream;
mod text;

use std::fmt;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use futures_util::TryStreamExt;
use futures_util::stream::BoxStream;
use ninecell_client::Batch;
use ninecell_model::{InputError, invalid};

pub(crate) use self::selection::Columns;
pub use self::selection::Selection;
use crate::whole::WholeFile;
use crate::{Format, csvt};

/// A format that can be exported.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FileFormat {
    /// Comma-separated values under a header, with their types in a `.csvt` file.
    Csv,
    /// A feature collection.
    Geojson,
    /// A feature on each line.
    Geojsonl,
    /// Parquet with the columns as they are, and shapes in WKB.
    Parquet,
    /// GeoParquet 1.1, or plain Parquet for rows that have no place.
    Geoparquet,
    /// FlatGeobuf, without an index.
    Flatgeobuf,
}

/// Each format with its name, and the extensions that stand for it.
const FORMATS: [(FileFormat, &str, &[&str]); 6] = [
    (FileFormat::Csv, "csv", &["csv"]),
    (FileFormat::Geojson, "geojson", &["geojson", "json"]),
    (FileFormat::Geojsonl, "geojsonl", &["geojsonl", "geojsons", "jsonl", "ndjson"]),
    (FileFormat::Parquet, "parquet", &[]),
    (FileFormat::Geoparquet, "geoparquet", &["parquet", "geoparquet"]),
    (FileFormat::Flatgeobuf, "flatgeobuf", &["fgb"]),
];

impl FileFormat {
    /// The format that a file's extension stands for.
    pub fn of_path(path: &Path) -> Result<Self, InputError> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let found = FORMATS.iter().find(|(.., extensions)| extensions.contains(&&*extension));
        found.map(|&(format, ..)| format).ok_or_else(|| {
            invalid!("{path:?} does not name a format; end it in .csv, .geojson, .geojsonl, .parquet or .fgb, or give --as")
        })
    }

    /// Whether each row is a feature, which needs its geometry.
    pub fn has_features(self) -> bool {
        !matches!(self, Self::Csv | Self::Parquet)
    }
}

impl FromStr for FileFormat {
    type Err = InputError;

    fn from_str(name: &str) -> Result<Self, InputError> {
        let found = FORMATS.iter().find(|(_, own, _)| own.eq_ignore_ascii_case(name));
        found.map(|&(format, ..)| format).ok_or_else(|| {
            invalid!(
                "{name:?} is not a format; the formats are {}",
                FORMATS.map(|(_, own, _)| own).join(", ")
            )
        })
    }
}

impl fmt::Display for FileFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(FORMATS[*self as usize].1)
    }
}

/// What an export wrote.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ExportReport {
    /// The rows.
    pub rows: u64,
    /// What the format could not hold, in sentences that are safe to print.
    pub notes: Vec<String>,
}

/// Why an export failed. What had the file's name is then as it was.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ExportError {
    /// The query failed.
    #[error(transparent)]
    Cluster(#[from] ninecell_client::Error),
    /// The file could not be written, or its format cannot hold a row.
    #[error("cannot write {path:?}")]
    Write {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        source: io::Error,
    },
}

/// The writer of one format.
trait Sink: Send {
    fn write(&mut self, rows: &Batch) -> io::Result<()>;

    /// Ends the file, and tells what it could not hold.
    fn finish(self: Box<Self>) -> io::Result<Vec<String>>;
}

/// Writes the rows into `file`, which gets its name only when it is whole. `-` is standard output.
///
/// It writes on the task that calls it, so on a runtime of one thread other tasks wait for the disk.
pub async fn export(rows: Selection, file: &Path, format: FileFormat) -> Result<ExportReport, ExportError> {
    write(&rows.columns, rows.batches, file, format).await
}

pub(crate) async fn write(
    columns: &Columns,
    mut batches: BoxStream<'_, ninecell_client::Result<Batch>>,
    file: &Path,
    format: FileFormat,
) -> Result<ExportReport, ExportError> {
    let unwritable = |source| ExportError::Write { path: file.into(), source };
    let (mut out, mut rows) = (WholeFile::create(file).map_err(unwritable)?, 0);
    let mut sink: Box<dyn Sink> = match format {
        FileFormat::Csv => Box::new(text::Text::new(columns, Format::Csv, &mut out)),
        FileFormat::Geojson => Box::new(text::Text::new(columns, Format::Geojson, &mut out)),
        FileFormat::Geojsonl => Box::new(text::Text::new(columns, Format::Geojsonl, &mut out)),
        FileFormat::Parquet | FileFormat::Geoparquet => {
            Box::new(parquet::Parquet::new(columns, format.has_features(), &mut out).map_err(unwritable)?)
        }
        FileFormat::Flatgeobuf => {
            Box::new(flatgeobuf::FlatGeobuf::new(columns, file, &mut out).map_err(unwritable)?)
        }
    };
    while let Some(batch) = batches.try_next().await? {
        sink.write(&batch).map_err(unwritable)?;
        rows += batch.len() as u64;
    }
    let notes = sink.finish().map_err(unwritable)?;
    if let Some(path) = csvt::beside(file).filter(|_| format == FileFormat::Csv) {
        let written = WholeFile::create(&path).and_then(|mut types| {
            writeln!(types, "{}", text::types(columns))?;
            types.commit()
        });
        written.map_err(|source| ExportError::Write { path, source })?;
    }
    out.commit().map_err(unwritable)?;
    Ok(ExportReport { rows, notes })
}
