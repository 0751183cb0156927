//! The queue behind a lock or an election. Each contender has the key `NAME/LEASE`, and the oldest
//! key wins. etcd's client libraries use the same keys, so they can contend for the same name.

use bytes::Bytes;
use troika_etcd_proto::compare::Target;
use troika_etcd_proto::range_request::{SortOrder, SortTarget};
use troika_etcd_proto::request_op::Request;
use troika_etcd_proto::response_op::Response;
use troika_etcd_proto::watch_create::Filter;
use troika_etcd_proto::{
    Compare, DeleteRequest, GrantRequest, Header, KeyValue, PutRequest, RangeRequest, RequestOp,
    TxnRequest, TxnResponse, WatchCreate,
};
use troika_operations::kv::{KeySelector, KvError};

use super::error::{EtcdError, GrpcCode, Result};
use super::subscription::Subscription;
use super::{keys, leases};
use crate::node::Caller;

/// For a contender without a lease, as in etcd.
const DEFAULT_TTL_SECONDS: i64 = 60;
const EXPIRED: EtcdError = EtcdError::new(GrpcCode::Unknown, "mutex: session is expired");

/// Removes a contender's key if its call fails or is cancelled.
struct Withdrawal<'a> {
    caller: &'a Caller,
    /// `None` once the contender has won.
    own: Option<KeyValue>,
}

impl Drop for Withdrawal<'_> {
    fn drop(&mut self) {
        let Some(KeyValue { key, mod_revision, .. }) = self.own.take() else { return };
        // A retry of the call writes the key again, so a late deletion cannot release its lock.
        let unchanged = Compare {
            target: Target::Mod.into(),
            key: key.clone(),
            mod_revision,
            ..Compare::default()
        };
        let request = Request::RequestTxn(txn(vec![unchanged], [deletion(key)]));
        self.caller
            .node
            .client
            .order_and_forget(self.caller.credential, keys::to_operation(&request));
    }
}

/// Joins the queue, and returns the contender's key once it is the oldest.
pub async fn win(
    caller: &Caller,
    name: &[u8],
    mut lease: i64,
    value: Bytes,
) -> Result<(Option<Header>, KeyValue)> {
    if lease == 0 {
        lease = leases::grant(caller, GrantRequest { ttl: DEFAULT_TTL_SECONDS, id: 0 }).await?.id;
    }
    let sign = if lease < 0 { "-" } else { "" };
    let key = Bytes::from([name, format!("/{sign}{:x}", lease.unsigned_abs()).as_bytes()].concat());
    let put = PutRequest { key: key.clone(), value, lease, ..PutRequest::default() };
    let get_own = RangeRequest { key: key.clone(), keys_only: true, ..RangeRequest::default() };
    let get_first = RangeRequest { keys_only: true, ..first(name) };
    let join = [
        Request::RequestPut(put.clone()),
        Request::RequestRange(get_own.clone()),
        Request::RequestRange(get_first),
    ];
    let joined = keys::txn(caller, txn(Vec::new(), join)).await?;
    let own = found(&joined, 1).ok_or(EtcdError::UNEXPECTED)?;
    if found(&joined, 2).is_some_and(|first| first.key == key) {
        return Ok((joined.header, own));
    }

    let mut withdrawal = Withdrawal { caller, own: Some(own.clone()) };
    let get_previous = RangeRequest {
        sort_order: SortOrder::Descend.into(),
        max_create_revision: own.create_revision - 1,
        keys_only: true,
        ..first(name)
    };
    let if_queued = |requests| txn(vec![is_created_at(&key, own.create_revision)], requests);
    let mut checked = loop {
        let reads = [&get_previous, &get_own].map(|read| Request::RequestRange(read.clone()));
        let checked = keys::txn(caller, if_queued(reads.to_vec())).await?;
        let Some(previous) = found(&checked, 0) else { break checked };
        wait_for_deletion(caller, previous.key, checked.header).await?;
    };
    // Another call with this lease has written the key since, and could still withdraw it.
    if found(&checked, 1).is_some_and(|now| now.mod_revision != own.mod_revision) {
        checked = keys::txn(caller, if_queued(vec![Request::RequestPut(put)])).await?;
    }
    withdrawal.own = None;
    if checked.succeeded { Ok((checked.header, own)) } else { Err(EXPIRED) }
}

/// Reads the oldest key in the queue.
pub fn first(name: &[u8]) -> RangeRequest {
    let keys = KeySelector::with_prefix([name, b"/"].concat().into());
    RangeRequest {
        key: keys.start().clone(),
        range_end: keys.end().unwrap_or_default(),
        limit: 1,
        sort_order: SortOrder::Ascend.into(),
        sort_target: SortTarget::Create.into(),
        ..RangeRequest::default()
    }
}

pub fn is_created_at(key: &Bytes, create_revision: i64) -> Compare {
    Compare {
        target: Target::Create.into(),
        key: key.clone(),
        create_revision,
        ..Compare::default()
    }
}

pub fn deletion(key: Bytes) -> Request {
    Request::RequestDeleteRange(DeleteRequest { key, ..DeleteRequest::default() })
}

pub fn txn(compare: Vec<Compare>, success: impl IntoIterator<Item = Request>) -> TxnRequest {
    let success = success.into_iter().map(|request| RequestOp { request: Some(request) }).collect();
    TxnRequest { compare, success, failure: Vec::new() }
}

/// A watch that begins with the first write after this response.
pub fn watch_after(header: Option<Header>) -> WatchCreate {
    WatchCreate {
        start_revision: header.unwrap_or_default().revision + 1,
        ..WatchCreate::default()
    }
}

fn found(response: &TxnResponse, index: usize) -> Option<KeyValue> {
    match &response.responses.get(index)?.response {
        Some(Response::ResponseRange(range)) => range.kvs.first().cloned(),
        _ => None,
    }
}

/// It may also return early, after a compaction.
async fn wait_for_deletion(caller: &Caller, key: Bytes, since: Option<Header>) -> Result<()> {
    let watch = WatchCreate { key, filters: vec![Filter::Noput.into()], ..watch_after(since) };
    match Subscription::new(caller, &watch)?.next_events(caller).await {
        Ok(_) | Err(EtcdError::Refused(KvError::Compacted(_))) => Ok(()),
        Err(error) => Err(error),
    }
}
