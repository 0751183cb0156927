//! Reads and verifies a backup file, one chunk at a time.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use troika_api::backup::{self, FORMAT, FRAME_BYTES_MAX, Frame, Header, MAGIC, Preface};
use troika_platform::{cipher, is_signed_by};
use troika_wire::codec::decode;
use troika_wire::export::ExportEntry;
use troika_wire::{Digest, NodeId, StreamDigest};

use crate::shares::RecoverySecret;

const ALTERED: &str = "it has been altered or damaged";

pub struct BackupReader {
    pub header: Header,
    file: BufReader<File>,
    contents: StreamDigest,
    chunks: u64,
    key: Option<[u8; 32]>,
}

#[derive(Serialize)]
pub struct BackupSummary {
    /// The digest of the backup's header.
    pub backup: Digest,
    pub cluster: Digest,
    pub node: NodeId,
    pub time: String,
    pub bytes: u64,
    pub threshold: u8,
    /// Known only if shares were given.
    pub entries: Option<u64>,
}

/// Reads the whole file, because the signature is at its end.
pub fn verify(
    path: &Path,
    shares: Option<&RecoverySecret>,
) -> Result<(BackupSummary, Option<Preface>)> {
    let check = || {
        let (mut reader, preface) = BackupReader::open(path, shares)?;
        let mut entries = 0;
        while let Some(chunk) = reader.next_entries()? {
            entries += chunk.len() as u64;
        }
        let backup = reader.header.digest();
        let Header { history, node, time, recovery, .. } = reader.header;
        let time =
            troika_attest::date(std::time::UNIX_EPOCH + std::time::Duration::from_millis(time));
        let (bytes, entries) = (path.metadata()?.len(), shares.map(|_| entries));
        let (cluster, threshold) = (history.cluster(), recovery.threshold);
        let summary = BackupSummary { backup, cluster, node, time, bytes, threshold, entries };
        anyhow::Ok((summary, preface))
    };
    check().with_context(|| format!("cannot use {}", path.display()))
}

impl BackupReader {
    /// Without shares, the reader checks the signature but returns no entries.
    pub fn open(path: &Path, shares: Option<&RecoverySecret>) -> Result<(Self, Option<Preface>)> {
        let (mut file, mut contents) = (BufReader::new(File::open(path)?), StreamDigest::default());
        let mut opening = backup::file_prefix();
        let read = file.read_exact(&mut opening).ok();
        let format = read.and_then(|()| opening.strip_prefix(MAGIC)?.try_into().ok());
        let format = u16::from_be_bytes(format.context("it is not a Troika backup")?);
        ensure!(
            (1..=FORMAT).contains(&format),
            "it has format {format}, which this program does not know"
        );
        let (Frame::Header(header), bytes) = read_frame(&mut file)? else { bail!(ALTERED) };
        contents.add(&bytes);
        ensure!(header.history.verify().is_some(), ALTERED);

        let open = |shares: &RecoverySecret| {
            // Anyone can encrypt for the shares' public key, but only the cluster can sign.
            ensure!(
                shares.is_for(header.history.cluster()),
                "it is not from the cluster of those shares"
            );
            let key = shares.backup_key()?;
            ensure!(
                key.public()? == header.recovery.backup_key,
                "it was made for another set of shares"
            );
            key.agree(&header.sender, header.digest()).context(ALTERED)
        };
        let mut reader =
            Self { key: shares.map(open).transpose()?, header: *header, file, contents, chunks: 0 };
        let preface = reader.next_chunk()?.context(ALTERED)?;
        Ok((reader, preface.map(|plain| decode(&plain)).transpose()?))
    }

    /// Returns `None` at the end of the backup.
    pub fn next_entries(&mut self) -> Result<Option<Vec<ExportEntry>>> {
        let entries = |plain: Option<Vec<u8>>| plain.map_or(Ok(Vec::new()), |plain| decode(&plain));
        Ok(self.next_chunk()?.map(entries).transpose()?)
    }

    fn next_chunk(&mut self) -> Result<Option<Option<Vec<u8>>>> {
        match read_frame(&mut self.file)? {
            (Frame::Chunk(encrypted), bytes) => {
                self.contents.add(&bytes);
                let number = self.chunks.to_be_bytes();
                self.chunks += 1;
                let decrypt = |key| cipher::decrypt(&key, &number, &encrypted.0).context(ALTERED);
                self.key.map(decrypt).transpose().map(Some)
            }
            (Frame::End(signature), _) => {
                let signer = self.header.history.term().nodes.get(self.header.node.index());
                let seal = backup::signed_digest(self.contents.clone().finish());
                let is_signed = signer.is_some_and(|key| is_signed_by(key, seal, &signature));
                ensure!(is_signed && self.file.read(&mut [0])? == 0, ALTERED);
                Ok(None)
            }
            (Frame::Header(_), _) => bail!(ALTERED),
        }
    }
}

/// Also returns the frame's raw bytes.
pub fn read_frame(file: &mut impl Read) -> Result<(Frame, Vec<u8>)> {
    let mut read = |into: &mut [u8]| match file.read_exact(into) {
        Err(error) if error.kind() == std::io::ErrorKind::UnexpectedEof => {
            bail!("it is cut short, or damaged")
        }
        other => Ok(other?),
    };
    let mut length = [0; 4];
    read(&mut length)?;
    ensure!(u32::from_be_bytes(length) as usize <= FRAME_BYTES_MAX, ALTERED);
    let mut bytes = length.to_vec();
    bytes.resize(4 + u32::from_be_bytes(length) as usize, 0);
    read(&mut bytes[4..])?;
    Ok((decode(&bytes[4..]).ok().context(ALTERED)?, bytes))
}
