//! Opening a letter and answering it, and the commands for a node that is no member.

use anyhow::Context;
use troika_api::{
    Action, Blob, CommandError, CommandResult, Overview, SealedCommand, SignedCommand,
};
use troika_attest::{Error, SharedKeystore};
use troika_control::messages::{AgentSecret, Reply};
use troika_control::sealed_command::{self, SessionKey};

use crate::changes;

pub(crate) fn open(
    keeper: &SharedKeystore,
    letter: &SealedCommand,
) -> anyhow::Result<(Result<SignedCommand, CommandError>, SessionKey)> {
    let opened = sealed_command::open(&keeper.vault().exchange_key, letter);
    let (json, correspondence) = opened.context("the letter is not for this start of this node")?;
    let signed = serde_json::from_slice(&json)
        .map_err(|error| CommandError::forbidden(format!("that is no signed command: {error}")));
    Ok((signed, correspondence))
}

pub(crate) fn close(
    correspondence: &SessionKey,
    outcome: Result<CommandResult, CommandError>,
) -> anyhow::Result<Reply> {
    let kind = outcome.as_ref().err().map(|refusal| refusal.kind);
    let json = serde_json::to_vec(&outcome.unwrap_or_else(CommandResult::Refused))?;
    Ok(Reply::SealedCommand(correspondence.answer(&json)?, kind))
}

/// The secret goes back sealed, so a letter that someone else sends again gets them nothing.
pub(crate) fn disclose(
    action: &Action,
    secret: AgentSecret,
) -> Result<CommandResult, CommandError> {
    match (action, secret) {
        (Action::Status { .. }, AgentSecret::Ticket(ticket)) => {
            Ok(CommandResult::Session { ticket })
        }
        (Action::Status { .. }, AgentSecret::Logs(lines)) => Ok(CommandResult::Logs(lines)),
        _ => Err(CommandError::forbidden("only a `status` command signs in")),
    }
}

pub fn answer(
    keeper: &SharedKeystore,
    letter: &SealedCommand,
    secret: Option<AgentSecret>,
) -> anyhow::Result<Reply> {
    let (signed, correspondence) = open(keeper, letter)?;
    close(&correspondence, signed.and_then(|signed| obey(keeper, &signed, secret)))
}

fn obey(
    keeper: &SharedKeystore,
    signed: &SignedCommand,
    secret: Option<AgentSecret>,
) -> Result<CommandResult, CommandError> {
    let command = keeper.vault().authorize(signed)?.command;
    if let Some(secret) = secret {
        return disclose(&command.action, secret);
    }
    match command.action {
        Action::Status { .. } => {
            Ok(CommandResult::Status(Box::new(Overview { node: None, cluster: None })))
        }
        Action::Found(draft) => {
            changes::check_name(&draft.administrator_name)?;
            changes::check_addresses(
                &draft.addresses,
                draft.members.iter().map(|one| one.identity.node_key),
            )?;
            changes::check_policy_size(&draft.policy)?;
            let lineage = keeper.vault().found(*draft, signed.administrator)?;
            Ok(CommandResult::Founded(Blob::of(&lineage)))
        }
        Action::Join { lineage, addresses, certificate_chain_pem } => {
            let lineage = lineage.decode().or(Err(Error::Malformed("lineage")))?;
            changes::check_addresses(&addresses, [])?;
            keeper.change(|vault| vault.join(lineage, addresses, certificate_chain_pem))?;
            Ok(CommandResult::Done)
        }
        _ => Err(Error::NoMember.into()),
    }
}
