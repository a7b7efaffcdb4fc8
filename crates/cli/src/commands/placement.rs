//! `placement show`, `set`, `pause`, `resume` and `log`.

use std::time::Duration;

use anyhow::Result;
use clap::{ArgGroup, Args, Subcommand};
use ninecell_client::{Deed, Policy, Size, Value};

use crate::options::{Options, lifetime};

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Show the settings
    Show,
    /// Change settings
    Set(Changes),
    /// Begin no more splits, merges, moves or repairs
    Pause,
    /// Go on after a pause
    Resume,
    /// List the latest 500 steps, each with its reason
    Log,
}

#[derive(Debug, Args)]
#[command(group(ArgGroup::new("any").required(true).multiple(true)))]
pub struct Changes {
    /// A larger region is split
    #[arg(long, value_name = "SIZE", group = "any")]
    split_size: Option<Size>,
    /// A region with more requests a second is split, if that is also more than a node's share
    #[arg(long, value_name = "N", group = "any")]
    hot_requests: Option<u32>,
    /// Small neighbours are merged once they have been cold for this long
    #[arg(long, value_name = "SECONDS", value_parser = lifetime, group = "any")]
    merge_after: Option<Duration>,
    /// A node that is silent for this long has its replicas rebuilt elsewhere
    #[arg(long, value_name = "SECONDS", value_parser = lifetime, group = "any")]
    dead_after: Option<Duration>,
    /// The most that a node sends each second as copies of its replicas
    #[arg(long, value_name = "SIZE", group = "any")]
    copy_rate: Option<Size>,
    /// How long the certificates of nodes last
    #[arg(long, value_name = "SECONDS", value_parser = lifetime, group = "any")]
    node_lifetime: Option<Duration>,
}

impl Changes {
    fn apply(self, policy: &mut Policy) {
        *policy = Policy {
            is_paused: policy.is_paused,
            split_bytes: self.split_size.map_or(policy.split_bytes, |size| size.0),
            hot_requests: self.hot_requests.unwrap_or(policy.hot_requests),
            merge_after: self.merge_after.unwrap_or(policy.merge_after),
            dead_after: self.dead_after.unwrap_or(policy.dead_after),
            copy_bytes: self.copy_rate.map_or(policy.copy_bytes, |size| size.0),
            node_lifetime: self.node_lifetime.unwrap_or(policy.node_lifetime),
        };
    }
}

impl Command {
    pub async fn run(self, options: &Options) -> Result<()> {
        let client = options.client()?;
        let policy = match self {
            Self::Show => client.overview().await?.policy,
            Self::Set(changes) => client.change_policy(|policy| changes.apply(policy)).await?,
            Self::Pause => client.change_policy(|policy| policy.is_paused = true).await?,
            Self::Resume => client.change_policy(|policy| policy.is_paused = false).await?,
            Self::Log => {
                let row = |Deed { time, what, why }| [time.in_seconds(), what.into(), why.into()];
                return options
                    .print_rows(["time", "what", "why"], client.journal().await?.into_iter().map(row));
            }
        };
        let settings = [
            ("paused", policy.is_paused.to_string()),
            ("split-size", Size(policy.split_bytes).to_string()),
            ("hot-requests", policy.hot_requests.to_string()),
            ("merge-after", policy.merge_after.as_secs_f64().to_string()),
            ("dead-after", policy.dead_after.as_secs_f64().to_string()),
            ("copy-rate", Size(policy.copy_bytes).to_string()),
            ("node-lifetime", policy.node_lifetime.as_secs_f64().to_string()),
        ];
        options
            .print_rows(["setting", "value"], settings.map(|(name, value)| [name.into(), Value::from(value)]))
    }
}
