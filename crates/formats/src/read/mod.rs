//! Turns a file into rows of untyped fields, as often as it is asked.
//!
//! A format says only what is written where. Types, ids and names are decided once for all formats, by
//! [`import`](mod@crate::import).

mod delimited;
mod feature;
mod geojson;
mod records;

use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::ops::Range;
use std::path::Path;
use std::time::SystemTime;

use ninecell_model::{InputError, Schema, invalid};

pub(crate) use self::feature::NOT_A_POINT;
use crate::BYTE_ORDER_MARK;

/// The format, the delimiter and the header are found in this much of a file.
const HEAD_BYTES_MAX: u64 = 1 << 20;
/// A reader gives up on a row of this size, so that a missing quote or bracket cannot fill memory.
const RECORD_BYTES_MAX: usize = 16 << 20;

/// Where a row begins.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Place {
    /// The line, counted from 1.
    pub line: u64,
    /// In GeoJSON, the feature, counted from 1.
    pub feature: Option<u64>,
}

/// What a format knows of a field's type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// There is no value.
    #[default]
    Null,
    /// The format has no types.
    Untyped,
    /// A JSON string, without its quotes and escapes.
    String,
    /// A JSON number or boolean.
    Scalar,
    /// A JSON array or object.
    Nested,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Field<'a> {
    pub(crate) text: &'a str,
    pub(crate) kind: Kind,
}

/// A view of a reader's buffers.
pub(crate) struct Row<'a> {
    /// The file's columns so far. Some formats add to them as they go.
    pub(crate) names: &'a [String],
    /// How much of the file has been read.
    pub(crate) bytes_read: u64,
    /// Whether quotes joined lines into this row, as two stray ones would.
    pub(crate) joins_lines: bool,
    text: &'a str,
    spans: &'a [(Range<usize>, Kind)],
}

/// Takes each row, or the reason why it could not be read. An error ends the scan.
pub(crate) type Visit<'a> = dyn FnMut(Place, Result<Row<'_>, InputError>) -> Result<(), InputError> + 'a;

/// An open file of a known format.
pub(crate) struct Source {
    file: File,
    stamp: (u64, SystemTime),
    /// Where the text begins, after any byte-order mark.
    start: u64,
    syntax: Syntax,
}

enum Syntax {
    Delimited(delimited::Dialect),
    GeoJson(Geometries),
}

/// How the geometries of a format that has its own are read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Geometries {
    /// As a longitude and a latitude, in the first two columns.
    Points,
    /// As text, in the first column.
    Shapes,
}

impl Geometries {
    fn names(self) -> Vec<String> {
        match self {
            Self::Points => vec!["lon".into(), "lat".into()],
            Self::Shapes => vec![Schema::GEOMETRY_NAME.into()],
        }
    }
}

impl Row<'_> {
    #[inline]
    pub(crate) fn field(&self, column: usize) -> Field<'_> {
        let field =
            |(span, kind): &(Range<usize>, Kind)| Field { text: &self.text[span.clone()], kind: *kind };
        self.spans.get(column).map(field).unwrap_or_default()
    }

    /// The length of all the fields together.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.spans.iter().map(|(span, _)| span.len()).sum()
    }
}

