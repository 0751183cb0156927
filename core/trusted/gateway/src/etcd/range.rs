//! Merges the replies to a range, each of which the replicas have filtered, sorted and limited.

use bytes::Bytes;
use prost::Message;
use troika_etcd_proto::{RangeRequest, RangeResponse};
use troika_operations::kv::{KeyValue, KvOperation, RangeResult};

use super::call::append;
use super::error::Result;
use crate::node::Caller;

pub fn key_value(item: KeyValue) -> troika_etcd_proto::KeyValue {
    let KeyValue { key, value, created, modified, version, lease } = item;
    let [create_revision, mod_revision, version] =
        [created, modified, version].map(u64::cast_signed);
    troika_etcd_proto::KeyValue { key, value, create_revision, mod_revision, version, lease }
}

pub async fn finish(
    caller: &Caller,
    request: &RangeRequest,
    found: RangeResult,
) -> Result<RangeResponse> {
    let (mut kvs, limit) = (Vec::new(), request.items_max());
    let take = |items| {
        append(&mut kvs, items)?;
        // Sorting after every reply would take quadratic time.
        if kvs.len() > limit.saturating_add(limit / 8) {
            request.sort_and_truncate(&mut kvs);
        }
        Ok(())
    };
    let next = |rest| KvOperation::EtcdScan(request.encode_to_vec().into(), rest);
    let count = caller.scan_rest(found, next, take).await?.cast_signed();
    request.sort_and_truncate(&mut kvs);
    let more = kvs.len() > limit;
    kvs.truncate(limit);
    if request.keys_only {
        kvs.iter_mut().for_each(|item| item.value = Bytes::new());
    }
    Ok(RangeResponse { header: None, kvs: kvs.into_iter().map(key_value).collect(), more, count })
}
