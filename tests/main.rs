//! Tests of the whole product: real node processes, driven through the CLI and the client.
//! They are one binary, as linking is slow. Those that read `../shared` are ignored unless asked for.

mod advice;
mod backup;
mod check;
mod commands;
mod disks;
mod faults;
mod files;
mod fuzz;
mod gdal;
mod geometry;
mod harness;
mod hotspots;
mod http;
mod joins;
mod operations;
mod oracle;
mod pages;
mod placement;
mod postgis;
mod postgres;
mod recovery;
mod select;
mod shapes;
mod splits;
mod tables;
mod tpch;
mod traffic;
mod updates;
mod writes;
