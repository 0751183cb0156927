//! The certificate that every node shows for a name that has none of its own.

use std::time::{Duration, SystemTime};

use anyhow::Context;
use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::timeout;
use troika_api::{Blob, CommandError, CommandResult, KeyOrigin};
use troika_attest::certificate_bundle::CertificateBundle;
use troika_attest::{Error, TlsAndBackupConfig, certificate};
use troika_https::HostCertificates;
use troika_platform::certificates::{KeyAndChain, generate_tls_key};
use troika_platform::chains::arrange;
use troika_platform::identities::{self, is_dns_name, names_of};
use troika_wire::Digest;

use crate::AdminService;
use crate::changes::require;
use crate::service::{Bill, system_time};

/// No host has these names.
const CERTIFICATE: &str = "/certificate";
const REQUESTED_KEY: &str = "/requested-key";
const NAMES_MAX: usize = 100;
const READING_TIMEOUT: Duration = Duration::from_secs(10);
const FILES_BYTES_MAX: usize = 512 * 1024;
const CHAIN_BYTES_MAX: usize = 48 * 1024;

pub fn check_names(names: &[String]) -> Result<(), CommandError> {
    require((1..=NAMES_MAX).contains(&names.len()), "a certificate has from 1 to 100 names")?;
    names.iter().try_for_each(|name| {
        require(
            is_host(name),
            format!(
                "{name:?} is no DNS name or address. Give an international name in its xn-- form"
            ),
        )
    })
}

fn is_host(name: &str) -> bool {
    let is_dns = name.len() <= 253 && is_dns_name(name.strip_prefix("*.").unwrap_or(name));
    is_dns || name.parse::<std::net::IpAddr>().is_ok()
}

/// The cluster has one certificate, so a name that the next one lacks is no longer served.
pub fn check_keeps_names(
    possessions: &TlsAndBackupConfig,
    next: &[String],
) -> Result<(), CommandError> {
    let served = possessions.certificate.iter().flat_map(|(summary, _)| &summary.names);
    let lost = served.filter(|name| is_host(name) && !certificate::covers(next, name));
    let lost = lost.map(String::as_str).collect::<Vec<_>>().join(", ");
    require(
        lost.is_empty(),
        format!(
            "that would leave {lost} without a certificate: the cluster has one, and this would replace it. Include every name, or force it"
        ),
    )
}

pub fn of_pem(chain: &str, key: Option<String>) -> Result<CertificateBundle, Error> {
    let key = key.map(|pem| PKey::private_key_from_pem_passphrase(pem.as_bytes(), b""));
    Ok(CertificateBundle {
        keys: key.transpose().or(Err(Error::NoKey))?.into_iter().collect(),
        certificates: X509::stack_from_pem(chain.as_bytes()).unwrap_or_default(),
    })
}

/// On a thread of its own, because a file can ask for hours of key stretching.
pub async fn of_files(
    files: Vec<Blob>,
    password: Option<String>,
) -> Result<CertificateBundle, CommandError> {
    static READER: Semaphore = Semaphore::const_new(1);
    let bytes: usize = files.iter().map(|file| file.0.len()).sum();
    require(bytes <= FILES_BYTES_MAX, "the files can have at most 512 KiB together")?;
    let turn = READER
        .try_acquire()
        .or(Err(CommandError::invalid("an earlier file is still being read")))?;
    let (give, given) = oneshot::channel();
    let read = move || {
        let mut pile = CertificateBundle::default();
        let added = (1..).zip(files).try_for_each(|(number, Blob(file))| {
            pile.add(&file, password.as_deref())
                .with_context(|| format!("cannot use file {number}"))
        });
        drop(turn);
        give.send(added.map(|()| pile)).ok();
    };
    std::thread::Builder::new().spawn(read).map_err(CommandError::unavailable)?;
    match timeout(READING_TIMEOUT, given).await {
        Ok(Ok(pile)) => pile.map_err(|error| CommandError::invalid(format!("{error:#}"))),
        _ => Err(CommandError::invalid("the files take more than ten seconds to decrypt")),
    }
}

impl AdminService {
    pub(crate) fn serve_certificate(&self, possessions: &TlsAndBackupConfig) -> anyhow::Result<()> {
        let Some((_, locked)) = &possessions.certificate else { return Ok(()) };
        // Not the certificate's own fingerprint, which stays when only its issuers change.
        let digest = Some(Digest::of_bytes(locked));
        if self.served.replace(digest) != digest {
            let identity = self.member.secrets.safe().unlock_identity(CERTIFICATE, locked)?;
            self.standing.certificates().set(HostCertificates::ANY, &identity)?;
        }
        Ok(())
    }

