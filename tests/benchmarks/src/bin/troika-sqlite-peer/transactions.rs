//! Transactions on SQLite, which allows one writer at a time. A pessimistic transaction holds the
//! write lock throughout, as with `BEGIN IMMEDIATE`. An optimistic one takes it at commit and
//! validates its reads row by row, because SQLite's own check fails after any other commit. Retries
//! run one at a time, as in Troika.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;
use troika_api::txn::{
    Entry, Range, RangePage, Step, StepResult, Text, TransactionStatus, Value, Written,
};
use troika_gateway::RetryThrottle;
use troika_operations::kv::KeySelector;
use troika_operations::txn::{AbortReason, TxnId, TxnMode, TxnState};
use troika_wire::envelope::Credential;

use crate::database::{Entries, RecordedRead, SqliteDatabase, Writes};

const PAGE_ENTRIES_MAX: u32 = 1000;

pub struct Transactions {
    reader: SqliteDatabase,
    writer: Arc<Mutex<SqliteDatabase>>,
    open: RefCell<HashMap<u64, OpenTransaction>>,
    begun: Cell<u64>,
    commits: Cell<u64>,
    turns: RetryThrottle,
}

#[derive(Default)]
struct OpenTransaction {
    writer: Option<OwnedMutexGuard<SqliteDatabase>>,
    reads: Vec<RecordedRead>,
    writes: Writes,
}

impl Transactions {
    pub fn open(path: &str) -> anyhow::Result<Self> {
        let (open, begun, commits, turns) = Default::default();
        let writer = Arc::new(SqliteDatabase::open(path)?.into());
        Ok(Self { reader: SqliteDatabase::open(path)?, writer, open, begun, commits, turns })
    }

    pub async fn begin(&self, mode: TxnMode, is_retry: bool) -> TxnId {
        let number = self.begun.replace(self.begun.get() + 1);
        if is_retry {
            self.turns.wait(Credential::default(), number).await;
        }
        let writer = match mode {
            TxnMode::Pessimistic => Some(self.writer.clone().lock_owned().await),
            TxnMode::Optimistic => None,
        };
        self.open
            .borrow_mut()
            .insert(number, OpenTransaction { writer, ..OpenTransaction::default() });
        TxnId { number, salt: number }
    }

    pub fn execute(&self, id: TxnId, steps: Vec<Step>) -> anyhow::Result<TransactionStatus> {
        let mut all = self.open.borrow_mut();
        let open = all.get_mut(&id.number).context("no such transaction")?;
        let results = steps.into_iter().map(|step| open.execute(&self.reader, step));
        Ok(TransactionStatus::new(id, TxnState::Open, results.collect::<Result<_, _>>()?))
    }

    pub fn abort(&self, id: TxnId) -> TransactionStatus {
        self.open.borrow_mut().remove(&id.number);
        TransactionStatus::new(id, TxnState::Aborted(AbortReason::Requested), Vec::new())
    }

    pub async fn commit(
        &self,
        id: TxnId,
        results: Vec<StepResult>,
    ) -> anyhow::Result<TransactionStatus> {
        let OpenTransaction { writer, reads, writes } =
            self.open.borrow_mut().remove(&id.number).context("no such transaction")?;
        // A transaction whose reads are already stale need not wait for the write lock.
        let mut is_valid = self.reader.commit(&reads, &Writes::new())?;
        if is_valid && !writes.is_empty() {
            let writer = match writer {
                Some(writer) => writer,
                None => self.writer.clone().lock_owned().await,
            };
            is_valid =
                tokio::task::spawn_blocking(move || writer.commit(&reads, &writes)).await??;
        }
        self.commits.update(|commits| commits + u64::from(is_valid));
        let (state, results) = match is_valid {
            true => (TxnState::Committed(self.commits.get()), results),
            false => (TxnState::Aborted(AbortReason::Outdated), Vec::new()),
        };
        self.turns.record_state(Instant::now(), Credential::default(), id, state);
        Ok(TransactionStatus::new(id, state, results))
    }
}

impl OpenTransaction {
    fn execute(&mut self, reader: &SqliteDatabase, step: Step) -> anyhow::Result<StepResult> {
        let (key, value) = match step {
            Step::Get(get) => {
                return Ok(StepResult::Value(Value {
                    value: self.get(reader, get.key.0)?.map(Text),
                }));
            }
            Step::Range(range) => return self.range(reader, range).map(StepResult::Page),
            Step::Put(put) => (put.key.0, Some(put.value.0)),
            Step::Delete(delete) => (delete.key.0, None),
        };
        self.writes.insert(key, value);
        Ok(StepResult::Written(Written {}))
    }

    fn get(&mut self, reader: &SqliteDatabase, key: Bytes) -> anyhow::Result<Option<Bytes>> {
        match self.writes.get(&key) {
            Some(own) => Ok(own.clone()),
            None => Ok(self.read(reader, KeySelector::One(key), 1)?.pop().map(|(_, value)| value)),
        }
    }

    fn range(&mut self, reader: &SqliteDatabase, range: Range) -> anyhow::Result<RangePage> {
        let keys = range.keys();
        ensure!(!self.writes.keys().any(|key| keys.contains(key)), "a range over its own writes");
        let limit = range.limit.unwrap_or(u32::MAX).clamp(1, PAGE_ENTRIES_MAX);
        let entries = self.read(reader, keys, limit)?;
        let after = entries.get(limit as usize - 1).map(|(key, _)| Text(key.clone()));
        let entries =
            entries.into_iter().map(|(key, value)| Entry { key: Text(key), value: Text(value) });
        Ok(RangePage { entries: entries.collect(), after })
    }

    fn read(
        &mut self,
        reader: &SqliteDatabase,
        keys: KeySelector,
        limit: u32,
    ) -> anyhow::Result<Entries> {
        if let Some(writer) = &self.writer {
            return Ok(writer.read(&keys, limit)?);
        }
        let entries = reader.read(&keys, limit)?;
        self.reads.push(RecordedRead { keys, limit, entries: entries.clone() });
        Ok(entries)
    }
}
