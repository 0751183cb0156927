//! Manages tokens, hosts and settings.

use bytes::Bytes;
use troika_operations::site::{
    Access, Administration, Hosts, SiteError, SiteLimit, SiteResponse, SiteSettings,
};
use troika_wire::Digest;

use super::scope::{Caller, Releases};
use super::write_batch::{SiteKey, WriteBatch};
use super::{drafts, releases, tokens};
use crate::{apps, level3};

const HOSTS_MAX: usize = 1000;

pub fn administer(
    batch: &mut WriteBatch,
    caller: Caller,
    command: Administration,
) -> Result<SiteResponse, SiteError> {
    if caller.grant(batch, Access::Read)?.is_some() {
        return Err(SiteError::Forbidden);
    }
    match command {
        Administration::ListTokens => {
            let credentials = tokens::credentials(batch).into_iter();
            Ok(SiteResponse::Tokens(
                credentials.filter_map(|one| tokens::load(batch, one)).collect(),
            ))
        }
        Administration::AddToken(credential, grant) => {
            tokens::register(batch, credential, &grant.name, grant.host.as_deref())?;
            tokens::store(batch, credential, &grant);
            Ok(SiteResponse::Created)
        }
        Administration::RevokeToken(name) => {
            tokens::revoke(batch, &name).map(|()| SiteResponse::Done)
        }
        Administration::AddHost(name, certificate) => add_host(batch, &name, certificate),
        Administration::RemoveHost(name) => remove_host(batch, &name),
        Administration::ChangeSettings(change) => {
            let settings = batch.load_or_default::<SiteSettings>(SiteKey::Settings).with(change);
            batch.store(SiteKey::Settings, &settings);
            Ok(SiteResponse::Settings(settings))
        }
        Administration::Level3ListTokens => Ok(level3::list_tokens(batch)),
        Administration::Level3AddToken(credential, grant) => {
            level3::add_token(batch, credential, &grant)
        }
    }
}

fn add_host(
    batch: &mut WriteBatch,
    name: &str,
    certificate: Option<Bytes>,
) -> Result<SiteResponse, SiteError> {
    if name.is_empty() {
        return Err(SiteError::Malformed);
    }
    let mut hosts: Hosts = batch.load_or_default(SiteKey::Hosts);
    let is_new = !hosts.contains_key(name);
    let digest = hosts.entry(name.to_owned()).or_default();
    if let Some(sealed) = certificate {
        *digest = Some(Digest::of_bytes(&sealed));
        batch.store_bytes(SiteKey::Certificate(name), sealed);
    }
    if hosts.len() > HOSTS_MAX {
        return Err(SiteError::TooMany(SiteLimit::Hosts));
    }
    batch.store(SiteKey::Hosts, &hosts);
    if is_new {
        let live = batch.new_id();
        batch.store(SiteKey::Site(name), &Releases { live, ..Releases::default() });
    }
    Ok(if is_new { SiteResponse::Created } else { SiteResponse::Done })
}

fn remove_host(batch: &mut WriteBatch, name: &str) -> Result<SiteResponse, SiteError> {
    let mut hosts: Hosts = batch.load_or_default(SiteKey::Hosts);
    hosts.remove(name).ok_or(SiteError::NoSuchName)?;
    if !batch.is_level_3()
        && let Some(prefix) = apps::first_with_keys(batch, name)
    {
        return Err(SiteError::AppHasData(prefix));
    }
    batch.store(SiteKey::Hosts, &hosts);
    let site = batch.load(SiteKey::Site(name)).ok_or(SiteError::NoSuchName)?;
    releases::discard_all(batch, name, site);
    drafts::discard_for_site(batch, name);
    apps::remove_all_of(batch, name);
    tokens::revoke_all_for(batch, name);
    for key in [SiteKey::Site(name), SiteKey::Certificate(name), SiteKey::Locks(name)] {
        batch.delete(key);
    }
    Ok(SiteResponse::Done)
}
