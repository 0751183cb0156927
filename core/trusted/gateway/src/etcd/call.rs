//! One call: who makes it, and how it reaches the key-value service.

use std::rc::Rc;

use bytes::Bytes;
use tokio::time::Instant;
use troika_etcd_proto::Header;
use troika_https::budget;
use troika_operations::kv::{
    self, Action, Effect, Found, Item, Keys, Operation, Outcome, Program, Refusal, Revision, Scan,
    Step, Summary,
};
use troika_operations::site::{self, Answer, CHUNK_BYTES};
use troika_operations::txn::Age;
use troika_troxy::{Input, Ticket};
use troika_wire::cache::Via;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Credential, Request};

use super::failure::Failure;
use crate::GatewayState;
use crate::body::SHORT_BYTES;
use crate::client::{Voted, WriteWaiter, note_accepted};
use crate::staged::Staged;

#[derive(Clone)]
pub struct Call {
    pub node: Rc<GatewayState>,
    pub credential: Option<Credential>,
}

pub struct Told {
    pub revision: Revision,
    pub outcome: Outcome,
    pub via: Via,
    pub next: Option<Continuation>,
    pub vigil: Option<WriteWaiter>,
}

impl Call {
    pub async fn order(&self, operation: Operation) -> Result<Told, Failure> {
        self.ask(Input::Request, encode(&site::Operation::from(operation))).await
    }

    pub async fn summarize(&self) -> Result<Summary, Failure> {
        let Outcome::Summary(summary) = self.order(Operation::Summarize).await?.outcome else {
            return Err(Failure::UNEXPECTED);
        };
        Ok(summary)
    }

    pub async fn check_token(&self) -> Result<(), Failure> {
        if self.is_owner() { Ok(()) } else { self.summarize().await.map(drop) }
    }

    pub fn is_owner(&self) -> bool {
        self.credential == Some(self.node.owner)
    }

    /// Returns the revision after it, too. The cache may answer a lone read.
    pub async fn run(&self, program: Program) -> Result<(Revision, Vec<Effect>), Failure> {
        let read = match &program[..] {
            [Step { action: Action::Read { keys, .. }, .. }] => Some(keys.start().clone()),
            _ => None,
        };
        let encoded = encode(&site::Operation::from(Operation::Run(program.clone())));
        let told = match read {
            _ if encoded.len() > CHUNK_BYTES => {
                Box::pin(self.run_staged(encode(&program).into())).await?
            }
            Some(key) => {
                let told = self.ask(Input::Read, encoded).await?;
                self.node.tally.borrow_mut().count_key(told.via, &key);
                told
            }
            None => self.ask(Input::Request, encoded).await?,
        };
        let Outcome::Ran(effects) = told.outcome else { return Err(Failure::UNEXPECTED) };
        Ok((told.revision, effects))
    }

    /// Hands over what was found piece by piece, to the end. Returns how many keys there are.
    pub async fn finish(
        &self,
        keys: &Keys,
        mut found: Found,
        mut take: impl FnMut(Vec<Item>) -> Result<(), Failure>,
    ) -> Result<u64, Failure> {
        let mut count = 0;
        loop {
            count += found.count;
            take(found.items)?;
            let Some(rest) = found.rest else { return Ok(count) };
            let told = self.order(Operation::Scan(Scan { keys: keys.clone(), rest })).await?;
            let Outcome::Scanned(next) = told.outcome else { return Err(Failure::UNEXPECTED) };
            found = next;
        }
    }

    pub async fn gather(&self, keys: &Keys, found: Found) -> Result<Vec<Item>, Failure> {
        let mut all = Vec::new();
        self.finish(keys, found, |items| append(&mut all, items)).await?;
        Ok(all)
    }

