//! Executes an administrator's site commands.

use troika_api::{
    AuditOutcome, CommandError, CommandErrorKind, SignedCommand, SiteCommand, SiteCommandResult,
};
use troika_operations::admin::AdminOperation;
use troika_operations::audit::Signer;

use crate::service::next_revision;
use crate::{AdminService, GatewayRequest, Result};

impl AdminService {
    pub async fn execute_site_command(
        &self,
        signed: &SignedCommand,
        command: &SiteCommand,
    ) -> Result<SiteCommandResult> {
        let execute =
            || self.io.request(|reply| GatewayRequest::SiteCommand(command.clone(), reply));
        if command.is_read_only() {
            let outcome = execute().await;
            return self.authorize_by_vote(signed).await.and(outcome);
        }
        if let SiteCommand::Fill { host, draft, .. } = command {
            // Authorize after the check, so that a removed signer cannot upload to a later draft.
            let check = |reply| GatewayRequest::CheckDraft(host.clone(), *draft, reply);
            let exists = self.io.request(check).await;
            self.authorize_by_vote(signed).await.and(exists)?;
            return execute().await;
        }
        let outcome = self.retry_on_conflict(async |mut draft| {
            let name = self.consume_serial(&mut draft.config, signed)?.by;
            let config = next_revision(&mut draft.config);
            let signer = Signer { name, command: signed.digest(), config };
            let change = |reply| GatewayRequest::SiteChange(command.clone(), signer, reply);
            self.io.request(change).await
        });
        match outcome.await {
            Err(repeated) if repeated.kind == CommandErrorKind::Repeated => {
                Err(self.earlier_rejection(signed).await?.unwrap_or(repeated))
            }
            outcome => outcome,
        }
    }

    /// A repeated command must not be reported as done if it was rejected the first time.
    async fn earlier_rejection(&self, signed: &SignedCommand) -> Result<Option<CommandError>> {
        let last = self.read_audit(AdminOperation::LastSigned).await?.pop();
        let Some(entry) = last.filter(|entry| entry.command == Some(signed.digest())) else {
            let why = "a later command has been executed since";
            return Ok(Some(CommandError::new(CommandErrorKind::Outdated, why)));
        };
        let reason = entry.reason.unwrap_or("the command was refused".to_owned());
        Ok((entry.outcome == AuditOutcome::Refused).then(|| CommandError::invalid(reason)))
    }
}
