//! Site commands, signed by an administrator or sent with a token. Each change is one operation,
//! which also records the change and its outcome in the audit log.

mod apps;
mod changes;
pub mod hosts;
mod keys;
mod reads;
pub mod releases;
mod sender;
pub mod tokens;

use bytes::Bytes;
use troika_api::{SiteCommand, SiteCommandResult};
use troika_wire::codec::decode;

use crate::http::problem::Result;

pub use self::changes::outcome_of;
pub use self::sender::{CommandSender, OUTDATED};
use crate::http::problem::Problem;

pub async fn run(sender: &CommandSender<'_>, command: SiteCommand) -> Result<SiteCommandResult> {
    match command.is_read_only() {
        true => reads::run(sender, command).await,
        false => changes::run(sender, command).await,
    }
}

/// The reason for a rejection, from the response that an audit entry has stored.
pub fn rejection_reason(answer: &Bytes) -> Option<String> {
    outcome_of(decode(answer).ok()?).err().map(|Problem(_, why)| why.into_owned())
}
