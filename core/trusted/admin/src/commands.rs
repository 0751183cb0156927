//! Executes administrators' signed commands on a cluster member.

use troika_api::{
    AdminAction, AdminCommand, ClusterStatus, CommandError, CommandErrorKind, CommandResult,
    Overview, RISK, SignedCommand,
};
use troika_attest::{AttestError, AuthorizedCommand, ClusterConfig};
use troika_control::messages::AgentSecret;
use troika_operations::admin::{AdminOperation, AuditEvent};
use troika_wire::epoch::ForcedStart;
use troika_wire::health::Phase;

use crate::{AdminOutput, AdminService, GatewayRequest, GatewayUpdate, changes, unsealing};

impl AdminService {
    pub(crate) async fn execute(
        &self,
        signed: &SignedCommand,
        secret: Option<AgentSecret>,
    ) -> Result<CommandResult, CommandError> {
        // Refresh first: the signer may have been added or removed a moment ago.
        let has_quorum = self.try_refresh_config().await?;
        let authorized = self.keystore.lock().authorize(signed)?;
        let needs_no_quorum = matches!(
            authorized.command.action,
            AdminAction::SetAddresses(_)
                | AdminAction::SetPolicy { without_quorum: true, .. }
                | AdminAction::StartWithout { .. }
        );
        if !has_quorum && (needs_no_quorum || secret.is_some()) {
            self.check_signer_with_peers(&authorized).await?;
        }
        if let Some(secret) = secret {
            return unsealing::disclose_secret(&authorized.command.action, secret);
        }
        match &authorized.command.action {
            AdminAction::Status { fresh } => {
                if *fresh {
                    self.update_config(async |_| Ok(())).await?;
                }
                let node = Some(self.node_status().await?);
                // No await separates this check from reading the cluster's status, so both see the
                // same config.
                self.keystore.lock().authorize(signed)?;
                let cluster = Some(self.cluster_status());
                Ok(CommandResult::Status(Box::new(Overview { node, cluster })))
            }
            AdminAction::Audit { before } => {
                self.update_config(async |_| Ok(())).await?;
                let before = before.unwrap_or(u64::MAX);
                let entries = self.read_audit(AdminOperation::Audit { before }).await;
                self.authorize_by_vote(signed).await.and(entries).map(CommandResult::Audit)
            }
            AdminAction::Activity { after } => {
                let mut activity =
                    self.io.request(|reply| GatewayRequest::Activity(*after, reply)).await?;
                // These are users' page and key names, so they are shown only with a quorum.
                if !(has_quorum && self.try_refresh_config().await?) {
                    activity.cache.most_missed.clear();
                }
                self.keystore.lock().authorize(signed)?;
                Ok(CommandResult::Activity(Box::new(activity)))
            }
            AdminAction::ConfirmAdministrators => {
                let nodes = self.unconfirmed_nodes().await;
                self.authorize_by_vote(signed).await.and(nodes).map(CommandResult::Unconfirmed)
            }
            AdminAction::Site(command) => {
                self.execute_site_command(signed, command).await.map(CommandResult::Site)
            }
            AdminAction::Bootstrap(_) | AdminAction::Join { .. } => {
                Err(AttestError::AlreadyMember.into())
            }
            AdminAction::SetAddresses(directory) => {
                changes::check_addresses(directory, self.member.term.nodes.iter().copied())?;
                self.apply_without_quorum(signed)
            }
            AdminAction::SetPolicy { policy, without_quorum: true } => {
                changes::check_policy_size(policy)?;
                self.apply_without_quorum(signed)
            }
            AdminAction::StartWithout { absent, state_hash, risk } => {
                let forced_start = ForcedStart { absent: absent.clone(), state_hash: *state_hash };
                self.start_without(forced_start, risk, &authorized).await
            }
            AdminAction::Restore { first, pieces } => {
                self.authorize_by_vote(signed).await?;
                self.restore(*first, pieces).await
            }
            AdminAction::Backup => {
                self.execute_config_change(signed).await?;
                let (ticket, header) = self.begin_requested_backup().await?;
                Ok(CommandResult::Backup { ticket, header })
            }
            AdminAction::Restart => {
                self.execute_config_change(signed).await?;
                self.io.output(AdminOutput::Restart);
                Ok(CommandResult::Done)
            }
            AdminAction::Update { root } => {
                let ticket =
                    hex::encode(troika_platform::random::<16>().map_err(AttestError::from)?);
                self.execute_config_change(signed).await?;
                self.io.output(AdminOutput::PermitUpdate { ticket: ticket.clone(), root: *root });
                Ok(CommandResult::Update { ticket })
            }
            _ => self.execute_config_change(signed).await,
        }
    }

