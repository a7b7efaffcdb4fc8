//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValue, PossibleValuesParser};
use clap::{Args, Parser, value_parser};

use crate::systems::Name;
use crate::workloads::{WORKLOADS, Workload};
use crate::{dispatch, files, scale, tpch, wide};

/// The targets are set for this many points.
pub const FULL_POINTS: i32 = 10_000_000;

/// Runs Ninecell beside its peers on this Linux machine, and prints the results as Markdown.
#[derive(Debug, Parser)]
#[command(args_override_self = true)]
pub enum Benchmark {
    /// Spatial queries and moves, beside PostGIS and Redis
    ///
    /// A full run needs about 12 GB of memory and 10 GB of disk.
    Points(Options),
    /// TPC-H's lineitem under each layout of families, and beside PostgreSQL and DuckDB
    ///
    /// A full run needs about 12 GB of memory and 8 GB of disk.
    Tpch(tpch::Options),
    /// Imports of each format, beside ogr2ogr into PostGIS, and exports
    Files(files::Options),
    /// Each call and command on tables of unusual shapes, with Ninecell alone
    Wide(wide::Options),
    /// Ninecell alone with many points, many regions and many nodes
    ///
    /// A full run needs about 8 GB of memory and 30 GB of disk.
    Scale(scale::Options),
}

impl Benchmark {
    pub fn places(&self) -> &Places {
        match self {
            Self::Points(options) => &options.places,
            Self::Tpch(options) => &options.places,
            Self::Files(options) => &options.places,
            Self::Wide(options) => &options.places,
            Self::Scale(options) => &options.places,
        }
    }
}

#[derive(Debug, Args)]
pub struct Options {
    /// A folder with cities.csv and countries.geojson
    ///
    /// cities.csv is the GeoNames list cities500 as CSV, with a header that names at least lon, lat and
    /// population. countries.geojson is Natural Earth's "Admin 0 - Countries" at 1:50m.
    #[arg(long, value_name = "FOLDER")]
    pub data: PathBuf,

    /// How many points to generate
    #[arg(long, value_name = "N", default_value_t = FULL_POINTS, value_parser = value_parser!(i32).range(20_000..))]
    pub points: i32,

    /// The length of a round
    #[arg(long = "seconds", value_name = "SECONDS", default_value = "3", value_parser = round)]
    pub round: Duration,

    /// Runs only these workloads, separated by commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = workload_names())]
    only: Vec<String>,

    /// Runs only these systems. Answers are compared only if PostGIS is among them
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_value = "ninecell,postgis,redis")]
    pub systems: Vec<Name>,

    /// How many nodes Ninecell has
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub nodes: u32,

    /// Draws the ratios in this SVG file
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,

    #[command(flatten)]
    pub places: Places,
}

/// Where the programs are, and where their files go.
#[derive(Debug, Args)]
pub struct Places {
    /// The ninecell binary
    #[arg(long, value_name = "FILE", default_value = "target/release/ninecell")]
    pub ninecell: PathBuf,

    /// The folder with initdb, postgres, and redis-server, duckdb or ogr2ogr
    #[arg(long, value_name = "FOLDER", default_value = "target/peers/bin")]
    pub peers: PathBuf,

    /// Holds the servers' data during a run, and the generated CSV between runs. It must be on a real disk
    #[arg(long, value_name = "FOLDER", default_value = "target/bench")]
    pub scratch: PathBuf,
}

impl Options {
    /// The workloads that were asked for, in the order in which they run.
    pub fn workloads(&self) -> impl Iterator<Item = &'static Workload> {
        WORKLOADS.iter().filter(|workload| {
            self.names(workload.name) && self.systems.iter().any(|&name| workload.includes(name))
        })
    }

    pub fn has_dispatch(&self) -> bool {
        self.names(dispatch::NAME) && self.systems.contains(&Name::Ninecell)
    }

    fn names(&self, workload: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|name| name == workload)
    }
}

fn workload_names() -> PossibleValuesParser {
    let rows = WORKLOADS.iter().map(|workload| PossibleValue::new(workload.name).help(workload.title));
    rows.chain([PossibleValue::new(dispatch::NAME).help("Nearest among objects that never stop moving")])
        .into()
}

fn round(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number from 0.1 to 3600")
}
