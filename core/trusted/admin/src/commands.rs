//! What a member does with a signed command.

use tokio::task::spawn_local;
use troika_api::{
    Action, ClusterStatus, Command, CommandError, CommandErrorKind, CommandResult, Overview, RISK,
    SignedCommand,
};
use troika_attest::{Authorized, ClusterConfig, Error};
use troika_control::messages::AgentSecret;
use troika_operations::admin::{AuditEvent, Operation};
use troika_runtime::agent;
use troika_wire::epoch::ForcedStart;
use troika_wire::health::Phase;

use crate::{AdminService, changes, unsealing};

pub(crate) fn restart_soon() {
    spawn_local(async {
        tokio::time::sleep(agent::LAST_WORDS).await;
        agent::restart()
    });
}

impl AdminService {
    pub(crate) async fn obey(
        &self,
        signed: &SignedCommand,
        secret: Option<AgentSecret>,
    ) -> Result<CommandResult, CommandError> {
        // Its signer may have been added or removed a moment ago.
        let has_quorum = self.try_to_follow().await?;
        let authorized = self.keeper.vault().authorize(signed)?;
        let needs_no_quorum = matches!(
            authorized.command.action,
            Action::SetAddresses(_)
                | Action::SetPolicy { without_quorum: true, .. }
                | Action::StartWithout { .. }
        );
        if !has_quorum && (needs_no_quorum || secret.is_some()) {
            self.ask_peers_about(&authorized).await?;
        }
        if let Some(secret) = secret {
            return unsealing::disclose(&authorized.command.action, secret);
        }
        match &authorized.command.action {
            Action::Status { fresh } => {
                if *fresh {
                    self.amend(async |_| Ok(())).await?;
                }
                // In the same turn as the status is read, so the two are of one government.
                self.keeper.vault().authorize(signed)?;
                let (node, cluster) = (Some(self.standing.status()?), Some(self.cluster_status()));
                Ok(CommandResult::Status(Box::new(Overview { node, cluster })))
            }
            Action::Audit { before } => {
                self.amend(async |_| Ok(())).await?;
                let before = before.unwrap_or(u64::MAX);
                let entries = self.read_audit(Operation::Audit { before }).await;
                self.authorize_by_vote(signed).await.and(entries).map(CommandResult::Audit)
            }
            Action::Activity { after } => {
                let mut activity = self.standing.activity(*after);
                // Those are users' names of pages and keys.
                if !(has_quorum && self.try_to_follow().await?) {
                    activity.cache.most_missed.clear();
                }
                self.keeper.vault().authorize(signed)?;
                Ok(CommandResult::Activity(Box::new(activity)))
            }
            Action::ConfirmAdministrators => {
                let nodes = self.unconfirmed_nodes().await;
                self.authorize_by_vote(signed).await.and(nodes).map(CommandResult::Unconfirmed)
            }
            Action::Site(command) => {
                self.obey_for_sites(signed, command).await.map(CommandResult::Site)
            }
            Action::Found(_) | Action::Join { .. } => Err(Error::AlreadyMember.into()),
            Action::SetAddresses(directory) => {
                changes::check_addresses(directory, self.member.term.nodes.iter().copied())?;
                self.take_order(signed)
            }
            Action::SetPolicy { policy, without_quorum: true } => {
                changes::check_policy_size(policy)?;
                self.take_order(signed)
            }
            Action::StartWithout { absent, state_hash, risk } => {
                let waiver = ForcedStart { absent: absent.clone(), state_hash: *state_hash };
                self.start_without(waiver, risk, &authorized).await
            }
            Action::Restore { first, pieces } => {
                self.authorize_by_vote(signed).await?;
                self.restore(*first, pieces).await
            }
            Action::Backup => {
                self.change(signed).await?;
                let (ticket, header) = self.begin_requested_backup().await?;
                Ok(CommandResult::Backup { ticket, header })
            }
            Action::Restart => {
                self.change(signed).await?;
                restart_soon();
                Ok(CommandResult::Done)
            }
            Action::Update { root } => {
                let ticket = hex::encode(troika_platform::random::<16>().map_err(Error::from)?);
                self.change(signed).await?;
                agent::permit_update(ticket.clone(), *root);
                Ok(CommandResult::Update { ticket })
            }
            _ => self.change(signed).await,
        }
    }

