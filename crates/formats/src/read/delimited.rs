//! CSV and its relatives: finds the delimiter and the header, and holds each row to the header.

use std::io::BufRead;
use std::path::Path;

use ninecell_model::{DataType, InputError, invalid};

use super::records::{Records, Separators, Step};
use super::{Header, Kind, Place, Row, Visit};
use crate::{BYTE_ORDER_MARK, csvt};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is looked for among this many records.
const HEADER_RECORDS_MAX: usize = 50;

pub(super) struct Dialect {
    pub(super) separators: Separators,
    /// The records above the rows.
    skipped: usize,
    /// For each column, whether it is declared to be text.
    texts: Vec<bool>,
}

/// A record that may be the header.
struct Candidate {
    separators: Separators,
    names: Vec<String>,
    line: u64,
    /// The records above it.
    titles: usize,
    /// Whether it has the shape of a header for the record below it.
    heads_next: bool,
}

impl Dialect {
    /// The header is the first record that `is_header` accepts under some delimiter. Failing that, it is the first
    /// that has the shape of a header, or else the widest. If the user names the `columns` there is none, and the
    /// rows begin with the first record that has as many.
    pub(super) fn open(
        head: &[u8],
        path: &Path,
        columns: &[String],
        header: &mut Header,
        is_header: impl Fn(&[String]) -> bool,
    ) -> Result<Self, InputError> {
        let count = |ending: u8| head.iter().filter(|&&byte| byte == ending).count();
        let returns_end_lines =
            count(b'\r') > 2 * count(b'\n') && !head.windows(2).any(|pair| pair == b"\r\n");
        let line = if returns_end_lines { b'\r' } else { b'\n' };
        let mut candidates = Vec::new();
        for field in DELIMITERS {
            candidates.extend(Self::candidates(head, Separators { field, line })?);
        }
        let types = declared_types(path)?;
        let rank = |candidate: &Candidate| {
            let names = &candidate.names;
            let accepted = match columns.len() {
                0 => is_header(names) || names.len() == types.len(),
                count => (spanned(names)..=names.len()).contains(&count),
            };
            let line = if accepted || candidate.heads_next { candidate.line } else { u64::MAX };
            (!accepted, line, usize::MAX - filled(names))
        };
        let Candidate { separators, names, line, titles, .. } = candidates
            .into_iter()
            .min_by_key(rank)
            .ok_or_else(|| invalid!("the file has no header that can be read"))?;
        let (names, first) =
            if columns.is_empty() { (names, "header") } else { (columns.to_vec(), "first row") };
        header.notes.extend(
            (titles > 0).then(|| format!("the {first} is on line {line}; the text above it was skipped")),
        );

        if !types.is_empty() {
            if types.len() != names.len() {
                return Err(invalid!(
                    "the .csvt file beside it has {} types, but it has {} columns; mend or remove that file",
                    types.len(),
                    names.len()
                ));
            }
            header.notes.push("the types are those in the .csvt file beside it".into());
            header.order.clone_from(&names);
            header.has_position = types.iter().any(|name| name == csvt::LON).then_some(true);
        }
        let types: Vec<_> = types.iter().map(|name| csvt::data_type(name)).collect();
        for (column, name) in names.into_iter().enumerate() {
            header.push(name, types.get(column).copied().flatten());
        }
        let texts = types.iter().map(|&own| own == Some(DataType::Text)).collect();
        Ok(Self { separators, skipped: titles + usize::from(columns.is_empty()), texts })
    }

    /// The records that could be the header: each has more values than any above it.
    fn candidates(head: &[u8], separators: Separators) -> Result<Vec<Candidate>, InputError> {
        let mut records = Records::new(head, separators, &[]);
        let mut candidates: Vec<Candidate> = Vec::new();
        for titles in 0..HEADER_RECORDS_MAX {
            match records.advance()? {
                Step::Record => {}
                Step::Broken(_) => continue,
                Step::End => break,
            }
            // The head can end within a character, and the scan reports bytes that are really wrong.
            let text = match records.text() {
                Err(_) if !candidates.is_empty() && records.bytes_read == head.len() as u64 => break,
                text => text?,
            };
            let names: Vec<_> =
                records.spans.iter().map(|(span, _)| text[span.clone()].trim().into()).collect();
            if let Some(above) = candidates.last_mut().filter(|above| above.titles + 1 == titles) {
                // A title fills few of the fields, and a header may leave a few blank.
                let (own, below) = (spanned(&above.names), spanned(&names));
                above.heads_next =
                    own > 1 && 2 * own > below && own <= names.len() && below <= above.names.len();
            }
            if candidates.last().is_none_or(|above| filled(&above.names) < filled(&names)) {
                candidates.push(Candidate {
                    separators,
                    names,
                    line: records.first_line,
                    titles,
                    heads_next: false,
                });
            }
        }
        Ok(candidates)
    }

    pub(super) fn scan(
        &self,
        input: impl BufRead,
        names: &[String],
        visit: &mut Visit<'_>,
    ) -> Result<(), InputError> {
        let mut records = Records::new(input, self.separators, &self.texts);
        for _ in 0..self.skipped {
            records.advance()?;
        }
        // A delimiter at the end of the header, or of a row, adds no field that the other must have.
        let named = spanned(names);
        loop {
            let broken = match records.advance()? {
                Step::End => return Ok(()),
                Step::Broken(cause) => Some(cause),
                Step::Record => None,
            };
            let text = records.text()?;
            let whole = [(0..text.trim_ascii_end().len(), Kind::Untyped)];
            let spans = if broken.is_some() { &whole[..] } else { &records.spans };
            let overflows = spans.iter().skip(names.len()).any(|(span, _)| !span.is_empty());
            let ragged =
                || invalid!("the header has {} fields, but this row has {}", names.len(), spans.len());
            let fault = broken.or_else(|| (spans.len() < named || overflows).then(ragged));
            let (place, remarks) = (Place::Line(records.first_line), &records.remarks);
            visit(&Row { place, fault, names, own_id: None, shape: None, remarks, text, spans })?;
        }
    }
}

/// The names in the `.csvt` file beside `path`, if there is one.
fn declared_types(path: &Path) -> Result<Vec<String>, InputError> {
    let is_fit = |own: &std::fs::Metadata| own.is_file() && own.len() < 1 << 20;
    let Some(path) = csvt::beside(path).filter(|path| path.metadata().is_ok_and(|own| is_fit(&own))) else {
        return Ok(Vec::new());
    };
    let text = std::fs::read_to_string(&path).map_err(|error| invalid!("cannot read {path:?}: {error}"))?;
    let names = text.trim_start_matches(BYTE_ORDER_MARK).trim().split([',', ';', '\t']);
    Ok(names.map(|name| name.trim().trim_matches('"').into()).collect())
}

/// How many fields there are, less the empty ones at the end.
fn spanned(names: &[String]) -> usize {
    names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
}

fn filled(names: &[String]) -> usize {
    names.iter().filter(|name| !name.is_empty()).count()
}
