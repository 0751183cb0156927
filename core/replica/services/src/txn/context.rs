//! Executes one request of a transaction. Nothing is stored before `commit` or `wait`.

use bytes::Bytes;
use troika_execution::Transaction;
use troika_operations::txn::{AfterSteps, TxnError, TxnOutcome, TxnRequest, TxnState, TxnTarget};
use troika_wire::envelope::Continuation;

use super::open_txn::{Txn, TxnRecord};
use super::{BlockedLock, Interruption, Result, TxnManager, outcomes};
use crate::auth::Requester;
use crate::kv::mvcc::MvccStore;
use crate::storage::Key;

/// One request's view of the keys, of its own transaction and of all others.
pub struct TxnContext<'a, 'state> {
    pub mvcc: MvccStore<'a, 'state>,
    pub manager: TxnManager,
    pub txn: Txn,
}

impl<'a, 'state> TxnContext<'a, 'state> {
    pub fn open(
        transaction: &'a mut Transaction<'state>,
        caller: Requester,
        target: TxnTarget,
    ) -> Result<Self> {
        let mut mvcc = MvccStore::open(transaction);
        let batch = &mut mvcc.batch;
        let mut manager = TxnManager::open(batch);
        let mut record = match target {
            TxnTarget::Existing(id) => {
                TxnRecord::load(batch, id.number).ok_or(TxnError::Unknown)?
            }
            TxnTarget::New(begin) => {
                let owner = caller.credential.unwrap_or_default();
                let age = begin.retry_of.and_then(|id| outcomes::take_age(batch, id, owner));
                manager.begin(batch, caller, begin, age)?
            }
        };
        (record.active_ms, record.wait) = (manager.now_ms(), None);
        Ok(Self { mvcc, manager, txn: Txn::from_record(record) })
    }

    pub fn execute(&mut self, work: &TxnRequest) -> Result<TxnOutcome, Interruption> {
        let TxnRequest { steps, then, .. } = work;
        self.txn.is_committing = then.commits();
        let id = self.txn.record.id;
        let results = self.execute_steps(steps, then.results_bytes_max())?;
        if *then != AfterSteps::KeepOpen && !self.txn.record.is_prepared {
            self.prepare()?;
        }
        if then.commits() {
            return Ok(TxnOutcome::Status(id, self.apply_commit(), results));
        }
        self.manager.save(&mut self.mvcc.batch, &self.txn)?;
        Ok(TxnOutcome::Status(id, self.txn.record.state(), results))
    }

    pub fn end(&mut self, state: TxnState) {
        self.manager.end(&mut self.mvcc.batch, &mut self.txn, state);
    }

    /// Troxy waits for a dependency only if the reply wrote nothing. Losing a queued lock request
    /// is harmless, so that is stored untracked, but a new transaction is a write.
    pub fn wait(mut self, target: TxnTarget, lock_wait: &BlockedLock) -> Result<Continuation> {
        self.queue(lock_wait)?;
        self.manager.save(&mut self.mvcc.batch, &self.txn)?;
        if let TxnTarget::New(_) = target {
            self.commit();
            return Ok(Continuation::AtOnce(Bytes::new()));
        }
        self.mvcc.batch.depend_on(Key::TxnEnd(lock_wait.behind));
        self.mvcc.batch.depend_on(Key::TxnEnd(self.txn.record.id.number));
        self.manager.flush(&mut self.mvcc.batch);
        self.mvcc.batch.commit_untracked();
        Ok(Continuation::WhenWritten(Bytes::new()))
    }

    pub fn commit(mut self) {
        self.manager.flush(&mut self.mvcc.batch);
        self.mvcc.commit();
    }
}
