mod families;
#[path = "../../examples/tpch/lineitem.rs"]
mod lineitem;
mod row_key;
mod sql;
mod tpch;

use crate::error::Result;
use crate::{Advice, Algorithm, Layout, SqlFile, SqlOptions, Workload, read_sql};

const TRIPS: &str = "create table trips (
    id bigint primary key, day date, city varchar(12), fare decimal(8, 2), paid bool, lon double, lat double
)";

fn read(schema: &str, queries: &str) -> Result<(Workload, Vec<String>)> {
    let options = SqlOptions { table: Some("trips".into()), ..SqlOptions::default() };
    read_sql(&SqlFile::new("schema.sql", schema), &SqlFile::new("queries.sql", queries), &options)
}

#[track_caller]
fn trips(queries: &str) -> Workload {
    read(TRIPS, queries).unwrap().0
}

#[track_caller]
fn layout<'a>(advice: &'a Advice, algorithm: Algorithm) -> &'a Layout {
    advice.layout(algorithm).unwrap()
}
