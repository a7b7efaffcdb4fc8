//! What is asked of a system, and what comes back, in terms that belong to none of them.

use std::sync::Arc;

use ninecell_geo::{Point, Rect};

use crate::countries::Country;
use crate::dataset::{Id, Object};

/// Queries fetch whole rows, except from a system that stores no attributes.
#[derive(Debug, Clone)]
pub enum Request {
    /// The least that a server can be asked.
    Echo,
    Nearest {
        centre: Point,
        k: usize,
        kind: Option<i32>,
    },
    Radius {
        centre: Point,
        meters: f64,
    },
    Box(Rect),
    Count(Arc<Country>),
    /// Counts, and adds up the fares.
    Sum(Arc<Country>),
    Fetch(Arc<Country>),
    /// Counts the points in each country that has any.
    Join,
    /// Counts the points in each geohash cell of four characters that has any.
    HeatMap,
    /// Asks which countries hold a point.
    Country(Point),
    /// The same query, which Ninecell gets over HTTP.
    Http(Box<Request>),
    /// A vector tile, by its zoom, column and row, with the count of each of its 64 by 64 squares that has any.
    Tile([u32; 3]),
    /// Gives objects that exist a new position, durably.
    Move(Vec<Object>),
    /// Reads one object's position by its id.
    Locate(Id),
}

impl Request {
    /// What the request adds to a throughput. A batch counts as its rows.
    pub fn operations(&self) -> usize {
        match self {
            Self::Move(objects) => objects.len(),
            _ => 1,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Answer {
    /// The ids of the rows, in the order of their arrival.
    Rows(Vec<Id>),
    Count(u64),
    /// A count, and a sum in cents.
    Sum(u64, i64),
    /// Counts, by the code of a country or the name of a cell, in the order of their arrival.
    Groups(Vec<(String, u64)>),
    Echo,
    /// How many of the objects existed, and were moved.
    Moved(usize),
    Position(Point),
}

impl Answer {
    /// Fares are whole cents, and the order of adding them changes their sum by far less than one.
    pub fn sum(count: i64, fares: f64) -> Self {
        Self::Sum(count as u64, (fares * 100.0).round() as i64)
    }

    /// How many rows it concerns.
    pub fn rows(&self) -> usize {
        match self {
            Self::Rows(ids) => ids.len(),
            Self::Count(count) | Self::Sum(count, _) => *count as usize,
            Self::Groups(counts) => counts.iter().map(|(_, count)| count).sum::<u64>() as usize,
            Self::Moved(count) => *count,
            Self::Position(_) | Self::Echo => 1,
        }
    }
}
