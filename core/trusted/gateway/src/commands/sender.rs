//! Who gives a command, and how its operation reaches the replicas.

use std::rc::Rc;

use hyper::StatusCode;
use troika_operations::admin;
use troika_operations::audit::{Audited, Signer};
use troika_operations::site::{Answer, Operation};
use troika_troxy::Input;
use troika_wire::codec::encode;
use troika_wire::envelope::{Credential, IdempotencyKey, Request};

use crate::GatewayState;
use crate::problem::Problem;

pub const OUTDATED: Problem = Problem::new(StatusCode::CONFLICT, "Another command came first.");
/// So that a page of entries fits in a reply.
const ENTRY_BYTES_MAX: usize = 640;

pub struct Sender<'a> {
    pub node: &'a Rc<GatewayState>,
    pub credential: Option<Credential>,
    pub once: Option<IdempotencyKey>,
    pub signer: Option<Signer>,
}

impl<'a> Sender<'a> {
    pub fn owner(node: &'a Rc<GatewayState>) -> Self {
        Self { node, credential: Some(node.owner), once: None, signer: None }
    }

    pub fn is_owner(&self) -> bool {
        self.credential == Some(self.node.owner)
    }

    /// With no entry in the audit log.
    pub async fn order(&self, operation: &Operation) -> Result<Answer, Problem> {
        let request = Request {
            once: self.once.map(Box::new),
            ..Request::new(self.credential, encode(operation))
        };
        self.node.client.ask(Input::Request, request).await.answer
    }

    /// `what` is for the audit log, and so must have no secret in it.
    pub async fn change(&self, mut what: String, operation: &Operation) -> Result<Answer, Problem> {
        if what.len() > ENTRY_BYTES_MAX {
            what.replace_range(what.floor_char_boundary(ENTRY_BYTES_MAX).., "…");
        }
        let audited =
            Audited { signer: self.signer.clone(), what, operation: encode(operation).into() };
        match self.order(&Operation::Audited(Box::new(audited))).await? {
            Answer::Governed(admin::Answer::Outdated) => Err(OUTDATED),
            answer => Ok(answer),
        }
    }
}
