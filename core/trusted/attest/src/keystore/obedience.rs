//! Whose commands a node takes, and the orders that it follows without a quorum.

use troika_api::{
    AccessConfig, Action, Command, MembershipState, Rights, SignedCommand, Versioned,
};
use troika_platform::is_signed_by;

use super::{Keystore, SealedMembership};
use crate::{ClusterConfig, Error, policy};

/// How far ahead of a node an order may be, so that none can use the serials up.
const SERIAL_STEP_MAX: u64 = 1_000_000;

pub struct Authorized {
    pub signed: SignedCommand,
    pub command: Command,
    /// The signer's name.
    pub by: String,
}

impl Keystore {
    pub fn authorize(&self, signed: &SignedCommand) -> Result<Authorized, Error> {
        if !is_signed_by(&signed.administrator, signed.digest(), &signed.signature) {
            return Err(Error::Unsigned);
        }
        let ruled = matches!(self.standing(), MembershipState::Member | MembershipState::Removed);
        let enrolment = self.enrolment().filter(|_| ruled);
        let holder = match enrolment {
            Some(enrolment) => enrolment.government.statutes.holder(&signed.administrator),
            None => {
                (self.lasting.claimer == Some(signed.administrator)).then_some(("", Rights::Admin))
            }
        };
        let (by, rights) = holder.ok_or(Error::NotAdministrator)?;
        let command: Command = serde_json::from_str(&signed.text)
            .map_err(|error| Error::NoCommand(error.to_string()))?;
        if command.cluster != enrolment.map(|enrolment| enrolment.lineage.cluster()) {
            return Err(Error::OtherCluster);
        }
        if rights < command.action.rights_needed() {
            return Err(Error::ReadOnly(by.to_owned()));
        }
        if command.serial.saturating_sub(enrolment.map_or(0, |one| one.government.latest_serial()))
            > SERIAL_STEP_MAX
        {
            return Err(Error::Malformed("serial"));
        }
        Ok(Authorized { signed: signed.clone(), command, by: by.to_owned() })
    }

    /// From an administrator or through a peer.
    pub fn take_order(&mut self, signed: &SignedCommand) -> Result<(), Error> {
        let Authorized { command: Command { serial, action, .. }, .. } = self.authorize(signed)?;
        let enrolment = self.lasting.enrolment.as_mut().filter(|one| one.secrets.is_some());
        let SealedMembership { lineage, government, .. } = enrolment.ok_or(Error::NoMember)?;
        let AccessConfig { policy, addresses, .. } = &mut government.statutes;
        match action {
            Action::SetAddresses(directory) => replace(addresses, serial, directory, signed),
            Action::SetPolicy { policy: new, .. } => {
                policy::validate(&new, lineage.charter.mode)?;
                replace(policy, serial, new, signed)
            }
            _ => Err(Error::NoOrder),
        }
    }

    /// One that a vote or a term gave. Of what was sealed only later orders stand, and those are checked
    /// again: their signers may be gone, and a revoked release may have forged them.
    pub fn adopt(&mut self, government: ClusterConfig) {
        let Some(enrolment) = &mut self.lasting.enrolment else { return };
        let AccessConfig { policy, addresses, .. } =
            std::mem::replace(&mut enrolment.government, government).statutes;
        for order in [policy.order, addresses.order].iter().flatten() {
            self.take_order(order).ok();
        }
    }
}

fn replace<T>(
    dated: &mut Versioned<T>,
    serial: u64,
    value: T,
    signed: &SignedCommand,
) -> Result<(), Error> {
    if serial > dated.serial {
        *dated = Versioned { serial, value, order: Some(signed.clone()) };
    }
    match dated.order.as_ref() == Some(signed) {
        true => Ok(()),
        false => Err(Error::Stale { offered: serial, in_force: dated.serial }),
    }
}
