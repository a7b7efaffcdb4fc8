//! Finds a file's format from its content, and scans it.

use std::io::Read;
use std::path::Path;
use std::sync::OnceLock;

use ninecell_model::limits::COLUMNS_MAX;
use ninecell_model::{InputError, invalid};

use super::delimited::Dialect;
use super::feature::Features;
use super::input::Input;
use super::{
    Geometries, Header, NOT_A_POINT, Reader, Row, Visit, flatgeobuf, geojson, geopackage, gpx, parquet,
    shapefile, unreadable,
};
use crate::ImportOptions;

/// The format, the delimiter and the header are found in this much of a file.
const HEAD_BYTES_MAX: u64 = 1 << 20;
/// What is decided before the first pass is decided by this many rows.
const SAMPLE_ROWS: usize = 1_000;
const FORMATS: &str =
    "import reads CSV, TSV, GeoJSON, Parquet, FlatGeobuf, Shapefile, GeoPackage and GPX, also in gzip or zip";

/// An open file of a known format.
pub(crate) struct Source {
    pub(crate) header: Header,
    /// How geometries are read. Without this, a feature that has one is at fault.
    pub(crate) geometries: Option<Geometries>,
    /// The column in which they are written, if the format has none of its own.
    pub(crate) geometry_column: Option<usize>,
    /// Some files name their coordinate system among or after their rows.
    late_crs: OnceLock<String>,
    input: Input,
    syntax: Syntax,
}

enum Syntax {
    Delimited(Dialect),
    Other(Box<dyn Reader>),
}

impl Source {
    /// `is_header` tells a header from a title above it.
    pub(crate) fn open(
        path: &Path,
        options: &ImportOptions,
        is_header: impl Fn(&[String]) -> bool,
    ) -> Result<Self, InputError> {
        let (mut input, mut header, mut layer) =
            (Input::open(path)?, Header::default(), options.layer.as_deref());
        if head(input.bytes()?, 4)? == b"PK\x03\x04" {
            let (member, name) = input.member(&mut layer)?;
            header.notes.push(format!("the rows are those of {name:?}"));
            input = member;
        }
        let magic = head(input.bytes()?, 16)?;
        if magic.starts_with(b"SQLite format 3\0") || magic.starts_with(b"PAR1") {
            input = input.unzipped()?;
        }
        input.encoding = options.encoding;
        let other = |reader| Syntax::Other(reader);
        let syntax = match magic[..] {
            _ if magic.starts_with(b"SQLite format 3\0") => {
                other(geopackage::open(&mut input, layer.take(), &mut header)?)
            }
            [b'P', b'A', b'R', b'1', ..] => other(parquet::open(&input, &mut header)?),
            [b'f', b'g', b'b', _, b'f', b'g', b'b', ..] => other(flatgeobuf::open(&input, &mut header)?),
            [0, 0, 0x27, 0x0a, ..] => other(shapefile::open(&mut input, &mut header)?),
            _ => Self::open_text(&input, options, &mut layer, &mut header, is_header)?,
        };
        if layer.is_some() {
            return Err(invalid!("--layer does not apply: the file has no layers"));
        } else if !options.columns.is_empty() && matches!(syntax, Syntax::Other(_)) {
            return Err(invalid!("--columns does not apply: the file names its own columns"));
        } else if header.names.len() > COLUMNS_MAX {
            return Err(invalid!("the file has {} columns; the limit is {COLUMNS_MAX}", header.names.len()));
        }
        Ok(Self { header, geometries: None, geometry_column: None, late_crs: OnceLock::new(), input, syntax })
    }

    fn open_text(
        input: &Input,
        options: &ImportOptions,
        layer: &mut Option<&str>,
        header: &mut Header,
        is_header: impl Fn(&[String]) -> bool,
    ) -> Result<Syntax, InputError> {
        let text = head(input.text()?, HEAD_BYTES_MAX)?;
        let has = |part: &[u8]| memchr::memmem::find(&text, part).is_some();
        let is_named = |own: &str| input.path.extension().is_some_and(|end| end.eq_ignore_ascii_case(own));
        match text.trim_ascii_start() {
            [] => Err(invalid!("the file is empty")),
            _ if is_named("dbf") || is_named("prj") => {
                Err(invalid!("the file is only a part of a Shapefile; name the one that ends in .shp"))
            }
            [0xff, 0xfe, ..]
            | [0xfe, 0xff, ..]
            | [1..=255, 0, 1..=255, 0, ..]
            | [0, 1..=255, 0, 1..=255, ..] => Err(invalid!(
                "the file is not UTF-8 text; it looks like UTF-16, for which give --encoding utf-16"
            )),
            text if text.iter().take_while(|&&byte| byte != b'\n').any(|&byte| byte == 0) => {
                Err(invalid!("the file is in no known format; {FORMATS}"))
            }
            [b'<', ..] if has(b"<gpx") || has(b":gpx") => gpx::open(layer.take(), header).map(Syntax::Other),
            [b'<', b'?' | b'!', ..] => Err(invalid!("the file is XML or HTML; {FORMATS}")),
            [b'{' | geojson::RECORD_SEPARATOR, ..] => geojson::open(input, header).map(Syntax::Other),
            [b'/' | b'`' | b'#', ..] if has(br#""geometry":"#) => {
                Err(invalid!("the GeoJSON begins with a comment or a code fence, which JSON does not allow"))
            }
            [b'[', rest @ ..] if matches!(rest.trim_ascii_start(), [b'{' | b'[' | b']', ..]) => {
                Err(invalid!("the file is a JSON array, not a GeoJSON FeatureCollection"))
            }
            _ => {
                Dialect::open(&text, &input.path, &options.columns, header, is_header).map(Syntax::Delimited)
            }
        }
    }