    /// Peers pass an order on, so anyone may have a copy. That must get nothing.
    fn take_order(&self, signed: &SignedCommand) -> Result<CommandResult, CommandError> {
        let statutes = self.known().statutes;
        if [statutes.policy.order, statutes.addresses.order].contains(&Some(signed.clone())) {
            return Err(repeated());
        }
        Ok(self.keeper.change(|vault| vault.take_order(signed)).map(|()| CommandResult::Done)?)
    }

    async fn change(&self, signed: &SignedCommand) -> Result<CommandResult, CommandError> {
        self.amend(async |bill| {
            let Authorized { command, by, .. } = self.use_serial(&mut bill.government, signed)?;
            let (what, outcome) = self.draft(bill, command.action, signed).await?;
            bill.deed = Some(AuditEvent { by, what, command: Some(signed.digest()) });
            Ok(outcome)
        })
        .await
    }

    /// It authorizes again, by the government that has just been read and that the change must follow.
    pub(crate) fn use_serial(
        &self,
        government: &mut ClusterConfig,
        signed: &SignedCommand,
    ) -> Result<Authorized, CommandError> {
        let authorized = self.keeper.vault().authorize(signed)?;
        let serial = authorized.command.serial;
        if government.last_command == Some(signed.digest()) {
            return Err(repeated());
        }
        if serial != government.serial + 1 {
            return Err(Error::Stale { offered: serial, in_force: government.serial }.into());
        }
        (government.serial, government.last_command) = (serial, Some(signed.digest()));
        Ok(authorized)
    }

    fn cluster_status(&self) -> ClusterStatus {
        let government = self.known();
        let (serial, term) = (government.latest_serial(), &self.member.term);
        let ClusterConfig { level, statutes, restoring, possessions, .. } = government;
        ClusterStatus {
            id: self.member.cluster,
            serial,
            term: term.number,
            nodes: term.nodes.clone(),
            protocol: self.member.roster.protocol(),
            settings: term.settings,
            level,
            owner_token: self.member.secrets.owner_token,
            statutes,
            restoring,
            certificate: possessions.certificate.map(|(summary, _)| summary),
            acme_failure: possessions.acme.as_ref().and_then(|acme| acme.failure.clone()),
            acme_account: possessions.acme.as_ref().and_then(|acme| self.acme_account(acme)),
            acme: possessions.acme.filter(|acme| acme.is_on()).map(|acme| acme.settings),
            schedule: possessions.schedule,
        }
    }

    async fn start_without(
        &self,
        waiver: ForcedStart,
        risk: &str,
        authorized: &Authorized,
    ) -> Result<CommandResult, CommandError> {
        let Authorized { signed, command: Command { serial, .. }, by } = authorized;
        let (status, term) = (self.standing.status()?, &self.member.term);
        if risk != RISK {
            return Err(CommandError::invalid(format!("the order must state its risk: {RISK}")));
        }
        if *serial <= self.known().serial {
            return Err(Error::Stale { offered: *serial, in_force: self.known().serial }.into());
        }
        let quorum = self.member.roster.protocol().all_but_faulty(term.nodes.len());
        if waiver.absent.is_empty() || waiver.absent.len() + quorum > term.nodes.len() {
            return Err(CommandError::invalid(format!(
                "{} of the {} nodes must take part",
                quorum,
                term.nodes.len()
            )));
        }
        // It may well be heard: a node that answers and never signs holds up a cold start too.
        if waiver.absent.iter().any(|node| *node == status.node || node.index() >= term.nodes.len())
        {
            return Err(CommandError::invalid("only other nodes of this cluster can be absent"));
        }
        if status.phase == Phase::Voting && self.standing.govern(Operation::Consult).await.is_ok() {
            return Err(CommandError::invalid("the cluster has a quorum, and needs no such order"));
        }
        if let Some(hash) = waiver.state_hash {
            let absent: Vec<_> = waiver.absent.iter().map(ToString::to_string).collect();
            let what = format!(
                "started the cluster without node {}, from state {}",
                absent.join(" and "),
                hex::encode(hash.0)
            );
            self.unlogged.replace(Some((
                *serial,
                signed.administrator,
                AuditEvent { by: by.clone(), what, command: Some(signed.digest()) },
            )));
        }
        self.standing.waive(waiver);
        Ok(CommandResult::Done)
    }
}

fn repeated() -> CommandError {
    CommandError::new(CommandErrorKind::Repeated, "this command has been carried out already")
}
