//! Ranges. The service reads keys in their order; filters and any other order are applied here.

use std::cmp::Ordering;

use bytes::Bytes;
use troika_etcd_proto::range_request::{SortOrder, SortTarget};
use troika_etcd_proto::{RangeRequest, RangeResponse};
use troika_operations::kv::{
    KEY_BYTES_MAX, KeySelector, KeyValue, KvAction, RangeResult, ReadOptions,
};

use super::call::{EtcdCall, append};
use super::error::EtcdError;

pub fn keys_of(key: &Bytes, end: &Bytes) -> Result<KeySelector, EtcdError> {
    match &end[..] {
        _ if key.is_empty() => Err(EtcdError::EMPTY_KEY),
        // Pagination continues at the last key plus one byte, so allow one byte more.
        _ if key.len().max(end.len()) > KEY_BYTES_MAX + 1 => Err(EtcdError::LONG_KEY),
        [] => Ok(KeySelector::One(key.clone())),
        [0] => Ok(KeySelector::From(key.clone())),
        _ => Ok(KeySelector::Between(key.clone(), end.clone())),
    }
}

pub fn key_value(
    KeyValue { key, value, created, modified, version, lease }: KeyValue,
) -> troika_etcd_proto::KeyValue {
    let [create_revision, mod_revision, version] =
        [created, modified, version].map(u64::cast_signed);
    troika_etcd_proto::KeyValue { key, value, create_revision, mod_revision, version, lease }
}

pub fn action(request: &RangeRequest) -> Result<KvAction, EtcdError> {
    SortOrder::try_from(request.sort_order).or(Err(EtcdError::INVALID_SORT))?;
    SortTarget::try_from(request.sort_target).or(Err(EtcdError::INVALID_SORT))?;
    let is_in_key_order = match request.sort_order() {
        // Given a target but no order, etcd sorts only the first keys.
        SortOrder::None => true,
        SortOrder::Ascend => request.sort_target() == SortTarget::Key,
        SortOrder::Descend => false,
    };
    let items = match limit(request) {
        _ if request.count_only => 0,
        Some(limit) if is_in_key_order && bounds(request) == [0; 4] => limit as u64 + 1,
        _ => u64::MAX,
    };
    let values = !request.keys_only || request.sort_target() == SortTarget::Value;
    Ok(KvAction::Read {
        keys: keys_of(&request.key, &request.range_end)?,
        revision: u64::try_from(request.revision).ok().filter(|revision| *revision > 0),
        options: ReadOptions { items, values },
    })
}

pub async fn finish(
    call: &EtcdCall,
    request: &RangeRequest,
    found: RangeResult,
) -> Result<RangeResponse, EtcdError> {
    let (limit, keys) =
        (limit(request).unwrap_or(usize::MAX), keys_of(&request.key, &request.range_end)?);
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
    let count = call.scan_rest(&keys, found, take).await?.cast_signed();
    sort(&mut kvs);
    if request.keys_only {
        kvs.iter_mut().for_each(|item| item.value = Bytes::new());
    }
    Ok(RangeResponse { header: None, kvs: kvs.into_iter().map(key_value).collect(), more, count })
}

fn limit(request: &RangeRequest) -> Option<usize> {
    usize::try_from(request.limit).ok().filter(|limit| *limit > 0)
}

fn bounds(request: &RangeRequest) -> [i64; 4] {
    [
        request.min_mod_revision,
        request.max_mod_revision,
        request.min_create_revision,
        request.max_create_revision,
    ]
}

fn passes(request: &RangeRequest, item: &KeyValue) -> bool {
    let is_within = |revision: u64, min: i64, max: i64| {
        revision.cast_signed() >= min && (max == 0 || revision.cast_signed() <= max)
    };
    let [min_mod, max_mod, min_create, max_create] = bounds(request);
    is_within(item.modified, min_mod, max_mod) && is_within(item.created, min_create, max_create)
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
