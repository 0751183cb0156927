//! Writes a backup from voted chunks of the state, and restores a backup into a new cluster.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use troika_api::backup::{self, Frame, Header, Preface, RestoreKeys};
use troika_api::{Blob, CommandError, CommandResult};
use troika_attest::AttestError;
use troika_operations::admin::{AdminOperation, AdminResponse};
use troika_platform::{ExchangeKey, cipher, random};
use troika_wire::codec::encode;
use troika_wire::export::{EXPORT_SLOTS, ExportCursor};
use troika_wire::{Digest, StreamDigest};

use crate::changes::require;
use crate::{AdminService, Result};

pub const NO_SHARES: &str = "a backup is encrypted for the recovery shares, and there are none; `troika recovery create` makes them";
/// The lower export slots are for each node's scheduled backups.
pub const ADMINISTRATORS_SLOT: u8 = EXPORT_SLOTS - 1;

/// The backups in progress, by export slot, each with its ticket.
#[derive(Default)]
pub struct Backups(RefCell<BTreeMap<u8, (String, Writer)>>);

struct Writer {
    key: [u8; 32],
    chunks: u64,
    contents: StreamDigest,
    unsent: Vec<u8>,
    cursor: ExportCursor,
}

impl Writer {
    fn add(&mut self, frame: &Frame) {
        let bytes = frame.to_bytes();
        self.contents.add(&bytes);
        self.unsent.extend(bytes);
    }

    fn add_chunk(&mut self, plain: &[u8]) -> Result<(), AttestError> {
        let encrypted = cipher::encrypt(&self.key, &self.chunks.to_be_bytes(), plain)?;
        self.chunks += 1;
        self.add(&Frame::Chunk(Blob(encrypted)));
        Ok(())
    }
}

impl AdminService {
    pub async fn begin_scheduled_backup(&self) -> Result<String> {
        require(self.known_config().tls_and_backup.schedule.is_some(), "no backups are scheduled")?;
        self.begin_backup(self.member.node.0).await.map(|(ticket, _)| ticket)
    }

    async fn begin_export(&self, slot: u8) -> Result<ExportCursor> {
        match self.execute_admin(AdminOperation::BeginExport(slot)).await? {
            AdminResponse::Exported(_, Some(cursor)) => Ok(cursor),
            _ => Err(crate::service::unexpected()),
        }
    }

    /// Returns the backup's ticket and the digest of its header.
    pub async fn begin_backup(&self, slot: u8) -> Result<(String, Digest)> {
        let cursor = self.begin_export(slot).await?;
        let (config, time) =
            self.update_config(async |draft| Ok((draft.config.clone(), draft.now))).await?;
        let recovery = config.access.recovery.ok_or(CommandError::invalid(NO_SHARES))?;
        let history =
            self.keystore.lock().membership().ok_or(AttestError::NotMember)?.history.clone();
        let begin = || {
            let sender = ExchangeKey::generate()?;
            let node = self.member.node;
            let header = Header { history, node, time, recovery, sender: sender.public()? };
            let (backup, keys) = (header.digest(), self.member.secrets.data_keys.clone());
            let key = sender.agree(&recovery.backup_key, backup)?;
            let (contents, unsent) = (StreamDigest::default(), backup::file_prefix());
            let mut writer = Writer { key, chunks: 0, contents, unsent, cursor };
            writer.add(&Frame::Header(Box::new(header)));
            let restore_keys = RestoreKeys { backup, level: config.level, keys };
            let tls_and_backup_config = Blob::encode(&config.tls_and_backup);
            writer.add_chunk(&encode(&Preface { restore_keys, tls_and_backup_config }))?;
            Ok::<_, AttestError>((hex::encode(random::<16>()?), backup, writer))
        };
        let (ticket, header, writer) = begin()?;
        self.backups.0.borrow_mut().insert(slot, (ticket.clone(), writer));
        Ok((ticket, header))
    }

    /// Returns the next bytes of the backup, and whether they are the last.
    pub async fn backup_bytes(&self, ticket: &str) -> anyhow::Result<(Vec<u8>, bool)> {
        let taken = self.backups.0.borrow_mut().extract_if(.., |_, (one, _)| one == ticket).next();
        let (slot, (ticket, mut writer)) = taken.context("there is no backup with that ticket")?;
        let export =
            async || self.execute_admin(AdminOperation::Export(writer.cursor.clone())).await;
        // Retry once, so that a view change or an admission does not abort a long backup.
        let answer = match export().await {
            Err(_) => export().await?,
            Ok(answer) => answer,
        };
        let AdminResponse::Exported(entries, next) = answer else {
            bail!(
                "the backup was dropped: it made no progress for five minutes, or another backup began"
            );
        };
        let plain = encode(&entries);
        ensure!(plain.len() < backup::FRAME_BYTES_MAX - 64, "a value is too large for a backup");
        writer.add_chunk(&plain)?;
        let Some(next) = next else {
            self.execute_admin(AdminOperation::EndExport(writer.cursor.clone())).await.ok();
            let digest = backup::signed_digest(writer.contents.clone().finish());
            writer.add(&Frame::End(self.keystore.lock().signing_key.sign(digest)?));
            return Ok((writer.unsent, true));
        };
        writer.cursor = next;
        let bytes = std::mem::take(&mut writer.unsent);
        self.backups.0.borrow_mut().entry(slot).or_insert((ticket, writer));
        Ok((bytes, false))
    }

    /// Each chunk is imported only once, so this command needs no serial to prevent replay.
    pub async fn restore(&self, first: u64, pieces: &[Blob]) -> Result<CommandResult> {
        require(
            self.refresh_config().await?.restoring.is_some(),
            "a backup can be restored only into a new cluster that was created for it",
        )?;
        let import = async |number, entries| {
            let answer = self.execute_admin(AdminOperation::Import { number, entries }).await?;
            let AdminResponse::Imported(next) = answer else {
                return Err(CommandError::invalid("the restore has ended"));
            };
            Ok(next)
        };
        let mut next = import(u64::MAX, Vec::new()).await?;
        for (number, piece) in (0..).map_while(|index| first.checked_add(index)).zip(pieces) {
            if number == next {
                next = import(number, piece.decode().map_err(CommandError::invalid)?).await?;
            }
        }
        Ok(CommandResult::Restoring { next })
    }
}
