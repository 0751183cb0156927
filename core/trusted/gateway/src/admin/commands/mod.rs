//! Site commands, signed by an administrator or sent with a token. Each change is one operation,
//! which also records the change and its outcome in the audit log.

mod apps;
mod certificates;
mod dispatch;
pub mod hosts;
mod keys;
mod reads;
pub mod releases;
mod sender;
pub mod tokens;

use bytes::Bytes;
use troika_wire::codec::decode;

pub use self::dispatch::{outcome_of, run};
pub use self::sender::{CommandSender, OUTDATED};
use crate::http::Problem;

/// The reason for a rejection, from the response that an audit entry has stored.
pub fn rejection_reason(answer: &Bytes) -> Option<String> {
    outcome_of(decode(answer).ok()?).err().map(|Problem(_, why)| why.into_owned())
}
