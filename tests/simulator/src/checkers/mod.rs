//! The correctness checkers. They see only messages between stages and replies to clients.

mod agreement;
mod audit_log;
mod exactly_once;
mod linearizability;
mod memory;
mod serializability;
mod watches;

pub use agreement::Agreement;
pub(crate) use audit_log::{SentCommand, check_audit_log};
pub use exactly_once::{Executions, ObservedSite};
pub use linearizability::{PageAccess, PageValue, check_linearizable};
pub(crate) use memory::check_memory;
pub(crate) use serializability::{ObservedTxn, check_serializable};
pub(crate) use watches::{KeyHistory, KeyRead, KeyWrite, check_watches};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub property: &'static str,
    pub detail: String,
}

impl Violation {
    pub fn new(property: &'static str, detail: impl Into<String>) -> Self {
        Self { property, detail: detail.into() }
    }
}
