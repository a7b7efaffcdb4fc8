//! Queries in pages.

use ninecell_model::limits::PAGE_ROWS_MAX;
use ninecell_model::{Cursor, Key, invalid};
use serde::Serialize;

use crate::{Query, Record, Result};

/// Some rows of a query, and where the next ones begin.
///
/// Each page sees the table as it is then. An object that does not change meanwhile is on exactly one page.
#[derive(Debug, Clone)]
pub struct Page {
    /// The rows.
    pub records: Vec<Record>,
    /// What to pass to [`Query::after`] for the next page. The last page has none.
    pub next: Option<Cursor>,
}

impl<G> Query<G> {
    /// Begins where a page of the same query ended. The columns and the size of the pages may differ.
    pub fn after(mut self, cursor: impl Into<Option<Cursor>>) -> Self {
        self.cursor = cursor.into();
        self
    }

    /// The key at which the cursor points, if there is one. `place` is what the query looks around or within.
    pub(crate) fn start(&self, place: &impl Serialize) -> Result<Option<Key>> {
        Ok(self.cursor.as_ref().map(|cursor| cursor.key(&self.identity(place))).transpose()?)
    }

    /// Makes a page of `rows` of the records, which were fetched with one more than that.
    pub(crate) fn paged(&self, place: &impl Serialize, mut records: Vec<Record>, rows: usize) -> Page {
        let next = records.get(rows).map(|first| Cursor::new(&self.identity(place), first.key().to_key()));
        records.truncate(rows);
        Page { records, next }
    }

    fn identity<'a>(&'a self, place: &'a impl Serialize) -> impl Serialize + 'a {
        (self.table.routes.table().id, place, &self.filter)
    }
}

pub(crate) fn check_size(rows: u64) -> Result<usize> {
    let rows = usize::try_from(rows).ok().filter(|rows| (1..=PAGE_ROWS_MAX).contains(rows));
    Ok(rows.ok_or_else(|| invalid!("a page must have between 1 and {PAGE_ROWS_MAX} rows"))?)
}
