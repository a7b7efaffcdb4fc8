//! Rows that share an id.
//!
//! The first pass keeps only eight bytes of each id. Where those repeat, another pass compares the ids and the
//! rows. Only the last row of an id is loaded, so batches can be stored in any order.

use std::collections::HashMap;

use ninecell_model::{InputError, invalid};

use super::keys::listed;
use super::layout::Layout;
use super::{Meter, Phase};
use crate::read::{Place, Source};

#[derive(Default)]
pub(super) struct Repeats {
    /// For each row, whether a later one has its id. It is empty if none does.
    outlived: Vec<bool>,
    pub(super) identical: u64,
    pub(super) differing: u64,
    /// Says where the first differing repeat is.
    pub(super) example: String,
}

/// The latest row of an id.
struct Latest {
    number: usize,
    place: Place,
    hash: u64,
}

impl Repeats {
    pub(super) fn find(
        source: &Source,
        layout: &Layout,
        mut keys: Vec<u64>,
        meter: &Meter,
    ) -> Result<Self, InputError> {
        keys.sort_unstable();
        let shared: Vec<_> =
            keys.chunk_by(u64::eq).filter(|same| same.len() > 1).map(|same| same[0]).collect();
        drop(keys);
        let mut repeats = Self::default();
        if shared.is_empty() {
            return Ok(repeats);
        }
        let mut latest = HashMap::with_capacity(shared.len());
        meter.scan(Phase::Comparing, source, |place, row| {
            let (row, number) = (row?, repeats.outlived.len());
            repeats.outlived.push(false);
            let key = layout.id_key(&row)?;
            if shared.binary_search(&(key as u64)).is_err() {
                return Ok(());
            }
            let hash = layout.row_hash(&row);
            let Some(earlier) = latest.insert(key, Latest { number, place, hash }) else { return Ok(()) };
            repeats.outlived[earlier.number] = true;
            *if earlier.hash == hash { &mut repeats.identical } else { &mut repeats.differing } += 1;
            if earlier.hash != hash && repeats.differing == 1 {
                let parts: Vec<_> = layout.id.iter().map(|key| row.field(key.column).text.into()).collect();
                repeats.example = format!("id {} is on {} and on {place}", listed(&parts), earlier.place);
            }
            Ok(())
        })?;
        if repeats.differing > 0 && layout.options.id.is_empty() {
            let option = Vec::from_iter(layout.id_spellings().map(String::as_str)).join(",");
            return Err(invalid!(
                "the id was taken from {}, but different rows share one ({} in all): {}. Nothing was stored. Name \
                 a unique column with --id, or give --id {option:?} to keep the last row of each id",
                listed(layout.id_spellings()),
                super::report::counted(repeats.differing, "repeat"),
                repeats.example,
            ));
        }
        Ok(repeats)
    }

    /// Whether a later row takes the place of this one.
    #[inline]
    pub(super) fn is_outlived(&self, number: usize) -> bool {
        self.outlived.get(number) == Some(&true)
    }
}
