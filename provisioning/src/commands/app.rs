//! `troika app`.

use std::io::{IsTerminal, Read};
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use bytesize::ByteSize;
use clap::{Args, Subcommand};
use hyper::Method;
use troika_agent::files;
use troika_api::{AppCommand, AppCommandResult};
use troika_operations::app::{AppSummary, MountPoint};

use super::{EndpointClient, app_code, logs};
use crate::{print_line, print_note};

const DECLARATIONS: &str = include_str!("../../../core/replica/js/runtime/troika.d.ts");
/// Above the size limit for an app's secrets, in any encoding.
const SECRET_BYTES_READ_MAX: u64 = 128 * 1024;

#[derive(Args)]
pub struct AppArgs {
    /// The path that the app is mounted at. Needed for deploy and remove, and if the site has
    /// several apps
    #[arg(long, global = true, value_name = "/PREFIX")]
    at: Option<String>,
    /// Use the site of this host name instead of the default site
    #[arg(long, global = true, value_name = "NAME")]
    host: Option<String>,
    #[command(subcommand)]
    command: AppSubcommand,
}

#[derive(Subcommand)]
enum AppSubcommand {
    /// Deploy a JavaScript module, or a folder of modules. An existing app keeps its stored keys
    /// and secrets
    Deploy {
        /// One module, or a folder of modules that has an index.js
        #[arg(value_name = "FILE_OR_FOLDER")]
        source: PathBuf,
    },
    /// Go back to the version that the live one replaced
    Rollback {
        /// Roll back to this version instead. `troika app list` shows the kept versions
        #[arg(long, value_name = "VERSION")]
        to: Option<u64>,
    },
    /// Show what apps have logged, and their errors
    Logs(logs::LogArgs),
    /// List the apps
    List,
    /// Set or delete a secret, which the app reads as env.NAME
    #[command(subcommand)]
    Secret(SecretCommand),
    /// Unmount an app, and delete its code and secrets
    Remove {
        /// Delete the app's stored keys too. Without this flag, an app that has keys is not removed
        #[arg(long)]
        with_data: bool,
    },
    /// Print the TypeScript declarations of the API that apps use
    Types,
}

#[derive(Subcommand)]
enum SecretCommand {
    /// Set a secret. Its value is read from standard input, and is never shown again
    Set {
        name: String,
    },
    Delete {
        name: String,
    },
}

pub async fn run(
    open: impl FnOnce() -> Result<EndpointClient>,
    AppArgs { at, host, command }: AppArgs,
) -> Result<()> {
    if let AppSubcommand::Types = command {
        return print_line(DECLARATIONS.trim_end());
    }
    let (mut client, host) = (open()?, host.unwrap_or_default());
    let named = at.map(|at| MountPoint { host: host.clone(), at });
    let mut find = async || match named.clone() {
        Some(place) => Ok(place),
        None => only_app(&mut client, &host).await,
    };
    let (request, outcome) = match command {
        AppSubcommand::Types | AppSubcommand::List => return list(&mut client).await,
        AppSubcommand::Logs(arguments) => return logs::app_log(client, named, arguments).await,
        AppSubcommand::Deploy { source } => {
            let place = named.context("say where the app is to be mounted: --at /PREFIX")?;
            (AppCommand::Deploy { place, code: app_code::read(&source)? }, None)
        }
        AppSubcommand::Rollback { to } => (AppCommand::RollBack { place: find().await?, to }, None),
        AppSubcommand::Remove { with_data } => {
            let place = named.context("say which app is to be removed: --at /PREFIX")?;
            (AppCommand::Remove { place, with_data }, Some("The app is removed."))
        }
        AppSubcommand::Secret(SecretCommand::Set { name }) => {
            let (place, value) = (find().await?, Some(read_secret()?));
            (AppCommand::SetSecret { place, name, value }, Some("The secret is set."))
        }
        AppSubcommand::Secret(SecretCommand::Delete { name }) => {
            let place = find().await?;
            (AppCommand::SetSecret { place, name, value: None }, Some("The secret is deleted."))
        }
    };
    let apps = send_app_command(&mut client, &request).await?;
    match (outcome, &apps[..]) {
        (None, [app]) => {
            print_line(format_args!("Version {} is live at {}.", app.live.number, name(&app.place)))
        }
        _ => print_line(outcome.context("the node sent an unexpected response")?),
    }
}

pub fn name(MountPoint { host, at }: &MountPoint) -> String {
    format!("{host}{at}")
}

async fn send_app_command(
    client: &mut EndpointClient,
    request: &AppCommand,
) -> Result<Vec<AppSummary>> {
    match client.call(Method::POST, "apps", request).await? {
        AppCommandResult::Apps(apps) => Ok(apps),
        AppCommandResult::Logs(_) => bail!("the node sent an unexpected response"),
    }
}

async fn only_app(client: &mut EndpointClient, host: &str) -> Result<MountPoint> {
    let mut apps = send_app_command(client, &AppCommand::List).await?;
    apps.retain(|app| app.place.host.eq_ignore_ascii_case(host));
    let paths: Vec<&str> = apps.iter().map(|app| app.place.at.as_str()).collect();
    ensure!(paths.len() < 2, "say which app, with --at: {}", paths.join(", "));
    apps.pop().map(|app| app.place).context("the site has no app")
}

async fn list(client: &mut EndpointClient) -> Result<()> {
    for AppSummary { place, live, versions, keys, data_bytes, secrets, .. } in
        send_app_command(client, &AppCommand::List).await?
    {
        let secrets = if secrets.is_empty() { "none".into() } else { secrets.join(", ") };
        let kept: Vec<_> = versions.iter().map(|version| version.number.to_string()).collect();
        print_line(format_args!(
            "{}\tversion {}\t{keys} keys, {}\tsecrets: {secrets}\tkept versions: {}",
            name(&place),
            live.number,
            ByteSize(data_bytes),
            kept.join(", "),
        ))?;
    }
    Ok(())
}

/// Reads standard input, and strips the line end that `echo` or an editor adds.
fn read_secret() -> Result<String> {
    if std::io::stdin().is_terminal() {
        print_note("Type the value, and then Enter and Ctrl-D.");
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
