//! The admin service's state, and how it reads and updates the replicated cluster config.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use futures_util::future::join;
use troika_api::{CommandError, NodeStatus, PublicKey, SignedCommand, Versioned};
use troika_attest::{ClusterConfig, Member, SharedKeystore, WrappingKeys};
use troika_operations::admin::{
    AdminOperation, AdminResponse, AuditEvent, ConfigUpdate, StoredConfig,
};
use troika_wire::bundle::UnixMs;
use troika_wire::codec::{decode, encode};
use troika_wire::level::LEVEL_MIN;
use troika_wire::term::Term;

use crate::backups::Backups;
use crate::stage::StageIo;
use crate::{AdminOutput, GatewayRequest, GatewayUpdate, PendingResult, Result};

const REFRESH_INTERVAL: Duration = Duration::from_millis(500);
const UPDATE_ATTEMPTS: usize = 8;

pub(crate) struct AdminService {
    pub io: StageIo,
    pub member: Member,
    pub keystore: Arc<SharedKeystore>,
    pub backups: Backups,
    /// The digest of the wrapped key and certificate chain that are being served.
    pub served: RefCell<Option<troika_wire::Digest>>,
    /// A forced start, with its serial and signer. It is kept until there is a quorum to log it.
    pub pending_audit_event: RefCell<Option<(u64, PublicKey, AuditEvent)>>,
    applied_revision: Cell<Option<u64>>,
}

/// A config update that is being prepared.
pub(crate) struct ConfigDraft {
    pub config: ClusterConfig,
    /// The agreed time.
    pub now: UnixMs,
    pub audit_event: Option<AuditEvent>,
    pub successor: Option<Term>,
    pub imported: Option<u64>,
}

impl ConfigDraft {
    fn new(config: ClusterConfig, now: UnixMs) -> Self {
        Self { config, now, audit_event: None, successor: None, imported: None }
    }
}

pub(crate) fn next_revision(config: &mut ClusterConfig) -> StoredConfig {
    config.revision += 1;
    StoredConfig { revision: config.revision, bytes: encode(config).into() }
}

pub(crate) fn system_time(time: UnixMs) -> SystemTime {
    UNIX_EPOCH + Duration::from_millis(time)
}

pub(crate) fn unexpected() -> CommandError {
    CommandError::unavailable("the replicas agreed on an unexpected answer")
}

/// The latest config that this node has seen, plus the commands applied since without a quorum.
pub(crate) fn known_config(keystore: &SharedKeystore) -> ClusterConfig {
    keystore.lock().membership().map(|one| one.config.clone()).unwrap_or_default()
}

impl AdminService {
    pub fn new(member: Member, keystore: Arc<SharedKeystore>) -> Self {
        let (io, backups, served, pending_audit_event, applied_revision) = Default::default();
        let service =
            Self { io, member, keystore, backups, served, pending_audit_event, applied_revision };
        service.apply_config(&service.known_config());
        service
    }

    pub fn execute_admin(&self, operation: AdminOperation) -> PendingResult<AdminResponse> {
        self.io.request(|reply| GatewayRequest::Execute(operation, reply))
    }

    pub fn node_status(&self) -> PendingResult<NodeStatus> {
        self.io.request(GatewayRequest::Status)
    }

    pub fn update_gateway(&self, update: GatewayUpdate) {
        self.io.output(AdminOutput::Update(update));
    }

    pub fn wrapping_keys(&self) -> WrappingKeys {
        self.member.secrets.wrapping_keys()
    }

    pub fn known_config(&self) -> ClusterConfig {
        known_config(&self.keystore)
    }

    /// Reads the currently stored config, possibly by a fast read.
    pub async fn refresh_config(&self) -> Result<ClusterConfig> {
        self.read_config(AdminOperation::GetConfig).await.map(|(config, _)| config)
    }

    /// Commits the change that `edit` makes, and calls `edit` again if another update came first.
    pub async fn update_config<T>(
        &self,
        mut edit: impl AsyncFnMut(&mut ConfigDraft) -> Result<T>,
    ) -> Result<T> {
        self.retry_on_conflict(async |mut draft| {
            let before = draft.config.clone();
            let result = edit(&mut draft).await?;
            Ok((draft.config == before || self.commit_draft(draft).await?).then_some(result))
        })
        .await
    }

    /// `attempt` gets a draft of the stored config, and returns `None` if another update came
    /// first.
    pub async fn retry_on_conflict<T>(
        &self,
        mut attempt: impl AsyncFnMut(ConfigDraft) -> Result<Option<T>>,
    ) -> Result<T> {
        for _ in 0..UPDATE_ATTEMPTS {
            let mut draft = self.begin_draft().await?;
            if self.add_pending_audit_event(&mut draft) {
                self.commit_draft(draft).await?;
            } else if let Some(outcome) = attempt(draft).await? {
                return Ok(outcome);
            }
        }
        Err(CommandError::unavailable("other changes kept conflicting with this one; try again"))
    }

    async fn begin_draft(&self) -> Result<ConfigDraft> {
        let (config, now) = self.read_config(AdminOperation::GetConfigAndTime).await?;
        if config.term != self.member.term.number {
            return Err(CommandError::unavailable("the term is ending"));
        }
        Ok(ConfigDraft::new(config, now.ok_or_else(unexpected)?))
    }

