//! CSV and its relatives: finds the delimiter and the header, and holds each row to the header.

use std::io::BufRead;

use ninecell_model::{InputError, invalid};

use super::records::{Records, Separators, Step};
use super::{Place, Row, Visit};

const DELIMITERS: [u8; 4] = *b",;\t|";
/// The header is looked for among this many records.
const HEADER_RECORDS_MAX: usize = 50;

pub(super) struct Dialect {
    pub(super) separators: Separators,
    pub(super) names: Vec<String>,
    header_line: u64,
    /// The records above the header.
    titles: usize,
    /// Whether it has the shape of a header for the record below it.
    heads_next: bool,
}

impl Dialect {
    /// Takes the first record that `is_header` accepts under some delimiter. Failing that, it takes the first
    /// that has the shape of a header, or else the widest.
    pub(super) fn detect(head: &[u8], is_header: impl Fn(&[String]) -> bool) -> Result<Self, InputError> {
        let count = |ending: u8| head.iter().filter(|&&byte| byte == ending).count();
        let returns_end_lines =
            count(b'\r') > 2 * count(b'\n') && !head.windows(2).any(|pair| pair == b"\r\n");
        let line = if returns_end_lines { b'\r' } else { b'\n' };
        let mut candidates = Vec::new();
        for field in DELIMITERS {
            candidates.extend(Self::candidates(head, Separators { field, line })?);
        }
        let rank = |dialect: &Self| {
            let accepted = is_header(&dialect.names);
            let line = if accepted || dialect.heads_next { dialect.header_line } else { u64::MAX };
            (!accepted, line, usize::MAX - filled(&dialect.names))
        };
        candidates
            .into_iter()
            .min_by_key(rank)
            .ok_or_else(|| invalid!("the file has no header that can be read"))
    }

    /// The records that could be the header: each has more values than any above it.
    fn candidates(head: &[u8], separators: Separators) -> Result<Vec<Self>, InputError> {
        let mut records = Records::new(head, separators);
        let mut candidates: Vec<Self> = Vec::new();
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
                let (header_line, heads_next) = (records.first_line, false);
                candidates.push(Self { separators, names, header_line, titles, heads_next });
            }
        }
        Ok(candidates)
    }

    pub(super) fn note(&self) -> Option<String> {
        (self.titles > 0)
            .then(|| format!("the header is on line {}; the text above it was skipped", self.header_line))
    }

    pub(super) fn scan(&self, input: impl BufRead, visit: &mut Visit<'_>) -> Result<(), InputError> {
        let mut records = Records::new(input, self.separators);
        for _ in 0..=self.titles {
            records.advance()?;
        }
        // A delimiter at the end of the header, or of a row, adds no field that the other must have.
        let named = spanned(&self.names);
        loop {
            let row = match records.advance()? {
                Step::End => return Ok(()),
                Step::Broken(cause) => Err(cause),
                Step::Record => {
                    let (text, spans) = (records.text()?, &records.spans[..]);
                    let overflows = spans.iter().skip(self.names.len()).any(|(span, _)| !span.is_empty());
                    if spans.len() < named || overflows {
                        Err(invalid!(
                            "the header has {} fields, but this row has {}",
                            self.names.len(),
                            spans.len()
                        ))
                    } else {
                        let joins_lines = records.last_line > records.first_line;
                        Ok(Row {
                            names: &self.names,
                            bytes_read: records.bytes_read,
                            joins_lines,
                            text,
                            spans,
                        })
                    }
                }
            };
            visit(Place { line: records.first_line, feature: None }, row)?;
        }
    }
}

/// How many fields there are, less the empty ones at the end.
fn spanned(names: &[String]) -> usize {
    names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1)
}

fn filled(names: &[String]) -> usize {
    names.iter().filter(|name| !name.is_empty()).count()
}
