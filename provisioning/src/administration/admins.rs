//! `troika admin` and `troika recovery`.

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use clap::Subcommand;
use serde_json::json;
use troika_api::{Action, Administrator, CommandErrorKind, CommandResult, PublicKey, Rights};

use super::table;
use crate::admin_client::{AdminClient, Sighting, kind_of};
use crate::attest::digest;
use crate::authority::keep_administrator;
use crate::commands::remark;
use crate::setting::Setting;
use crate::shares::{self, Split};

#[derive(Subcommand)]
pub enum Command {
    /// Print the public half of a key file, making the key if there is none
    Key { file: PathBuf },
    /// Add an administrator, or give one a new key or role
    Add {
        name: String,
        /// As `troika admin key` prints it
        #[arg(value_parser = digest)]
        public_key: troika_wire::Digest,
        /// They may see the status and the audit log, and change nothing
        #[arg(long)]
        read_only: bool,
    },
    /// List the administrators
    List,
    /// End an administrator's rights
    Remove { name: String },
    /// Check that every node has the list, and so that all removals are complete
    Confirm,
}

#[derive(Subcommand)]
pub enum Recovery {
    /// Make new shares. The old ones then only open the backups made before
    Create(Split),
}

pub async fn run(setting: &Setting<'_>, command: Command) -> anyhow::Result<()> {
    match command {
        Command::Key { file } => {
            let key = keep_administrator(&file)?.public()?;
            setting.show(&json!({ "key": key }), key)
        }
        Command::Add { name, public_key, read_only } => {
            let role = if read_only { Rights::ReadOnly } else { Rights::Admin };
            let administrator = Administrator { name, key: PublicKey(public_key.0), role };
            let (mut steward, mut takes_rights) = (setting.steward()?, false);
            let decide = async |seen: &mut Sighting| {
                let mut before = seen.cluster.statutes.administrators.iter();
                takes_rights = before.any(|old| {
                    old.name == administrator.name
                        && (old.key != administrator.key || old.role > role)
                });
                Ok(Action::SetAdministrator(administrator.clone()))
            };
            steward.change(decide).await?;
            let kind = if read_only { "a read-only" } else { "an" };
            let done = format!("{} is {kind} administrator.", administrator.name);
            if takes_rights {
                confirm(&mut steward, &done).await?;
            }
            setting.show(&administrator, done)
        }
        Command::List => {
            let administrators =
                setting.steward()?.consult().await?.cluster.statutes.administrators;
            let row = |Administrator { name, key, role }: &Administrator| {
                vec![
                    name.clone(),
                    if *role == Rights::Admin { "admin" } else { "read-only" }.to_owned(),
                    key.to_string(),
                ]
            };
            setting
                .show(&administrators, table(&administrators.iter().map(row).collect::<Vec<_>>()))
        }
        Command::Remove { name } => {
            let mut steward = setting.steward()?;
            steward.order(Action::RemoveAdministrator(name.clone())).await?;
            let done = format!("{name} is no administrator any more.");
            confirm(&mut steward, &done).await?;
            setting.show(&json!({ "removed": name }), done)
        }
        Command::Confirm => {
            confirm(&mut setting.steward()?, "").await?;
            setting
                .show(&json!({ "confirmed": true }), "Every node has the list of administrators.")
        }
    }
}

pub async fn recovery(
    setting: &Setting<'_>,
    Recovery::Create(split): Recovery,
) -> anyhow::Result<()> {
    let mut steward = setting.steward()?;
    let paths = shares::create(&mut steward, split).await?;
    confirm(&mut steward, &shares::advice(&paths)).await?;
    setting.show(&json!({ "shares": paths }), shares::advice(&paths))
}

/// A node that has not heard of a removal would join a rolled-back one in a start from before it.
async fn confirm(steward: &mut AdminClient, done: &str) -> anyhow::Result<()> {
    let ask = async {
        let signed = steward.sign(0, Action::ConfirmAdministrators)?;
        match steward.consult().await?.agent.send(&signed).await? {
            CommandResult::Unconfirmed(nodes) => Ok(nodes),
            _ => bail!("the node's answer does not fit"),
        }
    };
    let nodes = match ask.await {
        // Whoever has ended their own key can no longer ask.
        Err(error) if !done.is_empty() && kind_of(&error) == Some(CommandErrorKind::Forbidden) => {
            remark(
                "Your key has lost its rights. Have an administrator run `troika admin confirm`.",
            );
            return Ok(());
        }
        nodes => nodes.with_context(|| format!("{done} Cannot tell whether every node knows"))?,
    };
    let nodes: Vec<_> = nodes.iter().map(|node| format!("node {node}")).collect();
    ensure!(
        nodes.is_empty(),
        "{}",
        format!(
            "{done} The removal of a key is not complete: {} cannot show the present list of administrators, and may still obey an earlier one. Bring it back or replace it, and then run `troika admin confirm`.",
            nodes.join(" and ")
        )
        .trim_start()
    );
    Ok(())
}
