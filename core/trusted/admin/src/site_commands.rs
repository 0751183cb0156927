//! An administrator's commands to the sites.

use troika_api::{
    AuditOutcome, CommandError, CommandErrorKind, SignedCommand, SiteCommand, SiteOutcome,
};
use troika_operations::admin::Operation;
use troika_operations::audit::Signer;

use crate::AdminService;
use crate::service::next_revision;

impl AdminService {
    pub(crate) async fn obey_for_sites(
        &self,
        signed: &SignedCommand,
        command: &SiteCommand,
    ) -> Result<SiteOutcome, CommandError> {
        if command.only_reads() {
            let outcome = self.standing.obey(command.clone()).await;
            return self.authorize_by_vote(signed).await.and(outcome);
        }
        if let SiteCommand::Fill { host, draft, .. } = command {
            // So no draft that is begun after the signer's removal can be filled.
            let exists = self.standing.check_draft(host, *draft).await;
            self.authorize_by_vote(signed).await.and(exists)?;
            return self.standing.obey(command.clone()).await;
        }
        match self.change_sites(signed, command).await {
            Err(repeated) if repeated.kind == CommandErrorKind::Repeated => {
                Err(self.earlier_refusal(signed).await?.unwrap_or(repeated))
            }
            outcome => outcome,
        }
    }

    async fn change_sites(
        &self,
        signed: &SignedCommand,
        command: &SiteCommand,
    ) -> Result<SiteOutcome, CommandError> {
        self.until_current(async |mut bill| {
            let name = self.use_serial(&mut bill.government, signed)?.by;
            let government = next_revision(&mut bill.government);
            let signer = Signer { name, command: signed.digest(), government };
            self.standing.obey_signed(command.clone(), signer).await
        })
        .await
    }

    /// A command that is sent again must not pass for done if it was refused.
    async fn earlier_refusal(
        &self,
        signed: &SignedCommand,
    ) -> Result<Option<CommandError>, CommandError> {
        let last = self.read_audit(Operation::LastSigned).await?.pop();
        let Some(entry) = last.filter(|entry| entry.command == Some(signed.digest())) else {
            return Ok(Some(CommandError::new(
                CommandErrorKind::Outdated,
                "a later command has come since",
            )));
        };
        let reason = entry.reason.unwrap_or("the command was refused".to_owned());
        Ok((entry.outcome == AuditOutcome::Refused).then(|| CommandError::invalid(reason)))
    }
}
