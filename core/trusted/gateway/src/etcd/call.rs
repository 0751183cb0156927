//! How a caller's operations are submitted to the key-value service.

use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;
use troika_etcd_proto::Header;
use troika_https::budget;
use troika_operations::blobs::StagedValue;
use troika_operations::kv::{
    KeySelector, KeyValue, KvError, KvOperation, KvOutcome, KvResponse, KvSummary, RangeResult,
    Revision, ScanCursor,
};
use troika_operations::txn::TxnAge;
use troika_operations::{ClientOperation, Response};
use troika_wire::cache::Via;
use troika_wire::codec::encode;
use troika_wire::envelope::Continuation;

use super::error::{EtcdError, Result};
use crate::http::SHORT_BYTES;
use crate::node::Caller;
use crate::node::client::{VotedReply, WriteWaiter};
use crate::node::locks::{LockingRequest, order_until_unblocked};

pub struct KvReply {
    pub revision: Revision,
    pub outcome: KvOutcome,
    pub via: Via,
    pub next: Option<Continuation>,
    pub waiter: Option<WriteWaiter>,
}

impl Caller {
    pub async fn order_kv(&self, operation: KvOperation) -> Result<KvReply> {
        self.credential.ok_or(KvError::NoToken)?;
        let mut request =
            KvRequest { operation, timeout: self.node.client.request_timeout, blocked: None };
        self.to_reply(order_until_unblocked(self, &mut request).await?)
    }

    pub async fn summarize(&self) -> Result<KvSummary> {
        match self.order_kv(KvOperation::Summarize).await?.outcome {
            KvOutcome::Summary(summary) => Ok(summary),
            _ => Err(EtcdError::UNEXPECTED),
        }
    }

    pub async fn check_token(&self) -> Result<()> {
        if self.is_owner() { Ok(()) } else { self.summarize().await.map(drop) }
    }

    /// The cache may answer. `key` is what the statistics count it for.
    pub async fn read_kv(
        &self,
        operation: KvOperation,
        key: &Bytes,
        is_serializable: bool,
    ) -> Result<KvReply> {
        self.credential.ok_or(KvError::NoToken)?;
        let reply = self.to_reply(match is_serializable {
            true => self.node.client.read_serializable(self.credential, operation.into()).await,
            false => self.read(operation).await,
        })?;
        self.node.metrics.read_stats.borrow_mut().count_key(reply.via, key);
        Ok(reply)
    }

    /// Passes the results to `on_items`, page by page, until the scan ends. Returns the number of
    /// keys.
    pub async fn scan_rest(
        &self,
        mut found: RangeResult,
        continuation: impl Fn(ScanCursor) -> KvOperation,
        mut on_items: impl FnMut(Vec<KeyValue>) -> Result<()>,
    ) -> Result<u64> {
        let mut count = 0;
        loop {
            count += found.count;
            on_items(found.items)?;
            let Some(rest) = found.rest else { return Ok(count) };
            let reply = self.order_kv(continuation(rest)).await?;
            let KvOutcome::Scanned(next) = reply.outcome else { return Err(EtcdError::UNEXPECTED) };
            found = next;
        }
    }

    pub async fn collect_items(
        &self,
        keys: &KeySelector,
        found: RangeResult,
    ) -> Result<Vec<KeyValue>> {
        let mut all = Vec::new();
        self.scan_rest(found, |rest| keys.scan(rest), |items| append(&mut all, items)).await?;
        Ok(all)
    }

    pub fn header(&self, revision: Revision) -> Option<Header> {
        let ordering = self.node.status.replica.get().map(|status| status.ordering);
        Some(Header {
            cluster_id: self.node.members.cluster_id,
            member_id: self.node.members.id_of(self.node.members.me),
            revision: revision.cast_signed(),
            // The term increases whenever the leader may have changed.
            raft_term: ordering
                .map_or(0, |ordering| (ordering.epoch << 20).saturating_add(ordering.view)),
        })
    }

    fn to_reply(&self, voted: VotedReply) -> Result<KvReply> {
        let Response::Kv(KvResponse { revision, outcome }) = voted.answer? else {
            return Err(EtcdError::UNEXPECTED);
        };
        let (revision, outcome) = (revision.max(voted.cached_revision), outcome?);
        self.charge_to_token();
        Ok(KvReply { revision, outcome, via: voted.via, next: voted.next, waiter: voted.waiter })
    }
}

/// Checks that the client's budget has room for `bytes` more. Small amounts are always allowed.
pub fn check_memory(bytes: usize) -> Result<()> {
    if bytes > SHORT_BYTES { Ok(budget::check(bytes)?) } else { Ok(()) }
}

/// Appends a page of results, if the client's budget has room for it and the next. The first page
/// is never rejected, because it may come from a write that has committed.
pub fn append(all: &mut Vec<KeyValue>, mut chunk: Vec<KeyValue>) -> Result<()> {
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

struct KvRequest {
    operation: KvOperation,
    timeout: Duration,
    /// Once it has met a lock: the age that it was given, and when to give up.
    blocked: Option<(TxnAge, Instant)>,
}

impl LockingRequest for KvRequest {
    fn operation(&self, staged: Option<StagedValue>) -> ClientOperation {
        let operation = match (staged, &self.operation) {
            (None, operation) => operation.clone(),
            (Some(staged), KvOperation::Import(_)) => KvOperation::ImportStaged(staged),
            (Some(staged), _) => KvOperation::EtcdStaged(staged),
        };
        ClientOperation::kv_with_age(operation, self.blocked.map(|(age, _)| age))
    }

    fn body(&self) -> Vec<u8> {
        // No other operation is long.
        let (KvOperation::Etcd(bytes) | KvOperation::Import(bytes)) = &self.operation else {
            return Vec::new();
        };
        encode(bytes)
    }

    fn retry_by(&mut self, response: &Response) -> Option<Instant> {
        let Response::Kv(KvResponse { outcome: Err(KvError::Locked(age)), .. }) = response else {
            return None;
        };
        let (_, until) = *self.blocked.get_or_insert((*age, Instant::now() + self.timeout));
        (Instant::now() < until).then_some(until)
    }
}
