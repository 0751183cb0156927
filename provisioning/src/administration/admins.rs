//! `troika admin` and `troika recovery`.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::Subcommand;
use serde_json::json;
use troika_api::{
    AdminAction, AdminRights, Administrator, CommandErrorKind, CommandResult, PublicKey,
};

use crate::attest::parse_digest;
use crate::shares::{self, SharingScheme};
use crate::{AdminClient, CliContext, MemberStatus, error_kind, print_note, table};

#[derive(Subcommand)]
pub enum AdminsCommand {
    /// Print the public key of a key file. If the file does not exist, create a new key in it
    Key { file: PathBuf },
    /// Add an administrator, or give one a new key or role
    Add {
        name: String,
        /// The public key, as `troika admin key` prints it
        #[arg(value_parser = parse_digest)]
        public_key: troika_wire::Digest,
        /// Allow viewing the status and the audit log, but no changes
        #[arg(long)]
        read_only: bool,
    },
    /// List the administrators
    List,
    /// Remove an administrator
    Remove { name: String },
    /// Check that every node has the current list of administrators, so that removed keys work
    /// nowhere
    Confirm,
}

#[derive(Subcommand)]
pub enum RecoveryCommand {
    /// Create new shares. The old shares then only open backups that were made before
    Create(SharingScheme),
}

pub async fn run(context: &CliContext, command: AdminsCommand) -> Result<()> {
    match command {
        AdminsCommand::Key { file } => {
            let key = context.read_or_create_key(&file)?.public()?;
            context.show(&json!({ "key": key }), key)
        }
        AdminsCommand::Add { name, public_key, read_only } => {
            let role = if read_only { AdminRights::ReadOnly } else { AdminRights::Admin };
            let administrator = Administrator { name, key: PublicKey(public_key.0), role };
            let (mut admin, mut reduces_rights) = (context.admin_client()?, false);
            let make_action = async |seen: &mut MemberStatus| {
                let mut before = seen.cluster.access.administrators.iter();
                reduces_rights = before.any(|old| {
                    old.name == administrator.name
                        && (old.key != administrator.key || old.role > role)
                });
                Ok(AdminAction::SetAdministrator(administrator.clone()))
            };
            admin.execute_with(make_action).await?;
            let kind = if read_only { "a read-only" } else { "an" };
            let done = format!("{} is {kind} administrator.", administrator.name);
            if reduces_rights {
                confirm(&mut admin, &done).await?;
            }
            context.show(&administrator, done)
        }
        AdminsCommand::List => {
            let administrators =
                context.admin_client()?.voted_status().await?.cluster.access.administrators;
            let row = |Administrator { name, key, role }: &Administrator| {
                let role = if *role == AdminRights::Admin { "admin" } else { "read-only" };
                vec![name.clone(), role.to_owned(), key.to_string()]
            };
            context.show(&administrators, table(administrators.iter().map(row)))
        }
        AdminsCommand::Remove { name } => {
            let mut admin = context.admin_client()?;
            admin.execute(AdminAction::RemoveAdministrator(name.clone())).await?;
            let done = format!("{name} is no longer an administrator.");
            confirm(&mut admin, &done).await?;
            context.show(&json!({ "removed": name }), done)
        }
        AdminsCommand::Confirm => {
            confirm(&mut context.admin_client()?, "").await?;
            context
                .show(&json!({ "confirmed": true }), "Every node has the list of administrators.")
        }
    }
}

pub async fn recovery(
    context: &CliContext,
    RecoveryCommand::Create(split): RecoveryCommand,
) -> Result<()> {
    let mut admin = context.admin_client()?;
    let paths = shares::create(&mut admin, split).await?;
    confirm(&mut admin, &shares::advice(&paths)).await?;
    context.show(&json!({ "shares": paths }), shares::advice(&paths))
}

/// A node that has missed a removal could cold-start with a rolled-back node, from a state in which
/// the key is still valid.
async fn confirm(admin: &mut AdminClient, done: &str) -> Result<()> {
    let unknown = format!("{done} Cannot tell whether every node has this change");
    let nodes = match admin.read(AdminAction::ConfirmAdministrators).await {
        Ok(CommandResult::Unconfirmed(nodes)) => nodes,
        Ok(_) => bail!("{unknown}: the node sent an unexpected response"),
        // An administrator who removed their own key can no longer send this request.
        Err(error)
            if !done.is_empty() && error_kind(&error) == Some(CommandErrorKind::Forbidden) =>
        {
            print_note(
                "Your key has lost its rights. Have an administrator run `troika admin confirm`.",
            );
            return Ok(());
        }
        Err(error) => return Err(error.context(unknown)),
    };
    let nodes: Vec<_> = nodes.iter().map(|node| format!("node {node}")).collect();
    let incomplete = format!(
        "{done} The removal of a key is not complete: {} has not confirmed the current list of administrators, and may still use an earlier one. Bring it back or replace it, and then run `troika admin confirm`.",
        nodes.join(" and ")
    );
    ensure!(nodes.is_empty(), "{}", incomplete.trim_start());
    Ok(())
}
