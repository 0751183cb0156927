//! `troika site`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use hyper::Method;
use troika_operations::site::{FolderId, KeptRelease, Rules, SiteSummary, to_nfc};

use super::endpoint_client::escape;
use super::rules_file::RulesFile;
use super::{EndpointClient, deploy};
use crate::{date, print_line};

#[derive(Args)]
pub struct SiteArgs {
    /// Use the site of this host name instead of the default site
    #[arg(long, global = true, value_name = "NAME")]
    host: Option<String>,
    #[command(subcommand)]
    command: SiteSubcommand,
}

#[derive(Subcommand)]
enum SiteSubcommand {
    /// Deploy a folder as the site: upload what changed, and then switch to it atomically
    Deploy {
        /// Its files replace all of the site's pages
        folder: PathBuf,
        #[command(flatten)]
        make_public: MakePublicArgs,
    },
    /// Go back to the release that the live one replaced. Private folders stay private
    Rollback {
        /// Roll back to this release instead. `troika site show` lists the kept releases
        #[arg(long, value_name = "RELEASE")]
        to: Option<FolderId>,
        #[command(flatten)]
        make_public: MakePublicArgs,
    },
    /// Replace the live release's rules with those in a troika.toml
    Rules {
        file: PathBuf,
        #[command(flatten)]
        make_public: MakePublicArgs,
    },
    /// Show the kept releases, the rules and the space in use
    Show,
    /// Delete a kept release, to free its space
    DeleteRelease { release: FolderId },
}

#[derive(Args)]
pub struct MakePublicArgs {
    /// Let this private folder become public; may be repeated
    #[arg(long, value_name = "/FOLDER", value_parser = folder)]
    make_public: Vec<String>,
}

pub fn folder(text: &str) -> Result<String, String> {
    let why = || format!("a folder begins with a slash, as in /{text}");
    text.starts_with('/').then(|| text.to_owned()).ok_or_else(why)
}

impl MakePublicArgs {
    pub fn folders(&self) -> Vec<String> {
        self.make_public.iter().map(|folder| to_nfc(folder).into_owned()).collect()
    }

    pub fn route(&self, route: &str, to: Option<FolderId>) -> String {
        let folders =
            self.make_public.iter().map(|folder| format!("make_public={}", escape(folder)));
        let query: Vec<_> = to.map(|to| format!("to={to}")).into_iter().chain(folders).collect();
        format!("{route}?{}", query.join("&"))
    }
}

pub async fn run(mut client: EndpointClient, SiteArgs { host, command }: SiteArgs) -> Result<()> {
    // Select the default site with a name that no site can have. A node's own host name may have a
    // site.
    client.host = Some(host.clone().unwrap_or("[::]".into()));
    let site: SiteSummary = client.get("site").await?;
    // An unknown host name resolves to the default site, which a typo must not replace.
    if let Some(host) = host {
        ensure!(!site.host.is_empty(), "{host} has no site; `troika host add {host}` gives it one");
    }
    match command {
        SiteSubcommand::Deploy { folder, make_public } => {
            deploy::run(&mut client, &folder, &site.rules, &make_public).await?;
            report_private(&mut client, &site.rules, &make_public).await
        }
        SiteSubcommand::Rollback { to, make_public } => {
            // Name the release explicitly, so that two concurrent rollbacks do not go back twice.
            let to = to.or(site.previous_release).with_context(|| {
                let kept = list_releases(&site);
                format!("There is no earlier release to go back to. These are kept:\n{kept}")
            })?;
            let route = make_public.route("site/rollback", Some(to));
            client.call::<()>(Method::POST, &route, &()).await?;
            print_line(format_args!("Release {to} is live, in place of {}.", site.release))?;
            let SiteSummary { rules, .. } = client.get("site").await?;
            for folder in rules.client_certificate {
                print_line(format_args!(
                    "{folder} needs a client certificate, until --make-public names it."
                ))?;
            }
            report_private(&mut client, &site.rules, &make_public).await
        }
        SiteSubcommand::Rules { file, make_public } => {
            let (file, route) = (RulesFile::read(&file)?, make_public.route("site/rules", None));
            let set = client.call::<()>(Method::PUT, &route, &file.rules).await;
            set.map_err(|it| file.add_location(it))?;
            print_line("The rules are in force.")?;
            report_private(&mut client, &site.rules, &make_public).await
        }
        SiteSubcommand::DeleteRelease { release } => {
            client.call::<()>(Method::DELETE, &format!("site/releases/{release}"), &()).await?;
            print_line(format_args!("Release {release} is deleted."))
        }
        SiteSubcommand::Show => {
            let previous =
                site.previous_release.map_or("none".into(), |release| release.to_string());
            let (used, rules) = (ByteSize(site.used_bytes), toml::to_string(&site.rules)?);
            print_line(format_args!(
                "# Release {}; to roll back to: {previous}. All sites use {used}.\n{}\n{}",
                site.release,
                list_releases(&site),
                rules.trim_end()
            ))
        }
    }
}

/// Formatted as comments, so that the output of `show` is a valid troika.toml.
fn list_releases(site: &SiteSummary) -> String {
    let line = |KeptRelease { number, published }: &KeptRelease| {
        let time = (*published > 0).then(|| format!(", published {}", date(published / 1000)));
        let live = if *number == site.release { " (live)" } else { "" };
        format!("#   release {number}{}{live}", time.unwrap_or_default())
    };
    site.releases.iter().rev().map(line).collect::<Vec<_>>().join("\n")
}

/// A folder in `--make-public` can still be private, by the new rules or inside a private parent.
async fn report_private(
    client: &mut EndpointClient,
    before: &Rules,
    make_public: &MakePublicArgs,
) -> Result<()> {
    if make_public.make_public.is_empty() {
        return Ok(());
    }
    let SiteSummary { rules, .. } = client.get("site").await?;
    make_public.folders().iter().try_for_each(|folder| {
        let state = match (before.is_private(folder), rules.is_private(folder)) {
            (_, true) if before.needs_certificate(folder) && !rules.needs_certificate(folder) => {
                "needs no certificate now, but is still private"
            }
            (_, true) => "is still private, by the rules",
            (true, false) => "is public",
            (false, false) => "names no folder that was private",
        };
        print_line(format_args!("{folder} {state}."))
    })
}
