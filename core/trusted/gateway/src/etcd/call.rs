//! One etcd call: its credential, and how its operations are submitted to the key-value service.

use std::rc::Rc;

use bytes::Bytes;
use tokio::time::Instant;
use troika_etcd_proto::Header;
use troika_https::budget;
use troika_operations::kv::{
    self, KeySelector, KeyValue, KvAction, KvError, KvOperation, KvOutcome, KvProgram, KvStep,
    KvStepResult, KvSummary, RangeResult, Revision, Scan,
};
use troika_operations::site::{self, CHUNK_BYTES, SiteResponse};
use troika_operations::txn::Age;
use troika_troxy::{Input, Ticket};
use troika_wire::cache::Via;
use troika_wire::codec::{decode, encode};
use troika_wire::envelope::{Continuation, Credential, Request};

use super::error::EtcdError;
use crate::GatewayState;
use crate::body::SHORT_BYTES;
use crate::client::{VotedReply, WriteWaiter, charge_to_token};
use crate::staged::StagedBlob;

#[derive(Clone)]
pub struct EtcdCall {
    pub node: Rc<GatewayState>,
    pub credential: Option<Credential>,
}

pub struct KvReply {
    pub revision: Revision,
    pub outcome: KvOutcome,
    pub via: Via,
    pub next: Option<Continuation>,
    pub waiter: Option<WriteWaiter>,
}

impl EtcdCall {
    pub async fn order(&self, operation: KvOperation) -> Result<KvReply, EtcdError> {
        self.send(Input::Request, encode(&site::SiteOperation::from(operation))).await
    }

    pub async fn summarize(&self) -> Result<KvSummary, EtcdError> {
        let KvOutcome::Summary(summary) = self.order(KvOperation::Summarize).await?.outcome else {
            return Err(EtcdError::UNEXPECTED);
        };
        Ok(summary)
    }

    pub async fn check_token(&self) -> Result<(), EtcdError> {
        if self.is_owner() { Ok(()) } else { self.summarize().await.map(drop) }
    }

    pub fn is_owner(&self) -> bool {
        self.credential == Some(self.node.owner)
    }

    /// Also returns the revision after the program. The cache may answer a single read.
    pub async fn run(
        &self,
        program: KvProgram,
    ) -> Result<(Revision, Vec<KvStepResult>), EtcdError> {
        let read = match &program[..] {
            [KvStep { action: KvAction::Read { keys, .. }, .. }] => Some(keys.start().clone()),
            _ => None,
        };
        let encoded = encode(&site::SiteOperation::from(KvOperation::Run(program.clone())));
        let reply = match read {
            _ if encoded.len() > CHUNK_BYTES => {
                Box::pin(self.run_staged(encode(&program).into())).await?
            }
            Some(key) => {
                let reply = self.send(Input::Read, encoded).await?;
                self.node.read_stats.borrow_mut().count_key(reply.via, &key);
                reply
            }
            None => self.send(Input::Request, encoded).await?,
        };
        let KvOutcome::Ran(effects) = reply.outcome else { return Err(EtcdError::UNEXPECTED) };
        Ok((reply.revision, effects))
    }

    /// Passes the results to `on_items`, page by page, until the scan ends. Returns the number of
    /// keys.
    pub async fn scan_rest(
        &self,
        keys: &KeySelector,
        mut found: RangeResult,
        mut on_items: impl FnMut(Vec<KeyValue>) -> Result<(), EtcdError>,
    ) -> Result<u64, EtcdError> {
        let mut count = 0;
        loop {
            count += found.count;
            on_items(found.items)?;
            let Some(rest) = found.rest else { return Ok(count) };
            let reply = self.order(KvOperation::Scan(Scan { keys: keys.clone(), rest })).await?;
            let KvOutcome::Scanned(next) = reply.outcome else { return Err(EtcdError::UNEXPECTED) };
            found = next;
        }
    }

    pub async fn collect_items(
        &self,
        keys: &KeySelector,
        found: RangeResult,
    ) -> Result<Vec<KeyValue>, EtcdError> {
        let mut all = Vec::new();
        self.scan_rest(keys, found, |items| append(&mut all, items)).await?;
        Ok(all)
    }

