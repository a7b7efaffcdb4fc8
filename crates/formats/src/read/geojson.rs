//! Walks a GeoJSON document a feature at a time, whatever the order of its members.

use std::cell::Cell;
use std::fmt;
use std::io::{self, BufReader, Read};

use ninecell_model::{InputError, invalid};
use serde::Deserializer;
use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

use super::feature::Buffer;
use super::{Geometries, Place, RECORD_BYTES_MAX, Visit, not_utf8, unreadable};
use crate::crs;

pub(super) fn scan(
    input: BufReader<impl Read>,
    geometries: Geometries,
    visit: &mut Visit<'_>,
) -> Result<(), InputError> {
    let counts = Counts::default();
    let mut parser = serde_json::Deserializer::from_reader(Counted { bytes: input.bytes(), counts: &counts });
    let mut scanner =
        Scanner { visit, counts: &counts, buffer: Buffer::new(geometries), features: 0, refusal: None };
    let parsed = parser.deserialize_map(Document(&mut scanner));
    match (scanner.refusal, parsed) {
        (Some(refusal), _) => Err(refusal),
        (None, Ok(())) => parser.end().map_err(|error| {
            invalid!("more follows the GeoJSON, on line {}; import reads one FeatureCollection", error.line())
        }),
        (None, Err(error)) if error.is_io() => Err(unreadable(error.into())),
        (None, Err(error)) if error.is_eof() => Err(invalid!("the GeoJSON is cut short: {error}")),
        (None, Err(error)) if error.to_string().starts_with("invalid unicode") => {
            Err(not_utf8(error.line() as u64))
        }
        (None, Err(error)) => Err(invalid!("the GeoJSON is malformed: {error}")),
    }
}

/// How far the parser has read, which it does not tell.
#[derive(Default)]
struct Counts {
    bytes: Cell<u64>,
    line_breaks: Cell<u64>,
    /// Where the last feature ended.
    mark: Cell<u64>,
}

struct Counted<'a, R> {
    bytes: io::Bytes<BufReader<R>>,
    counts: &'a Counts,
}

impl<R: Read> Read for Counted<'_, R> {
    /// The parser asks for a byte at a time, so the counts are never ahead of it.
    #[inline]
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Counts { bytes, line_breaks, mark } = self.counts;
        if bytes.get() - mark.get() > RECORD_BYTES_MAX as u64 {
            let line = line_breaks.get() + 1;
            return Err(io::Error::other(format!(
                "line {line}: no feature ends within {RECORD_BYTES_MAX} bytes"
            )));
        }
        let Some(slot) = buffer.first_mut() else { return Ok(0) };
        let Some(byte) = self.bytes.next().transpose()? else { return Ok(0) };
        *slot = byte;
        bytes.update(|count| count + 1);
        line_breaks.update(|count| count + u64::from(byte == b'\n'));
        Ok(1)
    }
}

struct Scanner<'a, 'v> {
    visit: &'a mut Visit<'v>,
    counts: &'a Counts,
    buffer: Buffer,
    features: u64,
    /// Why the scan was stopped. The parser's own errors cannot carry it.
    refusal: Option<InputError>,
}

impl Scanner<'_, '_> {
    fn refuse<E: de::Error>(&mut self, refusal: InputError) -> E {
        self.refusal = Some(refusal);
        E::custom("refused")
    }

    /// Visits the feature that the parser has just passed.
    fn feature(&mut self, json: &str) -> Result<(), InputError> {
        let bytes_read = self.counts.bytes.get();
        self.counts.mark.set(bytes_read);
        self.features += 1;
        let line =
            1 + self.counts.line_breaks.get() - memchr::memchr_iter(b'\n', json.as_bytes()).count() as u64;
        (self.visit)(Place { line, feature: Some(self.features) }, self.buffer.read(json, bytes_read))
    }
}

/// The outermost object: a collection, or one feature.
struct Document<'s, 'a, 'v>(&'s mut Scanner<'a, 'v>);

impl<'de> Visitor<'de> for Document<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a FeatureCollection")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let scanner = self.0;
        let mut has_features = false;
        let mut own = Vec::new();
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "features" => has_features = map.next_value_seed(Features(scanner)).map(|()| true)?,
                "crs" => crs::check(&map.next_value()?).map_err(|refusal| scanner.refuse(refusal))?,
                "id" | "geometry" | "properties" => own.push((key, map.next_value::<Box<RawValue>>()?)),
                _ => map.next_value::<IgnoredAny>().map(drop)?,
            }
        }
        let result = if has_features {
            Ok(())
        } else if own.iter().any(|(key, _)| key == "geometry") {
            let members: Vec<_> = own.iter().map(|(key, value)| format!("{key:?}:{value}")).collect();
            scanner.feature(&format!("{{{}}}", members.join(",")))
        } else {
            Err(invalid!("the JSON is not a GeoJSON FeatureCollection: it has no \"features\""))
        };
        result.map_err(|refusal| scanner.refuse(refusal))
    }
}

struct Features<'s, 'a, 'v>(&'s mut Scanner<'a, 'v>);

impl<'de> DeserializeSeed<'de> for Features<'_, '_, '_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Features<'_, '_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list of features")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<(), A::Error> {
        while let Some(json) = list.next_element::<Box<RawValue>>()? {
            self.0.feature(json.get()).map_err(|refusal| self.0.refuse(refusal))?;
        }
        Ok(())
    }
}
