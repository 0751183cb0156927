//! Gives host names their own sites, and removes those.

use bytes::Bytes;
use troika_operations::settings::Hosts;
use troika_operations::{Response, ServiceError, ServiceLimit};
use troika_wire::Digest;

use super::scope::Releases;
use super::{certificates, drafts, releases};
use crate::auth::tokens;
use crate::storage::{Key, WriteBatch};
use crate::{Result, apps, ensure};

const HOSTS_MAX: usize = 1000;

pub fn add(batch: &mut WriteBatch, name: &str, certificate: Option<Bytes>) -> Result<Response> {
    ensure(!name.is_empty(), ServiceError::Malformed)?;
    let mut hosts: Hosts = batch.load_or_default(Key::Hosts);
    let is_new = !hosts.contains_key(name);
    let digest = hosts.entry(name.to_owned()).or_default();
    if let Some(encrypted) = certificate {
        *digest = Some(Digest::of_bytes(&encrypted));
        batch.store_bytes(Key::Certificate(name), encrypted);
    }
    ensure(hosts.len() <= HOSTS_MAX, ServiceError::TooMany(ServiceLimit::Hosts))?;
    batch.store(Key::Hosts, &hosts);
    if is_new {
        let live = batch.new_id();
        batch.store(Key::Site(name), &Releases { live, ..Releases::default() });
    }
    Ok(if is_new { Response::Created } else { Response::Done })
}

pub fn remove(batch: &mut WriteBatch, name: &str) -> Result<Response> {
    let mut hosts: Hosts = batch.load_or_default(Key::Hosts);
    hosts.remove(name).ok_or(ServiceError::NoSuchName)?;
    if !batch.is_level_3()
        && let Some(prefix) = apps::first_with_keys(batch, name)
    {
        return Err(ServiceError::AppHasData(prefix));
    }
    batch.store(Key::Hosts, &hosts);
    let site = batch.load(Key::Site(name)).ok_or(ServiceError::NoSuchName)?;
    releases::discard_all(batch, name, site);
    drafts::discard_for_site(batch, name);
    apps::remove_all_of(batch, name);
    tokens::revoke_all_for(batch, name);
    for key in [Key::Site(name), Key::Certificate(name), Key::Locks(name)] {
        batch.delete(key);
    }
    certificates::update_sites(batch, name);
    Ok(Response::Done)
}
