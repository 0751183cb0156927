use prost::Message;
use troika_etcd_proto::range_request::{SortOrder, SortTarget};
use troika_etcd_proto::request_op::Request;
use troika_etcd_proto::{RangeRequest, RequestOp, TxnRequest};

use super::*;

#[test]
fn each_reply_to_a_long_range_is_filtered_sorted_and_limited() {
    let mut fixture = Fixture::new();
    // Four values fill a reply. The key `n` is written at revision `n + 2`.
    (0..12u8).for_each(|n| fixture.write(vec![1, n], Some(vec![0; 64 * 1024].into()), 0));
    let range = RangeRequest {
        key: vec![1].into(),
        range_end: vec![2].into(),
        limit: 1,
        sort_order: SortOrder::Descend.into(),
        sort_target: SortTarget::Create.into(),
        max_create_revision: 10,
        ..RangeRequest::default()
    };
    let operation = |request| RequestOp { request: Some(request) };
    let success = vec![operation(Request::RequestRange(range.clone()))];
    let txn = operation(Request::RequestTxn(TxnRequest { success, ..TxnRequest::default() }));
    let outcome = fixture.request(KvOperation::Etcd(txn.encode_to_vec().into()));
    let Ok(KvOutcome::Ran(mut results)) = outcome else { panic!("{outcome:?}") };
    let Some(KvStepResult::Accessed { found, .. }) = results.pop() else { panic!() };
    let mut replies = vec![found];
    while let Some(rest) = replies.last().unwrap().rest.clone() {
        let outcome = fixture.request(KvOperation::EtcdScan(range.encode_to_vec().into(), rest));
        let Ok(KvOutcome::Scanned(found)) = outcome else { panic!("{outcome:?}") };
        replies.push(found);
    }
    let keys = replies.iter().map(|it| Vec::from_iter(it.items.iter().map(|item| item.key[1])));
    assert_eq!(Vec::from_iter(keys), [vec![3, 2], vec![7, 6], vec![8]]);
    assert_eq!(replies.iter().map(|it| it.count).sum::<u64>(), 12);
}
