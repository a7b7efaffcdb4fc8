//! `token create`.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use clap::Subcommand;
use ninecell_client::{Role, Time, Value};

use super::credentials::days;
use crate::options::Options;
use crate::terminal::{note, quoted};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Print a new token, which HTTP takes as Bearer or as the password of Basic
    Create {
        /// reader, writer or admin
        #[arg(long)]
        role: Role,
        /// What `credentials list` and `credentials revoke` call it [default: token- and the time]
        #[arg(long)]
        name: Option<String>,
        /// How long it lasts
        #[arg(long, default_value = "365", value_parser = days)]
        days: Duration,
    },
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<()> {
        let Self::Create { role, name, days } = self;
        let name =
            name.unwrap_or_else(|| format!("token-{}", Value::Timestamp(Time::from(SystemTime::now()).0)));
        let token = options.client()?.create_token(&name, role, days).await?;
        note(format_args!("It is shown only once. `ninecell credentials revoke {}` ends it.", quoted(&name)));
        options.print_summary(
            &token,
            [("token", token.as_str().into()), ("name", name.into()), ("role", role.to_string().into())],
        )
    }
}
