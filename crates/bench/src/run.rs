//! The order of events: load each system, compare their answers, and then time them in turn.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Context, Result, ensure};

use crate::check::{self, Compared};
use crate::dataset::Dataset;
use crate::dispatch;
use crate::driver::{Clients, Timing};
use crate::fleet::Fleet;
use crate::idle::{self, IDLE_CORES, Meter};
use crate::options::Options;
use crate::report::{Figure, Report, grouped};
use crate::systems::{self, Name, System};
use crate::workloads::{Load, Measure, Requests, Workload};

const ROUNDS: usize = 3;

/// A system that holds the data.
struct Contender {
    name: Name,
    system: Box<dyn System>,
    fleet: Arc<Fleet>,
    import_seconds: f64,
    peak_bytes: AtomicU64,
}

impl Contender {
    /// The most memory that it has been seen to hold, now included.
    fn note_memory(&self) -> Result<u64> {
        let bytes = idle::memory_bytes(&self.system.pids())?;
        Ok(bytes.max(self.peak_bytes.fetch_max(bytes, Ordering::Relaxed)))
    }
}

struct Run<'a> {
    options: &'a Options,
    contenders: Vec<Contender>,
    report: Report,
}

/// Runs the benchmark, with the servers' files in `folder`.
pub async fn run(options: &Options, folder: &Path) -> Result<Report> {
    let has_table = options.workloads().next().is_some();
    ensure!(has_table || options.has_dispatch(), "none of these systems runs any of these workloads");
    let mut run = Run { options, contenders: Vec::new(), report: Report::new(options)? };
    if options.has_dispatch() {
        run.report.note(dispatch::run(options, folder).await.context("dispatch")?);
    }
    if !has_table {
        return Ok(run.report);
    }
    run.load(folder).await?;
    idle::rest(&run.pids(None)).await?;
    run.compare().await?;
    for workload in options.workloads() {
        run.measure(workload).await.context(workload.title)?;
    }
    Ok(run.report)
}

