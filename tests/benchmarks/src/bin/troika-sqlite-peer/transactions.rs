//! SQLite has one writer at a time. A pessimistic transaction is that writer from its beginning, as
//! with `BEGIN IMMEDIATE`. An optimistic one is only at its commit, and then checks row by row what
//! it has read: SQLite's own check would fail after any other commit at all. Retries take turns, as Troika's do.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, ensure};
use bytes::Bytes;
use tokio::sync::{Mutex, OwnedMutexGuard};
use tokio::time::Instant;
use troika_api::txn::{Entry, Page, Range, Step, StepResult, Text, Transaction, Value, Written};
use troika_gateway::Turns;
use troika_operations::kv::Keys;
use troika_operations::txn::{Cause, Id, Mode, State};
use troika_wire::envelope::Credential;

use crate::database::{Database, Entries, Read, Writes};

const PAGE_ENTRIES_MAX: u32 = 1000;

pub struct Transactions {
    reader: Database,
    writer: Arc<Mutex<Database>>,
    open: RefCell<HashMap<u64, Open>>,
    begun: Cell<u64>,
    commits: Cell<u64>,
    turns: Turns,
}

#[derive(Default)]
struct Open {
    writer: Option<OwnedMutexGuard<Database>>,
    reads: Vec<Read>,
    writes: Writes,
}

impl Transactions {
    pub fn open(path: &str) -> anyhow::Result<Self> {
        let (open, begun, commits, turns) = Default::default();
        let writer = Arc::new(Database::open(path)?.into());
        Ok(Self { reader: Database::open(path)?, writer, open, begun, commits, turns })
    }

    pub async fn begin(&self, mode: Mode, is_retry: bool) -> Id {
        let number = self.begun.replace(self.begun.get() + 1);
        if is_retry {
            self.turns.wait(Credential::default(), number).await;
        }
        let writer = match mode {
            Mode::Pessimistic => Some(self.writer.clone().lock_owned().await),
            Mode::Optimistic => None,
        };
        self.open.borrow_mut().insert(number, Open { writer, ..Open::default() });
        Id { number, salt: number }
    }

    pub fn take(&self, id: Id, steps: Vec<Step>) -> anyhow::Result<Transaction> {
        let mut all = self.open.borrow_mut();
        let open = all.get_mut(&id.number).context("no such transaction")?;
        let results = steps.into_iter().map(|step| open.take(&self.reader, step));
        Ok(Transaction::new(id, State::Open, results.collect::<Result<_, _>>()?))
    }

    pub fn abort(&self, id: Id) -> Transaction {
        self.open.borrow_mut().remove(&id.number);
        Transaction::new(id, State::Aborted(Cause::Requested), Vec::new())
    }

    pub async fn commit(&self, id: Id, results: Vec<StepResult>) -> anyhow::Result<Transaction> {
        let Open { writer, reads, writes } =
            self.open.borrow_mut().remove(&id.number).context("no such transaction")?;
        // What is outdated already need not queue for the writer.
        let mut holds = self.reader.commit(&reads, &Writes::new())?;
        if holds && !writes.is_empty() {
            let writer = match writer {
                Some(writer) => writer,
                None => self.writer.clone().lock_owned().await,
            };
            holds = tokio::task::spawn_blocking(move || writer.commit(&reads, &writes)).await??;
        }
        self.commits.update(|commits| commits + u64::from(holds));
        let (state, results) = match holds {
            true => (State::Committed(self.commits.get()), results),
            false => (State::Aborted(Cause::Outdated), Vec::new()),
        };
        self.turns.hear(Instant::now(), Credential::default(), id, state);
        Ok(Transaction::new(id, state, results))
    }
}

impl Open {
    fn take(&mut self, reader: &Database, step: Step) -> anyhow::Result<StepResult> {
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

    fn get(&mut self, reader: &Database, key: Bytes) -> anyhow::Result<Option<Bytes>> {
        match self.writes.get(&key) {
            Some(own) => Ok(own.clone()),
            None => Ok(self.read(reader, Keys::One(key), 1)?.pop().map(|(_, value)| value)),
        }
    }

    fn range(&mut self, reader: &Database, range: Range) -> anyhow::Result<Page> {
        let keys = range.keys();
        ensure!(!self.writes.keys().any(|key| keys.contains(key)), "a range over its own writes");
        let limit = range.limit.unwrap_or(u32::MAX).clamp(1, PAGE_ENTRIES_MAX);
        let entries = self.read(reader, keys, limit)?;
        let after = entries.get(limit as usize - 1).map(|(key, _)| Text(key.clone()));
        let entries =
            entries.into_iter().map(|(key, value)| Entry { key: Text(key), value: Text(value) });
        Ok(Page { entries: entries.collect(), after })
    }

    fn read(&mut self, reader: &Database, keys: Keys, limit: u32) -> anyhow::Result<Entries> {
        if let Some(writer) = &self.writer {
            return Ok(writer.read(&keys, limit)?);
        }
        let entries = reader.read(&keys, limit)?;
        self.reads.push(Read { keys, limit, entries: entries.clone() });
        Ok(entries)
    }
}
