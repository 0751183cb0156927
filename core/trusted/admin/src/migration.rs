//! Drives the replicas' migration of an older release's data, in place or after a restore.

use troika_api::CommandError;
use troika_operations::admin::{AdminOperation, AdminResponse, AuditEvent};
use troika_wire::level::LEVEL_MIN;

use crate::{AdminService, Result};

impl AdminService {
    /// Every node runs this. The replicas keep one shared record of the progress.
    pub async fn upgrade(&self) -> Result<()> {
        tracing::info!("migrating the data to level {LEVEL_MIN}");
        // Any config update raises the replicas' level, after which the older release refuses to
        // start.
        self.retry_on_conflict(async |draft| Ok(self.commit_draft(draft).await?.then_some(())))
            .await?;
        self.migrate(None).await?;
        self.update_config(async |draft| {
            if draft.config.level < LEVEL_MIN {
                draft.config.level = LEVEL_MIN;
                let what = format!("migrated the data, and raised the level to {LEVEL_MIN}");
                let by = format!("node {}", self.member.node);
                draft.audit_event = Some(AuditEvent { by, what, command: None });
            }
            Ok(())
        })
        .await?;
        tracing::info!("the data is migrated");
        Ok(())
    }

    pub async fn complete_restore(&self, pieces: u64, keep_revision: bool) -> Result<()> {
        self.migrate(Some(pieces)).await?;
        let mark = AdminOperation::MarkRestored { imported: pieces, keep_revision };
        match self.execute_admin(mark).await? {
            AdminResponse::Done => Ok(()),
            _ => Err(incomplete()),
        }
    }

    async fn migrate(&self, imported: Option<u64>) -> Result<()> {
        loop {
            match self.execute_admin(AdminOperation::Migrate { imported }).await? {
                AdminResponse::Unfinished => {}
                AdminResponse::Done => return Ok(()),
                _ => return Err(incomplete()),
            }
        }
    }
}

fn incomplete() -> CommandError {
    CommandError::invalid("the cluster does not have exactly that many pieces of the backup")
}
