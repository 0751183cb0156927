//! `troika app`.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use hyper::Method;
use troika_agent::files;
use troika_api::{AppCommand, AppOutcome};
use troika_operations::app::{AppSummary, Place};

use super::{Session, app_code, app_log, log_tail, remark, say};

const DECLARATIONS: &str = include_str!("../../../core/replica/js/runtime/troika.d.ts");
/// Over what an app's secrets may have, in any encoding.
const SECRET_BYTES_READ_MAX: u64 = 128 * 1024;

#[derive(Args)]
pub struct Arguments {
    /// The path that the app is mounted at. Unless it is deployed, the site's only app needs none
    #[arg(long, global = true, value_name = "/PREFIX")]
    at: Option<String>,
    /// On the site of this host name, in place of the default one
    #[arg(long, global = true, value_name = "NAME")]
    host: Option<String>,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Mount a module, or a folder of them. An app that is there keeps its keys and secrets
    Deploy {
        #[arg(value_name = "FILE_OR_FOLDER")]
        source: PathBuf,
    },
    /// Go back to the version that the live one replaced
    Rollback {
        /// Go to this one of the kept versions instead
        #[arg(long, value_name = "VERSION")]
        to: Option<u64>,
    },
    /// Show what apps have logged, and their errors
    Logs(log_tail::Arguments),
    /// List the apps
    List,
    /// Give the app a value as env.NAME, or take it away
    #[command(subcommand)]
    Secret(Secret),
    /// Unmount an app, and delete its code and secrets
    Remove {
        /// Delete its keys too. Without this, an app that has any stays
        #[arg(long)]
        with_data: bool,
    },
    /// Print the TypeScript declarations of what an app is given
    Types,
}

#[derive(Subcommand)]
enum Secret {
    /// Its value comes on standard input, and is never shown again
    Set {
        name: String,
    },
    Delete {
        name: String,
    },
}

pub async fn run(
    open: impl FnOnce() -> anyhow::Result<Session>,
    Arguments { at, host, command }: Arguments,
) -> anyhow::Result<()> {
    if let Command::Types = command {
        return say(DECLARATIONS.trim_end());
    }
    let (mut session, host) = (open()?, host.unwrap_or_default());
    let named = at.map(|at| Place { host: host.clone(), at });
    let mut find = async || match named.clone() {
        Some(place) => Ok(place),
        None => only_app(&mut session, &host).await,
    };
    let (order, outcome) = match command {
        Command::Types | Command::List => return list(&mut session).await,
        Command::Logs(arguments) => return app_log::run(session, named, arguments).await,
        Command::Deploy { source } => {
            let place = named.context("say where the app is to be mounted: --at /PREFIX")?;
            (AppCommand::Deploy { place, code: app_code::read(&source)? }, None)
        }
        Command::Rollback { to } => (AppCommand::RollBack { place: find().await?, to }, None),
        Command::Remove { with_data } => {
            let place = named.context("say which app is to be removed: --at /PREFIX")?;
            (AppCommand::Remove { place, with_data }, Some("The app is removed."))
        }
        Command::Secret(Secret::Set { name }) => {
            let (place, value) = (find().await?, Some(read_secret()?));
            (AppCommand::SetSecret { place, name, value }, Some("The secret is set."))
        }
        Command::Secret(Secret::Delete { name }) => {
            let place = find().await?;
            (AppCommand::SetSecret { place, name, value: None }, Some("The secret is deleted."))
        }
    };
    let apps = order_apps(&mut session, &order).await?;
    match (outcome, &apps[..]) {
        (None, [app]) => {
            say(format_args!("Version {} is live at {}.", app.live.number, name(&app.place)))
        }
        _ => say(outcome.context("the node answered nonsense")?),
    }
}

pub fn name(Place { host, at }: &Place) -> String {
    format!("{host}{at}")
}

async fn order_apps(session: &mut Session, order: &AppCommand) -> anyhow::Result<Vec<AppSummary>> {
    match session.call(Method::POST, "apps", order).await? {
        AppOutcome::Apps(apps) => Ok(apps),
        AppOutcome::Logs(_) => bail!("the node answered nonsense"),
    }
}

async fn only_app(session: &mut Session, host: &str) -> anyhow::Result<Place> {
    let mut apps = order_apps(session, &AppCommand::List).await?;
    apps.retain(|app| app.place.host.eq_ignore_ascii_case(host));
    let paths: Vec<&str> = apps.iter().map(|app| app.place.at.as_str()).collect();
    ensure!(paths.len() < 2, "say which app, with --at: {}", paths.join(", "));
    apps.pop().map(|app| app.place).context("the site has no app")
}

async fn list(session: &mut Session) -> anyhow::Result<()> {
    for AppSummary { place, live, versions, keys, data_bytes, secrets, .. } in
        order_apps(session, &AppCommand::List).await?
    {
        let secrets = if secrets.is_empty() { "none".into() } else { secrets.join(", ") };
        let kept: Vec<_> = versions.iter().map(|version| version.number.to_string()).collect();
        say(format_args!(
            "{}\tversion {}\t{keys} keys, {}\tsecrets: {secrets}\tkept versions: {}",
            name(&place),
            live.number,
            ByteSize(data_bytes),
            kept.join(", "),
        ))?;
    }
    Ok(())
}

/// Without the line end that `echo` or an editor adds.
fn read_secret() -> anyhow::Result<String> {
    if std::io::stdin().is_terminal() {
        remark("Type the value, and then Enter and Ctrl-D.");
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(SECRET_BYTES_READ_MAX).read_to_end(&mut bytes)?;
    let text = files::decode_unicode(&bytes)
        .ok()
        .context("a secret must be text; encode it, such as in base64")?;
    let line = text.strip_suffix('\n').map_or(&text[..], |line| line.trim_end_matches('\r'));
    ensure!(!line.is_empty(), "the secret's value must come on standard input");
    ensure!(!line.contains('\0'), "a secret must be text; encode it, such as in base64");
    Ok(line.to_owned())
}
