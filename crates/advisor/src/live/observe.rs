//! A workload from what the nodes know of a table.

use std::cmp::Reverse;

use ninecell_client::{DataType, Result, Schema};
use ninecell_model::wire::{Sizes, Usage};
use ninecell_model::{ColumnId, Hold};

use crate::error::invalid;
use crate::limits::{WEIGHT_MAX, is_unprintable};
use crate::sql::read_sql_on;
use crate::{Bound, Column, ColumnIndex, Columns, KeyPart, Query, SqlFile, Table, Workload};

/// Describes `table` by its real rows and sizes, with the queries of a file or else those that its nodes
/// recorded. The notes say what was left out.
pub async fn observe(
    table: &ninecell_client::Table,
    queries: Option<&SqlFile>,
) -> Result<(Workload, Vec<String>)> {
    let (name, schema) = (table.name(), table.schema());
    let sizes = table.sizes().await?;
    if sizes.rows == 0 {
        return Err(invalid!(
            "table {name:?} has no rows, so the sizes of its columns are unknown; import some first"
        )
        .into());
    }
    let described = describe(name, schema, &sizes);
    let (mut workload, notes) = match queries {
        Some(file) => read_sql_on(described, indexes(schema, schema.place_columns()), file)?,
        None => {
            (Workload { table: described, queries: recorded(schema, table.workload().await?) }, Vec::new())
        }
    };
    if workload.queries.is_empty() {
        return Err(invalid!(
            "the nodes have recorded no queries of table {name:?}; run its usual queries first, or give them \
             in a file with --workload"
        )
        .into());
    }
    let can_order = |part: &KeyPart| !matches!(part, KeyPart::Column(index) if schema.columns()[index.0].data_type.is_unordered());
    workload.queries.iter_mut().for_each(|query| query.filters.retain(|part, _| can_order(part)));
    Ok((workload, notes))
}

fn describe(name: &str, schema: &Schema, sizes: &Sizes) -> Table {
    let columns = schema.columns().iter().map(|column| Column {
        name: column.name.replace(is_unprintable, "?"),
        width_bits: Column::bits(sizes.bytes_per_row.get(&column.id).copied().unwrap_or_default()),
        rises: matches!(column.data_type, DataType::Date | DataType::Timestamp),
    });
    Table {
        name: name.into(),
        columns: columns.collect(),
        primary_key: schema.primary_key().iter().filter_map(|&id| index(schema, id)).collect(),
        leading: schema.leading().iter().filter_map(|&own| part(schema, own)).collect(),
        families: Some(families(schema)),
        rows: sizes.rows,
    }
}

/// The table's families, in canonical order.
pub(super) fn families(schema: &Schema) -> Vec<Columns> {
    let mut families: Vec<_> =
        schema.families().iter().map(|family| indexes(schema, family.columns.iter().copied())).collect();
    families.sort();
    families
}

/// Numbers the queries from the most frequent. Counts are scaled down if their sum would pass its limit.
fn recorded(schema: &Schema, mut counts: Vec<(Usage, u64)>) -> Vec<Query> {
    counts.sort_by_key(|&(_, count)| Reverse(count));
    let divisor = counts.iter().map(|(_, count)| count).sum::<u64>().div_ceil(WEIGHT_MAX / 2).max(1);
    let filter = |(own, hold)| {
        Some((part(schema, own)?, if hold == Hold::Equal { Bound::Equal } else { Bound::Range }))
    };
    let query = |((usage, count), number): ((Usage, u64), usize)| Query {
        name: format!("Q{number}"),
        weight: count.div_ceil(divisor),
        columns: indexes(schema, usage.columns),
        filters: usage.filters.into_iter().filter_map(filter).collect(),
    };
    counts.into_iter().zip(1..).map(query).collect()
}

/// A column that was added after the table was opened has none.
fn index(schema: &Schema, id: ColumnId) -> Option<ColumnIndex> {
    schema.columns().binary_search_by_key(&id, |column| column.id).ok().map(ColumnIndex)
}

pub(super) fn indexes(schema: &Schema, ids: impl IntoIterator<Item = ColumnId>) -> Columns {
    ids.into_iter().filter_map(|id| index(schema, id)).collect()
}

pub(super) fn part(schema: &Schema, part: ninecell_model::KeyPart) -> Option<KeyPart> {
    part.column().map_or(Some(KeyPart::Geohash), |id| index(schema, id).map(KeyPart::Column))
}
