//! A cursor on JSON of any length, which holds one value at a time.

use std::io::Read;

use memchr::{memchr, memchr_iter};
use ninecell_model::{InputError, invalid};
use serde::de::IgnoredAny;

use super::geojson::RECORD_SEPARATOR;
use super::{RECORD_BYTES_MAX, not_utf8, unreadable};

const WINDOW_BYTES: usize = 256 << 10;

pub(super) struct Cursor<R> {
    input: R,
    window: Vec<u8>,
    start: usize,
    pub(super) line: u64,
}

impl<R: Read> Cursor<R> {
    pub(super) fn new(input: R) -> Self {
        Self { input, window: Vec::new(), start: 0, line: 1 }
    }

    /// The next byte after white space, unless the input is at its end.
    #[inline]
    pub(super) fn peek(&mut self) -> Result<Option<u8>, InputError> {
        loop {
            match self.window.get(self.start).copied() {
                Some(byte) if byte.is_ascii_whitespace() || byte == RECORD_SEPARATOR => {
                    self.line += u64::from(byte == b'\n');
                    self.start += 1;
                }
                None if self.widen()? => {}
                next => return Ok(next),
            }
        }
    }

    /// Passes `byte`, if it comes next.
    #[inline]
    pub(super) fn skip(&mut self, byte: u8) -> Result<bool, InputError> {
        let is_next = self.peek()? == Some(byte);
        self.start += usize::from(is_next);
        Ok(is_next)
    }

    pub(super) fn expect(&mut self, byte: u8) -> Result<(), InputError> {
        match (self.skip(byte)?, self.peek()?) {
            (true, _) => Ok(()),
            (_, None) => Err(self.cut_short()),
            _ => Err(invalid!(
                "the GeoJSON is malformed: expected `{}` on line {}",
                char::from(byte),
                self.line
            )),
        }
    }

    /// Gives `item` the cursor at each item of a list or member of an object, until it returns false.
    pub(super) fn each(
        &mut self,
        [open, close]: [u8; 2],
        mut item: impl FnMut(&mut Self) -> Result<bool, InputError>,
    ) -> Result<(), InputError> {
        self.expect(open)?;
        let mut is_last = self.skip(close)?;
        while !is_last && item(self)? {
            is_last = self.skip(close)?;
            if !is_last {
                self.expect(b',')?;
            }
        }
        Ok(())
    }

    /// Passes a member's name and its colon.
    pub(super) fn key(&mut self) -> Result<String, InputError> {
        let line = self.line;
        let key = serde_json::from_str(self.value()??);
        let key =
            key.map_err(|_| invalid!("the GeoJSON is malformed: expected a name in quotes on line {line}"))?;
        self.expect(b':').map(|()| key)
    }

    /// Passes a value, and returns its text. If that is malformed, the inner error says so and the cursor stays.
    #[inline]
    pub(super) fn value(&mut self) -> Result<Result<&str, InputError>, InputError> {
        self.peek()?;
        let length = loop {
            let rest = &self.window[self.start..];
            let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
            let (error, length) = (values.next().and_then(Result::err), values.byte_offset());
            // Whatever reaches the end of the window may go on beyond it.
            let reached = error.as_ref().map_or(length, |error| {
                let line_start =
                    error.line().checked_sub(2).and_then(|breaks| memchr_iter(b'\n', rest).nth(breaks));
                line_start.map_or(0, |end| end + 1) + error.column()
            });
            if reached >= rest.len() && self.widen()? {
                continue;
            }
            match error {
                None if length > 0 => break length,
                Some(error) if !error.is_eof() => {
                    let line = self.line + error.line() as u64 - 1;
                    return Ok(Err(invalid!("the GeoJSON is malformed: {} on line {line}", cause(&error))));
                }
                _ => return Ok(Err(self.cut_short())),
            }
        };
        let line = self.line;
        str::from_utf8(self.pass(length))
            .map(Ok)
            .map_err(|_| not_utf8(format_args!("the value on line {line}")))
    }

    /// Passes the rest of the line, and returns it.
    pub(super) fn rest_of_line(&mut self) -> Result<String, InputError> {
        loop {
            match memchr(b'\n', &self.window[self.start..]) {
                None if self.widen()? => {}
                end => {
                    return Ok(String::from_utf8_lossy(
                        self.pass(end.unwrap_or(self.window.len() - self.start)),
                    )
                    .into());
                }
            }
        }
    }

    /// What has been read and not passed.
    pub(super) fn ahead(&self) -> &[u8] {
        &self.window[self.start..]
    }

    pub(super) fn pass(&mut self, length: usize) -> &[u8] {
        let passed = &self.window[self.start..][..length];
        self.start += length;
        self.line += memchr_iter(b'\n', passed).count() as u64;
        passed
    }

    /// Reads at least as much again as is left, unless the input is at its end.
    fn widen(&mut self) -> Result<bool, InputError> {
        self.window.drain(..std::mem::take(&mut self.start));
        let left = self.window.len();
        if left >= RECORD_BYTES_MAX {
            return Err(invalid!("line {}: no feature ends within {RECORD_BYTES_MAX} bytes", self.line));
        }
        let wanted = left.max(WINDOW_BYTES).min(RECORD_BYTES_MAX - left);
        Ok(self.input.by_ref().take(wanted as u64).read_to_end(&mut self.window).map_err(unreadable)? > 0)
    }

    fn cut_short(&self) -> InputError {
        invalid!("the GeoJSON is cut short, in or after what begins on line {}", self.line)
    }
}

/// An error without the parser's line, which is within the value and would be taken for one of the file.
pub(super) fn cause(error: &serde_json::Error) -> String {
    let message = error.to_string();
    format!("{:.200}", message.rsplit_once(" at line ").map_or(&*message, |(cause, _)| cause))
}
