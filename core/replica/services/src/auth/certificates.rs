//! Tokens whose clients sign in with a certificate. Troxy checks the certificate, and then names
//! the client by one of the token's credentials.

use std::collections::BTreeMap;

use bytes::Bytes;
use troika_operations::auth::{CertificateGrant, NewCertificate, TokenGrant};
use troika_operations::{ServiceError, ServiceLimit};
use troika_wire::envelope::Credential;

use super::tokens;
use crate::storage::{Key, WriteBatch};
use crate::{Result, ensure};

const ISSUERS_MAX: usize = 16;
const ISSUED_MAX: usize = 16;

type Issuers = BTreeMap<Credential, Bytes>;

pub fn add(batch: &mut WriteBatch, grant: TokenGrant, new: NewCertificate) -> Result<()> {
    let NewCertificate { grant: certificate, issuers } = new;
    let first = *certificate.credentials.first().ok_or(ServiceError::Malformed)?;
    tokens::register(batch, first, &grant.name, grant.host.as_deref())?;
    if let Some(subject) = &certificate.subject {
        let mut trusted: Issuers = batch.load_or_default(Key::Issuers(subject));
        trusted.extend(certificate.credentials.iter().copied().zip(issuers));
        ensure(trusted.len() <= ISSUERS_MAX, ServiceError::TooMany(ServiceLimit::Issuers))?;
        batch.store(Key::Issuers(subject), &trusted);
    }
    let grant = TokenGrant { certificate: Some(certificate.clone()), ..grant };
    for credential in certificate.credentials {
        if let Some(other) = tokens::load(batch, credential) {
            return Err(ServiceError::SubjectTaken(other.name));
        }
        tokens::store(batch, credential, &grant);
    }
    Ok(())
}

/// Earlier issued certificates stay valid, so that their clients can change over. Several do,
/// because the response with one of them may have been lost.
pub fn renew(batch: &mut WriteBatch, name: &str, mut new: NewCertificate) -> Result<()> {
    let grant = tokens::revoke(batch, name)?;
    let old = grant.certificate.as_ref().filter(|old| old.subject == new.grant.subject);
    let old = old.ok_or(ServiceError::NotRenewable)?;
    if old.subject.is_none() {
        new.grant.credentials.extend(old.credentials.iter().take(ISSUED_MAX - 1));
    }
    add(batch, grant, new)
}

pub fn issuers(batch: &mut WriteBatch, subject: &str) -> Vec<Bytes> {
    batch.load_or_default::<Issuers>(Key::Issuers(subject)).into_values().collect()
}

pub fn remove(
    batch: &mut WriteBatch,
    CertificateGrant { subject, credentials, .. }: &CertificateGrant,
) {
    credentials.iter().for_each(|credential| batch.delete(Key::Token(*credential)));
    let Some(subject) = subject else { return };
    let mut trusted: Issuers = batch.load_or_default(Key::Issuers(subject));
    trusted.retain(|credential, _| !credentials.contains(credential));
    match trusted.is_empty() {
        true => batch.delete(Key::Issuers(subject)),
        false => batch.store(Key::Issuers(subject), &trusted),
    }
}
