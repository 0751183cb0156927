//! Decrypts sealed commands, encrypts their replies, and executes commands on a non-member node.

use anyhow::Context;
use troika_api::{
    AdminAction, Blob, CommandError, CommandResult, Overview, SealedCommand, SignedCommand,
};
use troika_attest::{AttestError, SharedKeystore};
use troika_control::messages::{AgentSecret, CompartmentReply};
use troika_control::sealed_command::{self, SessionKey};

use crate::{Result, changes};

pub(crate) fn open(
    keystore: &SharedKeystore,
    sealed_command: &SealedCommand,
) -> anyhow::Result<(Result<SignedCommand>, SessionKey)> {
    let opened = sealed_command::open(&keystore.lock().exchange_key, sealed_command);
    let (json, session_key) = opened
        .context("the command was encrypted for another node, or before this node restarted")?;
    let signed = serde_json::from_slice(&json)
        .map_err(|error| CommandError::forbidden(format!("that is not a signed command: {error}")));
    Ok((signed, session_key))
}

pub(crate) fn seal_reply(
    session_key: &SessionKey,
    outcome: Result<CommandResult>,
) -> anyhow::Result<CompartmentReply> {
    let kind = outcome.as_ref().err().map(|error| error.kind);
    let json = serde_json::to_vec(&outcome.unwrap_or_else(CommandResult::Refused))?;
    Ok(CompartmentReply::SealedCommand(session_key.seal_result(&json)?, kind))
}

/// The reply is encrypted, so someone who replays the sealed command does not learn the secret.
pub(crate) fn disclose_secret(action: &AdminAction, secret: AgentSecret) -> Result<CommandResult> {
    match (action, secret) {
        (AdminAction::Status { .. }, AgentSecret::Ticket(ticket)) => {
            Ok(CommandResult::Session { ticket })
        }
        (AdminAction::Status { .. }, AgentSecret::Logs(lines)) => Ok(CommandResult::Logs(lines)),
        _ => Err(CommandError::forbidden("only a `status` command signs in")),
    }
}

pub fn handle_non_member_command(
    keystore: &SharedKeystore,
    sealed_command: &SealedCommand,
    secret: Option<AgentSecret>,
) -> anyhow::Result<CompartmentReply> {
    let (signed, session_key) = open(keystore, sealed_command)?;
    seal_reply(&session_key, signed.and_then(|signed| execute(keystore, &signed, secret)))
}

fn execute(
    keystore: &SharedKeystore,
    signed: &SignedCommand,
    secret: Option<AgentSecret>,
) -> Result<CommandResult> {
    let command = keystore.lock().authorize(signed)?.command;
    if let Some(secret) = secret {
        return disclose_secret(&command.action, secret);
    }
    match command.action {
        AdminAction::Status { .. } => {
            Ok(CommandResult::Status(Box::new(Overview { node: None, cluster: None })))
        }
        AdminAction::Bootstrap(spec) => {
            changes::check_name(&spec.administrator_name)?;
            let members = spec.members.iter().map(|one| one.identity.node_key);
            changes::check_addresses(&spec.addresses, members)?;
            changes::check_policy_size(&spec.policy)?;
            let history = keystore.lock().bootstrap(*spec, signed.administrator)?;
            Ok(CommandResult::Bootstrapped(Blob::encode(&history)))
        }
        AdminAction::Join { history, addresses, certificate_chain_pem } => {
            let history = history.decode().or(Err(AttestError::Malformed("lineage")))?;
            changes::check_addresses(&addresses, [])?;
            keystore.update(|inner| inner.join(history, addresses, certificate_chain_pem))?;
            Ok(CommandResult::Done)
        }
        _ => Err(AttestError::NotMember.into()),
    }
}
