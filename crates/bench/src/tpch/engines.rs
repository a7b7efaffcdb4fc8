//! The systems that answer SQL.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result};
use async_trait::async_trait;
use ninecell_client::Client;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines};
use tokio::process::{Child, ChildStdin, ChildStdout, Command};
use tokio_postgres::SimpleQueryMessage;

use super::lineitem;
use super::queries::Answer;
use crate::postgres::{self, Postgres};

/// DuckDB prints this after each answer.
const END: &str = "(end)";

#[async_trait]
pub trait Engine: Send {
    async fn ask(&mut self, sql: &str) -> Result<Answer>;
}

#[async_trait]
impl Engine for Client {
    async fn ask(&mut self, sql: &str) -> Result<Answer> {
        Ok(texts(&self.sql(sql).fetch().await?))
    }
}

pub fn texts(answer: &ninecell_client::Answer) -> Answer {
    answer.rows().map(|row| row.iter().map(ToString::to_string).collect()).collect()
}

#[async_trait]
impl Engine for tokio_postgres::Client {
    async fn ask(&mut self, sql: &str) -> Result<Answer> {
        let texts = |message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|place| row.get(place).unwrap_or_default().to_owned()).collect())
            }
            _ => None,
        };
        Ok(self.simple_query(sql).await?.into_iter().filter_map(texts).collect())
    }
}

/// Stores the rows in the order of an index on `l_shipdate`, frozen and in memory. It returns a session that
/// compiles expressions, and one that does not.
pub async fn load_postgres(server: &Postgres, csv: &Path) -> Result<[tokio_postgres::Client; 2]> {
    let (columns, csv) = (lineitem::sql_columns(), postgres::literal(csv)?);
    let load = format!(
        "CREATE UNLOGGED TABLE lines ({columns});
         COPY lines FROM {csv} (FORMAT csv, HEADER);
         CREATE TABLE lineitem AS SELECT * FROM lines ORDER BY l_shipdate, l_orderkey;
         DROP TABLE lines;
         CREATE INDEX lineitem_shipdate ON lineitem (l_shipdate);"
    );
    let prewarm = "SELECT pg_prewarm(oid) FROM pg_class WHERE relname LIKE 'lineitem%'";
    for step in [&load, "VACUUM (FREEZE, ANALYZE) lineitem", prewarm, "CHECKPOINT"] {
        server.admin.batch_execute(step).await?;
    }
    let cores = std::thread::available_parallelism()?;
    let sessions = [server.connect().await?, server.connect().await?];
    for (session, jit) in sessions.iter().zip(["on", "off"]) {
        session
            .batch_execute(&format!("SET jit = {jit}; SET max_parallel_workers_per_gather = {cores}"))
            .await?;
    }
    Ok(sessions)
}

/// DuckDB's shell, with a database in memory. It ends when its input does.
pub struct DuckDb {
    _process: Child,
    input: ChildStdin,
    output: Lines<BufReader<ChildStdout>>,
}

impl DuckDb {
    pub fn start(programs: &Path) -> Result<Self> {
        let program = programs.join("duckdb");
        let mut command = Command::new(&program);
        command.args(["-batch", "-bail", "-list", "-noheader", "-init", "/dev/null"]).kill_on_drop(true);
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = spawned.with_context(|| format!("cannot run {}", program.display()))?;
        let (input, output) =
            process.stdin.take().zip(process.stdout.take()).context("DuckDB has no pipes")?;
        Ok(Self { _process: process, input, output: BufReader::new(output).lines() })
    }

    /// Stores the rows in the order of `l_shipdate`, by which it can then skip them.
    pub async fn load(&mut self, csv: &Path) -> Result<()> {
        let (columns, csv) = (lineitem::sql_columns(), postgres::literal(csv)?);
        let load = format!(
            "CREATE TABLE lines ({columns});
             COPY lines FROM {csv} (FORMAT csv, HEADER);
             CREATE TABLE lineitem AS SELECT * FROM lines ORDER BY l_shipdate, l_orderkey;
             DROP TABLE lines"
        );
        self.ask(&load).await.map(drop)
    }
}

#[async_trait]
impl Engine for DuckDb {
    async fn ask(&mut self, sql: &str) -> Result<Answer> {
        self.input.write_all(format!("{sql};\n.print {END}\n").as_bytes()).await?;
        let mut rows = Vec::new();
        loop {
            match self.output.next_line().await?.context("DuckDB has ended")? {
                line if line == END => return Ok(rows),
                line => rows.push(line.split('|').map(String::from).collect()),
            }
        }
    }
}