    /// Peers gossip these commands, so anyone may have a copy. A replay must therefore be rejected.
    fn apply_without_quorum(&self, signed: &SignedCommand) -> Result<CommandResult, CommandError> {
        let access = self.known_config().access;
        if [access.policy.order, access.addresses.order].contains(&Some(signed.clone())) {
            return Err(repeated());
        }
        Ok(self
            .keystore
            .update(|keystore| keystore.apply_without_quorum(signed))
            .map(|()| CommandResult::Done)?)
    }

    async fn execute_config_change(
        &self,
        signed: &SignedCommand,
    ) -> Result<CommandResult, CommandError> {
        self.update_config(async |draft| {
            let AuthorizedCommand { command, by, .. } =
                self.consume_serial(&mut draft.config, signed)?;
            let (what, outcome) = self.apply_action(draft, command.action, signed).await?;
            draft.audit_event = Some(AuditEvent { by, what, command: Some(signed.digest()) });
            Ok(outcome)
        })
        .await
    }

    /// Authorizes again, against the config that was just read and that the update will be based
    /// on.
    pub(crate) fn consume_serial(
        &self,
        config: &mut ClusterConfig,
        signed: &SignedCommand,
    ) -> Result<AuthorizedCommand, CommandError> {
        let authorized = self.keystore.lock().authorize(signed)?;
        let serial = authorized.command.serial;
        if config.last_command == Some(signed.digest()) {
            return Err(repeated());
        }
        if serial != config.serial + 1 {
            return Err(AttestError::Stale { offered: serial, in_force: config.serial }.into());
        }
        (config.serial, config.last_command) = (serial, Some(signed.digest()));
        Ok(authorized)
    }

    fn cluster_status(&self) -> ClusterStatus {
        let config = self.known_config();
        let (serial, term) = (config.latest_serial(), &self.member.term);
        let ClusterConfig { level, access, restoring, tls_and_backup, .. } = config;
        ClusterStatus {
            id: self.member.cluster,
            serial,
            term: term.number,
            nodes: term.nodes.clone(),
            protocol: self.member.member_keys.protocol(),
            settings: term.settings,
            level,
            owner_token: self.member.secrets.owner_token,
            access,
            restoring,
            certificate: tls_and_backup.certificate.map(|(summary, _)| summary),
            acme_failure: tls_and_backup.acme.as_ref().and_then(|acme| acme.failure.clone()),
            acme_account: tls_and_backup.acme.as_ref().and_then(|acme| self.acme_account(acme)),
            acme: tls_and_backup.acme.filter(|acme| acme.is_on()).map(|acme| acme.settings),
            schedule: tls_and_backup.schedule,
        }
    }

    async fn start_without(
        &self,
        forced_start: ForcedStart,
        risk: &str,
        authorized: &AuthorizedCommand,
    ) -> Result<CommandResult, CommandError> {
        let AuthorizedCommand { signed, command: AdminCommand { serial, .. }, by } = authorized;
        let (status, term) = (self.node_status().await?, &self.member.term);
        if risk != RISK {
            return Err(CommandError::invalid(format!("the command must state its risk: {RISK}")));
        }
        if *serial <= self.known_config().serial {
            return Err(AttestError::Stale {
                offered: *serial,
                in_force: self.known_config().serial,
            }
            .into());
        }
        let quorum = self.member.member_keys.protocol().all_but_faulty(term.nodes.len());
        if forced_start.absent.is_empty() || forced_start.absent.len() + quorum > term.nodes.len() {
            return Err(CommandError::invalid(format!(
                "{} of the {} nodes must take part",
                quorum,
                term.nodes.len()
            )));
        }
        // An absent node may be reachable: a node that answers but never signs also blocks a cold
        // start.
        if forced_start
            .absent
            .iter()
            .any(|node| *node == status.node || node.index() >= term.nodes.len())
        {
            return Err(CommandError::invalid("only other nodes of this cluster can be absent"));
        }
        if status.phase == Phase::Voting
            && self.execute_admin(AdminOperation::GetConfigAndTime).await.is_ok()
        {
            return Err(CommandError::invalid(
                "the cluster has a quorum, so it needs no forced start",
            ));
        }
        if let Some(hash) = forced_start.state_hash {
            let absent: Vec<_> = forced_start.absent.iter().map(ToString::to_string).collect();
            let what = format!(
                "started the cluster without node {}, from state {}",
                absent.join(" and "),
                hex::encode(hash.0)
            );
            self.pending_audit_event.replace(Some((
                *serial,
                signed.administrator,
                AuditEvent { by: by.clone(), what, command: Some(signed.digest()) },
            )));
        }
        self.update_gateway(GatewayUpdate::ForceStart(forced_start));
        Ok(CommandResult::Done)
    }
}

fn repeated() -> CommandError {
    CommandError::new(CommandErrorKind::Repeated, "this command has been carried out already")
}
