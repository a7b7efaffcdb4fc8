//! Keys and spans of keys.

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

use ninecell_geo::Cell;
use serde::{Deserialize, Serialize};

/// A position in a table's order: a string of order-preserving bytes, cut after the first eight.
///
/// The head is a number, so that almost every comparison is one instruction. In a table of points it is
/// the geohash in row regions and a hash of the id in id regions, and the tail is the id.
#[derive(Debug, Clone, Default, Eq, Serialize, Deserialize)]
pub struct Key {
    /// The first eight bytes, padded with zeros.
    pub head: u64,
    /// The remaining bytes.
    pub tail: Vec<u8>,
}

/// A borrowed [`Key`], in the same order.
#[derive(Debug, Clone, Copy, Eq)]
pub struct KeyRef<'a> {
    /// The first eight bytes, padded with zeros.
    pub head: u64,
    /// The remaining bytes.
    pub tail: &'a [u8],
}

impl Key {
    /// The least key with this head.
    pub fn first_of(head: u64) -> Self {
        Self { head, tail: Vec::new() }
    }

    /// Borrows the key.
    pub fn as_ref(&self) -> KeyRef<'_> {
        KeyRef { head: self.head, tail: &self.tail }
    }
}

impl KeyRef<'_> {
    /// Copies the key.
    pub fn to_key(self) -> Key {
        Key { head: self.head, tail: self.tail.to_vec() }
    }
}

/// The bounds of spans mostly have empty tails. `memcmp` is slow for those, as their address is not mapped.
impl Ord for KeyRef<'_> {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.head.cmp(&other.head).then_with(|| {
            if self.tail.is_empty() || other.tail.is_empty() {
                self.tail.len().cmp(&other.tail.len())
            } else {
                self.tail.cmp(other.tail)
            }
        })
    }
}

impl PartialOrd for KeyRef<'_> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for KeyRef<'_> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Ord for Key {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_ref().cmp(&other.as_ref())
    }
}

impl PartialOrd for Key {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Key {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.as_ref() == other.as_ref()
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.head, &self.tail).hash(state);
    }
}

/// The keys from `start` up to, but without, `end`. The default holds every key.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    /// The first key.
    pub start: Key,
    /// The first key beyond the span, if there is one.
    pub end: Option<Key>,
}

impl Span {
    /// Every key whose head lies in `first..=last`.
    pub fn of_heads(first: u64, last: u64) -> Self {
        Self { start: Key::first_of(first), end: last.checked_add(1).map(Key::first_of) }
    }

    /// The row keys of the positions in `cell`.
    pub fn of_cell(cell: Cell) -> Self {
        Self::of_heads(cell.first_key(), cell.last_key())
    }

    /// Whether `key` lies in the span.
    pub fn contains(&self, key: KeyRef<'_>) -> bool {
        self.start.as_ref() <= key && self.ends_after(key)
    }

    /// Whether every key of `other` lies in the span.
    pub fn covers(&self, other: &Span) -> bool {
        let ends_later = match (&self.end, &other.end) {
            (Some(own), Some(theirs)) => own >= theirs,
            (own, _) => own.is_none(),
        };
        self.start <= other.start && ends_later
    }

    /// The keys that lie in both spans, if any do.
    pub fn intersection(&self, other: &Span) -> Option<Span> {
        let start = std::cmp::max(&self.start, &other.start);
        let end = self.end.iter().chain(&other.end).min();
        end.is_none_or(|end| start < end).then(|| Span { start: start.clone(), end: end.cloned() })
    }

    /// What is left of the span on either side of `other`.
    pub fn without(&self, other: &Span) -> impl Iterator<Item = Span> + use<> {
        let before = self.intersection(&Span { start: Key::default(), end: Some(other.start.clone()) });
        let after = other.end.clone().and_then(|start| self.intersection(&Span { start, end: None }));
        before.into_iter().chain(after)
    }

    /// The keys of all `spans`, in spans that are in order and apart.
    pub fn united(mut spans: Vec<Span>) -> Vec<Span> {
        spans.sort_by(|a, b| a.start.cmp(&b.start));
        spans.dedup_by(|later, earlier| {
            let joins = earlier.end.as_ref().is_none_or(|end| later.start <= *end);
            if joins && !earlier.covers(later) {
                earlier.end = later.end.take();
            }
            joins
        });
        spans
    }

    /// The two sides of `at`, or `None` unless both hold keys.
    pub fn split(&self, at: &Key) -> Option<(Span, Span)> {
        (self.start < *at && self.ends_after(at.as_ref())).then(|| {
            let left = Span { start: self.start.clone(), end: Some(at.clone()) };
            (left, Span { start: at.clone(), end: self.end.clone() })
        })
    }

    pub(crate) fn ends_after(&self, key: KeyRef<'_>) -> bool {
        self.end.as_ref().is_none_or(|end| key < end.as_ref())
    }
}

/// The keys of evenly spaced rows among many, in bounded memory.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct KeySample {
    rows: u64,
    /// One row in two to this power is kept.
    thinnings: u32,
    keys: Vec<Key>,
}

impl KeySample {
    const KEYS_MAX: usize = 4_096;

    /// Counts a row, and asks for its key if that is to be kept.
    #[inline]
    pub fn offer(&mut self, key: impl FnOnce() -> Option<Key>) {
        if self.rows.trailing_zeros() >= self.thinnings {
            self.keys.extend(key());
            if self.keys.len() == Self::KEYS_MAX {
                self.keys = self.keys.drain(..).step_by(2).collect();
                self.thinnings += 1;
            }
        }
        self.rows += 1;
    }

    /// How many rows were offered.
    pub fn rows(&self) -> u64 {
        self.rows
    }

    /// The keys that were kept, in order.
    pub fn sorted(mut self) -> Vec<Key> {
        self.keys.sort_unstable();
        self.keys
    }
}