impl Run<'_> {
    async fn load(&mut self, folder: &Path) -> Result<()> {
        let options = self.options;
        eprintln!("Generating {} points", grouped(options.points));
        let dataset = Arc::new(Dataset::generate(&options.data, options.points)?);
        let csv = dataset.csv(&options.places.scratch)?;

        // All of them start before any is loaded, so that a missing program shows at once.
        let mut started = Vec::new();
        for name in Name::ALL.into_iter().filter(|name| options.systems.contains(name)) {
            if options.workloads().any(|workload| workload.includes(name)) {
                let system = systems::start(name, options, folder).await;
                started.push((name, system.with_context(|| format!("cannot start {name}"))?));
            }
        }
        let pids: Vec<_> = started.iter().flat_map(|(_, system)| system.pids()).collect();
        for (name, mut system) in started {
            idle::rest(&pids).await?;
            eprintln!("Loading {name}");
            let loaded = system.load(&dataset, &csv).await.with_context(|| format!("cannot load {name}"))?;
            ensure!(loaded.rows == dataset.positions.len(), "{name} has {} rows after its load", loaded.rows);
            let import_seconds = loaded.import.as_secs_f64();
            eprintln!("  {}", Figure::Seconds(import_seconds));
            self.report.note(loaded.description);
            self.contenders.push(Contender {
                name,
                system,
                fleet: Fleet::new(dataset.clone()).into(),
                import_seconds,
                peak_bytes: 0.into(),
            });
        }
        Ok(())
    }

    async fn compare(&mut self) -> Result<()> {
        let Some(reference) = self.contenders.iter().find(|contender| contender.name == Name::Postgis) else {
            self.report.note("Answers were not compared, as PostGIS did not run.");
            return Ok(());
        };
        for Contender { name, system, fleet, .. } in
            self.contenders.iter().filter(|other| other.name != reference.name)
        {
            eprintln!("Comparing the answers of {name} with those of PostGIS");
            let mut compared = Compared::default();
            for workload in self.options.workloads().filter(|workload| workload.includes(*name)) {
                let Some(Load { requests, .. }) = workload.load() else { continue };
                let checked =
                    check::answers(&**system, &*reference.system, requests, fleet, &mut compared).await;
                checked
                    .with_context(|| format!("comparing {name} with PostGIS on \"{}\"", workload.title))?;
            }
            if let Compared { queries: queries @ 1.., rows, excused } = compared {
                self.report.note(format!(
                    "{name} agreed with PostGIS on {} queries that matched {} rows; {excused} of the answers \
                     differed by a tie, a row on the rim of a circle or a row on a cut in a polygon.",
                    grouped(queries),
                    grouped(rows)
                ));
            }
        }
        Ok(())
    }

    async fn measure(&mut self, workload: &'static Workload) -> Result<()> {
        eprintln!("{}", workload.title);
        let entrants: Vec<_> =
            self.contenders.iter().filter(|contender| workload.includes(contender.name)).collect();
        let mut notes = Vec::new();
        let mut figures = Vec::new();
        match workload.measure {
            Measure::Throughput(load) => {
                let timings = self.time(workload, load, &entrants, &mut notes).await?;
                figures.extend(timings.into_iter().map(Figure::Throughput));
            }
            Measure::Latency(load) => {
                let timings = self.time(workload, load, &entrants, &mut notes).await?;
                figures.extend(timings.into_iter().map(Figure::Latency));
            }
            Measure::Import => {
                figures.extend(entrants.iter().map(|entrant| Figure::Seconds(entrant.import_seconds)))
            }
            Measure::Memory => {
                for entrant in &entrants {
                    figures.push(Figure::Memory(entrant.note_memory()?));
                }
            }
            Measure::Disk => {
                idle::settle(&self.pids(None)).await?;
                for entrant in &entrants {
                    let bytes = entrant.system.bytes_per_replica().await?;
                    figures.push(Figure::Bytes(bytes as f64 / f64::from(self.options.points)));
                }
            }
        }
        self.report.row(workload, entrants.iter().map(|entrant| entrant.name).zip(figures).collect());
        notes.into_iter().for_each(|note| self.report.note(note));
        Ok(())
    }

    /// The entrants take turns within each round, so that a slow spell of the machine falls on all of them.
    async fn time(
        &self,
        workload: &Workload,
        load: Load,
        entrants: &[&Contender],
        notes: &mut Vec<String>,
    ) -> Result<Vec<Timing>> {
        let mut turns = Vec::new();
        for &entrant in entrants {
            let mut clients = Clients::connect(&*entrant.system, entrant.fleet.clone(), load).await?;
            let seed = format!("{} warm-up", workload.name);
            clients.round(&seed, self.options.round / 2).await.context(entrant.name)?;
            turns.push((entrant, clients, Vec::new()));
        }
        let mut background_cores = 0.0;
        for round in 1..=ROUNDS {
            for (Contender { name, .. }, clients, timings) in &mut turns {
                match load.requests {
                    Requests::Moves(_) => idle::rest(&self.pids(None)).await?,
                    _ => idle::settle(&self.pids(None)).await?,
                }
                let others = self.pids(Some(*name));
                let meter = Meter::start(&others)?;
                let seed = format!("{} round {round}", workload.name);
                let timing = clients.round(&seed, self.options.round).await.context(*name)?;
                background_cores = meter.cores()?.max(background_cores);
                eprintln!("  round {round}, {name}: {}", Figure::Throughput(timing));
                timings.push(timing);
            }
        }
        entrants.iter().try_for_each(|entrant| entrant.note_memory().map(drop))?;
        if background_cores >= IDLE_CORES {
            notes.push(format!(
                "{}: servers that were not being timed used up to {background_cores:.2} cores.",
                workload.title
            ));
        }
        if let Requests::Moves(_) = load.requests {
            let mut checked = Vec::new();
            for Contender { name, system, fleet, .. } in entrants {
                checked
                    .push(format!("{} in {name}", check::positions(&**system, fleet).await.context(*name)?));
            }
            notes.push(format!(
                "{}: sampled objects were where they had moved to ({}).",
                workload.title,
                checked.join(", ")
            ));
        }
        Ok(turns.iter().map(|(_, _, timings)| Timing::median(timings)).collect())
    }

    fn pids(&self, except: Option<Name>) -> Vec<u32> {
        let contenders = self.contenders.iter().filter(|contender| Some(contender.name) != except);
        contenders.flat_map(|contender| contender.system.pids()).collect()
    }
}
