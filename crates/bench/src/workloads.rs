//! The rows of the table.

use anyhow::Result;
use fastrand::Rng;
use ninecell_geo::{Point, Rect};

use crate::dataset::seeded;
use crate::fleet::{Fleet, Lane};
use crate::request::Request;
use crate::systems::Name::{self, Postgis, Redis};

pub struct Workload {
    /// What `--only` calls it.
    pub name: &'static str,
    pub title: &'static str,
    pub measure: Measure,
    pub peers: &'static [Name],
    pub target: Target,
    /// The target for a single node, where it differs.
    pub target_alone: Option<Target>,
}

#[derive(Clone, Copy)]
pub enum Measure {
    /// Operations per second.
    Throughput(Load),
    /// The median time of a request.
    Latency(Load),
    /// The time from a CSV file to a table that is indexed and answers queries.
    Import,
    /// Bytes per row and replica.
    Disk,
    /// The most that all of a system's processes have held so far.
    Memory,
}

/// So many clients, each of which sends its next request as soon as it has an answer.
#[derive(Clone, Copy)]
pub struct Load {
    pub clients: i32,
    pub requests: Requests,
}

#[derive(Clone, Copy)]
pub enum Requests {
    /// A query around a fresh point each time.
    Around(fn(Point) -> Request),
    /// The same query each time.
    Fixed(fn(&Fleet) -> Result<Request>),
    /// So many of the others, again and again.
    Repeated(u64, &'static Requests),
    /// Requests that ask nothing.
    Echo,
    /// Moves, so many to a request.
    Moves(usize),
}

/// How many times better Ninecell is meant to be.
#[derive(Clone, Copy)]
pub enum Target {
    OverBest(f64),
    Over(Name, f64),
    /// The row is only there to be compared with.
    None,
}

/// They run in this order. Moves come last, since the systems hold different positions after them, and batches
/// first among those, since single moves are too few to fill a cache.
pub const WORKLOADS: &[Workload] = &[
    Workload {
        name: "echo",
        title: "Empty round trip, 16 clients",
        measure: Measure::Throughput(Load { clients: 16, requests: Requests::Echo }),
        peers: &[Postgis, Redis],
        target: Target::None,
        target_alone: None,
    },
    Workload {
        name: "echo-latency",
        title: "Empty round trip, one client, p50",
        measure: Measure::Latency(Load { clients: 1, requests: Requests::Echo }),
        peers: &[Postgis, Redis],
        target: Target::None,
        target_alone: None,
    },
    Workload {
        name: "nearest",
        title: "10 nearest, 16 clients",
        measure: Measure::Throughput(Load { clients: 16, requests: NEAREST }),
        peers: &[Postgis],
        target: Target::OverBest(4.0),
        target_alone: None,
    },
    Workload {
        name: "nearest-filtered",
        title: "10 nearest with `kind = 7`, 16 clients",
        measure: Measure::Throughput(Load { clients: 16, requests: NEAREST_OF_KIND }),
        peers: &[Postgis],
        target: Target::OverBest(10.0),
        target_alone: None,
    },
    Workload {
        name: "radius",
        title: "Radius 500 m, 16 clients",
        measure: Measure::Throughput(Load {
            clients: 16,
            requests: Requests::Around(|centre| Request::Radius { centre, meters: 500.0 }),
        }),
        peers: &[Postgis, Redis],
        target: Target::OverBest(2.0),
        target_alone: None,
    },
    Workload {
        name: "box",
        title: "Box 0.01 degrees, 16 clients",
        measure: Measure::Throughput(Load {
            clients: 16,
            requests: Requests::Around(|centre| Request::Box(square(centre, 0.01))),
        }),
        peers: &[Postgis],
        target: Target::OverBest(2.0),
        target_alone: None,
    },
    Workload {
        name: "nearest-latency",
        title: "10 nearest, one client, p50",
        measure: Measure::Latency(Load { clients: 1, requests: NEAREST }),
        peers: &[Postgis],
        target: Target::OverBest(2.0),
        target_alone: None,
    },
    Workload {
        name: "count-germany",
        title: "Count in Germany",
        measure: alone(|fleet| fleet.dataset.country("DEU").map(Request::Count)),
        peers: &[Postgis],
        target: Target::OverBest(20.0),
        target_alone: None,
    },
    Workload {
        name: "sum-usa",
        title: "Count and sum in the USA",
        measure: alone(|fleet| fleet.dataset.country("USA").map(Request::Sum)),
        peers: &[Postgis],
        target: Target::OverBest(20.0),
        target_alone: None,
    },
    Workload {
        name: "fetch-germany",
        title: "Fetch all rows in Germany",
        measure: alone(|fleet| fleet.dataset.country("DEU").map(Request::Fetch)),
        peers: &[Postgis],
        target: Target::OverBest(3.0),
        target_alone: None,
    },
    Workload {
        name: "join",
        title: "Join: count for each country",
        measure: alone(|_| Ok(Request::Join)),
        peers: &[Postgis],
        target: Target::OverBest(20.0),
        target_alone: None,
    },
    Workload {
        name: "heat-map",
        title: "Heat map: count for each 4-character cell",
        measure: alone(|_| Ok(Request::HeatMap)),
        peers: &[Postgis],
        target: Target::OverBest(20.0),
        target_alone: None,
    },
    Workload {
        name: "country",
        title: "Which country holds this point, 16 clients",
        measure: Measure::Throughput(Load { clients: 16, requests: Requests::Around(Request::Country) }),
        peers: &[Postgis],
        target: Target::OverBest(2.0),
        target_alone: None,
    },
    Workload {
        name: "http",
        title: "10 nearest over HTTP, 16 clients",
        measure: Measure::Throughput(Load {
            clients: 16,
            requests: Requests::Around(|centre| {
                Request::Http(Box::new(Request::Nearest { centre, k: 10, kind: None }))
            }),
        }),
        peers: &[Postgis],
        target: Target::OverBest(2.0),
        target_alone: None,
    },
    Workload {
        name: "tile",
        title: "Vector tile over Shanghai, zoom 10",
        measure: alone(|_| Ok(Request::Tile([10, 857, 418]))),
        peers: &[Postgis],
        target: Target::OverBest(5.0),
        target_alone: None,
    },
    Workload {
        name: "import",
        title: "Import from CSV until indexed and queryable",
        measure: Measure::Import,
        peers: &[Postgis],
        target: Target::OverBest(2.0),
        target_alone: Some(Target::OverBest(5.0)),
    },
    Workload {
        name: "disk",
        title: "Disk per row and replica",
        measure: Measure::Disk,
        peers: &[Postgis],
        target: Target::OverBest(3.0),
        target_alone: None,
    },
    Workload {
        name: "move-batch",
        title: "Durable moves in batches of 1,000, 4 clients",
        measure: Measure::Throughput(Load { clients: 4, requests: Requests::Moves(1_000) }),
        peers: &[Postgis, Redis],
        target: Target::OverBest(1.0),
        target_alone: Some(Target::OverBest(2.0)),
    },
    Workload {
        name: "move",
        title: "Single durable moves, 64 clients",
        measure: Measure::Throughput(Load { clients: 64, requests: Requests::Moves(1) }),
        peers: &[Postgis, Redis],
        target: Target::Over(Postgis, 3.0),
        target_alone: Some(Target::Over(Redis, 1.0)),
    },
    Workload {
        name: "memory",
        title: "Peak memory, all copies",
        measure: Measure::Memory,
        peers: &[Postgis, Redis],
        target: Target::None,
        target_alone: None,
    },
];

pub const NEAREST: Requests = Requests::Around(|centre| Request::Nearest { centre, k: 10, kind: None });
pub const NEAREST_OF_KIND: Requests =
    Requests::Around(|centre| Request::Nearest { centre, k: 10, kind: Some(7) });

const fn alone(query: fn(&Fleet) -> Result<Request>) -> Measure {
    Measure::Latency(Load { clients: 1, requests: Requests::Fixed(query) })
}

/// It stops at the antimeridian, across which a PostGIS box does not reach.
fn square(centre: Point, side_degrees: f64) -> Rect {
    let (lon, lat, half) = (centre.lon(), centre.lat(), side_degrees / 2.0);
    Rect {
        west: (lon - half).max(-180.0),
        south: (lat - half).max(-90.0),
        east: (lon + half).min(180.0),
        north: (lat + half).min(90.0),
    }
}

impl Workload {
    pub fn includes(&self, system: Name) -> bool {
        system == Name::Ninecell || self.peers.contains(&system)
    }

    pub fn load(&self) -> Option<Load> {
        match self.measure {
            Measure::Throughput(load) | Measure::Latency(load) => Some(load),
            Measure::Import | Measure::Disk | Measure::Memory => None,
        }
    }
}

impl Requests {
    pub fn next(self, fleet: &Fleet, lane: Lane, rng: &mut Rng) -> Result<Request> {
        match self {
            Self::Around(query) => Ok(query(fleet.dataset.cities.draw(rng).point())),
            Self::Fixed(query) => query(fleet),
            Self::Repeated(count, others) => {
                others.next(fleet, lane, &mut seeded(rng.u64(..count).to_le_bytes()))
            }
            Self::Echo => Ok(Request::Echo),
            Self::Moves(count) => Ok(Request::Move(fleet.moves(count, lane, rng))),
        }
    }
}
