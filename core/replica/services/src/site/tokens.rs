//! Tokens, by their keyed hashes and by their names.

use std::collections::BTreeMap;

use troika_execution::Transaction;
use troika_operations::site::{Counted, Grant, Hosts, Refusal};
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::Credential;

use super::records::{Key, Records};
use crate::level3;

const TOKENS_MAX: usize = 1000;
/// Begins a stored grant. One of level 3 begins with the length of its name, which is never 0.
const FORMAT: u8 = 0;

type TokenNames = BTreeMap<String, Credential>;

pub fn load(records: &mut Records, credential: Credential) -> Option<Grant> {
    decode_grant(&records.load_bytes(Key::Token(credential))?)
}

/// The reply does not depend on it.
pub fn peek(transaction: &Transaction, credential: Credential) -> Option<Grant> {
    decode_grant(&transaction.peek(&encode(&Key::Token(credential)))?)
}

fn decode_grant(stored: &[u8]) -> Option<Grant> {
    match stored.strip_prefix(&[FORMAT]) {
        Some(grant) => decode(grant).ok(),
        None => decode(stored).ok().map(level3::upgrade_grant),
    }
}

pub fn store(records: &mut Records, credential: Credential, grant: &Grant) {
    records.store(Key::Token(credential), &(FORMAT, grant));
}

/// In the order of their names.
pub fn credentials(records: &mut Records) -> Vec<Credential> {
    records.load_or_default::<TokenNames>(Key::TokenNames).into_values().collect()
}

/// The caller stores the grant.
pub fn register(
    records: &mut Records,
    credential: Credential,
    name: &str,
    host: Option<&str>,
) -> Result<(), Refusal> {
    let hosts: Hosts = records.load_or_default(Key::Hosts);
    if host.is_some_and(|host| !hosts.contains_key(host)) {
        return Err(Refusal::NoSuchName);
    }
    let mut names: TokenNames = records.load_or_default(Key::TokenNames);
    if names.insert(name.to_owned(), credential).is_some() {
        return Err(Refusal::NameTaken);
    }
    if names.len() > TOKENS_MAX {
        return Err(Refusal::TooMany(Counted::Tokens));
    }
    records.store(Key::TokenNames, &names);
    Ok(())
}

pub fn revoke(records: &mut Records, name: &str) -> Result<(), Refusal> {
    let mut names: TokenNames = records.load_or_default(Key::TokenNames);
    records.delete(Key::Token(names.remove(name).ok_or(Refusal::NoSuchName)?));
    records.store(Key::TokenNames, &names);
    Ok(())
}

pub fn revoke_all_for(records: &mut Records, host: &str) {
    let mut names: TokenNames = records.load_or_default(Key::TokenNames);
    names.retain(|_, credential| {
        let grant = load(records, *credential);
        let is_for_it = grant.is_some_and(|grant| grant.host.as_deref() == Some(host));
        if is_for_it {
            records.delete(Key::Token(*credential));
        }
        !is_for_it
    });
    records.store(Key::TokenNames, &names);
}
