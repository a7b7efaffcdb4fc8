//! A row as it is written in a file.

use std::fmt;
use std::ops::Range;

use ninecell_geo::Sketch;
use ninecell_model::InputError;

/// Where a row begins. Everything is counted from 1.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// A line of delimited text.
    Line(u64),
    /// A feature of GeoJSON or GPX.
    Feature {
        /// Its number among the features.
        number: u64,
        /// Its first line.
        line: u64,
    },
    /// A row of a binary file.
    Row(u64),
}

/// What a format knows of a field's type.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Kind {
    /// There is no value.
    #[default]
    Null,
    /// Text, which may spell anything.
    Untyped,
    /// A JSON string, without its quotes and escapes.
    String,
    /// A number or a boolean, written as in JSON.
    Scalar,
    /// A JSON array or object.
    Nested,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Field<'a> {
    pub(crate) text: &'a str,
    pub(crate) kind: Kind,
}

/// Something about a row that its user should hear of.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Remark {
    /// Quotes joined lines into it, as two stray ones would.
    JoinedLines,
    /// The guard against formulas was taken from a text.
    Unguarded,
    /// A float that is NaN was taken as NULL.
    NotANumber,
    /// Only some vertices have an altitude or a measure, and the others were given 0.
    Gaps,
    Repaired,
}

/// A view of a reader's buffers.
pub(crate) struct Row<'a> {
    pub(crate) place: Place,
    /// Why it could not be read. The fields are then what could, or the row's text.
    pub(crate) fault: Option<InputError>,
    /// The file's columns so far.
    pub(crate) names: &'a [String],
    /// The column that holds the features' own ids.
    pub(crate) own_id: Option<usize>,
    pub(crate) shape: Option<&'a Sketch>,
    pub(crate) remarks: &'a [Remark],
    pub(super) text: &'a str,
    pub(super) spans: &'a [(Range<usize>, Kind)],
}

/// Takes each row. An error ends the scan.
pub(crate) type Visit<'a> = dyn FnMut(&Row<'_>) -> Result<(), InputError> + 'a;

impl Row<'_> {
    #[inline]
    pub(crate) fn field(&self, column: usize) -> Field<'_> {
        let field =
            |(span, kind): &(Range<usize>, Kind)| Field { text: &self.text[span.clone()], kind: *kind };
        self.spans.get(column).map(field).unwrap_or_default()
    }

    /// A row that is at fault may have more of them than there are columns.
    pub(crate) fn fields(&self) -> impl Iterator<Item = Field<'_>> {
        (0..self.spans.len()).map(|column| self.field(column))
    }

    /// The length of all the fields together.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.spans.iter().map(|(span, _)| span.len()).sum()
    }

    #[inline]
    pub(crate) fn check(&self) -> Result<(), InputError> {
        self.fault.clone().map_or(Ok(()), Err)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(line) => write!(f, "line {line}"),
            Self::Feature { number, line } => write!(f, "feature {number} (line {line})"),
            Self::Row(number) => write!(f, "row {number}"),
        }
    }
}
