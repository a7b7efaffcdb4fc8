//! Splits delimited text into records, by RFC 4180.
//!
//! The `csv` crate is not used because it accepts any quoting: a quote that is never closed would join the
//! rows after it into one field, without an error.

use std::io::{BufRead, Read};
use std::ops::Range;

use memchr::memchr;
use ninecell_model::{InputError, invalid};

use super::{Kind, RECORD_BYTES_MAX, Remark, not_utf8, unreadable};
use crate::formula;

#[derive(Debug, Clone, Copy)]
pub(super) struct Separators {
    pub(super) field: u8,
    pub(super) line: u8,
}

/// A cursor on one record, whose buffers serve them all.
pub(super) struct Records<'a, R> {
    input: R,
    separators: Separators,
    /// The columns in which `""` is an empty text, and not NULL.
    texts: &'a [bool],
    bytes: Vec<u8>,
    pub(super) spans: Vec<(Range<usize>, Kind)>,
    pub(super) remarks: Vec<Remark>,
    pub(super) first_line: u64,
    last_line: u64,
    pub(super) bytes_read: u64,
}

/// What a step found.
pub(super) enum Step {
    Record,
    /// The record's quotes are broken. Reading can go on after it.
    Broken(InputError),
    End,
}

impl<'a, R: BufRead> Records<'a, R> {
    pub(super) fn new(input: R, separators: Separators, texts: &'a [bool]) -> Self {
        Self {
            input,
            separators,
            texts,
            remarks: Vec::new(),
            bytes: Vec::new(),
            spans: Vec::new(),
            first_line: 0,
            last_line: 0,
            bytes_read: 0,
        }
    }

    /// Moves to the next record that has a value.
    #[inline]
    pub(super) fn advance(&mut self) -> Result<Step, InputError> {
        loop {
            self.bytes.clear();
            self.spans.clear();
            self.remarks.clear();
            self.first_line = self.last_line + 1;
            if !self.read_line()? {
                return Ok(Step::End);
            }
            match self.split()? {
                Step::Record if self.spans.iter().all(|(span, _)| span.is_empty()) => {}
                step => return Ok(step),
            }
        }
    }

    /// The text into which the spans point.
    #[inline]
    pub(super) fn text(&self) -> Result<&str, InputError> {
        str::from_utf8(&self.bytes).map_err(|_| not_utf8(format_args!("line {}", self.first_line)))
    }

    /// Appends a line with its ending, unless the input is at its end.
    #[inline]
    fn read_line(&mut self) -> Result<bool, InputError> {
        let mut limited = self.input.by_ref().take((RECORD_BYTES_MAX - self.bytes.len()) as u64);
        let length = limited.read_until(self.separators.line, &mut self.bytes).map_err(unreadable)?;
        if self.bytes.len() == RECORD_BYTES_MAX {
            return Err(invalid!(
                "line {}: the row does not end within {RECORD_BYTES_MAX} bytes; is a quote not closed?",
                self.first_line
            ));
        }
        self.bytes_read += length as u64;
        self.last_line += u64::from(length > 0);
        Ok(length > 0)
    }

    #[inline]
    fn split(&mut self) -> Result<Step, InputError> {
        let mut next = 0;
        while next <= self.bytes.len() {
            let start = self.skip_padding(next);
            let is_quoted = self.bytes.get(start) == Some(&b'"');
            let (span, end) = if is_quoted {
                let line = self.last_line;
                let Some(close) = self.closing_quote(start + 1)? else {
                    return Ok(Step::Broken(invalid!("a quote is opened and never closed")));
                };
                let end = self.skip_padding(close + 1);
                if self.bytes.get(end).is_none_or(|&byte| byte == self.separators.field) {
                    let span = self.unescape(start + 1..close);
                    (self.unguard(span), end)
                } else if self.separators.field == b'\t' && line == self.last_line {
                    // Many programs write tabs with no quoting at all, so these quotes are part of the value.
                    self.unquoted(start)
                } else {
                    return Ok(Step::Broken(invalid!(
                        "a quote is not closed where its field ends (the next is on line {}); inside quotes, \
                         write a quote twice",
                        self.last_line
                    )));
                }
            } else {
                self.unquoted(start)
            };
            let is_null = span.is_empty() && !(is_quoted && self.texts.get(self.spans.len()) == Some(&true));
            let kind = if is_null { Kind::Null } else { Kind::Untyped };
            self.spans.push((span, kind));
            next = end + 1;
        }
        self.remarks.extend((self.last_line > self.first_line).then_some(Remark::JoinedLines));
        Ok(Step::Record)
    }

    #[inline]
    fn skip_padding(&self, from: usize) -> usize {
        let is_padding = |byte: &&u8| byte.is_ascii_whitespace() && **byte != self.separators.field;
        from + self.bytes[from..].iter().take_while(is_padding).count()
    }

    /// The value that begins at `start`, less its padding, and where its field ends.
    #[inline]
    fn unquoted(&self, start: usize) -> (Range<usize>, usize) {
        let rest = &self.bytes[start..];
        let length = memchr(self.separators.field, rest).unwrap_or(rest.len());
        (start..start + rest[..length].trim_ascii_end().len(), start + length)
    }

    /// Finds the first quote that is not doubled, reading more lines if need be.
    fn closing_quote(&mut self, mut from: usize) -> Result<Option<usize>, InputError> {
        loop {
            match memchr(b'"', &self.bytes[from..]).map(|offset| from + offset) {
                Some(quote) if self.bytes.get(quote + 1) == Some(&b'"') => from = quote + 2,
                Some(quote) => return Ok(Some(quote)),
                None => {
                    from = self.bytes.len();
                    if !self.read_line()? {
                        return Ok(None);
                    }
                }
            }
        }
    }

    #[inline]
    fn unguard(&mut self, span: Range<usize>) -> Range<usize> {
        let rest = self.bytes[span.clone()].strip_prefix(&[formula::GUARD as u8]);
        if !rest.and_then(|rest| str::from_utf8(rest).ok()).is_some_and(formula::needs_guard) {
            return span;
        }
        self.remarks = vec![Remark::Unguarded];
        span.start + 1..span.end
    }

    /// Halves the doubled quotes in place.
    fn unescape(&mut self, span: Range<usize>) -> Range<usize> {
        let Some(offset) = memchr(b'"', &self.bytes[span.clone()]) else { return span };
        let (mut from, mut to) = (span.start + offset, span.start + offset);
        while from < span.end {
            self.bytes[to] = self.bytes[from];
            from += 1 + usize::from(self.bytes[to] == b'"');
            to += 1;
        }
        // What is left behind could be half of a character.
        self.bytes[to..span.end].fill(b' ');
        span.start..to
    }
}
