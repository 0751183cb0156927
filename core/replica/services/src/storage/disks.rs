//! The quota that follows from the sizes of the nodes' disks.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troika_operations::admin::{DiskReport, StorageUsage};
use troika_wire::NodeId;

use super::{Key, WriteBatch};

/// For the logs, unless that is over half of the disk.
const RESERVE_BYTES: u64 = 256 << 20;

#[derive(Default, Serialize, Deserialize)]
struct Disks {
    quota_bytes: Option<u64>,
    term: u64,
    allowed_bytes: BTreeMap<NodeId, u64>,
}

pub fn report(
    batch: &mut WriteBatch,
    DiskReport { node, term, faults, capacity_bytes }: DiskReport,
) {
    let mut disks: Disks = batch.load_or_default(Key::Disks);
    if term > disks.term {
        (disks.term, disks.allowed_bytes) = (term, BTreeMap::new());
    }
    // The other half is for data that awaits a merge or a collection, for backups and for repairs.
    let allowed = (capacity_bytes - RESERVE_BYTES.min(capacity_bytes / 2)) / 2;
    if term < disks.term || disks.allowed_bytes.insert(node, allowed) == Some(allowed) {
        return;
    }
    let mut sorted = Vec::from_iter(disks.allowed_bytes.values().copied());
    sorted.sort_unstable();
    // A host can lie about its disk, so f nodes cannot take away more than half.
    let quota_bytes = sorted.get(usize::from(faults)).map(|vouched| sorted[0].max(vouched / 2));
    batch.store(Key::Disks, &Disks { quota_bytes: quota_bytes.or(disks.quota_bytes), ..disks });
}

pub fn usage(batch: &WriteBatch) -> StorageUsage {
    let [keys, leases] = [Key::Latest(&[]), Key::Lease(0)].map(|it| batch.count(&it.as_keyspace()));
    StorageUsage {
        stored_bytes: batch.transaction.stored_bytes(),
        quota_bytes: quota_bytes(batch),
        keys,
        leases,
        is_importing: batch.peek_bytes(Key::KvImport).is_some(),
    }
}

/// The quota, if the store is above it.
pub fn exceeded_quota(batch: &WriteBatch) -> Option<u64> {
    quota_bytes(batch).filter(|quota| batch.transaction.stored_bytes() > *quota)
}

/// Whether deleted data should be freed without the usual delay.
pub fn is_nearly_full(batch: &WriteBatch) -> bool {
    quota_bytes(batch).is_some_and(|quota| batch.transaction.stored_bytes() > quota / 4 * 3)
}

pub fn quota_bytes(batch: &WriteBatch) -> Option<u64> {
    troika_wire::codec::decode_prefix(&batch.peek_bytes(Key::Disks)?).ok()?.0
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::tests::TestReplica;

    #[test]
    fn the_quota_follows_the_smallest_disk_but_one_node_can_only_halve_it() {
        let mut replica = TestReplica::<()>::new();
        let mut transaction = replica.transaction();
        let batch = &mut WriteBatch::new(&mut transaction);
        let mut quota_mib = |term, node, capacity_mib: u64| {
            report(
                batch,
                DiskReport {
                    node: NodeId(node),
                    term,
                    faults: 1,
                    capacity_bytes: capacity_mib << 20,
                },
            );
            quota_bytes(batch).map(|bytes| bytes >> 20)
        };
        let reports = [
            (1, 0, 2256),
            (1, 1, 4256),
            (1, 2, 1856),
            (1, 2, 0),
            (0, 0, 0),
            (2, 0, 96),
            (2, 1, 96),
        ];
        let quotas = reports.map(|(term, node, capacity)| quota_mib(term, node, capacity));
        assert_eq!(
            quotas,
            [None, Some(1000), Some(800), Some(500), Some(500), Some(500), Some(24)]
        );
    }
}
