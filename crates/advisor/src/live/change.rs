//! What it takes to follow advice.

use ninecell_client::{Client, Result, Schema, Table};
use ninecell_model::Grouping;

use super::{copy, names, observe};
use crate::error::invalid;
use crate::{Advice, KeyPart, Layout};

/// What to do if the advised row key is not the table's.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Rekey {
    /// Keep the key, and change only the families.
    Never,
    /// Copy the rows into a new table, of this name or else one like `trips_by_day`.
    Copy(Option<String>),
}

/// A step that gives a table the advised shape.
#[derive(Debug, Clone, PartialEq)]
pub enum Change {
    /// The table has that shape. A regrouping that is still under way is awaited.
    Nothing,
    /// Move the columns into these families, while the table stays in use.
    Regroup(Vec<Grouping>),
    /// Copy the rows into a new table, and leave the old one as it is.
    Copy {
        /// The new table's name.
        name: String,
        /// Its schema.
        schema: Schema,
    },
}

impl Change {
    /// The step to `layout`, which is one of those in the `advice` for `table`.
    pub fn new(table: &Table, advice: &Advice, layout: &Layout, rekey: &Rekey) -> Result<Self> {
        let (present, described) = (table.schema(), &advice.workload.table);
        let groupings = names::groupings(present, advice.workload, &layout.families);
        let name = match rekey {
            Rekey::Copy(name) if !advice.row_key.is_present => name,
            _ if observe::families(present) == layout.families => return Ok(Self::Nothing),
            _ => return Ok(Self::Regroup(groupings)),
        };
        let part_name = |part: &KeyPart| match part {
            KeyPart::Geohash => Schema::GEOHASH_NAME,
            KeyPart::Column(index) => &present.columns()[index.0].name,
        };
        let leading = advice.row_key.leading(described);
        let mut declared =
            Schema::declare(present.columns().iter().map(|column| (&column.name, column.data_type)))
                .id(present.primary_key().iter().map(|&id| &present.column(id).name))
                .row_key(leading.iter().map(part_name));
        if present.position().is_some() {
            declared = declared.position();
        }
        if let Some(expiry) = present.expiry() {
            declared = declared.expiry(expiry.default);
        }
        let schema = groupings
            .into_iter()
            .fold(declared, |declared, (name, columns)| declared.family(name, columns))
            .build()?;
        if !schema
            .leading()
            .iter()
            .filter_map(|&part| observe::part(&schema, part))
            .eq(leading.iter().copied())
        {
            return Err(invalid!(
                "a row key cannot name the column {:?} of a table with a position",
                Schema::GEOHASH_NAME
            )
            .into());
        }
        let first = names::word(part_name(&advice.row_key.parts[0]));
        let name = name.clone().unwrap_or_else(|| format!("{}_by_{first}", table.name()));
        ninecell_model::Table::check_name(&name)?;
        Ok(Self::Copy { name, schema })
    }

    /// Makes the change, and returns once it is complete. A copy tells `progress` how many rows it has stored.
    ///
    /// After an interruption, a regrouping goes on in the nodes, and a copy can be made again.
    pub async fn apply(&self, client: &Client, table: &Table, progress: impl FnMut(u64)) -> Result<()> {
        match self {
            Self::Nothing => table.regrouped().await,
            Self::Regroup(groupings) => table.regroup(groupings.clone()).await?.regrouped().await,
            Self::Copy { name, schema } => copy::copy(client, table, name, schema, progress).await,
        }
    }
}
