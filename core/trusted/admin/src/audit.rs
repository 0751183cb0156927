//! Reading the audit log.

use troika_api::{AuditEntry, AuditOutcome};
use troika_attest::date;
use troika_gateway::rejection_reason;
use troika_operations::admin::{AdminOperation, AdminResponse, AuditEvent};
use troika_operations::audit::{AuditRecord, CommandOutcome};

use crate::service::{system_time, unexpected};
use crate::{AdminService, Result};

impl AdminService {
    pub async fn read_audit(&self, which: AdminOperation) -> Result<Vec<AuditEntry>> {
        let AdminResponse::Audit(records) = self.execute_admin(which).await? else {
            return Err(unexpected());
        };
        Ok(records.into_iter().map(entry).collect())
    }
}

fn entry(AuditRecord { number, time, event, outcome }: AuditRecord) -> AuditEntry {
    let AuditEvent { by, what, command } = event;
    let (outcome, reason) = match outcome {
        Some(CommandOutcome::Done) => (AuditOutcome::Done, None),
        Some(CommandOutcome::Refused(answer)) => {
            (AuditOutcome::Refused, answer.as_ref().and_then(rejection_reason))
        }
        // An event without an outcome was part of a config update. The stored format, which is
        // that of release 3be7aef, has only the text to show that the update merely requested the
        // action, so that its result is unknown.
        None if what.starts_with("ordered ") => (AuditOutcome::Unknown, None),
        None => (AuditOutcome::Done, None),
    };
    AuditEntry { number, time: date(system_time(time)), by, what, command, outcome, reason }
}
