//! `troika site`.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use hyper::Method;
use troika_wire::site::SiteSummary;

use super::{Session, deploy, folder, say};

#[derive(Args)]
pub struct Arguments {
    /// The site of this host name, in place of the default one
    #[arg(long, global = true, value_name = "NAME")]
    host: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Make the site a copy of a folder: upload what changed, and then switch to it at once
    Deploy { folder: PathBuf },
    /// Go back to the release before the last deployment. A second time undoes that
    Rollback,
    /// Replace the live release's rules with those in a troika.toml
    Rules { file: PathBuf },
    /// Show the release, its rules and the space in use
    Show,
}

pub async fn run(
    mut session: Session,
    Arguments { host, command }: Arguments,
) -> anyhow::Result<()> {
    // Nodes may go by names that have sites of their own, and no site can have this one.
    session.host = Some(host.clone().unwrap_or("[::]".into()));
    let site: SiteSummary = session.get("site").await?;
    // A name without a site leads to the default one, which a slip of the finger must not replace.
    if let Some(host) = host {
        ensure!(!site.host.is_empty(), "{host} has no site; `troika host add {host}` gives it one");
    }
    match command {
        Command::Deploy { folder } => deploy::run(session, &folder).await,
        Command::Rollback => {
            session.call::<()>(Method::POST, "site/rollback", &()).await?;
            let now: SiteSummary = session.get("site").await?;
            say(format_args!("Release {} is live, in place of {}.", now.release, site.release))
        }
        Command::Rules { file } => {
            let rules = folder::read_rules(&file)?
                .with_context(|| format!("there is no {}", file.display()))?;
            session.call::<()>(Method::PUT, "site/rules", &rules).await?;
            say("The rules are in force.")
        }
        Command::Show => {
            let previous =
                site.previous_release.map_or("none".into(), |release| release.to_string());
            let (used, rules) = (ByteSize(site.used_bytes), toml::to_string(&site.rules)?);
            say(format_args!(
                "# Release {}; to roll back to: {previous}. All sites use {used}.\n{}",
                site.release,
                rules.trim_end()
            ))
        }
    }
}
