//! What a member does with a signed command.

use std::time::Duration;

use tokio::task::spawn_local;
use troika_api::{
    Action, AuditEntry, ClusterStatus, Command, Outcome, Overview, RISK, Refusal, RefusalKind,
    SignedCommand,
};
use troika_attest::{Authorized, Error, Government, date};
use troika_runtime::agent;
use troika_wire::epoch::Waiver;
use troika_wire::governance::{Answer, Deed, Operation};
use troika_wire::health::Phase;

use crate::office::{system_time, unexpected};
use crate::{Office, changes};

pub(crate) fn restart_soon() {
    spawn_local(async {
        tokio::time::sleep(agent::LAST_WORDS).await;
        agent::restart()
    });
}

impl Office {
    pub(crate) async fn obey(&self, signed: &SignedCommand) -> Result<Outcome, Refusal> {
        // Its signer may have been added or removed a moment ago.
        if self.standing.status()?.phase == Phase::Voting {
            tokio::time::timeout(Duration::from_millis(500), self.follow()).await.ok();
        }
        let authorized = self.keeper.vault().authorize(signed)?;
        match &authorized.command.action {
            Action::Status { fresh } => {
                if *fresh {
                    self.amend(async |_| Ok(())).await?;
                }
                let (node, cluster) = (Some(self.standing.status()?), Some(self.cluster_status()));
                Ok(Outcome::Status(Box::new(Overview { node, cluster })))
            }
            Action::Audit { before } => self.audit(before.unwrap_or(u64::MAX)).await,
            Action::Activity { after } => {
                Ok(Outcome::Activity(Box::new(self.standing.activity(*after))))
            }
            Action::Site(command) => {
                if self.standing.site_deed(command)?.is_some() {
                    self.change(signed).await?;
                }
                self.standing.obey(command.clone()).await.map(Outcome::Site)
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
                let waiver = Waiver { absent: absent.clone(), state_hash: *state_hash };
                self.start_without(waiver, risk, &authorized).await
            }
            Action::Restore { first, pieces } => self.restore(*first, pieces).await,
            Action::Backup => {
                self.change(signed).await?;
                let (ticket, header) = self.begin_requested_backup().await?;
                Ok(Outcome::Backup { ticket, header })
            }
            Action::Restart => {
                self.change(signed).await?;
                restart_soon();
                Ok(Outcome::Done)
            }
            Action::Update { root } => {
                let ticket = hex::encode(troika_platform::random::<16>().map_err(Error::from)?);
                self.change(signed).await?;
                agent::permit_update(ticket.clone(), *root);
                Ok(Outcome::Update { ticket })
            }
            _ => self.change(signed).await,
        }
    }

    fn take_order(&self, signed: &SignedCommand) -> Result<Outcome, Refusal> {
        Ok(self.keeper.change(|vault| vault.take_order(signed)).map(|()| Outcome::Done)?)
    }

    async fn change(&self, signed: &SignedCommand) -> Result<Outcome, Refusal> {
        self.amend(async |bill| {
            // Again, by the government that the amendment must follow.
            let Authorized { command: Command { serial, action, .. }, by, .. } =
                self.keeper.vault().authorize(signed)?;
            check_serial(&bill.government, serial, signed)?;
            (bill.government.serial, bill.government.last_command) =
                (serial, Some(signed.digest()));
            let (what, outcome) = self.draft(bill, action, signed).await?;
            bill.deed = Some(Deed { by, what, command: Some(signed.digest()) });
            Ok(outcome)
        })
        .await
    }

    fn cluster_status(&self) -> ClusterStatus {
        let government = self.known();
        let (serial, term) = (government.latest_serial(), &self.member.term);
        let Government { level, statutes, restoring, possessions, .. } = government;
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
            acme: possessions.acme.map(|acme| acme.settings),
            schedule: possessions.schedule,
        }
    }

    async fn audit(&self, before: u64) -> Result<Outcome, Refusal> {
        self.amend(async |_| Ok(())).await?;
        let Answer::Audit(entries) = self.standing.govern(Operation::Audit { before }).await?
        else {
            return Err(unexpected());
        };
        let entry = |(number, time, Deed { by, what, command })| AuditEntry {
            number,
            time: date(system_time(time)),
            by,
            what,
            command,
        };
        Ok(Outcome::Audit(entries.into_iter().map(entry).collect()))
    }

    async fn start_without(
        &self,
        waiver: Waiver,
        risk: &str,
        authorized: &Authorized,
    ) -> Result<Outcome, Refusal> {
        let Authorized { signed, command: Command { serial, .. }, by } = authorized;
        let (status, term) = (self.standing.status()?, &self.member.term);
        if risk != RISK {
            return Err(Refusal::invalid(format!("the order must state its risk: {RISK}")));
        }
        if *serial <= self.known().serial {
            return Err(Error::Stale { offered: *serial, in_force: self.known().serial }.into());
        }
        let quorum = self.member.roster.protocol().all_but_faulty(term.nodes.len());
        if waiver.absent.is_empty() || waiver.absent.len() + quorum > term.nodes.len() {
            return Err(Refusal::invalid(format!(
                "{} of the {} nodes must take part",
                quorum,
                term.nodes.len()
            )));
        }
        // It may well be heard: a node that answers and never signs holds up a cold start too.
        if waiver.absent.iter().any(|node| *node == status.node || node.index() >= term.nodes.len())
        {
            return Err(Refusal::invalid("only other nodes of this cluster can be absent"));
        }
        if status.phase == Phase::Voting && self.standing.govern(Operation::Consult).await.is_ok() {
            return Err(Refusal::invalid("the cluster has a quorum, and needs no such order"));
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
                Deed { by: by.clone(), what, command: Some(signed.digest()) },
            )));
        }
        self.standing.waive(waiver);
        Ok(Outcome::Done)
    }
}

fn check_serial(
    government: &Government,
    serial: u64,
    signed: &SignedCommand,
) -> Result<(), Refusal> {
    if government.last_command == Some(signed.digest()) {
        return Err(Refusal::new(
            RefusalKind::Repeated,
            "this command has been carried out already",
        ));
    }
    match serial == government.serial + 1 {
        true => Ok(()),
        false => Err(Error::Stale { offered: serial, in_force: government.serial }.into()),
    }
}
