//! Administrators who send signed commands to the admin stages of random hosts. They retry and
//! replay their commands, and continue after they have been removed.

mod driver;
mod keystores;

use std::time::Duration;

use futures_util::FutureExt;
use rand::RngExt;
use troika_admin::{AdminInput, PendingResult, ReplyTo};
use troika_api::{
    AdminAction, AdminCommand, AdminRights, Administrator, CommandErrorKind, CommandResult, Policy,
    SignedCommand,
};
use troika_attest::ClusterConfig;
use troika_operations::admin::{AdminOperation, AdminResponse, ConfigUpdate, StoredConfig};
use troika_platform::SigningKey;
use troika_wire::NodeId;
use troika_wire::codec::encode;
use troika_wire::level::LEVEL;

pub use self::driver::{SimulatedAdmin, owns};
use self::keystores::{Keystores, SetupResult};
use crate::checkers::{SentCommand, Violation, check_audit_log};
use crate::hosts::ClusterSetup;
use crate::node::{LocalMessage, StagePort};
use crate::world::HostId;
use crate::{Rng, World};

/// The first administrator is never removed.
const ADMINISTRATORS: usize = 3;
/// Few enough that the audit log has one page.
const COMMANDS_MAX: usize = 60;
/// The probabilities, per step, of a new command and of sending an earlier one again.
const COMMAND_CHANCE: f64 = 0.08;
const RESEND_CHANCE: f64 = 0.1;

pub struct AdminClients {
    keystores: Keystores,
    first_config: ClusterConfig,
    keys: Vec<SigningKey>,
    commands: Vec<SentCommand>,
    /// Each attempt in flight, with the index of its command.
    attempts: Vec<(usize, PendingResult<CommandResult>)>,
    /// The stages' requests to Troxy, in the order of their tickets.
    operations: Vec<Option<ReplyTo<AdminResponse>>>,
    /// The last read of the audit log, with the config's revision and the commands at its start.
    audit: Option<(PendingResult<CommandResult>, u64, Vec<SentCommand>)>,
    pub is_stopped: bool,
    /// The length of the audit log, once it has been checked.
    pub logged: Option<usize>,
}

fn setup_violation(error: impl ToString) -> Violation {
    Violation::new("set-up", error.to_string())
}

impl AdminClients {
    fn new(setup: &ClusterSetup, rng: &mut Rng) -> SetupResult<Self> {
        let seeds = setup.first.node_keys.iter().map(|_| rng.random()).collect();
        let keystores =
            Keystores::new(setup.first_member_keys.protocol(), setup.first.settings, seeds)?;
        let mut first_config = ClusterConfig { revision: 1, level: LEVEL, ..Default::default() };
        let mut keys = Vec::new();
        for index in 0..ADMINISTRATORS {
            let key = SigningKey::from_seed(&rng.random())?;
            let (name, role) = (format!("admin{index}"), AdminRights::Admin);
            first_config.access.administrators.push(Administrator {
                name,
                key: key.public()?,
                role,
            });
            keys.push(key);
        }
        let (commands, attempts, operations, audit, is_stopped, logged) = Default::default();
        Ok(Self {
            keystores,
            first_config,
            keys,
            commands,
            attempts,
            operations,
            audit,
            is_stopped,
            logged,
        })
    }

    fn sign(
        &self,
        signer: usize,
        serial: u64,
        action: AdminAction,
    ) -> Result<SentCommand, Violation> {
        let command =
            AdminCommand { cluster: Some(self.keystores.history.cluster()), serial, action };
        let text = serde_json::to_string(&command).map_err(setup_violation)?;
        let signed = SignedCommand::new(&self.keys[signer], text).map_err(setup_violation)?;
        Ok(SentCommand { signed, command, is_acknowledged: false })
    }
}

impl World {
    /// Stores the first config, and starts an admin stage on every host. It cannot be combined with
    /// transactions or a new term, which store configs of their own.
    pub(crate) fn start_admin(&mut self) -> Result<(), Violation> {
        let admin = AdminClients::new(&self.setup, &mut self.rng).map_err(setup_violation)?;
        let config = StoredConfig { revision: 1, bytes: encode(&admin.first_config).into() };
        let update = ConfigUpdate {
            config,
            level: LEVEL,
            audit_event: None,
            successor: None,
            imported: None,
        };
        let (reply, mut stored) = ReplyTo::new();
        self.admin = Some(admin);
        self.execute_admin(0, AdminOperation::UpdateConfig(Box::new(update)), reply);
        for _ in 0..1000 {
            self.run_for(Duration::from_millis(10))?;
            if let Some(result) = (&mut stored).now_or_never() {
                result.map_err(setup_violation)?;
                return (0..self.hosts.len()).try_for_each(|host| self.boot_admin_stage(host));
            }
        }
        Err(Violation::new("progress", "the first config was not stored"))
    }

