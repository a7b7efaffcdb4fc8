//! The commands. Each file has the arguments of its commands, and runs them.

mod advise;
mod area;
mod backup;
mod check;
mod cluster;
mod credentials;
mod demo;
mod export;
mod file;
mod heatmap;
mod import;
mod join;
mod node;
mod placement;
mod points;
mod query;
mod region;
mod row;
mod sql;
mod table;
mod token;

use anyhow::Result;
use clap::Subcommand;
use tokio::runtime::Builder;

pub use self::row::Unchanged;
use crate::options::Options;

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Watch a temporary cluster load cities, answer queries and survive a crash
    Demo(demo::Demo),
    /// Start, inspect and stop a local cluster, or prepare one for real hosts
    #[command(subcommand)]
    Cluster(cluster::Command),
    /// Run, add, drain and remove nodes
    #[command(subcommand)]
    Node(node::Command),
    /// Create, inspect, alter and drop tables
    #[command(subcommand)]
    Table(table::Command),
    /// Load a file, creating the table if needed
    Import(import::Import),
    /// Write a table or the answer to a query into a file
    Export(export::Export),
    /// Store a whole row, in place of the one that its id has; the columns left out are NULL
    Put(row::Put),
    /// Change only the columns named, if a condition holds
    Update(row::Change),
    /// Print the rows of one or more ids, and fail if one has none
    Get(row::Ids),
    /// Remove the rows of one or more ids
    Delete(row::Ids),
    /// Find the rows nearest to a point, or to each of many, with their distance in metres
    Nearest(query::Nearest),
    /// Find or count the rows in a polygon, a box or a circle
    #[command(after_help = query::WITHIN_HELP)]
    Within(query::Within),
    /// Find or count the rows that touch a geometry, a box or a circle
    #[command(after_help = query::INTERSECTS_HELP)]
    Intersects(query::Within),
    /// Find the shapes that hold a point, or each of many
    Contains(query::Contains),
    /// Pair points with the polygons that hold them: count them for each, or tag each point
    Join(join::Join),
    /// Count or aggregate the rows in each geohash cell or map tile
    Heatmap(heatmap::Heatmap),
    /// Select, group and sort the rows of one table, or of a spatial join
    Sql(sql::Sql),
    /// List, split, merge and move the regions of a table
    #[command(subcommand)]
    Region(region::Command),
    /// Compare the replicas of each region, and ids with rows, while reads and writes go on
    Check(check::Check),
    /// Show, pause and tune how regions are split, merged and balanced
    #[command(subcommand)]
    Placement(placement::Command),
    /// Issue, list, renew and revoke the credentials of clients
    #[command(subcommand)]
    Credentials(credentials::Command),
    /// Make tokens for HTTP and the console
    #[command(subcommand)]
    Token(token::Command),
    /// Save every table as of one moment, while writes go on
    Backup(backup::Backup),
    /// Create the tables of a backup, in a cluster of any size
    Restore(backup::Restore),
    /// Propose a row key and column families for a table, or for a schema in a file
    Advise(advise::Advise),
}

impl Command {
    pub fn run(self, options: &Options) -> Result<()> {
        match self {
            Self::Demo(demo) => on_this_thread(demo.run()),
            Self::Cluster(command) => on_this_thread(command.run(options)),
            Self::Node(command) => command.run(options),
            Self::Table(command) => on_this_thread(command.run(options)),
            Self::Import(import) => block_on(Builder::new_multi_thread(), import.run(options)),
            Self::Export(export) => beside_a_worker(export.run(options)),
            Self::Put(put) => on_this_thread(put.run(options)),
            Self::Update(change) => on_this_thread(change.run(options)),
            Self::Get(ids) => on_this_thread(ids.get(options)),
            Self::Delete(ids) => on_this_thread(ids.delete(options)),
            Self::Nearest(nearest) => on_this_thread(nearest.run(options)),
            Self::Within(within) => beside_a_worker(within.run(options, false)),
            Self::Intersects(within) => beside_a_worker(within.run(options, true)),
            Self::Contains(contains) => on_this_thread(contains.run(options)),
            Self::Join(join) => beside_a_worker(join.run(options)),
            Self::Heatmap(heatmap) => beside_a_worker(heatmap.run(options)),
            Self::Sql(sql) => beside_a_worker(sql.run(options)),
            Self::Region(command) => on_this_thread(command.run(options)),
            Self::Check(check) => on_this_thread(check.run(options)),
            Self::Placement(command) => on_this_thread(command.run(options)),
            Self::Credentials(command) => on_this_thread(command.run(options)),
            Self::Token(command) => on_this_thread(command.run(options)),
            Self::Backup(backup) => beside_a_worker(backup.run(options)),
            Self::Restore(restore) => beside_a_worker(restore.run(options)),
            Self::Advise(advise) => on_this_thread(advise.run(options)),
        }
    }
}

/// Most commands make a few requests, and are over sooner than worker threads would pay.
fn on_this_thread<T>(command: impl Future<Output = Result<T>>) -> Result<T> {
    block_on(Builder::new_current_thread(), command)
}

/// A stream's snapshot has to be renewed even while a slow reader of stdout holds this thread up.
fn beside_a_worker(command: impl Future<Output = Result<()>>) -> Result<()> {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(1);
    block_on(builder, command)
}

fn block_on<T>(mut builder: Builder, command: impl Future<Output = Result<T>>) -> Result<T> {
    let runtime = builder.enable_all().build()?;
    let outcome = runtime.block_on(command);
    // The look-up of a dead host's name may still be running, and is of no more interest.
    runtime.shutdown_background();
    outcome
}
