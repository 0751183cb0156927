//! `troika admin` and `troika recovery`.

use std::path::PathBuf;

use clap::Subcommand;
use serde_json::json;
use troika_api::{Action, Administrator, PublicKey, Rights};

use super::table;
use crate::attest::digest;
use crate::authority::keep_administrator;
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
            setting.steward()?.order(Action::SetAdministrator(administrator.clone())).await?;
            let kind = if read_only { "a read-only" } else { "an" };
            setting.show(
                &administrator,
                format_args!("{} is {kind} administrator.", administrator.name),
            )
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
            setting.steward()?.order(Action::RemoveAdministrator(name.clone())).await?;
            setting.show(
                &json!({ "removed": name }),
                format_args!("{name} is no administrator any more."),
            )
        }
    }
}

pub async fn recovery(
    setting: &Setting<'_>,
    Recovery::Create(split): Recovery,
) -> anyhow::Result<()> {
    let paths = shares::create(&mut setting.steward()?, split).await?;
    setting.show(&json!({ "shares": paths }), shares::advice(&paths))
}