    pub fn header(&self, revision: Revision) -> Option<Header> {
        let ordering = self.node.status.get().map(|status| status.ordering);
        Some(Header {
            cluster_id: self.node.etcd_members.cluster_id,
            member_id: self.node.etcd_members.id_of(self.node.node),
            revision: revision.cast_signed(),
            // The term increases whenever the leader may have changed.
            raft_term: ordering
                .map_or(0, |ordering| (ordering.epoch << 20).saturating_add(ordering.view)),
        })
    }

    async fn run_staged(&self, mut tail: Bytes) -> Result<KvReply, EtcdError> {
        self.credential.ok_or(KvError::NoToken)?;
        let (staged, chunks) =
            StagedBlob::stage_chunks(&self.node, self.credential, &mut tail).await?;
        let permit = self.node.acquire_chunk_permit(tail.len()).await;
        let operation = KvOperation::RunStaged { blob: staged.blob.unwrap_or(0), chunks, tail };
        self.send_with_permit(Input::Request, encode(&site::SiteOperation::from(operation)), permit)
            .await
    }

    /// Retries a write until the locks that block it are released, or the request timeout passes.
    async fn wait_for_locks(
        &self,
        first: &[u8],
        mut voted: VotedReply,
    ) -> Result<VotedReply, EtcdError> {
        let Ok(site::SiteOperation::Kv(operation)) = decode(first) else {
            return Err(EtcdError::UNEXPECTED);
        };
        let until = Instant::now() + self.node.request_timeout;
        while let Some(age) = age_if_locked(&voted)
            && voted.waiter.take().ok_or(EtcdError::UNEXPECTED)?.wait(until).await
            && Instant::now() < until
        {
            let again = encode(&site::SiteOperation::KvRetry(age, operation.clone()));
            voted = self
                .node
                .client
                .request(Input::Request, Request::new(self.credential, again))
                .await;
        }
        Ok(voted)
    }

    async fn send(
        &self,
        input: fn(Ticket, Request) -> Input,
        operation: Vec<u8>,
    ) -> Result<KvReply, EtcdError> {
        self.send_with_permit(input, operation, ()).await
    }

    /// Releases `permit` before it waits for a lock.
    async fn send_with_permit(
        &self,
        input: fn(Ticket, Request) -> Input,
        operation: Vec<u8>,
        permit: impl Sized,
    ) -> Result<KvReply, EtcdError> {
        self.credential.ok_or(KvError::NoToken)?;
        let operation = Bytes::from(operation);
        let mut voted =
            self.node.client.request(input, Request::new(self.credential, operation.clone())).await;
        drop(permit);
        if age_if_locked(&voted).is_some() {
            voted = Box::pin(self.wait_for_locks(&operation, voted)).await?;
        }
        let SiteResponse::Kv(kv::KvResponse { revision, outcome }) = voted.answer? else {
            return Err(EtcdError::UNEXPECTED);
        };
        let (revision, outcome) = (revision.max(voted.cached_revision), outcome?);
        charge_to_token(self.credential);
        Ok(KvReply { revision, outcome, via: voted.via, next: voted.next, waiter: voted.waiter })
    }
}

/// Checks that the client's budget has room for `bytes` more. Small amounts are always allowed.
pub fn check_memory(bytes: usize) -> Result<(), EtcdError> {
    if bytes > SHORT_BYTES { Ok(budget::check(bytes)?) } else { Ok(()) }
}

/// Appends a page of results, if the client's budget has room for it and the next. The first page
/// is never rejected, because it may come from a write that has committed.
pub fn append(all: &mut Vec<KeyValue>, mut chunk: Vec<KeyValue>) -> Result<(), EtcdError> {
    if all.is_empty() {
        *all = chunk;
        return Ok(());
    }
    check_memory(chunk.iter().map(KeyValue::size_bytes).sum())?;
    if size_of::<KeyValue>() * (all.len() + chunk.len()) > SHORT_BYTES {
        budget::grow(all, chunk.len())?;
    }
    all.append(&mut chunk);
    Ok(())
}

fn age_if_locked(voted: &VotedReply) -> Option<Age> {
    match voted.answer {
        Ok(SiteResponse::Kv(kv::KvResponse { outcome: Err(KvError::Locked(age)), .. })) => {
            Some(age)
        }
        _ => None,
    }
}
