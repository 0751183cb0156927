//! Writing a backup from voted pieces of the state, and filling a new cluster from one.

use std::cell::RefCell;
use std::collections::BTreeMap;

use anyhow::{Context, bail, ensure};
use troika_api::backup::{self, Frame, Header, Preface, RestoreKeys};
use troika_api::{Blob, CommandError, CommandResult};
use troika_attest::Error;
use troika_operations::admin::{Answer, Operation};
use troika_platform::{ExchangeKey, cipher, random};
use troika_wire::codec::encode;
use troika_wire::export::{Cursor, EXPORT_SLOTS};
use troika_wire::{Digest, StreamDigest};

use crate::AdminService;
use crate::changes::require;

pub const NO_SHARES: &str = "a backup is encrypted for the recovery shares, and there are none; `troika recovery create` makes them";
/// The lower ones are for each node's schedule.
const ADMINISTRATORS_SLOT: u8 = EXPORT_SLOTS - 1;

const SWEEPS_MAX: usize = 16;

/// By slot.
#[derive(Default)]
pub struct Backups(RefCell<BTreeMap<u8, (String, Writer)>>);

struct Writer {
    key: [u8; 32],
    pieces: u64,
    contents: StreamDigest,
    unsent: Vec<u8>,
    cursor: Cursor,
}

impl Writer {
    fn add(&mut self, frame: &Frame) {
        let bytes = frame.to_bytes();
        self.contents.add(&bytes);
        self.unsent.extend(bytes);
    }

    fn add_piece(&mut self, plain: &[u8]) -> Result<(), Error> {
        let hidden = cipher::encrypt(&self.key, &self.pieces.to_be_bytes(), plain)?;
        self.pieces += 1;
        self.add(&Frame::Piece(Blob(hidden)));
        Ok(())
    }
}

impl AdminService {
    pub(crate) async fn begin_requested_backup(&self) -> Result<(String, Digest), CommandError> {
        self.begin_backup(ADMINISTRATORS_SLOT).await
    }

    pub(crate) async fn begin_scheduled_backup(&self) -> Result<String, CommandError> {
        require(self.known().possessions.schedule.is_some(), "no backups are scheduled")?;
        self.begin_backup(self.member.node.0).await.map(|(ticket, _)| ticket)
    }

    async fn begin_export(&self, slot: u8) -> Result<Cursor, CommandError> {
        for _ in 0..SWEEPS_MAX {
            if let Answer::Exported(_, Some(cursor)) =
                self.standing.govern(Operation::BeginExport(slot)).await?
            {
                return Ok(cursor);
            }
        }
        Err(CommandError::invalid(
            "the last backup is still being cleared away; try again in a minute",
        ))
    }

    /// Returns its ticket, and the digest of its header.
    async fn begin_backup(&self, slot: u8) -> Result<(String, Digest), CommandError> {
        let cursor = self.begin_export(slot).await?;
        let (government, time) =
            self.amend(async |bill| Ok((bill.government.clone(), bill.now))).await?;
        let recovery = government.statutes.recovery.ok_or(CommandError::invalid(NO_SHARES))?;
        let lineage = self.keeper.vault().enrolment().ok_or(Error::NoMember)?.lineage.clone();
        let begin = || {
            let sender = ExchangeKey::generate()?;
            let header = Header {
                lineage,
                node: self.member.node,
                time,
                recovery,
                sender: sender.public()?,
            };
            let (backup, keys) = (header.digest(), self.member.secrets.data_keys.clone());
            let key = sender.agree(&recovery.backup_key, backup)?;
            let mut writer = Writer {
                key,
                pieces: 0,
                contents: StreamDigest::default(),
                unsent: backup::opening(),
                cursor,
            };
            writer.add(&Frame::Header(Box::new(header)));
            let inheritance = RestoreKeys { backup, level: government.level, keys };
            writer.add_piece(&encode(&Preface {
                inheritance,
                possessions: Blob::of(&government.possessions),
            }))?;
            Ok::<_, Error>((hex::encode(random::<16>()?), backup, writer))
        };
        let (ticket, header, writer) = begin()?;
        self.backups.0.borrow_mut().insert(slot, (ticket.clone(), writer));
        Ok((ticket, header))
    }

    /// Also returns whether they are the last.
    pub(crate) async fn backup_bytes(&self, ticket: &str) -> anyhow::Result<(Vec<u8>, bool)> {
        let taken = self.backups.0.borrow_mut().extract_if(.., |_, (one, _)| one == ticket).next();
        let (slot, (ticket, mut writer)) = taken.context("there is no backup with that ticket")?;
        let export = async || self.standing.govern(Operation::Export(writer.cursor)).await;
        // A view change or an admission in the middle must not cost a long backup.
        let answer = match export().await {
            Err(_) => export().await?,
            Ok(answer) => answer,
        };
        let Answer::Exported(entries, next) = answer else {
            bail!("the backup was dropped: it stood still for five minutes, or another began");
        };
        let plain = encode(&entries);
        ensure!(plain.len() < backup::FRAME_BYTES_MAX - 64, "a value is too large for a backup");
        writer.add_piece(&plain)?;
        let Some(next) = next else {
            self.standing.govern(Operation::EndExport(writer.cursor)).await.ok();
            let signature = self
                .keeper
                .vault()
                .signing_key
                .sign(backup::seal_of(writer.contents.clone().finish()))?;
            writer.add(&Frame::End(signature));
            return Ok((writer.unsent, true));
        };
        writer.cursor = next;
        let bytes = std::mem::take(&mut writer.unsent);
        self.backups.0.borrow_mut().entry(slot).or_insert((ticket, writer));
        Ok((bytes, false))
    }

    /// Each piece is taken once, so this needs no serial.
    pub(crate) async fn restore(
        &self,
        first: u64,
        pieces: &[Blob],
    ) -> Result<CommandResult, CommandError> {
        require(
            self.follow().await?.restoring.is_some(),
            "only a new cluster that was made for it can be restored into",
        )?;
        let import = async |number, entries| match self
            .standing
            .govern(Operation::Import { number, entries })
            .await?
        {
            Answer::Imported(next) => Ok(next),
            _ => Err(CommandError::invalid("the restore has ended")),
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
