//! Hands each request to its service, and runs the services' maintenance.

use troika_execution::{Service, Transaction};
use troika_operations::{Operation, Response};
use troika_wire::envelope::{Credential, Reply, Request};

use crate::apps::{self, Apps};
use crate::auth::{self, Requester};
use crate::site::{self, drafts, garbage};
use crate::storage::{WriteBatch, clock};
use crate::{Result, admin, blobs, kv, level3, settings, txn};

/// Bounded because maintenance blocks requests.
const CLEANUPS_PER_PASS_MAX: usize = 256;
const FREED_CHUNKS_PER_PASS: usize = 1024;

pub struct Router {
    owner: Credential,
    apps: Apps,
}

impl Router {
    pub fn new(owner: Credential) -> Self {
        Self { owner, apps: Apps::default() }
    }

    pub(crate) fn route(
        &self,
        transaction: &mut Transaction,
        caller: Requester,
        operation: Operation,
    ) -> Reply {
        let result = match operation {
            Operation::Ping => Ok(Response::Done),
            Operation::Auth(auth) => {
                WriteBatch::run(transaction, |batch| auth::execute(batch, caller, auth))
            }
            Operation::Blobs(blobs) => {
                WriteBatch::run(transaction, |batch| blobs::execute(batch, caller, blobs))
            }
            Operation::Settings(settings) => {
                WriteBatch::run(transaction, |batch| settings::execute(batch, caller, settings))
            }
            Operation::Admin(admin) => Ok(Response::Admin(admin::execute(transaction, admin))),
            Operation::Site(site) => return or_error(site::execute(transaction, caller, site)),
            Operation::Kv(kv, age) => return kv::execute(transaction, caller, *kv, age),
            Operation::Txn(txn) => return txn::execute(transaction, caller, *txn),
            Operation::App(app) => return or_error(self.apps.execute(transaction, caller, app)),
            Operation::Audited(audited) => {
                let perform =
                    |transaction: &mut Transaction, it| self.route(transaction, caller, it);
                return or_error(admin::audit::run(transaction, caller, *audited, perform));
            }
        };
        or_error(result.map(Response::into_reply))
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
        if admin::is_restoring(&mut WriteBatch::new(transaction)) {
            return;
        }
        clock::maintain(transaction);
        let mut batch = WriteBatch::new(transaction);
        blobs::drop_idlest_uploads(&mut batch);
        drafts::discard_expired(&mut batch);
        for _ in 0..CLEANUPS_PER_PASS_MAX {
            let folders = garbage::collect_one(&mut batch);
            let blobs = blobs::free_oldest_retired(&mut batch);
            if !(folders || blobs) || batch.freed_keys() > FREED_CHUNKS_PER_PASS {
                break;
            }
        }
        batch.commit();
        kv::maintain(transaction);
        txn::maintain(transaction);
        apps::sweep(transaction);
    }
}

pub fn or_error(result: Result<Reply>) -> Reply {
    result.unwrap_or_else(|error| Response::Refused(error).into_reply())
}
