//! Site commands, signed by an administrator or sent with a token. Each change is one operation,
//! which also records the change and its outcome in the audit log.

mod changes;
pub mod hosts;
mod reads;
pub mod releases;
mod sender;
pub mod tokens;
mod uploads;

use std::rc::Rc;

use bytes::Bytes;
use troika_api::{CommandError, SiteCommand, SiteCommandResult};
use troika_operations::audit::Signer;
use troika_operations::site::{FolderId, ReleaseStep, SiteOperation, SiteResponse};
use troika_wire::codec::decode;

pub use self::changes::outcome_of;
pub use self::sender::CommandSender;
pub use self::uploads::Uploads;
use crate::GatewayState;
use crate::problem::Problem;

pub async fn run(
    sender: &CommandSender<'_>,
    command: SiteCommand,
) -> Result<SiteCommandResult, Problem> {
    match command.is_read_only() {
        true => reads::run(sender, command).await,
        false => changes::run(sender, command).await,
    }
}

/// The reason for a rejection, from the response that an audit entry has stored.
pub fn rejection_reason(answer: &Bytes) -> Option<String> {
    outcome_of(decode(answer).ok()?).err().map(|Problem(_, why)| why.into_owned())
}

/// The admin service has verified these commands' signatures. They run with the owner's credential.
impl GatewayState {
    /// For a command that changes nothing but a draft.
    pub async fn execute(
        self: &Rc<Self>,
        command: SiteCommand,
    ) -> Result<SiteCommandResult, CommandError> {
        self.check_ready()?;
        run(&CommandSender::owner(self), command)
            .await
            .map_err(|problem| self.to_command_error(problem))
    }

    /// Returns `None` if another config update came first.
    pub async fn execute_signed(
        self: &Rc<Self>,
        command: SiteCommand,
        signer: Signer,
    ) -> Result<Option<SiteCommandResult>, CommandError> {
        self.check_ready()?;
        match run(&CommandSender { signer: Some(signer), ..CommandSender::owner(self) }, command)
            .await
        {
            Err(problem) if problem == sender::OUTDATED => Ok(None),
            outcome => outcome.map(Some).map_err(|problem| self.to_command_error(problem)),
        }
    }

    pub async fn check_draft(
        self: &Rc<Self>,
        host: &str,
        draft: FolderId,
    ) -> Result<(), CommandError> {
        let describe = async {
            let root = releases::root(host, Some(draft))?;
            CommandSender::owner(self)
                .order(&SiteOperation::Release(root, ReleaseStep::Describe))
                .await
        };
        describe.await.map(|_: SiteResponse| ()).map_err(|problem| self.to_command_error(problem))
    }

    fn check_ready(&self) -> Result<(), CommandError> {
        self.check_data_ready().map_err(|Problem(_, why)| CommandError::invalid(why))
    }
}
