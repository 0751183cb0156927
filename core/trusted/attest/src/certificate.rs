//! Checks whether a TLS certificate can be served.

use std::net::IpAddr;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use openssl::hash::MessageDigest;
use openssl::nid::Nid;
use openssl::pkey::Id;
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::{X509VerifyFlags, X509VerifyParam};
use openssl::x509::{
    X509, X509ExtendedKeyUsage, X509KeyUsage, X509PurposeId, X509StoreContext, X509StoreContextRef,
};
use troika_api::{CertificateSummary, KeyOrigin};
use troika_platform::certificates::KeyAndChain;
use troika_platform::chains::{CLOCK_SLACK_SECONDS, build_chain, is_issued_by, is_self_signed};
use troika_platform::identities::{common_name, names_of, unix_seconds};

use crate::{AttestError, Result};

const RSA_BITS_MIN: u32 = 2048;

pub fn check_dates(certificate: &X509, now: SystemTime) -> Result<()> {
    let [from, until] = [certificate.not_before(), certificate.not_after()]
        .map(|time| UNIX_EPOCH + Duration::from_secs(unix_seconds(time)));
    let names = names_of(certificate).join(", ");
    if now > until {
        Err(AttestError::Expired { names, at: until, now })
    } else if now + Duration::from_secs(CLOCK_SLACK_SECONDS) < from {
        Err(AttestError::NotYetValid { names, from, now })
    } else {
        Ok(())
    }
}

pub fn check_name(certificate: &X509, host: &str) -> Result<()> {
    let names = names_of(certificate);
    if covers(&names, host) { Ok(()) } else { Err(AttestError::OtherNames(names)) }
}

/// Whether a certificate for `names` serves `host`.
pub fn covers(names: &[String], host: &str) -> bool {
    if let Ok(address) = host.parse::<IpAddr>() {
        return names.iter().any(|name| name.parse() == Ok(address));
    }
    let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
    let is_named = |wanted: &str| names.iter().any(|name| name.eq_ignore_ascii_case(wanted));
    is_named(host) || wildcard.is_some_and(|wildcard| is_named(&wildcard))
}

/// Completes the chain from the one being served, because a renewal often comes without issuers.
pub fn with_issuers_of(
    served: &KeyAndChain,
    identity: &KeyAndChain,
    now: SystemTime,
) -> Option<KeyAndChain> {
    let issuers = served.chain.get(1..).filter(|_| identity.chain.len() == 1)?;
    let completed = build_chain(identity.key.clone(), &[&identity.chain, issuers].concat(), now)?;
    check_usable_at(&completed, now).is_ok().then_some(completed)
}

/// Assumes that browsers trust the chain's last certificate, or its issuer.
pub fn check_usable_at(identity: &KeyAndChain, now: SystemTime) -> Result<()> {
    let chain = &identity.chain;
    let (own, last) = chain.first().zip(chain.last()).ok_or(AttestError::KeyNotCertified)?;
    check_dates(own, now)?;
    let fault = key_error(identity)
        .or_else(|| purpose_error(own).map(str::to_owned))
        .or_else(|| chain.iter().find_map(signature_error))
        .or_else(|| chain.iter().zip(&chain[1..]).find_map(|(one, by)| issuer_error(one, by, now)));
    let fault = match fault {
        None => path_error(identity, vec![last.clone()], X509VerifyFlags::PARTIAL_CHAIN, now)?,
        found => found,
    };
    fault.map_or(Ok(()), |why| Err(AttestError::Unusable(why)))
}

