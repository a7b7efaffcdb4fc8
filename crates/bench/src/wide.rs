//! Times each call and each command on tables that nothing was tuned for, so that a cliff shows.

use std::f64::consts::TAU;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Args, value_parser};
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, TryStreamExt};
use geo::Polygon;
use ninecell_client::{Area, Client, Point, Row, Table, Update, Value};
use tokio::task::JoinSet;

use crate::cluster::Cluster;
use crate::dataset::seeded;
use crate::driver::quantiles;
use crate::idle;
use crate::options::Places;
use crate::report::{duration, grouped, hardware, table};

const TINY_ROWS: u32 = 100;
const BATCH_ROWS: u32 = 1_000;
const VERTICES: u32 = 100_000;
/// A figure is the median of as many runs as fit in this time, and of three at least.
const TIME: Duration = Duration::from_millis(300);
const UPDATE_PAUSE: Duration = Duration::from_millis(50);

#[derive(Debug, Args)]
pub struct Options {
    /// How many rows each table has, but for the tiny one
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = value_parser!(u32).range(1_000..))]
    rows: u32,

    #[command(flatten)]
    pub places: Places,
}

/// Points lie evenly in a square of 20 degrees, and have integer ids, unless the shape says otherwise.
#[derive(Debug, Clone, Copy, PartialEq)]
enum Shape {
    Tiny,
    Uniform,
    OnePosition,
    LongIds,
    Updated,
}

const SHAPES: [(Shape, &str); 5] = [
    (Shape::Tiny, "100 rows"),
    (Shape::Uniform, "Uniform"),
    (Shape::OnePosition, "At one position"),
    (Shape::LongIds, "Ids of 200 bytes"),
    (Shape::Updated, "20,000 updates/s"),
];

/// A table, and what the calls need in order to use it.
#[derive(Clone)]
struct Subject {
    shape: Shape,
    rows: u32,
    client: Client,
    table: Table,
    star: Area,
}

type Call = for<'a> fn(&'a Subject) -> BoxFuture<'a, Result<()>>;

macro_rules! calls {
    ($subject:ident; $($title:literal: $call:expr,)*) => {
        &[$(($title, |$subject| async move { let _ = $call; Ok(()) }.boxed()),)*]
    };
}

const CALLS: &[(&str, Call)] = calls! { own;
    "`nearest`, k = 10": own.table.nearest(somewhere(), 10).fetch().await?,
    "The same in mid-ocean": own.table.nearest(Point::new(-140.0, -40.0)?, 10).fetch().await?,
    "The same with a filter that matches nothing": own.table.nearest(somewhere(), 10).filter("kind = 99").fetch().await?,
    "`nearest`, k = 10,000": own.table.nearest(somewhere(), 10_000).fetch().await?,
    "`within` 10 km, first 100 rows": own.table.within(Area::circle(own.position(), 10_000.0)?).limit(100).fetch().await?,
    "Count in a polygon of 100,000 vertices": own.table.within(own.star.clone()).count().await?,
    "Count of all": ensure!(own.table.scan().count().await? == u64::from(own.rows), "the count is wrong"),
    "`stream` of all": own.table.scan().stream().try_for_each(async |_| Ok(())).await?,
    "Ten pages of 100 rows": {
        let mut next = None;
        for _ in 0..10 {
            next = own.table.scan().limit(100).after(next).page().await?.next;
        }
    },
    "SQL with 50 groups": own.client.sql("SELECT kind, avg(fare) FROM points GROUP BY 1").fetch().await?,
    "`get`": own.table.get(own.any_id()).await?,
    "`get_many` of 1,000": own.table.get_many(own.many(Subject::any_id)).await?,
    "`put`": own.table.put(own.any_row()).await?,
    "`update`": own.table.update(own.any_update()).await?,
    "`delete` and `put`": {
        let id = own.any_id();
        (own.table.delete(id.clone()).await?, own.table.put(Row::new(id, own.position())).await?)
    },
    "`put_many` of 1,000": own.table.put_many(own.many(Subject::any_row)).await.all()?,
    "`update_many` of 1,000": own.table.update_many(own.many(Subject::any_update)).await.all()?,
    "`writer`, 1,000 updates and a flush": {
        let writer = own.table.writer();
        for update in own.many(Subject::any_update) {
            writer.push(update).await?;
        }
        writer.flush().await?
    },
};

/// `ID` stands for an id of the table, and a capital `SELECT` begins the last word.
const COMMANDS: &[&str] = &[
    "--version",
    "get points ID",
    "put points ID --lon 10 --lat 50",
    "update points ID kind=3",
    "nearest points --lon 10 --lat 50 -k 10",
    "within points --bbox 0,40,20,60 --count",
    "within points --bbox 0,40,20,60 --page 100",
    "sql SELECT max(fare) FROM points",
    "table list",
    "table show points",
    "advise points",
    "region list points",
    "cluster status",
    "check",
    "delete points ID",
];

