//! Redis at its best: one sorted set of ids without attributes, synced before each write is answered.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use ninecell_geo::Point;
use rustix::process::Signal;

use super::resp::{Connection, Reply};
use super::{Loaded, Precision, Session, System};
use crate::dataset::{Dataset, Object};
use crate::process::{self, Server};
use crate::request::{Answer, Request};

const KEY: &str = "points";
const LOAD_BATCH: usize = 10_000;

/// Snapshots and rewrites of the log are put off, so that they fall into nobody's round.
const SETTINGS: &str = "appendonly yes\nappendfsync always\nauto-aof-rewrite-percentage 0\nsave \"\"\n";

pub struct Redis {
    server: Server,
    address: SocketAddr,
    password: String,
}

impl Redis {
    pub async fn start(programs: &Path, folder: &Path) -> Result<Self> {
        let folder = process::private_folder(folder.join("redis"))?;
        let (address, password) = (process::free_address()?, process::password()?);
        let (host, port) = (address.ip(), address.port());
        fs::write(
            folder.join("redis.conf"),
            format!("bind {host}\nport {port}\nrequirepass {password}\n{SETTINGS}"),
        )?;
        let mut command = Command::new(std::path::absolute(programs.join("redis-server"))?);
        let server = Server::start(command.current_dir(&folder).arg("redis.conf"), &folder, Signal::KILL)?;
        let redis = Self { server, address, password };
        redis.server.once_ready(|| redis.log_in()).await?;
        Ok(redis)
    }

    async fn log_in(&self) -> Result<Connection> {
        let mut connection = Connection::open(self.address).await?;
        connection.word("AUTH").word(&self.password).call().await?;
        Ok(connection)
    }
}

#[async_trait]
impl System for Redis {
    fn pids(&self) -> Vec<u32> {
        vec![self.server.pid]
    }

    /// It keeps the centre of a cell of 52 bits, at most 0.60 m by 0.29 m, on a sphere of 6,372,797.6 m.
    fn precision(&self) -> Precision {
        Precision { position_meters: 0.34, distance_share: 2.81e-4 }
    }

    async fn load(&mut self, dataset: &Dataset, _: &Path) -> Result<Loaded> {
        let mut connection = self.log_in().await?;
        let start = Instant::now();
        // In spatial order, neighbours in the set become neighbours in memory.
        let mut ids = Vec::from_iter(dataset.ids());
        ids.sort_by_cached_key(|&id| dataset.object(id).point.geohash());
        for batch in ids.chunks(LOAD_BATCH) {
            add(&mut connection, &Vec::from_iter(batch.iter().map(|&id| dataset.object(id)))).await?;
        }
        let import = start.elapsed();

        let rows = connection.word("ZCARD").word(KEY).call().await?.parse()?;
        let info: String = connection.word("INFO").word("server").call().await?.parse()?;
        let version =
            info.lines().find_map(|line| line.strip_prefix("redis_version:")).context("no version")?;
        let description = format!(
            "Redis {version}, one copy, with `appendfsync always`. It stores no attributes and returns ids, \
             where the others return whole rows."
        );
        Ok(Loaded { import, rows, description })
    }

    async fn bytes_per_replica(&self) -> Result<u64> {
        bail!("Redis keeps nothing on disk but a log")
    }

    async fn connect(&self) -> Result<Box<dyn Session>> {
        Ok(Box::new(self.log_in().await?))
    }
}

#[async_trait]
impl Session for Connection {
    async fn send(&mut self, request: &Request) -> Result<Answer> {
        match request {
            Request::Radius { centre, meters } => {
                self.word("GEOSEARCH").word(KEY).word("FROMLONLAT").word(centre.lon()).word(centre.lat());
                let ids = self.word("BYRADIUS").word(meters).word("m").call().await?;
                ids.items()?.iter().map(Reply::parse).collect::<Result<_>>().map(Answer::Rows)
            }
            Request::Echo => self.word("PING").call().await.map(|_| Answer::Echo),
            Request::Move(objects) => Ok(Answer::Moved(objects.len() - add(self, objects).await?)),
            Request::Locate(id) => {
                let reply = self.word("GEOPOS").word(KEY).word(id).call().await?;
                let Some(Ok([lon, lat])) = reply.items()?.first().map(Reply::items) else {
                    bail!("id {id} is gone")
                };
                Ok(Answer::Position(Point::new(lon.parse()?, lat.parse()?)?))
            }
            _ => bail!("Redis cannot answer {request:?}"),
        }
    }
}

/// Stores positions with one command, and returns how many of the ids are new.
async fn add(connection: &mut Connection, objects: &[Object]) -> Result<usize> {
    connection.word("GEOADD").word(KEY);
    for Object { id, point, .. } in objects {
        connection.word(point.lon()).word(point.lat()).word(id);
    }
    connection.call().await?.parse()
}
