//! Authorizes signed commands, and applies those that need no quorum.

use troika_api::{
    AccessConfig, AdminAction, AdminCommand, AdminRights, MembershipState, SignedCommand, Versioned,
};
use troika_platform::is_signed_by;

use super::{Keystore, SealedMembership};
use crate::{AttestError, ClusterConfig, Result, policy};

/// How far a command's serial may be ahead of the node's, so that no command exhausts the serials.
const SERIAL_STEP_MAX: u64 = 1_000_000;

pub struct AuthorizedCommand {
    pub signed: SignedCommand,
    pub command: AdminCommand,
    /// The signer's name.
    pub by: String,
}

impl Keystore {
    pub fn authorize(&self, signed: &SignedCommand) -> Result<AuthorizedCommand> {
        if !is_signed_by(&signed.administrator, signed.digest(), &signed.signature) {
            return Err(AttestError::Unsigned);
        }
        let has_joined =
            matches!(self.membership_state(), MembershipState::Member | MembershipState::Removed);
        let membership = self.membership().filter(|_| has_joined);
        let holder = match membership {
            Some(membership) => membership.config.access.holder(&signed.administrator),
            None => (self.sealed_state.claimer == Some(signed.administrator))
                .then_some(("", AdminRights::Admin)),
        };
        let (by, rights) = holder.ok_or(AttestError::NotAdministrator)?;
        let command: AdminCommand = serde_json::from_str(&signed.text)
            .map_err(|error| AttestError::MalformedCommand(error.to_string()))?;
        if command.cluster != membership.map(|membership| membership.history.cluster()) {
            return Err(AttestError::OtherCluster);
        }
        if rights < command.action.rights_needed() {
            return Err(AttestError::ReadOnly(by.to_owned()));
        }
        let latest = membership.map_or(0, |one| one.config.latest_serial());
        if command.serial.saturating_sub(latest) > SERIAL_STEP_MAX {
            return Err(AttestError::Malformed("serial"));
        }
        Ok(AuthorizedCommand { signed: signed.clone(), command, by: by.to_owned() })
    }

    /// Applies a policy or address command, sent by an administrator or gossiped by a peer.
    pub fn apply_without_quorum(&mut self, signed: &SignedCommand) -> Result<()> {
        let AdminCommand { serial, action, .. } = self.authorize(signed)?.command;
        let membership = self.sealed_state.membership.as_mut().filter(|one| one.secrets.is_some());
        let SealedMembership { history, config, .. } = membership.ok_or(AttestError::NotMember)?;
        let AccessConfig { policy, addresses, .. } = &mut config.access;
        match action {
            AdminAction::SetAddresses(directory) => replace(addresses, serial, directory, signed),
            AdminAction::SetPolicy { policy: new, .. } => {
                policy::validate(&new, history.genesis.mode)?;
                replace(policy, serial, new, signed)
            }
            _ => Err(AttestError::NeedsQuorum),
        }
    }

    /// Adopts a config from a vote or a new term. Of the sealed config, only later quorumless
    /// commands are kept, and they are authorized again: their signers may have been removed, and a
    /// revoked release may have forged them.
    pub fn adopt_config(&mut self, config: ClusterConfig) {
        let Some(membership) = &mut self.sealed_state.membership else { return };
        let AccessConfig { policy, addresses, .. } =
            std::mem::replace(&mut membership.config, config).access;
        for command in [policy.order, addresses.order].iter().flatten() {
            self.apply_without_quorum(command).ok();
        }
    }
}

fn replace<T>(
    versioned: &mut Versioned<T>,
    serial: u64,
    value: T,
    signed: &SignedCommand,
) -> Result<()> {
    if serial > versioned.serial {
        *versioned = Versioned { serial, value, order: Some(signed.clone()) };
    }
    match versioned.order.as_ref() == Some(signed) {
        true => Ok(()),
        false => Err(AttestError::Stale { offered: serial, in_force: versioned.serial }),
    }
}