    pub(crate) fn step_admin(&mut self) -> Result<(), Violation> {
        let Some(admin) = &mut self.admin else { return Ok(()) };
        admin.attempts.retain_mut(|(index, pending)| {
            let Some(result) = pending.now_or_never() else { return true };
            tracing::info!(command = ?admin.commands[*index].command, ?result);
            admin.commands[*index].is_acknowledged |=
                result.err().is_none_or(|error| error.kind == CommandErrorKind::Repeated);
            false
        });
        let (id, rng) = (self.rng.random_range(0..self.hosts.len()), &mut self.rng);
        let (host, count) = (&self.hosts[id], admin.commands.len());
        let Some(config) = host
            .running
            .as_ref()
            .and_then(|node| node.disk.sealed_config.as_ref())
            .filter(|_| !admin.is_stopped)
        else {
            return Ok(());
        };
        let index = if count < COMMANDS_MAX && rng.random_bool(COMMAND_CHANCE) {
            let other = admin.first_config.access.administrators
                [rng.random_range(1..ADMINISTRATORS)]
            .clone();
            let action = match rng.random_range(0..12) {
                0..3 => AdminAction::SetAdministrator(other),
                3..6 => AdminAction::RemoveAdministrator(other.name),
                6..9 => AdminAction::SetSchedule(None),
                9..11 => AdminAction::SetPolicy {
                    policy: Policy { version_min: count as u16, ..Policy::default() },
                    without_quorum: true,
                },
                _ => AdminAction::TransferLeadership {
                    epoch: host.health.epoch,
                    view: host.status.map_or(0, |status| status.ordering.view),
                },
            };
            let new = admin.sign(
                rng.random_range(0..ADMINISTRATORS),
                config.latest_serial() + 1,
                action,
            )?;
            // The audit log identifies a command by its text, without the signer.
            let same = admin.commands.iter().position(|one| one.signed.text == new.signed.text);
            admin.commands.extend(same.is_none().then_some(new));
            same.unwrap_or(count)
        } else if count > 0 && rng.random_bool(RESEND_CHANCE) {
            if rng.random_bool(0.6) { count - 1 } else { rng.random_range(0..count) }
        } else {
            return Ok(());
        };
        let (reply, pending) = ReplyTo::new();
        admin.attempts.push((index, pending));
        let signed = admin.commands[index].signed.clone();
        self.send_command(id, signed, reply);
        Ok(())
    }

    /// Returns true once the `correct` nodes have sealed one config and the audit log is checked.
    pub(crate) fn finish_admin(&mut self, correct: &[NodeId]) -> Result<bool, Violation> {
        let Some(admin) = self.admin.as_mut().filter(|admin| admin.logged.is_none()) else {
            return Ok(true);
        };
        let sealed = |node: &NodeId| self.hosts[node.index()].disk().sealed_config.as_deref();
        let agreed = sealed(&correct[0])
            .filter(|first| correct.iter().all(|node| sealed(node) == Some(first)));
        let Some(config) = agreed.filter(|_| admin.is_stopped) else { return Ok(false) };
        let Some((pending, revision, commands)) = &mut admin.audit else {
            let (read, (reply, pending)) =
                (admin.sign(0, 0, AdminAction::Audit { before: None })?, ReplyTo::new());
            admin.audit = Some((pending, config.revision, admin.commands.clone()));
            self.send_command(correct[0].index(), read.signed, reply);
            return Ok(false);
        };
        match pending.now_or_never() {
            Some(Ok(CommandResult::Audit(log))) if *revision == config.revision => {
                check_audit_log(&admin.first_config, commands, &log, config)?;
                admin.logged = Some(log.len());
            }
            Some(_) => admin.audit = None,
            None => {}
        }
        Ok(admin.logged.is_some())
    }

    fn send_command(&mut self, id: HostId, signed: SignedCommand, reply: ReplyTo<CommandResult>) {
        self.hosts[id].seen.admin_commands += 1;
        self.post(
            id,
            StagePort::Client,
            LocalMessage::Admin(AdminInput::Command(signed, None, reply)),
        );
    }
}
