//! The sender of a command, and how the command's operation is submitted to the replicas.

use std::rc::Rc;

use hyper::StatusCode;
use troika_operations::admin;
use troika_operations::audit::{Audited, Signer};
use troika_operations::site::{SiteOperation, SiteResponse};
use troika_troxy::Input;
use troika_wire::codec::encode;
use troika_wire::envelope::{Credential, IdempotencyKey, Request};

use crate::GatewayState;
use crate::problem::Problem;

pub const OUTDATED: Problem = Problem::new(StatusCode::CONFLICT, "Another command came first.");
/// Keeps a page of audit entries small enough for one reply.
const ENTRY_BYTES_MAX: usize = 640;

pub struct CommandSender<'a> {
    pub node: &'a Rc<GatewayState>,
    pub credential: Option<Credential>,
    pub idempotency_key: Option<IdempotencyKey>,
    pub signer: Option<Signer>,
}

impl<'a> CommandSender<'a> {
    pub fn owner(node: &'a Rc<GatewayState>) -> Self {
        Self { node, credential: Some(node.owner), idempotency_key: None, signer: None }
    }

    pub fn is_owner(&self) -> bool {
        self.credential == Some(self.node.owner)
    }

    /// Orders the operation without an audit log entry.
    pub async fn order(&self, operation: &SiteOperation) -> Result<SiteResponse, Problem> {
        let request = Request {
            idempotency_key: self.idempotency_key.map(Box::new),
            ..Request::new(self.credential, encode(operation))
        };
        self.node.client.request(Input::Request, request).await.answer
    }

    /// `what` is for the audit log, and so must have no secret in it.
    pub async fn order_audited(
        &self,
        mut what: String,
        operation: &SiteOperation,
    ) -> Result<SiteResponse, Problem> {
        if what.len() > ENTRY_BYTES_MAX {
            what.replace_range(what.floor_char_boundary(ENTRY_BYTES_MAX).., "…");
        }
        let audited =
            Audited { signer: self.signer.clone(), what, operation: encode(operation).into() };
        match self.order(&SiteOperation::Audited(Box::new(audited))).await? {
            SiteResponse::Admin(admin::AdminResponse::Outdated) => Err(OUTDATED),
            answer => Ok(answer),
        }
    }
}
