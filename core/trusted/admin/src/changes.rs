//! Validates each command that changes the cluster config, and applies it to a draft.

use troika_api::{
    AccessConfig, AddressBook, AdminAction, AdminRights, Administrator, CommandError,
    CommandResult, Policy, PublicKey, Schedule, SignedCommand, Versioned,
};
use troika_attest::policy;
use troika_wire::codec::encode;

use crate::backups::NO_SHARES;
use crate::service::ConfigDraft;
use crate::{AdminService, Result};

const ADMINISTRATORS_MAX: usize = 100;
const NAME_BYTES_MAX: usize = 64;
const ADDRESSES_MAX: usize = 16;
const ADDRESS_BYTES_MAX: usize = 300;
const POLICY_BYTES_MAX: usize = 8 * 1024;

pub fn require(holds: bool, message: impl ToString) -> Result<()> {
    if holds { Ok(()) } else { Err(CommandError::invalid(message)) }
}

impl AdminService {
    /// Also returns the text for the audit log.
    pub async fn apply_action(
        &self,
        draft: &mut ConfigDraft,
        action: AdminAction,
        signed: &SignedCommand,
    ) -> Result<(String, CommandResult)> {
        let is_finishing = matches!(action, AdminAction::FinishRestore { .. });
        let why = match is_finishing {
            true => "no restore is under way",
            false => "the cluster is being restored; run `troika restore` to continue",
        };
        require(draft.config.restoring.is_some() == is_finishing, why)?;
        let config = &mut draft.config;
        let access = &mut config.access;
        let what = match action {
            AdminAction::SetAdministrator(new) => set_administrator(access, new)?,
            AdminAction::RemoveAdministrator(name) => {
                let is_known = access.administrators.iter().any(|one| one.name == name);
                let why = format!(
                    "there is no administrator named {name:?}. `troika admin confirm` shows whether every node knows"
                );
                require(is_known, why)?;
                access.administrators.retain(|one| one.name != name);
                check_has_admin(access)?;
                format!("removed the administrator {name}")
            }
            AdminAction::SetRecovery(recovery) => {
                let is_valid = (1..=recovery.shares).contains(&recovery.threshold);
                require(is_valid, "the threshold must be from 1 to the number of shares")?;
                access.recovery = Some(recovery);
                format!("made new recovery shares, {} of {}", recovery.threshold, recovery.shares)
            }
            AdminAction::SetPolicy { policy: value, .. } => {
                check_policy_size(&value)?;
                policy::validate(&value, self.keystore.lock().evidence().identity.mode)?;
                access.policy =
                    Versioned { serial: config.serial, value, order: Some(signed.clone()) };
                "set the attestation policy".to_owned()
            }
            AdminAction::SetSchedule(schedule) => {
                let is_valid = schedule.is_none_or(|one| one.every_seconds > 0 && one.keep > 0);
                require(is_valid, "a schedule needs an interval, and must keep a backup")?;
                require(schedule.is_none() || access.recovery.is_some(), NO_SHARES)?;
                config.tls_and_backup.schedule = schedule;
                match schedule {
                    Some(Schedule { every_seconds, keep }) => {
                        format!("scheduled a backup every {every_seconds} s, keeping {keep}")
                    }
                    None => "ended the scheduled backups".to_owned(),
                }
            }
            AdminAction::Backup => {
                require(access.recovery.is_some(), NO_SHARES)?;
                "ordered a backup".to_owned()
            }
            AdminAction::FinishRestore { pieces, tls_and_backup, keep_revision } => {
                config.tls_and_backup = tls_and_backup.decode().map_err(CommandError::invalid)?;
                self.complete_restore(pieces, keep_revision).await?;
                let backup = config.restoring.take().unwrap_or_default();
                draft.imported = Some(pieces);
                format!("restored the backup {} into a new cluster", hex::encode(&backup.0[..8]))
            }
            AdminAction::Restart => format!("ordered node {} to restart", self.member.node),
            AdminAction::Update { root } => {
                format!("ordered the update {} for node {}", hex::encode(root.0), self.member.node)
            }
            AdminAction::TransferLeadership { epoch, view } => {
                let status = self.node_status().await?;
                let leader = status.leader.filter(|_| (status.epoch, status.view) == (epoch, view));
                let leader =
                    leader.ok_or(CommandError::invalid("the leader has changed meanwhile"))?;
                config.leadership_transfer = Some((epoch, view));
                format!("had node {leader} hand leadership on")
            }
            AdminAction::Reconfigure { term, nodes, pillars, owner_token } => {
                self.reconfigure(draft, term, &nodes, pillars, owner_token).await?
            }
            AdminAction::RaiseLevel(level) => self.raise_level(draft, level).await?,
            AdminAction::RequestCertificate { names } => {
                return self.request_certificate(draft, &names);
            }
            AdminAction::ImportCertificate { chain_pem, key_pem, force } => {
                self.import_certificate(draft, &chain_pem, key_pem.as_deref(), force)?
            }
            AdminAction::SetAcme(order) => crate::acme::set(&mut config.tls_and_backup, order)?,
            _ => return Err(CommandError::invalid("that command changes nothing")),
        };
        Ok((what, CommandResult::Done))
    }
}

fn set_administrator(access: &mut AccessConfig, new: Administrator) -> Result<String> {
    check_name(&new.name)?;
    access.administrators.retain(|one| one.name != new.name);
    if let Some((holder, _)) = access.holder(&new.key) {
        return Err(CommandError::invalid(format!("that key belongs to {holder}")));
    }
    let count = access.administrators.len();
    require(count < ADMINISTRATORS_MAX, "there can be at most 100 administrators")?;
    let role = if new.role == AdminRights::Admin { "an" } else { "a read-only" };
    let what = format!("made {} {role} administrator, with the key {}", new.name, new.key);
    access.administrators.push(new);
    check_has_admin(access).map(|()| what)
}

fn check_has_admin(access: &AccessConfig) -> Result<()> {
    let has_admin = access.administrators.iter().any(|one| one.role == AdminRights::Admin);
    require(has_admin, "that would leave no administrator who may make changes")
}

pub fn check_name(name: &str) -> Result<()> {
    let is_name = name.len() <= NAME_BYTES_MAX
        && name.starts_with(char::is_alphanumeric)
        && !name.contains(char::is_control);
    let why = "an administrator's name begins with a letter or digit, and is one line of at most 64 bytes";
    require(is_name, why)
}

pub fn check_policy_size(policy: &Policy) -> Result<()> {
    let bytes = encode(policy).len();
    require(bytes <= POLICY_BYTES_MAX, "a policy can have at most 8 KiB, or about 240 measurements")
}

pub fn check_addresses(
    directory: &AddressBook,
    members: impl IntoIterator<Item = PublicKey>,
) -> Result<()> {
    require(directory.len() <= ADDRESSES_MAX, "there can be at most 16 nodes with addresses")?;
    for (id, key) in members.into_iter().enumerate() {
        require(directory.contains_key(&key), format!("node {id} has no address"))?;
    }
    directory.values().try_for_each(|addresses| {
        let is_word = |text: &String| {
            text.len() <= ADDRESS_BYTES_MAX && text.bytes().all(|byte| byte.is_ascii_graphic())
        };
        let has_port =
            addresses.peer.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
        let are_words =
            [&addresses.peer, &addresses.console, &addresses.url].into_iter().all(is_word);
        let why = "an address is one word of at most 300 bytes, and a peer's is host:port";
        require(has_port && are_words, why)
    })
}
