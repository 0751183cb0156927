//! The replicas' part in running the cluster: they keep what the trusted parts decide, and move
//! data out of and into backups.

use troika_execution::Transaction;
use troika_operations::admin::{Answer, ConfigUpdate, Operation, StoredConfig};
use troika_wire::codec::encode;
use troika_wire::export::Entry;

use super::records::{Key, Records};
use super::scope::Releases;
use super::{audit, releases};
use crate::{kv, level3};

pub fn govern(transaction: &mut Transaction, operation: Operation) -> Answer {
    match operation {
        Operation::Follow | Operation::Consult => {
            let mut records = Records::new(transaction);
            let time = (operation == Operation::Consult).then(|| records.time());
            Answer::Government(records.load_or_default(Key::Government), time)
        }
        Operation::Amend(amendment) => amend(transaction, *amendment),
        Operation::Audit { before } => {
            Answer::Audit(audit::page(&mut Records::new(transaction), before))
        }
        Operation::Level3Audit { before } => {
            let page = audit::page(&mut Records::new(transaction), before).into_iter();
            Answer::Level3Audit(page.map(|one| (one.number, one.time, one.deed)).collect())
        }
        Operation::LastSigned => {
            Answer::Audit(Vec::from_iter(audit::last_signed(&mut Records::new(transaction))))
        }
        Operation::BeginExport(slot) => {
            Answer::Exported(Vec::new(), transaction.begin_export(slot))
        }
        Operation::Export(cursor) => transaction
            .export(cursor)
            .map_or(Answer::Outdated, |(entries, next)| Answer::Exported(entries, next)),
        Operation::EndExport(cursor) => {
            transaction.end_export(cursor);
            Answer::Done
        }
        Operation::Import { number, entries } => import(transaction, number, entries),
        Operation::Migrate { imported } => {
            let mut records = Records::new(transaction);
            if records.load::<Option<u64>>(Key::Import).flatten() != imported {
                return Answer::Outdated;
            }
            let is_done = level3::migrate(&mut records);
            records.commit();
            if is_done { Answer::Done } else { Answer::Unfinished }
        }
        Operation::MarkRestored { imported, keep_revision } => {
            mark_restored(transaction, imported, keep_revision)
        }
    }
}

pub fn is_next(records: &mut Records, government: &StoredConfig) -> bool {
    let current: StoredConfig = records.load_or_default(Key::Government);
    government.revision.checked_sub(1) == Some(current.revision)
}

/// Until it has all of its pieces, the data makes no sense.
pub fn is_restoring(records: &mut Records) -> bool {
    records.load::<Option<u64>>(Key::Import).flatten().is_some()
}

fn amend(transaction: &mut Transaction, amendment: ConfigUpdate) -> Answer {
    let ConfigUpdate { government, level, deed, successor, imported } = amendment;
    let mut records = Records::new(transaction);
    let is_next = is_next(&mut records, &government);
    let is_whole = imported.is_none() || records.load(Key::Import) == Some(imported);
    if !is_next || !is_whole {
        return Answer::Outdated;
    }
    records.store(Key::Government, &government);
    if imported.is_some() {
        records.store(Key::Import, &None::<u64>);
    }
    if let Some(deed) = deed {
        audit::append(&mut records, &deed, None);
    }
    records.commit();
    transaction.raise_level(level);
    successor.into_iter().for_each(|term| transaction.end_term(term));
    Answer::Done
}

fn import(transaction: &mut Transaction, number: u64, entries: Vec<Entry>) -> Answer {
    let Some(next) = Records::new(transaction).load(Key::Import).unwrap_or(Some(0)) else {
        return Answer::Outdated;
    };
    if number != next {
        return Answer::Imported(next);
    }
    let own = [Key::Government, Key::Import].map(|key| encode(&key));
    for Entry { key, value, continues } in entries {
        if own.iter().all(|own| *own != key) {
            let start = continues.then(|| transaction.get(key.clone())).flatten();
            transaction
                .put(key, start.map_or(value.clone(), |start| [start, value].concat().into()));
        }
    }
    let mut records = Records::new(transaction);
    records.store(Key::Import, &Some(next + 1));
    records.commit();
    Answer::Imported(next + 1)
}

fn mark_restored(transaction: &mut Transaction, imported: u64, keep_revision: bool) -> Answer {
    let mut records = Records::new(transaction);
    if records.load(Key::Import) != Some(Some(imported)) {
        return Answer::Outdated;
    }
    for (site, releases) in releases::all_sites(&mut records) {
        let rolled_back_at = records.time();
        records.store(Key::Site(&site), &Releases { rolled_back_at, ..releases });
    }
    records.commit();
    if !keep_revision {
        kv::skip_revisions(transaction);
    }
    Answer::Done
}