pub async fn run(options: &Options, folder: &Path) -> Result<String> {
    let titles = CALLS.iter().map(|(title, _)| title.to_string());
    let commands = COMMANDS.iter().map(|words| format!("`ninecell {words}`"));
    let mut lines: Vec<_> = ["`ninecell import`".into()].into_iter().chain(titles).chain(commands).collect();
    for (shape, title) in SHAPES {
        eprintln!("{title}");
        let figures = measure(options, shape, folder).await?;
        lines
            .iter_mut()
            .zip(figures)
            .for_each(|(line, seconds)| *line += &format!(" | {}", duration(seconds)));
    }
    let header = format!("Call | {}", SHAPES.map(|(_, title)| title).join(" | "));
    Ok(format!(
        "{}\nThe other tables have {} rows. {}\n",
        table(&header, &lines),
        grouped(options.rows),
        hardware()?
    ))
}

async fn measure(options: &Options, shape: Shape, folder: &Path) -> Result<Vec<f64>> {
    let (rows, csv) =
        (if shape == Shape::Tiny { TINY_ROWS } else { options.rows }, folder.join("points.csv"));
    let (mut file, mut rng) = (BufWriter::new(File::create(&csv)?), seeded("wide"));
    writeln!(file, "id,lon,lat,kind,fare")?;
    for row in 0..rows {
        let (id, point) = (shape.id(row), shape.position(&mut rng));
        writeln!(file, "{id},{},{},{},{}.5", point.lon(), point.lat(), row % 50, row % 97)?;
    }
    file.flush()?;

    let cluster = Cluster::start(&options.places.ninecell, 3, folder)?;
    let mut figures = vec![cluster.import("points", &csv).await?.as_secs_f64()];
    idle::rest(&cluster.pids().await?).await?;
    let client = cluster.client()?;
    let subject = Subject { shape, rows, table: client.table("points").await?, client, star: star()? };
    let mut updates = JoinSet::new();
    if shape == Shape::Updated {
        updates.spawn(keep_updating(subject.clone()));
        tokio::time::sleep(10 * TIME).await;
    }
    for (_, call) in CALLS {
        figures.push(median_seconds(async || call(&subject).await).await?);
    }
    for words in COMMANDS {
        let run = async || {
            let words = words.replace("ID", &subject.any_id().to_string());
            let (words, query) = words.split_at(words.find("SELECT").unwrap_or(words.len()));
            cluster
                .run(&Vec::from_iter(words.split(' ').chain([query]).filter(|word| !word.is_empty())))
                .map(drop)
        };
        figures.push(median_seconds(run).await?);
    }
    updates.try_join_next().transpose()?.transpose()?;
    updates.shutdown().await;
    cluster.remove()?;
    Ok(figures)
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

async fn keep_updating(subject: Subject) -> Result<()> {
    let mut due = tokio::time::interval(UPDATE_PAUSE);
    loop {
        due.tick().await;
        subject.table.update_many(subject.many(Subject::any_update)).await.all()?;
    }
}

impl Shape {
    fn id(self, row: u32) -> Value {
        match self {
            Self::LongIds => format!("https://example.org/{}/{row:09}", "x".repeat(170)).into(),
            _ => i64::from(row).into(),
        }
    }

    fn position(self, rng: &mut fastrand::Rng) -> Point {
        let mut offset =
            || if self == Self::OnePosition { 0.0 } else { f64::from(rng.i32(-1_000_000..1_000_000)) / 1e5 };
        Point::new(10.0 + offset(), 50.0 + offset()).expect("the square is in range")
    }
}

impl Subject {
    fn position(&self) -> Point {
        self.shape.position(&mut fastrand::Rng::new())
    }

    fn any_id(&self) -> Value {
        self.shape.id(fastrand::u32(..self.rows))
    }

    fn any_row(&self) -> Row {
        Row::new(self.any_id(), self.position()).set("kind", 1).set("fare", 2.5)
    }

    fn any_update(&self) -> Update {
        Update::new(self.any_id()).position(self.position())
    }

    fn many<T>(&self, one: fn(&Self) -> T) -> Vec<T> {
        (0..BATCH_ROWS).map(|_| one(self)).collect()
    }
}

fn somewhere() -> Point {
    Shape::Uniform.position(&mut fastrand::Rng::new())
}

/// A ring with a wavy rim, in the middle of the square.
fn star() -> Result<Area> {
    let vertex = |number: u32| {
        let angle = TAU * f64::from(number) / f64::from(VERTICES);
        let radius = 7.0 + (500.0 * angle).sin();
        (10.0 + radius * angle.cos(), 50.0 + radius * angle.sin())
    };
    Ok(Area::polygon(Polygon::new((0..VERTICES).map(vertex).collect(), Vec::new()))?)
}
