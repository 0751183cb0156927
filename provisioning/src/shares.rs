//! Recovery shares: a secret split k-of-n with Shamir's scheme. The secret decrypts backups and has
//! an administrator's rights. The cluster knows only the public keys that are derived from it.

use std::collections::BTreeMap;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use blahaj::Sharks;
use clap::Args;
use data_encoding::BASE32_NOPAD;
use serde::{Deserialize, Serialize};
use troika_agent::files;
use troika_api::{AdminAction, RecoveryConfig};
use troika_platform::{ExchangeKey, SigningKey, random};
use troika_wire::Digest;
use troika_wire::codec::{decode, encode};

use crate::{AdminClient, is_rejected};

const PREFIX: &str = "TROIKA-SHARE-1-";
const CHECKSUM_BYTES: usize = 4;

#[derive(Args, Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SharingScheme {
    /// How many recovery shares are needed to open a backup
    #[arg(long, value_name = "K", default_value_t = SharingScheme::default().threshold)]
    threshold: u8,
    /// How many recovery shares to create
    #[arg(long, value_name = "N", default_value_t = SharingScheme::default().shares)]
    shares: u8,
}

/// What the shares of one set have in common.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShareLabel {
    threshold: u8,
    /// The first bytes of the cluster's id, and of the signing key.
    cluster: [u8; 16],
    set: [u8; 4],
}

pub struct RecoverySecret {
    secret: Vec<u8>,
    cluster: [u8; 16],
}

impl Default for SharingScheme {
    fn default() -> Self {
        Self { threshold: 2, shares: 3 }
    }
}

impl SharingScheme {
    pub fn validate(self) -> Result<Self> {
        ensure!(
            (1..=self.shares).contains(&self.threshold),
            "the threshold must be from 1 to the number of shares"
        );
        Ok(self)
    }
}

impl RecoverySecret {
    pub fn signing_key(&self) -> Result<SigningKey> {
        Ok(SigningKey::from_seed(&Digest::of("recovery-signing", &self.secret).0)?)
    }

    pub fn backup_key(&self) -> Result<ExchangeKey> {
        Ok(ExchangeKey::from_seed(&Digest::of("recovery-backups", &self.secret).0)?)
    }

    pub fn is_for(&self, cluster: Digest) -> bool {
        cluster.0.starts_with(&self.cluster)
    }
}

/// The files are on disk before the cluster relies on them. Each set gets its own folder.
pub async fn create(admin: &mut AdminClient, split: SharingScheme) -> Result<Vec<PathBuf>> {
    let (recovery, texts) = generate(admin.id, split.validate()?)?;
    let set = hex::encode(&recovery.signing_key.0[..4]);
    let dir = admin.path.with_file_name(format!("recovery-{set}"));
    let made = std::fs::DirBuilder::new().mode(0o700).create(&dir);
    made.with_context(|| format!("cannot make {}", dir.display()))?;
    let write = |(number, text): (u16, String)| {
        let path = dir.join(format!("share-{number}.txt"));
        files::write_atomically(&path, text.as_bytes(), files::PRIVATE).map(|()| path)
    };
    let paths = (1..).zip(texts).map(write).collect::<Result<_>>()?;
    std::fs::File::open(dir.join(".."))?.sync_all()?;
    let ordered = admin.execute(AdminAction::SetRecovery(recovery)).await;
    if ordered.as_ref().is_err_and(is_rejected) {
        std::fs::remove_dir_all(&dir).ok();
    }
    ordered.map(|_| paths)
}

pub fn advice(paths: &[PathBuf]) -> String {
    let dir = paths.first().and_then(|path| path.parent()).unwrap_or(Path::new("")).display();
    format!(
        "The {} recovery shares are in {dir}. Give each to a different person, and delete them here. No backup opens without them.",
        paths.len()
    )
}

pub fn combine(paths: &[PathBuf]) -> Result<RecoverySecret> {
    let read = |path: &PathBuf| files::parse_text(path, |text| parse(&text));
    recover(paths.iter().map(read).collect::<Result<_>>()?)
}

fn generate(cluster: Digest, scheme: SharingScheme) -> Result<(RecoveryConfig, Vec<String>)> {
    let SharingScheme { threshold, shares } = scheme;
    let whole =
        RecoverySecret { secret: random::<32>()?.into(), cluster: cluster.0[..16].try_into()? };
    let (signing_key, backup_key) = (whole.signing_key()?.public()?, whole.backup_key()?.public()?);
    let label =
        ShareLabel { threshold, cluster: whole.cluster, set: signing_key.0[..4].try_into()? };
    let text = |(number, share): (u8, blahaj::Share)| {
        format!(
            "Recovery share {number} of {shares} for the Troika cluster {}.\nAny {threshold} of them open its backups and can administer it. Keep it secret, and apart from the others.\n\n{}\n",
            hex::encode(&cluster.0[..8]),
            to_code(label, &Vec::from(&share))
        )
    };
    let texts = (1..=shares).zip(Sharks(threshold).dealer(&whole.secret)).map(text).collect();
    Ok((RecoveryConfig { signing_key, backup_key, threshold, shares }, texts))
}

