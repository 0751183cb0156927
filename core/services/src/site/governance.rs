//! The replicas' part in running the cluster: they keep what the trusted parts decide, and the
//! audit log, and move data out of and into backups.

use troika_execution::Transaction;
use troika_wire::codec::encode;
use troika_wire::governance::{Amendment, Answer, Entry, Operation, StoredGovernment};

use super::records::{Key, Records};

const AUDIT_ENTRIES_PER_PAGE: usize = 200;

pub fn govern(transaction: &mut Transaction, operation: Operation) -> Answer {
    match operation {
        Operation::Follow | Operation::Consult => {
            let mut records = Records::new(transaction);
            let time = (operation == Operation::Consult).then(|| records.time());
            Answer::Government(records.load_or_default(Key::Government), time)
        }
        Operation::Amend(amendment) => amend(transaction, *amendment),
        Operation::Audit { before } => {
            let mut records = Records::new(transaction);
            let end = before.min(records.load_or_default::<u64>(Key::AuditLength) + 1);
            let numbers = (1..end).rev().take(AUDIT_ENTRIES_PER_PAGE);
            Answer::Audit(numbers.filter_map(|number| records.load(Key::Audit(number))).collect())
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
    }
}

/// Until it has all of its pieces, the data makes no sense.
pub fn is_restoring(records: &mut Records) -> bool {
    records.load::<Option<u64>>(Key::Import).flatten().is_some()
}

fn amend(transaction: &mut Transaction, amendment: Amendment) -> Answer {
    let Amendment { government, level, deed, successor, imported } = amendment;
    let mut records = Records::new(transaction);
    let current: StoredGovernment = records.load_or_default(Key::Government);
    let is_whole = imported.is_none() || records.load(Key::Import) == Some(imported);
    if government.revision.checked_sub(1) != Some(current.revision) || !is_whole {
        return Answer::Outdated;
    }
    records.store(Key::Government, &government);
    if imported.is_some() {
        records.store(Key::Import, &None::<u64>);
    }
    if let Some(deed) = deed {
        let (number, time) = (records.load_or_default::<u64>(Key::AuditLength) + 1, records.time());
        records.store(Key::Audit(number), &(number, time, deed));
        records.store(Key::AuditLength, &number);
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
