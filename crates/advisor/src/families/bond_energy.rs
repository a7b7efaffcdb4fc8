//! The bond energy order, which puts columns that are used together side by side. Navathe and O2P cut it.

use super::search::Search;
use super::{Mode, Skipped};
use crate::{ColumnIndex, Columns};

/// The columns in a line. Gap `n` lies after the column at position `n`.
pub(super) struct Order {
    columns: Vec<ColumnIndex>,
    mode: Mode,
}

impl Order {
    /// Inserts each column where it adds the most to the bonds between neighbours, rightmost on a tie.
    pub(super) fn new(search: &Search, mode: Mode) -> Result<Self, Skipped> {
        let singles = search.singles();
        let affinities = singles
            .iter()
            .map(|a| singles.iter().map(|b| search.affinity(a, b)).collect())
            .collect::<Result<Vec<Vec<_>>, _>>()?;
        let bond = |a: Option<&ColumnIndex>, b: Option<&ColumnIndex>| -> i128 {
            let Some((a, b)) = a.zip(b) else { return 0 };
            affinities[a.0].iter().zip(&affinities[b.0]).map(|(&a, &b)| i128::from(a) * i128::from(b)).sum()
        };
        let mut columns = Vec::new();
        for column in search.table.indexes() {
            search.spend(3 * columns.len() * singles.len())?;
            let gain = |&place: &usize| {
                let (left, right) = (columns[..place].last(), columns.get(place));
                bond(left, Some(&column)) + bond(Some(&column), right) - bond(left, right)
            };
            columns.insert((0..=columns.len()).max_by_key(gain).unwrap_or_default(), column);
        }
        Ok(Self { columns, mode })
    }

    pub(super) fn gaps(&self) -> usize {
        self.columns.len() - 1
    }

    /// The layout, in canonical order, that comes of cutting at some gaps.
    pub(super) fn cut(&self, is_cut: impl Fn(usize) -> bool) -> Vec<Columns> {
        let mut run_of = vec![0; self.columns.len()];
        let mut run = 0;
        for (position, column) in self.columns.iter().enumerate() {
            run += usize::from(position > 0 && is_cut(position - 1));
            // The published program never copies the last entry of the order, and finds a zero there. So
            // the first column of the table joins the last run, and the one it displaces joins the first.
            let is_lost = self.mode == Mode::Published && position == self.gaps();
            run_of[if is_lost { 0 } else { column.0 }] = run;
        }
        let mut families = vec![Columns::new(); run + 1];
        for (column, run) in run_of.into_iter().enumerate() {
            families[run].insert(ColumnIndex(column));
        }
        families.retain(|family| !family.is_empty());
        families.sort_by_cached_key(|family| family.first().copied());
        families
    }
}
