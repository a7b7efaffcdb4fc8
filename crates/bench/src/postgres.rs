//! A PostgreSQL server with its data in memory, and no upkeep of its own.

use std::fs;
use std::os::unix::fs::chown;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::process::{Signal, geteuid};
use tokio_postgres::{Client, Config, NoTls};

use crate::process::{self, Server};

/// PostgreSQL refuses to run as root. This is the user and the group `nobody`.
const UNPRIVILEGED: u32 = 65_534;
const USER: &str = "postgres";

const SETTINGS: &[&str] = &[
    "unix_socket_directories=",
    "shared_buffers=6GB",
    "jit=off",
    // Planning a radius query costs far more than running it.
    "plan_cache_mode=force_generic_plan",
    "random_page_cost=1.1",
    // The import sorts in memory, and writes no log for a table that it creates. Commits stay durable.
    "work_mem=1GB",
    "maintenance_work_mem=2GB",
    "wal_level=minimal",
    "max_wal_senders=0",
    // Upkeep is done after the load and then put off, so that it falls into nobody's round.
    "autovacuum=off",
    "checkpoint_timeout=1d",
    "max_wal_size=32GB",
];

pub struct Postgres {
    pub pid: u32,
    pub admin: Client,
    config: Config,
    environment: [(&'static str, String); 4],
}

impl Postgres {
    pub async fn start(programs: &Path, folder: &Path) -> Result<Self> {
        let programs =
            programs.canonicalize().with_context(|| format!("there is no {}", programs.display()))?;
        let folder = process::private_folder(folder.join("postgres"))?;
        let (address, password) = (process::free_address()?, process::password()?);
        let password_file = folder.join("password");
        fs::write(&password_file, &password)?;
        let user = geteuid().is_root().then_some(UNPRIVILEGED);
        for path in [&folder, &password_file] {
            chown(path, user, user)?;
        }
        let command = |program| {
            let mut command = Command::new(programs.join(program));
            command.current_dir(&folder).args(["-D", "data"]);
            if let Some(user) = user {
                command.uid(user).gid(user);
            }
            command
        };

        let mut initdb = command("initdb");
        initdb.args(["--auth=scram-sha-256", "--no-locale", "--encoding=UTF8", "--username", USER]);
        process::output(initdb.arg("--pwfile").arg(password_file)).context(match user {
            Some(_) => "PostgreSQL runs as the user nobody, who must be able to reach --peers and --scratch",
            None => "cannot create the database",
        })?;
        let (host, port) = (address.ip().to_string(), address.port());
        let mut postgres = command("postgres");
        postgres.args(["-h", &host, "-p", &port.to_string()]);
        postgres.args(SETTINGS.iter().flat_map(|setting| ["-c", setting]));
        // On this signal it ends its children too, and skips the last checkpoint.
        let server = Server::start(&mut postgres, &folder, Signal::QUIT)?;

        let environment = [
            ("PGHOST", host.clone()),
            ("PGPORT", port.to_string()),
            ("PGUSER", USER.into()),
            ("PGPASSWORD", password.clone()),
        ];
        let mut config = Config::new();
        config.host(host).port(port).user(USER).password(password);
        let admin = server.once_ready(|| connect(&config)).await?;
        admin.batch_execute("CREATE EXTENSION pg_prewarm").await?;
        Ok(Self { pid: server.pid, admin, config, environment })
    }

    /// What another program needs to connect.
    pub fn environment(&self) -> [(&'static str, String); 4] {
        self.environment.clone()
    }

    pub async fn connect(&self) -> Result<Client> {
        connect(&self.config).await
    }
}

/// `path` as a literal of SQL.
pub fn literal(path: &Path) -> Result<String> {
    let text = path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?;
    Ok(format!("'{}'", text.replace('\'', "''")))
}

async fn connect(config: &Config) -> Result<Client> {
    let (client, socket) = config.connect(NoTls).await?;
    // A failure of the socket reaches the client's next call, so the task's own result can go.
    tokio::spawn(socket);
    Ok(client)
}
