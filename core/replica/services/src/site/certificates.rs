//! Folders whose rules demand a client certificate.

use std::collections::BTreeSet;

use troika_operations::ServiceError;
use troika_operations::auth::Access;
use troika_operations::site::Rules;

use super::{Releases, rules};
use crate::auth::Requester;
use crate::storage::{Key, WriteBatch};
use crate::{Result, ensure};

/// Keeps the list by which Troxy decides in a handshake whether to ask for a certificate.
pub fn update_sites(batch: &mut WriteBatch, site: &str) {
    let demands = !live_rules(batch, site).client_certificate.is_empty();
    let mut sites: BTreeSet<String> = batch.load_or_default(Key::CertificateSites);
    if if demands { sites.insert(site.to_owned()) } else { sites.remove(site) } {
        batch.store_list(Key::CertificateSites, &Vec::from_iter(sites));
    }
}

/// Checks a request to an app, which carries a credential only if its client has a certificate.
pub fn check_call(batch: &mut WriteBatch, caller: Requester, site: &str, path: &str) -> Result<()> {
    let sites: BTreeSet<String> = batch.load_or_default(Key::CertificateSites);
    if !sites.contains(site) || !live_rules(batch, site).needs_certificate(path) {
        return Ok(());
    }
    let grant = caller.grant(batch, Access::Read).or(Err(ServiceError::NeedsCertificate))?;
    ensure(grant.is_none_or(|grant| grant.covers_page(site, path)), ServiceError::Forbidden)
}

fn live_rules(batch: &mut WriteBatch, site: &str) -> Rules {
    let releases = batch.load(Key::Site(site)).or_else(|| site.is_empty().then(Releases::default));
    releases.and_then(|releases| rules::load_own(batch, releases.live)).unwrap_or_default()
}
