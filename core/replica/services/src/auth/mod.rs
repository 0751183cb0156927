//! The auth service: decides what a request's token may do, and manages the tokens.

mod certificates;
pub mod tokens;

use troika_operations::auth::{Access, AuthOperation, TokenGrant};
use troika_operations::{Response, ServiceError};
use troika_wire::envelope::Credential;

use crate::Result;
use crate::storage::WriteBatch;

#[derive(Clone, Copy)]
pub struct Requester {
    /// The keyed hash of the client's token. Troxy made it, so no replica can act as a client.
    pub credential: Option<Credential>,
    pub is_owner: bool,
    pub has_idempotency_key: bool,
}

impl Requester {
    /// Returns `None` for the owner, who may do everything.
    pub fn grant(&self, batch: &mut WriteBatch, access: Access) -> Result<Option<TokenGrant>> {
        if self.is_owner {
            return Ok(None);
        }
        let grant = self.credential.and_then(|credential| tokens::load(batch, credential));
        let grant = grant.ok_or(ServiceError::Unauthorized)?;
        if grant.access >= access { Ok(Some(grant)) } else { Err(ServiceError::Forbidden) }
    }

    pub fn require_owner(&self, batch: &mut WriteBatch) -> Result<()> {
        self.grant(batch, Access::Read)?.map_or(Ok(()), |_| Err(ServiceError::Forbidden))
    }
}

pub fn execute(
    batch: &mut WriteBatch,
    caller: Requester,
    operation: AuthOperation,
) -> Result<Response> {
    if !matches!(operation, AuthOperation::CheckWriter | AuthOperation::Issuers(_)) {
        caller.require_owner(batch)?;
    }
    match operation {
        AuthOperation::CheckWriter => caller.grant(batch, Access::Write).map(|_| Response::Done),
        AuthOperation::ListTokens => {
            let credentials = tokens::credentials(batch).into_iter();
            Ok(Response::Tokens(credentials.filter_map(|one| tokens::load(batch, one)).collect()))
        }
        AuthOperation::AddToken(credential, grant) => {
            tokens::register(batch, credential, &grant.name, grant.host.as_deref())?;
            tokens::store(batch, credential, &grant);
            Ok(Response::Created)
        }
        AuthOperation::RevokeToken(name) => tokens::revoke(batch, &name).map(|_| Response::Done),
        AuthOperation::AddCertificate(grant, new) => {
            certificates::add(batch, grant, new).map(|()| Response::Created)
        }
        AuthOperation::RenewCertificate(name, new) => {
            certificates::renew(batch, &name, new).map(|()| Response::Done)
        }
        AuthOperation::Issuers(subject) => {
            Ok(Response::Issuers(certificates::issuers(batch, &subject)))
        }
    }
}
