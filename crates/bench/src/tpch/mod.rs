//! TPC-H's `lineitem`: what each layout of families reads, and whole queries beside PostgreSQL and DuckDB.
//!
//! Every answer is compared with PostgreSQL's before its time counts.

mod engines;
mod fit;
mod layouts;
mod lineitem;
mod nodes;
mod queries;

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::Args;
use ninecell_client::Client;

use self::engines::{DuckDb, Engine};
use self::nodes::Nodes;
use self::queries::{POST_Q3, POST_Q12};
use crate::idle;
use crate::options::Places;
use crate::postgres::Postgres;
use crate::report::{duration, grouped, hardware, times, verdict};

const ROUNDS: usize = 3;
const ROW_REGIONS: usize = 12;
/// Q1 and Q6 are to be this many times as fast as PostgreSQL's.
const LEAD_MIN: f64 = 5.0;
/// A round repeats its query for at least this long.
const ROUND: Duration = Duration::from_millis(500);
/// After this long without a write, nodes move their fresh rows to files.
const QUIET: Duration = Duration::from_secs(3);

#[derive(Debug, Args)]
pub struct Options {
    /// TPC-H's scale factor. Its published answers, and the targets, are for 1
    #[arg(long, value_name = "FACTOR", default_value_t = 1.0, value_parser = scale)]
    scale: f64,

    #[command(flatten)]
    pub places: Places,
}

fn scale(text: &str) -> Result<f64, &'static str> {
    text.parse()
        .ok()
        .filter(|scale| (0.01..=100.0).contains(scale))
        .ok_or("expected a number from 0.01 to 100")
}

/// Runs the benchmark, with the servers' files in `folder`.
pub async fn run(Options { scale, places }: &Options, folder: &Path) -> Result<String> {
    // All of them start before any is loaded, so that a missing program shows at once.
    let nodes = Nodes::start(&places.ninecell, folder)?;
    let postgres = Postgres::start(&places.peers, folder).await?;
    let mut duckdb = DuckDb::start(&places.peers)?;
    eprintln!("Generating lineitem");
    let csv = lineitem::csv(*scale, &places.scratch)?;

    eprintln!("Loading PostgreSQL and DuckDB");
    let (sessions, loaded) = tokio::join!(engines::load_postgres(&postgres, &csv), duckdb.load(&csv));
    let [mut compiled, mut interpreted] = loaded.and(sessions)?;
    let mut expected = Vec::new();
    for (_, sql) in queries::scans() {
        expected.push(interpreted.ask(sql).await?);
    }
    idle::settle(&[postgres.pid]).await?;
    let mut notes = vec![load(&nodes, *scale, &csv).await?];

    let (layouts, remarks) = layouts::measure(&nodes, &expected).await?;
    notes.extend(remarks);
    let mut client = nodes.client()?;
    check_any_ten(&mut client, &mut interpreted).await.context("the post's Q3")?;
    if *scale == 1.0 {
        for number in [1, 6] {
            let answer = client.ask(queries::scan(&format!("Q{number}"))?).await?;
            queries::compare_with_published(number, &answer).with_context(|| format!("TPC-H's Q{number}"))?;
        }
        notes.push("Q1 and Q6 give TPC-H's published answers.".into());
    }
    let race = race([&mut client, &mut compiled, &mut interpreted, &mut duckdb]).await?;

    notes.push(format!(
        "{}, PostgreSQL {} and DuckDB {}.",
        nodes.cluster.run(&["--version"])?,
        interpreted.ask("SHOW server_version").await?.concat().concat(),
        duckdb.ask("SELECT version()").await?.concat().concat()
    ));
    notes.push(hardware()?);
    Ok(format!("{layouts}\n{race}\n{}", String::from_iter(notes.iter().map(|note| format!("- {note}\n")))))
}

/// Imports the rows into Ninecell, and says how that went.
async fn load(nodes: &Nodes, scale: f64, csv: &Path) -> Result<String> {
    eprintln!("Loading Ninecell");
    let table = nodes.client()?.create_table(lineitem::NAME, lineitem::schema()?).await?;
    for day in lineitem::boundaries(scale, ROW_REGIONS) {
        table.split_at_value(day).await?;
    }
    let import = nodes.cluster.import(lineitem::NAME, csv).await?;
    tokio::time::sleep(QUIET).await;
    nodes.settle().await?;
    Ok(format!(
        "Scale factor {scale}: {} rows in {ROW_REGIONS} row regions, imported from {} MB of CSV in {}.",
        grouped(table.sizes().await?.rows),
        grouped(csv.metadata()?.len() / 1_000_000),
        duration(import.as_secs_f64())
    ))
}

/// Checks the post's Q3 as it stands, by asking `reference` for the ten orders that Ninecell chose.
async fn check_any_ten(client: &mut Client, reference: &mut dyn Engine) -> Result<()> {
    let mut ours = client.ask(POST_Q3).await?;
    ensure!(ours.len() == 10, "it gave {} rows", ours.len());
    let orders: Vec<_> = ours.iter().map(|row| row[0].as_str()).collect();
    let those = POST_Q3.replace("group by", &format!("and l_orderkey in ({}) group by", orders.join(", ")));
    let mut theirs = reference.ask(&those).await?;
    ours.sort();
    theirs.sort();
    queries::compare(POST_Q3, &ours, &theirs)
}

/// Times whole queries. The engines are Ninecell, PostgreSQL with and without JIT, and DuckDB.
async fn race(mut engines: [&mut dyn Engine; 4]) -> Result<String> {
    let best_ten = POST_Q3.replace("limit", "order by revenue desc, l_orderkey limit");
    let mut table = "| Query | Ninecell | PostgreSQL | With JIT | DuckDB | Against PostgreSQL | Against DuckDB | Target |\n\
                     |---|---|---|---|---|---|---|---|\n"
        .to_owned();
    for (name, sql, has_target) in [
        ("Q1", queries::scan("Q1")?, true),
        ("Q6", queries::scan("Q6")?, true),
        ("The post's Q3, ordered by revenue", &best_ten, false),
        ("The post's Q12", POST_Q12, false),
    ] {
        eprintln!("Timing {name}");
        let [ninecell, peers @ ..] = &mut engines;
        let ours = ninecell.ask(sql).await.context(name)?;
        for peer in peers {
            queries::compare(sql, &ours, &peer.ask(sql).await?).context(name)?;
        }
        let mut rounds = [[0.0; ROUNDS]; 4];
        for round in 0..ROUNDS {
            for (engine, own) in engines.iter_mut().zip(&mut rounds) {
                own[round] = mean_seconds(*engine, sql).await?;
            }
        }
        let [ninecell, compiled, interpreted, duckdb] = rounds.map(median);
        let lead = compiled.min(interpreted) / ninecell;
        let target =
            if has_target { format!("{LEAD_MIN}x: {}", verdict(lead, LEAD_MIN)) } else { "-".into() };
        let seconds = [ninecell, interpreted, compiled, duckdb].map(duration).join(" | ");
        table +=
            &format!("| {name} | {seconds} | {} | {} | {target} |\n", times(lead), times(duckdb / ninecell));
    }
    Ok(table)
}

/// One round.
async fn mean_seconds(engine: &mut dyn Engine, sql: &str) -> Result<f64> {
    let (start, mut runs) = (Instant::now(), 0);
    while runs == 0 || start.elapsed() < ROUND {
        engine.ask(sql).await?;
        runs += 1;
    }
    Ok(start.elapsed().as_secs_f64() / f64::from(runs))
}

fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures = Vec::from_iter(figures);
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}
