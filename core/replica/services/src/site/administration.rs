//! Tokens, hosts and settings.

use bytes::Bytes;
use troika_operations::site::{
    Access, Administration, Answer, Counted, Hosts, Refusal, SiteSettings,
};
use troika_wire::Digest;

use super::records::{Key, Records};
use super::scope::{Caller, Releases};
use super::{drafts, releases, tokens};
use crate::{apps, level3};

const HOSTS_MAX: usize = 1000;

pub fn administer(
    records: &mut Records,
    caller: Caller,
    order: Administration,
) -> Result<Answer, Refusal> {
    if caller.grant(records, Access::Read)?.is_some() {
        return Err(Refusal::Forbidden);
    }
    match order {
        Administration::ListTokens => {
            let credentials = tokens::credentials(records).into_iter();
            Ok(Answer::Tokens(credentials.filter_map(|one| tokens::load(records, one)).collect()))
        }
        Administration::AddToken(credential, grant) => {
            tokens::register(records, credential, &grant.name, grant.host.as_deref())?;
            tokens::store(records, credential, &grant);
            Ok(Answer::Created)
        }
        Administration::RevokeToken(name) => tokens::revoke(records, &name).map(|()| Answer::Done),
        Administration::AddHost(name, certificate) => add_host(records, &name, certificate),
        Administration::RemoveHost(name) => remove_host(records, &name),
        Administration::ChangeSettings(change) => {
            let settings = records.load_or_default::<SiteSettings>(Key::Settings).with(change);
            records.store(Key::Settings, &settings);
            Ok(Answer::Settings(settings))
        }
        Administration::Level3ListTokens => Ok(level3::list_tokens(records)),
        Administration::Level3AddToken(credential, grant) => {
            level3::add_token(records, credential, &grant)
        }
    }
}

fn add_host(
    records: &mut Records,
    name: &str,
    certificate: Option<Bytes>,
) -> Result<Answer, Refusal> {
    if name.is_empty() {
        return Err(Refusal::Malformed);
    }
    let mut hosts: Hosts = records.load_or_default(Key::Hosts);
    let is_new = !hosts.contains_key(name);
    let digest = hosts.entry(name.to_owned()).or_default();
    if let Some(sealed) = certificate {
        *digest = Some(Digest::of_bytes(&sealed));
        records.store_bytes(Key::Certificate(name), sealed);
    }
    if hosts.len() > HOSTS_MAX {
        return Err(Refusal::TooMany(Counted::Hosts));
    }
    records.store(Key::Hosts, &hosts);
    if is_new {
        let live = records.new_id();
        records.store(Key::Site(name), &Releases { live, ..Releases::default() });
    }
    Ok(if is_new { Answer::Created } else { Answer::Done })
}

fn remove_host(records: &mut Records, name: &str) -> Result<Answer, Refusal> {
    let mut hosts: Hosts = records.load_or_default(Key::Hosts);
    hosts.remove(name).ok_or(Refusal::NoSuchName)?;
    if !records.is_level_3()
        && let Some(prefix) = apps::first_with_keys(records, name)
    {
        return Err(Refusal::AppHasData(prefix));
    }
    records.store(Key::Hosts, &hosts);
    let site = records.load(Key::Site(name)).ok_or(Refusal::NoSuchName)?;
    releases::discard_all(records, name, site);
    drafts::drop_of(records, name);
    apps::remove_all_of(records, name);
    tokens::revoke_all_for(records, name);
    for key in [Key::Site(name), Key::Certificate(name), Key::Locks(name)] {
        records.delete(key);
    }
    Ok(Answer::Done)
}
