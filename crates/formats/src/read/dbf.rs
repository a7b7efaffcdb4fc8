//! The table of a Shapefile: fields of fixed widths, in text.
//!
//! The `dbase` crate is not used because it passes every number through a float, and drops deleted records
//! without saying which, so that the shapes after one would get the wrong attributes.

use std::borrow::Cow;
use std::io::Read;
use std::ops::Range;

use encoding_rs::Encoding;
use ninecell_model::{DataType, InputError, invalid};

use super::feature::Features;
use super::{Header, Kind, not_utf8};

pub(super) struct Dbf {
    pub(super) records: u64,
    pub(super) header_bytes: u64,
    pub(super) record_bytes: usize,
    /// The place of each field in a record, and the letter of its type.
    fields: Vec<(Range<usize>, u8)>,
    encoding: &'static Encoding,
}

impl Dbf {
    /// Without an `encoding`, it is the one that the header names, or else UTF-8.
    pub(super) fn open(
        mut file: impl Read,
        encoding: Option<&'static Encoding>,
        header: &mut Header,
    ) -> Result<Self, InputError> {
        let damaged = || invalid!("the Shapefile's .dbf file is damaged or cut short");
        let mut head = [0; 32];
        file.read_exact(&mut head).map_err(|_| damaged())?;
        let number = |bytes: &[u8]| bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte));
        let (records, header_bytes, record_bytes) =
            (number(&head[4..8]), number(&head[8..10]), number(&head[10..12]));
        let mut descriptors = vec![0; header_bytes.checked_sub(head.len()).ok_or_else(damaged)?];
        file.read_exact(&mut descriptors).map_err(|_| damaged())?;

        let encoding = encoding.or_else(|| language(head[29])).unwrap_or(encoding_rs::UTF_8);
        let mut dbf = Self {
            records: records as u64,
            header_bytes: header_bytes as u64,
            record_bytes,
            fields: Vec::new(),
            encoding,
        };
        // A record begins with the mark of whether it is deleted.
        let mut start = 1;
        for field in descriptors.as_chunks::<32>().0.iter().take_while(|field| field[0] != b'\r') {
            let name = dbf.decode(field[..11].split(|&byte| byte == 0).next().unwrap_or_default())?;
            let data_type = match (field[11], field[17]) {
                (b'C', _) => DataType::Text,
                (b'N' | b'F', 0) => DataType::Int,
                (b'N' | b'F', _) => DataType::Float,
                (b'D', _) => DataType::Date,
                (b'L', _) => DataType::Bool,
                (other, _) => {
                    return Err(invalid!(
                        "column {name:?} has the type {:?}, which Shapefiles do not use",
                        char::from(other)
                    ));
                }
            };
            header.push(name.trim(), Some(data_type));
            let end = start + usize::from(field[16]);
            dbf.fields.push((std::mem::replace(&mut start, end)..end, field[11]));
        }
        (start <= record_bytes).ok_or_else(damaged)?;
        Ok(dbf)
    }

    pub(super) fn is_deleted(record: &[u8]) -> bool {
        record[0] == b'*'
    }

    pub(super) fn set(&self, feature: &mut Features<'_, '_>, record: &[u8]) -> Result<(), InputError> {
        for (column, (place, letter)) in self.fields.iter().enumerate() {
            let bytes = &record[place.clone()];
            let bytes = &bytes[..memchr::memchr(0, bytes).unwrap_or(bytes.len())];
            let bytes = if *letter == b'C' { bytes.trim_ascii_end() } else { bytes.trim_ascii() };
            match (letter, bytes) {
                (_, []) | (b'N' | b'F', [b'*', ..]) | (b'D', b"0" | b"00000000") => {}
                (b'L', [b'T' | b't' | b'Y' | b'y']) => feature.set(column, Kind::Scalar, "true"),
                (b'L', [b'F' | b'f' | b'N' | b'n']) => feature.set(column, Kind::Scalar, "false"),
                (b'L', b"?") => {}
                (b'D', &[a, b, c, d, e, f, g, h]) => {
                    feature.set(column, Kind::Untyped, &self.decode(&[a, b, c, d, b'-', e, f, b'-', g, h])?);
                }
                (b'N' | b'F', _) => feature.set(column, Kind::Scalar, &self.decode(bytes)?),
                _ => feature.set(column, Kind::Untyped, &self.decode(bytes)?),
            }
        }
        Ok(())
    }

    fn decode<'a>(&self, bytes: &'a [u8]) -> Result<Cow<'a, str>, InputError> {
        self.encoding.decode_without_bom_handling_and_without_replacement(bytes).ok_or_else(|| {
            let shown = format!("{:?}", String::from_utf8_lossy(bytes));
            match self.encoding.name() {
                "UTF-8" => not_utf8(shown),
                other => invalid!("{shown} is not {other} text; name the file's encoding with --encoding"),
            }
        })
    }
}

/// The encoding that a header's language driver stands for.
fn language(driver: u8) -> Option<&'static Encoding> {
    codepage::to_encoding_no_replacement(match driver {
        0x03 | 0x57..=0x59 => 1252,
        0x13 | 0x7b => 932,
        0x26 | 0x65 => 866,
        0x4d | 0x7a => 936,
        0x4e | 0x79 => 949,
        0x4f | 0x78 => 950,
        0x50 | 0x7c => 874,
        0xc8 => 1250,
        0xc9 => 1251,
        0xca => 1254,
        0xcb => 1253,
        0xcc => 1257,
        _ => return None,
    })
}

/// The encoding that a `.cpg` file names: by a label, by the number of a code page, or as in `88591`.
pub(super) fn code_page(text: &str) -> Option<&'static Encoding> {
    let bare =
        text.trim().trim_start_matches("ANSI").trim_start_matches("OEM").trim_start_matches("CP").trim();
    let label = bare
        .strip_prefix("8859")
        .map_or(text.trim().into(), |part| format!("iso-8859-{}", part.trim_start_matches('-')));
    Encoding::for_label_no_replacement(label.as_bytes())
        .or_else(|| codepage::to_encoding_no_replacement(bare.parse().ok()?))
}
