//! Reading the audit log.

use troika_api::{AuditEntry, AuditOutcome, CommandError};
use troika_attest::date;
use troika_gateway::refusal_in_words;
use troika_operations::admin::{Answer, AuditEvent, Operation};
use troika_operations::audit::{AuditRecord, CommandOutcome};

use crate::AdminService;
use crate::service::{system_time, unexpected};

impl AdminService {
    pub(crate) async fn read_audit(
        &self,
        which: Operation,
    ) -> Result<Vec<AuditEntry>, CommandError> {
        let Answer::Audit(records) = self.standing.govern(which).await? else {
            return Err(unexpected());
        };
        Ok(records.into_iter().map(entry).collect())
    }
}

fn entry(AuditRecord { number, time, deed, outcome }: AuditRecord) -> AuditEntry {
    let AuditEvent { by, what, command } = deed;
    let (outcome, reason) = match outcome {
        Some(CommandOutcome::Done) => (AuditOutcome::Done, None),
        Some(CommandOutcome::Refused(answer)) => {
            (AuditOutcome::Refused, answer.as_ref().and_then(refusal_in_words))
        }
        // Any other is part of a change of the government, and says so if it only orders something.
        None if what.starts_with("ordered ") => (AuditOutcome::Unknown, None),
        None => (AuditOutcome::Done, None),
    };
    AuditEntry { number, time: date(system_time(time)), by, what, command, outcome, reason }
}
