//! `region list`, `split`, `merge`, `move` and `lead`.

use anyhow::Result;
use clap::{ArgGroup, Subcommand};
use ninecell_client::{Cell, Id, Key, Region, RegionId, RegionInfo, RegionKind, Schema, Split, Value};

use super::row::parse;
use crate::options::{Options, integer};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// List a table's regions, with their bounds, rows, leader and replicas
    ///
    /// Regions of kind `rows` are spans of the row key, and serve queries. Regions of kind `ids` are spans of a
    /// hash of the id, and decide writes. Each row is in one of each; a table keyed by its id alone has only
    /// `ids`, which are then spans of the id itself. A span includes its start but not its
    /// end, and an empty bound is open. A region whose leader does not answer shows no rows and no leader.
    List {
        /// The table
        table: String,
    },
    /// Split a region in two, while reads and writes go on
    #[command(group(ArgGroup::new("place").required(true)))]
    #[command(
        after_help = "Examples:\n  ninecell region split cafes --at dr5ru\n  ninecell region split cafes --region 4"
    )]
    Split {
        /// The table
        table: String,
        /// Split so that a region begins at this geohash, of 1 to 12 characters, or at this value of the
        /// column that begins the row key
        #[arg(long, value_name = "GEOHASH_OR_VALUE", group = "place", allow_negative_numbers = true)]
        at: Option<String>,
        /// Split this region at the median of its rows
        #[arg(long, value_name = "ID", group = "place")]
        region: Option<u64>,
    },
    /// Merge a region with the one that follows it, while reads and writes go on
    Merge {
        /// The table
        table: String,
        /// The first of the two, whose id the result has
        #[arg(long, value_name = "ID")]
        region: u64,
    },
    /// Move a region's replica from one node to another, and wait until it is there
    Move {
        /// The table
        table: String,
        /// The region
        #[arg(long, value_name = "ID")]
        region: u64,
        /// The node that gives up its replica
        #[arg(long, value_name = "NODE")]
        from: u32,
        /// The node that gets one
        #[arg(long, value_name = "NODE")]
        to: u32,
    },
    /// Let another of a region's replicas lead it
    Lead {
        /// The table
        table: String,
        /// The region
        #[arg(long, value_name = "ID")]
        region: u64,
        /// The node that is to lead
        #[arg(long, value_name = "NODE")]
        to: u32,
    },
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::List { table } => {
                let table = options.table(&table).await?.with_timeout(options.listing_timeout());
                let rows = table.regions().await?.into_iter().map(|info| row(table.schema(), info));
                options.print_rows(
                    ["region", "kind", "start", "end", "rows", "leader", "replicas", "bytes"],
                    rows,
                )
            }
            Self::Merge { table, region } => {
                let merged = options.table(&table).await?.merge_region(RegionId(region)).await?;
                print_change(
                    options,
                    &merged,
                    format!("Region {region} has taken in the one that followed it."),
                )
            }
            Self::Move { table, region, from, to } => {
                let moved = options
                    .table(&table)
                    .await?
                    .move_region(RegionId(region), from.into(), to.into())
                    .await?;
                print_change(options, &moved, format!("Moved region {region} from node {from} to node {to}."))
            }
            Self::Lead { table, region, to } => {
                let led = options.table(&table).await?.transfer_leader(RegionId(region), to.into()).await?;
                print_change(options, &led, format!("Node {to} leads region {region}."))
            }
            Self::Split { table, at, region } => {
                let table = options.table(&table).await?;
                let first = table.schema().row_key().next().and_then(|part| part.column());
                let split = match (at, first, region) {
                    (Some(at), None, _) => table.split_at(Cell::key_of_name(&at)?).await?,
                    (Some(at), Some(id), _) => {
                        table.split_at_value(parse(table.schema().column(id), &at)?).await?
                    }
                    (.., Some(region)) => table.split_region(RegionId(region)).await?,
                    _ => unreachable!("the parser requires a place"),
                };
                print_split(options, table.schema(), split)
            }
        }
    }
}

fn print_split(options: &Options, schema: &Schema, Split { left, right, is_new }: Split) -> Result<()> {
    let at = bound(schema, right.kind, &right.span.start);
    let sentence = if is_new {
        format!("Split region {} at {at}; region {} begins there.", left.id, right.id)
    } else {
        format!("Region {} begins at {at} already.", right.id)
    };
    let fields = [
        ("left", integer(left.id.0)),
        ("right", integer(right.id.0)),
        ("at", at.into()),
        ("new", is_new.into()),
    ];
    options.print_summary(sentence, fields)
}

fn print_change(options: &Options, region: &Region, sentence: String) -> Result<()> {
    options.print_summary(sentence, [("region", integer(region.id.0)), ("replicas", replicas(region))])
}

fn replicas(region: &Region) -> Value {
    let mut nodes: Vec<_> = region.nodes().map(|node| node.0).collect();
    nodes.sort_unstable();
    Value::Json(format!("{nodes:?}").replace(' ', ""))
}

fn row(schema: &Schema, RegionInfo { region, status }: RegionInfo) -> [Value; 8] {
    let replicas = replicas(&region);
    let Region { id, kind, span, .. } = region;
    [
        integer(id.0),
        kind.to_string().into(),
        (span.start != Key::default()).then(|| bound(schema, kind, &span.start)).into(),
        span.end.map(|end| bound(schema, kind, &end)).into(),
        status.as_ref().map_or(Value::Null, |status| integer(status.rows)),
        status.as_ref().map(|status| status.leader.0).into(),
        replicas,
        status.map_or(Value::Null, |status| integer(status.bytes)),
    ]
}

/// Twelve characters spell only 60 bits of a row key. Where more is set, as after a split at the median,
/// the rest follows a `+` in hex.
fn bound(schema: &Schema, kind: RegionKind, key @ Key { head, tail }: &Key) -> String {
    if schema.has_column_keys(kind) {
        return Id::from_iter(schema.values_of(key)).to_string();
    }
    let tail: String = tail.iter().map(|byte| format!("{byte:02x}")).collect();
    let (geohash, last_bits) = (Cell::name_of_key(*head), head & 0xf);
    match kind {
        RegionKind::Ids if tail.is_empty() => format!("{head:016x}"),
        RegionKind::Ids => format!("{head:016x}+{tail}"),
        RegionKind::Rows if last_bits == 0 && tail.is_empty() => geohash.trim_end_matches('0').into(),
        RegionKind::Rows => format!("{geohash}+{last_bits:x}{tail}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bound_shows_all_of_its_key() {
        let geohash = Cell::key_of_name("dr50u").unwrap();
        let schema = Schema::points(("id", ninecell_client::DataType::Int), []).unwrap();
        let show = |kind, head, tail: &[u8]| bound(&schema, kind, &Key { head, tail: tail.into() });
        assert_eq!(show(RegionKind::Rows, geohash, &[]), "dr50u");
        assert_eq!(show(RegionKind::Rows, geohash + 10, &[]), "dr50u0000000+a");
        assert_eq!(show(RegionKind::Rows, geohash, &[0x81, 7]), "dr50u0000000+08107");
        assert_eq!(show(RegionKind::Ids, 255, &[]), "00000000000000ff");
        assert_eq!(show(RegionKind::Ids, 255, &[0x81, 7]), "00000000000000ff+8107");
    }
}
