//! The cluster's certificate, which every node serves for host names that have none of their own.

use openssl::pkey::{PKey, Private};
use openssl::x509::X509;
use troika_api::{CertificateSummary, CommandError, CommandResult, KeyOrigin};
use troika_attest::{AttestError, TlsAndBackupConfig, certificate, key_from_pem};
use troika_https::HostCertificates;
use troika_platform::certificates::{KeyAndChain, generate_tls_key};
use troika_platform::chains::build_chain;
use troika_platform::identities::{self, is_dns_name, names_of};
use troika_wire::Digest;

use crate::changes::require;
use crate::service::{ConfigDraft, system_time};
use crate::{AdminService, GatewayUpdate, Result};

/// Key-wrapping labels. They cannot collide with host names, which are also used as labels.
const CERTIFICATE: &str = "/certificate";
const REQUESTED_KEY: &str = "/requested-key";
const NAMES_MAX: usize = 100;
const PEM_BYTES_MAX: usize = 512 * 1024;
const CHAIN_BYTES_MAX: usize = 48 * 1024;

pub fn check_names(names: &[String]) -> Result<()> {
    require((1..=NAMES_MAX).contains(&names.len()), "a certificate has from 1 to 100 names")?;
    let Some(name) = names.iter().find(|name| !is_host(name)) else { return Ok(()) };
    Err(CommandError::invalid(format!(
        "{name:?} is not a DNS name or an IP address. Give an international name in its xn-- form"
    )))
}

fn is_host(name: &str) -> bool {
    let is_dns = name.len() <= 253 && is_dns_name(name.strip_prefix("*.").unwrap_or(name));
    is_dns || name.parse::<std::net::IpAddr>().is_ok()
}

/// The cluster has one certificate, so a name that the next certificate lacks is no longer served.
pub fn check_keeps_names(config: &TlsAndBackupConfig, next: &[String]) -> Result<()> {
    let served = config.certificate.iter().flat_map(|(summary, _)| &summary.names);
    let lost = served.filter(|name| is_host(name) && !certificate::covers(next, name));
    let lost = lost.map(String::as_str).collect::<Vec<_>>().join(", ");
    let why = format!(
        "that would leave {lost} without a certificate: the cluster has one, and this would replace it. Include every name, or force it"
    );
    require(lost.is_empty(), why)
}

impl AdminService {
    pub fn serve_certificate(&self, config: &TlsAndBackupConfig) -> anyhow::Result<()> {
        let Some((_, wrapped)) = &config.certificate else { return Ok(()) };
        // Not the certificate's fingerprint, which stays the same when only the issuers change.
        let digest = Some(Digest::of_bytes(wrapped));
        if self.served.replace(digest) != digest {
            self.update_gateway(GatewayUpdate::Certificate(self.unwrap_served(wrapped)?));
        }
        Ok(())
    }

    pub fn request_certificate(
        &self,
        draft: &mut ConfigDraft,
        names: &[String],
    ) -> Result<(String, CommandResult)> {
        check_names(names)?;
        let make = || {
            let key = generate_tls_key()?;
            let wrapped = self.wrapping_keys().wrap(REQUESTED_KEY, &key.private_key_to_der()?)?;
            Ok::<_, AttestError>((wrapped, identities::certificate_request(&key, names)?.to_pem()?))
        };
        let (wrapped, pem) = make()?;
        draft.config.tls_and_backup.requested_key = Some(wrapped);
        let pem = String::from_utf8_lossy(&pem).into_owned();
        let what = format!("made a key, and a certificate request for {}", names.join(", "));
        Ok((what, CommandResult::CertificateRequest { pem }))
    }

    pub fn import_certificate(
        &self,
        draft: &mut ConfigDraft,
        chain_pem: &str,
        key_pem: Option<&str>,
        is_forced: bool,
    ) -> Result<String> {
        let bytes = chain_pem.len() + key_pem.map_or(0, str::len);
        require(bytes <= PEM_BYTES_MAX, "the chain and the key can have at most 512 KiB in PEM")?;
        let candidates = X509::stack_from_pem(chain_pem.as_bytes()).unwrap_or_default();
        let first =
            candidates.first().ok_or(CommandError::invalid("there is no certificate in PEM"))?;
        let now = system_time(draft.now);
        let keys = match key_pem {
            Some(pem) => vec![(key_from_pem(pem.as_bytes())?, KeyOrigin::Imported)],
            None => self.keys_held(&draft.config.tls_and_backup)?,
        };
        let matched = keys
            .into_iter()
            .find_map(|(key, origin)| Some((build_chain(key, &candidates, now)?, origin)));
        let (identity, origin) = matched.ok_or_else(|| {
            let whose = match key_pem {
                Some(_) => "the key",
                None => "any key that the cluster holds, and it came with none",
            };
            let names = names_of(first).join(", ");
            CommandError::invalid(format!("the certificate for {names} does not match {whose}"))
        })?;
        let config = &draft.config.tls_and_backup;
        let served = config.certificate.as_ref().map(|(_, wrapped)| self.unwrap_served(wrapped));
        let completed =
            served.and_then(|it| certificate::with_issuers_of(&it.ok()?, &identity, now));
        let identity = completed.unwrap_or(identity);
        if !is_forced {
            certificate::check_usable_at(&identity, now)?;
            check_keeps_names(config, &names_of(&identity.chain[0]))?;
        }
        let what = self.install(draft, &identity, origin)?;
        let had_acme = crate::acme::turn_off(&mut draft.config.tls_and_backup);
        Ok(format!("imported {what}{}", if had_acme { ", and so ended ACME" } else { "" }))
    }

    fn unwrap_served(&self, wrapped: &[u8]) -> Result<KeyAndChain, AttestError> {
        self.wrapping_keys().unwrap_identity(CERTIFICATE, wrapped)
    }

    /// Returns a description of the certificate for the audit log.
    pub fn install(
        &self,
        draft: &mut ConfigDraft,
        identity: &KeyAndChain,
        origin: KeyOrigin,
    ) -> Result<String> {
        certificate::check_dates(&identity.chain[0], system_time(draft.now))?;
        HostCertificates::check(identity).map_err(|error| {
            CommandError::invalid(format!("TLS cannot be served with it: {error:#}"))
        })?;
        let wrapped = self.wrapping_keys().wrap_identity(CERTIFICATE, identity)?;
        let bytes = wrapped.len();
        require(bytes <= CHAIN_BYTES_MAX, "a key and its certificates can have at most 48 KiB")?;
        let summary = certificate::summary(&identity.chain[0], origin)?;
        let CertificateSummary { names, issuer, fingerprint, .. } = &summary;
        let what =
            format!("a certificate for {} from {issuer}, SHA-256 {fingerprint}", names.join(", "));
        draft.config.tls_and_backup.certificate = Some((summary, wrapped));
        Ok(what)
    }

    fn keys_held(&self, config: &TlsAndBackupConfig) -> Result<Vec<(PKey<Private>, KeyOrigin)>> {
        let mut keys = Vec::new();
        if let Some(wrapped) = &config.requested_key {
            let der = self.wrapping_keys().unwrap(REQUESTED_KEY, wrapped)?;
            let key = PKey::private_key_from_der(&der).map_err(AttestError::from)?;
            keys.push((key, KeyOrigin::Requested));
        }
        if let Some((summary, wrapped)) = &config.certificate {
            keys.push((self.unwrap_served(wrapped)?.key, summary.origin));
        }
        Ok(keys)
    }
}
