//! Ranges. The service reads keys in their order; filters and any other order are applied here.

use std::cmp::Ordering;

use bytes::Bytes;
use troika_etcd_proto::range_request::{SortOrder, SortTarget};
use troika_etcd_proto::{RangeRequest, RangeResponse};
use troika_operations::kv::{KeySelector, KeyValue, RangeResult};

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
    let limit = usize::try_from(request.limit).ok().filter(|it| *it > 0).unwrap_or(usize::MAX);
    let keys = KeySelector::from_etcd(&request.key, &request.range_end)?;
    let (mut kvs, mut more) = (Vec::new(), false);
    // An unstable sort needs no extra memory.
    let sort = |kvs: &mut Vec<KeyValue>| {
        kvs.sort_unstable_by(|a, b| compare(request, a, b).then_with(|| a.key.cmp(&b.key)))
    };
    // With a limit, keep only the items that sort first so far.
    let take = |mut items: Vec<KeyValue>| {
        items.retain(|item| passes(request, item));
        append(&mut kvs, items)?;
        if kvs.len() > limit {
            sort(&mut kvs);
            kvs.truncate(limit);
            more = true;
        }
        Ok(())
    };
    let count = caller.scan_rest(&keys, found, take).await?.cast_signed();
    sort(&mut kvs);
    if request.keys_only {
        kvs.iter_mut().for_each(|item| item.value = Bytes::new());
    }
    Ok(RangeResponse { header: None, kvs: kvs.into_iter().map(key_value).collect(), more, count })
}

fn passes(request: &RangeRequest, item: &KeyValue) -> bool {
    let is_within = |revision: u64, min: i64, max: i64| {
        revision.cast_signed() >= min && (max == 0 || revision.cast_signed() <= max)
    };
    is_within(item.modified, request.min_mod_revision, request.max_mod_revision)
        && is_within(item.created, request.min_create_revision, request.max_create_revision)
}

fn compare(request: &RangeRequest, a: &KeyValue, b: &KeyValue) -> Ordering {
    let ascending = match request.sort_target() {
        SortTarget::Key => a.key.cmp(&b.key),
        SortTarget::Version => a.version.cmp(&b.version),
        SortTarget::Create => a.created.cmp(&b.created),
        SortTarget::Mod => a.modified.cmp(&b.modified),
        SortTarget::Value => a.value.cmp(&b.value),
    };
    if request.sort_order() == SortOrder::Descend { ascending.reverse() } else { ascending }
}
