//! Commands to the sites, from an administrator or with a token. Each change is one operation,
//! which also enters it in the audit log with its outcome.

mod changes;
pub mod hosts;
mod reads;
pub mod releases;
mod sender;
pub mod tokens;
mod uploads;

use std::rc::Rc;

use bytes::Bytes;
use troika_api::{CommandError, SiteCommand, SiteOutcome};
use troika_operations::audit::Signer;
use troika_operations::site::{Answer, FolderId, Operation, Step};
use troika_wire::codec::decode;

pub use self::changes::outcome_of;
pub use self::sender::Sender;
pub use self::uploads::Uploads;
use crate::GatewayState;
use crate::problem::Problem;

pub async fn run(sender: &Sender<'_>, command: SiteCommand) -> Result<SiteOutcome, Problem> {
    match command.only_reads() {
        true => reads::run(sender, command).await,
        false => changes::run(sender, command).await,
    }
}

/// From the answer that an audit entry has kept.
pub fn refusal_in_words(answer: &Bytes) -> Option<String> {
    outcome_of(decode(answer).ok()?).err().map(|Problem(_, why)| why.into_owned())
}

/// The office has checked the signatures of these. They run with the owner's credential.
impl GatewayState {
    /// For a command that changes nothing but a draft.
    pub async fn obey(self: &Rc<Self>, command: SiteCommand) -> Result<SiteOutcome, CommandError> {
        self.check_ready()?;
        run(&Sender::owner(self), command).await.map_err(|problem| self.refusal_for(problem))
    }

    /// Nothing if another change of the government came first.
    pub async fn obey_signed(
        self: &Rc<Self>,
        command: SiteCommand,
        signer: Signer,
    ) -> Result<Option<SiteOutcome>, CommandError> {
        self.check_ready()?;
        match run(&Sender { signer: Some(signer), ..Sender::owner(self) }, command).await {
            Err(problem) if problem == sender::OUTDATED => Ok(None),
            outcome => outcome.map(Some).map_err(|problem| self.refusal_for(problem)),
        }
    }

    pub async fn check_draft(
        self: &Rc<Self>,
        host: &str,
        draft: FolderId,
    ) -> Result<(), CommandError> {
        let describe = async {
            let root = releases::root(host, Some(draft))?;
            Sender::owner(self).order(&Operation::Release(root, Step::Describe)).await
        };
        describe.await.map(|_: Answer| ()).map_err(|problem| self.refusal_for(problem))
    }

    fn check_ready(&self) -> Result<(), CommandError> {
        self.check_whole().map_err(|Problem(_, why)| CommandError::invalid(why))
    }
}