pub fn to_code(label: ShareLabel, share: &[u8]) -> String {
    let mut bytes = encode(&(label, share));
    bytes.extend_from_slice(&Digest::of("share", &bytes).0[..CHECKSUM_BYTES]);
    let letters = BASE32_NOPAD.encode(&bytes).into_bytes();
    let groups: Vec<_> = letters.chunks(6).map(String::from_utf8_lossy).collect();
    format!("{PREFIX}{}", groups.join("-"))
}

/// Tolerates a share that was typed in from paper, or wrapped and quoted by a mail program.
pub fn parse(text: &str) -> Result<(ShareLabel, Vec<u8>)> {
    const LETTERS: usize = 95;
    let text: String =
        text.to_ascii_uppercase().chars().filter(char::is_ascii_alphanumeric).collect();
    let (_, code) =
        text.rsplit_once(&PREFIX.replace('-', "")).context("it has no recovery share")?;
    let code =
        code.get(..LETTERS).unwrap_or(code).replace('0', "O").replace('1', "I").replace('8', "B");
    let bytes = BASE32_NOPAD.decode(code.as_bytes()).unwrap_or_default();
    let (body, checksum) = bytes.split_at(bytes.len().saturating_sub(CHECKSUM_BYTES));
    ensure!(
        !body.is_empty() && Digest::of("share", body).0.starts_with(checksum),
        "the share is mistyped or cut short"
    );
    Ok(decode(body)?)
}

pub fn recover(shares: Vec<(ShareLabel, Vec<u8>)>) -> Result<RecoverySecret> {
    let label = shares.first().context("recovery shares are needed; name each with --share")?.0;
    ensure!(shares.iter().all(|(other, _)| *other == label), "those shares are of different sets");
    let by_number: BTreeMap<_, _> =
        shares.iter().map(|(_, share)| (share.first(), share)).collect();
    let (given, needed) = (by_number.len(), label.threshold);
    ensure!(given >= needed.into(), "{needed} different shares are needed, not {given}");
    let shares: Result<Vec<_>, _> =
        by_number.values().map(|share| blahaj::Share::try_from(&share[..])).collect();
    let shares = shares.map_err(|why| anyhow!("{why}"))?;
    let secret = Sharks(needed).recover(&shares).map_err(|why| anyhow!("{why}"))?;
    let whole = RecoverySecret { secret, cluster: label.cluster };
    ensure!(
        whole.signing_key()?.public()?.0.starts_with(&label.set),
        "those shares do not reconstruct the recovery secret"
    );
    Ok(whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn generated() -> (RecoveryConfig, Vec<String>) {
        generate(Digest([7; 32]), SharingScheme { threshold: 3, shares: 5 }).unwrap()
    }

    #[test]
    fn any_k_shares_recover_the_keys_and_fewer_fail_even_with_a_forged_threshold() {
        let (recovery, texts) = generated();
        for chosen in 1..32_usize {
            let shares: Vec<_> = (0..5)
                .filter(|bit| chosen >> bit & 1 == 1)
                .map(|bit| parse(&texts[bit]).unwrap())
                .collect();
            let threshold = shares.len() as u8;
            let lowered_threshold = shares
                .iter()
                .map(|(label, share)| (ShareLabel { threshold, ..*label }, share.clone()))
                .collect();
            for shares in [[shares.clone(), shares].concat(), lowered_threshold] {
                let key =
                    recover(shares).ok().map(|whole| whole.backup_key().unwrap().public().unwrap());
                assert_eq!(key, (threshold >= 3).then_some(recovery.backup_key));
            }
        }
    }

    #[test]
    fn a_quoted_or_retyped_share_parses_but_a_wrong_letter_is_detected() {
        let text = generated().1.remove(0);
        let (share, code) = (parse(&text).unwrap().1, text.lines().last().unwrap());
        let typed = format!("{PREFIX}{}", code[PREFIX.len()..].replace('O', "0").to_lowercase());
        for saved in
            [code.to_owned(), typed, format!("> {}\r\n> Regards", code.replace('-', "-\r\n> "))]
        {
            assert_eq!(parse(&saved).unwrap().1, share);
        }
        for (position, letter) in
            code.char_indices().skip(PREFIX.len()).filter(|(_, one)| *one != '-')
        {
            let wrong = if letter == 'Q' { "A" } else { "Q" };
            assert!(parse(&[&code[..position], wrong, &code[position + 1..]].concat()).is_err());
            assert!(parse(&code[..position]).is_err());
        }
    }
}
