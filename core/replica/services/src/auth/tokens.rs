//! Stores tokens, indexed by their keyed hashes and by their names.

use std::collections::BTreeMap;

use troika_operations::auth::TokenGrant;
use troika_operations::settings::Hosts;
use troika_operations::{ServiceError, ServiceLimit};
use troika_wire::codec::decode;
use troika_wire::envelope::Credential;

use super::certificates;
use crate::level3::Level3Grant;
use crate::storage::{Key, WriteBatch};
use crate::{Result, ensure};

const TOKENS_MAX: usize = 1000;
/// The first byte of a stored grant. A level 3 grant begins with its name's length, which is never
/// 0.
const FORMAT: u8 = 0;

type TokenNames = BTreeMap<String, Credential>;

pub fn load(batch: &mut WriteBatch, credential: Credential) -> Option<TokenGrant> {
    decode_grant(&batch.load_bytes(Key::Token(credential))?)
}

/// Reads the grant without recording a dependency.
pub fn peek(batch: &WriteBatch, credential: Credential) -> Option<TokenGrant> {
    decode_grant(&batch.peek_bytes(Key::Token(credential))?)
}

fn decode_grant(stored: &[u8]) -> Option<TokenGrant> {
    match stored.strip_prefix(&[FORMAT]) {
        Some(grant) => decode(grant).ok(),
        None => decode(stored).ok().map(Level3Grant::upgrade),
    }
}

pub fn store(batch: &mut WriteBatch, credential: Credential, grant: &TokenGrant) {
    batch.store(Key::Token(credential), &(FORMAT, grant));
}

/// In the order of their names.
pub fn credentials(batch: &mut WriteBatch) -> Vec<Credential> {
    batch.load_or_default::<TokenNames>(Key::TokenNames).into_values().collect()
}

/// The caller stores the grant.
pub fn register(
    batch: &mut WriteBatch,
    credential: Credential,
    name: &str,
    host: Option<&str>,
) -> Result<()> {
    let hosts: Hosts = batch.load_or_default(Key::Hosts);
    ensure(host.is_none_or(|host| hosts.contains_key(host)), ServiceError::NoSuchName)?;
    let mut names: TokenNames = batch.load_or_default(Key::TokenNames);
    ensure(names.insert(name.to_owned(), credential).is_none(), ServiceError::NameTaken)?;
    ensure(names.len() <= TOKENS_MAX, ServiceError::TooMany(ServiceLimit::Tokens))?;
    batch.store(Key::TokenNames, &names);
    Ok(())
}

/// Returns what the token allowed.
pub fn revoke(batch: &mut WriteBatch, name: &str) -> Result<TokenGrant> {
    let mut names: TokenNames = batch.load_or_default(Key::TokenNames);
    let credential = names.remove(name).ok_or(ServiceError::NoSuchName)?;
    let grant = load(batch, credential).ok_or(ServiceError::NoSuchName)?;
    remove(batch, credential, &grant);
    batch.store(Key::TokenNames, &names);
    Ok(grant)
}

pub fn revoke_all_for(batch: &mut WriteBatch, host: &str) {
    let mut names: TokenNames = batch.load_or_default(Key::TokenNames);
    names.retain(|_, credential| {
        let grant = load(batch, *credential).filter(|it| it.host.as_deref() == Some(host));
        grant.inspect(|grant| remove(batch, *credential, grant)).is_none()
    });
    batch.store(Key::TokenNames, &names);
}

fn remove(batch: &mut WriteBatch, credential: Credential, grant: &TokenGrant) {
    match &grant.certificate {
        Some(certificate) => certificates::remove(batch, certificate),
        None => batch.delete(Key::Token(credential)),
    }
}
