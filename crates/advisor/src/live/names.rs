//! Names for new families and tables.

use ninecell_client::Schema;
use ninecell_model::{Grouping, same_name};

use super::observe::indexes;
use crate::{Columns, Workload};

/// Two of these and a suffix are within the limit on names, even at four bytes a character.
const WORD_CHARS_MAX: usize = 28;

/// `families` by name. One that the table has already keeps its name, and the others are named for what they hold.
pub(super) fn groupings(schema: &Schema, workload: &Workload, families: &[Columns]) -> Vec<Grouping> {
    let kept = |family: &Columns| {
        let same =
            schema.families().iter().find(|own| indexes(schema, own.columns.iter().copied()) == *family);
        same.map(|own| own.name.clone())
    };
    let position = indexes(schema, schema.place_columns());
    let mut taken: Vec<_> = families.iter().filter_map(kept).collect();
    let grouping = |family: &Columns| {
        let columns: Vec<_> = family.iter().map(|index| schema.columns()[index.0].name.clone()).collect();
        let name = kept(family).unwrap_or_else(|| {
            let stem = match &columns[..] {
                _ if families.len() == 1 => "all".into(),
                _ if *family == position => "position".into(),
                [only] => word(only),
                _ if workload.queries.iter().all(|query| query.columns.is_disjoint(family)) => {
                    "unread".into()
                }
                [first, second] => format!("{}_and_{}", word(first), word(second)),
                many => format!("{}_and_{}_more", word(&many[0]), many.len() - 1),
            };
            let mut names = [stem.clone()].into_iter().chain((2..).map(|suffix| format!("{stem}_{suffix}")));
            let free = names.find(|name| !taken.iter().any(|other| same_name(other, name)));
            taken.extend(free.clone());
            free.expect("suffixes do not run out")
        });
        (name, columns)
    };
    families.iter().map(grouping).collect()
}

/// As much of a column's name as the name of a family or a table may have.
pub(super) fn word(name: &str) -> String {
    name.chars().take(WORD_CHARS_MAX).map(|c| if c.is_alphanumeric() { c } else { '_' }).collect()
}
