//! Opening a letter and answering it, and the commands for a node that is no member.

use anyhow::Context;
use troika_api::{Action, Blob, Letter, Outcome, Overview, Refusal, SignedCommand};
use troika_attest::{Error, Keeper};
use troika_control::letters::{self, Correspondence};
use troika_control::messages::{AgentSecret, Reply};

use crate::changes;

pub(crate) fn open(
    keeper: &Keeper,
    letter: &Letter,
) -> anyhow::Result<(Result<SignedCommand, Refusal>, Correspondence)> {
    let opened = letters::open(&keeper.vault().exchange_key, letter);
    let (json, correspondence) = opened.context("the letter is not for this start of this node")?;
    let signed = serde_json::from_slice(&json)
        .map_err(|error| Refusal::forbidden(format!("that is no signed command: {error}")));
    Ok((signed, correspondence))
}

pub(crate) fn close(
    correspondence: &Correspondence,
    outcome: Result<Outcome, Refusal>,
) -> anyhow::Result<Reply> {
    let kind = outcome.as_ref().err().map(|refusal| refusal.kind);
    let json = serde_json::to_vec(&outcome.unwrap_or_else(Outcome::Refused))?;
    Ok(Reply::Letter(correspondence.answer(&json)?, kind))
}

/// The secret goes back sealed, so a letter that someone else sends again gets them nothing.
pub(crate) fn disclose(action: &Action, secret: AgentSecret) -> Result<Outcome, Refusal> {
    match (action, secret) {
        (Action::Status { .. }, AgentSecret::Ticket(ticket)) => Ok(Outcome::Session { ticket }),
        (Action::Status { .. }, AgentSecret::Logs(lines)) => Ok(Outcome::Logs(lines)),
        _ => Err(Refusal::forbidden("only a `status` command signs in")),
    }
}

pub fn answer(
    keeper: &Keeper,
    letter: &Letter,
    secret: Option<AgentSecret>,
) -> anyhow::Result<Reply> {
    let (signed, correspondence) = open(keeper, letter)?;
    close(&correspondence, signed.and_then(|signed| obey(keeper, &signed, secret)))
}

fn obey(
    keeper: &Keeper,
    signed: &SignedCommand,
    secret: Option<AgentSecret>,
) -> Result<Outcome, Refusal> {
    let command = keeper.vault().authorize(signed)?.command;
    if let Some(secret) = secret {
        return disclose(&command.action, secret);
    }
    match command.action {
        Action::Status { .. } => {
            Ok(Outcome::Status(Box::new(Overview { node: None, cluster: None })))
        }
        Action::Found(draft) => {
            changes::check_name(&draft.administrator_name)?;
            changes::check_addresses(
                &draft.addresses,
                draft.members.iter().map(|one| one.identity.node_key),
            )?;
            changes::check_policy_size(&draft.policy)?;
            let lineage = keeper.vault().found(*draft, signed.administrator)?;
            Ok(Outcome::Founded(Blob::of(&lineage)))
        }
        Action::Join { lineage, addresses, certificate_chain_pem } => {
            let lineage = lineage.decode().or(Err(Error::Malformed("lineage")))?;
            changes::check_addresses(&addresses, [])?;
            keeper.change(|vault| vault.join(lineage, addresses, certificate_chain_pem))?;
            Ok(Outcome::Done)
        }
        _ => Err(Error::NoMember.into()),
    }
}
