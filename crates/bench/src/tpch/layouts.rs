//! Regroups the table to each layout in turn, and measures the scans on it.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ninecell_advisor::live::{Change, Rekey, observe};
use ninecell_advisor::{
    Advice, Algorithm, Columns, Layout, Model, Query, Settings, SqlFile, Store, Workload, advise,
};
use ninecell_client::{Client, Explain};

use super::engines::texts;
use super::fit::{self, Sample};
use super::nodes::Nodes;
use super::queries::{self, Answer, SCANS};
use super::{ROUNDS, median};
use crate::report::{duration, rounded, verdict};

const ORDER: [Algorithm; 7] = [
    Algorithm::Row,
    Algorithm::Column,
    Algorithm::Navathe,
    Algorithm::O2P,
    Algorithm::Hyrise,
    Algorithm::HillClimb,
    Algorithm::AutoPart,
];
/// The advised layout is to read no more than this share of the row layout's bytes.
const SHARE_MAX: f64 = 0.25;
const BLOCK_ROWS: f64 = 2_048.0;

/// What one scan read, and how long it took.
struct Scan {
    rows: f64,
    bytes: f64,
    uncached_bytes: f64,
    seconds: f64,
}

/// A pass over the scans in each state of the caches.
struct Measured<'a> {
    layout: &'a Layout,
    regroup_seconds: f64,
    /// With next to nothing in any cache.
    cold: Vec<Scan>,
    /// What the disk delivered for that.
    disk_bytes: f64,
    /// With the files in the system's cache, and next to nothing in the nodes'.
    undecoded: Vec<Scan>,
    warm: Vec<Scan>,
}

/// Returns a table of the results, and notes. Each scan must give the `expected` answer under every layout.
/// The table is left in the advised layout, with the nodes' defaults.
pub async fn measure(nodes: &Nodes, expected: &[Answer]) -> Result<(String, Vec<String>)> {
    let (workload, _) = observe(&nodes.table().await?, Some(&SqlFile::new("scans.sql", SCANS))).await?;
    let advice =
        advise(&workload, &Settings { model: Model::Store(Store::default()), ..Settings::default() })?;
    ensure!(advice.row_key.is_present, "the advised row key is not the table's");
    let advised = advice.recommended();
    let mut layouts =
        ORDER.iter().map(|&algorithm| advice.layout(algorithm)).collect::<Result<Vec<_>, _>>()?;
    layouts.extend((!ORDER.contains(&advised.algorithm)).then_some(advised));

    // Layouts that differ only in columns that nothing reads are measured once, and the advised one last.
    let is_alike = |a: &Layout, b: &Layout| families_read(&workload, a).eq(families_read(&workload, b));
    let mut all: Vec<Measured> = Vec::new();
    for layout in layouts.iter().copied().filter(|layout| !is_alike(layout, advised)).chain([advised]) {
        if !all.iter().any(|done| is_alike(done.layout, layout)) {
            let measured = measure_one(nodes, &advice, layout, expected).await;
            all.push(measured.with_context(|| format!("the {} layout", layout.algorithm))?);
        }
    }
    let results = |layout| all.iter().find(|done| is_alike(done.layout, layout)).expect("each was measured");
    let bytes = |layout| total(&results(layout).warm, |scan| scan.bytes);

    let mut table = "| Layout | Families | Predicted cost | Predicted bytes | Bytes read | Against Row | From disk | \
                     Cold | Files cached | Warm | Regrouping |\n|---|---|---|---|---|---|---|---|---|---|---|\n"
        .to_owned();
    for &layout in &layouts {
        let Measured { layout: measured, regroup_seconds, cold, disk_bytes, undecoded, warm } =
            results(layout);
        let name = match measured.algorithm {
            same if same == layout.algorithm => same.to_string(),
            other => format!("{}, as {other}", layout.algorithm),
        };
        let cells = [
            name + if layout == advised { " (advised)" } else { "" },
            layout.families.len().to_string(),
            duration(layout.cost.seconds()),
            megabytes(layout.readings.iter().map(|reading| reading.bytes as f64).sum()),
            megabytes(bytes(layout)),
            percent(bytes(layout) / bytes(layouts[0])),
            megabytes(*disk_bytes),
            duration(total(cold, |scan| scan.seconds)),
            duration(total(undecoded, |scan| scan.seconds)),
            duration(total(warm, |scan| scan.seconds)),
            if layout.algorithm == Algorithm::Row { "-".into() } else { duration(*regroup_seconds) },
        ];
        table += &format!("| {} |\n", cells.join(" | "));
    }

    let share = bytes(advised) / bytes(layouts[0]);
    let uncached = |state: fn(&Measured<'_>) -> [f64; 2]| {
        let [missed, read] = all.iter().map(state).fold([0.0; 2], |a, b| [a[0] + b[0], a[1] + b[1]]);
        percent(missed / read)
    };
    let (chunk_seconds, value_seconds) =
        fit::solve(&Vec::from_iter(all.iter().flat_map(|done| samples(&workload, done))));
    let mut notes = vec![
        format!(
            "The advised layout reads {} of the row layout's bytes. Target, at most {}: {}.",
            percent(share),
            percent(SHARE_MAX),
            verdict(SHARE_MAX, share)
        ),
        format!(
            "Of the bytes read, {} missed the nodes' caches when cold, and {} when warm.",
            uncached(|done| misses(&done.cold)),
            uncached(|done| misses(&done.warm))
        ),
        format!(
            "The advisor's constants for this machine: --chunk-us {:.1} --value-ns {:.2} --read-mib {:.0}.",
            chunk_seconds * 1e6,
            value_seconds * 1e9,
            nodes.read_speed()? / f64::from(1 << 20)
        ),
    ];
    notes.extend(all.iter().filter(|done| !ORDER[..2].contains(&done.layout.algorithm)).map(|done| {
        let shared = done.layout.families.iter().filter(|family| family.len() > 1);
        let names = shared.map(|family| format!("({})", workload.table.names(family).join(", ")));
        format!("{} joins {}.", done.layout.algorithm, Vec::from_iter(names).join(", "))
    }));
    Ok((table, notes))
}