    pub fn header(&self, revision: Revision) -> Option<Header> {
        let ordering = self.node.status.get().map(|status| status.ordering);
        Some(Header {
            cluster_id: self.node.roll.cluster_id,
            member_id: self.node.roll.id_of(self.node.node),
            revision: revision.cast_signed(),
            // It rises whenever the leader may have changed.
            raft_term: ordering
                .map_or(0, |ordering| (ordering.epoch << 20).saturating_add(ordering.view)),
        })
    }

    async fn run_staged(&self, mut tail: Bytes) -> Result<Told, Failure> {
        self.credential.ok_or(Refusal::NoToken)?;
        let (staged, chunks) = Staged::chunks_of(&self.node, self.credential, &mut tail).await?;
        let turn = self.node.turn_for_chunk(tail.len()).await;
        let operation = Operation::RunStaged { blob: staged.blob.unwrap_or(0), chunks, tail };
        self.ask_in_turn(Input::Request, encode(&site::Operation::from(operation)), turn).await
    }

    /// Until the locks in a write's way are gone, or it has waited as long as for a quorum.
    async fn outwait(&self, first: &[u8], mut voted: Voted) -> Result<Voted, Failure> {
        let Ok(site::Operation::Kv(operation)) = decode(first) else {
            return Err(Failure::UNEXPECTED);
        };
        let until = Instant::now() + self.node.request_timeout;
        while let Some(age) = age_if_locked(&voted)
            && voted.vigil.take().ok_or(Failure::UNEXPECTED)?.wait(until).await
            && Instant::now() < until
        {
            let again = encode(&site::Operation::KvAgain(age, operation.clone()));
            voted =
                self.node.client.ask(Input::Request, Request::new(self.credential, again)).await;
        }
        Ok(voted)
    }

    async fn ask(
        &self,
        input: fn(Ticket, Request) -> Input,
        operation: Vec<u8>,
    ) -> Result<Told, Failure> {
        self.ask_in_turn(input, operation, ()).await
    }

    /// It does not keep `turn` while it waits for a lock.
    async fn ask_in_turn(
        &self,
        input: fn(Ticket, Request) -> Input,
        operation: Vec<u8>,
        turn: impl Sized,
    ) -> Result<Told, Failure> {
        self.credential.ok_or(Refusal::NoToken)?;
        let operation = Bytes::from(operation);
        let mut voted =
            self.node.client.ask(input, Request::new(self.credential, operation.clone())).await;
        drop(turn);
        if age_if_locked(&voted).is_some() {
            voted = Box::pin(self.outwait(&operation, voted)).await?;
        }
        let Answer::Kv(kv::Answer { revision, outcome }) = voted.answer? else {
            return Err(Failure::UNEXPECTED);
        };
        let (revision, outcome) = (revision.max(voted.cached_revision), outcome?);
        note_accepted(self.credential);
        Ok(Told { revision, outcome, via: voted.via, next: voted.next, vigil: voted.vigil })
    }
}

/// Whether the client may have `bytes` more. What is short is never refused once a call has begun.
pub fn check_room(bytes: usize) -> Result<(), Failure> {
    if bytes > SHORT_BYTES { Ok(budget::check(bytes)?) } else { Ok(()) }
}

/// Adds a piece of an answer to the others, if the client may keep it and get the next. The first is
/// never refused, because it may come from a write that has committed.
pub fn append(all: &mut Vec<Item>, mut piece: Vec<Item>) -> Result<(), Failure> {
    if all.is_empty() {
        *all = piece;
        return Ok(());
    }
    check_room(piece.iter().map(Item::size_bytes).sum())?;
    if size_of::<Item>() * (all.len() + piece.len()) > SHORT_BYTES {
        budget::grow(all, piece.len())?;
    }
    all.append(&mut piece);
    Ok(())
}

fn age_if_locked(voted: &Voted) -> Option<Age> {
    match voted.answer {
        Ok(Answer::Kv(kv::Answer { outcome: Err(Refusal::Locked(age)), .. })) => Some(age),
        _ => None,
    }
}
