//! Has the replicas bring an older release's data up to date, in place or after a restore.

use troika_api::CommandError;
use troika_operations::admin::{Answer, AuditEvent, Operation};
use troika_wire::level::LEVEL_MIN;

use crate::AdminService;

impl AdminService {
    /// Every node does this. The replicas keep one record of the progress.
    pub(crate) async fn upgrade(&self) -> Result<(), CommandError> {
        tracing::info!("migrating the data to level {LEVEL_MIN}");
        // Any amendment raises the replicas' level, at which the older release refuses to start.
        self.until_current(async |bill| Ok(self.pass(bill).await?.then_some(()))).await?;
        self.migrate(None).await?;
        self.amend(async |bill| {
            if bill.government.level < LEVEL_MIN {
                bill.government.level = LEVEL_MIN;
                let what = format!("migrated the data, and raised the level to {LEVEL_MIN}");
                bill.deed = Some(AuditEvent {
                    by: format!("node {}", self.member.node),
                    what,
                    command: None,
                });
            }
            Ok(())
        })
        .await
    }

    pub(crate) async fn complete_restore(
        &self,
        pieces: u64,
        keep_revision: bool,
    ) -> Result<(), CommandError> {
        self.migrate(Some(pieces)).await?;
        match self
            .standing
            .govern(Operation::MarkRestored { imported: pieces, keep_revision })
            .await?
        {
            Answer::Done => Ok(()),
            _ => Err(incomplete()),
        }
    }

    async fn migrate(&self, imported: Option<u64>) -> Result<(), CommandError> {
        loop {
            match self.standing.govern(Operation::Migrate { imported }).await? {
                Answer::Unfinished => {}
                Answer::Done => return Ok(()),
                _ => return Err(incomplete()),
            }
        }
    }
}

fn incomplete() -> CommandError {
    CommandError::invalid("the cluster does not have exactly that many pieces of the backup")
}
