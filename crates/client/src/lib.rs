//! The Ninecell client library.
//!
//! A [`Client`] finds the nodes that own a request's keys, follows leaders and regions, and retries until
//! its [timeout](Client::with_timeout). A retried write applies once. Clients and [`Table`]s are cheap to
//! clone and share their connections, so make one and use it from many tasks.
//!
//! ```
//! use ninecell_client::{Area, Client, DataType, Point, Row, Schema};
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let cluster = ninecell_cluster::Embedded::start().await?;
//! # let folder = cluster.folder();
//! let client = Client::connect(folder)?;
//! let schema = Schema::points(("id", DataType::Text), [("seats", DataType::Int)])?;
//! let cafes = client.create_table("cafes", schema).await?;
//!
//! let rows = [
//!     Row::new("harbour", Point::new(10.730, 59.910)?).set("seats", 40),
//!     Row::new("station", Point::new(10.752, 59.911)?).set("seats", 8),
//!     Row::new("park", Point::new(10.703, 59.927)?).set("seats", 25),
//! ];
//! cafes.put_many(rows).await.all()?;
//!
//! let here = Point::new(10.750, 59.912)?;
//! let nearest = cafes.nearest(here, 1).filter("seats > 10").fetch().await?;
//! assert_eq!(nearest[0].get::<String>("id")?, "harbour");
//! assert_eq!(cafes.within(Area::circle(here, 2_000.0)?).count().await?, 2);
//! # Ok(()) }
//! ```

mod admin;
mod aggregate;
mod alter;
mod answer;
mod backup;
mod check;
mod client;
mod connection;
mod coordinator;
mod each;
mod error;
mod explain;
mod extent;
mod join;
mod nearest;
mod page;
mod query;
mod regions;
#[doc(hidden)]
pub mod routing;
mod row;
mod session;
mod snapshot;
mod sql;
mod sql_join;
mod statistics;
mod sweep;
mod table;
mod update;
mod within;
mod write;
mod writer;

pub use answer::{Answer, Rows};
pub use backup::TableCopy;
pub use check::{Check, RegionCheck};
pub use client::Client;
pub use connection::{Connection, NodeAddress};
pub use each::Each;
pub use error::Error;
pub use explain::{Explain, FamilyRead, Report, Visit};
pub use join::{Join, Tagged};
pub use nearest::Nearest;
pub use ninecell_geo::{Area, Cell, GeoError, Geometry, Grid, Kind, Point, Rect, Sketch};
pub use ninecell_model::admin::{
    Deed, Grant, Health, Member, NodeOverview, Overview, Policy, Profile, Role, Standing, Trouble,
};
pub use ninecell_model::check::Digest;
pub use ninecell_model::wire::{NodeStatus, RegionStatus, Sizes, Usage};
pub use ninecell_model::{
    Alteration, Batch, Column, ColumnBuilder, ColumnId, Cursor, DataType, Decimal, Declaration, Expiry,
    Family, GrantId, Hold, Id, InputError, Key, KeyPart, KeySample, Move, NodeId, Region, RegionId,
    RegionKind, Schema, Size, Span, Time, Value, limits,
};
pub use ninecell_net::Credentials;
pub use page::Page;
pub use query::Query;
pub use regions::{RegionInfo, Split};
pub use row::{Record, Row};
pub use sql::Sql;
pub use table::Table;
pub use update::Update;
pub use within::{Records, Within};
pub use write::{Outcome, Outcomes};
pub use writer::{Failures, Tally, Writer};

/// The result of a call to the cluster.
pub type Result<T, E = Error> = std::result::Result<T, E>;
