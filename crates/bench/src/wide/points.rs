//! Tables of points.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::TryStreamExt;
use ninecell_client::{Area, Client, Grid, Point, Row, Table, Update, Value};
use tokio::task::JoinSet;

use super::{Call, Options, Suite, TIME, star};
use crate::cluster::Cluster;
use crate::dataset::seeded;
use crate::idle;

const TINY_ROWS: u32 = 100;
const BATCH_ROWS: u32 = 1_000;
const VERTICES: u32 = 100_000;
const UPDATE_PAUSE: Duration = Duration::from_millis(50);

/// Points lie evenly in a square of 20 degrees, and have integer ids, unless the layout says otherwise.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Layout {
    Tiny,
    Uniform,
    OnePosition,
    LongIds,
    Updated,
}

const LAYOUTS: [(Layout, &str); 5] = [
    (Layout::Tiny, "100 rows"),
    (Layout::Uniform, "Uniform"),
    (Layout::OnePosition, "At one position"),
    (Layout::LongIds, "Ids of 200 bytes"),
    (Layout::Updated, "20,000 updates/s"),
];

/// A table, and what the calls need in order to use it.
#[derive(Clone)]
struct Subject {
    layout: Layout,
    rows: u32,
    client: Client,
    table: Table,
    star: Area,
}

const CALLS: &[(&str, Call<Subject>)] = calls! { own;
    "`nearest`, k = 10": own.table.nearest(somewhere(), 10).fetch().await?,
    "The same in mid-ocean": own.table.nearest(Point::new(-140.0, -40.0)?, 10).fetch().await?,
    "The same with a filter that matches nothing": own.table.nearest(somewhere(), 10).filter("kind = 99").fetch().await?,
    "`nearest`, k = 10,000": own.table.nearest(somewhere(), 10_000).fetch().await?,
    "`nearest_each` of 1,000, k = 10": own.table.nearest_each(own.many(|_| somewhere()), 10).fetch().await?,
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
    "Count for each tile of zoom 10": own.table.scan().aggregate_by(Grid::tiles(10)?, "count(*)").await?,
    "The same with a sum": own.table.scan().aggregate_by(Grid::tiles(10)?, "count(*), sum(fare)").await?,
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

const COMMANDS: &[&str] = &[
    "--version",
    "get points ID",
    "put points ID --lon 10 --lat 50",
    "update points ID kind=3",
    "nearest points --lon 10 --lat 50 -k 10",
    "within points --bbox 0,40,20,60 --count",
    "within points --bbox 0,40,20,60 --page 100",
    "sql SELECT max(fare) FROM points",
    "heatmap points --geohash 3",
    "table list",
    "table show points",
    "advise points",
    "region list points",
    "cluster status",
    "check",
    "delete points ID",
];

const SUITE: Suite<Subject> = Suite { calls: CALLS, commands: COMMANDS };

pub(super) async fn run(options: &Options, folder: &Path) -> Result<String> {
    let mut columns = Vec::new();
    for (layout, title) in LAYOUTS {
        eprintln!("{title}");
        columns.push((title, measure(options, layout, folder).await?));
    }
    Ok(SUITE.table(&columns))
}

pub(super) fn write_csv(csv: &Path, layout: Layout, rows: u32) -> Result<()> {
    let (mut file, mut rng) = (BufWriter::new(File::create(csv)?), seeded("wide"));
    writeln!(file, "id,lon,lat,kind,fare")?;
    for row in 0..rows {
        let (id, point) = (layout.id(row), layout.position(&mut rng));
        writeln!(file, "{id},{},{},{},{}.5", point.lon(), point.lat(), row % 50, row % 97)?;
    }
    Ok(file.flush()?)
}

async fn measure(options: &Options, layout: Layout, folder: &Path) -> Result<Vec<f64>> {
    let (rows, csv) =
        (if layout == Layout::Tiny { TINY_ROWS } else { options.rows }, folder.join("points.csv"));
    write_csv(&csv, layout, rows)?;
    let cluster = Cluster::start(&options.places.ninecell, 3, folder)?;
    let mut figures = vec![cluster.import("points", &csv).await?.as_secs_f64()];
    idle::rest(&cluster.pids().await?).await?;
    let client = cluster.client()?;
    let subject = Subject {
        layout,
        rows,
        table: client.table("points").await?,
        client,
        star: Area::polygon(star((10.0, 50.0), 7.0, VERTICES))?,
    };
    let mut updates = JoinSet::new();
    if layout == Layout::Updated {
        updates.spawn(keep_updating(subject.clone()));
        tokio::time::sleep(10 * TIME).await;
    }
    figures.extend(SUITE.time(&cluster, &subject, || subject.any_id().to_string()).await?);
    updates.try_join_next().transpose()?.transpose()?;
    updates.shutdown().await;
    cluster.remove()?;
    Ok(figures)
}

async fn keep_updating(subject: Subject) -> Result<()> {
    let mut due = tokio::time::interval(UPDATE_PAUSE);
    loop {
        due.tick().await;
        subject.table.update_many(subject.many(Subject::any_update)).await.all()?;
    }
}

impl Layout {
    fn id(self, row: u32) -> Value {
        match self {
            Self::LongIds => format!("https://example.org/{}/{row:09}", "x".repeat(170)).into(),
            _ => i64::from(row).into(),
        }
    }

    fn position(self, rng: &mut fastrand::Rng) -> Point {
        if self == Self::OnePosition {
            Point::new(10.0, 50.0).expect("it is in range")
        } else {
            super::somewhere(rng)
        }
    }
}

impl Subject {
    fn position(&self) -> Point {
        self.layout.position(&mut fastrand::Rng::new())
    }

    fn any_id(&self) -> Value {
        self.layout.id(fastrand::u32(..self.rows))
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
    Layout::Uniform.position(&mut fastrand::Rng::new())
}
