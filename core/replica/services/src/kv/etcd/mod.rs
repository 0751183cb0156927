//! Runs a request of etcd's API, and filters, sorts and limits what its ranges find.

mod compile;

use bytes::Bytes;
use prost::Message;
use troika_etcd_proto::request_op::Request;
use troika_etcd_proto::{RangeRequest, RequestOp};
use troika_operations::kv::{
    KeySelector, KvError, KvOutcome, KvStepResult, RangeResult, ScanCursor,
};

use super::mvcc::MvccStore;
use super::permissions::KeyPermissions;
use super::{Result, program, scan};

pub fn run(
    mvcc: &mut MvccStore,
    permissions: &KeyPermissions,
    protobuf: Bytes,
) -> Result<KvOutcome> {
    let request = RequestOp::decode(protobuf).ok().and_then(|operation| operation.request);
    let request = &request.ok_or(KvError::Malformed)?;
    let mut results = program::run(mvcc, permissions, compile::compile(request)?)?;
    select_in_ranges(request, &mut results.iter_mut());
    Ok(KvOutcome::Ran(results))
}

pub fn resume_range(
    mvcc: &MvccStore,
    permissions: &KeyPermissions,
    protobuf: Bytes,
    rest: ScanCursor,
) -> Result<RangeResult> {
    let request = RangeRequest::decode(protobuf).or(Err(KvError::Malformed))?;
    let keys = KeySelector::from_etcd(&request.key, &request.range_end)?;
    let mut found = scan::resume(mvcc, permissions, &keys, rest)?;
    select(&request, &mut found);
    Ok(found)
}

/// Follows the branches that the program took.
fn select_in_ranges(request: &Request, results: &mut std::slice::IterMut<KvStepResult>) {
    match (request, results.next()) {
        (Request::RequestRange(range), Some(KvStepResult::Accessed { found, .. })) => {
            select(range, found)
        }
        (Request::RequestTxn(txn), Some(KvStepResult::Tested(succeeded))) => {
            let branch = if *succeeded { &txn.success } else { &txn.failure };
            for request in branch.iter().filter_map(|operation| operation.request.as_ref()) {
                select_in_ranges(request, results);
            }
        }
        _ => {}
    }
}

fn select(request: &RangeRequest, found: &mut RangeResult) {
    let is_within = |revision: u64, min: i64, max: i64| {
        revision.cast_signed() >= min && (max == 0 || revision.cast_signed() <= max)
    };
    found.items.retain(|item| {
        is_within(item.modified, request.min_mod_revision, request.max_mod_revision)
            && is_within(item.created, request.min_create_revision, request.max_create_revision)
    });
    request.sort_and_truncate(&mut found.items);
}
