//! Checks the certificate of a TLS client, which has proved in the handshake that it has the key.

use openssl::asn1::Asn1Time;
use openssl::nid::Nid;
use openssl::stack::Stack;
use openssl::x509::store::X509StoreBuilder;
use openssl::x509::verify::X509VerifyFlags;
use openssl::x509::{X509, X509PurposeId, X509Ref, X509StoreContext, X509VerifyResult};

use crate::PlatformError;

/// The subject's common name, exactly as written. `None` unless there is exactly one.
pub fn subject_of(certificate: &X509Ref) -> Option<String> {
    let mut names = certificate.subject_name().entries_by_nid(Nid::COMMONNAME);
    names.next().filter(|_| names.next().is_none())?.data().to_string().ok()
}

/// What stays the same when a CA's certificate is extended.
pub fn name_and_key(authority: &X509Ref) -> Result<Vec<u8>, PlatformError> {
    Ok([authority.subject_name().to_der()?, authority.public_key()?.public_key_to_der()?].concat())
}

pub fn has_expired(certificate: &X509Ref) -> bool {
    Asn1Time::days_from_now(0).map_or(true, |now| certificate.not_after() < now)
}

/// Whether `issuer` has signed the certificate for a client, and both are valid now. It need not be
/// a root, so a resumed session, which has no chain, is checked like a new one.
pub fn verify(certificate: &X509Ref, issuer: X509) -> Result<X509VerifyResult, PlatformError> {
    let mut store = X509StoreBuilder::new()?;
    store.add_cert(issuer)?;
    store.set_flags(X509VerifyFlags::PARTIAL_CHAIN)?;
    store.set_purpose(X509PurposeId::SSL_CLIENT)?;
    let verify = |context: &mut openssl::x509::X509StoreContextRef| {
        context.verify_cert().map(|_| context.error())
    };
    let result =
        X509StoreContext::new()?.init(&store.build(), certificate, &*Stack::new()?, verify);
    crate::clear_openssl_errors();
    Ok(result?)
}
