//! Hands each request to its service, and runs the services' maintenance.

use troika_execution::{Service, Transaction};
use troika_operations::{Operation, Response};
use troika_wire::envelope::{Credential, Reply, Request};

use crate::admin::{self, audit};
use crate::apps::{self, LazyRuntime};
use crate::auth::{self, Requester};
use crate::site::{self, drafts, garbage};
use crate::storage::{WriteBatch, clock};
use crate::{Result, blobs, kv, level3, settings, txn};

/// Bounded because maintenance blocks requests.
const CLEANUPS_PER_PASS_MAX: usize = 256;
const FREED_CHUNKS_PER_PASS: usize = 1024;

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
        batch: &mut WriteBatch,
        caller: Requester,
        operation: Operation,
    ) -> Result<Reply> {
        let transaction = &mut *batch.transaction;
        Ok(match operation {
            Operation::Ping => Response::Done.into_reply(),
            Operation::Auth(auth) => auth::execute(batch, caller, auth)?.into_reply(),
            Operation::Blobs(blobs) => blobs::execute(batch, caller, blobs)?.into_reply(),
            Operation::Settings(it) => settings::execute(batch, caller, it)?.into_reply(),
            Operation::Site(site) => site::execute(batch, caller, site)?,
            // The other services make their own write batches, and decide when to commit them.
            Operation::Admin(it) => Response::Admin(admin::execute(transaction, it)).into_reply(),
            Operation::Kv(kv, age) => kv::execute(transaction, caller, *kv, age),
            Operation::Txn(txn) => txn::execute(transaction, caller, *txn),
            Operation::App(app) => apps::execute(transaction, &self.js_runtime, caller, app)?,
            Operation::Audited(audited) => audit::run(self, transaction, caller, *audited)?,
        })
    }
}

impl Service for Router {
    fn execute(&self, request: &Request, transaction: &mut Transaction) -> Reply {
        let caller = Requester {
            credential: request.credential,
            is_owner: request.credential == Some(self.owner),
            has_idempotency_key: request.idempotency_key.is_some(),
        };
        WriteBatch::run(transaction, |batch| match Operation::decode(&request.operation) {
            Some(operation) => self.route(batch, caller, operation),
            None => level3::replay(self, batch, caller, &request.operation),
        })
    }

    fn maintain(&self, transaction: &mut Transaction) {
        if admin::imported_chunks(&mut WriteBatch::new(transaction)).is_some() {
            return;
        }
        clock::maintain(transaction);
        let mut batch = WriteBatch::new(transaction);
        blobs::drop_idlest_uploads(&mut batch);
        drafts::discard_expired(&mut batch);
        for _ in 0..CLEANUPS_PER_PASS_MAX {
            let folders = garbage::collect_one(&mut batch);
            let blobs = blobs::free_oldest_retired(&mut batch);
            if !(folders || blobs) || batch.freed.len() > FREED_CHUNKS_PER_PASS {
                break;
            }
        }
        batch.commit();
        kv::maintain(transaction);
        txn::maintain(transaction);
        apps::sweep(transaction);
    }
}