    pub(crate) fn request_certificate(
        &self,
        bill: &mut Bill,
        names: &[String],
    ) -> Result<(String, CommandResult), CommandError> {
        check_names(names)?;
        let make = || {
            let key = generate_tls_key()?;
            let locked =
                self.member.secrets.safe().lock(REQUESTED_KEY, &key.private_key_to_der()?)?;
            Ok::<_, Error>((locked, identities::request(&key, names)?.to_pem()?))
        };
        let (locked, pem) = make()?;
        bill.government.possessions.requested_key = Some(locked);
        let pem = String::from_utf8_lossy(&pem).into_owned();
        Ok((
            format!("made a key, and a certificate request for {}", names.join(", ")),
            CommandResult::CertificateRequest { pem },
        ))
    }

    pub(crate) fn import_certificate(
        &self,
        bill: &mut Bill,
        CertificateBundle { keys: given, certificates: pile }: CertificateBundle,
        is_forced: bool,
    ) -> Result<String, CommandError> {
        let first = pile.first().ok_or(CommandError::invalid("there is no certificate in PEM"))?;
        let now = system_time(bill.now);
        let has_key = !given.is_empty();
        let keys = match has_key {
            true => given.into_iter().map(|key| (key, KeyOrigin::Imported)).collect(),
            false => self.keys_held(&bill.government.possessions)?,
        };
        let matched =
            keys.into_iter().find_map(|(key, origin)| Some((arrange(key, &pile, now)?, origin)));
        let (identity, origin) = matched.ok_or_else(|| {
            let whose = if has_key {
                "the key"
            } else {
                "any key that the cluster holds, and it came with none"
            };
            CommandError::invalid(format!(
                "the certificate for {} does not match {whose}",
                names_of(first).join(", ")
            ))
        })?;
        let possessions = &bill.government.possessions;
        let identity = self.with_served_issuers(&identity, possessions, now).unwrap_or(identity);
        if !is_forced {
            certificate::check_usable_at(&identity, now)?;
            check_keeps_names(possessions, &names_of(&identity.chain[0]))?;
        }
        let what = self.install(bill, &identity, origin)?;
        let had_acme = crate::acme::turn_off(&mut bill.government.possessions);
        Ok(format!("imported {what}{}", if had_acme { ", and so ended ACME" } else { "" }))
    }

    fn with_served_issuers(
        &self,
        identity: &KeyAndChain,
        possessions: &TlsAndBackupConfig,
        now: SystemTime,
    ) -> Option<KeyAndChain> {
        let (_, locked) = possessions.certificate.as_ref()?;
        let served = self.member.secrets.safe().unlock_identity(CERTIFICATE, locked).ok()?;
        certificate::with_issuers_of(&served, identity, now)
    }

    /// Returns the words for it.
    pub(crate) fn install(
        &self,
        bill: &mut Bill,
        identity: &KeyAndChain,
        origin: KeyOrigin,
    ) -> Result<String, CommandError> {
        certificate::check_dates(&identity.chain[0], system_time(bill.now))?;
        HostCertificates::check(identity).map_err(|error| {
            CommandError::invalid(format!("TLS cannot be served with it: {error:#}"))
        })?;
        let locked = self.member.secrets.safe().lock_identity(CERTIFICATE, identity)?;
        require(
            locked.len() <= CHAIN_BYTES_MAX,
            "a key and its certificates can have at most 48 KiB",
        )?;
        let summary = certificate::summary(&identity.chain[0], origin)?;
        let what = format!(
            "a certificate for {} from {}, SHA-256 {}",
            summary.names.join(", "),
            summary.issuer,
            summary.fingerprint
        );
        bill.government.possessions.certificate = Some((summary, locked));
        Ok(what)
    }

    fn keys_held(
        &self,
        possessions: &TlsAndBackupConfig,
    ) -> Result<Vec<(PKey<Private>, KeyOrigin)>, Error> {
        let (safe, mut keys) = (self.member.secrets.safe(), Vec::new());
        if let Some(locked) = &possessions.requested_key {
            keys.push((
                PKey::private_key_from_der(&safe.unlock(REQUESTED_KEY, locked)?)?,
                KeyOrigin::Requested,
            ));
        }
        if let Some((summary, locked)) = &possessions.certificate {
            keys.push((safe.unlock_identity(CERTIFICATE, locked)?.key, summary.origin));
        }
        Ok(keys)
    }
}
