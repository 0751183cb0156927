//! `troika site`.

use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use hyper::Method;
use troika_operations::site::{FolderId, KeptRelease, Rules, SiteSummary, composed};

use super::rules_file::RulesFile;
use super::session::escape;
use super::{Session, deploy, say};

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
    Deploy {
        folder: PathBuf,
        #[command(flatten)]
        opening: Opening,
    },
    /// Go back to the release that the live one replaced. What is private now stays so
    Rollback {
        /// Go to this one of the kept releases instead
        #[arg(long, value_name = "RELEASE")]
        to: Option<FolderId>,
        #[command(flatten)]
        opening: Opening,
    },
    /// Replace the live release's rules with those in a troika.toml
    Rules {
        file: PathBuf,
        #[command(flatten)]
        opening: Opening,
    },
    /// Show the kept releases, the rules and the space in use
    Show,
    /// Delete a kept release, to free its space
    DeleteRelease { release: FolderId },
}

#[derive(Args)]
pub struct Opening {
    /// Let this private folder become public; may be repeated
    #[arg(long, value_name = "/FOLDER", value_parser = folder)]
    make_public: Vec<String>,
}

pub fn folder(text: &str) -> Result<String, String> {
    let why = || format!("a folder begins with a slash, as in /{text}");
    text.starts_with('/').then(|| text.to_owned()).ok_or_else(why)
}

impl Opening {
    pub fn folders(&self) -> Vec<String> {
        self.make_public.iter().map(|folder| composed(folder).into_owned()).collect()
    }

    pub fn route(&self, route: &str, to: Option<FolderId>) -> String {
        let folders =
            self.make_public.iter().map(|folder| format!("make_public={}", escape(folder)));
        let query: Vec<_> = to.map(|to| format!("to={to}")).into_iter().chain(folders).collect();
        format!("{route}?{}", query.join("&"))
    }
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
        Command::Deploy { folder, opening } => {
            deploy::run(&mut session, &folder, &site.rules, &opening).await?;
            report_private(&mut session, &site.rules, &opening).await
        }
        Command::Rollback { to, opening } => {
            // It is named, so that two who roll back at once do not go back twice.
            let to = to.or(site.previous_release).with_context(|| {
                format!(
                    "There is no earlier release to go back to. These are kept:\n{}",
                    kept(&site)
                )
            })?;
            session
                .call::<()>(Method::POST, &opening.route("site/rollback", Some(to)), &())
                .await?;
            say(format_args!("Release {to} is live, in place of {}.", site.release))?;
            report_private(&mut session, &site.rules, &opening).await
        }
        Command::Rules { file, opening } => {
            let (file, route) = (RulesFile::read(&file)?, opening.route("site/rules", None));
            session
                .call::<()>(Method::PUT, &route, &file.rules)
                .await
                .map_err(|it| file.locate(it))?;
            say("The rules are in force.")?;
            report_private(&mut session, &site.rules, &opening).await
        }
        Command::DeleteRelease { release } => {
            session.call::<()>(Method::DELETE, &format!("site/releases/{release}"), &()).await?;
            say(format_args!("Release {release} is deleted."))
        }
        Command::Show => {
            let previous =
                site.previous_release.map_or("none".into(), |release| release.to_string());
            let (used, rules) = (ByteSize(site.used_bytes), toml::to_string(&site.rules)?);
            say(format_args!(
                "# Release {}; to roll back to: {previous}. All sites use {used}.\n{}\n{}",
                site.release,
                kept(&site),
                rules.trim_end()
            ))
        }
    }
}

/// As comments, so that what `show` prints is a troika.toml.
fn kept(site: &SiteSummary) -> String {
    let line = |KeptRelease { number, published }: &KeptRelease| {
        let time = UNIX_EPOCH + Duration::from_secs((published / 1000).min(1 << 40));
        let time = (*published > 0).then(|| format!(", published {}", troika_attest::date(time)));
        let live = if *number == site.release { " (live)" } else { "" };
        format!("#   release {number}{}{live}", time.unwrap_or_default())
    };
    site.releases.iter().rev().map(line).collect::<Vec<_>>().join("\n")
}

/// A folder that was named can still be private, by the new rules or as part of another.
async fn report_private(
    session: &mut Session,
    before: &Rules,
    opening: &Opening,
) -> anyhow::Result<()> {
    if opening.make_public.is_empty() {
        return Ok(());
    }
    let SiteSummary { rules, .. } = session.get("site").await?;
    opening.folders().iter().try_for_each(|folder| {
        let state = match (before.is_private(folder), rules.is_private(folder)) {
            (_, true) => "is still private, by the rules",
            (true, false) => "is public",
            (false, false) => "names no folder that was private",
        };
        say(format_args!("{folder} {state}."))
    })
}