/// Why OpenSSL finds no valid path from a server's certificate to one of `roots`.
pub fn path_error(
    KeyAndChain { chain, .. }: &KeyAndChain,
    roots: Vec<X509>,
    flags: X509VerifyFlags,
    now: SystemTime,
) -> Result<Option<String>> {
    let (own, rest) = chain.split_first().ok_or(AttestError::KeyNotCertified)?;
    let (mut store, mut issuers, mut rules) =
        (X509StoreBuilder::new()?, Stack::new()?, X509VerifyParam::new()?);
    roots.into_iter().try_for_each(|root| store.add_cert(root))?;
    rest.iter().try_for_each(|issuer| issuers.push(issuer.clone()))?;
    // Some CAs make a certificate valid from the second that it is issued, so allow for clock skew.
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let latest = chain.iter().map(|one| unix_seconds(one.not_before())).max().unwrap_or(now);
    rules.set_time(latest.clamp(now, now + CLOCK_SLACK_SECONDS) as i64);
    rules.set_purpose(X509PurposeId::SSL_SERVER)?;
    rules.set_flags(flags)?;
    store.set_param(&rules)?;
    let verify = |context: &mut X509StoreContextRef| {
        Ok((!context.verify_cert()?).then(|| {
            let name = context.current_cert().map(|one| common_name(one.subject_name()));
            format!("{}: {}", name.unwrap_or_default(), context.error())
        }))
    };
    let fault = X509StoreContext::new()?.init(&store.build(), own, &issuers, verify)?;
    troika_platform::clear_openssl_errors();
    Ok(fault)
}

fn key_error(KeyAndChain { key, .. }: &KeyAndChain) -> Option<String> {
    let kind = match key.id() {
        Id::RSA if key.bits() >= RSA_BITS_MIN => return None,
        Id::RSA => format!("RSA of {} bits", key.bits()),
        Id::EC => match key.ec_key().ok().and_then(|key| key.group().curve_name()) {
            Some(Nid::X9_62_PRIME256V1 | Nid::SECP384R1) => return None,
            Some(Nid::SECP521R1) => "P-521".to_owned(),
            curve => curve.map_or("on an unnamed curve", name_of).to_owned(),
        },
        Id::ED25519 => "Ed25519".to_owned(),
        other => name_of(Nid::from_raw(other.as_raw())).to_owned(),
    };
    Some(format!(
        "its key is {kind}, and browsers accept only P-256, P-384, or RSA of at least 2048 bits"
    ))
}

fn purpose_error(own: &X509) -> Option<&'static str> {
    let mut names = own.subject_alt_names().into_iter().flatten();
    if own.extended_key_usage().is_some_and(|it| !it.contains(X509ExtendedKeyUsage::SSL_SERVER)) {
        Some("it is not for servers: its extended key usage lacks serverAuth")
    } else if own.key_usage().is_some_and(|it| !it.contains(X509KeyUsage::DIGITAL_SIGNATURE)) {
        Some("its key usage lacks digitalSignature")
    } else if !names.any(|name| name.dnsname().is_some() || name.ipaddress().is_some()) {
        Some("it has no subject alternative name, and browsers ignore the common name")
    } else {
        None
    }
}

/// A root's self-signature is exempt, because clients do not check it.
fn signature_error(certificate: &X509) -> Option<String> {
    let algorithm = certificate.signature_algorithm().object().nid();
    let is_accepted = [
        Nid::SHA256WITHRSAENCRYPTION,
        Nid::SHA384WITHRSAENCRYPTION,
        Nid::SHA512WITHRSAENCRYPTION,
        Nid::RSASSAPSS,
        Nid::ECDSA_WITH_SHA256,
        Nid::ECDSA_WITH_SHA384,
        Nid::ECDSA_WITH_SHA512,
    ]
    .contains(&algorithm);
    (!is_accepted && !is_self_signed(certificate)).then(|| {
        format!("{} is signed with {}", common_name(certificate.subject_name()), name_of(algorithm))
    })
}

fn issuer_error(certificate: &X509, issuer: &X509, now: SystemTime) -> Option<String> {
    let [name, by] = [certificate, issuer].map(|one| common_name(one.subject_name()));
    if !is_issued_by(certificate, issuer) {
        return Some(format!("the certificate that is named {by} did not issue {name}"));
    }
    check_dates(issuer, now).err().map(|why| format!("an issuer is out of date: {why}"))
}

fn name_of(nid: Nid) -> &'static str {
    nid.short_name().unwrap_or("an unknown algorithm")
}

pub fn summary(certificate: &X509, origin: KeyOrigin) -> Result<CertificateSummary> {
    Ok(CertificateSummary {
        names: names_of(certificate),
        issuer: common_name(certificate.issuer_name()),
        fingerprint: hex::encode(certificate.digest(MessageDigest::sha256())?),
        not_before: unix_seconds(certificate.not_before()),
        not_after: unix_seconds(certificate.not_after()),
        origin,
    })
}
