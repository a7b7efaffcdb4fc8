//! `check`.

use anyhow::{Result, ensure};
use clap::Args;
use ninecell_client::{RegionCheck, Value};

use crate::options::{Options, integer};
use crate::terminal::{counted, note};

#[derive(Debug, Args)]
pub struct Check {
    /// The table [default: every table]
    table: Option<String>,
}

impl Check {
    pub async fn run(self, options: &Options) -> Result<()> {
        let client = options.client()?;
        let names = match self.table {
            Some(name) => vec![name],
            None => client.tables().await?.into_iter().map(|(name, _)| name).collect(),
        };
        let (mut rows, mut faults) = (Vec::new(), Vec::new());
        for name in &names {
            let table = client.table(name).await?;
            let (check, name) = (table.check().await?, table.name());
            for ((region, node), cause) in &check.damage {
                note(format_args!("Found damage in region {region} on node {node}: {cause}"));
            }
            rows.extend(check.regions.iter().map(|region| row(name, region)));
            let unsound = check.regions.iter().filter(|region| region.fault().is_some()).count();
            let unsound = (unsound > 0).then(|| format!("{} did not pass", counted(unsound, "region")));
            faults.extend(
                unsound.into_iter().chain(check.mismatch()).map(|fault| format!("in {name:?}, {fault}")),
            );
        }
        let regions = counted(rows.len(), "region");
        options.print_rows(["table", "region", "kind", "rows", "checksum", "result"], rows)?;
        ensure!(faults.is_empty(), "the check failed: {}", faults.join("; "));
        note(format_args!(
            "The check passed: in {regions} of {}, the replicas agree, and the ids match the rows.",
            counted(names.len(), "table")
        ));
        Ok(())
    }
}

fn row(table: &str, check: &RegionCheck) -> [Value; 6] {
    [
        table.into(),
        integer(check.region.id.0),
        check.region.kind.to_string().into(),
        check.agreed().map_or(Value::Null, |digest| integer(digest.rows)),
        check.agreed().map(|digest| format!("{:016x}", digest.checksum)).into(),
        check.fault().unwrap_or("ok".into()).into(),
    ]
}
