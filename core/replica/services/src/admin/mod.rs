//! The admin service in the replica: stores the configuration that the trusted parts decide, and exports and
//! imports backups.

pub mod audit;
#[cfg(test)]
mod tests;

use troika_execution::{FIRST_EXPORTED_KEYSPACE, Transaction};
use troika_operations::admin::{AdminOperation, AdminResponse, ConfigUpdate, StoredConfig};
use troika_wire::export::ExportEntry;

use crate::site::{Releases, releases};
use crate::storage::{Key, WriteBatch, disks};
use crate::{kv, level3};

pub fn execute(transaction: &mut Transaction, operation: AdminOperation) -> AdminResponse {
    match operation {
        AdminOperation::GetConfig | AdminOperation::GetConfigAndTime => {
            let time = (operation == AdminOperation::GetConfigAndTime).then(|| transaction.time());
            AdminResponse::Config(
                WriteBatch::new(transaction).load_or_default(Key::ClusterConfig),
                time,
            )
        }
        AdminOperation::UpdateConfig(update) => update_config(transaction, *update),
        AdminOperation::Audit { before } => {
            AdminResponse::Audit(audit::page(&mut WriteBatch::new(transaction), before))
        }
        AdminOperation::LastSigned => AdminResponse::Audit(Vec::from_iter(audit::last_signed(
            &mut WriteBatch::new(transaction),
        ))),
        AdminOperation::ReportDisk(report) => {
            let mut batch = WriteBatch::new(transaction);
            disks::report(&mut batch, report);
            let usage = disks::usage(&batch);
            batch.commit();
            AdminResponse::Usage(usage)
        }
        // A reply without dependencies is not cached.
        AdminOperation::GetUsage => {
            AdminResponse::Usage(disks::usage(&WriteBatch::new(transaction)))
        }
        AdminOperation::BeginExport(slot) => {
            AdminResponse::Exported(Vec::new(), transaction.begin_export(slot))
        }
        AdminOperation::Export(cursor) => match transaction.export(&cursor) {
            Some((entries, next)) => AdminResponse::Exported(entries, next),
            None => AdminResponse::Outdated,
        },
        AdminOperation::EndExport(cursor) => {
            transaction.end_export(&cursor);
            AdminResponse::Done
        }
        AdminOperation::Import { number, entries } => import(transaction, number, entries),
        AdminOperation::Migrate { imported } => {
            let mut batch = WriteBatch::new(transaction);
            if imported_chunks(&mut batch) != imported {
                return AdminResponse::Outdated;
            }
            let is_done = level3::migrate(&mut batch);
            batch.commit();
            if is_done { AdminResponse::Done } else { AdminResponse::Unfinished }
        }
        AdminOperation::MarkRestored { imported, keep_revision } => {
            mark_restored(transaction, imported, keep_revision)
        }
    }
}

pub fn is_next_config(batch: &mut WriteBatch, config: &StoredConfig) -> bool {
    let current: StoredConfig = batch.load_or_default(Key::ClusterConfig);
    config.revision.checked_sub(1) == Some(current.revision)
}

/// `None` unless a restore is in progress. The data is inconsistent until that has ended.
pub fn imported_chunks(batch: &mut WriteBatch) -> Option<u64> {
    batch.load(Key::Import).flatten()
}

fn update_config(transaction: &mut Transaction, update: ConfigUpdate) -> AdminResponse {
    let ConfigUpdate { config, level, audit_event: event, successor, imported } = update;
    let mut batch = WriteBatch::new(transaction);
    let is_next_config = is_next_config(&mut batch, &config);
    let is_whole = imported.is_none() || imported_chunks(&mut batch) == imported;
    if !is_next_config || !is_whole {
        return AdminResponse::Outdated;
    }
    batch.store(Key::ClusterConfig, &config);
    if imported.is_some() {
        batch.store(Key::Import, &None::<u64>);
    }
    if let Some(event) = event {
        audit::append(&mut batch, &event, None);
    }
    batch.commit();
    transaction.raise_level(level);
    successor.into_iter().for_each(|term| transaction.end_term(term));
    AdminResponse::Done
}

fn import(transaction: &mut Transaction, number: u64, entries: Vec<ExportEntry>) -> AdminResponse {
    let mut batch = WriteBatch::new(transaction);
    let Some(next) = batch.load(Key::Import).unwrap_or(Some(0)) else {
        return AdminResponse::Outdated;
    };
    if number != next {
        return AdminResponse::Imported(next);
    }
    for entry in entries {
        if entry.key.first().is_none_or(|keyspace| *keyspace < FIRST_EXPORTED_KEYSPACE) {
            level3::restore_entry(&mut batch, Some(entry));
            continue;
        }
        let ExportEntry { key, value, continues } = entry;
        let start = continues.then(|| batch.transaction.get(&key)).flatten();
        let value = start.map_or(value.clone(), |start| [start, value].concat().into());
        batch.transaction.set(&key, Some(value));
    }
    batch.store(Key::Import, &Some(next + 1));
    batch.commit();
    transaction.mark_unlisted_writes();
    AdminResponse::Imported(next + 1)
}

fn mark_restored(transaction: &mut Transaction, chunks: u64, keep_revision: bool) -> AdminResponse {
    let mut batch = WriteBatch::new(transaction);
    if imported_chunks(&mut batch) != Some(chunks) {
        return AdminResponse::Outdated;
    }
    for (site, releases) in releases::all_sites(&mut batch) {
        let rolled_back_at = batch.time();
        batch.store(Key::Site(&site), &Releases { rolled_back_at, ..releases });
    }
    batch.commit();
    if !keep_revision {
        kv::skip_revisions(transaction);
    }
    AdminResponse::Done
}
