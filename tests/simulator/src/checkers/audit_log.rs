//! Checks the administrators' commands by replaying the audit log on a model of the config.

use std::collections::BTreeSet;

use troika_api::{AdminAction, AdminCommand, AuditEntry, SignedCommand};
use troika_attest::ClusterConfig;

use super::Violation;

#[derive(Clone)]
pub struct SentCommand {
    pub signed: SignedCommand,
    pub command: AdminCommand,
    /// A node has reported that the command was executed.
    pub is_acknowledged: bool,
}

/// `log` is the whole audit log, latest first, and `last` is the config that it led to.
pub fn check_audit_log(
    first: &ClusterConfig,
    commands: &[SentCommand],
    log: &[AuditEntry],
    last: &ClusterConfig,
) -> Result<(), Violation> {
    let (mut access, mut logged, mut highest) = (first.access.clone(), BTreeSet::new(), 0);
    for entry in log.iter().rev() {
        let violation = |property, why| Err(Violation::new(property, format!("{why}: {entry:?}")));
        let Some(sent) = commands.iter().find(|one| Some(one.signed.digest()) == entry.command)
        else {
            return violation("authorization", "nobody signed this command");
        };
        let AdminCommand { serial, action, .. } = sent.command.clone();
        if !logged.insert(sent.signed.digest()) {
            return violation("no replay", "a command took effect twice");
        }
        // A command that needs no quorum may be logged after later commands of other kinds.
        if serial <= if needs_quorum(&action) { highest } else { access.policy.serial } {
            return violation("no replay", "a command took effect after a later one");
        }
        if !access.may_change(&sent.signed.administrator) {
            return violation("authorization", "a removed administrator's command took effect");
        }
        highest = highest.max(serial);
        match action {
            AdminAction::SetAdministrator(new) => {
                access.administrators.retain(|one| one.name != new.name);
                access.administrators.push(new);
            }
            AdminAction::RemoveAdministrator(name) => {
                access.administrators.retain(|one| one.name != name)
            }
            AdminAction::SetPolicy { policy: value, .. } => {
                access.policy =
                    troika_api::Versioned { serial, value, order: Some(sent.signed.clone()) }
            }
            _ => {}
        }
    }
    // A command that needs no quorum is dropped if it is replaced, or its signer removed, first.
    let must_be_logged =
        |one: &&SentCommand| one.is_acknowledged && needs_quorum(&one.command.action);
    if let Some(lost) =
        commands.iter().filter(must_be_logged).find(|one| !logged.contains(&one.signed.digest()))
    {
        return Err(Violation::new(
            "audit",
            format!("{:?} is acknowledged but not logged", lost.command),
        ));
    }
    if (&access, highest) != (&last.access, last.serial) {
        return Err(Violation::new(
            "audit",
            format!("the log leads to {access:?}, not to {last:?}"),
        ));
    }
    Ok(())
}

fn needs_quorum(action: &AdminAction) -> bool {
    !matches!(action, AdminAction::SetPolicy { without_quorum: true, .. })
}