    pub(crate) fn bytes(&self) -> u64 {
        self.input.size()
    }

    /// How much of that the current pass has read.
    #[inline]
    pub(crate) fn bytes_read(&self) -> u64 {
        self.input.done()
    }

    /// The coordinate system that the file has named so far.
    pub(crate) fn crs(&self) -> Option<&str> {
        self.header.crs.as_ref().or(self.late_crs.get()).map(String::as_str)
    }

    /// What separates the fields, if it is delimited text.
    pub(crate) fn delimiter(&self) -> Option<u8> {
        if let Syntax::Delimited(dialect) = &self.syntax { Some(dialect.separators.field) } else { None }
    }

    /// The columns that are known at the first row, and that of the features' own ids.
    pub(crate) fn first_columns(&self) -> (Vec<String>, Option<usize>) {
        let mut first = (Features::new(self, &mut |_| Ok(())).names, None);
        self.peek(|row| {
            first = (row.names.to_vec(), row.own_id);
            row.fault.as_ref().is_some_and(|fault| fault.0 != NOT_A_POINT)
        });
        first
    }

    /// Visits the first rows, while `visit` asks for more. Errors are left for the full scan to report.
    pub(crate) fn peek(&self, mut visit: impl FnMut(&Row<'_>) -> bool) {
        let mut rows = 1..SAMPLE_ROWS;
        let _ = self
            .scan(&mut |row| (visit(row) && rows.next().is_some()).ok_or_else(|| invalid!("it was enough")));
    }

    /// Fails if the file is no longer the one that was opened.
    pub(crate) fn check_unchanged(&self) -> Result<(), InputError> {
        self.input.check_unchanged()
    }

    /// Visits every row from the start, unless the file changes.
    pub(crate) fn scan(&self, visit: &mut Visit<'_>) -> Result<(), InputError> {
        self.input.check_unchanged()?;
        let mut decoded = |row: &Row<'_>| match self.input.encoding {
            // That is what the decoder makes of bytes that the encoding does not have.
            Some(encoding) if row.text.contains(char::REPLACEMENT_CHARACTER) => {
                let fault =
                    invalid!("some of its bytes are not {} text; check --encoding", encoding.0.name());
                visit(&Row { fault: Some(fault), ..*row })
            }
            _ => visit(row),
        };
        let scanned = match self.geometry_column {
            None => self.scan_format(&mut decoded),
            Some(column) => {
                let mut features = Features::new(self, &mut decoded);
                self.scan_format(&mut |row| features.relay(row, column))
            }
        };
        self.input.check_unchanged().and(scanned)
    }

    fn scan_format(&self, visit: &mut Visit<'_>) -> Result<(), InputError> {
        match &self.syntax {
            Syntax::Delimited(dialect) => dialect.scan(self.input.text()?, &self.header.names, visit),
            Syntax::Other(reader) if self.geometry_column.is_some() => {
                reader.scan(&self.input, &mut Features::plain(self, visit))
            }
            Syntax::Other(reader) => reader.scan(&self.input, &mut Features::new(self, visit)),
        }
    }

    /// Takes note of a system that is named among the rows. One in the header comes first.
    pub(super) fn declare_crs(&self, crs: String) -> Result<(), InputError> {
        let first = self.late_crs.get_or_init(|| crs.clone());
        (*first == crs || self.header.crs.is_some())
            .ok_or_else(|| invalid!("its coordinate system is {crs:.60}, but an earlier one is {first:.60}"))
    }
}

fn head(input: impl Read, bytes: u64) -> Result<Vec<u8>, InputError> {
    let mut head = Vec::new();
    input.take(bytes).read_to_end(&mut head).map_err(unreadable)?;
    Ok(head)
}