async fn measure_one<'a>(
    nodes: &Nodes,
    advice: &Advice<'_>,
    layout: &'a Layout,
    expected: &[Answer],
) -> Result<Measured<'a>> {
    eprintln!("Measuring the {} layout", layout.algorithm);
    let (table, start) = (nodes.table().await?, Instant::now());
    Change::new(&table, advice, layout, &Rekey::Never)?.apply(&nodes.client()?, &table, drop).await?;
    // Only the leaders were awaited, and any replica may lead after a restart.
    nodes.settle().await?;
    let regroup_seconds = start.elapsed().as_secs_f64();

    nodes.restart_cold().await?;
    let (client, disk_bytes) = (nodes.client()?, nodes.disk_bytes().await?);
    let cold = pass(&client, expected, || nodes.evict()).await?;
    let disk_bytes = nodes.disk_bytes().await? - disk_bytes;
    let undecoded = median_pass(&client, expected).await?;
    nodes.restart_with_defaults().await?;
    let warm = median_pass(&nodes.client()?, expected).await?;
    Ok(Measured { layout, regroup_seconds, cold, disk_bytes, undecoded, warm })
}

/// Fills whatever caches there are, and then gives each scan its median time.
async fn median_pass(client: &Client, expected: &[Answer]) -> Result<Vec<Scan>> {
    let mut rounds = Vec::new();
    for _ in 0..=ROUNDS {
        rounds.push(pass(client, expected, || Ok(())).await?);
    }
    let time = |place: usize| median(rounds[1..].iter().map(|pass| pass[place].seconds));
    let last = rounds[ROUNDS].iter().enumerate();
    Ok(last.map(|(place, scan)| Scan { seconds: time(place), ..*scan }).collect())
}

/// Runs every scan once, each after `prepare`.
async fn pass(client: &Client, expected: &[Answer], prepare: impl Fn() -> Result<()>) -> Result<Vec<Scan>> {
    let mut scans = Vec::new();
    for ((name, sql), expected) in queries::scans().zip(expected) {
        prepare()?;
        let (explain, start) = (Explain::default(), Instant::now());
        let answer = client.sql(sql).explain(&explain).fetch().await.context(name)?;
        let (seconds, report) = (start.elapsed().as_secs_f64(), explain.report());
        queries::compare(sql, &texts(&answer), expected).context(name)?;
        ensure!(report.fresh_bytes == 0, "{name} read rows that are in no family yet");
        scans.push(Scan {
            rows: report.visits.iter().map(|visit| visit.examined as f64).sum(),
            bytes: report.bytes_read() as f64,
            uncached_bytes: report
                .families
                .iter()
                .chain([&report.keys])
                .map(|read| read.uncached_bytes as f64)
                .sum(),
            seconds,
        });
    }
    Ok(scans)
}

/// What each scan decoded when the nodes had no cache, and how much longer it took than when warm.
fn samples(workload: &Workload, Measured { layout, undecoded, warm, .. }: &Measured) -> Vec<Sample> {
    let sample = |(query, (slow, warm)): (&Query, (&Scan, &Scan))| {
        let read = layout.families.iter().filter(|family| !family.is_disjoint(&query.columns));
        let rows = slow.rows * slow.uncached_bytes / slow.bytes;
        Sample {
            chunks: rows / BLOCK_ROWS * read.clone().count() as f64,
            values: rows * read.map(Columns::len).sum::<usize>() as f64,
            seconds: slow.seconds - warm.seconds,
        }
    };
    // A scan that mostly hit the small cache took no time to speak of.
    let missed = |(_, (slow, _)): &(_, (&Scan, _))| 2.0 * slow.uncached_bytes > slow.bytes;
    workload.queries.iter().zip(undecoded.iter().zip(warm)).filter(missed).map(sample).collect()
}

fn families_read<'a>(workload: &'a Workload, layout: &'a Layout) -> impl Iterator<Item = &'a Columns> {
    layout
        .families
        .iter()
        .filter(|family| workload.queries.iter().any(|query| !query.columns.is_disjoint(family)))
}

fn total(scans: &[Scan], figure: fn(&Scan) -> f64) -> f64 {
    scans.iter().map(figure).sum()
}

/// The bytes that came from disk, and all that were read.
fn misses(scans: &[Scan]) -> [f64; 2] {
    [total(scans, |scan| scan.uncached_bytes), total(scans, |scan| scan.bytes)]
}

fn megabytes(bytes: f64) -> String {
    format!("{} MB", rounded(bytes / 1e6))
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}
