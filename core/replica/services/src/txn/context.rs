//! Executes one request of a transaction. Nothing is stored before `commit` or `wait`.

use bytes::Bytes;
use troika_execution::Transaction;
use troika_operations::txn::{AfterSteps, TxnError, TxnId, TxnOutcome, TxnRequest, TxnTarget};
use troika_wire::envelope::Continuation;

use super::read_write_set::Txn;
use super::record::TxnMetadata;
use super::{Interruption, LockWait, Result, TxnManager, outcomes};
use crate::auth::Requester;
use crate::kv::mvcc::MvccStore;
use crate::storage::Key;

/// One operation's view of the keys and of all transactions.
pub struct TxnContext<'a, 'state> {
    pub mvcc: MvccStore<'a, 'state>,
    pub manager: TxnManager,
}

impl<'a, 'state> TxnContext<'a, 'state> {
    pub fn open(
        transaction: &'a mut Transaction<'state>,
        caller: Requester,
        subject: TxnTarget,
    ) -> Result<(Self, Txn)> {
        let mut mvcc = MvccStore::open(transaction);
        let batch = &mut mvcc.batch;
        let mut manager = TxnManager::open(batch);
        let mut record = match subject {
            TxnTarget::Existing(id) => {
                TxnMetadata::load(batch, id.number).ok_or(TxnError::Unknown)?
            }
            TxnTarget::New(begin) => {
                let owner = caller.credential.unwrap_or_default();
                let age = begin.retry_of.and_then(|id| outcomes::take_age(batch, id, owner));
                manager.begin(batch, caller, begin, age)?
            }
        };
        (record.active_ms, record.wait) = (manager.now_ms(), None);
        Ok((Self { mvcc, manager }, Txn::from_record(record)))
    }

    pub fn execute(&mut self, mut txn: Txn, work: &TxnRequest) -> Result<TxnOutcome, Interruption> {
        let TxnRequest { steps, then, .. } = work;
        txn.is_committing = then.commits();
        let id = txn.record.id;
        let results = self.execute_steps(&mut txn, steps, then.results_bytes_max())?;
        if *then != AfterSteps::KeepOpen && !txn.record.is_prepared {
            self.prepare(&mut txn)?;
        }
        if then.commits() {
            return Ok(TxnOutcome::Status(id, self.apply_commit(txn), results));
        }
        let state = txn.record.state();
        self.manager.save(&mut self.mvcc.batch, txn)?;
        Ok(TxnOutcome::Status(id, state, results))
    }

    /// Troxy waits for a dependency only if the reply wrote nothing. Losing a queued lock request
    /// is harmless, so that is stored untracked, but a new transaction is a write.
    pub fn wait(mut self, subject: TxnTarget, id: TxnId, lock_wait: &LockWait) -> Continuation {
        if let TxnTarget::New(_) = subject {
            self.commit();
            return Continuation::AtOnce(Bytes::new());
        }
        self.mvcc.batch.depend_on(Key::TxnEnd(lock_wait.behind));
        self.mvcc.batch.depend_on(Key::TxnEnd(id.number));
        self.manager.flush(&mut self.mvcc.batch);
        self.mvcc.batch.commit_untracked();
        Continuation::WhenWritten(Bytes::new())
    }

    pub fn commit(mut self) {
        self.manager.flush(&mut self.mvcc.batch);
        self.mvcc.commit();
    }
}