impl Source {
    /// Finds the format from the content. `is_header` tells a header from a title above it.
    pub(crate) fn open(
        path: &Path,
        geometries: Geometries,
        is_header: impl Fn(&[String]) -> bool,
    ) -> Result<Self, InputError> {
        let cannot_open = |error| invalid!("cannot open {path:?}: {error}");
        // Opening a pipe could wait for ever, so this is asked first.
        match path.metadata().map_err(cannot_open)?.file_type() {
            kind if kind.is_file() => {}
            kind if kind.is_dir() => return Err(invalid!("{path:?} is a directory; name a file in it")),
            _ => {
                return Err(invalid!(
                    "{path:?} is a pipe or a device, but import reads its input twice; save it to a file first"
                ));
            }
        }
        let file = File::open(path).map_err(cannot_open)?;
        let mut head = Vec::new();
        (&file).take(HEAD_BYTES_MAX).read_to_end(&mut head).map_err(unreadable)?;
        let text = head.strip_prefix(BYTE_ORDER_MARK.as_bytes()).unwrap_or(&head);
        let syntax = match text.trim_ascii_start() {
            [] => return Err(invalid!("the file is empty")),
            text if text.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == 0) => {
                return Err(invalid!(
                    "the file is not UTF-8 text (it may be UTF-16, compressed or a spreadsheet); import reads \
                     CSV, TSV and GeoJSON in UTF-8"
                ));
            }
            [b'<', b'?', ..] => return Err(invalid!("the file is XML; import reads CSV, TSV and GeoJSON")),
            [b'{', ..] => Syntax::GeoJson(geometries),
            [b'/' | b'`' | b'#', ..] if memchr::memmem::find(text, br#""geometry":"#).is_some() => {
                return Err(invalid!(
                    "the GeoJSON begins with a comment or a code fence, which JSON does not allow"
                ));
            }
            [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [b'{' | b'[' | b']', ..]) => {
                return Err(invalid!("the file is a JSON array, not a GeoJSON FeatureCollection"));
            }
            _ => Syntax::Delimited(delimited::Dialect::detect(text, is_header)?),
        };
        Ok(Self { stamp: stamp(&file)?, file, start: (head.len() - text.len()) as u64, syntax })
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.stamp.0
    }

    /// How the format's own geometries are read, if it has any.
    pub(crate) fn geometries(&self) -> Option<Geometries> {
        if let Syntax::GeoJson(geometries) = self.syntax { Some(geometries) } else { None }
    }

    pub(crate) fn is_comma_separated(&self) -> bool {
        matches!(&self.syntax, Syntax::Delimited(dialect) if dialect.separators.field == b',')
    }

    /// The columns that are known at the first row.
    pub(crate) fn names(&self) -> Vec<String> {
        match &self.syntax {
            Syntax::Delimited(dialect) => dialect.names.clone(),
            Syntax::GeoJson(geometries) => {
                let mut names = geometries.names();
                self.peek(1, |row| names = row.names.to_vec());
                names
            }
        }
    }

    /// If it is read as points, the place of another geometry that comes before the first.
    pub(crate) fn leading_shape(&self) -> Option<Place> {
        self.geometries().filter(|&geometries| geometries == Geometries::Points)?;
        let mut found = None;
        let _ = self.scan(&mut |place, row| {
            found = row.as_ref().is_err_and(|cause| cause.0 == NOT_A_POINT).then_some(place);
            if row.is_ok() || found.is_some() { Err(invalid!("a geometry was seen")) } else { Ok(()) }
        });
        found
    }

    /// What was passed over to reach the rows.
    pub(crate) fn note(&self) -> Option<String> {
        match &self.syntax {
            Syntax::Delimited(dialect) => dialect.note(),
            Syntax::GeoJson(_) => None,
        }
    }

    /// Visits up to `count` readable rows. Faults are left for the full scan to report.
    pub(crate) fn peek(&self, mut count: usize, mut visit: impl FnMut(Row<'_>)) {
        let _ = self.scan(&mut |_, row| {
            count -= usize::from(row.map(&mut visit).is_ok());
            if count == 0 { Err(invalid!("enough rows were seen")) } else { Ok(()) }
        });
    }

    /// Visits every row from the start. It fails if the file is no longer the one that was opened.
    pub(crate) fn scan(&self, visit: &mut Visit<'_>) -> Result<(), InputError> {
        self.check_unchanged()?;
        let mut input = BufReader::with_capacity(128 << 10, &self.file);
        input.seek(SeekFrom::Start(self.start)).map_err(unreadable)?;
        let scanned = match &self.syntax {
            Syntax::Delimited(dialect) => dialect.scan(input, visit),
            &Syntax::GeoJson(geometries) => geojson::scan(input, geometries, visit),
        };
        self.check_unchanged().and(scanned)
    }

    fn check_unchanged(&self) -> Result<(), InputError> {
        if stamp(&self.file)? == self.stamp {
            Ok(())
        } else {
            Err(invalid!("the file changed during the import"))
        }
    }
}

fn stamp(file: &File) -> Result<(u64, SystemTime), InputError> {
    file.metadata().and_then(|metadata| Ok((metadata.len(), metadata.modified()?))).map_err(unreadable)
}

#[cold]
fn unreadable(error: io::Error) -> InputError {
    invalid!("cannot read the file: {error}")
}

#[cold]
fn not_utf8(line: u64) -> InputError {
    invalid!("line {line} is not UTF-8 text; save the file in that encoding, or convert it with `iconv`")
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.feature {
            Some(feature) => write!(f, "feature {feature} (line {})", self.line),
            None => write!(f, "line {}", self.line),
        }
    }
}
