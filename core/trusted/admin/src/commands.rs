//! Executes administrators' signed commands on a cluster member.

use troika_api::{
    AdminAction, AdminCommand, ClusterStatus, CommandError, CommandErrorKind, CommandResult,
    Overview, RISK, SignedCommand,
};
use troika_attest::{AttestError, AuthorizedCommand, ClusterConfig};
use troika_control::messages::AgentSecret;
use troika_operations::admin::{AdminOperation, AuditEvent};
use troika_platform::random;
use troika_wire::NodeId;
use troika_wire::epoch::ForcedStart;
use troika_wire::health::Phase;

use crate::backups::ADMINISTRATORS_SLOT;
use crate::changes::{self, require};
use crate::{AdminOutput, AdminService, GatewayRequest, GatewayUpdate, Result, unsealing};

impl AdminService {
    pub async fn execute(
        &self,
        signed: &SignedCommand,
        secret: Option<AgentSecret>,
    ) -> Result<CommandResult> {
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
                let (ticket, header) = self.begin_backup(ADMINISTRATORS_SLOT).await?;
                Ok(CommandResult::Backup { ticket, header })
            }
            AdminAction::Restart => {
                self.execute_config_change(signed).await?;
                self.io.output(AdminOutput::Restart);
                Ok(CommandResult::Done)
            }
            AdminAction::Update { root } => {
                let ticket = hex::encode(random::<16>().map_err(AttestError::from)?);
                self.execute_config_change(signed).await?;
                self.io.output(AdminOutput::PermitUpdate { ticket: ticket.clone(), root: *root });
                Ok(CommandResult::Update { ticket })
            }
            _ => self.execute_config_change(signed).await,
        }
    }

    /// Peers gossip these commands, so anyone may have a copy. A replay must therefore be rejected.
    fn apply_without_quorum(&self, signed: &SignedCommand) -> Result<CommandResult> {
        let access = self.known_config().access;
        if [access.policy.order, access.addresses.order].contains(&Some(signed.clone())) {
            return Err(repeated());
        }
        self.keystore.update(|keystore| keystore.apply_without_quorum(signed))?;
        Ok(CommandResult::Done)
    }

    async fn execute_config_change(&self, signed: &SignedCommand) -> Result<CommandResult> {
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
    pub fn consume_serial(
        &self,
        config: &mut ClusterConfig,
        signed: &SignedCommand,
    ) -> Result<AuthorizedCommand> {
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
    ) -> Result<CommandResult> {
        let AuthorizedCommand { signed, command: AdminCommand { serial, .. }, by } = authorized;
        let (status, nodes) = (self.node_status().await?, self.member.term.nodes.len());
        require(risk == RISK, format!("the command must state its risk: {RISK}"))?;
        let in_force = self.known_config().serial;
        if *serial <= in_force {
            return Err(AttestError::Stale { offered: *serial, in_force }.into());
        }
        let absent = &forced_start.absent;
        let quorum = self.member.member_keys.protocol().all_but_faulty(nodes);
        let are_enough = !absent.is_empty() && absent.len() + quorum <= nodes;
        require(are_enough, format!("{quorum} of the {nodes} nodes must take part"))?;
        // An absent node may be reachable: a node that answers but never signs also blocks a cold
        // start.
        let is_peer = |node: &NodeId| *node != status.node && node.index() < nodes;
        require(absent.iter().all(is_peer), "only other nodes of this cluster can be absent")?;
        let has_quorum = status.phase == Phase::Voting
            && self.execute_admin(AdminOperation::GetConfigAndTime).await.is_ok();
        require(!has_quorum, "the cluster has a quorum, so it needs no forced start")?;
        if let Some(hash) = forced_start.state_hash {
            let absent = absent.iter().map(ToString::to_string).collect::<Vec<_>>().join(" and ");
            let state = hex::encode(hash.0);
            let what = format!("started the cluster without node {absent}, from state {state}");
            let event = AuditEvent { by: by.clone(), what, command: Some(signed.digest()) };
            self.pending_audit_event.replace(Some((*serial, signed.administrator, event)));
        }
        self.update_gateway(GatewayUpdate::ForceStart(forced_start));
        Ok(CommandResult::Done)
    }
}

fn repeated() -> CommandError {
    CommandError::new(CommandErrorKind::Repeated, "this command has been carried out already")
}
