//! What each command changes in the government, and the limits on that.

use troika_api::{
    AccessConfig, Action, Administrator, CommandError, CommandResult, Directory, Policy, PublicKey,
    Rights, SignedCommand, Versioned,
};
use troika_attest::{TlsAndBackupConfig, policy};
use troika_wire::codec::encode;

use crate::AdminService;
use crate::service::Bill;

const ADMINISTRATORS_MAX: usize = 100;
const NAME_BYTES_MAX: usize = 64;
const ADDRESSES_MAX: usize = 16;
const ADDRESS_BYTES_MAX: usize = 300;
const POLICY_BYTES_MAX: usize = 8 * 1024;

pub fn require(holds: bool, complaint: impl ToString) -> Result<(), CommandError> {
    if holds { Ok(()) } else { Err(CommandError::invalid(complaint)) }
}

impl AdminService {
    /// Returns the words for the audit log too.
    pub(crate) async fn draft(
        &self,
        bill: &mut Bill,
        action: Action,
        signed: &SignedCommand,
    ) -> Result<(String, CommandResult), CommandError> {
        let is_finishing = matches!(action, Action::FinishRestore { .. });
        require(
            bill.government.restoring.is_some() == is_finishing,
            if is_finishing {
                "no restore is under way"
            } else {
                "the cluster is being restored; `troika restore` goes on with that"
            },
        )?;
        let government = &mut bill.government;
        let statutes = &mut government.statutes;
        let what = match action {
            Action::SetAdministrator(administrator) => set_administrator(statutes, administrator)?,
            Action::RemoveAdministrator(name) => {
                let is_known = statutes.administrators.iter().any(|one| one.name == name);
                require(
                    is_known,
                    format!(
                        "there is no administrator named {name:?}. `troika admin confirm` shows whether every node knows"
                    ),
                )?;
                statutes.administrators.retain(|one| one.name != name);
                check_has_admin(statutes)?;
                format!("removed the administrator {name}")
            }
            Action::SetRecovery(recovery) => {
                require(
                    (1..=recovery.shares).contains(&recovery.threshold),
                    "the threshold must be from 1 to the number of shares",
                )?;
                statutes.recovery = Some(recovery);
                format!("made new recovery shares, {} of {}", recovery.threshold, recovery.shares)
            }
            Action::SetPolicy { policy: value, .. } => {
                check_policy_size(&value)?;
                policy::validate(&value, self.keeper.vault().evidence().identity.mode)?;
                statutes.policy =
                    Versioned { serial: government.serial, value, order: Some(signed.clone()) };
                "set the attestation policy".to_owned()
            }
            Action::SetSchedule(schedule) => {
                require(
                    schedule.is_none_or(|one| one.every_seconds > 0 && one.keep > 0),
                    "a schedule needs an interval, and must keep a backup",
                )?;
                require(
                    schedule.is_none() || statutes.recovery.is_some(),
                    crate::backups::NO_SHARES,
                )?;
                government.possessions.schedule = schedule;
                schedule.map_or("ended the scheduled backups".to_owned(), |one| {
                    format!(
                        "scheduled a backup every {} s, keeping {}",
                        one.every_seconds, one.keep
                    )
                })
            }
            Action::Backup => {
                require(statutes.recovery.is_some(), crate::backups::NO_SHARES)?;
                "ordered a backup".to_owned()
            }
            Action::FinishRestore { pieces, possessions, keep_revision } => {
                government.possessions =
                    possessions.decode::<TlsAndBackupConfig>().map_err(CommandError::invalid)?;
                self.complete_restore(pieces, keep_revision).await?;
                let backup = government.restoring.take().unwrap_or_default();
                bill.imported = Some(pieces);
                format!("restored the backup {} into a new cluster", hex::encode(&backup.0[..8]))
            }
            Action::Restart => format!("ordered node {} to restart", self.member.node),
            Action::Update { root } => {
                format!("ordered the update {} for node {}", hex::encode(root.0), self.member.node)
            }
            Action::Depose { epoch, view } => {
                let status = self.standing.status()?;
                let leader = status.leader.filter(|_| (status.epoch, status.view) == (epoch, view));
                let leader =
                    leader.ok_or(CommandError::invalid("the leader has changed meanwhile"))?;
                government.deposed = Some((epoch, view));
                format!("had node {leader} hand leadership on")
            }
            Action::Reshape { term, nodes, pillars, owner_token } => {
                self.reshape(bill, term, &nodes, pillars, owner_token).await?
            }
            Action::RaiseLevel(level) => self.raise_level(bill, level).await?,
            Action::RequestCertificate { names } => return self.request_certificate(bill, &names),
            Action::ImportCertificate { chain_pem, key_pem, force } => {
                self.import_certificate(bill, crate::tls::of_pem(&chain_pem, key_pem)?, force)?
            }
            Action::ImportCertificateFiles { files, password, force } => {
                self.import_certificate(bill, crate::tls::of_files(files, password).await?, force)?
            }
            Action::SetAcme(order) => crate::acme::set(&mut government.possessions, order)?,
            _ => return Err(CommandError::invalid("that command changes nothing")),
        };
        Ok((what, CommandResult::Done))
    }
}

fn set_administrator(
    statutes: &mut AccessConfig,
    new: Administrator,
) -> Result<String, CommandError> {
    check_name(&new.name)?;
    statutes.administrators.retain(|one| one.name != new.name);
    if let Some((holder, _)) = statutes.holder(&new.key) {
        return Err(CommandError::invalid(format!("that key belongs to {holder}")));
    }
    require(
        statutes.administrators.len() < ADMINISTRATORS_MAX,
        "there can be at most 100 administrators",
    )?;
    let role = if new.role == Rights::Admin { "an" } else { "a read-only" };
    let what = format!("made {} {role} administrator, with the key {}", new.name, new.key);
    statutes.administrators.push(new);
    check_has_admin(statutes).map(|()| what)
}

fn check_has_admin(statutes: &AccessConfig) -> Result<(), CommandError> {
    let has_admin = statutes.administrators.iter().any(|one| one.role == Rights::Admin);
    require(has_admin, "that would leave no administrator who may make changes")
}

pub fn check_name(name: &str) -> Result<(), CommandError> {
    let is_name = name.len() <= NAME_BYTES_MAX
        && name.starts_with(char::is_alphanumeric)
        && !name.contains(char::is_control);
    require(
        is_name,
        "an administrator's name begins with a letter or digit, and is one line of at most 64 bytes",
    )
}

pub fn check_policy_size(policy: &Policy) -> Result<(), CommandError> {
    require(
        encode(policy).len() <= POLICY_BYTES_MAX,
        "a policy can have at most 8 KiB, or about 240 measurements",
    )
}

pub fn check_addresses(
    directory: &Directory,
    members: impl IntoIterator<Item = PublicKey>,
) -> Result<(), CommandError> {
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
        require(
            has_port && are_words,
            "an address is one word of at most 300 bytes, and a peer's is host:port",
        )
    })
}
