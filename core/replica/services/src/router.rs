//! Hands each request to its service, and runs the services' maintenance.

use troika_execution::{Service, Transaction};
use troika_operations::{Operation, Response};
use troika_wire::envelope::{Credential, Reply, Request};

use crate::admin::{self, audit};
use crate::apps::{self, LazyRuntime};
use crate::auth::{self, Requester};
use crate::site::{self, copying, drafts, garbage};
use crate::storage::{WriteBatch, clock};
use crate::{blobs, kv, level3, settings, txn};

pub struct Router {
    owner: Credential,
    js_runtime: LazyRuntime,
}

impl Router {
    pub fn new(owner: Credential) -> Self {
        Self { owner, js_runtime: LazyRuntime::default() }
    }

    pub(crate) fn route(
        &self,
        transaction: &mut Transaction,
        caller: Requester,
        operation: Operation,
    ) -> Reply {
        let refuse = |error| Response::Refused(error).into_reply();
        match operation {
            Operation::Ping => Response::Done.into_reply(),
            Operation::Auth(it) => WriteBatch::run(transaction, |batch| {
                auth::execute(batch, caller, it).map(Response::into_reply)
            }),
            Operation::Blobs(it) => WriteBatch::run(transaction, |batch| {
                blobs::execute(batch, caller, it).map(Response::into_reply)
            }),
            Operation::Settings(it) => WriteBatch::run(transaction, |batch| {
                settings::execute(batch, caller, it).map(Response::into_reply)
            }),
            Operation::Site(it) => {
                WriteBatch::run(transaction, |batch| site::execute(batch, caller, it))
            }
            // The other services make their own write batches, and decide when to commit them.
            Operation::Admin(it) => Response::Admin(admin::execute(transaction, it)).into_reply(),
            Operation::Kv(kv, age) => kv::execute(transaction, caller, *kv, age),
            Operation::Txn(txn) => txn::execute(transaction, caller, *txn),
            Operation::App(app) => {
                apps::execute(transaction, &self.js_runtime, caller, app).unwrap_or_else(refuse)
            }
            Operation::Audited(it) => {
                audit::run(self, transaction, caller, *it).unwrap_or_else(refuse)
            }
        }
    }
}

impl Service for Router {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        let caller = Requester {
            credential: request.credential,
            is_owner: request.credential == Some(self.owner),
            has_idempotency_key: request.idempotency_key.is_some(),
        };
        match Operation::decode(&request.operation) {
            Some(operation) => self.route(transaction, caller, operation),
            None => level3::replay(self, transaction, caller, &request.operation),
        }
    }

    fn maintain(&self, transaction: &mut Transaction) {
        if admin::imported_chunks(&mut WriteBatch::new(transaction)).is_some() {
            return;
        }
        clock::maintain(transaction);
        let mut batch = WriteBatch::new(transaction);
        blobs::drop_idlest_uploads(&mut batch);
        drafts::discard_expired(&mut batch);
        copying::discard_idle(&mut batch);
        garbage::collect(&mut batch);
        blobs::free_retired(&mut batch);
        batch.commit();
        kv::maintain(transaction);
        txn::maintain(transaction);
    }
}
