//! `credentials issue`, `list`, `renew` and `revoke`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Subcommand;
use ninecell_client::{Client, Grant, GrantId, Role};

use crate::options::{Options, lifetime};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Write a connection file for another client
    #[command(after_help = "Example:\n  ninecell credentials issue dashboard dashboard.toml --role reader")]
    Issue {
        /// Whom it is for
        name: String,
        /// The file to write, which must be new
        file: PathBuf,
        /// reader, writer or admin
        #[arg(long)]
        role: Role,
        /// How long its certificate lasts, and each renewal of it
        #[arg(long, default_value = "365", value_parser = days)]
        days: Duration,
    },
    /// List the credentials, with their roles and when they expire
    List,
    /// Rewrite the connection file that --cluster names, with a new certificate and the nodes of today
    Renew,
    /// End a client's access, on its open connections too
    Revoke {
        /// Whom they were issued for
        name: String,
    },
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<()> {
        let client = options.client()?;
        match self {
            Self::Issue { name, file, role, days } => {
                ninecell_cluster::issue(&client, &name, role, days, &file).await?;
                let sentence = format!("Wrote {}, with the role {role}. Keep it secret.", file.display());
                options.print_summary(sentence, [("name", name.into()), ("role", role.to_string().into())])
            }
            Self::List => {
                let row = |(_, own): (_, Grant)| {
                    [
                        own.name.into(),
                        own.role.to_string().into(),
                        own.expires.in_seconds(),
                        own.token.map_or("certificate", |_| "token").into(),
                    ]
                };
                options.print_rows(
                    ["name", "role", "expires", "kind"],
                    grants(&client).await?.into_iter().map(row),
                )
            }
            Self::Renew => {
                let expires = ninecell_cluster::renew(&client, &options.cluster).await?.in_seconds();
                options.print_summary(
                    format!("The certificate now lasts until {expires}."),
                    [("expires", expires)],
                )
            }
            Self::Revoke { name } => {
                let found = grants(&client).await?.into_iter().find(|(_, grant)| grant.name == name);
                let unknown =
                    || format!("there are no credentials for {name:?}; `credentials list` shows them");
                client.revoke(found.with_context(unknown)?.0).await?;
                options.print_summary(format!("Revoked the credentials of {name}."), [("name", name.into())])
            }
        }
    }
}

async fn grants(client: &Client) -> Result<Vec<(GrantId, Grant)>> {
    let grants = client.overview().await?.grants;
    ensure!(!grants.is_empty(), "that takes the role admin");
    Ok(grants.into_iter().collect())
}

pub(super) fn days(text: &str) -> Result<Duration> {
    lifetime(text).ok().and_then(|days| days.checked_mul(24 * 3_600)).context("expected a number of days")
}
