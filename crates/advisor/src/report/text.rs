//! Advice as a report: the row key, the recommended families, and then the layouts side by side.

use std::fmt::{self, Display, Formatter};

use super::grid;
use crate::{Advice, Algorithm, Effect, Layout, Mode, Query, Reading, Workload};

const RULE: Vec<String> = Vec::new();
/// A longer list ends in a count of the rest. JSON has them all.
const LISTED_MAX: usize = 20;

impl Display for Advice<'_> {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Workload { table, queries } = self.workload;
        let (name, rows, row_bytes) = (&table.name, table.rows, table.row_bits() as f64 / 8.0);
        writeln!(
            f,
            "Table {name}: {rows} rows of {row_bytes} bytes. Queries that read it: {}.",
            queries.len()
        )?;
        if table.families.is_some() {
            self.write_queries(f)?;
        }
        self.write_row_key(f)?;
        self.write_recommendation(f)?;
        self.write_layouts(f)?;
        let aside = if self.settings.mode == Mode::Published { ", apart from the primary key" } else { "" };
        writeln!(f, "\nFamilies that each query reads{aside}:")?;
        self.write_readings(f, |reading| reading.families.to_string())?;
        writeln!(f, "\nBytes that each query reads in a full scan{aside}:")?;
        self.write_readings(f, |reading| size(reading.bytes))
    }
}

impl Advice<'_> {
    /// Recorded queries have no text, so this is all that tells them apart.
    fn write_queries(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Workload { table, queries } = self.workload;
        writeln!(f, "\nQueries:")?;
        queries.iter().try_for_each(|query| {
            let (columns, filters) = (list(&table.names(&query.columns)), list(&self.filter_names(query)));
            writeln!(f, "  {} reads {columns}; filters {filters}", label(query))
        })
    }

    fn write_row_key(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let name = |part| self.workload.table.part_name(part);
        let ranking: Vec<_> =
            self.row_key.ranking.iter().map(|&(part, weight)| format!("{} {weight}", name(part))).collect();
        let is_kept = self.row_key.is_present && self.workload.table.families.is_some();
        writeln!(
            f,
            "\nRow key: ({}){}",
            self.key_names().join(", "),
            if is_kept { ", as at present" } else { "" }
        )?;
        writeln!(f, "  Filters: {}", list(&ranking))?;
        writeln!(f, "  Queries that gain: {}", list(&self.affected(Effect::Gains)))?;
        writeln!(f, "  Queries that lose: {}", list(&self.affected(Effect::Loses)))?;
        self.warning().map_or(Ok(()), |warning| writeln!(f, "  Warning: {warning}."))
    }

    fn write_recommendation(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let Layout { algorithm, families, .. } = self.recommended();
        writeln!(f, "\nRecommended families ({algorithm}):")?;
        families.iter().zip(1..).try_for_each(|(family, number)| {
            writeln!(f, "{number:>4}  {}", self.workload.table.names(family).join(", "))
        })
    }

    fn write_layouts(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let table = &self.workload.table;
        let mut lines = vec![self.heading("column (bytes)"), RULE];
        lines.extend(table.indexes().map(|index| {
            let label = format!("{} ({})", table.column(index).name, table.column(index).width_bytes());
            self.line(&label, |layout| (layout.family_of(index) + 1).to_string())
        }));
        lines.push(RULE);
        lines.push(self.line("families", |layout| layout.families.len().to_string()));
        lines.push(self.line("cost (seconds)", |layout| format!("{:.6}", layout.cost.seconds())));
        let column_layout = self.layout(Algorithm::Column).ok();
        if let Some(base) = column_layout.map(|layout| layout.cost.seconds()).filter(|&base| base > 0.0) {
            let percent = |layout: &Layout| format!("{:+.2}%", 100.0 * (layout.cost.seconds() / base - 1.0));
            lines.push(self.line("against Column", percent));
        }
        let form =
            if self.settings.mode == Mode::Published { ", by the algorithms as published" } else { "" };
        writeln!(f, "\nThe family of each column{form}:")?;
        grid::write(f, &lines)?;
        self.skipped
            .iter()
            .try_for_each(|(algorithm, reason)| writeln!(f, "{algorithm} was skipped: {reason}."))
    }

    fn write_readings(&self, f: &mut Formatter<'_>, figure: impl Fn(Reading) -> String) -> fmt::Result {
        let mut lines = vec![self.heading("query"), RULE];
        lines.extend(
            self.workload
                .queries
                .iter()
                .enumerate()
                .map(|(place, query)| self.line(&label(query), |layout| figure(layout.readings[place]))),
        );
        grid::write(f, &lines)
    }

    fn heading(&self, label: &str) -> Vec<String> {
        self.line(label, |layout| layout.algorithm.to_string())
    }

    fn line(&self, label: &str, cell: impl Fn(&Layout) -> String) -> Vec<String> {
        [label.to_string()].into_iter().chain(self.layouts.iter().map(cell)).collect()
    }
}

fn label(Query { name, weight, .. }: &Query) -> String {
    if *weight == 1 { name.clone() } else { format!("{name} (x{weight})") }
}

fn list(items: &[impl std::borrow::Borrow<str>]) -> String {
    match items.len() {
        0 => "none".into(),
        1..=LISTED_MAX => items.join(", "),
        count => format!("{} and {} more", items[..LISTED_MAX].join(", "), count - LISTED_MAX),
    }
}

fn size(bytes: u64) -> String {
    match bytes.checked_ilog(1000).unwrap_or_default() {
        0 => format!("{bytes} B"),
        power => {
            let unit = ["kB", "MB", "GB", "TB", "PB", "EB"][power as usize - 1];
            format!("{:.1} {unit}", bytes as f64 / 1000_f64.powi(power as i32))
        }
    }
}
