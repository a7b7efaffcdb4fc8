//! The result, as Markdown.

use std::collections::BTreeMap;
use std::fmt::{self, Display};

use anyhow::Result;

use crate::chart::Bar;
use crate::driver::Timing;
use crate::idle::proc_field;
use crate::options::{FULL_POINTS, Options};
use crate::systems::Name;
use crate::workloads::{Target, Workload};

const ABSENT: &str = "-";

#[derive(Debug, Clone, Copy)]
pub enum Figure {
    Throughput(Timing),
    Latency(Timing),
    Seconds(f64),
    Bytes(f64),
    Memory(u64),
}

impl Figure {
    /// The figure as a number of which less is better.
    fn cost(self) -> f64 {
        match self {
            Self::Throughput(timing) => timing.per_second.recip(),
            Self::Latency(timing) => timing.p50_seconds,
            Self::Seconds(cost) | Self::Bytes(cost) => cost,
            Self::Memory(bytes) => bytes as f64,
        }
    }
}

impl Display for Figure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = |timing: &Timing| {
            (rounded(timing.per_second), duration(timing.p50_seconds), duration(timing.p99_seconds))
        };
        match self {
            Self::Throughput(timing) => {
                let (rate, p50, p99) = parts(timing);
                write!(f, "{rate}/s (p50 {p50}, p99 {p99})")
            }
            Self::Latency(timing) => {
                let (rate, p50, p99) = parts(timing);
                write!(f, "{p50} (p99 {p99}, {rate}/s)")
            }
            Self::Seconds(seconds) => f.write_str(&duration(*seconds)),
            Self::Bytes(bytes) => write!(f, "{} bytes", rounded(*bytes)),
            Self::Memory(bytes) => write!(f, "{} MiB", grouped(bytes >> 20)),
        }
    }
}

pub struct Report {
    is_single_node: bool,
    rows: Vec<(&'static Workload, BTreeMap<Name, Figure>)>,
    notes: Vec<String>,
}

impl Report {
    pub fn new(options: &Options) -> Result<Self> {
        let mut report = Self { is_single_node: options.nodes == 1, rows: Vec::new(), notes: Vec::new() };
        report.note(format!("{} points, in rounds of {:?}.", grouped(options.points), options.round));
        if options.points != FULL_POINTS {
            report.note(format!("The targets are meant for {} points.", grouped(FULL_POINTS)));
        }
        if cfg!(debug_assertions) {
            report.note("The driver is a development build, so its times mean little.");
        }
        report.note(hardware()?);
        Ok(report)
    }

    pub fn row(&mut self, workload: &'static Workload, figures: BTreeMap<Name, Figure>) {
        self.rows.push((workload, figures));
    }

    pub fn note(&mut self, note: impl Into<String>) {
        self.notes.push(note.into());
    }

    /// The rows that have a target, with how they fare.
    pub fn bars(&self) -> Vec<Bar> {
        self.rows.iter().filter_map(|(workload, figures)| self.bar(workload, figures)).collect()
    }

    fn bar(&self, workload: &Workload, figures: &BTreeMap<Name, Figure>) -> Option<Bar> {
        let (peers, target) =
            match workload.target_alone.filter(|_| self.is_single_node).unwrap_or(workload.target) {
                Target::OverBest(factor) => (workload.peers.to_vec(), factor),
                Target::Over(peer, factor) => (vec![peer], factor),
                Target::None => return None,
            };
        // There is no ratio to the best of several peers unless all of them ran.
        let own = figures.get(&Name::Ninecell)?.cost();
        let leads = peers.into_iter().map(|peer| Some((figures.get(&peer)?.cost() / own, peer)));
        let (lead, peer) =
            leads.collect::<Option<Vec<_>>>()?.into_iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(Bar { title: workload.title, peer, lead, target })
    }

    fn cells(&self, workload: &Workload, figures: &BTreeMap<Name, Figure>) -> Vec<String> {
        let judgement =
            self.bar(workload, figures).map_or([None, None, None], |Bar { peer, lead, target, .. }| {
                [format!("{} {peer}", times(lead)), format!("{target}x"), verdict(lead, target).into()]
                    .map(Some)
            });
        let figures = Name::ALL.map(|name| figures.get(&name).map(Figure::to_string));
        let cells = [Some(workload.title.into())].into_iter().chain(figures).chain(judgement);
        cells.map(|cell| cell.unwrap_or_else(|| ABSENT.into())).collect()
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let header = format!(
            "Workload | {} | Ratio | Target | Met",
            Name::ALL.map(|name| name.to_string()).join(" | ")
        );
        let rows = self.rows.iter().map(|(workload, figures)| self.cells(workload, figures).join(" | "));
        writeln!(f, "{}", table(&header, &Vec::from_iter(rows)))?;
        self.notes.iter().try_for_each(|note| writeln!(f, "- {note}"))
    }
}

/// A table of lines that have ` | ` between their cells.
pub fn table(header: &str, rows: &[String]) -> String {
    let rule = "---|".repeat(header.split('|').count());
    format!("| {header} |\n|{rule}\n| {} |\n", rows.join(" |\n| "))
}

pub fn hardware() -> Result<String> {
    let system = rustix::system::uname();
    let processor =
        proc_field("/proc/cpuinfo", "model name").unwrap_or(system.machine().to_string_lossy().into());
    let cores = std::thread::available_parallelism()?;
    let memory = rustix::system::sysinfo();
    let gibibytes = memory.totalram as f64 * f64::from(memory.mem_unit) / f64::from(1 << 30);
    let kernel = system.release().to_string_lossy();
    Ok(format!(
        "The driver and all servers share {cores} cores ({processor}) and {gibibytes:.0} GiB, on Linux {kernel}."
    ))
}

pub fn verdict(lead: f64, factor: f64) -> &'static str {
    if lead >= factor { "yes" } else { "no" }
}

pub fn times(lead: f64) -> String {
    format!("{}x", rounded(lead))
}

pub fn duration(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{} µs", rounded(seconds * 1e6)),
        ..1.0 => format!("{} ms", rounded(seconds * 1e3)),
        _ => format!("{} s", rounded(seconds)),
    }
}

/// Three digits, or all that come before the point.
pub fn rounded(number: f64) -> String {
    match number {
        ..10.0 => format!("{number:.2}"),
        ..100.0 => format!("{number:.1}"),
        _ => grouped(number.round()),
    }
}

/// A whole number with commas between its thousands.
pub fn grouped(number: impl Display) -> String {
    let mut digits = number.to_string();
    for place in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(place, ',');
    }
    digits
}
