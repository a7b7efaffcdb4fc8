//! Times each call and each command on tables that nothing was tuned for, so that a cliff shows.

use std::f64::consts::TAU;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, value_parser};
use futures_util::future::BoxFuture;
use geo::Polygon;
use ninecell_client::Point;

use crate::cluster::Cluster;
use crate::driver::quantiles;
use crate::options::Places;
use crate::report::{duration, grouped, hardware, table};

macro_rules! calls {
    ($subject:ident; $($title:literal: $call:expr,)*) => {
        &[$(($title, |$subject| Box::pin(async move { let _ = $call; Ok(()) })),)*]
    };
}

mod points;
mod shapes;

/// A figure is the median of as many runs as fit in this time, and of three at least.
const TIME: Duration = Duration::from_millis(300);

#[derive(Debug, Args)]
pub struct Options {
    /// How many rows each table has, but for the tiny one
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1_000..))]
    rows: u32,

    #[command(flatten)]
    pub places: Places,
}

type Call<S> = for<'a> fn(&'a S) -> BoxFuture<'a, Result<()>>;

/// The rows of one table of figures, after that for the import.
struct Suite<S: 'static> {
    calls: &'static [(&'static str, Call<S>)],
    /// `ID` stands for an id of the table, and a capital `SELECT` begins the last word.
    commands: &'static [&'static str],
}

pub async fn run(options: &Options, folder: &Path) -> Result<String> {
    let (points, shapes) = (points::run(options, folder).await?, shapes::run(options, folder).await?);
    Ok(format!(
        "{points}\n{shapes}\nA large table of points has {} rows. {}\n",
        grouped(options.rows),
        hardware()?
    ))
}

impl<S> Suite<S> {
    async fn time(&self, cluster: &Cluster, subject: &S, any_id: impl Fn() -> String) -> Result<Vec<f64>> {
        let mut figures = Vec::new();
        for (_, call) in self.calls {
            figures.push(median_seconds(async || call(subject).await).await?);
        }
        for words in self.commands {
            let run = async || {
                let words = words.replace("ID", &any_id());
                let (words, query) = words.split_at(words.find("SELECT").unwrap_or(words.len()));
                cluster
                    .run(&Vec::from_iter(words.split(' ').chain([query]).filter(|word| !word.is_empty())))
                    .map(drop)
            };
            figures.push(median_seconds(run).await?);
        }
        Ok(figures)
    }

    /// Each column has its title and its seconds.
    fn table(&self, columns: &[(&str, Vec<f64>)]) -> String {
        let calls = self.calls.iter().map(|(title, _)| title.to_string());
        let commands = self.commands.iter().map(|words| format!("`ninecell {words}`"));
        let titles = ["`ninecell import`".into()].into_iter().chain(calls).chain(commands).enumerate();
        let line = |(row, title)| {
            columns.iter().fold(title, |line, (_, seconds)| format!("{line} | {}", duration(seconds[row])))
        };
        table(
            &columns.iter().fold("Call".into(), |line: String, (title, _)| format!("{line} | {title}")),
            &Vec::from_iter(titles.map(line)),
        )
    }
}

async fn median_seconds(mut work: impl AsyncFnMut() -> Result<()>) -> Result<f64> {
    let (end, mut seconds) = (Instant::now() + TIME, Vec::new());
    while seconds.len() < 3 || Instant::now() < end {
        let start = Instant::now();
        work().await?;
        seconds.push(start.elapsed().as_secs_f64());
    }
    Ok(quantiles(seconds, [0.5])[0])
}

/// A position in the square of 20 degrees in which the rows lie.
fn somewhere(rng: &mut fastrand::Rng) -> Point {
    let mut offset = || f64::from(rng.i32(-1_000_000..1_000_000)) / 1e5;
    Point::new(10.0 + offset(), 50.0 + offset()).expect("the square is in range")
}

/// A ring whose rim has a wave for each 200 vertices.
fn star((lon, lat): (f64, f64), degrees: f64, vertices: u32) -> Polygon {
    let vertex = |number: u32| {
        let angle = TAU * f64::from(number) / f64::from(vertices);
        let radius = degrees * (1.0 + (f64::from(vertices / 200) * angle).sin() / 7.0);
        (lon + radius * angle.cos(), lat + radius * angle.sin())
    };
    Polygon::new((0..vertices).map(vertex).collect(), Vec::new())
}
