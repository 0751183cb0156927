//! The commands that work on a running cluster, through its HTTPS endpoint.

mod app;
mod app_code;
mod cache;
mod client_certificate;
mod deploy;
mod endpoint_client;
mod etcd;
mod folder;
mod host;
mod logs;
mod rules_file;
mod settings;
mod site;
mod token;

use std::path::Path;

use clap::{Args, Subcommand};

pub(crate) use self::endpoint_client::EndpointClient;
pub(crate) use self::folder::file_body;

/// Adds `--token`. It is not a global flag, because `cluster rotate` has a flag of the same name.
#[derive(Args)]
pub struct WithToken<T: Args> {
    /// The token to use instead of the one in the cluster file
    #[arg(long, global = true, env = "TROIKA_TOKEN", hide_env_values = true)]
    token: Option<String>,
    #[command(flatten)]
    arguments: T,
}

#[derive(Args)]
pub struct Nested<T: Subcommand> {
    #[command(subcommand)]
    command: T,
}

#[derive(Args)]
pub struct NoArgs {}

#[derive(Subcommand)]
pub enum EndpointCommand {
    /// Deploy a site, roll it back, or set its rules
    Site(WithToken<site::SiteArgs>),
    /// Deploy JavaScript apps, read their logs, and set their secrets
    App(WithToken<app::AppArgs>),
    /// Give host names a site and a certificate of their own
    Host(WithToken<Nested<host::HostCommand>>),
    /// Create, list, renew and revoke tokens and client certificates
    Token(WithToken<Nested<token::TokenCommand>>),
    /// Move in from an existing etcd
    Etcd(WithToken<Nested<etcd::EtcdCommand>>),
    /// Show the settings, or change them while the cluster runs
    Settings(WithToken<settings::SettingsArgs>),
    /// Show statistics of each node's fast-read cache
    Cache(WithToken<NoArgs>),
    /// Show the latest requests to all nodes
    AccessLog(WithToken<logs::LogArgs>),
}

impl EndpointCommand {
    /// `leading_token` was given before the command's name.
    pub async fn run(self, cluster: &Path, leading_token: Option<String>) -> anyhow::Result<()> {
        let open = |token| EndpointClient::open(cluster, leading_token.or(token));
        match self {
            Self::App(it) => app::run(|| open(it.token), it.arguments).await,
            Self::Site(it) => site::run(open(it.token)?, it.arguments).await,
            Self::Host(it) => host::run(open(it.token)?, it.arguments.command).await,
            Self::Token(it) => token::run(open(it.token)?, it.arguments.command).await,
            Self::Etcd(it) => etcd::run(open(it.token)?, it.arguments.command).await,
            Self::Settings(it) => settings::run(open(it.token)?, it.arguments).await,
            Self::Cache(it) => cache::run(&open(it.token)?).await,
            Self::AccessLog(it) => logs::access_log(open(it.token)?, it.arguments).await,
        }
    }
}
