//! A PostgreSQL of the test's own. It listens only on a socket in its own folder.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

/// PostgreSQL refuses to run as root. This is the user and the group `nobody`.
const UNPRIVILEGED: u32 = 65_534;

pub struct Postgres {
    programs: PathBuf,
    folder: TempDir,
    user: Option<u32>,
}

impl Postgres {
    pub fn start() -> Self {
        let programs = std::env::var_os("NINECELL_POSTGRES")
            .expect("NINECELL_POSTGRES must name the folder that has initdb");
        let folder = tempfile::tempdir().unwrap();
        let user = (folder.path().metadata().unwrap().uid() == 0).then_some(UNPRIVILEGED);
        chown(&folder, user, user).unwrap();
        let postgres = Self { programs: programs.into(), folder, user };
        postgres.run(
            "initdb",
            &["--no-locale", "--no-sync", "--encoding=UTF8", "--auth=trust", "--username=postgres"],
        );
        let options = format!("-h '' -k '{}' -c fsync=off -c jit=off", postgres.folder.path().display());
        postgres.run("pg_ctl", &["start", "--wait", "--log=log", "-o", &options]);
        postgres
    }

    /// The rows of each statement, with `|` between fields and `~` for NULL, or `None` if it failed.
    pub fn answers(&self, statements: impl IntoIterator<Item = String>) -> Vec<Option<Vec<String>>> {
        let script: String =
            statements.into_iter().map(|statement| statement + "\n\\echo @:ERROR\n").collect();
        std::fs::write(self.folder.path().join("script.sql"), script).unwrap();
        let host = self.folder.path().to_str().unwrap();
        let output = self.run("psql", &["-XAtq", "-Pnull=~", "-Upostgres", "-fscript.sql", "-h", host]);
        let (mut answers, mut rows) = (Vec::new(), Vec::new());
        for line in output.lines() {
            match line.strip_prefix('@') {
                Some(failed) => answers.push((failed == "false").then_some(std::mem::take(&mut rows))),
                None => rows.push(line.to_owned()),
            }
        }
        answers
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(self.programs.join(program));
        command.current_dir(&self.folder).env_clear().env("PGDATA", "data").env("PGCLIENTENCODING", "UTF8");
        if let Some(user) = self.user {
            command.uid(user).gid(user);
        }
        command
    }

    fn run(&self, program: &str, arguments: &[&str]) -> String {
        let output = self
            .command(program)
            .args(arguments)
            .output()
            .unwrap_or_else(|error| panic!("{program}: {error}"));
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap()
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        let _ = self.command("pg_ctl").args(["stop", "--mode=immediate"]).output();
    }
}
