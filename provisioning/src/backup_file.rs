//! Reading a backup, piece by piece.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;

use anyhow::{Context, bail, ensure};
use serde::Serialize;
use troika_api::backup::{self, FORMAT, FRAME_BYTES_MAX, Frame, Header, MAGIC, Preface};
use troika_platform::{cipher, is_signed_by};
use troika_wire::codec::decode;
use troika_wire::export::Entry;
use troika_wire::{Digest, NodeId, StreamDigest};

use crate::shares::Recovered;

const ALTERED: &str = "it has been altered or damaged";

pub struct Reader {
    pub header: Header,
    file: BufReader<File>,
    contents: StreamDigest,
    pieces: u64,
    key: Option<[u8; 32]>,
}

#[derive(Serialize)]
pub struct Summary {
    /// Its header's digest.
    pub backup: Digest,
    pub cluster: Digest,
    pub node: NodeId,
    pub time: String,
    pub bytes: u64,
    pub threshold: u8,
    /// Only the shares show it.
    pub entries: Option<u64>,
}

/// Reads all of it. Only then is any of it to be believed.
pub fn verify(
    path: &Path,
    shares: Option<&Recovered>,
) -> anyhow::Result<(Summary, Option<Preface>)> {
    let check = || {
        let (mut reader, preface) = Reader::open(path, shares)?;
        let mut entries = 0;
        while let Some(piece) = reader.next_entries()? {
            entries += piece.len() as u64;
        }
        let backup = reader.header.digest();
        let Header { lineage, node, time, recovery, .. } = reader.header;
        let time =
            troika_attest::date(std::time::UNIX_EPOCH + std::time::Duration::from_millis(time));
        let (bytes, entries) = (path.metadata()?.len(), shares.map(|_| entries));
        anyhow::Ok((
            Summary {
                backup,
                cluster: lineage.cluster(),
                node,
                time,
                bytes,
                threshold: recovery.threshold,
                entries,
            },
            preface,
        ))
    };
    check().with_context(|| format!("cannot use {}", path.display()))
}

impl Reader {
    /// Without shares it checks the signature, and shows no entries.
    pub fn open(
        path: &Path,
        shares: Option<&Recovered>,
    ) -> anyhow::Result<(Self, Option<Preface>)> {
        let (mut file, mut contents) = (BufReader::new(File::open(path)?), StreamDigest::default());
        let mut opening = backup::opening();
        let format = file
            .read_exact(&mut opening)
            .ok()
            .and_then(|()| opening.strip_prefix(MAGIC)?.try_into().ok());
        let format = u16::from_be_bytes(format.context("it is no Troika backup")?);
        ensure!(format == FORMAT, "it has format {format}, which this program does not know");
        let (Frame::Header(header), bytes) = read_frame(&mut file)? else { bail!(ALTERED) };
        contents.add(&bytes);
        ensure!(header.lineage.verify().is_some(), ALTERED);

        let open = |shares: &Recovered| {
            // Anyone can encrypt for the shares' public key, but only the cluster can sign.
            ensure!(
                shares.is_for(header.lineage.cluster()),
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
            Self { key: shares.map(open).transpose()?, header: *header, file, contents, pieces: 0 };
        let preface = reader.next_piece()?.context(ALTERED)?;
        Ok((reader, preface.map(|plain| decode(&plain)).transpose()?))
    }

    /// None at its end.
    pub fn next_entries(&mut self) -> anyhow::Result<Option<Vec<Entry>>> {
        let entries = |plain: Option<Vec<u8>>| plain.map_or(Ok(Vec::new()), |plain| decode(&plain));
        Ok(self.next_piece()?.map(entries).transpose()?)
    }

    fn next_piece(&mut self) -> anyhow::Result<Option<Option<Vec<u8>>>> {
        match read_frame(&mut self.file)? {
            (Frame::Piece(hidden), bytes) => {
                self.contents.add(&bytes);
                let number = self.pieces.to_be_bytes();
                self.pieces += 1;
                let plain =
                    self.key.map(|key| cipher::decrypt(&key, &number, &hidden.0).context(ALTERED));
                plain.transpose().map(Some)
            }
            (Frame::End(signature), _) => {
                let signer = self.header.lineage.term().nodes.get(self.header.node.index());
                let seal = backup::seal_of(self.contents.clone().finish());
                let is_signed = signer.is_some_and(|key| is_signed_by(key, seal, &signature));
                ensure!(is_signed && self.file.read(&mut [0])? == 0, ALTERED);
                Ok(None)
            }
            (Frame::Header(_), _) => bail!(ALTERED),
        }
    }
}

/// Also returns its bytes.
fn read_frame(file: &mut impl Read) -> anyhow::Result<(Frame, Vec<u8>)> {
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
