//! Tokens whose clients sign in with a certificate.
//!
//! The cluster has no CA, whose key a removed node could keep. It issues a self-signed certificate,
//! shows it once, and keeps its keyed hash, as it does a token's.

use std::collections::BTreeMap;

use bytes::Bytes;
use openssl::x509::X509;
use troika_api::SiteCommandResult;
use troika_api::site::{CertificateSource, CertificateToken, IssuedCertificate, TokenSummary};
use troika_operations::auth::{AuthOperation, CertificateGrant, NewCertificate};
use troika_platform::PlatformError;
use troika_platform::certificates::{CertificatePurpose, generate_tls_key, issue};
use troika_platform::client_certificates::{has_expired, name_and_key, subject_of};
use troika_platform::identities::{common_name, unix_seconds};
use troika_troxy::Credentials;

use super::{CommandSender, tokens};
use crate::http::{Problem, Result, require};

const DAYS_MAX: u16 = 3650;
const SUBJECT_BYTES_MAX: usize = 256;
/// Keeps a subject's 16 CAs within one reply.
const ISSUER_BYTES_MAX: usize = 8192;

/// The certificates to accept, their description for the audit log, and the command's result.
type Prepared = (NewCertificate, String, SiteCommandResult);

pub async fn create(
    sender: &CommandSender<'_>,
    token: CertificateToken,
) -> Result<SiteCommandResult> {
    let grant = tokens::check(token.rights)?;
    let (new, source, result) =
        prepare(&sender.caller.node.credentials, &grant.name, token.source)?;
    let rights = TokenSummary::from(grant.clone()).describe();
    let what = format!("ordered a token {:?} with {source}, to {rights}", grant.name);
    sender.order_audited(what, AuthOperation::AddCertificate(grant, new)).await.map(|_| result)
}

pub async fn renew(
    sender: &CommandSender<'_>,
    name: String,
    source: CertificateSource,
) -> Result<SiteCommandResult> {
    let name = tokens::check_name(name)?;
    let (new, source, result) = prepare(&sender.caller.node.credentials, &name, source)?;
    let what = format!("ordered the token {name:?} renewed with {source}");
    sender.order_audited(what, AuthOperation::RenewCertificate(name, new)).await.map(|_| result)
}

fn prepare(credentials: &Credentials, name: &str, source: CertificateSource) -> Result<Prepared> {
    match source {
        CertificateSource::Issue { days } => {
            require((1..=DAYS_MAX).contains(&days), "A certificate is valid for 1 to 3,650 days.")?;
            issue_new(credentials, name, days).or(Err(Problem::UNEXPECTED))
        }
        CertificateSource::Trust { subject, ca } => trust(credentials, subject, &ca),
    }
}

fn issue_new(credentials: &Credentials, name: &str, days: u16) -> Result<Prepared, PlatformError> {
    let key = generate_tls_key()?;
    let certificate = issue(CertificatePurpose::Client { days }, name, &key, &key, None)?;
    let grant = CertificateGrant {
        subject: None,
        not_after: unix_seconds(certificate.not_after()),
        credentials: vec![credentials.from_certificate(&certificate.to_der()?)],
    };
    let [certificate, key] = [certificate.to_pem()?, key.private_key_to_pem_pkcs8()?]
        .map(|pem| String::from_utf8_lossy(&pem).into_owned());
    let result = SiteCommandResult::Certificate(IssuedCertificate { certificate, key });
    Ok((
        NewCertificate { grant, issuers: Vec::new() },
        format!("a certificate for {days} days"),
        result,
    ))
}

fn trust(credentials: &Credentials, subject: String, pem: &str) -> Result<Prepared> {
    let why = "A subject is a certificate's common name, of 1 to 256 bytes.";
    require((1..=SUBJECT_BYTES_MAX).contains(&subject.len()), why)?;
    let mut authorities = X509::stack_from_pem(pem.as_bytes()).unwrap_or_default();
    troika_platform::clear_openssl_errors();
    authorities.sort_by_key(|one| unix_seconds(one.not_after()));
    require(!authorities.is_empty(), "The CA must be a certificate in PEM.")?;
    let why = "That is the client's own certificate. Give the CA that signed it.";
    require(authorities.iter().all(|one| subject_of(one).as_ref() != Some(&subject)), why)?;
    require(!authorities.iter().all(|one| has_expired(one)), "The CA has expired.")?;
    // Of two certificates of one CA, the later takes the place of the earlier.
    let mut issuers = BTreeMap::new();
    for one in &authorities {
        let (identity, der) = name_and_key(one)
            .ok()
            .zip(one.to_der().ok())
            .ok_or(Problem::bad_request("A CA's key cannot be read."))?;
        require(der.len() <= ISSUER_BYTES_MAX, "A CA's certificate can have at most 8 KiB.")?;
        issuers.insert(credentials.from_subject(&subject, &identity), Bytes::from(der));
    }

    let names = Vec::from_iter(authorities.iter().map(|one| common_name(one.subject_name())));
    let source = format!("certificates for {subject:?} from {names:?}");
    let grant = CertificateGrant {
        not_after: authorities.last().map_or(0, |one| unix_seconds(one.not_after())),
        credentials: issuers.keys().copied().collect(),
        subject: Some(subject),
    };
    Ok((
        NewCertificate { grant, issuers: issuers.into_values().collect() },
        source,
        SiteCommandResult::Done,
    ))
}
