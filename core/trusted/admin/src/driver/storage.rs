//! Reports this node's capacity to the replicas, and reads the stored size and quota for the
//! status. Both requests are ordered and logged, so neither is sent unless something has changed.

use std::cell::Cell;

use troika_api::DiskSpace;
use troika_operations::admin::{AdminOperation, AdminResponse, DiskReport};
use troika_wire::OrderNumber;
use troika_wire::level::LEVEL_MIN;

use super::AdminDriver;
use crate::Result;
use crate::service::{known_config, unexpected};

/// What was last sent successfully. A new term restarts the node, which clears this.
#[derive(Default)]
pub struct StorageReports {
    capacity_bytes: Cell<Option<u64>>,
    /// The last write before the usage was read.
    last_write: Cell<OrderNumber>,
}

impl AdminDriver {
    pub(super) async fn update_storage(&self, disk: DiskSpace) -> Result<()> {
        let Self { gateway, member, storage: sent, .. } = self;
        gateway.update_storage_status(|status| status.disk = Some(disk));
        let (capacity_bytes, last_write) = (disk.capacity_bytes, gateway.last_write());
        let must_report = has_changed(sent.capacity_bytes.get(), capacity_bytes);
        let is_current = !must_report && sent.last_write.get() == last_write;
        if is_current || known_config(&self.keystore).level < LEVEL_MIN {
            return Ok(());
        }
        let faults = member.member_keys.protocol().faults(member.term.nodes.len()) as u8;
        let report =
            DiskReport { node: member.node, term: member.term.number, faults, capacity_bytes };
        let operation =
            if must_report { AdminOperation::ReportDisk(report) } else { AdminOperation::GetUsage };
        let AdminResponse::Usage(usage) = gateway.execute_admin(operation).await? else {
            return Err(unexpected());
        };
        if must_report {
            sent.capacity_bytes.set(Some(capacity_bytes));
        }
        sent.last_write.set(last_write);
        gateway.update_storage_status(|status| {
            (status.stored_bytes, status.quota_bytes) =
                (Some(usage.stored_bytes), usage.quota_bytes);
            (status.keys, status.leases) = (Some(usage.keys), Some(usage.leases));
            status.is_importing = Some(usage.is_importing);
        });
        Ok(())
    }
}

/// Other files on the disk change the capacity all the time, so up to about 3% is ignored.
fn has_changed(reported: Option<u64>, capacity_bytes: u64) -> bool {
    reported.is_none_or(|reported| reported.abs_diff(capacity_bytes) > reported / 32)
}

#[cfg(test)]
mod tests {
    use super::has_changed;

    #[test]
    fn a_capacity_is_reported_at_first_and_after_a_change_of_over_three_percent() {
        assert!(has_changed(None, 0));
        let changed =
            [0, 960, 970, 1000, 1030, 1040, u64::MAX].map(|now| has_changed(Some(1000), now));
        assert_eq!(changed, [true, true, false, false, false, true, true]);
        assert!(!has_changed(Some(0), 0) && has_changed(Some(0), 1));
    }
}
