//! Building a certificate chain from certificates in any order.

use std::time::{SystemTime, UNIX_EPOCH};

use openssl::pkey::{PKey, Private};
use openssl::x509::{X509, X509NameRef, X509Ref, X509VerifyResult};

use crate::certificates::KeyAndChain;
use crate::identities::unix_seconds;

/// An authority's clock may be a little ahead.
pub const CLOCK_SLACK_SECONDS: u64 = 60;
/// Cross-signed certificates can form very many paths.
const STEPS_MAX: usize = 32;

/// Builds the chain for `key`: its certificate, then the issuers from the nearest on. Other
/// certificates are left out.
///
/// If no path has valid signatures and dates, returns the best invalid one, so that a later check
/// can name the certificate at fault.
pub fn build_chain(
    key: PKey<Private>,
    certificates: &[X509],
    now: SystemTime,
) -> Option<KeyAndChain> {
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs();
    let is_own = |one: &&X509| one.public_key().is_ok_and(|public| public.public_eq(&key));
    let own = certificates.iter().filter(is_own);
    let own = own.max_by_key(|one| (is_current(one, now), unix_seconds(one.not_after())));
    let mut search = Search { now, steps_left: STEPS_MAX };
    let path = own.map(|own| search.path_from(own, &Vec::from_iter(certificates)));
    crate::clear_openssl_errors();
    Some(KeyAndChain { key, chain: path?.chain })
}

pub fn is_issued_by(certificate: &X509Ref, issuer: &X509Ref) -> bool {
    issuer.issued(certificate) == X509VerifyResult::OK && is_signed_by(certificate, issuer)
}

pub fn is_self_signed(certificate: &X509Ref) -> bool {
    is_signed_by(certificate, certificate)
}

fn is_signed_by(certificate: &X509Ref, issuer: &X509Ref) -> bool {
    let verified = issuer.public_key().and_then(|key| certificate.verify(&key));
    crate::clear_openssl_errors();
    verified.unwrap_or(false)
}

fn is_current(certificate: &X509Ref, now: u64) -> bool {
    unix_seconds(certificate.not_before()) <= now + CLOCK_SLACK_SECONDS
        && now <= unix_seconds(certificate.not_after())
}

struct Search {
    now: u64,
    steps_left: usize,
}

struct Path {
    chain: Vec<X509>,
    /// Each issuer is current, and signed the certificate before it.
    is_valid: bool,
}

impl Search {
    fn path_from(&mut self, first: &X509, certificates: &[&X509]) -> Path {
        let alone = Path { chain: vec![first.clone()], is_valid: true };
        if is_self_signed(first) {
            return alone;
        }
        let mut rest = certificates.to_vec();
        rest.retain(|one| !has_same_subject_and_key(one, first));
        let named = rest.iter().filter(|one| has_subject(one, first.issuer_name()));
        let mut issuers: Vec<_> =
            named.map(|one| (*one, is_issued_by(first, one), is_current(one, self.now))).collect();
        // Prefer a cross-signed root: it helps clients that lack the root itself, and harms none.
        issuers
            .sort_by_cached_key(|(one, signed, current)| (!signed, !current, is_self_signed(one)));

        let mut best = None;
        for (issuer, has_signed, is_current) in issuers {
            let Some(steps_left) = self.steps_left.checked_sub(1) else { break };
            self.steps_left = steps_left;
            let mut path = self.path_from(issuer, &rest);
            path.chain.insert(0, first.clone());
            path.is_valid &= has_signed && is_current;
            if path.is_valid {
                return path;
            }
            best.get_or_insert(path);
        }
        best.unwrap_or(alone)
    }
}

/// Whether both have the same subject and key, in which case a path needs only one of them.
fn has_same_subject_and_key(one: &X509Ref, other: &X509Ref) -> bool {
    let keys = one.public_key().ok().zip(other.public_key().ok());
    has_subject(one, other.subject_name()) && keys.is_none_or(|(one, other)| one.public_eq(&other))
}

fn has_subject(certificate: &X509Ref, name: &X509NameRef) -> bool {
    certificate.subject_name().try_cmp(name).is_ok_and(|it| it.is_eq())
}
