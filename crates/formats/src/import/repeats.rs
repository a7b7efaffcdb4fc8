//! Rows that share an id.
//!
//! The first pass keeps only eight bytes of each id. Where those repeat, another pass compares the ids and the
//! rows. Only the last row of an id is loaded, so batches can be stored in any order.

use std::collections::HashMap;

use ninecell_model::{InputError, invalid};

use super::layout::Layout;
use super::{Meter, Phase, among};
use crate::read::{Place, Source};
use crate::{counted, listed};

#[derive(Default)]
pub(super) struct Repeats {
    /// The numbers of the rows whose id a later one has.
    pub(super) outlived: Vec<u64>,
    pub(super) identical: u64,
    pub(super) differing: u64,
    /// Says where the first differing repeat is.
    pub(super) example: String,
}

/// The latest row of an id.
struct Latest {
    number: u64,
    place: Place,
    hash: u64,
}

impl Repeats {
    /// Compares the rows whose keys are `shared`, apart from the `rejected`. Both are in order.
    pub(super) fn find(
        source: &Source,
        layout: &Layout,
        shared: &[u64],
        rejected: &[u64],
        meter: &Meter,
    ) -> Result<Self, InputError> {
        let mut repeats = Self::default();
        if shared.is_empty() {
            return Ok(repeats);
        }
        let (mut latest, mut is_rejected) = (HashMap::with_capacity(shared.len()), among(rejected));
        meter.scan(Phase::Comparing, source, |number, row| {
            if is_rejected(number) {
                return Ok(());
            }
            let (key, place) = (layout.id_key(row)?, row.place);
            if shared.binary_search(&(key as u64)).is_err() {
                return Ok(());
            }
            let hash = layout.row_hash(row);
            let Some(earlier) = latest.insert(key, Latest { number, place, hash }) else { return Ok(()) };
            repeats.outlived.push(earlier.number);
            *if earlier.hash == hash { &mut repeats.identical } else { &mut repeats.differing } += 1;
            if earlier.hash != hash && repeats.differing == 1 {
                let parts = listed(layout.id.iter().map(|key| row.field(key.column).text));
                repeats.example = format!("id {parts} is on {} and on {place}", earlier.place);
            }
            Ok(())
        })?;
        if repeats.differing > 0 && layout.options.id.is_empty() {
            let option = Vec::from_iter(layout.id_spellings().map(String::as_str)).join(",");
            return Err(invalid!(
                "the id was taken from {}, but different rows share one ({} in all): {}. Nothing was stored. Name \
                 a unique column with --id, give --id {option:?} to keep the last row of each id, or --no-id to keep \
                 them all",
                listed(layout.id_spellings()),
                counted(repeats.differing, "repeat"),
                repeats.example,
            ));
        }
        Ok(repeats)
    }
}
