//! Reads dates and timestamps. Imports read millions of them, for which format strings are too slow.

use std::ops::RangeInclusive;

use chrono::{DateTime, Datelike, NaiveDate};

/// Days since 1970.
#[inline]
pub(super) fn parse_date(text: &str) -> Option<i32> {
    let mut unread = Unread(text.as_bytes());
    unread.date().filter(|_| unread.0.is_empty())
}

/// Microseconds since 1970.
pub(super) fn parse_timestamp(text: &str) -> Option<i64> {
    let mut unread = Unread(text.as_bytes());
    let mut micros = i64::from(unread.date()?) * 86_400_000_000;
    if !unread.0.is_empty() {
        unread.skip(b"Tt ")?;
        unread.0 = unread.0.trim_ascii_start();
        micros += unread.time()? - unread.zone()? * 60_000_000;
    }
    // A zone can carry an instant into a year whose text could not be read back.
    (0..=9999).contains(&DateTime::from_timestamp_micros(micros)?.year()).then_some(micros)
}

/// What is left to read of a date or a time.
struct Unread<'a>(&'a [u8]);

impl Unread<'_> {
    #[inline]
    fn skip(&mut self, any_of: &[u8]) -> Option<u8> {
        let (&first, rest) = self.0.split_first().filter(|(first, _)| any_of.contains(first))?;
        self.0 = rest;
        Some(first)
    }

    /// As many digits as there are, up to the most that `lengths` allows.
    #[inline]
    fn number(&mut self, lengths: RangeInclusive<usize>) -> Option<u32> {
        let length = self.0.iter().take(*lengths.end()).take_while(|byte| byte.is_ascii_digit()).count();
        let (digits, rest) = self.0.split_at(length);
        self.0 = rest;
        lengths
            .contains(&length)
            .then(|| digits.iter().fold(0, |sum, digit| sum * 10 + u32::from(digit - b'0')))
    }

    /// The number of one or two digits that follows `separator`.
    #[inline]
    fn part(&mut self, separator: u8) -> Option<u32> {
        self.skip(&[separator])?;
        self.number(1..=2)
    }

    /// Days since 1970. A year of two digits is refused, as it would lie in the first century.
    #[inline]
    fn date(&mut self) -> Option<i32> {
        let year = self.number(4..=4)? as i32;
        Some(NaiveDate::from_ymd_opt(year, self.part(b'-')?, self.part(b'-')?)?.to_epoch_days())
    }

    /// Microseconds since midnight. A leap second is the first of the next minute.
    fn time(&mut self) -> Option<i64> {
        let (hour, minute) = (self.number(1..=2)?, self.part(b':')?);
        let (mut second, mut micros) = (0, 0);
        if self.0.starts_with(b":") {
            second = self.part(b':')?;
            if self.skip(b".").is_some() {
                let before = self.0.len();
                micros = self.number(1..=6)?;
                micros *= 10u32.pow(6 - (before - self.0.len()) as u32);
                while self.skip(b"0").is_some() {}
            }
        }
        (hour < 24 && minute < 60 && second <= 60)
            .then(|| i64::from((hour * 60 + minute) * 60 + second) * 1_000_000 + i64::from(micros))
    }

    /// How many minutes the zone that ends the text is ahead of UTC.
    fn zone(mut self) -> Option<i64> {
        self.0 = self.0.trim_ascii_start();
        if matches!(self.0, b"" | b"Z" | b"z" | b"UTC") {
            return Some(0);
        }
        let sign = if self.skip(b"+-")? == b'-' { -1 } else { 1 };
        let (hours, mut minutes) = (self.number(2..=2)?, 0);
        if !self.0.is_empty() {
            self.skip(b":");
            minutes = self.number(2..=2)?;
        }
        (self.0.is_empty() && hours < 24 && minutes < 60).then(|| sign * i64::from(hours * 60 + minutes))
    }
}
