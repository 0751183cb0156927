//! Stores tokens, indexed by their keyed hashes and by their names.

use std::collections::BTreeMap;

use troika_execution::Transaction;
use troika_operations::site::{Hosts, SiteError, SiteLimit, TokenGrant};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::Credential;

use super::write_batch::{SiteKey, WriteBatch};
use crate::level3;

const TOKENS_MAX: usize = 1000;
/// The first byte of a stored grant. A level 3 grant begins with its name's length, which is never
/// 0.
const FORMAT: u8 = 0;

type TokenNames = BTreeMap<String, Credential>;

pub fn load(batch: &mut WriteBatch, credential: Credential) -> Option<TokenGrant> {
    decode_grant(&batch.load_bytes(SiteKey::Token(credential))?)
}

/// Reads the grant without recording a dependency.
pub fn peek(transaction: &Transaction, credential: Credential) -> Option<TokenGrant> {
    decode_grant(&transaction.peek(&encode(&SiteKey::Token(credential)))?)
}

fn decode_grant(stored: &[u8]) -> Option<TokenGrant> {
    match stored.strip_prefix(&[FORMAT]) {
        Some(grant) => decode(grant).ok(),
        None => decode(stored).ok().map(level3::upgrade_grant),
    }
}

pub fn store(batch: &mut WriteBatch, credential: Credential, grant: &TokenGrant) {
    batch.store(SiteKey::Token(credential), &(FORMAT, grant));
}

/// In the order of their names.
pub fn credentials(batch: &mut WriteBatch) -> Vec<Credential> {
    batch.load_or_default::<TokenNames>(SiteKey::TokenNames).into_values().collect()
}

/// The caller stores the grant.
pub fn register(
    batch: &mut WriteBatch,
    credential: Credential,
    name: &str,
    host: Option<&str>,
) -> Result<(), SiteError> {
    let hosts: Hosts = batch.load_or_default(SiteKey::Hosts);
    if host.is_some_and(|host| !hosts.contains_key(host)) {
        return Err(SiteError::NoSuchName);
    }
    let mut names: TokenNames = batch.load_or_default(SiteKey::TokenNames);
    if names.insert(name.to_owned(), credential).is_some() {
        return Err(SiteError::NameTaken);
    }
    if names.len() > TOKENS_MAX {
        return Err(SiteError::TooMany(SiteLimit::Tokens));
    }
    batch.store(SiteKey::TokenNames, &names);
    Ok(())
}

pub fn revoke(batch: &mut WriteBatch, name: &str) -> Result<(), SiteError> {
    let mut names: TokenNames = batch.load_or_default(SiteKey::TokenNames);
    batch.delete(SiteKey::Token(names.remove(name).ok_or(SiteError::NoSuchName)?));
    batch.store(SiteKey::TokenNames, &names);
    Ok(())
}

pub fn revoke_all_for(batch: &mut WriteBatch, host: &str) {
    let mut names: TokenNames = batch.load_or_default(SiteKey::TokenNames);
    names.retain(|_, credential| {
        let grant = load(batch, *credential);
        let is_for_it = grant.is_some_and(|grant| grant.host.as_deref() == Some(host));
        if is_for_it {
            batch.delete(SiteKey::Token(*credential));
        }
        !is_for_it
    });
    batch.store(SiteKey::TokenNames, &names);
}
