//! Tokens, hosts and settings.

use std::collections::BTreeMap;

use bytes::Bytes;
use troika_wire::Digest;
use troika_wire::envelope::Credential;
use troika_wire::site::{
    Access, Administration, Answer, Counted, Grant, Hosts, Refusal, SiteSettings,
};

use super::records::{Key, Records};
use super::scope::{Caller, Releases};
use super::{garbage, releases};
use crate::apps;

const TOKENS_MAX: usize = 1000;
const HOSTS_MAX: usize = 1000;

type TokenNames = BTreeMap<String, Credential>;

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
            let credentials = records.load_or_default::<TokenNames>(Key::TokenNames).into_values();
            Ok(Answer::Tokens(
                credentials.filter_map(|one| records.load(Key::Token(one))).collect(),
            ))
        }
        Administration::AddToken(credential, grant) => add_token(records, credential, &grant),
        Administration::RevokeToken(name) => {
            let mut names: TokenNames = records.load_or_default(Key::TokenNames);
            records.delete(Key::Token(names.remove(&name).ok_or(Refusal::NoSuchName)?));
            records.store(Key::TokenNames, &names);
            Ok(Answer::Done)
        }
        Administration::AddHost(name, certificate) => add_host(records, &name, certificate),
        Administration::RemoveHost(name) => remove_host(records, &name),
        Administration::ChangeSettings(change) => {
            let settings = records.load_or_default::<SiteSettings>(Key::Settings).with(change);
            records.store(Key::Settings, &settings);
            Ok(Answer::Settings(settings))
        }
    }
}

fn add_token(
    records: &mut Records,
    credential: Credential,
    grant: &Grant,
) -> Result<Answer, Refusal> {
    let hosts: Hosts = records.load_or_default(Key::Hosts);
    if grant.host.as_ref().is_some_and(|host| !hosts.contains_key(host)) {
        return Err(Refusal::NoSuchName);
    }
    let mut names: TokenNames = records.load_or_default(Key::TokenNames);
    if names.insert(grant.name.clone(), credential).is_some() {
        return Err(Refusal::NameTaken);
    }
    if names.len() > TOKENS_MAX {
        return Err(Refusal::TooMany(Counted::Tokens));
    }
    records.store(Key::TokenNames, &names);
    records.store(Key::Token(credential), grant);
    Ok(Answer::Created)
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
    records.store(Key::Hosts, &hosts);
    let Releases { live, previous, .. } =
        records.load(Key::Site(name)).ok_or(Refusal::NoSuchName)?;
    previous.into_iter().chain([live]).for_each(|root| garbage::discard_folder(records, root));
    releases::drop_draft_of(records, name);
    apps::remove_all_of(records, name);
    let mut names: TokenNames = records.load_or_default(Key::TokenNames);
    names.retain(|_, credential| {
        let grant = records.load::<Grant>(Key::Token(*credential));
        let is_for_it = grant.is_some_and(|grant| grant.host.as_deref() == Some(name));
        if is_for_it {
            records.delete(Key::Token(*credential));
        }
        !is_for_it
    });
    records.store(Key::TokenNames, &names);
    for key in [Key::Site(name), Key::Certificate(name), Key::Locks(name)] {
        records.delete(key);
    }
    Ok(Answer::Done)
}
