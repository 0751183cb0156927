//! Whether a certificate can be served.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use openssl::hash::MessageDigest;
use openssl::x509::X509;
use troika_api::{CertificateSummary, KeyOrigin};
use troika_platform::identities::{common_name, names_of, unix_seconds};

use crate::Error;

/// An authority's clock may be a little ahead.
const CLOCK_SLACK: Duration = Duration::from_secs(60);

pub fn check_dates(certificate: &X509, now: SystemTime) -> Result<(), Error> {
    let [from, until] = [certificate.not_before(), certificate.not_after()]
        .map(|time| UNIX_EPOCH + Duration::from_secs(unix_seconds(time)));
    let names = names_of(certificate).join(", ");
    if now > until {
        Err(Error::Expired { names, at: until, now })
    } else if now + CLOCK_SLACK < from {
        Err(Error::NotYetValid { names, from, now })
    } else {
        Ok(())
    }
}

pub fn check_name(certificate: &X509, host: &str) -> Result<(), Error> {
    let names = names_of(certificate);
    let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
    let is_named = names.iter().any(|name| name == host || Some(name) == wildcard.as_ref());
    if is_named { Ok(()) } else { Err(Error::OtherNames(names)) }
}

pub fn summary(certificate: &X509, origin: KeyOrigin) -> Result<CertificateSummary, Error> {
    Ok(CertificateSummary {
        names: names_of(certificate),
        issuer: common_name(certificate.issuer_name()),
        fingerprint: hex::encode(certificate.digest(MessageDigest::sha256())?),
        not_before: unix_seconds(certificate.not_before()),
        not_after: unix_seconds(certificate.not_after()),
        origin,
    })
}