    pub async fn commit_draft(&self, draft: ConfigDraft) -> Result<bool> {
        let ConfigDraft { mut config, audit_event, successor, imported, .. } = draft;
        let stored = next_revision(&mut config);
        // The replicas' level is raised before the migration, and the config's level after it.
        let level = config.level.max(LEVEL_MIN);
        let update = ConfigUpdate { config: stored, level, audit_event, successor, imported };
        let answer = self.execute_admin(AdminOperation::UpdateConfig(Box::new(update))).await?;
        let is_committed = answer == AdminResponse::Done;
        if is_committed {
            self.adopt_config(&config)?;
        }
        Ok(is_committed)
    }

    async fn read_config(&self, read: AdminOperation) -> Result<(ClusterConfig, Option<UnixMs>)> {
        let AdminResponse::Config(stored, time) = self.execute_admin(read).await? else {
            return Err(unexpected());
        };
        let config = match stored.revision {
            0 => self.keystore.lock().initial_config()?,
            _ => decode(&stored.bytes).map_err(|_| unexpected())?,
        };
        self.adopt_config(&config)?;
        Ok((config, time))
    }

    fn adopt_config(&self, config: &ClusterConfig) -> Result<()> {
        if self.applied_revision.get() < Some(config.revision) {
            self.keystore.update(|keystore| {
                keystore.adopt_config(config.clone());
                Ok(())
            })?;
            self.applied_revision.set(Some(config.revision));
            self.apply_config(config);
        }
        Ok(())
    }

    fn apply_config(&self, config: &ClusterConfig) {
        self.update_gateway(GatewayUpdate::Config {
            is_restoring: config.restoring.is_some(),
            is_migrating: config.level < LEVEL_MIN,
            addresses: config.access.addresses.value.clone(),
        });
        if let Some((epoch, view)) = config.leadership_transfer {
            self.update_gateway(GatewayUpdate::TransferLeadership(epoch, view));
        }
        if let Err(error) = self.serve_certificate(&config.tls_and_backup) {
            tracing::error!("cannot use the cluster's certificate: {error:#}");
        }
    }

    /// Polls the cluster config and the settings. Either can take long, so neither waits for the
    /// other.
    pub async fn poll_config(self: Rc<Self>) {
        let settings = self.repeat(async || self.io.request(GatewayRequest::RefreshSettings).await);
        join(settings, self.repeat(async || self.sync_config().await)).await;
    }

    /// Whatever fails is tried again in the next round.
    async fn repeat(&self, step: impl AsyncFn() -> Result<()>) {
        loop {
            _ = step().await;
            self.io.sleep(REFRESH_INTERVAL).await;
        }
    }

    /// Adopts the stored config, and then migrates the data or logs a pending action if needed.
    async fn sync_config(&self) -> Result<()> {
        let config = self.refresh_config().await?;
        if config.level < LEVEL_MIN && config.restoring.is_none() {
            self.upgrade().await?;
        } else if self.add_pending_audit_event(&mut ConfigDraft::new(config, 0)) {
            self.update_config(async |_| Ok(())).await?;
        }
        Ok(())
    }

    /// Adds to the draft one action that was taken without a quorum and is not yet in the audit
    /// log. Returns whether there was one.
    fn add_pending_audit_event(&self, draft: &mut ConfigDraft) -> bool {
        let ConfigDraft { config, audit_event, .. } = draft;
        // The audit log is about to be restored from the backup.
        if config.restoring.is_some() {
            config.serial = config.serial.max(self.known_config().latest_serial());
            return false;
        }
        let known = self.known_config().access;
        let event_for = |command: &Option<SignedCommand>, what: &str| {
            let command = command.as_ref()?;
            let by = known.holder(&command.administrator)?.0.to_owned();
            Some(AuditEvent { by, what: what.to_owned(), command: Some(command.digest()) })
        };
        let stored = &mut config.access;
        let mut pending = self.pending_audit_event.borrow_mut();
        pending.take_if(|(serial, key, _)| *serial <= config.serial || !stored.may_change(key));
        if config.revision == 0 {
            let by = stored.administrators.iter().map(|first| first.name.clone()).collect();
            let what = format!("founded the cluster with {} nodes", self.member.term.nodes.len());
            *audit_event = Some(AuditEvent { by, what, command: None });
        } else if let Some((serial, _, command)) = pending.clone() {
            (config.serial, *audit_event) = (serial, Some(command));
        } else if catch_up(&mut stored.policy, &known.policy) {
            *audit_event =
                event_for(&known.policy.order, "set the attestation policy, without a quorum");
        } else if catch_up(&mut stored.addresses, &known.addresses) {
            *audit_event = event_for(&known.addresses.order, "set the nodes' addresses");
        }
        config.serial = config.latest_serial();
        audit_event.is_some()
    }
}

fn catch_up<T: Clone>(stored: &mut Versioned<T>, known: &Versioned<T>) -> bool {
    let is_behind = known.serial > stored.serial;
    stored.update(known);
    is_behind
}
