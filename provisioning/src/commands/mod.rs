//! The commands that work on a running cluster, through its HTTPS endpoint.

mod access_log;
mod app;
mod app_code;
mod app_log;
mod cache;
mod deploy;
mod folder;
mod host;
mod log_tail;
mod session;
mod settings;
mod site;
mod token;

use std::fmt::Display;
use std::io::{ErrorKind, Write};
use std::path::Path;

use clap::Subcommand;

pub(crate) use self::folder::next_chunk;
pub(crate) use self::session::Session;

#[derive(Subcommand)]
pub enum Command {
    /// Deploy a site, roll it back, or set its rules
    Site(site::Arguments),
    /// Deploy JavaScript apps, read their logs, and set their secrets
    App(app::Arguments),
    /// Give host names a site and a certificate of their own
    #[command(subcommand)]
    Host(host::Command),
    /// Create, list and revoke tokens
    #[command(subcommand)]
    Token(token::Command),
    /// Show the settings, or change them while the cluster runs
    Settings(settings::Arguments),
    /// Show how each node's fast-read cache is doing
    Cache,
    /// Show the latest requests to all nodes
    AccessLog(log_tail::Arguments),
}

impl Command {
    pub async fn run(self, cluster: &Path) -> anyhow::Result<()> {
        let open = || Session::open(cluster);
        match self {
            Self::App(arguments) => app::run(open, arguments).await,
            Self::Site(arguments) => site::run(open()?, arguments).await,
            Self::Host(command) => host::run(open()?, command).await,
            Self::Token(command) => token::run(open()?, command).await,
            Self::Settings(arguments) => settings::run(open()?, arguments).await,
            Self::Cache => cache::run(&open()?).await,
            Self::AccessLog(arguments) => access_log::run(open()?, arguments).await,
        }
    }
}

/// A reader that has seen enough, such as `head`, ends the command.
pub(crate) fn say(line: impl Display) -> anyhow::Result<()> {
    match writeln!(std::io::stdout(), "{line}") {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        written => Ok(written?),
    }
}

pub(crate) fn remark(line: impl Display) {
    writeln!(std::io::stderr(), "{line}").ok();
}
