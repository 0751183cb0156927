//! The sender of a command, and how the command's operation is submitted to the replicas.

use hyper::StatusCode;
use troika_operations::admin::AdminResponse;
use troika_operations::audit::{Audited, Signer};
use troika_operations::{ClientOperation, Operation, Response};
use troika_wire::envelope::IdempotencyKey;

use crate::adapters::Adapters;
use crate::http::{Problem, Result};
use crate::node::Caller;
use crate::node::client::AdminCapability;

pub const OUTDATED: Problem = Problem::new(StatusCode::CONFLICT, "Another command came first.");
/// Keeps a page of audit entries small enough for one reply.
const ENTRY_BYTES_MAX: usize = 640;

pub struct CommandSender<'a> {
    pub adapters: &'a Adapters,
    pub caller: Caller,
    pub idempotency_key: Option<IdempotencyKey>,
    pub signer: Option<(&'a AdminCapability, Signer)>,
}

impl CommandSender<'_> {
    /// Orders the operation without an audit log entry.
    pub async fn order(&self, operation: impl Into<ClientOperation>) -> Result<Response> {
        let Caller { node, credential } = &self.caller;
        node.client.order_with_key(*credential, operation.into(), self.idempotency_key).await.answer
    }

    /// `what` is for the audit log, and so must have no secret in it.
    pub async fn order_audited(
        &self,
        mut what: String,
        operation: impl Into<ClientOperation>,
    ) -> Result<Response> {
        if what.len() > ENTRY_BYTES_MAX {
            what.replace_range(what.floor_char_boundary(ENTRY_BYTES_MAX).., "…");
        }
        let Some((capability, signer)) = self.signer.clone() else {
            return self.order(operation.into().audited(what)).await;
        };
        let audited =
            Audited { signer: Some(signer), what, operation: operation.into().into_bytes() };
        let signed = Operation::Audited(Box::new(audited));
        let Caller { node, credential } = &self.caller;
        match node.client.request_as_admin(capability, *credential, signed).await? {
            Response::Admin(AdminResponse::Outdated) => Err(OUTDATED),
            answer => Ok(answer),
        }
    }
}
