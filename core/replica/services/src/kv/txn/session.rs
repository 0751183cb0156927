//! One request's work on a transaction. Nothing of it is kept before `commit` or `wait`.

use bytes::Bytes;
use troika_execution::Transaction;
use troika_operations::txn::{Finding, Id, Outcome, Refusal, Subject, Then, Work};
use troika_wire::envelope::Continuation;

use super::footprint::Txn;
use super::record::Record;
use super::{Desk, Halt, Wish, endings};
use crate::kv::space::Space;
use crate::site::Caller;

/// One operation's view of the keys and of all transactions.
pub struct Session<'a, 'state> {
    pub space: Space<'a, 'state>,
    pub desk: Desk,
}

impl<'a, 'state> Session<'a, 'state> {
    pub fn take_up(
        transaction: &'a mut Transaction<'state>,
        caller: Caller,
        subject: Subject,
    ) -> Result<(Self, Txn), Refusal> {
        let mut space = Space::open(transaction);
        let mut desk = Desk::open(&space.shelf);
        let mut record = match subject {
            Subject::Known(id) => Record::load(&space.shelf, id.number).ok_or(Refusal::Unknown)?,
            Subject::New(begin) => {
                let owner = caller.credential.unwrap_or_default();
                let age =
                    begin.retry_of.and_then(|id| endings::take_age(&mut space.shelf, id, owner));
                desk.begin(&mut space.shelf, caller, begin, age)?
            }
        };
        (record.active_ms, record.wait) = (desk.now_ms(), None);
        Ok((Self { space, desk }, Txn::of(record)))
    }

    pub fn work(&mut self, mut txn: Txn, Work { steps, then, .. }: &Work) -> Result<Outcome, Halt> {
        txn.is_ending = then.commits();
        let (id, findings): (Id, Vec<Finding>) =
            (txn.record.id, self.take_steps(&mut txn, steps, then.findings_bytes_max())?);
        if *then != Then::GoOn && !txn.record.is_prepared {
            self.prepare(&mut txn)?;
        }
        if then.commits() {
            return Ok(Outcome::Is(id, self.decide(txn), findings));
        }
        let state = txn.record.state();
        self.desk.keep(&mut self.space.shelf, txn)?;
        Ok(Outcome::Is(id, state, findings))
    }

    /// Troxy keeps watch only for a reply that wrote nothing. A place in a queue may be lost, so
    /// it is no write, but a new transaction is.
    pub fn wait(mut self, subject: Subject, id: Id, wish: &Wish) -> Continuation {
        if let Subject::New(_) = subject {
            self.commit();
            return Continuation::AtOnce(Bytes::new());
        }
        [wish.behind, id.number].into_iter().for_each(|one| self.space.shelf.depend_on_end(one));
        self.desk.flush(&mut self.space.shelf);
        self.space.shelf.commit_aside();
        Continuation::WhenWritten(Bytes::new())
    }

    pub fn commit(mut self) {
        self.desk.flush(&mut self.space.shelf);
        self.space.commit();
    }
}
